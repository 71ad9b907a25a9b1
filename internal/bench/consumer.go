package bench

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/apogee/apogee/internal/wire"
)

const (
	heartbeatPeriod = 30 * time.Second
	// holdSlack is how late RocketMQ may notice that a held pull has expired.
	holdSlack = 5 * time.Second
	// refusalPause keeps a refused pull from being repeated in a busy loop.
	refusalPause = 20 * time.Millisecond
)

// A consumer is one member of a group. It keeps one pull in flight on each of its queues.
type consumer struct {
	*run
	group     int
	conn      *conn
	stopped   func() error // non-nil once the consumer has been told to stop
	pulls     *pullFrames
	heartbeat []byte

	offsets  []int64               // by queue; shared, but each member touches only its own
	ends     []int64               // where to stop, or nil to follow until told to
	pulledAt map[int]time.Duration // this member's unfinished queues

	rate    int           // if set, the most messages to take in a second
	beatAge time.Duration // how old the first heartbeat counts as

	latency  histogram
	received int64
	record   wire.Record
	failure  error
}

type consumers []*consumer

// starts returns an offset of 0 for each queue, for one group after another.
func (r *run) starts() []int64 { return make([]int64, r.Groups*r.Queues) }

// joinConsumers shares the queues out among new members of each group.
func (r *run) joinConsumers(ctx context.Context, offsets, ends []int64) (all consumers, err error) {
	members, wanted := min(r.Connections, r.Queues), r.subscription()
	for nth := range r.Groups * members {
		group, member := nth/members, nth%members
		t := r.topic.forGroup(group)
		c := &consumer{
			run: r, group: group, stopped: ctx.Err, pulls: newPullFrames(t, wanted), heartbeat: heartbeat(t, member, wanted),
			offsets: offsets[group*r.Queues:], ends: ends, pulledAt: map[int]time.Duration{}, latency: newHistogram(),
		}
		for queue := member; queue < r.Queues; queue += members {
			c.pulledAt[queue] = 0
		}
		if c.conn, err = t.dial(ctx, t.broker, r.Access.User); err == nil {
			all = append(all, c)
			_, err = c.conn.call(wire.Heartbeat, c.heartbeat)
		}
		if err != nil {
			for _, c := range all {
				c.conn.close()
			}
			return nil, fmt.Errorf("cannot join the group %s: %w", t.group, err)
		}
	}
	return all, nil
}

// consume runs every member to its end, hangs up, and returns how many messages were received.
func (all consumers) consume() (messages int64) {
	var wg sync.WaitGroup
	for _, c := range all {
		wg.Go(func() {
			defer c.conn.close()
			if err := c.consume(); c.stopped() == nil {
				c.failure = err
			}
		})
	}
	wg.Wait()
	for _, c := range all {
		messages += c.received
	}
	return messages
}

func (c *consumer) consume() error {
	if c.ends == nil {
		c.conn.patience += pullHold + holdSlack
	}
	start := now()
	lastHeartbeat, lastProgress := start-c.beatAge, start
	c.conn.beforeRead = func() error {
		if c.conn.readAt-lastHeartbeat > heartbeatPeriod {
			lastHeartbeat = c.conn.readAt
			c.conn.queue(wire.Heartbeat, 0, c.heartbeat)
		}
		return c.conn.flush()
	}
	for queue := range c.pulledAt {
		c.pull(queue, now())
	}
	for len(c.pulledAt) > 0 {
		reply, err := c.conn.reply()
		if err != nil {
			return err
		}
		queue := int(reply.Opaque) - 1
		if _, isPull := c.pulledAt[queue]; !isPull {
			continue // a heartbeat's
		}
		from := c.offsets[queue]
		if err := c.take(queue, reply); err != nil {
			return err
		}
		if c.offsets[queue] > from || c.ends == nil && reply.Code == wire.PullNotFound {
			lastProgress = c.conn.readAt
		} else if c.conn.readAt-lastProgress > c.conn.patience {
			return fmt.Errorf("queue %d is stuck at offset %d, with code %d: %s", queue, from, reply.Code, reply.Remark)
		}
		if c.rate > 0 {
			time.Sleep(start + time.Duration(c.received)*time.Second/time.Duration(c.rate) - now())
		}
		c.pull(queue, c.conn.readAt)
	}
	return nil
}

// pull asks for a queue's next messages, unless it is finished.
func (c *consumer) pull(queue int, at time.Duration) {
	if c.ends != nil && c.offsets[queue] >= c.ends[queue] {
		delete(c.pulledAt, queue)
		return
	}
	c.pulledAt[queue] = at
	c.pulled.Add(1)
	start := len(c.conn.out)
	c.conn.out = c.pulls.append(c.conn.out, queue, c.offsets[queue])
	c.conn.signLast(start)
}

// take hands a pull's messages to the ledger and advances the queue's offset.
func (c *consumer) take(queue int, reply *wire.Command) error {
	switch reply.Code {
	case wire.Success, wire.PullNotFound, wire.PullRetryImmediately, wire.PullOffsetMoved:
	default:
		c.faults.add(fmt.Sprintf("pull refused with code %d", reply.Code), string(reply.Remark), 1)
		time.Sleep(refusalPause)
		return nil
	}
	if c.lateness == nil {
		c.latency.record(c.conn.readAt - c.pulledAt[queue])
	}
	lowest := c.offsets[queue]
	for rest, r := reply.Body, &c.record; len(rest) > 0; lowest = r.QueueOffset + 1 {
		var err error
		if rest, err = r.Decode(rest); err != nil {
			return fmt.Errorf("queue %d, offset %d: %w", queue, lowest, err)
		}
		number, intact := c.identify(r)
		// A record must also be true about where it is: no two may claim one offset.
		intact = intact && int(r.Queue.Index) == queue && r.QueueOffset >= lowest
		if c.ledger.receive(c.group, number, queue, r.QueueOffset, intact) && c.lateness != nil {
			c.latency.record(c.lateness(number, r, c.conn.readAt))
		}
		c.received++
	}
	params := reply.Params()
	c.offsets[queue] = params.Int64("nextBeginOffset")
	return params.Err
}

// err returns why a member stopped short, if any did.
func (all consumers) err() error {
	for _, c := range all {
		if c.failure != nil {
			return fmt.Errorf("cannot read %s back: %w; check the broker's log, or raise --timeout", c.topic.name, c.failure)
		}
	}
	return nil
}

func (all consumers) latencies() (each []histogram) {
	for _, c := range all {
		each = append(each, c.latency)
	}
	return each
}
