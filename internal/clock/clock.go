// Package clock is the server's one source of time, so that a test can skip a year.
package clock

import (
	"sync"
	"time"
)

// A Clock tells the time and runs functions later.
type Clock interface {
	Now() time.Time
	// AfterFunc calls f once d has passed, never from within AfterFunc itself.
	AfterFunc(d time.Duration, f func()) Timer
}

// A Timer is a pending call. Stop reports whether it prevented the call.
type Timer interface{ Stop() bool }

// Real is the machine's clock.
var Real Clock = machine{}

type machine struct{}

func (machine) Now() time.Time                            { return time.Now() }
func (machine) AfterFunc(d time.Duration, f func()) Timer { return time.AfterFunc(d, f) }

// Every calls f repeatedly, with a pause of interval before each call.
// Once stop has returned, f is not running and will not run again.
func Every(c Clock, interval time.Duration, f func()) (stop func()) {
	var (
		mu    sync.Mutex
		timer Timer // nil once stopped
		tick  func()
	)
	tick = func() {
		mu.Lock()
		defer mu.Unlock()
		if timer != nil {
			f()
			timer = c.AfterFunc(interval, tick)
		}
	}
	mu.Lock()
	defer mu.Unlock()
	timer = c.AfterFunc(interval, tick)
	return func() {
		mu.Lock()
		defer mu.Unlock()
		if timer != nil {
			timer.Stop()
			timer = nil
		}
	}
}
