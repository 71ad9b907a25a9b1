// Package txn holds half messages until their producers commit or roll them back.
//
// A half message is stored in a hidden queue, with a row that says it is undecided. The first
// decision deletes the row, and a commit copies the message to its real queue in the same
// transaction, so it is delivered once however decisions race. The undecided are kept for good.
package txn

import (
	"cmp"
	"encoding/binary"
	"errors"
	"log/slog"
	"strconv"
	"time"

	"github.com/apogee/apogee/internal/broker/member"
	"github.com/apogee/apogee/internal/broker/meter"
	"github.com/apogee/apogee/internal/broker/timer"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/buffer"
	"github.com/apogee/apogee/internal/clock"
	"github.com/apogee/apogee/internal/guard"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/multimap"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/store"
)

const (
	// MaxUndecided bounds the half messages that await a decision.
	MaxUndecided = 1_000_000

	firstCheck = 6 * time.Second

	// The bits of a sys flag that say what a message is to its transaction.
	sysFlagHalf      = 4
	sysFlagCommitted = 8
)

// A row is an undecided half message, little-endian:
//
//	log offset (8, big-endian) → topic id (4) | checks made (4) | next check (8) | producer group
type row struct {
	topic     message.TopicID
	checks    uint32
	nextCheck int64
	group     []byte
}

func keyOf(logOffset int64) []byte { return binary.BigEndian.AppendUint64(nil, uint64(logOffset)) }

func (r row) encode() []byte {
	le := binary.LittleEndian
	b := le.AppendUint32(le.AppendUint32(make([]byte, 0, 16+len(r.group)), uint32(r.topic)), r.checks)
	return append(le.AppendUint64(b, uint64(r.nextCheck)), r.group...)
}

func decodeRow(b []byte) (r row, ok bool) {
	if len(b) < 16 {
		return r, false
	}
	le := binary.LittleEndian
	return row{message.TopicID(le.Uint32(b)), le.Uint32(b[4:]), int64(le.Uint64(b[8:])), b[16:]}, true
}

// Row returns the row of a half message that has yet to be checked.
func Row(held message.Position, group []byte, firstCheck int64) (key, value []byte) {
	return keyOf(held.LogOffset), row{topic: held.Queue.Topic, nextCheck: firstCheck, group: group}.encode()
}

// DecodeRow returns the half message that a row of Halves is for.
func DecodeRow(key, value []byte) (logOffset int64, id message.TopicID) {
	r, _ := decodeRow(value) // observe checks it
	return int64(binary.BigEndian.Uint64(key)), r.topic
}

// A Service is the broker's transactions. Start it after the store and close it before.
// It owns the table Halves.
type Service struct {
	Meter *meter.Meter // set it before Start

	store   *store.Store
	topics  *topic.Registry
	members *member.Registry
	timers  *timer.Service
	clock   clock.Clock
	log     *slog.Logger
	loop    *clock.Loop

	mu        guard.Mutex
	undecided map[int64]*half // by log offset
	schedule  schedule
	unasked   multimap.Map[string, *half, struct{}] // due, by the group that has no producer to ask
}

// Open loads the undecided transactions of a store that has not started.
func Open(s *store.Store, topics *topic.Registry, members *member.Registry, timers *timer.Service, c clock.Clock, log *slog.Logger) (*Service, error) {
	service := &Service{
		store: s, topics: topics, members: members, timers: timers, clock: c, log: log,
		loop: clock.NewLoop(c), undecided: map[int64]*half{},
	}
	return service, s.Observe(store.Halves, service.observe)
}

// Start begins checking back.
func (s *Service) Start() { s.loop.Start(s.checkDue) }

// Close stops checking back.
func (s *Service) Close() { s.loop.Close() }

// An Ask is what a half message's properties say of its transaction.
type Ask struct {
	Group    []byte
	Immunity time.Duration // before the first check
}

// Admit checks a half message's properties, and counts its sender as a producer to ask.
func (s *Service) Admit(sender member.Client, m *message.Message) (Ask, error) {
	a := Ask{Group: m.Properties.Get(message.ProducerGroup), Immunity: firstCheck}
	if len(a.Group) == 0 || len(a.Group) > 255 {
		return a, refusal.IllegalMessage.Errorf("a transactional message needs its producer group in the property %s; send it with a transactional producer", message.ProducerGroup)
	}
	if text := m.Properties.Get(message.ImmunitySeconds); text != nil {
		// RocketMQ takes anything else for the default too.
		if seconds, err := strconv.ParseInt(string(text), 10, 64); err == nil && seconds >= 0 {
			a.Immunity = time.Duration(min(seconds, int64(timer.MaxDelay/time.Second))) * time.Second
		}
	}
	if s.Count() >= MaxUndecided {
		return a, refusal.Unavailable.Errorf("this broker has its limit of %d undecided transactions; start their producers, so that they can be asked", MaxUndecided)
	}
	s.members.NoteProducer(sender, a.Group)
	m.SysFlag |= sysFlagHalf
	return a, nil
}

// Prepare stores a half message.
func (s *Service) Prepare(tx *store.Tx, t *topic.Topic, queue int, m *message.Message, a Ask) message.Position {
	held := tx.Append(t.Queue(queue).Held(), m)
	key, value := Row(held, a.Group, tx.Now()+a.Immunity.Milliseconds())
	tx.Put(store.Halves, key, value)
	return held
}

// Undecided reports whether a half message awaits a decision.
func (s *Service) Undecided(logOffset int64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.undecided[logOffset] != nil
}

// Count returns how many transactions are undecided.
func (s *Service) Count() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.undecided)
}

// Checks returns how often the producers of an undecided transaction have been asked.
func (s *Service) Checks(logOffset int64) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if h := s.undecided[logOffset]; h != nil {
		return int(h.checks)
	}
	return 0
}

// Each shows visit the undecided from a log offset on, until it returns false.
func (s *Service) Each(from int64, visit func(logOffset int64, id message.TopicID) bool) error {
	return s.store.Scan(store.Halves, nil, keyOf(from), func(key, value []byte) bool {
		return visit(DecodeRow(key, value))
	})
}

// Restart gives a half message its time before the first check again, for a producer that has
// only now learnt that it was stored. It fails once a producer has been asked: "roll back" may be
// on its way, for a transaction that is about to run.
func (s *Service) Restart(logOffset int64, a Ask) (ok bool, err error) {
	err = s.store.Update(func(tx *store.Tx) error {
		r, undecided := decodeRow(tx.Get(store.Halves, keyOf(logOffset)))
		s.mu.Lock()
		defer s.mu.Unlock()
		if h := s.undecided[logOffset]; undecided && h != nil && r.checks == 0 && !h.asking {
			r.nextCheck, ok = tx.Now()+a.Immunity.Milliseconds(), true
			s.reschedule(h, r.nextCheck)
			tx.Put(store.Halves, keyOf(logOffset), r.encode())
		}
		return nil
	})
	return ok, err
}

// A Decision ends a transaction. The offsets are those that the half message was answered with.
type Decision struct {
	// Allowed, unless nil, may refuse it for the half message's topic.
	Allowed                func(topic string) error
	Group                  []byte
	LogOffset, QueueOffset int64
	Commit                 bool
}

// Decide commits or rolls back, and tells the waiter when that is on disk, unless it returns an
// error. Commits made in order are delivered in order.
func (s *Service) Decide(d Decision, waiter store.Waiter) error {
	var m message.Stored
	storage := buffer.Get(0)
	defer storage.Release()
	err := s.store.Load(d.LogOffset, &m, storage)
	if err != nil && refusal.KindOf(err) != refusal.NotFound {
		return err
	}
	if err != nil || m.SysFlag&sysFlagHalf == 0 || m.QueueOffset != d.QueueOffset || string(m.Properties.Get(message.ProducerGroup)) != string(d.Group) {
		return refusal.Settled.Errorf("group %.255q has no half message at offsets %d and %d", d.Group, d.LogOffset, d.QueueOffset)
	}
	if t := s.topics.ByID(m.Queue.Topic); t != nil && d.Allowed != nil {
		if err := d.Allowed(t.Name); err != nil {
			return err
		}
	}
	begin := s.store.Begin // a rollback copies nothing, so even a full disk takes it
	if d.Commit {
		s.makeCommitted(&m)
		begin = s.store.BeginWhenRoom
	}
	tx, err := begin()
	if err != nil {
		return err
	}
	key := keyOf(d.LogOffset)
	if tx.Get(store.Halves, key) == nil {
		// The first decision stands only once it is on disk.
		tx.Commit(store.Committed, store.WaiterFunc(func(err error) { waiter.Done(cmp.Or(err, ErrDecided)) }))
		return nil
	}
	tx.Delete(store.Halves, key)
	kind := meter.RolledBack
	if d.Commit {
		kind = meter.Committed
	}
	s.Meter.Add(meter.Key{Kind: kind, Topic: m.Queue.Topic}, 1, len(m.Body))
	if t := s.topics.Live(tx, m.Queue.Topic); d.Commit && t != nil {
		s.timers.Release(tx, t, &m)
	}
	tx.Commit(store.Committed, waiter)
	return nil
}

// ErrDecided answers a decision that is not the first.
var ErrDecided = refusal.Settled.Errorf("the transaction has been decided already, and the first decision stands")

// makeCommitted turns a half message into the one to deliver. Any delay runs from now.
func (s *Service) makeCommitted(m *message.Stored) {
	m.SysFlag, m.PreparedOffset = m.SysFlag&^sysFlagHalf|sysFlagCommitted, m.LogOffset
	var ask timer.Ask
	delayed := false
	for name, value := range m.Properties.All() {
		delayed = ask.Note(name, value) || delayed
	}
	if delayed {
		_ = s.timers.Plan(&m.Message, &ask) // it passed when the half was sent
	}
}

// Forget removes the undecided transactions of a deleted topic.
func (s *Service) Forget(id message.TopicID) error {
	return s.store.PurgeIf(store.Halves, nil, func(value []byte) bool {
		r, _ := decodeRow(value)
		return r.topic == id
	})
}

var errMalformedRow = errors.New("the row is malformed")
