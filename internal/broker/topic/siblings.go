package topic

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/apogee/apogee/internal/clock"
	"github.com/apogee/apogee/internal/store"
)

const (
	// spreadTime is how long after its first use a topic still spreads, to a group that was down.
	// Later, adding queues could reorder keys.
	spreadTime = int64(10 * time.Minute / time.Millisecond)
	spreadStep = 256 // topics in one transaction
)

// Siblings makes a topic that a client's first use has created in one broker group appear in the
// others of which this node has a copy. Every node has a copy of each, so each leader sees them all.
type Siblings struct {
	clock clock.Clock

	mu      sync.Mutex
	recent  map[string]*Topic
	deleted map[string]int64 // when
	leaders map[*sibling]bool
	swept   int64
}

// A sibling is a leader's registry, with the topics that it has yet to look at.
type sibling struct {
	loop    *clock.Loop
	waiting map[string]bool
}

// Join is called before the registry's store starts. Call start after that, and stop before it ends.
func (s *Siblings) Join(r *Registry) (start, stop func()) {
	r.Watch(func(c Change) { s.note(r, c) })
	own := &sibling{clock.NewLoop(s.clock), map[string]bool{}}
	start = func() {
		if !r.store.Leads() {
			return
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		for name := range s.recent {
			own.waiting[name] = true
		}
		s.leaders[own] = true
		own.loop.Start(func() int64 { return s.spread(r, own) })
	}
	return start, func() {
		own.loop.Close()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.leaders, own)
	}
}

// NewSiblings returns the siblings of one node.
func NewSiblings(c clock.Clock) *Siblings {
	return &Siblings{clock: c, recent: map[string]*Topic{}, deleted: map[string]int64{}, leaders: map[*sibling]bool{}}
}

// Spreads reports whether a topic is of a kind and an age to appear in the other groups.
func (s *Siblings) Spreads(r *Registry, t *Topic) bool {
	_, system := r.system[t.Name]
	return s.clock.Now().UnixMilli()-t.AutoCreated <= spreadTime && !system && !IsGroupsOwn(t.Name)
}

func (s *Siblings) note(r *Registry, c Change) {
	now := s.clock.Now().UnixMilli()
	s.mu.Lock()
	defer s.mu.Unlock()
	if now-s.swept > spreadTime {
		maps.DeleteFunc(s.recent, func(_ string, t *Topic) bool { return now-t.AutoCreated > spreadTime })
		maps.DeleteFunc(s.deleted, func(_ string, at int64) bool { return now-at > spreadTime })
		s.swept = now
	}
	if c.Old != nil && (c.New == nil || c.New.AutoCreated == 0) { // deleted, or an operator has taken it in hand
		delete(s.recent, c.Old.Name)
		s.deleted[c.Old.Name] = now
	}
	t := c.New
	if t == nil || !s.Spreads(r, t) || t.AutoCreated <= s.deleted[t.Name] || s.recent[t.Name] != nil {
		return
	}
	s.recent[t.Name] = t
	for leader := range s.leaders {
		leader.waiting[t.Name] = true
		leader.loop.WakeBy(0)
	}
}

func (s *Siblings) spread(r *Registry, own *sibling) (next int64) {
	var topics []*Topic
	s.mu.Lock()
	for name := range own.waiting {
		if t := s.recent[name]; t != nil && r.Find(name) == nil {
			topics = append(topics, t)
		}
	}
	clear(own.waiting)
	s.mu.Unlock()
	for some := range slices.Chunk(topics, spreadStep) {
		// A group that has stopped leading or has no room goes without; a send there tries again.
		_ = r.store.Update(func(tx *store.Tx) error {
			for _, t := range some {
				if tx.Get(store.Topics, []byte(t.Name)) == nil && tx.Now()-t.AutoCreated <= spreadTime {
					_ = r.save(tx, &Topic{Name: t.Name, AutoCreated: t.AutoCreated, Config: t.Config})
				}
			}
			return nil
		})
	}
	return clock.Never
}
