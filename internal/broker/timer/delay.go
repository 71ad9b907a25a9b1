package timer

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/refusal"
)

const (
	day = 24 * time.Hour
	// MaxDelay is how far ahead a message can be due.
	MaxDelay = 400 * day

	// DefaultLevels are RocketMQ's.
	DefaultLevels = "1s 5s 10s 30s 1m 2m 3m 4m 5m 6m 7m 8m 9m 10m 20m 30m 1h 2h"
	maxLevels     = 256
)

// Levels are the delays that messages and retries name by number, from 1.
type Levels []time.Duration

// ParseLevels reads levels written as DefaultLevels is. The units are ms, s, m, h and d.
func ParseLevels(text string) (levels Levels, err error) {
	units := map[string]time.Duration{"ms": time.Millisecond, "s": time.Second, "m": time.Minute, "h": time.Hour, "d": day}
	for word := range strings.FieldsFuncSeq(strings.ToLower(text), func(r rune) bool { return r <= ' ' || r == ',' }) {
		name := strings.TrimLeft(word, "0123456789")
		n, err := strconv.ParseInt(strings.TrimSuffix(word, name), 10, 64)
		if unit := units[name]; err != nil || unit == 0 || n > int64(MaxDelay/unit) {
			return nil, fmt.Errorf("%q is not a delay of up to 400 days, such as 30s, 5m, 2h or 1d", word)
		}
		levels = append(levels, time.Duration(n)*units[name])
	}
	if len(levels) == 0 || len(levels) > maxLevels {
		return nil, fmt.Errorf("there must be 1 to %d delays", maxLevels)
	}
	return levels, nil
}

// Delay returns the delay of a positive level. One above the last means the last.
func (l Levels) Delay(level int64) time.Duration { return l[min(level, int64(len(l)))-1] }

// An Ask is the properties by which a producer asks for a delay. Absent ones are nil.
type Ask struct {
	Level, Seconds, Millis, At []byte
	// Fired says that the message has been through a timer already. A program that sends on what
	// it consumed does not mean the old delay again.
	Fired bool
}

// Note keeps a property if it concerns delay, and reports whether it asks for one.
func (a *Ask) Note(name, value []byte) bool {
	switch string(name) {
	case message.DelayLevel:
		a.Level = value
	case message.DelaySeconds:
		a.Seconds = value
	case message.DelayMillis:
		a.Millis = value
	case message.DeliverAt:
		a.At = value
	case message.TimerDue:
		a.Fired = true
		return false
	default:
		return false
	}
	return true
}

// Plan sets m.Due from what its properties ask, or leaves it 0 if it is due now.
func (s *Service) Plan(m *message.Message, a *Ask) error {
	number := func(name string, text []byte) (int64, error) {
		n, err := strconv.ParseInt(string(text), 10, 64)
		if text != nil && err != nil {
			return 0, refusal.IllegalMessage.Errorf("the property %s is %.40q; it must be a whole number", name, text)
		}
		return n, nil
	}
	level, err := number(message.DelayLevel, a.Level)
	if level > 0 {
		s.PlanLevel(m, level)
		return nil
	}
	var delay int64 // milliseconds
	switch now := s.clock.Now().UnixMilli(); {
	case err != nil:
	case a.Seconds != nil && !a.Fired:
		delay, err = number(message.DelaySeconds, a.Seconds)
		delay = min(max(delay, 0), MaxDelay.Milliseconds()) * 1000 // too long still, but cannot overflow
		m.Due = s.after(delay)
	case a.Millis != nil && !a.Fired:
		delay, err = number(message.DelayMillis, a.Millis)
		m.Due = s.after(delay)
	case a.At != nil:
		m.Due, err = number(message.DeliverAt, a.At)
		delay = max(m.Due, now) - now
	}
	if err == nil && delay > MaxDelay.Milliseconds() {
		err = refusal.IllegalMessage.Errorf("the message is due more than %d days from now, which is the limit; check its unit of time", MaxDelay/day)
	}
	if err != nil || delay <= 0 {
		m.Due = 0
		return err
	}
	m.Properties = m.Properties.With(message.TimerDue, strconv.FormatInt(m.Due, 10))
	return nil
}

// PlanLevel sets m.Due by a positive level.
func (s *Service) PlanLevel(m *message.Message, level int64) {
	m.Due = s.after(s.levels.Delay(level).Milliseconds())
}

// after rounds up, so that nothing is early by a fraction.
func (s *Service) after(millis int64) int64 {
	return s.clock.Now().Add(time.Millisecond-1).UnixMilli() + millis
}
