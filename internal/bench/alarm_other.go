//go:build !linux

package bench

import (
	"context"
	"time"
)

// An alarm sleeps on Go's own timers, which kqueue does not round to a millisecond.
type alarm struct {
	timer *time.Timer
	done  <-chan struct{}
}

// newAlarm returns an alarm that no longer sleeps once ctx has ended.
func newAlarm(ctx context.Context) (*alarm, error) {
	return &alarm{timer: time.NewTimer(0), done: ctx.Done()}, nil
}

// sleepUntil reports whether the time came.
func (a *alarm) sleepUntil(at time.Duration) bool {
	a.timer.Reset(at - now())
	select {
	case <-a.timer.C:
		return true
	case <-a.done:
		return false
	}
}

func (a *alarm) close() { a.timer.Stop() }
