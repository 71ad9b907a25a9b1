package meter

import (
	"testing"
	"time"

	"github.com/apogee/apogee/internal/clock"
	"github.com/apogee/apogee/internal/message"
)

func TestRatesFollowTheTrafficAndTotalsNeverFall(t *testing.T) {
	c := clock.NewFake(time.Unix(0, 0))
	m, orders := New(c), Key{In, 1, ""}
	defer m.Close()
	c.Advance(30 * time.Second)
	for range 2 * 3600 {
		m.Add(orders, 5, 500)
		c.Advance(time.Second)
	}
	if r := m.Read(orders); r.Rate() != 5 || r.Recent[Hour].Rate() != 5 || r.Recent[Day].Messages != 36_000 || r.Bytes != 3_600_000 {
		t.Errorf("after two hours at 5 a second the reading is %+v", r)
	}
	c.Advance(70 * time.Second)
	for topic := range message.TopicID(MaxLabelled + 9) {
		m.Add(Key{In, 2 + topic, ""}, 1, 0)
	}
	if counts := m.Labelled(); m.Read(orders).Rate() != 0 || len(counts) != MaxLabelled+int(kinds) || counts[Key{Kind: In}].Messages != 10 {
		t.Errorf("the rate is %v, and there are %d counts with %+v for the rest", m.Read(orders).Rate(), len(counts), counts[Key{Kind: In}])
	}
	c.Advance(30 * time.Hour)
	if total := m.Totals()[In]; len(m.flows) != 1 || total.Messages != 37_009 || m.Labelled()[Key{Kind: In}].Messages != 10 {
		t.Errorf("a day later there are %d flows, and the total is %+v", len(m.flows), total)
	}
}

func TestMidnightsKeepTwoDays(t *testing.T) {
	var m Midnights
	before := time.Date(2027, 3, 1, 23, 59, 0, 0, time.FixedZone("east", 8*3600))
	for i, step := range []struct {
		after time.Duration
		want  Midnights
	}{{time.Second, Midnights{}}, {time.Minute, Midnights{0, 2}}, {time.Hour, Midnights{0, 2}}, {24 * time.Hour, Midnights{2, 4}}, {48 * time.Hour, Midnights{5, 5}}} {
		now := before.Add(step.after)
		if m.note(before, now, int64(i+1)); m != step.want {
			t.Errorf("at %s they are %v, want %v", now, m, step.want)
		}
		before = now
	}
}

func TestFlowsWithNoTopicOrNoMessageEndLikeOthers(t *testing.T) {
	c := clock.NewFake(time.Unix(0, 0))
	m := New(c)
	defer m.Close()
	m.Add(Key{DeadLettered, 0, "billing"}, 1, 0)
	m.Add(Key{Out, 1, "billing"}, 0, 0)
	c.Advance(30 * time.Hour)
	if rest := m.Labelled()[Key{Kind: DeadLettered}]; len(m.flows) != 0 || rest.Messages != 1 {
		t.Errorf("a day later there are %d flows, and the count of the rest is %+v", len(m.flows), rest)
	}
}

// BenchmarkAdd is all that metrics add to a send.
func BenchmarkAdd(b *testing.B) {
	m := New(clock.Real)
	defer m.Close()
	for b.Loop() {
		m.Add(Key{Kind: In, Topic: 1}, 1, 1024)
	}
}
