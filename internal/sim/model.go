package sim

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"
)

// A model is what the broker may hold, given all that clients have been told. Where an outcome is
// unknown it keeps each possibility, until an answer rules some out.
type model struct {
	topics   []*topic // the present one of each name
	messages map[string]*sent
	awaited  []*sent // not seen yet, and not ruled out
	timers   []*sent // whose recall handles are known
	halves   []*sent // whose offsets are known

	lastID        int
	ticks         int   // see moment
	lastLogOffset int64 // of a send that was acknowledged
	latest        int64 // the furthest that the clock has been since the last audit
}

// Groups that commit offsets.
const (
	orderedGroup = "ledger" // locks its queues
	plainGroup   = "billing"
)

var groups = [...]string{orderedGroup, plainGroup}

const (
	retryTopic      = "%RETRY%" + plainGroup
	deadLetterTopic = "%DLQ%" + plainGroup

	defaultRetention    = 3 * day
	deadLetterRetention = 30 * day
)

func newModel() *model {
	m := &model{messages: map[string]*sent{}}
	for _, name := range []string{"orders", "payments", "refunds"} {
		m.topics = append(m.topics, &topic{name: name, sizes: []int{0}})
	}
	m.topics = append(m.topics,
		&topic{name: retryTopic, sizes: []int{0}, implicit: true, retention: defaultRetention},
		&topic{name: deadLetterTopic, sizes: []int{0}, implicit: true, retention: deadLetterRetention})
	return m
}

func (m *model) topic(name string) *topic {
	return m.topics[slices.IndexFunc(m.topics, func(t *topic) bool { return t.name == name })]
}

// A topic lasts from a creation to a deletion.
type topic struct {
	name      string
	implicit  bool // the broker creates it
	retention time.Duration
	sizes     []int // the numbers of queues that it may have; 0 if it may not exist
	queues    []*queue
	deleted   bool

	popped, wasReset [len(poppers)]bool
	unanswered       [len(poppers)]int // receives, each of which may have cost its messages an attempt
}

type queue struct {
	topic   *topic
	number  int
	first   int64
	seen    []*sent // by offset, for ever
	cursors [len(groups)]cursor
	locks   [len(lockers)]hold
	lanes   [len(poppers)]lane
}

func (q *queue) String() string { return fmt.Sprintf("%s/%d", q.topic.name, q.number) }
func (q *queue) end() int64     { return int64(len(q.seen)) }

// resize records how many queues a topic has turned out to have.
func (m *model) resize(t *topic, size int) {
	if size == 0 && len(t.queues) > 0 {
		t.deleted = true
		m.topics[slices.Index(m.topics, t)] = &topic{name: t.name, sizes: []int{0}}
		return
	}
	for t.sizes = []int{size}; len(t.queues) < size; {
		q := &queue{topic: t, number: len(t.queues)}
		for i := range q.cursors {
			q.cursors[i].set(noOffset)
		}
		t.queues = append(t.queues, q)
	}
}

func (m *model) queues() (all []*queue) {
	for _, t := range m.topics {
		all = append(all, t.queues...)
	}
	return all
}

// states is a set of the things that may have become of a send.
type states uint8

const (
	void      states = 1 << iota // never stored, recalled or rolled back
	undecided                    // a half message
	live                         // delivered, or will be when due
)

// A fate is shared by the messages of a batch, which are stored all or none.
type fate struct {
	states      states
	from, until int64 // it is due at some time in this range; 0 for at once
	ripe        bool  // the clock has reached from
}

// A sent is a message that may be delivered once. A retry or a dead letter is another.
type sent struct {
	*fate
	id, body string
	times    int32 // that it has been sent back
	topic    *topic
	queue    int
	key      int // for order; 0 if it has none

	promised *position // by the reply
	found    *position // by a consumer
	stored   int64     // the time that the consumer was told
	sentBack bool

	// In a cluster, an attempt that was given up may arrive after its retry, and be stored too.
	spares int   // how many more times it may be
	twinOf *sent // if this is one of those

	recallHandle string
	half         position
}

type position struct {
	queue             int
	offset, logOffset int64
}

func nameOf(id string, times int32) string { return fmt.Sprintf("%s.%d", id, times) }
func (m *sent) String() string             { return nameOf(m.id, m.times) }

func (m *sent) is(other *sent) bool { return m.id == other.id && m.times == other.times }

func (m *model) expect(message *sent) {
	m.messages[message.String()] = message
	if !slices.Contains(m.awaited, message) {
		m.awaited = append(m.awaited, message)
	}
}

// reach records that the clock has shown a time.
func (m *model) reach(now int64) {
	m.latest = max(m.latest, now)
	for _, message := range m.awaited {
		message.ripe = message.ripe || message.from <= now
	}
}

// sorted returns every message, in an order that replays.
func (m *model) sorted() []*sent {
	return slices.SortedFunc(maps.Values(m.messages), func(a, b *sent) int {
		return cmp.Or(cmp.Compare(len(a.id), len(b.id)), cmp.Compare(a.id, b.id), cmp.Compare(a.times, b.times))
	})
}
