package store

import (
	"sync"

	"github.com/apogee/apogee/internal/refusal"
)

// users are the calls that reach a store from outside its connections, which Close must wait for.
type users struct {
	mu     sync.Mutex
	closed bool
	active sync.WaitGroup
}

// Use keeps the store's files open until Done is called. Its tenure may still end meanwhile.
func (s *Store) Use() error {
	s.users.mu.Lock()
	defer s.users.mu.Unlock()
	if s.users.closed {
		return ErrGone
	}
	s.users.active.Add(1)
	return nil
}

// Done ends a Use.
func (s *Store) Done() { s.users.active.Done() }

// ErrGone refuses a Use.
var ErrGone = refusal.Unavailable.Errorf("this copy of the broker has stopped serving; try again")

func (u *users) await() {
	u.mu.Lock()
	u.closed = true
	u.mu.Unlock()
	u.active.Wait()
}
