package sim

import (
	"sync/atomic"
	"time"

	"github.com/apogee/apogee/internal/clock"
)

const day = 24 * time.Hour

// A wallClock can be set, which as on a real machine moves no pending timer.
type wallClock struct {
	steady *clock.Fake
	skew   atomic.Int64
	fired  func() // called by the driver after it has set each timer going
}

func newWallClock() *wallClock {
	return &wallClock{steady: clock.NewFake(time.Date(2027, 3, 1, 12, 0, 0, 0, time.UTC))}
}

func (c *wallClock) Now() time.Time { return c.steady.Now().Add(time.Duration(c.skew.Load())) }

// AfterFunc gives f a goroutine, since it may wait for the disk, which waits for the driver.
func (c *wallClock) AfterFunc(d time.Duration, f func()) clock.Timer {
	return c.steady.AfterFunc(d, func() {
		go f()
		c.fired()
	})
}

func (s *sim) now() int64 { return s.clock.Now().UnixMilli() }

// advance lets time pass, and calls fired after each of the broker's timers.
func (s *sim) advance(d time.Duration, fired func()) {
	s.note("%v pass", d)
	s.clock.fired = fired
	s.clock.steady.Advance(d)
	s.model.reach(s.now())
}

// jump sets the clock.
func (s *sim) jump(d time.Duration) {
	s.note("the clock jumps by %v", d)
	s.Counts["clock jumps"]++
	if d < 0 {
		s.model.endLeases(s.now())
	}
	s.clock.skew.Add(int64(d))
	s.model.reach(s.now())
	s.model.distrustLocks()
}
