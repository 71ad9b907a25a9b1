package store

import (
	"bytes"
	"fmt"
	"sync/atomic"

	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/record"
)

// A copy leads for a while, follows, and may lead again. The broker's features are made anew for
// each such tenure, on a Store of their own, which refuses every transaction once it has ended. So
// nothing that they knew or had begun in one term can reach the log in another.
type tenure struct {
	term  uint64 // in which it leads, or 0
	ended atomic.Bool

	// Set before it starts.
	observers [256]Observer
	onArrival func([]message.QueueID)
	onShort   func()
	cursors   Cursors

	live    atomic.Bool
	backlog []record.Record // changes of rows between its making and its start
}

// Tenure ends the present tenure and makes the next, which leads in a term, or with 0 follows.
// Register its observers, then Start it.
func (s *Store) Tenure(term uint64) *Store {
	s.current.Load().End()
	next := &Store{directory: s.directory}
	next.term = term
	s.showing.Lock()
	defer s.showing.Unlock()
	s.current.Store(next)
	return next
}

// Leads reports whether the tenure is a leader's. It may have been deposed since.
func (s *Store) Leads() bool { return s.term != 0 }

// CheckLeads returns the refusal of a write, if the tenure is a follower's.
func (s *Store) CheckLeads() error {
	if !s.Leads() {
		return errFollowing
	}
	return nil
}

// Start has the observers told of changes, and lets a leader write.
func (s *Store) Start() error {
	if err := s.goLive(); err != nil || !s.Leads() {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tx.refusal != nil {
		return s.tx.refusal
	} else if s.tx.term != s.term {
		return errFollowing
	}
	s.tx.store = s
	return nil
}

func (s *Store) goLive() error {
	s.showing.Lock()
	defer s.showing.Unlock()
	backlog := s.backlog
	s.backlog = nil
	s.live.Store(true)
	return s.showRows(backlog)
}

// End refuses the tenure's further transactions. Those in flight go on.
func (s *Store) End() {
	s.ended.Store(true)
	s.mu.Lock()
	if s.tx.store == s {
		s.tx.store = s.base
	}
	s.mu.Unlock()
	s.hasRoom.Broadcast()
}

// OnArrival, called before Start, has f called with the queues that have just grown. Like an
// observer, it runs between commits and must be quick.
func (s *Store) OnArrival(f func([]message.QueueID)) { s.onArrival = f }

// An Observer keeps a feature's view of a table in memory. It is given a nil value for a deleted
// row. Its slices are valid only during the call. An error stops the store.
type Observer func(key, value []byte) error

// Observe, called before Start, shows the observer every row of a table, and from then on each
// change as it is committed, before any waiter hears of it. That is between commits, so an
// observer must neither block nor wait for the store. On a follower, the first changes may be
// some that it has seen.
func (s *Store) Observe(table Table, observe Observer) error {
	s.observers[table] = observe
	return s.showAll(table, observe)
}

// Follow is Observe for the changes alone.
func (s *Store) Follow(table Table, observe Observer) { s.observers[table] = observe }

func (s *Store) showAll(table Table, observe Observer) (failure error) {
	err := s.Scan(table, nil, nil, func(key, value []byte) bool {
		failure = show(observe, table, key, value)
		return failure == nil
	})
	if err != nil {
		return err
	}
	return failure
}

// tell gives the present tenure the rows that have just been committed.
func (d *directory) tell(rows []record.Record) error {
	d.showing.Lock()
	defer d.showing.Unlock()
	for _, r := range rows {
		if key, value, _ := r.Row(); r.Kind() != record.DeleteRange && Table(key[0]) == firsts {
			if err := show(d.base.observeFirst, firsts, key[1:], value); err != nil {
				return err
			}
		}
	}
	s := d.current.Load()
	if s.live.Load() {
		return s.showRows(rows)
	}
	for i := 0; i < len(rows) && s != d.base && !s.ended.Load(); i++ {
		s.backlog = append(s.backlog, bytes.Clone(rows[i]))
	}
	return nil
}

func (s *Store) showRows(rows []record.Record) error {
	for _, r := range rows {
		if r.Kind() == record.DeleteRange {
			continue
		}
		key, value, _ := r.Row() // it has been staged
		if err := show(s.observers[key[0]], Table(key[0]), key[1:], value); err != nil {
			return err
		}
	}
	return nil
}

func show(observe Observer, table Table, key, value []byte) error {
	if observe != nil {
		if err := observe(key, value); err != nil {
			return fmt.Errorf("row %q of table %d: %w", key, table, err)
		}
	}
	return nil
}

// present returns the present tenure if it has started, and otherwise one that asks for nothing.
func (d *directory) present() *Store {
	if s := d.current.Load(); s.live.Load() {
		return s
	}
	return d.base
}
