// Package repeat spots sends that may be retries after a lost reply.
//
// Programs also send one message object twice on purpose, with the same unique id. So a send is
// suspect only while the reply to the first cannot be known to have arrived: the first is still
// unanswered, or its connection closed, or the broker crashed, within seconds of it.
package repeat

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/store"
)

const (
	// A reply is in doubt if its connection ends within one to two windows of the send, and no more
	// than one to two windowSends have followed it there. Clients time out after 3 s.
	windowMillis = 4000
	windowSends  = 32 << 10

	// A doubt lasts one to two of these, unless more than maxDoubts follow it.
	doubtMillis = int64(2 * time.Minute / time.Millisecond)
	maxDoubts   = 96 << 10

	// On one connection, a client retries only after a timeout. Sends born closer than this are a
	// program's burst of one message object.
	minTimeoutMillis = 200

	doubtsPerTransaction = 1024
)

// A Fingerprint stands for a topic and a unique id. Two may collide, so compare the messages.
type Fingerprint uint64

// FingerprintOf returns the fingerprint of a send.
func FingerprintOf(topic message.TopicID, uniqueID []byte) Fingerprint {
	return Fingerprint(xxhash.Sum64(uniqueID) ^ uint64(topic)*0x9E3779B97F4A7C15)
}

type send struct {
	fingerprint Fingerprint
	logOffset   int64
}

// An Origin is one connection's recent sends. Its zero value is ready for use, by one goroutine.
type Origin struct {
	recent, older   []send
	started, lastAt int64 // of recent
}

type unanswered struct {
	logOffset int64
	bornTime  int64
	origin    *Origin
}

// A Tracker is what all connections have in doubt. The store's transaction guards it.
// It owns the table CleanStop: one row, with an empty key → the log offset of the last clean
// stop (8) | its time (8) | each send then in doubt: fingerprint (8), log offset (8).
type Tracker struct {
	store *store.Store

	unanswered map[Fingerprint]unanswered
	order      []send // of unanswered, oldest first, from head on
	head       int

	doubts recall
	fresh  recall // every send whose id was made for it
	atStop []byte // the doubts from before a stop closed the connections, encoded
}

// A recall is the log offsets of some recent sends.
type recall struct {
	newer, older map[Fingerprint]int64
	since        int64
}

// New returns the tracker of a store. Start it after the store and close it before.
func New(s *store.Store) *Tracker {
	return &Tracker{store: s, unanswered: map[Fingerprint]unanswered{}}
}

// Suspect returns the log offset of an earlier send that this one may repeat, or 0.
// The origin is nil for a send whose id was made for it.
func (t *Tracker) Suspect(tx *store.Tx, o *Origin, f Fingerprint, bornTime int64) (logOffset int64) {
	if o == nil {
		if logOffset = t.fresh.find(f, tx.Now()); logOffset == 0 {
			logOffset = t.InDoubt(tx, f) // from before this tenure
		}
		return logOffset
	}
	committed, _ := tx.Offsets()
	for ; t.head < len(t.order) && t.order[t.head].logOffset < committed; t.head++ {
		delete(t.unanswered, t.order[t.head].fingerprint)
	}
	if t.head > len(t.order)/2 {
		t.order, t.head = slices.Delete(t.order, 0, t.head), 0
	}
	if first, ok := t.unanswered[f]; ok && (first.origin != o || bornTime-first.bornTime >= minTimeoutMillis) {
		return first.logOffset
	}
	if len(t.doubts.newer)+len(t.doubts.older) == 0 {
		return 0
	}
	if logOffset = t.doubts.find(f, tx.Now()); logOffset != 0 {
		delete(t.doubts.newer, f) // this send's reply settles the doubt, or raises a new one
		delete(t.doubts.older, f)
	}
	return logOffset
}

// InDoubt returns the log offset of a message whose storing may not have been answered, or 0.
func (t *Tracker) InDoubt(tx *store.Tx, f Fingerprint) int64 { return t.doubts.find(f, tx.Now()) }

// Remember records a send whose id was made for it.
func (t *Tracker) Remember(tx *store.Tx, f Fingerprint, logOffset int64) {
	t.fresh.add(send{f, logOffset}, tx.Now())
}

// Waiting records a send that will be answered when it is committed.
func (t *Tracker) Waiting(o *Origin, f Fingerprint, logOffset, bornTime int64) {
	t.unanswered[f] = unanswered{logOffset, bornTime, o}
	t.order = append(t.order, send{f, logOffset})
}

// Sent records a send that is being answered on this connection.
func (o *Origin) Sent(f Fingerprint, logOffset, now int64) {
	if now-o.started >= windowMillis || len(o.recent) == windowSends {
		if o.recent, o.older = o.older[:0], o.recent; now-o.lastAt >= windowMillis {
			o.recent, o.older = nil, nil
		}
		o.started = now
	}
	o.recent, o.lastAt = append(o.recent, send{f, logOffset}), now
}

// Settle notes that a client is leaving on purpose, and so will retry nothing.
func (o *Origin) Settle() { *o = Origin{} }

// Closed puts a connection's last replies in doubt.
func (t *Tracker) Closed(o *Origin) {
	t.doubt(o.recent, o.lastAt)
	t.doubt(o.older, o.started)
	o.Settle()
}

// doubt adds sends, of which the last was made at the given time. The newest are the likeliest to
// be retried, and soonest, so they go first.
func (t *Tracker) doubt(sends []send, lastAt int64) {
	for ; len(sends) > 0; sends = sends[:max(len(sends)-doubtsPerTransaction, 0)] {
		tx, err := t.store.Begin()
		if err != nil {
			return
		}
		committed, _ := tx.Offsets()
		for _, s := range sends[max(len(sends)-doubtsPerTransaction, 0):] {
			if tx.Now()-lastAt <= windowMillis || s.logOffset >= committed {
				t.doubts.add(s, tx.Now())
			}
		}
		tx.Commit(store.Committed, nil)
	}
}

func (r *recall) add(s send, now int64) {
	if r.age(now); r.newer == nil {
		r.newer = map[Fingerprint]int64{}
	}
	r.newer[s.fingerprint] = s.logOffset
}

func (r *recall) find(f Fingerprint, now int64) int64 {
	r.age(now)
	return max(r.newer[f], r.older[f])
}

func (r *recall) age(now int64) {
	if elapsed := now - r.since; elapsed >= doubtMillis || len(r.newer) >= maxDoubts {
		if r.newer, r.older = nil, r.newer; elapsed >= 2*doubtMillis {
			r.older = nil
		}
		r.since = now
	}
}

// Start puts in doubt the last sends before a crash.
func (t *Tracker) Start() error {
	return t.store.Update(func(tx *store.Tx) error {
		var cleanUntil, newest int64
		if row := tx.Get(store.CleanStop, nil); len(row) >= 16 {
			le := binary.LittleEndian
			cleanUntil = int64(le.Uint64(row))
			for sends := row[16:]; len(sends) >= 16 && tx.Now()-int64(le.Uint64(row[8:])) < doubtMillis; sends = sends[16:] {
				t.doubts.add(send{Fingerprint(le.Uint64(sends)), int64(le.Uint64(sends[8:]))}, tx.Now())
			}
		}
		_, next := tx.Offsets()
		// Going backwards, a held message wins over the copy that was delivered from it.
		for at, more := next-1, true; more && at > max(cleanUntil, next-2*windowSends); at-- {
			err := t.store.ReadAt(at, func(m *message.Stored) {
				newest = max(newest, m.StoreTime)
				if more = newest-m.StoreTime <= windowMillis && tx.Now()-newest < 2*doubtMillis; more {
					t.doubts.add(send{FingerprintOf(m.Queue.Topic, m.Properties.Get(message.UniqueID)), at}, tx.Now())
				}
			})
			// Damage is reported to those who read the message. Here it costs at most a duplicate.
			more = more && (err == nil || refusal.KindOf(err) == refusal.NotFound)
		}
		return nil
	})
}

// Draining notes the doubts that there are before a stop, which answers all else before it closes
// the connections.
func (t *Tracker) Draining() {
	tx, err := t.store.Begin()
	if err != nil {
		return
	}
	defer tx.Commit(store.Committed, nil)
	t.doubts.age(tx.Now())
	for _, doubts := range []map[Fingerprint]int64{t.doubts.older, t.doubts.newer} {
		for f, logOffset := range doubts {
			t.atStop = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(t.atStop, uint64(f)), uint64(logOffset))
		}
	}
}

// Close records that every other send so far has been answered.
func (t *Tracker) Close() {
	// If the store has failed, the next start rightly finds no such record.
	_ = t.store.Update(func(tx *store.Tx) error {
		_, next := tx.Offsets()
		row := binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, uint64(next)), uint64(tx.Now()))
		tx.Put(store.CleanStop, nil, append(row, t.atStop...))
		return nil
	})
}
