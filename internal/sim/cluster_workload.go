package sim

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/wire"
)

const (
	orderedTopic = "orders"
	briefTopic   = "brief" // retention takes it as soon as its group has read it
	maxTimer     = 5 * time.Second
)

// A brokerGroup is one broker name, and what its clients have been told.
type brokerGroup struct {
	name string
	port int

	orders, brief, retries, jobs *queue
	letters                      [len(poppers)][]*letter
	promises                     []promise
	created                      []string // topics
	// The offset in brief is the last one acknowledged, or any that went unanswered: a request
	// that was given up may arrive at any time.
	committed int64
	doubtful  []int64
	locks     [len(lockers)]hold
}

// A promise is the reply to a plain send.
type promise struct {
	*sent
	offset int64
	copied bool // a sync master has said that a slave has it
}

func (g *brokerGroup) queues() []*queue { return []*queue{g.orders, g.brief, g.retries, g.jobs} }

func newQueue(topicName string) *queue {
	t := &topic{name: topicName}
	t.queues = []*queue{{topic: t}}
	return t.queues[0]
}

func (f *fleet) startTraffic() {
	f.model.topics = nil
	for _, g := range f.groups {
		g.orders, g.brief, g.retries, g.jobs = newQueue(orderedTopic), newQueue(briefTopic), newQueue(retryTopic), newQueue(jobsTopic)
		c := f.callerOf(g, f.brokers[0])
		for _, q := range g.queues() {
			f.await(writeLimit, "creating a topic", func() bool { return c.createTopic(q.topic.name) })
		}
		f.await(writeLimit, "the first commit", c.commit)
		c.preparePops()
		c.hangUp()
	}
	// Promotions may lose what a slave lacks, and the workload needs its topics.
	f.sleep(200 * time.Millisecond)
	for _, g := range f.groups {
		f.loop(g, 300*time.Millisecond, keyedSender(g.orders))
		f.loop(g, 300*time.Millisecond, keyedSender(g.orders))
		f.loop(g, 400*time.Millisecond, keyedSender(g.brief))
		f.loop(g, 600*time.Millisecond, transactor())
		f.loop(g, 500*time.Millisecond, (*caller).consume)
		f.loop(g, 700*time.Millisecond, (*caller).keepOffset)
		f.loop(g, 600*time.Millisecond, func(c *caller) {
			pick(c, c.sendTimer, c.sendTimer, c.sendTimer, c.sendBack, c.sendBack, c.sendIllegal, c.addTopic)()
		})
		for member := range lockers {
			f.loop(g, 1500*time.Millisecond, locker(member))
		}
	}
	f.startPops()
}

func (c *caller) createTopic(name string) bool {
	f := fields{"topic": name, "readQueueNums": 1, "writeQueueNums": 1, "perm": 6}
	if name == briefTopic || name == jobsTopic {
		f["attributes"] = "+reserve.time=1s"
	}
	result, _ := c.call("create "+name, wire.UpdateTopic, f, nil)
	return result == succeeded
}

func (c *caller) addTopic() {
	c.model.lastID++
	if name := fmt.Sprint("topic", c.model.lastID); c.createTopic(name) {
		c.group.created = append(c.group.created, name)
		c.Counts["topics created"]++
	}
}

func (c *caller) newMessage(q *queue) *sent {
	c.model.lastID++
	id, size := fmt.Sprint("M", c.model.lastID), 20
	if q == c.group.brief {
		size = 2000
	}
	m := &sent{fate: &fate{states: void}, id: id, body: id + " " + strings.Repeat("x", c.below(size)), topic: q.topic}
	c.model.messages[m.String()] = m
	return m
}

// send makes one attempt, and returns the reply if the message is stored.
func (c *caller) send(m *sent, stored states, properties ...string) *wire.Command {
	all := message.Properties(nil).Append(message.UniqueID, m.id)
	for pair := range slices.Chunk(properties, 2) {
		all = all.Append(pair[0], pair[1])
	}
	answers, before := []wire.Code{wire.SlaveNotAvailable, wire.FlushSlaveTimeout}, m.states
	if stored == void {
		answers = []wire.Code{wire.MessageIllegal}
	}
	if m.found == nil {
		m.states |= stored
	}
	f := fields{"a": producerGroup, "b": m.topic.name, "e": 0, "g": c.now().UnixMilli(), "i": string(all)}
	result, reply := c.call(fmt.Sprint("send ", m, properties), wire.SendMessageV2, f, m.body, answers...)
	if result == failed && m.found == nil {
		m.states = before
	}
	if result != succeeded {
		return nil
	}
	c.require((stored == void) == (reply.Code == wire.MessageIllegal), ErrAnswer, "message %v got code %d", m, reply.Code)
	if m.states = stored; reply.Code != wire.Success && stored != void {
		c.require(c.shape == syncMaster && !c.strict, ErrAnswer, "message %v got code %d", m, reply.Code)
		c.Counts["sends that no slave had"]++
	}
	return reply
}

// keyedSender sends one key's messages in order, each until it is acknowledged.
func keyedSender(q *queue) func(*caller) {
	var m *sent
	last, promotions := int64(-1), 0
	return func(c *caller) {
		if promotions != c.promotions {
			m, last, promotions = nil, -1, c.promotions
		}
		if m == nil {
			m = c.newMessage(q)
		} else {
			m.spares++
			c.Counts["retries"]++
		}
		if reply := c.send(m, live); reply != nil {
			offset := c.position(reply).offset
			c.require(offset > last, ErrOrder, "message %v is at %d in %v, and the one before it at %d", m, offset, q, last)
			c.group.promises = append(c.group.promises, promise{m, offset, c.shape == syncMaster && reply.Code == wire.Success})
			m, last = nil, offset
		}
	}
}

func (c *caller) sendTimer() {
	m := c.newMessage(c.group.orders)
	m.from = c.now().UnixMilli() + int64(1+c.below(int(maxTimer.Milliseconds())))
	c.model.awaited = append(c.model.awaited, m)
	c.send(m, live, message.DeliverAt, fmt.Sprint(m.from))
}

func (c *caller) sendIllegal() {
	c.send(c.newMessage(c.group.orders), void, message.DelayLevel, "soon")
}

// transactor sends a half message, and then repeats its decision until that is answered.
func transactor() func(*caller) {
	var (
		m          *sent
		decision   int
		then       states
		promotions int
	)
	return func(c *caller) {
		if m == nil || promotions != c.promotions { // another message may have its offsets now
			half := c.newMessage(c.group.orders)
			m, promotions, decision, then = nil, c.promotions, wire.Commit, live
			if reply := c.send(half, undecided, message.Transactional, "true", message.ProducerGroup, producerGroup); reply != nil {
				m, half.half = half, c.position(reply)
			}
			if c.oneIn(3) {
				decision, then = wire.Rollback, void
			}
			return
		}
		m.states |= then
		f := fields{"producerGroup": producerGroup, "commitOrRollback": decision, "commitLogOffset": m.half.logOffset, "tranStateTableOffset": m.half.offset}
		// Only an earlier attempt can have decided it already.
		if result, _ := c.call(fmt.Sprint("decide ", m, " ", decision), wire.EndTransaction, f, nil, wire.IllegalOperation); result == succeeded {
			m.states, m = then, nil
			c.Counts["decisions"]++
		}
	}
}

func (c *caller) sendBack() {
	seen := c.group.orders.seen
	if len(seen) == 0 || seen[len(seen)-1].sentBack || seen[len(seen)-1].twinOf != nil {
		return
	}
	source := seen[len(seen)-1]
	source.sentBack = true
	m := &sent{fate: &fate{states: void | live, from: c.now().Add(time.Second).UnixMilli()}, id: source.id, body: source.body, times: 1, topic: c.group.retries.topic}
	if !c.strict {
		m.spares = 3 // a follower repeats what a leader has left unanswered, and this has no unique id
	}
	c.model.expect(m)
	f := fields{"group": plainGroup, "offset": source.found.logOffset, "delayLevel": 1, "maxReconsumeTimes": maxRetries}
	if result, _ := c.call(fmt.Sprint("send back ", source), wire.SendMessageBack, f, nil); result == succeeded {
		m.states = live
		c.Counts["sends back"]++
	}
}

// pull judges what a copy has from an offset on, and returns its reply, or nil.
func (c *caller) pull(q *queue, from int64, count int) *wire.Command {
	result, reply := c.call(fmt.Sprintf("pull %v from %d", q, from), wire.PullMessage, pullFields(auditor, q, from, count), nil,
		wire.PullNotFound, wire.PullOffsetMoved, wire.TopicNotExist)
	if result != succeeded || reply.Code == wire.TopicNotExist { // on a copy that has just started afresh
		return nil
	}
	c.model.reach(c.now().UnixMilli())
	c.see(q, from, reply)
	q.first = max(q.first, c.number(reply, "minOffset"))
	c.require(q.first <= q.cursors[0].passed, ErrLost, "%v starts at %d, and its group has passed only %d", q, q.first, q.cursors[0].passed)
	return reply
}

// consume reads a queue's end, and a little of what has been seen already.
func (c *caller) consume() {
	q := pick(c, c.group.orders, c.group.orders, c.group.brief, c.group.brief, c.group.retries)
	c.pull(q, max(q.end()-int64(c.below(4)), 0), 32)
}

func (c *caller) commit() bool {
	g, offset := c.group, c.group.brief.end()
	f := queueFields(plainGroup, g.brief)
	f["commitOffset"] = offset
	g.brief.cursors[0].passed = max(g.brief.cursors[0].passed, offset)
	result, _ := c.call(fmt.Sprint("commit ", offset), wire.UpdateConsumerOffset, f, nil)
	switch result {
	case succeeded:
		g.committed = offset
	case unknown:
		g.doubtful = append(g.doubtful, offset)
	}
	return result == succeeded
}

// offset returns the committed offset that a copy gives, if it answers.
func (c *caller) offset() (offset int64, answered bool) {
	f := queueFields(plainGroup, c.group.brief)
	f["setZeroIfNotFound"] = false
	result, reply := c.call("query the offset", wire.QueryConsumerOffset, f, nil, wire.QueryNotFound, wire.TopicNotExist)
	if result != succeeded || reply.Code != wire.Success {
		return noOffset, result == succeeded
	}
	return c.number(reply, "offset"), true
}

func (c *caller) judgeOffset(offset int64) {
	g := c.group
	c.require(offset == g.committed || slices.Contains(g.doubtful, offset), ErrLost, "%s gives the offset %d, and %d was committed", c.address, offset, g.committed)
	c.Counts["offsets checked"]++
}

// keepOffset commits, or checks. A copy with no leader may give an old offset, but a leader never.
func (c *caller) keepOffset() {
	if c.mastersUse || !c.oneIn(3) {
		c.commit()
		return
	}
	c.aim()
	c.pinned = true
	if term := c.leadingTerm(c.address); term != 0 {
		if offset, answered := c.offset(); answered && c.leadingTerm(c.address) == term {
			c.judgeOffset(offset)
		}
	}
	c.pinned = false
}

// locker takes, renews and frees a lock.
func locker(member int) func(*caller) {
	lives := 0
	return func(c *caller) {
		own, other, asked := &c.group.locks[member], &c.group.locks[1-member], time.Now()
		id := fmt.Sprint(lockers[member], lives)
		body := wire.LockRequest{Group: orderedGroup, ClientID: id, Queues: []wire.Queue{{BrokerName: c.group.name, Topic: orderedTopic}}}
		if asked.Before(own.trusted) && c.oneIn(3) {
			*own = hold{}
			if result, _ := c.call(id+" unlocks", wire.UnlockQueues, nil, body); result == unknown {
				lives++ // it may arrive late, and would then free the next lock of this id
			}
			return
		}
		result, reply := c.call(id+" locks", wire.LockQueues, nil, body)
		if result != succeeded {
			return
		}
		var granted wire.Locks
		if c.decode(reply, &granted); len(granted.Queues) == 0 {
			c.Counts["locks refused"]++
			return
		}
		c.require(!time.Now().Before(other.trusted), ErrTwice, "both members have the lock in %s", c.group.name)
		own.trusted = asked.Add(lockLifetime)
		c.Counts["locks granted"]++
	}
}
