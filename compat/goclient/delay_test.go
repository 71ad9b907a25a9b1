package goclient

import (
	"strconv"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/apogee/apogee/compat/internal/harness"
)

func (s *scenario) timer(body, property string, value int64) *primitive.Message {
	m := s.message(body)
	m.WithProperty(property, strconv.FormatInt(value, 10))
	return m
}

// within requires that something happened no sooner than it was due, and at most slack later.
func within(t *testing.T, what string, at, due time.Time, slack time.Duration) {
	t.Helper()
	if late := at.Sub(due.Truncate(time.Millisecond)); late < 0 || late > slack {
		t.Errorf("%s came %v after it was due, want 0 to %v", what, late, slack)
	}
}

func TestDelayLevels(t *testing.T) {
	s := withTopic(t, 1)
	in := s.subscribe("*")

	start := time.Now()
	sent := s.send(s.message("5s").WithDelayTimeLevel(2))
	s.send(s.message("1s").WithDelayTimeLevel(1))
	s.send(s.message("10m").WithDelayTimeLevel(14))

	in.awaitExactly(harness.Patience, "1s", "5s")
	got := in.arrivals()
	within(t, "level 1", got[0].at, start.Add(time.Second), harness.Promptly)
	within(t, "level 2", got[1].at, start.Add(5*time.Second), harness.Promptly)
	equal(t, "message id", got[1].MsgId, sent.MsgID)
}

func TestTimerProperties(t *testing.T) {
	s := withTopic(t, 1)
	in := s.subscribe("*")

	start := time.Now()
	s.send(s.timer("tomorrow", "TIMER_DELAY_SEC", daySeconds))
	s.send(s.timer("seconds", "TIMER_DELAY_SEC", 4))
	s.send(s.timer("millis", "TIMER_DELAY_MS", 4000))
	s.send(s.timer("at", "TIMER_DELIVER_MS", start.Add(4*time.Second).UnixMilli()))
	s.send(s.timer("past", "TIMER_DELIVER_MS", start.Add(-time.Hour).UnixMilli()))

	in.awaitExactly(harness.Patience, "past", "seconds", "millis", "at")
	for _, a := range in.arrivals() {
		if body := string(a.Body); body != "past" { // RocketMQ rounds a time down by up to a second
			within(t, body, a.at, start.Add(3*time.Second), harness.Promptly)
		}
	}
}

func TestTimersAreExactAndInDueOrder(t *testing.T) {
	harness.ApogeeOnly(t, "rounds a timer down to the second")
	s := withTopic(t, 1)
	in := s.subscribe("*")
	want, base := numbered("m", 20), time.Now().Add(harness.Promptly)
	due := func(i int) time.Time { return base.Add(time.Duration(i) * 37 * time.Millisecond) }

	for i := len(want) - 1; i >= 0; i-- {
		s.send(s.timer(want[i], "TIMER_DELIVER_MS", due(i).UnixMilli()))
	}

	got := in.await(harness.Patience, len(want))
	equal(t, "order", in.bodies(), want)
	for i, a := range got {
		within(t, want[i], time.UnixMilli(a.StoreTimestamp), due(i), harness.Promptly)
	}
}

const daySeconds = 24 * 60 * 60

func TestTimerBeyondTheLimitIsRefused(t *testing.T) {
	s := withTopic(t, 1)

	if _, err := s.producer.SendSync(t.Context(), s.timer("too far", "TIMER_DELAY_SEC", 401*daySeconds)); err == nil {
		t.Error("a timer of 401 days was accepted")
	}

	s.send(s.message("plain"))
	equal(t, "stored", bodies(s.read(0, 1)), []string{"plain"})
}

func TestTimerOf400DaysIsHeld(t *testing.T) {
	harness.ApogeeOnly(t, "refuses more than 3 days")
	s := withTopic(t, 1)

	s.send(s.timer("next year", "TIMER_DELAY_SEC", 400*daySeconds))
	s.send(s.timer("soon", "TIMER_DELAY_MS", 100))

	s.subscribe("*").awaitExactly(harness.Patience, "soon")
}
