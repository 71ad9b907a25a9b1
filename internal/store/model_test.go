package store

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"math"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"slices"
	"sync"
	"testing"

	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/record"
	"github.com/apogee/apogee/internal/refusal"
)

const (
	modelTopics = 2 // alive at a time
	modelQueues = 3
	modelKeys   = 5
)

var (
	modelTags = []string{"", "red", "green"}
	errLost   = errors.New("acknowledged records are lost")
)

// A step is one record: a message, the end of a topic, or a row.
type step struct {
	message *message.Stored
	drop    message.TopicID
	key     string
	value   []byte // nil deletes
	last    bool   // of its transaction
}

// A model is every record given to a store, in log order. A store is right if it holds a prefix
// of them that ends with a transaction and takes in all that was promised.
type model struct {
	mu       sync.Mutex
	steps    []step
	promised int // steps that were acknowledged or shown to a reader
	contents     // after all the steps
}

type contents struct {
	queues  map[message.QueueID][]*message.Stored
	rows    map[string][]byte
	dropped [modelTopics]int // how often the topic in each slot was replaced
}

func newModel(steps ...step) *model {
	m := &model{promised: len(steps)}
	m.queues, m.rows = map[message.QueueID][]*message.Stored{}, map[string][]byte{}
	for _, s := range steps {
		m.add(s)
	}
	return m
}

func (m *model) add(s step) {
	m.steps = append(m.steps, s)
	switch {
	case s.message != nil:
		m.queues[s.message.Queue] = append(m.queues[s.message.Queue], s.message)
	case s.drop != 0:
		m.dropped[(s.drop-1)%modelTopics]++
		for i := range uint32(modelQueues) {
			m.queues[message.QueueID{Topic: s.drop, Index: i}] = nil
		}
	case s.value == nil:
		delete(m.rows, s.key)
	default:
		m.rows[s.key] = s.value
	}
}

func (m *model) promise(steps int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.promised = max(m.promised, steps)
}

func (m *model) promisedNow() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.promised
}

// transact runs one random transaction, and waits for it.
func (m *model) transact(t testing.TB, s *Store, rng *rand.Rand) error {
	var end int
	err := s.Update(func(tx *Tx) error {
		withRows := rng.IntN(3) == 0 // so that the rows' checkpoint often lags the index's
		for range 1 + rng.IntN(4) {
			m.add(m.write(t, tx, rng, withRows && rng.IntN(2) == 0))
		}
		end = len(m.steps)
		m.steps[end-1].last = true
		return nil
	})
	if err == nil {
		m.promise(end)
	}
	return err
}

// write needs no lock of its own: the transaction is one.
func (m *model) write(t testing.TB, tx *Tx, rng *rand.Rand, row bool) step {
	slot, logOffset := rng.IntN(modelTopics), int64(len(m.steps)+record.FirstLogOffset)
	topic := message.TopicID(1 + slot + modelTopics*m.dropped[slot])
	if row {
		s := step{key: fmt.Sprint("row", rng.IntN(8))}
		if got := tx.Get(Groups, []byte(s.key)); !reflect.DeepEqual(got, m.rows[s.key]) {
			t.Errorf("a transaction sees %s as %q, want %q", s.key, got, m.rows[s.key])
		}
		if rng.IntN(4) == 0 {
			tx.Delete(Groups, []byte(s.key))
		} else {
			s.value = bytes.Repeat(fmt.Append(nil, logOffset), rng.IntN(3))
			tx.Put(Groups, []byte(s.key), s.value)
		}
		return s
	}
	if rng.IntN(80) == 0 {
		tx.DropQueues(topic)
		return step{drop: topic}
	}
	q := message.QueueID{Topic: topic, Index: uint32(rng.IntN(1 + rng.IntN(modelQueues)))} // the last is often idle
	sent := &message.Stored{Position: message.Position{Queue: q, QueueOffset: int64(len(m.queues[q])), LogOffset: logOffset}, StoreTime: tx.Now()}
	sent.Body = bytes.Repeat(fmt.Appendf(nil, "<%d %x>", logOffset, rng.Uint32()), 1+rng.IntN(1+rng.IntN(60)))
	sent.BodyCRC, sent.BornHost, sent.Flag = crc32.ChecksumIEEE(sent.Body), netip.MustParseAddrPort("127.0.0.1:9"), rng.Int32N(2)
	sent.Properties = sent.Properties.Append(message.Tags, modelTags[rng.IntN(len(modelTags))]).
		Append(message.Keys, fmt.Sprintf("key%d key%d", rng.IntN(modelKeys), rng.IntN(modelKeys))).
		Append(message.UniqueID, fmt.Sprint("id", logOffset))
	if got := tx.Append(q, &sent.Message); got != sent.Position {
		t.Errorf("appended at %v, want %v", got, sent.Position)
	}
	return step{message: sent}
}

// fill runs transactions one after another.
func (m *model) fill(t testing.TB, s *Store, seed uint64, transactions int) {
	t.Helper()
	rng := rand.New(rand.NewPCG(seed, 0))
	for range transactions {
		must(t, m.transact(t, s, rng))
	}
}

// check compares an idle store with the model, and returns a model of what the store holds.
func (m *model) check(s *Store, promised int) (*model, error) {
	n := int(s.index.NextLogOffset() - record.FirstLogOffset)
	switch {
	case n < promised:
		return nil, fmt.Errorf("%w: %d of %d are left", errLost, n, promised)
	case n > len(m.steps):
		return nil, fmt.Errorf("the store has %d records, and only %d were sent", n, len(m.steps))
	case n > 0 && !m.steps[n-1].last:
		return nil, fmt.Errorf("the store ends inside a transaction, at record %d", n)
	}
	held := newModel(m.steps[:n]...)
	for q := range m.queues {
		if err := checkQueue(s, q, held.queues[q]); err != nil {
			return nil, fmt.Errorf("queue %v: %w", q, err)
		}
	}
	return held, errors.Join(held.checkRows(s), held.checkLogOffsets(s), held.checkKeys(s))
}

// restartAndCheck is check on a store that it starts and closes.
func (m *model) restartAndCheck(o Options, promised int) (*model, error) {
	s, err := tryStart(o)
	if err != nil {
		return nil, err
	}
	held, err := m.check(s, promised)
	return held, errors.Join(err, s.Close())
}

func same(a, b *message.Stored) bool {
	return a.Position == b.Position && bytes.Equal(a.Body, b.Body) && bytes.Equal(a.Properties, b.Properties) &&
		a.StoreTime == b.StoreTime && a.BodyCRC == b.BodyCRC && a.BornHost == b.BornHost && a.Flag == b.Flag
}

// visits checks that a read shows exactly the wanted messages, in order.
func visits(want []*message.Stored, read func(Visitor) error) (wrong error) {
	err := read(func(got *message.Stored) bool {
		if len(want) == 0 || !same(got, want[0]) {
			wrong = fmt.Errorf("was shown a wrong message at %v", got.Position)
			return false
		}
		want = want[1:]
		return true
	})
	if err == nil && wrong == nil && len(want) > 0 {
		return fmt.Errorf("was not shown the message at %v", want[0].Position)
	}
	return cmp.Or(wrong, err)
}

func where(all []*message.Stored, keep func(*message.Stored) bool) []*message.Stored {
	return slices.DeleteFunc(slices.Clone(all), func(m *message.Stored) bool { return !keep(m) })
}

func checkQueue(s *Store, q message.QueueID, want []*message.Stored) error {
	end := int64(len(want))
	if _, got := s.Bounds(q); got != end {
		return fmt.Errorf("it ends at %d, want %d", got, end)
	}
	read := func(from, until int64, tags []uint32) func(Visitor) error {
		return func(visit Visitor) error {
			next, err := s.Read(Range{Queue: q, From: from, Until: until, Tags: tags}, visit)
			if err == nil && next != min(until, end) {
				return fmt.Errorf("a read from %d until %d ended at %d", from, until, next)
			}
			return err
		}
	}
	tags := slices.Sorted(slices.Values([]uint32{TagHash(""), TagHash("red")}))
	tagged := where(want, func(m *message.Stored) bool { return string(m.Properties.Get(message.Tags)) != "green" })
	return cmp.Or(
		visits(want, read(0, math.MaxInt64, nil)),
		visits(want[end/3:end/2], read(end/3, end/2, nil)),
		visits(tagged, read(0, end, tags)),
	)
}

func (m *model) checkRows(s *Store) error {
	got := map[string][]byte{}
	err := s.Scan(Groups, nil, nil, func(key, value []byte) bool {
		got[string(key)] = bytes.Clone(value)
		return true
	})
	if err == nil && !maps.EqualFunc(got, m.rows, bytes.Equal) {
		return fmt.Errorf("the rows are %q, want %q", got, m.rows)
	}
	return err
}

func (m *model) checkLogOffsets(s *Store) error {
	for i := -2; i <= len(m.steps); i++ {
		var want []*message.Stored
		if 0 <= i && i < len(m.steps) && m.steps[i].message != nil {
			want = append(want, m.steps[i].message)
		}
		err := visits(want, func(visit Visitor) error {
			return s.ReadAt(int64(i+record.FirstLogOffset), func(m *message.Stored) { visit(m) })
		})
		if want == nil && err == nil {
			err = errors.New("it is no message, yet that was not reported")
		}
		if err != nil && (want != nil || refusal.KindOf(err) != refusal.NotFound) {
			return fmt.Errorf("log offset %d: %w", i+record.FirstLogOffset, err)
		}
	}
	return nil
}

func (m *model) newestFirst() (all []*message.Stored) {
	for _, s := range slices.Backward(m.steps) {
		if s.message != nil {
			all = append(all, s.message)
		}
	}
	return all
}

func (m *model) checkKeys(s *Store) error {
	all := m.newestFirst()
	for i := 0; i < len(all); i += 1 + len(all)/3 {
		labels := all[i].Properties.Labels()
		for _, key := range [][]byte{labels.UniqueID, bytes.Fields(labels.Keys)[0]} {
			if err := checkKey(s, all, all[i].Queue.Topic, key, 0, math.MaxInt64); err != nil {
				return fmt.Errorf("key %s: %w", key, err)
			}
		}
	}
	return nil
}

func checkKey(s *Store, newestFirst []*message.Stored, topic message.TopicID, key []byte, since, until int64) error {
	want := where(newestFirst, func(m *message.Stored) bool {
		labels := m.Properties.Labels()
		return m.Queue.Topic == topic && since <= m.StoreTime && m.StoreTime <= until &&
			(bytes.Equal(labels.UniqueID, key) || bytes.Contains(labels.Keys, key))
	})
	return visits(want, func(visit Visitor) error { return s.FindKey(topic, key, since, until, visit) })
}
