package announce

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/apogee/apogee/internal/namesrv"
	"github.com/apogee/apogee/internal/remote"
	"github.com/apogee/apogee/internal/wire"
)

const (
	// topicsPerRequest keeps a request within a few MiB, and each hold of the announcer's lock short.
	topicsPerRequest = 4096
	// RocketMQ's name server does not own up to a topic that was deleted there, and relies on
	// brokers to repeat their tables this often.
	repeatInterval = 30 * time.Second
)

var errDismissed = errors.New("the name server is no longer wanted")

// work is what a name server lacks of one edition.
type work struct {
	edition uint64
	role    Role
	changed map[string]struct{} // nil for the whole table
}

func (c *courier) takeWork() work {
	a := c.announcer
	a.mu.Lock()
	defer a.mu.Unlock()
	w := work{edition: a.edition, role: a.role, changed: c.changed}
	c.changed = map[string]struct{}{}
	return w
}

// deliver sends the changes, or the whole table if the name server has lost track of them.
func (c *courier) deliver(wanted, calls context.Context, w work) error {
	l := c.line
	// RocketMQ takes topics only from the lowest id, so it may have none of those sent under another.
	if w.changed != nil && (l.apogee || w.role.ID == l.role.ID) {
		err := c.sendChanges(wanted, calls, w)
		if err == nil && !l.apogee && time.Since(l.tableSent) >= repeatInterval {
			err = c.sendTable(wanted, calls, w.role, true)
		}
		if _, refused := errors.AsType[*remote.Refusal](err); !refused {
			return err
		}
	}
	return c.sendTable(wanted, calls, w.role, false)
}

func (c *courier) sendChanges(wanted, calls context.Context, w work) error {
	l := c.line
	idle := len(w.changed) == 0 && w.role == l.role
	// RocketMQ would take a change from a broker that it has dropped for that broker's whole table.
	if time.Since(l.checked) >= heartbeatInterval || !idle && !l.apogee {
		if err := l.check(calls); err != nil {
			return err
		}
	}
	if idle {
		return nil
	}
	for names := slices.Collect(maps.Keys(w.changed)); wanted.Err() == nil; {
		n := min(len(names), topicsPerRequest)
		l.advance(w.role)
		err := l.register(calls, wire.StepChange, c.announcer.lookUp(names[:n]))
		if names = names[n:]; err != nil || len(names) == 0 {
			return err
		}
	}
	return errDismissed
}

// sendTable registers every topic. RocketMQ skips the topics that it knows unless the version is
// new, so a repeat keeps the version, and with it an operator's wipeWritePerm.
func (c *courier) sendTable(wanted, calls context.Context, role Role, repeat bool) error {
	l := c.line
	send := func(step string, p part) error {
		if wanted.Err() != nil {
			return errDismissed
		}
		if !repeat {
			l.advance(role)
		}
		return l.register(calls, step, p)
	}
	// Beginning with no topics makes a refusal cheap. Also, RocketMQ refuses a broker that
	// arrives at an id with exactly one.
	if err := send(wire.StepBegin, part{}); err != nil {
		return err
	}
	if !repeat {
		c.report(func() { c.delivered, c.unreachable = 0, false })
	}
	// RocketMQ answers a deposed master with success, and then does not know it.
	if !l.apogee {
		if err := l.check(calls); err != nil {
			return err
		}
	}
	for p, last := range c.announcer.table {
		step := wire.StepMore
		if last {
			step = wire.StepEnd
		}
		if err := send(step, p); err != nil {
			return err
		}
	}
	l.tableSent, l.checked = time.Now(), time.Now()
	return nil
}

// A part is the topics of one request.
type part struct {
	topics  map[string]namesrv.Queues
	removed []string
}

func (a *Announcer) lookUp(names []string) part {
	p := part{topics: make(map[string]namesrv.Queues, len(names))}
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, name := range names {
		if q, ok := a.topics[name]; ok {
			p.topics[name] = q
		} else {
			p.removed = append(p.removed, name)
		}
	}
	return p
}

// table yields the topics in parts, without the lock. A topic that changes meanwhile may be missed,
// and follows as a change.
func (a *Announcer) table(yield func(p part, last bool) bool) {
	topics := map[string]namesrv.Queues{}
	a.mu.Lock()
	for name, q := range a.topics {
		if topics[name] = q; len(topics) == topicsPerRequest {
			a.mu.Unlock()
			if !yield(part{topics: topics}, false) {
				return
			}
			clear(topics)
			a.mu.Lock()
		}
	}
	a.mu.Unlock()
	yield(part{topics: topics}, true)
}
