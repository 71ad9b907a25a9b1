package growth

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/store"
)

// A producer's list of queues runs through the broker names in order, so across groups positions
// hold only if queues are added at its end. A new queue's parents are then mostly in other groups.
// Sends cannot be redirected to those, so order holds for each producer: what one has sent to the
// new queue waits for all that the parents had by then.

const (
	askTimeout = 2 * time.Second
	askAgain   = int64(time.Second / time.Millisecond)
)

// Others is the other broker groups.
type Others interface {
	// Shares returns a topic's write queues on each broker name, in order.
	Shares(ctx context.Context, topic string) ([]Share, error)
	Describe(ctx context.Context, broker, topic string) (Description, error)
	// Bounds returns a queue's first offset and its end.
	Bounds(ctx context.Context, broker, topic string, queue int) (first, end int64, err error)
	// Committed returns a group's offset in a queue, or a negative number.
	Committed(ctx context.Context, broker, group, topic string, queue int) (int64, error)
}

// A Share is a topic's write queues on one broker name.
type Share struct {
	Broker string `json:"broker"`
	Queues int    `json:"queues"`
	// Readable is how many it has to read from. That has no bearing on order.
	Readable int `json:"-"`
}

// Shares returns a topic's share on each broker name, of which the given one is this group's.
func (g *Service) Shares(broker, name string) ([]Share, error) {
	if g.others != nil {
		return g.others.Shares(context.Background(), name)
	} else if t := g.topics.Find(name); t != nil && t.Perm&message.PermRead != 0 {
		return []Share{{broker, t.WriteQueues, t.ReadQueues}}, nil
	}
	return nil, nil
}

// A Span is a topic's list of queues just before a growth at its end.
type Span struct {
	Shares []Share `json:"shares"`
	// Totals are the lengths that the list has had, the present one last. Each divides the next.
	Totals []int `json:"totals"`
}

func (s *Span) total() int { return s.Totals[len(s.Totals)-1] }

// locate returns the queue at a position.
func (s *Span) locate(position int) (broker string, queue int) {
	for _, share := range s.Shares {
		if position < share.Queues {
			return share.Broker, position
		}
		position -= share.Queues
	}
	return "", 0
}

// ancestors returns the positions of the queues that a new queue's keys have been in.
func (s *step) ancestors(queue int) (positions []int) {
	for _, total := range s.Span.Totals {
		positions = append(positions, (s.Span.total()+queue-s.From)%total)
	}
	return slices.Compact(positions)
}

// A Description is what one broker group knows of a topic's order.
type Description struct {
	Config      topic.Config `json:"config"`
	Ordered     string       `json:"ordered,omitempty"` // a group that reads it in order
	HasMessages bool         `json:"hasMessages"`
	// Totals are the lengths that the list of queues had before growths here, oldest first.
	Totals []int `json:"totals,omitempty"`
	// Shares are those that the last growth across groups found.
	Shares []Share `json:"shares,omitempty"`
}

// Describe returns a topic's description.
func (g *Service) Describe(t *topic.Topic) Description {
	d := Description{Config: t.Config, Ordered: g.offsets.AnyOrdered(t.ID)}
	for queue := range t.Queues() {
		_, end := g.store.Bounds(t.Queue(queue))
		d.HasMessages = d.HasMessages || end > 0
	}
	g.mu.RLock()
	defer g.mu.RUnlock()
	for _, s := range g.committed[t.ID] {
		if s.Span != nil {
			d.Totals, d.Shares = slices.Clone(s.Span.Totals), s.Span.Shares
		} else if s.From < s.To {
			d.Totals = append(d.Totals, s.From)
		}
	}
	return d
}

// An Expansion adds queues at the end of a topic's list, all of them in one broker group.
type Expansion struct {
	Topic  string       `json:"topic"`
	Config topic.Config `json:"config"` // if the group does not have the topic yet
	From   int          `json:"from"`   // the group's write queues
	To     int          `json:"to"`
	Span   Span         `json:"span"`
}

const maxSpanQueues = 1 << 16

func (e *Expansion) check() error {
	total := 0
	for _, share := range e.Span.Shares {
		total += min(max(share.Queues, 0), maxSpanQueues)
	}
	divides := func(n int) bool { return n > 0 && total%n == 0 }
	if len(e.Span.Totals) == 0 || e.Span.total() != total || slices.ContainsFunc(e.Span.Totals, func(n int) bool { return !divides(n) }) ||
		total > maxSpanQueues || e.To <= e.From || (e.To-e.From)%total != 0 {
		return refusal.Invalid.Errorf("the expansion does not take up to %d queues to a multiple of their number; use apogee topic expand", maxSpanQueues)
	}
	return nil
}

// Expand carries out an expansion in this group.
func (g *Service) Expand(e Expansion) error {
	if err := e.check(); err != nil {
		return err
	} else if g.others == nil {
		return refusal.Unsupported.Errorf("a lone broker cannot ask others about their queues; run it as apogee broker")
	}
	return g.topics.Grow(e.Topic, e.Config, e.From, e.To, func(tx *store.Tx, t *topic.Topic) (err error) {
		steps := g.uncut[t.ID]
		if steps == nil {
			steps, err = decode(tx.Get(store.Growths, keyOf(t.ID)))
		}
		if err == nil {
			g.save(tx, t.ID, append(steps, step{From: e.From, To: e.To, Span: &e.Span, cutAt: tx.Now() + cutDelay.Milliseconds()}))
		}
		return err
	})
}

// CheckSpan refuses to give this group's part of a topic another number of write queues, if that
// would move the keys of an ordered group. What cannot be found out does not stop a change.
func (g *Service) CheckSpan(broker, name string, queues int) error {
	t := g.topics.Find(name)
	if g.others == nil || queues == 0 || t != nil && (t.WriteQueues == queues || t.WriteQueues == 0) || topic.IsRetry(name) {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), askTimeout)
	defer cancel()
	var all Description
	if t != nil {
		all = g.Describe(t)
	}
	shares, _ := g.others.Shares(ctx, name)
	total, shared := 0, false
	for _, share := range shares {
		if total += share.Queues; share.Broker != broker {
			d, _ := g.others.Describe(ctx, share.Broker, name)
			all.Ordered, all.HasMessages, shared = cmp.Or(all.Ordered, d.Ordered), all.HasMessages || d.HasMessages, true
		}
	}
	if !shared || all.Ordered == "" || !all.HasMessages {
		return nil
	}
	return refusal.Invalid.Errorf("group %s reads topic %s in order, and changing its queues on %s alone would reorder its keys; "+
		"use apogee topic expand %[2]s --queues %[4]d", all.Ordered, name, broker, 2*total)
}

// Unclaimed returns those of the topics, all missing here, that are known to be on no other group.
func (g *Service) Unclaimed(broker string, topics []string) []string {
	if g.others == nil {
		return topics
	}
	ctx, cancel := context.WithTimeout(context.Background(), askTimeout)
	defer cancel()
	return slices.DeleteFunc(topics, func(name string) bool {
		shares, err := g.others.Shares(ctx, name)
		lent := slices.ContainsFunc(shares, func(s Share) bool { return s.Broker == broker })
		return err != nil || len(shares) > 0 && !lent
	})
}

// A spanKey names a step: its topic, and the first queue that it added.
type spanKey struct {
	topic message.TopicID
	from  int
}

// distantCuts asks where the queues of each span that is due end. If it cannot, it says when to try again.
func (g *Service) distantCuts() (cuts map[spanKey][]int64, retryAt int64) {
	due, now := map[spanKey]*Span{}, int64(0)
	_ = g.store.Update(func(tx *store.Tx) error { // if the store has stopped, nothing is due
		now = tx.Now()
		for id, steps := range g.uncut {
			for _, s := range steps {
				if s.Span != nil && s.Cuts == nil && s.cutAt <= now {
					due[spanKey{id, s.From}] = s.Span
				}
			}
		}
		return nil
	})
	cuts = map[spanKey][]int64{}
	for key, span := range due {
		retryAt = g.gates.clock.Now().UnixMilli() + askAgain
		t, round := g.topics.ByID(key.topic), g.newRound()
		ends, err := make([]int64, span.total()), error(nil)
		for position := 0; position < len(ends) && err == nil && t != nil; position++ {
			_, ends[position], err = round.bounds(span, t.Name, position)
		}
		if err == nil {
			cuts[key] = ends
		}
	}
	return cuts, retryAt
}
