package remoting

import (
	"maps"
	"slices"

	"github.com/apogee/apogee/internal/broker/pull"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/wire"
)

// One connection's waiting pulls may take one part in connectionShare of the memory for them all.
const connectionShare = 4

// hold parks a pull that found nothing, if it may wait, and reports whether it did.
func (s *session) hold(request wire.Header, p *pull.Pull, last pull.Result) (bool, error) {
	if !p.MayWait() {
		return false, nil
	}
	if open, err := s.addHeld(request, p); !open || err != nil {
		return false, err
	}
	held := p.Hold(last, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.removeHeld(p); !s.closed {
			s.laterLocked(request, 0, func() error { return s.answerPull(request, p, false) })
		}
	})
	s.mu.Lock()
	if !held {
		s.removeHeld(p)
	}
	missed := held && s.finishing
	s.mu.Unlock()
	if missed {
		p.Hurry()
	}
	return held, nil
}

func (s *session) addHeld(request wire.Header, p *pull.Pull) (open bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.closed || s.finishing:
		return false, nil
	case s.heldBytes+p.Bytes > s.MaxHeldPullBytes/connectionShare:
		return false, refusal.Forbidden.Errorf("this connection has its limit of waiting pulls, at %d; spread the queues over more clients", len(s.held))
	case s.heldPullBytes.Add(p.Bytes) > s.MaxHeldPullBytes:
		s.heldPullBytes.Add(-p.Bytes)
		return false, refusal.Unavailable.Errorf("waiting pulls take their limit of %d MiB on this broker; "+
			"stop idle consumers, use fewer queues, or raise its limit on memory", s.MaxHeldPullBytes>>20)
	}
	s.held[p], s.heldBytes = request, s.heldBytes+p.Bytes
	return true, nil
}

// removeHeld is called with s.mu held.
func (s *session) removeHeld(p *pull.Pull) {
	before := len(s.held)
	if delete(s.held, p); len(s.held) < before {
		s.heldBytes -= p.Bytes
		s.heldPullBytes.Add(-p.Bytes)
	}
}

func (s *session) Finish() {
	s.mu.Lock()
	if !s.finishing {
		close(s.hurry)
	}
	s.finishing = true
	held := slices.Collect(maps.Keys(s.held))
	s.mu.Unlock()
	for _, p := range held {
		p.Hurry()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.pending > 0 || len(s.held) > 0 {
		s.idle.Wait()
	}
}

var errStopping = refusal.Unavailable.Errorf("the broker is stopping; pull again in a moment")

// cancelHeldPulls refuses them, since the Go client waits out its 30 s for an answer even when the connection
// has closed. Told that there is nothing new, it would ask again at once. A follower asks the next leader.
func (s *session) cancelHeldPulls() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	for p, request := range s.held {
		p.Cancel()
		if s.removeHeld(p); !s.conn.Relayed() {
			s.conn.Refuse(request, errStopping).Post(0)
		}
	}
	s.idle.Broadcast()
}
