package bench

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"
)

// IdleCycle is the time in which a [Crowd] renews every pull once and sends half its heartbeats.
const IdleCycle = pullHold

// A Crowd is many groups of push consumers that have caught up with one topic, and wait.
type Crowd struct {
	run    *run
	groups []consumers
	stay   context.Context
	leave  context.CancelFunc
	wg     sync.WaitGroup
}

// NewCrowd creates the topic, which is never removed. Each group will have o.Connections members.
// End the crowd with [Crowd.Leave].
func NewCrowd(ctx context.Context, o Options) (*Crowd, error) {
	o.Count, o.Batch = o.Queues, 1 // a message in each queue, so that every pull has an offset to commit
	r, err := open(ctx, o)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(r.buildBacklog(ctx), r.faults.err()); err != nil {
		return nil, err
	}
	c := &Crowd{run: r}
	c.stay, c.leave = context.WithCancel(ctx)
	return c, nil
}

// Grow adds groups until there are so many connections. It spreads them over the given time,
// since clients that renewed their pulls in step would let the server share its wake-ups.
func (c *Crowd) Grow(connections int, over time.Duration) error {
	start, ends := now(), c.run.ledger.ends(c.run.Queues)
	added := connections/c.run.Connections - len(c.groups)
	for i := range added {
		pause(c.stay, start+over*time.Duration(i)/time.Duration(added)-now())
		group, err := c.run.on(c.run.topic.forGroup(len(c.groups))).joinConsumers(c.stay, slices.Clone(ends), nil)
		if err != nil {
			return fmt.Errorf("after %d connections: %w; check the limit on open files (ulimit -Hn)", len(c.groups)*c.run.Connections, err)
		}
		for member, consumer := range group {
			consumer.beatAge = time.Duration(member%2) * IdleCycle
		}
		c.groups = append(c.groups, group)
		c.wg.Go(func() { group.consume() })
	}
	return nil
}

// Pulls returns how many pulls the crowd has made so far.
func (c *Crowd) Pulls() (total int64) {
	for _, group := range c.groups {
		total += group[0].pulled.Load()
	}
	return total
}

// Leave hangs up, and reports any consumer that was cut off or refused meanwhile.
func (c *Crowd) Leave() (err error) {
	c.leave()
	c.wg.Wait()
	for _, group := range c.groups {
		err = cmp.Or(err, group.err(), group[0].faults.err())
	}
	return err
}
