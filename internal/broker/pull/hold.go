package pull

import (
	"time"

	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/message"
)

// blockedPoll is how often a pull that waits for something other than a message looks again.
const blockedPoll = 250 * time.Millisecond

// Holds of at least longHold end on a whole second, so that an idle broker wakes once for many.
// Clients allow 10 s beyond the hold.
const longHold = 10 * time.Second

// MayWait reports whether the client would have the pull wait for a message.
func (p *Pull) MayWait() bool { return p.hold > 0 }

// Hold parks a pull whose last Read had the given result, and reports whether it did; if not,
// the result is the answer. wake is called once, when the queue has grown or the time is up,
// unless the pull is cancelled first. It must not block, and should have the pull Read again.
func (p *Pull) Hold(last Result, wake func()) bool {
	s, heldBefore := p.service, !p.deadline.IsZero()
	// A first read that skipped messages is answered at once, so that the client can commit past them.
	if idle := last.Status == NothingNew || last.Status == NoMatch && heldBefore && (last.Next == last.End || p.blocked); !idle || !p.MayWait() {
		return false
	}
	now := s.Clock.Now()
	if !heldBefore {
		if p.deadline = now.Add(p.hold); p.hold >= longHold {
			p.deadline = p.deadline.Add(time.Second - 1).Truncate(time.Second)
		}
	} else if !now.Before(p.deadline) {
		return false
	}
	wait := p.deadline.Sub(now)
	if p.blocked {
		wait = min(wait, blockedPoll)
	}
	s.mu.Lock()
	p.wake = wake
	p.timer = s.Clock.AfterFunc(wait, p.wakeNow)
	s.held.Put(p.queue, p, struct{}{})
	s.mu.Unlock()
	if _, end := s.Store.Bounds(p.queue); end != last.End { // it grew before the pull was parked
		p.wakeNow()
	}
	return true
}

// Hurry wakes a held pull early.
func (p *Pull) Hurry() { p.wakeNow() }

// Cancel drops a held pull.
func (p *Pull) Cancel() { p.unpark() }

func (p *Pull) wakeNow() {
	if wake := p.unpark(); wake != nil {
		wake()
	}
}

func (p *Pull) unpark() (wake func()) {
	p.service.mu.Lock()
	defer p.service.mu.Unlock()
	return p.unparkLocked()
}

func (p *Pull) unparkLocked() (wake func()) {
	if wake, p.wake = p.wake, nil; wake != nil {
		p.timer.Stop()
		p.service.held.Remove(p.queue, p)
	}
	return wake
}

// WakeTopic has the pulls that are held on a topic look again.
func (s *Service) WakeTopic(t *topic.Topic) {
	queues := make([]message.QueueID, t.Queues())
	for i := range queues {
		queues[i] = t.Queue(i)
	}
	s.Wake(queues)
}

// Wake has the pulls that are held on some queues look again.
func (s *Service) Wake(queues []message.QueueID) {
	var wakes []func()
	s.mu.Lock()
	for _, q := range queues {
		for p := range s.held[q] {
			wakes = append(wakes, p.unparkLocked())
		}
	}
	s.mu.Unlock()
	for _, wake := range wakes {
		wake()
	}
}
