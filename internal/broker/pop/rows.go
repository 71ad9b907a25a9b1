package pop

import (
	"bytes"
	"encoding/binary"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/apogee/apogee/internal/broker/offset"
	"github.com/apogee/apogee/internal/clock"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/store"
)

// Numbers in keys are big-endian. A lane's key is one of
//
//	group | 0 | topic id (4) | queue (4)
//	group | 0 | topic id (4) | 0xFF | lite topic | 0
//
// and the tables are
//
//	Lanes, LiteLanes   lane → its frontier (8)
//	Leases             lane | offset (8) → visible at (8) | popped at (8) | chain (8) | owner (4) | attempts (2)
//
// A lease has one more byte if its delivery is uncounted.
const (
	liteMark   = 0xFF
	leaseBytes = 30

	// The committed offset follows the lane a moment later, so that an acknowledgement is one record.
	flushDelay = 200 * time.Millisecond
	// From this many on, one DeleteRange is cheaper than a Delete for each.
	rangeLeases = 128
)

var be, le = binary.BigEndian, binary.LittleEndian

var errMalformed = errors.New("a row about leases is malformed")

// queueLane adds a lane. It needs the subscription's lock.
func (sub *subscription) queueLane(queue int, frontier int64) *lane {
	if missing := queue + 1 - len(sub.queues); missing > 0 {
		sub.queues = append(sub.queues, make([]*lane, missing)...)
	}
	key := offset.QueueKey(sub.group, message.QueueID{Topic: sub.topic, Index: uint32(queue)})
	sub.queues[queue] = &lane{sub: sub, queue: queue, key: key, frontier: frontier, earliest: clock.Never}
	return sub.queues[queue]
}

func (l *lane) table() store.Table {
	if l.lite != "" {
		return store.LiteLanes
	}
	return store.Lanes
}

// leaseKey is valid until the next call. The store's transaction guards it.
func (l *lane) leaseKey(offset int64) []byte {
	if cap(l.key)-len(l.key) < 8 {
		l.key = slices.Grow(l.key, 8)
	}
	return be.AppendUint64(l.key, uint64(offset))
}

func (l *lane) put(tx *store.Tx, e *entry) {
	row := le.AppendUint64(le.AppendUint64(make([]byte, 0, leaseBytes), uint64(e.visibleAt)), uint64(e.poppedAt))
	row = le.AppendUint16(le.AppendUint32(le.AppendUint64(row, e.chain), e.owner), e.attempts)
	if l.uncounted[e.offset] {
		row = append(row, 1)
	}
	tx.Put(store.Leases, l.leaseKey(e.offset), row)
}

// erase says that the group is done with a message.
func (s *Service) erase(tx *store.Tx, l *lane, offset int64) {
	wasFirst, parked := offset == l.floor(), l.parked
	tx.Delete(store.Leases, l.leaseKey(offset))
	s.entries.Add(-1)
	if l.remove(offset); l.parked < parked {
		s.madeRoom(l)
	}
	if l.lite != "" && len(l.blocks) == 0 {
		l.stirSubscribers(0)
		l.dropIfIdle()
	} else if wasFirst {
		s.flushSoon(l)
	}
}

func (s *Service) advance(tx *store.Tx, l *lane, frontier int64) {
	l.frontier = frontier
	if tx.Put(l.table(), l.key, le.AppendUint64(nil, uint64(frontier))); len(l.blocks) == 0 {
		s.flushSoon(l)
	}
}

func (s *Service) startLane(sub *subscription, q message.QueueID, start int64) error {
	tx, err := s.Store.Begin()
	if err != nil {
		return err
	}
	defer tx.Commit(store.Committed, nil)
	if committed := s.Offsets.CommittedIn(tx, sub.group, q); committed != offset.None { // it may have been moved just now
		start = committed
	} else if err := s.Offsets.Advance(tx, sub.group, q, start); err != nil {
		return err
	}
	sub.mu.Lock()
	defer sub.mu.Unlock()
	sub.queueLane(q.Number(), start)
	return nil
}

func (s *Service) flushSoon(l *lane) {
	if l.lite != "" {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.unflushed == nil {
		s.unflushed, s.flushing = map[*lane]struct{}{}, s.Clock.AfterFunc(flushDelay, s.flush)
	}
	s.unflushed[l] = struct{}{}
}

// flush brings the committed offsets up to date with the lanes.
func (s *Service) flush() {
	s.mu.Lock()
	lanes := slices.Collect(maps.Keys(s.unflushed))
	if s.unflushed = nil; s.flushing != nil {
		s.flushing.Stop()
	}
	s.mu.Unlock()
	for some := range slices.Chunk(lanes, 256) {
		tx, err := s.Store.Begin()
		if err != nil {
			return // the next leader works them out
		}
		for _, l := range some {
			l.sub.mu.Lock()
			floor, forgotten := l.floor(), l.sub.forgotten
			l.sub.mu.Unlock()
			if !forgotten {
				// It fails only for a group that is over the limit, which has no lane.
				_ = s.Offsets.Advance(tx, l.sub.group, message.QueueID{Topic: l.sub.topic, Index: uint32(l.queue)}, floor)
			}
		}
		tx.Commit(store.Committed, nil)
	}
}

// Flush implements offset.Leases.
func (s *Service) Flush() { s.flush() }

// Moved implements offset.Leases. A pull consumer of the same group can move a lane on. Only a
// reset can move it back, or what has been acknowledged would return.
func (s *Service) Moved(tx *store.Tx, group string, q message.QueueID, to int64, reset bool) {
	if !s.inUse.Load() {
		return
	}
	sub := s.find(q.Topic, subscriptionKey{group: group})
	if sub == nil {
		return
	}
	sub.mu.Lock()
	defer sub.mu.Unlock()
	switch l := sub.queue(q.Number()); {
	case l == nil:
	case reset:
		s.moveLane(tx, l, to)
	case to > l.floor():
		sub.generation++
		for len(l.blocks) > 0 && l.floor() < to {
			s.erase(tx, l, l.floor())
		}
		s.advance(tx, l, max(l.frontier, to))
	default:
		s.flushSoon(l)
	}
}

// moveLane drops every lease of a lane, and has it go on from an offset.
func (s *Service) moveLane(tx *store.Tx, l *lane, to int64) {
	var offsets []int64
	for e := range l.all {
		offsets = append(offsets, e.offset)
	}
	if len(offsets) >= rangeLeases {
		tx.DeleteRange(store.Leases, l.key, l.leaseKey(l.frontier))
	} else {
		for _, offset := range offsets {
			tx.Delete(store.Leases, l.leaseKey(offset))
		}
	}
	s.entries.Add(-int64(len(offsets)))
	l.blocks, l.chains, l.uncounted, l.parked = nil, nil, nil, 0
	l.sub.generation++
	s.advance(tx, l, to)
	l.dueBy(new(block), 0)
}

// Forget implements offset.Leases.
func (s *Service) Forget(group string, id message.TopicID) error {
	err := s.Store.Update(func(*store.Tx) error { // so that no round is half done
		for _, lite := range []bool{false, true} {
			if sub := s.find(id, subscriptionKey{group, lite}); sub != nil {
				s.forget(sub)
			}
		}
		return nil
	})
	// The leases go first, so that a crash leaves none without its lane.
	for _, table := range []store.Table{store.Leases, store.Lanes, store.LiteLanes, store.LiteClients} {
		if err == nil {
			err = s.Store.Purge(table, offset.ReaderKey(group, id))
		}
	}
	return err
}

func (s *Service) forget(sub *subscription) {
	sub.mu.Lock()
	defer sub.mu.Unlock()
	for l := range sub.eachLane {
		for _, b := range l.blocks {
			s.entries.Add(-int64(len(b.entries)))
		}
	}
	sub.forgotten, sub.generation, sub.queues, sub.lites = true, sub.generation+1, nil, map[string]*lane{}
	for _, in := range sub.interests {
		in.wakeBy(0)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.subscriptions.Remove(sub.topic, sub.subscriptionKey)
	s.byGroup.Remove(sub.group, sub)
}

// cutSubscription splits a key after its topic id.
func cutSubscription(key []byte) (group string, id message.TopicID, rest []byte, ok bool) {
	name, rest, _ := bytes.Cut(key, []byte{0})
	if len(rest) < 5 {
		return "", 0, nil, false
	}
	return string(name), message.TopicID(be.Uint32(rest)), rest[4:], true
}

// scan is Store.Scan for a visit that can fail.
func (s *Service) scan(table store.Table, visit func(key, value []byte) error) (failure error) {
	err := s.Store.Scan(table, nil, nil, func(key, value []byte) bool {
		failure = visit(key, value)
		return failure == nil
	})
	return errors.Join(err, failure)
}

// load runs before any request, so it needs no lock.
func (s *Service) load() error {
	err := s.scan(store.Lanes, func(key, value []byte) error {
		group, id, queue, ok := cutSubscription(key)
		if !ok || len(queue) != 4 || be.Uint32(queue) >= message.MaxQueues || len(value) != 8 {
			return errMalformed
		}
		s.subscription(id, subscriptionKey{group: group}).queueLane(int(be.Uint32(queue)), int64(le.Uint64(value)))
		return nil
	})
	var (
		l      *lane
		newest int64
	)
	now := s.now()
	err = errors.Join(err, s.scan(store.Leases, func(key, row []byte) (err error) {
		if len(key) < 8 || len(row) != leaseBytes && len(row) != leaseBytes+1 {
			return errMalformed
		} else if laneKey := key[:len(key)-8]; l == nil || !bytes.Equal(l.key, laneKey) {
			if l, err = s.loadLane(laneKey); err != nil {
				return err
			}
		}
		e := entry{int64(be.Uint64(key[len(key)-8:])), int64(le.Uint64(row)), int64(le.Uint64(row[8:])), le.Uint64(row[16:]), le.Uint32(row[24:]), le.Uint16(row[28:]), 0, le.Uint32(row[24:]), false}
		if e.owner != 0 { // it has its whole time again to be heard from
			s.clients.see(clientKey{l.sub.group, e.owner}, now)
		}
		if l.add(e); len(row) > leaseBytes {
			l.noteUncounted(e.offset)
		}
		l.frontier, newest = max(l.frontier, e.offset+1), max(newest, e.poppedAt)
		s.entries.Add(1)
		return nil
	}))
	for _, sub := range s.where(func(*subscription) bool { return true }) {
		for l := range sub.eachLane {
			for e := range l.all {
				if e.owner != 0 && e.poppedAt >= newest-doubtTime {
					e.owner, e.visibleAt = doubted(e.owner), now+doubtfulLife
				}
			}
		}
	}
	if err == nil {
		err = s.loadLiteClients()
	}
	for _, sub := range s.where(func(sub *subscription) bool { return !sub.lite }) {
		for l := range sub.eachLane {
			s.flushSoon(l)
		}
	}
	return err
}

func (s *Service) loadLane(key []byte) (*lane, error) {
	group, id, rest, ok := cutSubscription(key)
	switch {
	case ok && rest[0] == liteMark && len(rest) > 2:
		row, err := s.Store.Get(store.LiteLanes, key)
		return s.subscription(id, subscriptionKey{group, true}).liteLane(string(rest[1:len(rest)-1]), row), err
	case !ok || len(rest) != 4 || be.Uint32(rest) >= message.MaxQueues:
		return nil, errMalformed
	}
	sub := s.subscription(id, subscriptionKey{group: group})
	if l := sub.queue(int(be.Uint32(rest))); l != nil {
		return l, nil
	}
	return sub.queueLane(int(be.Uint32(rest)), 0), nil // a repair has lost its row
}
