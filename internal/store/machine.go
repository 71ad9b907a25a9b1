package store

import (
	"log/slog"
	"slices"
	"time"

	"github.com/apogee/apogee/internal/buffer"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/record"
	"github.com/apogee/apogee/internal/replica"
)

// machine is the store as the replica drives it. See [replica.Machine].
type machine Store

func (m *machine) Lead(term uint64) {
	// The rows say which entry they reflect only as of their last change, and a snapshot goes by that.
	if err := m.state.Commit(m.applied); err != nil {
		m.damage.Store(&err)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.tx = Tx{
		store: m.base, term: term, open: &batch{data: buffer.Get(0)},
		nextLogOffset: m.index.NextLogOffset(), committed: m.index.NextLogOffset(), lastTime: m.index.LatestTime(),
		dropped: map[message.TopicID]bool{}, rows: map[string]pendingRow{},
	}
}

func (m *machine) Proposal(syncing bool) (*buffer.Buffer, error) {
	if damage := m.damage.Load(); damage != nil {
		return nil, *damage
	}
	if m.space.endSegment.Load() {
		m.space.endSegment.Store(false)
		m.log.RollSoon(m.segment)
	}
	data, err := m.takeOpen(syncing)
	if data != nil {
		(*Store)(m).spend(len(data.B))
	}
	return data, err
}

func (m *machine) takeOpen(syncing bool) (*buffer.Buffer, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	tx, full := &m.tx, m.tx.open
	tx.syncing, tx.woken = syncing, false
	if full == nil || len(full.data.B) == 0 || syncing && !full.urgent() || tx.broken != nil {
		return nil, tx.broken
	}
	if n := len(tx.spare); n > 0 {
		tx.open, tx.spare = tx.spare[n-1], tx.spare[:n-1]
	} else {
		tx.open = new(batch)
	}
	tx.open.data = buffer.Get(min(len(full.data.B), 2*overlapBytes)) // the next is likely to be as large
	data := full.data
	full.data, full.size, full.nextLogOffset = nil, len(data.B), tx.nextLogOffset
	tx.inFlight, tx.bytes, tx.syncing = append(tx.inFlight, full), tx.bytes+full.size, true
	return data, nil
}

// Written needs no lock: only this goroutine changes inFlight, and only the open batch gains
// waiters for that stage.
func (m *machine) Written() {
	for _, b := range m.tx.inFlight {
		b.tell(Written, nil)
	}
}

func (b *batch) tell(stage Stage, err error) {
	for _, waiter := range b.waiters[stage] {
		waiter.Done(err)
	}
	clear(b.waiters[stage])
	b.waiters[stage] = b.waiters[stage][:0]
}

func (m *machine) Apply(c replica.Committed) error {
	added, err := m.index.Add(c.Index, c.Place, c.Data)
	if err != nil {
		return err
	}
	if err := m.applyRows(c, added.Rows); err != nil {
		return err
	}
	if m.applied = c.Index; len(m.tx.inFlight) == 0 {
		m.replay.report(m.options.Log, c.Index)
		if c.Index > m.replay.last { // a leader has counted its own
			(*Store)(m).spend(len(c.Data))
		}
	}
	m.copies.Store(uint32(c.Copies))
	m.segment = c.Place.Segment
	m.space.activeBytes.Store(int64(c.Place.Offset) + int64(len(c.Data)))
	m.cache.applied(c.Place)
	if added.Crowded {
		m.log.RollSoon(c.Place.Segment)
	}
	if added.Sealed {
		if _, err := (*Store)(m).checkpoint(); err != nil {
			return err
		}
	}
	if onArrival := m.present().onArrival; len(added.Queues) > 0 && onArrival != nil {
		onArrival(added.Queues)
	}
	if len(c.Data) > 0 && len(m.tx.inFlight) > 0 {
		m.finishOldest(added.Rows)
	}
	return nil
}

func (m *machine) applyRows(c replica.Committed, rows []record.Record) error {
	if len(rows) == 0 && c.Members == nil {
		return nil
	}
	if c.Members != nil {
		m.state.StageMembers(c.Members)
	}
	for _, r := range rows {
		if err := StageRecord(m.state, r); err != nil {
			return err
		}
	}
	if err := m.state.Commit(c.Index); err != nil {
		return err
	}
	return m.tell(rows)
}

// finishOldest retires the proposal that has just been applied, whose rows are given.
func (m *machine) finishOldest(rows []record.Record) {
	m.mu.Lock()
	tx, done := &m.tx, m.tx.inFlight[0]
	tx.inFlight, tx.bytes = slices.Delete(tx.inFlight, 0, 1), tx.bytes-done.size
	for _, r := range rows {
		if r.Kind() == record.DeleteRange {
			tx.ranges = slices.Delete(tx.ranges, 0, 1)
		} else if key, _, _ := r.Row(); tx.rows[string(key)].logOffset == r.LogOffset() {
			delete(tx.rows, string(key))
		}
	}
	tx.committed = done.nextLogOffset
	tx.spare = append(tx.spare, done) // only this goroutine takes spares
	m.mu.Unlock()
	m.hasRoom.Broadcast()
	done.tell(Written, nil)
	done.tell(Committed, nil)
}

func (m *machine) StepDown() {
	m.mu.Lock()
	lost := m.tx.inFlight
	if m.tx.open != nil {
		lost = append(lost, m.tx.open)
	}
	if m.tx = (Tx{refusal: errFollowing}); m.cause != nil {
		m.tx.refusal = unavailable(m.cause)
	}
	m.mu.Unlock()
	m.hasRoom.Broadcast()
	for _, b := range lost {
		b.tell(Written, m.lostBecause())
		b.tell(Committed, m.lostBecause())
	}
}

func (m *machine) lostBecause() error {
	if m.cause != nil {
		return unavailable(m.cause)
	}
	return errDeposed
}

func (m *machine) Stop(cause error) {
	m.cause = cause
	m.StepDown()
	close(m.stopped)
}

// A progress tells the operator that a long replay is moving.
type progress struct {
	last     uint64 // the entry that the log ended with at the start
	reported time.Time
}

const progressInterval = 2 * time.Second

func (p *progress) report(log *slog.Logger, done uint64) {
	if done > p.last {
		return
	}
	if now := time.Now(); p.reported.IsZero() {
		p.reported = now
	} else if now.Sub(p.reported) >= progressInterval {
		log.Info("replaying the log", "entry", done, "of", p.last)
		p.reported = now
	}
}
