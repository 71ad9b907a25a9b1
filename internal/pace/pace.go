// Package pace measures events against a rate.
package pace

import (
	"sync"
	"time"

	"github.com/apogee/apogee/internal/refusal"
)

const (
	// A quota lets a second's worth through at once.
	quotaBurst = time.Second
	// maxPause is within a stock producer's timeout of 3 s.
	maxPause = 2 * time.Second
)

// A Meter knows until when the events so far have used up their rate. Its zero value has had none.
type Meter struct {
	mu    sync.Mutex
	until time.Time
}

// Ahead returns how far the events are ahead of their rate.
func (m *Meter) Ahead(now time.Time) time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	return max(m.until.Sub(now), 0)
}

// Take adds events that use up so much time, unless those before are more than limit ahead.
func (m *Meter) Take(now time.Time, cost, limit time.Duration) (ahead time.Duration, ok bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if ahead = max(m.until.Sub(now), 0); ahead > limit {
		return ahead, false
	}
	m.until = now.Add(ahead + cost)
	return ahead + cost, true
}

// Send takes messages against the quota of a user or a topic, and returns how long their sender must
// then wait. It refuses them only if others are waiting for longer than they would.
func (m *Meter) Send(messages, perSecond int, kind, name string) (pause time.Duration, err error) {
	if perSecond <= 0 {
		return 0, nil
	}
	ahead, ok := m.Take(time.Now(), time.Duration(messages)*time.Second/time.Duration(perSecond), quotaBurst+maxPause)
	if !ok {
		return 0, refusal.Throttled.Errorf("%s %s is over its quota of %d messages a second; send more slowly, or have the quota raised", kind, name, perSecond)
	}
	return max(ahead-quotaBurst, 0), nil
}
