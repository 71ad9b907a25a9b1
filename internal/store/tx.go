package store

import (
	"errors"
	"hash/crc32"

	"github.com/apogee/apogee/internal/buffer"
	"github.com/apogee/apogee/internal/guard"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/record"
	"github.com/apogee/apogee/internal/refusal"
)

const (
	// maxBytesInFlight bounds what is accepted and not yet committed. At the bound, senders wait.
	maxBytesInFlight = 8 << 20
	// A batch of this size is written even while the disk is syncing, to overlap the two.
	overlapBytes = 256 << 10
	// Past this, the clock must have been wrong before, and store times follow it back.
	maxClockStepMillis = 48 * 60 * 60 * 1000
)

var (
	errFollowing = refusal.Unavailable.Errorf("this copy of the broker is not its master now, and cannot reach one; try again, or see apogee cluster status")
	errDeposed   = refusal.Unavailable.Errorf("this copy of the broker has stopped being its master, and the request may or may not have taken effect; try again")
)

// Deposed reports whether an error says only that this copy does not lead.
func Deposed(err error) bool { return errors.Is(err, errFollowing) || errors.Is(err, errDeposed) }

func unavailable(cause error) error {
	return refusal.Unavailable.Errorf("the broker takes no writes: %v", cause)
}

// A Waiter is told once how a transaction ended. After an error its records may or may not
// be in the log. Done runs between commits, so it must neither block nor wait for the store.
type Waiter interface{ Done(error) }

// WaiterFunc makes a function a Waiter.
type WaiterFunc func(error)

// Done implements [Waiter].
func (f WaiterFunc) Done(err error) { f(err) }

// A Stage is how far records must have got before their waiter is told.
type Stage uint8

// The stages. Readers see a record only once it is Committed.
const (
	Committed Stage = iota // on disk, on as many copies as the group promises
	// Written is in the file: it survives a crash of the process but not of the machine. In a group
	// that promises copies it is the same as Committed.
	Written
)

// A batch is the transactions that share one Raft entry, one write and one sync.
type batch struct {
	data    *buffer.Buffer // the replica's once it is proposed
	waiters [2][]Waiter    // by Stage

	// Set when it is proposed.
	size          int
	nextLogOffset int64
}

// A Tx is the leader's pen. One goroutine holds it at a time, from Begin to Commit, so what it
// reads cannot change meanwhile. Its records take effect together. It cannot roll back: decide
// first, then write.
type Tx struct {
	store   *Store // the tenure that may use it
	term    uint64
	refusal error // why there can be no transaction now
	broken  error // a read failed, so a decision may be wrong and must not reach the log

	open     *batch
	inFlight []*batch // proposed, oldest first
	spare    []*batch
	bytes    int  // in flight
	syncing  bool // the replica will ask for the open batch when the sync ends
	woken    bool

	// What the proposals add to the committed state.
	committed     int64 // the first log offset that is not
	nextLogOffset int64
	nextOffsets   message.QueueMap[int64] // 0 until the queue is first written
	dropped       map[message.TopicID]bool
	rows          map[string]pendingRow
	ranges        []pendingRange

	now, lastTime int64
	key           []byte
}

// Begin starts a transaction. The caller must Commit it, even if it writes nothing.
func (s *Store) Begin() (*Tx, error) {
	s.mu.Lock()
	return s.begin()
}

// BeginWhenRoom is Begin for messages that the broker copies, such as due timers. It waits while
// too many bytes are in flight, and fails once the disk's reserve is half gone.
func (s *Store) BeginWhenRoom() (*Tx, error) { return s.beginBelow(exhausted) }

// BeginSend is BeginWhenRoom for producers' messages, which may not touch the reserve.
func (s *Store) BeginSend() (*Tx, error) { return s.beginBelow(full) }

func (s *Store) beginBelow(limit level) (*Tx, error) {
	s.mu.Lock()
	for s.refusal() == nil {
		if s.space.level >= limit && s.space.verdict != nil {
			defer s.mu.Unlock()
			return nil, s.space.verdict
		}
		// Without a verdict, space is still being freed.
		if s.space.level < limit && s.tx.bytes+len(s.tx.open.data.B) < s.space.inFlight {
			break
		}
		s.hasRoom.Wait()
	}
	return s.begin()
}

func (s *Store) refusal() error {
	if s.tx.refusal == nil && (s.tx.store != s || s.term == 0) {
		return errFollowing
	}
	return s.tx.refusal
}

func (s *Store) begin() (*Tx, error) {
	if err := s.refusal(); err != nil {
		s.mu.Unlock()
		return nil, err
	}
	s.tx.now = 0
	return &s.tx, nil
}

// Update runs f in a transaction, and waits until all that f wrote or saw is committed.
func (s *Store) Update(f func(*Tx) error) error { return update(s.Begin, f) }

// Sync waits until all that has been proposed so far is committed.
func (s *Store) Sync() error { return s.Update(func(*Tx) error { return nil }) }

// UpdateWhenRoom is Update for messages: it waits while too many bytes are in flight.
func (s *Store) UpdateWhenRoom(f func(*Tx) error) error { return update(s.BeginWhenRoom, f) }

func update(begin func() (*Tx, error), f func(*Tx) error) error {
	tx, err := begin()
	if err != nil {
		return err
	}
	err = f(tx)
	done := make(chan error, 1)
	tx.Commit(Committed, WaiterFunc(func(err error) { done <- err }))
	if failure := <-done; failure != nil {
		return failure
	}
	return err
}

// Commit ends the transaction. The waiter, if any, is told when this transaction and all before
// it have reached the stage: perhaps before Commit returns. Only one that wrote may ask for Written.
func (tx *Tx) Commit(stage Stage, waiter Waiter) {
	if cause := recover(); cause != nil { // it was deferred, and the records may be only some of them
		guard.Stop(cause)
	}
	s, last := tx.store, tx.open
	size := len(last.data.B)
	if size == 0 && tx.broken == nil {
		if last, stage = nil, Committed; len(tx.inFlight) > 0 {
			last = tx.inFlight[len(tx.inFlight)-1]
		}
	}
	if last != nil && waiter != nil {
		last.waiters[stage] = append(last.waiters[stage], waiter)
	}
	wake := !tx.woken && (size > 0 && (!tx.syncing || tx.open.urgent()) || tx.broken != nil)
	tx.woken = tx.woken || wake
	s.mu.Unlock()
	if wake {
		s.replica.Wake()
	}
	if last == nil && waiter != nil {
		waiter.Done(nil)
	}
}

func (b *batch) urgent() bool { return len(b.data.B) >= overlapBytes || len(b.waiters[Written]) > 0 }

// Now returns the transaction's time in epoch milliseconds, by the leader's clock.
func (tx *Tx) Now() int64 {
	if tx.now == 0 {
		tx.now = tx.store.options.Clock.Now().UnixMilli()
	}
	return tx.now
}

// Offsets returns the first log offset that is not committed, and the one that the next record
// will have.
func (tx *Tx) Offsets() (uncommitted, next int64) { return tx.committed, tx.nextLogOffset }

// Dropped reports whether a topic's queues have been dropped since this leader began. A topic
// that was looked up before the transaction may have been deleted meanwhile.
func (tx *Tx) Dropped(topic message.TopicID) bool { return len(tx.dropped) > 0 && tx.dropped[topic] }

// End returns the offset that the next message appended to a queue will have.
func (tx *Tx) End(q message.QueueID) int64 {
	if next := tx.nextOffsets.Get(q); next > 0 {
		return next
	}
	return tx.store.index.End(q)
}

// Append adds a message to a queue, whose topic must not be Dropped.
func (tx *Tx) Append(q message.QueueID, m *message.Message) message.Position {
	next := tx.nextOffsets.At(q)
	if *next == 0 {
		*next = tx.store.index.End(q)
	}
	// Store times stay in order when the clock steps back, because searches by time rely on it.
	if now := tx.Now(); now > tx.lastTime || tx.lastTime-now > maxClockStepMillis {
		tx.lastTime = now
	}
	stored := message.Stored{
		Message:   *m,
		Position:  message.Position{Queue: q, QueueOffset: *next, LogOffset: tx.nextLogOffset},
		StoreTime: tx.lastTime,
		BodyCRC:   crc32.ChecksumIEEE(m.Body),
	}
	data := tx.open.data
	data.Grow(record.MaxMessageSize(m))
	data.B = record.AppendMessage(data.B, &stored)
	*next++
	tx.nextLogOffset++
	return stored.Position
}

// DropQueues ends a topic's queues. Its id must never be used again.
func (tx *Tx) DropQueues(topic message.TopicID) {
	tx.open.data.B = record.AppendDropQueues(tx.open.data.B, tx.nextLogOffset, topic)
	tx.nextLogOffset++
	tx.nextOffsets.Drop(topic)
	tx.dropped[topic] = true
}
