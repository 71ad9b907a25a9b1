// Package growth lets a topic gain queues without stopping writes or reordering any key.
//
// An ordered producer sends key K to queue hash(K) mod n. When n grows to a multiple, K stays or
// moves to a new queue whose parent, its number mod the old n, is K's old one. So K keeps its order
// if an ordered group reads the new queue only after all of K that the parent has.
//
// Producers learn of the growth at their next route poll, and until then write K to the parent.
// So for two polls, sends to the new queues are stored in their parents too. Then each parent's
// end is logged, as its cut, and the new queues take their own messages.
//
// A topic that spans broker groups grows differently: see span.go.
package growth

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/apogee/apogee/internal/broker/offset"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/clock"
	"github.com/apogee/apogee/internal/guard"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/store"
)

// cutDelay is two of the clients' route polls, and a margin.
const cutDelay = 65 * time.Second

// A step is one growth of a topic's write queues.
type step struct {
	From int     `json:"from"`
	To   int     `json:"to"`
	Cuts []int64 `json:"cuts,omitempty"` // by parent; nil until logged
	// CutBefore is the log offset after the cut: see late.go.
	CutBefore int64 `json:"cutBefore,omitempty"`
	// Span is set if parents may be in other broker groups. Cuts is then by their positions.
	Span *Span `json:"span,omitempty"`

	cutAt int64 // by the leader's clock; a restart begins the wait again
}

func (s *step) added(queue int) bool { return s.From <= queue && queue < s.To }

// A Service keeps order through growth. Start it after the store and close it before.
// It owns the table Growths: topic id (4) → its steps, oldest first, as JSON.
type Service struct {
	store   *store.Store
	topics  *topic.Registry
	offsets *offset.Book
	loop    *clock.Loop
	others  Others // nil for a lone broker
	gates   gates

	// The store's transaction guards these.
	uncut   map[message.TopicID][]step // the steps of each topic that awaits a cut
	lastCut map[message.TopicID]step

	mu        guard.RWMutex
	committed map[message.TopicID][]step
	lateCuts  map[message.QueueID]int64
}

func keyOf(id message.TopicID) []byte { return binary.BigEndian.AppendUint32(nil, uint32(id)) }

// Open loads the growths of a store that has not started.
func Open(s *store.Store, topics *topic.Registry, offsets *offset.Book, others Others, c clock.Clock) (*Service, error) {
	g := &Service{
		store: s, topics: topics, offsets: offsets, loop: clock.NewLoop(c), others: others,
		uncut: map[message.TopicID][]step{}, lastCut: map[message.TopicID]step{},
		committed: map[message.TopicID][]step{}, lateCuts: map[message.QueueID]int64{},
	}
	topics.SetGuard(g.guard)
	g.openGates(c)
	return g, s.Observe(store.Growths, g.observe)
}

func decode(row []byte) (steps []step, err error) {
	if row != nil {
		err = json.Unmarshal(row, &steps)
	}
	return steps, err
}

func (g *Service) observe(key, value []byte) error {
	if len(key) == lateKeyBytes {
		g.observeLate(key, value)
		return nil
	} else if len(key) != 4 {
		return errors.New("the key is malformed")
	}
	id := message.TopicID(binary.BigEndian.Uint32(key))
	steps, err := decode(value)
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.committed[id] = steps; steps == nil {
		delete(g.committed, id)
	}
	return err
}

// Start resumes the growths that await a cut. Producers may have missed their polls while the
// broker was down, so they get the whole wait again.
func (g *Service) Start() error {
	g.mu.RLock()
	loaded := maps.Clone(g.committed)
	g.mu.RUnlock()
	defer g.loop.Start(g.logCuts)
	return g.store.Update(func(tx *store.Tx) error {
		for id, steps := range loaded {
			if steps = slices.Clone(steps); g.topics.ByID(id) == nil {
				steps = nil
			}
			for i := range steps {
				steps[i].cutAt = tx.Now() + cutDelay.Milliseconds()
			}
			g.save(tx, id, steps)
		}
		return nil
	})
}

// Close stops logging cuts.
func (g *Service) Close() {
	g.gates.close()
	g.loop.Close()
}

// Forget removes the growths of a deleted topic.
func (g *Service) Forget(id message.TopicID) error {
	err := g.store.Update(func(tx *store.Tx) error {
		g.save(tx, id, nil)
		return nil
	})
	return errors.Join(err, g.store.Purge(store.Growths, keyOf(id)))
}

func (g *Service) save(tx *store.Tx, id message.TopicID, steps []step) {
	delete(g.uncut, id)
	delete(g.lastCut, id)
	for _, s := range steps {
		if s.CutBefore != 0 {
			g.lastCut[id] = s
		}
	}
	if len(steps) == 0 {
		if tx.Get(store.Growths, keyOf(id)) != nil {
			tx.Delete(store.Growths, keyOf(id))
		}
		return
	}
	row, _ := json.Marshal(steps) // numbers cannot fail
	tx.Set(store.Growths, keyOf(id), row)
	if first := slices.IndexFunc(steps, func(s step) bool { return s.Cuts == nil }); first >= 0 {
		g.uncut[id] = steps
		g.loop.WakeBy(steps[first].cutAt)
	}
}

func (g *Service) guard(tx *store.Tx, c topic.Change, force bool) (err error) {
	id, from, to := c.Old.ID, c.Old.WriteQueues, c.New.WriteQueues
	steps := g.uncut[id]
	if steps == nil {
		if steps, err = decode(tx.Get(store.Growths, keyOf(id))); err != nil {
			return err
		}
	}
	if to == 0 { // a pause in writing: the count that it resumes with is judged against this one
		if from > 0 && (len(steps) == 0 || steps[len(steps)-1].To != from) {
			g.save(tx, id, append(steps, step{From: from, To: from, Cuts: []int64{0}}))
		}
		return nil
	} else if from == 0 && len(steps) > 0 {
		from = steps[len(steps)-1].To
	}
	switch {
	case from == to || from == 0:
	case to%from == 0:
		g.save(tx, id, append(steps, step{From: from, To: to, cutAt: tx.Now() + cutDelay.Milliseconds()}))
	default:
		if group := g.offsets.AnyOrdered(id); group != "" && !force && hasMessages(tx, c.Old) {
			return refusal.Invalid.Errorf("group %s reads topic %s in order, and going from %d write queues to %d would reorder its keys; "+
				"use a multiple, such as %d, or first drain that group and delete it with its offsets", group, c.Old.Name, from, to, (to/from+1)*from)
		}
		g.save(tx, id, nil)
	}
	return nil
}

func hasMessages(tx *store.Tx, t *topic.Topic) bool {
	for queue := range t.Queues() {
		if tx.End(t.Queue(queue)) > 0 {
			return true
		}
	}
	return false
}

func (g *Service) logCuts() int64 {
	distant, retryAt := g.distantCuts()
	// Each save sets the loop for the next cut. If the store has stopped, there will be none.
	_ = g.store.Update(func(tx *store.Tx) error {
		for id, steps := range maps.Clone(g.uncut) {
			for i := range steps {
				if s := &steps[i]; s.Span != nil && s.Cuts == nil && s.cutAt <= tx.Now() {
					if s.Cuts = distant[spanKey{id, s.From}]; s.Cuts == nil && retryAt != 0 {
						s.cutAt = retryAt
					}
				} else if s.Cuts == nil && s.cutAt <= tx.Now() {
					_, s.CutBefore = tx.Offsets()
					for parent := range uint32(s.From) {
						s.Cuts = append(s.Cuts, tx.End(message.QueueID{Topic: id, Index: parent}))
					}
				}
			}
			g.save(tx, id, steps)
		}
		return nil
	})
	return clock.Never
}

// Route returns the queue that takes a message meant for the given one.
func (g *Service) Route(tx *store.Tx, t *topic.Topic, queue int) message.QueueID {
	if queue >= t.Queues() { // it was taken away while the message was held
		queue %= max(t.ReadQueues, 1)
	}
	if len(g.uncut) == 0 || g.uncut[t.ID] == nil || g.offsets.AnyOrdered(t.ID) == "" {
		return t.Queue(queue)
	}
	for _, s := range slices.Backward(g.uncut[t.ID]) {
		// Once a key may be in the new queue, going back to the parent would reorder it.
		if s.Cuts == nil && s.Span == nil && s.added(queue) && tx.End(t.Queue(queue)) == 0 {
			queue %= s.From
		}
	}
	return t.Queue(queue)
}

// NoBarrier lets a group read all of a queue.
const NoBarrier = math.MaxInt64

// Barrier returns the log offset from which on a group may not yet read a queue: that of the
// oldest message that it has still to consume, before the cut, in any ancestor of the queue.
// Read the queue's end first, and go no further than that.
func (g *Service) Barrier(group string, t *topic.Topic, queue int) (barrier int64, err error) {
	g.mu.RLock()
	steps := g.committed[t.ID]
	g.mu.RUnlock()
	if barrier = NoBarrier; len(steps) == 0 || !g.offsets.Ordered(group, t.ID) {
		return barrier, nil
	}
	for _, s := range slices.Backward(steps) {
		if !s.added(queue) {
			continue
		} else if s.Span != nil {
			return min(barrier, g.gate(group, t, queue, &s)), nil
		}
		queue %= s.From
		first, until := g.store.Bounds(t.Queue(queue))
		if s.Cuts != nil {
			until = max(s.Cuts[queue], g.lateCut(t.Queue(queue)))
		}
		consumed, err := g.offsets.Stored(group, t.Queue(queue))
		if err != nil {
			return 0, err
		}
		from := max(consumed, first)
		_, err = g.store.Read(store.Range{Queue: t.Queue(queue), From: from, Until: min(until, from+1)}, func(m *message.Stored) bool {
			barrier = min(barrier, m.LogOffset)
			return false
		})
		if err != nil {
			return 0, err
		}
	}
	return barrier, nil
}
