package message

import (
	"maps"
	"math/bits"
	"slices"
)

// MaxQueues bounds the queues of one topic.
const MaxQueues = 8192

// A QueueMap holds a value for each queue, and drops a whole topic at once. Its zero value is
// ready for use.
type QueueMap[T any] struct{ topics map[TopicID][]T }

// slot puts each hidden queue next to its own.
func (q QueueID) slot() int { return int(bits.RotateLeft32(q.Index, 1)) }

// Get returns a queue's value, or the zero value.
func (m *QueueMap[T]) Get(q QueueID) (value T) {
	if values := m.topics[q.Topic]; q.slot() < len(values) {
		value = values[q.slot()]
	}
	return value
}

// At returns a pointer to a queue's value, which is valid until the next call.
func (m *QueueMap[T]) At(q QueueID) *T {
	values := m.topics[q.Topic]
	if missing := q.slot() + 1 - len(values); missing > 0 {
		if m.topics == nil {
			m.topics = map[TopicID][]T{}
		}
		values = append(values, make([]T, missing)...)
		m.topics[q.Topic] = values
	}
	return &values[q.slot()]
}

// Topics returns the topics that have values, in no order.
func (m *QueueMap[T]) Topics() []TopicID { return slices.Collect(maps.Keys(m.topics)) }

// Numbers returns how many queue numbers of a topic may have values.
func (m *QueueMap[T]) Numbers(topic TopicID) int { return (len(m.topics[topic]) + 1) / 2 }

// Drop removes the values of a topic's queues.
func (m *QueueMap[T]) Drop(topic TopicID) { delete(m.topics, topic) }
