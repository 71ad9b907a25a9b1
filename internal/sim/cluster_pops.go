package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/wire"
)

const (
	jobsTopic = "jobs" // is popped, and retention takes it as soon as it may
	jobKeys   = 3
	// drainLimit outlasts the longest lease, and the wait for a message that could not be read.
	drainLimit = 90 * time.Second
	// manyLost stands for any number of lost answers: a node that passes a receive on repeats it.
	manyLost = 1 << 20
)

// A popDoor is a protocol by which to pop.
type popDoor interface {
	receive(g popper, count int) *receive
	ack(deliveries []*delivery)
	change(d *delivery, invisible int64, uncounted bool)
}

func (f *fleet) moment() moment { return f.model.moment(f.now().UnixMilli()) }

// preparePops has each popper start before there is a message.
func (c *caller) preparePops() {
	for _, g := range poppers {
		c.await(writeLimit, "creating a group", func() bool {
			result, _ := c.call(fmt.Sprint("create ", g), wire.UpdateGroup, nil, g.settings())
			return result == succeeded
		})
		c.await(writeLimit, "the first pop", func() bool { return c.pop(g, 1, 0).answered.tick != 0 })
	}
	c.await(writeLimit, "the first commit", c.commitJobs)
}

func (f *fleet) startPops() {
	for _, g := range f.groups {
		f.loop(g, 900*time.Millisecond, (*caller).sendJob)
		f.loop(g, 2*time.Second, (*caller).watchJobs)
		for _, p := range poppers {
			f.loop(g, 600*time.Millisecond, worker(p, nil))
		}
	}
	// A rival for one group, whose messages may come from any broker group if it speaks gRPC.
	var door popDoor
	if f.oneIn(2) {
		door = f.newSDK()
	}
	f.loop(f.groups[0], 600*time.Millisecond, worker(pick(f, poppers[:]...), door))
}

// sendJob never tries again, so that a dead letter names one place in the queue.
func (c *caller) sendJob() {
	m := c.newMessage(c.group.jobs)
	var properties []string
	if m.key = c.below(jobKeys + 1); m.key != 0 {
		properties = []string{message.MessageGroup, fmt.Sprint(m.key)}
	}
	if reply := c.send(m, live, properties...); reply != nil {
		c.group.promises = append(c.group.promises, promise{m, c.position(reply).offset, c.shape == syncMaster && reply.Code == wire.Success})
	}
}

// worker pops, and then acknowledges, changes or abandons what it has. With no door it is classic.
func worker(g popper, door popDoor) func(*caller) {
	var (
		held       []*delivery
		promotions int
	)
	return func(c *caller) {
		if door == nil {
			door = c
		}
		if promotions != c.promotions {
			held, promotions = nil, c.promotions
		}
		if len(held) == 0 {
			held = slices.Clone(door.receive(g, pick(c, 1, 4, 8)).got)
			return
		}
		switch d, n := held[0], c.below(8); {
		case n == 0:
			held = held[1:]
		case n == 1:
			door.change(d, pick[int64](c, 100, 1500, 4000), false)
		case n == 2 || d.offset%8 == 0: // some fail every time
			held = held[1:]
			door.change(d, pick[int64](c, 0, 0, 300), c.oneIn(5))
		case n <= 5:
			door.ack(held)
			held = nil
		default:
			held = held[1:]
			door.ack([]*delivery{d})
		}
	}
}

func (c *caller) receive(g popper, count int) *receive {
	return c.pop(g, count, pick[int64](c, 0, 400))
}

func (c *caller) pop(g popper, count int, wait int64) *receive {
	r, t := &receive{group: g, invisible: pick[int64](c, 300, 1500, 4000), asked: c.moment()}, c.group.jobs.topic
	name := fmt.Sprintf("%v pop for %d ms", g, r.invisible)
	if result, reply := c.call(name, wire.PopMessage, popFields(r, t, -1, count, wait), nil, wire.PollingTimeout); result == succeeded {
		r.answered = c.moment()
		c.deliverAll(r, t, reply)
		c.log("  %v", r.got)
	}
	return r
}

// aboutLease makes a request whose failure is a stale handle.
func (c *caller) aboutLease(name string, code wire.Code, f fields, body any, verdicts ...verdict) {
	result, reply := c.call(name, code, f, body, wire.NoMessage)
	if result != succeeded {
		result = unknown
	} else if reply.Code == wire.NoMessage {
		result = failed
	}
	for _, judge := range verdicts {
		judge(result, c.moment())
	}
}

func (c *caller) ack(deliveries []*delivery) {
	var verdicts []verdict
	for _, d := range deliveries {
		verdicts = append(verdicts, c.acknowledging(d, c.moment(), len(deliveries) > 1))
	}
	if name := fmt.Sprint("ack ", deliveries); len(deliveries) == 1 {
		c.aboutLease(name, wire.AckMessage, deliveries[0].fields(), nil, verdicts...)
	} else {
		c.aboutLease(name, wire.BatchAckMessage, nil, batchOf(deliveries), verdicts...)
	}
}

func (c *caller) change(d *delivery, invisible int64, uncounted bool) {
	f := d.fields()
	f["invisibleTime"], f["suspend"] = invisible, uncounted
	c.aboutLease(hiding(d, invisible, uncounted), wire.ChangeInvisibleTime, f, nil, c.changing(d, c.moment(), invisible, uncounted))
}

// watchJobs looks for signs that messages are finished. An old answer shows only fewer.
func (c *caller) watchJobs() {
	switch q := c.group.jobs; c.below(4) {
	case 0:
		c.commitJobs()
	case 1:
		c.popOffset(pick(c, poppers[:]...))
	default:
		if reply := c.pull(q, q.end(), 32); reply != nil && c.number(reply, "minOffset") > 0 {
			c.Counts["pulls of a popped topic that retention has trimmed"]++
			for _, g := range poppers {
				q.lanes[g].pass(c.number(reply, "minOffset"), c.moment(), "retention took it")
			}
		}
	}
}

// commitJobs keeps from retention what the model has yet to read.
func (c *caller) commitJobs() bool {
	q := c.group.jobs
	f := queueFields(plainGroup, q)
	f["commitOffset"], q.cursors[0].passed = q.end(), max(q.cursors[0].passed, q.end())
	result, _ := c.call(fmt.Sprint("commit ", q.end(), " in ", q), wire.UpdateConsumerOffset, f, nil)
	return result == succeeded
}

// popOffset returns a popper's committed offset, or noOffset if a copy gives none.
func (c *caller) popOffset(g popper) int64 {
	q := c.group.jobs
	result, reply := c.call(fmt.Sprint("query the offset of ", g), wire.QueryConsumerOffset, offsetFields(g, q), nil, wire.QueryNotFound, wire.TopicNotExist)
	if result != succeeded || reply.Code != wire.Success {
		return noOffset
	}
	offset := c.number(reply, "offset")
	q.lanes[g].pass(offset, c.moment(), "the committed offset passed it")
	return offset
}

// drainJobs acknowledges whatever returns, until each popper's offset is at the queue's end.
func (f *fleet) drainJobs() {
	for _, group := range f.groups {
		c := f.newCaller(group)
		for _, g := range poppers {
			f.await(drainLimit, fmt.Sprintf("the return of every message to %v in %s", g, group.name), func() bool {
				for got := c.pop(g, 32, 0).got; len(got) > 0; got = c.pop(g, 32, 0).got {
					c.ack(got)
				}
				if end, ok := c.readAll(group.jobs); ok && end == group.jobs.end() && c.popOffset(g) == end {
					return true
				}
				f.sleep(time.Second / 2)
				return false
			})
		}
		c.hangUp()
	}
}

// auditPops checks one copy's dead letters and offsets, and reports whether it answered.
func (c *caller) auditPops() bool {
	group := c.group
	for _, g := range poppers {
		result, reply := c.call("pull "+g.deadLetters(), wire.PullMessage, pullFields(auditor, newQueue(g.deadLetters()), 0, 1024), nil, wire.PullNotFound, wire.TopicNotExist)
		if result != succeeded {
			return false
		} else if reply.Code != wire.TopicNotExist {
			group.letters[g] = c.seeLetters(g, group.letters[g], reply)
		}
		c.require(len(c.records(reply)) == len(group.letters[g]) || c.flipped, ErrLost, "%s lacks some of %s", c.address, g.deadLetters())
		if len(c.records(reply)) < len(group.letters[g]) {
			return false
		}
		offset := c.popOffset(g)
		c.require(offset == group.jobs.end(), ErrLost, "%s has %v at %d, and it had reached %d", c.address, g, offset, group.jobs.end())
	}
	return true
}

func (f *fleet) judgePops(complete bool) {
	for _, group := range f.groups {
		for _, g := range poppers {
			if !f.faultless {
				group.jobs.topic.unanswered[g] = manyLost
			}
			group.jobs.lanes[g].dirty = true
			f.judgeLeases(g, group.jobs.topic, complete)
		}
	}
}

// forgivePops judges what has been, and starts afresh: a promotion by force may lose any lease or
// acknowledgement. A message that nobody has tried to acknowledge is still owed.
func (f *fleet) forgivePops() {
	f.judgePops(false)
	for _, g := range poppers {
		for _, t := range f.groups[0].jobs.lanes[g].tasks {
			*t = task{excused: t.excused || slices.ContainsFunc(t.deliveries, func(d *delivery) bool { return d.ackedAt != 0 })}
		}
	}
}
