// Package retry gives a group another try at a message that it failed to consume, later each
// time, and in the end sets the message aside as a dead letter.
package retry

import (
	"bytes"
	"strconv"
	"strings"

	"github.com/apogee/apogee/internal/broker/group"
	"github.com/apogee/apogee/internal/broker/lock"
	"github.com/apogee/apogee/internal/broker/meter"
	"github.com/apogee/apogee/internal/broker/repeat"
	"github.com/apogee/apogee/internal/broker/timer"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/buffer"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/store"
)

// firstLevel is the delay level of a first retry. Each later one waits a level longer.
const firstLevel = 3

// A Service takes back failed messages. Set every field.
type Service struct {
	Store   *store.Store
	Topics  *topic.Registry
	Groups  *group.Registry
	Timers  *timer.Service
	Locks   *lock.Service
	Repeats *repeat.Tracker
	Meter   *meter.Meter
}

// A Failure says that a group could not consume a message.
type Failure struct {
	Group     string
	LogOffset int64
	OffsetID  string // as clients spell LogOffset
	Level     int    // of delay; 0 for the next in turn, negative for no retry
	MaxTimes  int    // of retries; negative for the group's own limit
	// Allowed, unless nil, may refuse it for the message's topic.
	Allowed func(topic string) error
}

// SendBack stores a copy of the message for a retry or as a dead letter, and returns once that is
// on disk.
func (s *Service) SendBack(f Failure) error {
	if err := message.CheckGroupName(f.Group); err != nil {
		return err
	}
	settings := s.Groups.Settings(f.Group)
	var m message.Stored
	storage := buffer.Get(0)
	defer storage.Release()
	if err := s.Store.Load(f.LogOffset, &m, storage); err != nil {
		return err
	}
	source := s.Topics.ByID(m.Queue.Topic)
	if source == nil || m.Queue.IsHeld() {
		return refusal.NotFound.Errorf("no message that a consumer can have has log offset %d", f.LogOffset)
	} else if f.Allowed != nil {
		if err := f.Allowed(source.Name); err != nil {
			return err
		}
	}
	if settings.RetryQueues == 0 { // the operator has turned retries off
		return nil
	}
	noteOrigin(&m.Message, source, f.OffsetID)
	name, config := message.DeadLetterPrefix+f.Group, topic.Plain(1)
	if f.Level >= 0 && int(m.ReconsumeTimes) < limit(f.MaxTimes, settings) {
		name, config = message.RetryPrefix+f.Group, topic.Plain(settings.RetryQueues)
		level := int64(f.Level)
		if level == 0 {
			level = firstLevel + max(int64(m.ReconsumeTimes), 0)
		}
		s.Timers.PlanLevel(&m.Message, level)
	}
	m.ReconsumeTimes++
	return s.Store.UpdateWhenRoom(func(tx *store.Tx) error {
		if s.sentBackAlready(tx, name, &m) {
			return nil
		}
		return s.copyTo(tx, name, config, &m)
	})
}

// logOffsetDigits end an offset id. What comes before them is a leader's address.
const logOffsetDigits = 16

// sentBackAlready reports whether the same copy was stored just before a crash or a failover, and
// has yet to be delivered or is a dead letter.
func (s *Service) sentBackAlready(tx *store.Tx, name string, m *message.Stored) (same bool) {
	t := s.Topics.Find(name)
	if t == nil || tx.Dropped(t.ID) {
		return false
	}
	at := s.Repeats.InDoubt(tx, repeat.FingerprintOf(t.ID, m.Properties.Get(message.UniqueID)))
	origin := func(m *message.Stored) []byte {
		id := m.Properties.Get(message.OriginID)
		return id[max(len(id)-logOffsetDigits, 0):]
	}
	return at != 0 && s.Store.ReadAt(at, func(first *message.Stored) {
		same = first.Queue.Topic == t.ID && first.ReconsumeTimes == m.ReconsumeTimes && bytes.Equal(origin(first), origin(m)) && bytes.Equal(first.Body, m.Body)
		if same && topic.IsRetry(name) {
			same, _ = s.Timers.Pending(first) // in doubt, twice is better than never
		}
	}) == nil && same
}

// Bury stores a message that a group has popped so many times as a dead letter.
func (s *Service) Bury(tx *store.Tx, group string, source *topic.Topic, m *message.Stored, attempts int) error {
	noteOrigin(&m.Message, source, string(m.Properties.Get(message.UniqueID)))
	m.ReconsumeTimes = int32(attempts)
	return s.copyTo(tx, message.DeadLetterPrefix+group, topic.Plain(1), m)
}

func noteOrigin(m *message.Message, source *topic.Topic, id string) {
	for _, p := range [][2]string{{message.RetryTopic, source.Name}, {message.OriginID, id}} {
		if m.Properties.Get(p[0]) == nil {
			m.Properties = m.Properties.WithIfRoom(p[0], p[1])
		}
	}
}

// copyTo delivers a copy to one of a group's own topics, creating that if need be.
func (s *Service) copyTo(tx *store.Tx, name string, config topic.Config, m *message.Stored) (err error) {
	t := s.Topics.Find(name)
	if t == nil || tx.Dropped(t.ID) {
		if t, err = s.Topics.EnsureIn(tx, name, config); err != nil {
			return err
		}
	}
	if m.Audience, m.Hops = nil, 0; !topic.IsRetry(name) {
		s.countDeadLetter(strings.TrimPrefix(name, message.DeadLetterPrefix), &m.Message)
	}
	s.Timers.Deliver(tx, t, int(m.LogOffset%int64(max(min(t.ReadQueues, t.WriteQueues), 1))), &m.Message)
	return nil
}

func (s *Service) countDeadLetter(group string, m *message.Message) {
	key := meter.Key{Kind: meter.DeadLettered, Group: group}
	if origin := s.Topics.Find(string(m.Properties.Get(message.RetryTopic))); origin != nil {
		key.Topic = origin.ID
	}
	s.Meter.Add(key, 1, len(m.Body))
}

func limit(asked int, settings *group.Config) int {
	if asked < 0 {
		return settings.RetryMaxTimes
	}
	return asked
}

// DeadLetterTopic judges a message that a client sends to a retry topic itself: after a failed
// SendBack, or when an orderly consumer has run out of tries. It returns the topic to divert the
// message to, or "".
func (s *Service) DeadLetterTopic(retryTopic string, m *message.Message, maxTimes int) string {
	name := strings.TrimPrefix(retryTopic, message.RetryPrefix)
	if times, err := strconv.ParseInt(string(m.Properties.Get(message.Reconsumed)), 10, 32); m.ReconsumeTimes == 0 && err == nil {
		// The Go client has the counts in properties alone.
		m.ReconsumeTimes = int32(times)
		if maxTimes, err = strconv.Atoi(string(m.Properties.Get(message.MaxReconsume))); err != nil {
			maxTimes = -1
		}
	}
	// An orderly consumer retries by itself, and client versions count differently when it gives up.
	if int(m.ReconsumeTimes) > limit(maxTimes, s.Groups.Settings(name)) || s.Locks.Held(name) {
		s.countDeadLetter(name, m)
		return message.DeadLetterPrefix + name
	}
	return ""
}
