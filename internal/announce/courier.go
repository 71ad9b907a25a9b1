package announce

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/apogee/apogee/internal/remote"
	"github.com/apogee/apogee/internal/wire"
)

const (
	heartbeatInterval = time.Second
	redialInterval    = 250 * time.Millisecond
	// A refused registration is tried again after a heartbeat's interval, doubling up to maxRetryPause.
	maxRetryPause = 4 * time.Second
	dialTimeout   = time.Second
	// farewellTimeout is all that a dismissed courier gets. Closing its connection unregisters too.
	farewellTimeout = time.Second
)

// A courier keeps one name server up to date. It owns one goroutine.
type courier struct {
	announcer *Announcer
	address   string
	log       *slog.Logger
	wake      chan struct{}
	dismiss   func()

	// Guarded by announcer.mu.
	changed     map[string]struct{} // topics to send; nil while the whole table is due anyway
	delivered   uint64              // the edition that the name server has
	unreachable bool
	refused     bool // in the present role

	// Owned by the goroutine.
	line       *line // nil while there is no connection
	dialled    time.Time
	retryPause time.Duration
	news       string // what was logged last
}

func startCourier(a *Announcer, address string) *courier {
	c := &courier{announcer: a, address: address, log: a.options.Log.With("namesrv", address), wake: make(chan struct{}, 1)}
	calls, abort := context.WithCancel(context.Background())
	wanted, stop := context.WithCancel(calls)
	c.dismiss = func() {
		stop()
		a.running.Go(func() {
			select {
			case <-calls.Done():
			case <-time.After(farewellTimeout):
				abort()
			}
		})
	}
	a.running.Go(func() {
		defer abort()
		c.run(wanted, calls)
	})
	return c
}

func (c *courier) wakeUp() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

// run works until wanted ends. A call under way may go on until calls ends, which leaves the
// connection fit for unregistering.
func (c *courier) run(wanted, calls context.Context) {
	pause := time.NewTimer(0)
	defer pause.Stop()
	for {
		select {
		case <-c.wake:
		case <-pause.C:
		case <-wanted.Done():
		}
		if wanted.Err() != nil {
			c.leave(calls)
			return
		}
		if next := c.step(wanted, calls); next.IsZero() {
			pause.Stop()
		} else {
			pause.Reset(time.Until(next))
		}
	}
}

// step does what is due and returns when to come back, or zero if only a new role can matter.
func (c *courier) step(wanted, calls context.Context) (next time.Time) {
	work := c.takeWork()
	if !work.role.Listed {
		c.leave(calls)
		c.report(func() { c.changed, c.delivered, c.unreachable = nil, work.edition, false })
		c.news = ""
		return time.Time{}
	}
	var err error
	if c.line == nil {
		err = c.dial(wanted)
	}
	if err == nil {
		err = c.deliver(wanted, calls, work)
	}
	_, refused := errors.AsType[*remote.Refusal](err)
	switch {
	case wanted.Err() != nil:
		if err != nil && !errors.Is(err, errDismissed) {
			c.hangUp()
		}
		return time.Time{}

	case err == nil:
		c.tell("registered with a name server", nil)
		c.report(func() { c.delivered, c.refused = work.edition, false })
		c.retryPause = 0
		return c.line.checked.Add(heartbeatInterval)

	case refused && !remote.Refused(err, wire.ServiceNotAvailable):
		c.tell("a name server refuses this broker's registration; trying again now and then", err)
		c.fail(work.role, true)
		c.retryPause = min(max(2*c.retryPause, heartbeatInterval), maxRetryPause)
		return time.Now().Add(c.retryPause)

	default:
		c.hangUp()
		c.tell("cannot reach a name server; check that it runs at this address; trying until it answers", err)
		c.fail(work.role, false)
		return c.dialled.Add(redialInterval)
	}
}

func (c *courier) dial(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	c.dialled = time.Now()
	conn, err := remote.Dial(ctx, c.announcer.options.Dial, c.address)
	if err == nil {
		c.line = &line{conn: conn, address: c.address, announcer: c.announcer}
	}
	return err
}

func (c *courier) leave(ctx context.Context) {
	if c.line != nil {
		_ = c.line.unregister(ctx) // if it fails, the end of the connection says the same
		c.hangUp()
	}
}

func (c *courier) hangUp() {
	if c.line != nil {
		c.line.conn.Close()
		c.line = nil
	}
}

// tell logs news once, however many attempts end the same way.
func (c *courier) tell(news string, err error) {
	switch {
	case news == c.news:
	case err == nil:
		c.log.Info(news)
	default:
		c.log.Warn(news, "error", err)
	}
	c.news = news
}

// fail records a failed attempt in a role. Only another role brings the next attempt forward.
func (c *courier) fail(role Role, refused bool) {
	c.report(func() {
		sameRole := c.announcer.role == role
		c.changed, c.delivered, c.unreachable, c.refused = nil, 0, !refused, refused && sameRole
		if sameRole && len(c.wake) > 0 {
			<-c.wake
		}
	})
}

// report changes the fields that Flush looks at.
func (c *courier) report(change func()) {
	c.announcer.mu.Lock()
	defer c.announcer.mu.Unlock()
	change()
	c.announcer.wakeFlushes()
}
