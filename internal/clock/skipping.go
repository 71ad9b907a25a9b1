package clock

import (
	"sync"
	"time"
)

// A Skipping clock runs like the machine's, and can also be moved on. Its zero value is ready for use.
type Skipping struct {
	mu      sync.Mutex
	skipped time.Duration
	pending map[*skippingTimer]struct{}
}

type skippingTimer struct {
	clock *Skipping
	due   time.Time
	real  *time.Timer
}

// Now implements [Clock].
func (c *Skipping) Now() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.now()
}

func (c *Skipping) now() time.Time { return time.Now().Add(c.skipped) }

// AfterFunc implements [Clock].
func (c *Skipping) AfterFunc(d time.Duration, f func()) Timer {
	c.mu.Lock()
	defer c.mu.Unlock()
	t := &skippingTimer{clock: c, due: c.now().Add(d)}
	t.real = time.AfterFunc(d, func() {
		if t.Stop() {
			f()
		}
	})
	if c.pending == nil {
		c.pending = map[*skippingTimer]struct{}{}
	}
	c.pending[t] = struct{}{}
	return t
}

// Skip moves the clock on. The timers that it passes run at once, in no order.
func (c *Skipping) Skip(d time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.skipped += d
	for t := range c.pending {
		t.real.Reset(t.due.Sub(c.now()))
	}
}

func (t *skippingTimer) Stop() bool {
	t.clock.mu.Lock()
	defer t.clock.mu.Unlock()
	_, pending := t.clock.pending[t]
	delete(t.clock.pending, t)
	t.real.Stop()
	return pending
}
