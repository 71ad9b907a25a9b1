package bench

import (
	"context"
	"time"
)

var epoch = time.Now()

// now reads the monotonic clock alone, at half the cost of time.Now.
func now() time.Duration { return time.Since(epoch) }

func unixMilli(at time.Duration) int64 { return epoch.Add(at).UnixMilli() }

func fromUnixMilli(millis int64) time.Duration { return time.UnixMilli(millis).Sub(epoch) }

func millis(d time.Duration) float64 { return d.Seconds() * 1000 }

// pause reports whether the time passed before ctx ended.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// A schedule says when each request of a fixed-rate run is due, however the server behaves.
// Latency counts from then, so a stall is charged to every message that it held up.
type schedule struct {
	start       time.Duration
	rate, batch int
}

func (s *schedule) due(request int) time.Duration {
	return s.start + time.Duration(request*s.batch)*time.Second/time.Duration(s.rate)
}

// retry calls try until it is done or the limit has passed, and returns its last error.
// Pauses grow with the wait, so the moment of success is known to 1% or a millisecond.
func retry(ctx context.Context, limit time.Duration, try func() (done bool, err error)) error {
	for start := now(); ; {
		done, err := try()
		waited := now() - start
		if done || waited > limit {
			return err
		}
		if !pause(ctx, max(time.Millisecond, waited/100)) {
			return context.Cause(ctx)
		}
	}
}
