package store

import (
	"errors"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/refusal"
)

// A slowStore is a store whose log's syncs each wait for the test to give them a result.
type slowStore struct {
	*Store
	t          *testing.T
	mem        *vfs.MemFS
	results    chan error
	syncs      atomic.Int32
	changes    atomic.Int32
	failWrites atomic.Bool
}

func withSlowStore(t *testing.T, test func(*testing.T, *slowStore)) {
	synctest.Test(t, func(t *testing.T) {
		s := &slowStore{t: t, mem: vfs.NewCrashableMem(), results: make(chan error)}
		var started atomic.Bool
		s.Store = start(t, options(hooked(s.mem, func(op errorfs.Op) error {
			if !started.Load() || !changesDisk(op) {
				return nil
			}
			s.changes.Add(1)
			switch inLog := strings.HasPrefix(op.Path, "data/log/"); {
			case inLog && op.Kind == errorfs.OpFileSyncData:
				s.syncs.Add(1)
				return <-s.results
			case inLog && s.failWrites.Load():
				return errDisk
			}
			return nil
		}), 0))
		synctest.Wait()
		started.Store(true)
		test(t, s)
	})
}

func (s *slowStore) send(stage Stage, bytes int) <-chan error {
	defer synctest.Wait()
	return send(s.Store, stage, make([]byte, bytes))
}

func (s *slowStore) endSync(result error) {
	s.results <- result
	synctest.Wait()
}

// run calls f in the background, and lets it get as far as it can.
func run(f func() error) <-chan error {
	defer synctest.Wait()
	result := make(chan error, 1)
	go func() { result <- f() }()
	return result
}

func (s *slowStore) finish() {
	close(s.results)
	must(s.t, s.Close())
}

func (s *slowStore) wantVisible(want int64) {
	s.t.Helper()
	var seen int64
	_, err := s.Read(Range{Queue: firstQueue, Until: want + 1}, func(*message.Stored) bool {
		seen++
		return true
	})
	if _, end := s.Bounds(firstQueue); err != nil || seen != want || end != want {
		s.t.Errorf("readers see %d messages and an end of %d (%v), want %d", seen, end, err, want)
	}
	if err := s.ReadAt(want+1, func(*message.Stored) {}); refusal.KindOf(err) != refusal.NotFound {
		s.t.Errorf("reading the log offset after the last committed: %v", err)
	}
}

const (
	waiting   = "waiting"
	succeeded = "succeeded"
	refused   = "refused"
)

func expect(t *testing.T, want string, waiters ...<-chan error) {
	t.Helper()
	for i, told := range waiters {
		got := waiting
		if len(told) > 0 {
			switch err := <-told; {
			case err == nil:
				got = succeeded
			case refusal.KindOf(err) == refusal.Unavailable:
				got = refused
			default:
				got = err.Error()
			}
		}
		if got != want || len(told) > 0 {
			t.Errorf("waiter %d: %s and then told %d more times, want %s", i, got, len(told), want)
		}
	}
}

func TestWaiterIsToldOnlyAfterTheSync(t *testing.T) {
	withSlowStore(t, func(t *testing.T, s *slowStore) {
		defer s.finish()
		sent := s.send(Committed, 10)
		looked := run(func() error { return s.Update(func(*Tx) error { return nil }) })
		expect(t, waiting, sent, looked)
		s.wantVisible(0)
		s.endSync(nil)
		expect(t, succeeded, sent, looked)
		s.wantVisible(1)
	})
}

func TestWrittenWaiterIsToldDuringASyncAndReadersAreNot(t *testing.T) {
	withSlowStore(t, func(t *testing.T, s *slowStore) {
		defer s.finish()
		first, second := s.send(Written, 10), s.send(Written, 10)
		expect(t, succeeded, first, second)
		s.wantVisible(0)

		killed := start(t, options(s.mem.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 100, RNG: rand.New(rand.NewPCG(0, 0))}), 0))
		if _, end := killed.Bounds(firstQueue); end != 2 {
			t.Errorf("%d of 2 written messages survive the death of the process", end)
		}
		must(t, killed.Close())

		s.endSync(nil)
		s.wantVisible(1) // the second was written after that sync began
		s.endSync(nil)
		s.wantVisible(2)
		expect(t, waiting, first, second)
	})
}

func TestArrivalsDuringASyncShareTheNext(t *testing.T) {
	for name, bytes := range map[string]int{"held back": 10, "written meanwhile": overlapBytes} {
		t.Run(name, func(t *testing.T) {
			withSlowStore(t, func(t *testing.T, s *slowStore) {
				defer s.finish()
				first := s.send(Committed, 10)
				later := []<-chan error{s.send(Committed, bytes), s.send(Committed, bytes), s.send(Committed, 10)}
				s.endSync(nil)
				expect(t, succeeded, first)
				expect(t, waiting, later...)
				s.endSync(nil)
				expect(t, succeeded, later...)
				if got := s.syncs.Load(); got != 2 {
					t.Errorf("%d syncs, want 2", got)
				}
			})
		})
	}
}

func (s *slowStore) fillToTheBound() (held <-chan error) {
	s.send(Committed, maxBytesInFlight/2)
	s.send(Committed, maxBytesInFlight/2)
	return run(func() error { return <-send(s.Store, Written, nil) })
}

func TestSendersWaitAtTheBoundAndUpdatesDoNot(t *testing.T) {
	withSlowStore(t, func(t *testing.T, s *slowStore) {
		defer s.finish()
		held := s.fillToTheBound()
		var end atomic.Int64
		updated := run(func() error {
			return s.Update(func(tx *Tx) error {
				end.Store(tx.End(firstQueue))
				tx.Put(Offsets, []byte("group"), nil)
				return nil
			})
		})
		expect(t, waiting, held, updated)
		if end.Load() != 2 {
			t.Errorf("the update saw %d messages, want it to run after 2", end.Load())
		}
		s.endSync(nil)
		expect(t, succeeded, held)
		s.endSync(nil)
		expect(t, succeeded, updated)
	})
}

func TestFailedSyncStopsTheStore(t *testing.T) {
	withSlowStore(t, func(t *testing.T, s *slowStore) {
		syncing, open := s.send(Committed, 10), s.send(Committed, 10)
		held := s.fillToTheBound()
		s.endSync(errDisk)
		<-s.Stopped()
		expect(t, refused, syncing, open, held, s.send(Written, 10))
		s.wantVisible(0)
		if err := s.Close(); !errors.Is(err, errDisk) || s.syncs.Load() != 1 {
			t.Errorf("Close returned %v after %d syncs, want the failure of the only one", err, s.syncs.Load())
		}
	})
}

func TestFailedWriteStopsTheStore(t *testing.T) {
	withSlowStore(t, func(t *testing.T, s *slowStore) {
		syncing := s.send(Committed, 10)
		s.failWrites.Store(true)
		expect(t, refused, s.send(Written, 10), syncing, s.send(Committed, 10))
		<-s.Stopped()
		s.endSync(nil)
		s.wantVisible(0)
		wantError(t, s.Close(), errDisk.Error())
	})
}

func TestIdleStoreWritesNothing(t *testing.T) {
	withSlowStore(t, func(t *testing.T, s *slowStore) {
		defer s.finish()
		set := func() error {
			return s.Update(func(tx *Tx) error {
				tx.Set(Offsets, []byte("group"), []byte("7"))
				return nil
			})
		}
		first := run(set)
		s.endSync(nil)
		time.Sleep(time.Second) // for the sync's witness
		before := s.changes.Load()
		expect(t, succeeded, first, run(set))
		time.Sleep(time.Hour) // on the bubble's clock
		if got := s.changes.Load() - before; got != 0 {
			t.Errorf("%d writes in an idle hour", got)
		}
	})
}

func TestCloseCommitsWhatIsInFlight(t *testing.T) {
	withSlowStore(t, func(t *testing.T, s *slowStore) {
		syncing, open := s.send(Committed, 10), s.send(Committed, 10)
		held := s.fillToTheBound()
		closed := run(s.Close)
		expect(t, waiting, syncing, open, closed)
		expect(t, refused, s.send(Committed, 10))
		close(s.results)
		must(t, <-closed)
		synctest.Wait()
		expect(t, succeeded, syncing, open)
		expect(t, refused, held)

		s.Store = start(t, options(s.mem.CrashClone(vfs.CrashCloneCfg{}), roomySegment))
		s.wantVisible(4)
		must(t, s.Close())
	})
}
