package admin

import (
	"errors"
	"time"

	"github.com/apogee/apogee/internal/broker/meter"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/store"
)

// MaxTimersCounted bounds the scan that counts pending timers, of which no count is kept.
const MaxTimersCounted = 100_000

// Vitals are the figures of one copy of a broker group, whether or not it leads.
type Vitals struct {
	Leads          bool
	Began          time.Time // and the counts with it
	In, Out        Flow
	Space          store.Space
	EarliestStored int64 // 0 if the log has no message
	NextLogOffset  int64
	Timers         int // up to MaxTimersCounted
	TimersLate     time.Duration
}

// A Flow is a reading, with what its count was at the last two midnights.
type Flow struct {
	meter.Reading
	meter.Midnights
}

// Vitals returns this copy's.
func (s *Service) Vitals() (Vitals, error) {
	midnights, totals, now := s.Meter.Midnights(), s.Meter.Totals(), s.Clock.Now().UnixMilli()
	late := s.Timers.Lateness(now)
	v := Vitals{
		Leads: s.Store.Leads(), Began: s.Meter.Began(), Space: s.Store.Space(), NextLogOffset: s.Store.NextLogOffset(),
		In: Flow{totals[meter.In], midnights[meter.In]}, Out: Flow{totals[meter.Out], midnights[meter.Out]},
		TimersLate: time.Duration(late) * time.Millisecond,
	}
	// Starting just before the first that can be pending skips the deleted rows of those that have fired.
	counted := s.Timers.Each(max(now-late-time.Second.Milliseconds(), 0), 0, func(_, _ int64, _ message.TopicID, pending bool) bool {
		if pending {
			v.Timers++
		}
		return v.Timers < MaxTimersCounted
	})
	var err error
	v.EarliestStored, err = s.Store.EarliestTime()
	return v, errors.Join(counted, err)
}

// Sent returns the messages that have been sent to a topic.
func (s *Service) Sent(topicName string) (meter.Reading, error) {
	return s.reading(meter.In, topicName, "")
}

// Delivered returns the messages of a topic that a group has been given.
func (s *Service) Delivered(topicName, groupName string) (meter.Reading, error) {
	return s.reading(meter.Out, topicName, groupName)
}

func (s *Service) reading(kind meter.Kind, topicName, groupName string) (meter.Reading, error) {
	t, err := s.Topics.Get(topicName)
	if err != nil {
		return meter.Reading{}, err
	}
	return s.Meter.Read(meter.Key{Kind: kind, Topic: t.ID, Group: groupName}), nil
}
