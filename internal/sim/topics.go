package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/apogee/apogee/internal/wire"
)

// maxQueues is a power of two, as is every topic's size.
const maxQueues = 4

func (s *sim) anyTopic() *topic {
	return pick(s, slices.DeleteFunc(slices.Clone(s.model.topics), func(t *topic) bool { return t.implicit })...)
}

// anyQueue returns a queue that takes sends, or nil.
func (s *sim) anyQueue() *queue {
	queues := slices.DeleteFunc(s.model.queues(), func(q *queue) bool { return q.topic.implicit })
	if len(queues) == 0 {
		return nil
	}
	return pick(s, queues...)
}

// growTopic creates a topic, or doubles its queues.
func (s *sim) growTopic() {
	t := s.anyTopic()
	size := min(max(2*len(t.queues), 1), maxQueues)
	f := fields{"topic": t.name, "readQueueNums": size, "writeQueueNums": size, "perm": 6}
	if len(t.queues) == 0 {
		// Even the shortest outlasts a step, so an audit sees each message before it may go.
		if t.retention = pick(s, 3*time.Minute, time.Hour, 36*time.Hour, defaultRetention); t.retention != defaultRetention {
			f["attributes"] = fmt.Sprint("+reserve.time=", t.retention)
		}
	}
	s.resizeTopic(t, size, wire.UpdateTopic, f)
}

func (s *sim) deleteTopic() {
	if t := s.anyTopic(); len(t.queues) > 0 {
		s.Counts["topic deletions"]++
		s.resizeTopic(t, 0, wire.DeleteTopicInBroker, fields{"topic": t.name})
	}
}

func (s *sim) resizeTopic(t *topic, size int, code wire.Code, f fields) {
	t.sizes = append(t.sizes, size)
	s.submit(&request{
		name: fmt.Sprintf("give %s %d queues", t.name, size), code: code, fields: f,
		settle: func(result outcome, _ *wire.Command) {
			if result == succeeded {
				s.model.resize(t, size)
			}
		},
	})
}
