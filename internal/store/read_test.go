package store

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/apogee/apogee/internal/clock"
	"github.com/apogee/apogee/internal/message"
)

func (m *model) checkTimes(t *testing.T, s *Store, until time.Time) {
	t.Helper()
	all := m.newestFirst()
	for at := epoch.UnixMilli() - 1; at <= until.UnixMilli()+1; at++ {
		for q, messages := range m.queues {
			want := len(where(messages, func(m *message.Stored) bool { return m.StoreTime < at }))
			if got, err := s.SearchTime(q, at); err != nil || got != int64(want) {
				t.Fatalf("queue %v reaches time %d at offset %d (%v), want %d", q, at, got, err, want)
			}
		}
		must(t, checkKey(s, all, all[0].Queue.Topic, []byte("key1"), at, at+4))
	}
}

func TestReadsSpanSealedSealingAndActiveRuns(t *testing.T) {
	var hold atomic.Bool
	sealing, release := make(chan struct{}), make(chan struct{})
	o, m, now := options(hooked(vfs.NewMem(), func(op errorfs.Op) error {
		if op.Kind == errorfs.OpCreate && strings.Contains(op.Path, ".index") && hold.CompareAndSwap(true, false) {
			close(sealing)
			<-release
		}
		return nil
	}), 2*tinySegment), newModel(), clock.NewFake(epoch)
	o.Clock = now
	s := start(t, o)
	for seed := uint64(0); ; seed++ {
		now.Advance(2 * time.Millisecond)
		before := len(s.log.Segments())
		m.fill(t, s, seed, 1)
		if after := len(s.log.Segments()); after == 5 {
			break
		} else if after == 4 && before == 3 {
			must(t, s.Close()) // the seal to hold must be the next one
			s = start(t, o)
			hold.Store(true)
		}
	}
	<-sealing
	m.fill(t, s, 1000, 1)
	_, err := m.check(s, len(m.steps))
	must(t, err)
	m.checkTimes(t, s, now.Now())
	close(release)
	must(t, s.Close())

	s = start(t, o)
	m.checkTimes(t, s, now.Now())
	must(t, s.Close())
}

func TestReadsThroughRealMaps(t *testing.T) {
	o, m := realOptions(t, tinySegment), newModel()
	s := start(t, o)
	m.fill(t, s, 7, 60)
	_, err := m.check(s, len(m.steps))
	must(t, errors.Join(err, s.Close()))
	_, err = m.restartAndCheck(o, len(m.steps))
	must(t, err)
}

func TestMoreSegmentsThanOpenViews(t *testing.T) {
	o, m := options(vfs.NewMem(), 1), newModel() // an entry fills a segment
	s := start(t, o)
	m.fill(t, s, 8, 540)
	_, err := m.check(s, len(m.steps))
	must(t, errors.Join(err, s.Close()))
}

// Entries of many records are where a look-up by log offset has to step from a mark.
func TestLongTransaction(t *testing.T) {
	o, m := options(vfs.NewMem(), roomySegment), newModel()
	s, rng := start(t, o), rand.New(rand.NewPCG(9, 9))
	for range 2 {
		must(t, s.Update(func(tx *Tx) error {
			for range 400 {
				m.add(m.write(t, tx, rng, rng.IntN(3) == 0))
			}
			m.steps[len(m.steps)-1].last = true
			return nil
		}))
	}
	_, err := m.check(s, len(m.steps))
	must(t, errors.Join(err, s.Close()))
}

func TestReadEndsWhereTheVisitorStops(t *testing.T) {
	s := start(t, options(vfs.NewMem(), tinySegment))
	for range 5 {
		must(t, <-send(s, Committed, nil))
	}
	next, err := s.Read(Range{Queue: firstQueue, From: 1, Until: 5}, func(m *message.Stored) bool { return m.QueueOffset < 2 })
	if must(t, errors.Join(err, s.Close())); next != 3 {
		t.Errorf("the next offset is %d, want 3", next)
	}
}

func TestStoreTimesNeverGoBack(t *testing.T) {
	for name, segmentBytes := range map[string]int64{"replayed": roomySegment, "sealed": 1} {
		t.Run(name, func(t *testing.T) {
			o := options(vfs.NewMem(), segmentBytes)
			var times []int64
			for offset, shift := range []time.Duration{0, -24 * time.Hour, time.Second} {
				must(t, start(t, o).Close()) // the last sealed segment holds no message
				must(t, start(t, o).Close())
				o.Clock = clock.NewFake(epoch.Add(shift))
				s := start(t, o)
				must(t, <-send(s, Committed, nil))
				stored, err := s.TimeAt(firstQueue, int64(offset))
				must(t, errors.Join(err, s.Close()))
				times = append(times, stored-epoch.UnixMilli())
			}
			if want := []int64{0, 0, 1000}; !slices.Equal(times, want) {
				t.Errorf("messages were stored at %v ms, want %v", times, want)
			}
		})
	}
}
