// Package meter counts a broker's traffic, and remembers enough of it to give rates. Nothing is
// stored: counts begin when a copy begins to lead.
package meter

import (
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apogee/apogee/internal/clock"
	"github.com/apogee/apogee/internal/message"
)

const (
	// MaxFlows bounds what is counted apart. More is counted only in the totals.
	MaxFlows = 200_000
	// MaxLabelled is how many flows of each kind are marked for metrics of their own.
	MaxLabelled = 1000

	sampleInterval = 10 * time.Second
)

// A Kind is what is counted.
type Kind uint8

// The kinds. Out, DeadLettered and Missed are counted for each group.
const (
	In Kind = iota
	Out
	DeadLettered
	Committed
	RolledBack
	Missed // dropped by retention while the group was away
	kinds
)

// A Key names a flow.
type Key struct {
	Kind  Kind
	Topic message.TopicID
	Group string
}

// A Count is messages, and the bytes of their bodies.
type Count struct{ Messages, Bytes int64 }

func (c Count) plus(other Count) Count {
	return Count{c.Messages + other.Messages, c.Bytes + other.Bytes}
}

type flow struct {
	key             Key
	labelled        bool
	messages, bytes atomic.Int64
	history
}

func (f *flow) count() Count { return Count{f.messages.Load(), f.bytes.Load()} }

// A Meter is one tenure's counts. Close it after use.
type Meter struct {
	clock clock.Clock
	stop  func()
	last  atomic.Pointer[flow] // most sends are to the same topic as the one before

	mu        sync.RWMutex
	flows     map[Key]*flow
	rest      [kinds]flow  // that have no flow, or no longer
	gone      [kinds]Count // of labelled flows that have ended
	totals    [kinds]history
	midnights [kinds]Midnights
	labelled  [kinds]int
	ticks     int64
	began     time.Time
	tickedAt  time.Time
}

// New returns a meter that has counted nothing.
func New(c clock.Clock) *Meter {
	m := &Meter{clock: c, flows: map[Key]*flow{}, began: c.Now(), tickedAt: c.Now()}
	m.stop = clock.Every(c, sampleInterval, m.sample)
	return m
}

// Close stops the sampling.
func (m *Meter) Close() { m.stop() }

// Add counts messages.
func (m *Meter) Add(key Key, messages, bytes int) {
	if messages == 0 { // a flow that has counted nothing would never end
		return
	}
	f := m.last.Load()
	if f == nil || f.key != key {
		if f = m.flow(key); key.Kind == In && f.key == key {
			m.last.Store(f)
		}
	}
	f.messages.Add(int64(messages))
	f.bytes.Add(int64(bytes))
}

func (m *Meter) flow(key Key) *flow {
	m.mu.RLock()
	f, full := m.flows[key], len(m.flows) >= MaxFlows
	m.mu.RUnlock()
	if f != nil {
		return f
	} else if full {
		return &m.rest[key.Kind]
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.flows[key] == nil {
		if m.flows[key] = (&flow{key: key, labelled: key.Topic != 0 && m.labelled[key.Kind] < MaxLabelled}); m.flows[key].labelled {
			m.labelled[key.Kind]++
		}
	}
	return m.flows[key]
}

// sample also ends the flows that have been idle for a day, as those of deleted topics and groups will be.
func (m *Meter) sample() {
	m.mu.Lock()
	defer m.mu.Unlock()
	before := m.tickedAt
	m.ticks, m.tickedAt = m.ticks+1, m.clock.Now()
	for kind, total := range m.sum() {
		m.midnights[kind].note(before, m.tickedAt, total.Messages)
		m.totals[kind].note(m.ticks, total.Messages)
	}
	maps.DeleteFunc(m.flows, func(key Key, f *flow) bool {
		count := f.count()
		if f.note(m.ticks, count.Messages); count.Messages == 0 || f.since(Day, m.ticks) != count.Messages || f == m.last.Load() {
			return false
		} else if f.labelled {
			m.gone[key.Kind], m.labelled[key.Kind] = m.gone[key.Kind].plus(count), m.labelled[key.Kind]-1
		} else {
			m.rest[key.Kind].messages.Add(count.Messages)
			m.rest[key.Kind].bytes.Add(count.Bytes)
		}
		return true
	})
}

func (m *Meter) sum() (totals [kinds]Count) {
	for kind := range totals {
		totals[kind] = m.gone[kind].plus(m.rest[kind].count())
	}
	for key, f := range m.flows {
		totals[key.Kind] = totals[key.Kind].plus(f.count())
	}
	return totals
}

// A Reading is a count, and how much of it is recent.
type Reading struct {
	Count
	Recent [periods]Window
}

// Rate returns the messages a second over the last minute.
func (r Reading) Rate() float64 { return r.Recent[Minute].Rate() }

func (m *Meter) reading(count Count, h *history) Reading {
	r, sinceTick := Reading{Count: count}, m.clock.Now().Sub(m.tickedAt)
	for period := range periods {
		r.Recent[period] = Window{count.Messages - h.since(period, m.ticks), time.Duration(m.ticks-period.start(m.ticks))*sampleInterval + sinceTick}
	}
	return r
}

// Read returns one flow's reading.
func (m *Meter) Read(key Key) Reading {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if f := m.flows[key]; f != nil {
		return m.reading(f.count(), &f.history)
	}
	return m.reading(Count{}, new(history))
}

// Totals returns the reading of each kind, over all topics and groups.
func (m *Meter) Totals() (totals [kinds]Reading) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	for kind, count := range m.sum() {
		totals[kind] = m.reading(count, &m.totals[kind])
	}
	return totals
}

// Labelled returns the counts of the marked flows, and under each kind's own key the sum of the
// others. A flow is marked for life or not at all, so none of these ever falls.
func (m *Meter) Labelled() map[Key]Count {
	m.mu.RLock()
	defer m.mu.RUnlock()
	var others [kinds]Count
	counts := map[Key]Count{}
	for key, f := range m.flows {
		if f.labelled {
			counts[key] = f.count()
		} else {
			others[key.Kind] = others[key.Kind].plus(f.count())
		}
	}
	for kind := range kinds {
		counts[Key{Kind: kind}] = others[kind].plus(m.rest[kind].count())
	}
	return counts
}

// Midnights returns those of each kind, over all topics and groups.
func (m *Meter) Midnights() [kinds]Midnights {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.midnights
}

// Began returns when the counting did.
func (m *Meter) Began() time.Time { return m.began }
