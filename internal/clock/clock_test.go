package clock

import (
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

var start = time.Unix(1e9, 0)

func TestFakeRunsTimersInOrderAtTheirOwnTimes(t *testing.T) {
	c := NewFake(start)
	var calls []string
	note := func(name string) func() {
		return func() { calls = append(calls, fmt.Sprint(name, "@", c.Now().Sub(start))) }
	}
	c.AfterFunc(5*time.Second, note("last"))
	c.AfterFunc(5*time.Second+1, note("too late"))
	fired := c.AfterFunc(2*time.Second, note("older"))
	c.AfterFunc(2*time.Second, note("younger"))
	c.AfterFunc(time.Second, func() { c.AfterFunc(2*time.Second, note("nested")) })
	c.AfterFunc(-time.Hour, note("overdue"))
	stopped := c.AfterFunc(time.Second, note("stopped"))
	if len(calls) > 0 || !stopped.Stop() || stopped.Stop() {
		t.Fatalf("want no call before Advance and only the first Stop to succeed; calls: %v", calls)
	}
	c.Advance(5 * time.Second)
	if want := []string{"overdue@0s", "older@2s", "younger@2s", "nested@3s", "last@5s"}; !slices.Equal(calls, want) {
		t.Errorf("got %v, want %v", calls, want)
	}
	if fired.Stop() {
		t.Error("Stop claims to have prevented a call that was made")
	}
}

func TestFakeNeverGoesBack(t *testing.T) {
	c := NewFake(start)
	c.AfterFunc(0, func() { c.Advance(time.Hour) }) // as another goroutine could meanwhile
	if c.Advance(time.Second); c.Now().Sub(start) != time.Hour {
		t.Errorf("the clock had reached 1h and stands at %v", c.Now().Sub(start))
	}
}

func TestEveryRunsUntilStopped(t *testing.T) {
	check := func(t *testing.T, c Clock, advance func(time.Duration)) {
		var calls atomic.Int32
		began := c.Now()
		stop := Every(c, time.Second, func() { calls.Add(1) })
		advance(3500 * time.Millisecond)
		stop()
		stop()
		if advance(time.Hour); calls.Load() != 3 || c.Now().Sub(began) != time.Hour+3500*time.Millisecond {
			t.Errorf("%T: %d calls in %v, want 3, all before stop", c, calls.Load(), c.Now().Sub(began))
		}
	}
	fake := NewFake(start)
	check(t, fake, fake.Advance)
	synctest.Test(t, func(t *testing.T) { check(t, Real, time.Sleep) })
}

func TestStopWaitsForARunningCall(t *testing.T) {
	c, running := NewFake(start), make(chan struct{})
	finished := false // not atomic, so that the race detector checks the order too
	stop := Every(c, time.Second, func() {
		close(running)
		finished = true
	})
	go c.Advance(time.Second)
	<-running
	if stop(); !finished {
		t.Error("stop returned during a call")
	}
}
