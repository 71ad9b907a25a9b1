package clock

import (
	"slices"
	"sort"
	"sync"
	"time"
)

// A Fake is a clock that moves only when told to.
type Fake struct {
	mu      sync.Mutex
	now     time.Time
	pending []*fakeTimer // by due time, then by age
}

type fakeTimer struct {
	clock *Fake
	due   time.Time
	f     func()
}

// NewFake returns a clock that stands at now.
func NewFake(now time.Time) *Fake { return &Fake{now: now} }

// Now implements [Clock].
func (c *Fake) Now() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.now
}

// AfterFunc implements [Clock]. The function runs inside [Fake.Advance].
func (c *Fake) AfterFunc(d time.Duration, f func()) Timer {
	c.mu.Lock()
	defer c.mu.Unlock()
	t := &fakeTimer{clock: c, due: c.now.Add(max(d, 0)), f: f}
	at := sort.Search(len(c.pending), func(i int) bool { return c.pending[i].due.After(t.due) })
	c.pending = slices.Insert(c.pending, at, t)
	return t
}

// Advance moves the clock on by d, stopping at each due timer to run it.
func (c *Fake) Advance(d time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	end := c.now.Add(d)
	for len(c.pending) > 0 && !c.pending[0].due.After(end) {
		t := c.pending[0]
		c.pending, c.now = c.pending[1:], t.due
		c.mu.Unlock()
		t.f()
		c.mu.Lock()
	}
	if end.After(c.now) { // another Advance may have gone further while a timer ran
		c.now = end
	}
}

func (t *fakeTimer) Stop() bool {
	c := t.clock
	c.mu.Lock()
	defer c.mu.Unlock()
	at := slices.Index(c.pending, t)
	if at >= 0 {
		c.pending = slices.Delete(c.pending, at, at+1)
	}
	return at >= 0
}

// Jump sets the time forward or back, as an operator might. Timers keep the time that they had left.
func (c *Fake) Jump(d time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.now = c.now.Add(d)
	for _, t := range c.pending {
		t.due = t.due.Add(d)
	}
}
