package message

// MaxQueues bounds the queues of one topic.
const MaxQueues = 8192

// A QueueMap holds a value for each queue, and drops a whole topic at once. Its zero value is
// ready for use.
type QueueMap[T any] struct{ topics map[TopicID][]T }

// Get returns a queue's value, or the zero value.
func (m *QueueMap[T]) Get(q QueueID) (value T) {
	if values := m.topics[q.Topic]; int(q.Index) < len(values) {
		value = values[q.Index]
	}
	return value
}

// At returns a pointer to a queue's value, which is valid until the next call.
func (m *QueueMap[T]) At(q QueueID) *T {
	values := m.topics[q.Topic]
	if missing := int(q.Index) + 1 - len(values); missing > 0 {
		if m.topics == nil {
			m.topics = map[TopicID][]T{}
		}
		values = append(values, make([]T, missing)...)
		m.topics[q.Topic] = values
	}
	return &values[q.Index]
}

// Drop removes the values of a topic's queues and returns them.
func (m *QueueMap[T]) Drop(topic TopicID) []T {
	values := m.topics[topic]
	delete(m.topics, topic)
	return values
}
