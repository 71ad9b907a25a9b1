package clock

import (
	"math"
	"sync"
	"sync/atomic"
	"time"
)

// Never is a time that does not come.
const Never = math.MaxInt64

// maxSleep bounds how late a loop can be after the wall clock has been set forward.
const maxSleep = time.Second

// A Loop runs a step whenever one is due by the wall clock. Times are epoch milliseconds.
// It owns one goroutine.
type Loop struct {
	clock   Clock
	due     atomic.Int64
	wake    chan struct{}
	stopped atomic.Bool
	running sync.WaitGroup
}

// NewLoop returns a loop that is not running yet.
func NewLoop(c Clock) *Loop { return &Loop{clock: c, wake: make(chan struct{}, 1)} }

// Start runs step at once, and again at each time that it returns or WakeBy is given.
func (l *Loop) Start(step func() (next int64)) {
	l.running.Go(func() {
		for !l.Stopped() {
			now := l.clock.Now()
			switch due := l.due.Load(); {
			case due <= now.UnixMilli():
				l.due.Store(Never)
				l.WakeBy(step())
			case due == Never:
				<-l.wake
			default:
				timer := l.clock.AfterFunc(min(time.UnixMilli(due).Sub(now), maxSleep), l.signal)
				if l.clock.Now().Sub(now) < time.Millisecond { // or the timer started from a later time
					<-l.wake
				}
				timer.Stop()
			}
		}
	})
}

// WakeBy makes sure that a step starts after this call and, if it can, no later than at.
func (l *Loop) WakeBy(at int64) {
	for due := l.due.Load(); at < due; due = l.due.Load() {
		if l.due.CompareAndSwap(due, at) {
			l.signal()
		}
	}
}

func (l *Loop) signal() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// Stopped tells a long step to return.
func (l *Loop) Stopped() bool { return l.stopped.Load() }

// Close returns once no step is running or will run.
func (l *Loop) Close() {
	l.stopped.Store(true)
	l.signal()
	l.running.Wait()
}
