package store

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/apogee/apogee/internal/message"
)

// A cut is the disk after a loss of power, and what had been promised by then.
type cut struct {
	fs       *vfs.MemFS
	promised int
	when     string
}

// A cutter notes what power cuts would leave, while the store runs on.
type cutter struct {
	mu   sync.Mutex
	rng  *rand.Rand
	cuts []cut
}

func (c *cutter) watch(fs *vfs.MemFS, oneIn int, promised func() int) vfs.FS {
	return hooked(fs, func(op errorfs.Op) error {
		if changesDisk(op) {
			c.maybeCut(fs, op, oneIn, promised)
		}
		return nil
	})
}

func (c *cutter) maybeCut(fs *vfs.MemFS, op errorfs.Op, oneIn int, promised func() int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.rng.IntN(oneIn) == 0 {
		before, percent := promised(), []int{0, 30, 70, 100}[c.rng.IntN(4)]
		left := fs.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: percent, RNG: c.rng})
		c.cuts = append(c.cuts, cut{left, before, fmt.Sprintf("before operation %d on %s, keeping %d%%", op.Kind, op.Path, percent)})
	}
}

// load runs several writers, and a reader whose every sight is a promise.
func (m *model) load(t *testing.T, s *Store, seed uint64, grew <-chan message.QueueID) {
	var writers, reader sync.WaitGroup
	for writer := range uint64(4) {
		writers.Go(func() {
			rng := rand.New(rand.NewPCG(seed, writer))
			for range 10 {
				if err := m.transact(t, s, rng); err != nil {
					t.Error(err)
				}
			}
		})
	}
	done := make(chan struct{})
	reader.Go(func() {
		for {
			select {
			case <-done:
				return
			case q := <-grew:
				if _, err := s.Read(Range{Queue: q, Until: math.MaxInt64}, func(seen *message.Stored) bool {
					m.promise(int(seen.LogOffset))
					return true
				}); err != nil {
					t.Error(err)
				}
			}
		}
	})
	writers.Wait()
	close(done)
	reader.Wait()
}

// live runs a store from start to close under load, and returns power cuts from all along the way.
func (m *model) live(t *testing.T, fs *vfs.MemFS, seed uint64, oneIn int, adjust func(*Options)) []cut {
	c := cutter{rng: rand.New(rand.NewPCG(seed, 100))}
	o := options(c.watch(fs, oneIn, m.promisedNow), tinySegment)
	adjust(&o)
	s, err := Open(o)
	must(t, err)
	grew := make(chan message.QueueID, 1)
	s.OnArrival(func(queues []message.QueueID) {
		select {
		case grew <- queues[0]:
		default:
		}
	})
	must(t, s.lead())
	m.load(t, s, seed, grew)
	_, err = m.check(s, len(m.steps))
	must(t, errors.Join(err, s.Close()))
	return append(c.cuts, cut{fs.CrashClone(vfs.CrashCloneCfg{}), m.promised, "after Close"})
}

// Each generation lives on what a cut left of the one before. The seed fixes the transactions,
// though not how goroutines interleave them.
func TestPowerCuts(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			m, fs, rng := newModel(), vfs.NewCrashableMem(), rand.New(rand.NewPCG(seed, 200))
			for generation := range uint64(3) {
				cuts := m.live(t, fs, seed<<8|generation, 5, func(*Options) {})
				heir := cuts[len(cuts)/2+rng.IntN(len(cuts)-len(cuts)/2)]
				// The next generation does its own recovery.
				fs = heir.fs.CrashClone(vfs.CrashCloneCfg{})
				var next *model
				for _, c := range cuts {
					if held := m.survive(t, c, rng); c == heir {
						next = held
					}
				}
				m = next
			}
		})
	}
}

// survive checks the recovery from a cut, and from further cuts during that recovery.
func (m *model) survive(t *testing.T, c cut, rng *rand.Rand) *model {
	again := cutter{rng: rng}
	held, err := m.restartAndCheck(options(again.watch(c.fs, 50, func() int { return c.promised }), tinySegment), c.promised)
	if err != nil {
		t.Fatalf("cut %s: %v", c.when, err)
	}
	for _, second := range again.cuts {
		if _, err := m.restartAndCheck(options(second.fs, tinySegment), c.promised); err != nil {
			t.Fatalf("cut %s, and again %s: %v", c.when, second.when, err)
		}
	}
	return held
}

func TestPowerCutAtEveryStepOfAFirstStart(t *testing.T) {
	fs, c := vfs.NewCrashableMem(), cutter{rng: rand.New(rand.NewPCG(1, 1))}
	must(t, start(t, options(c.watch(fs, 1, func() int { return 0 }), tinySegment)).Close())
	for _, left := range c.cuts {
		if _, err := newModel().restartAndCheck(options(left.fs, tinySegment), 0); err != nil {
			t.Errorf("cut %s: %v", left.when, err)
		}
	}
}

// A large segment is sealed by Close, which small ones never are.
func TestPowerCutWhileCloseSeals(t *testing.T) {
	fs, c, m := vfs.NewCrashableMem(), cutter{rng: rand.New(rand.NewPCG(2, 2))}, newModel()
	var closing atomic.Bool
	s := start(t, options(hooked(fs, func(op errorfs.Op) error {
		if closing.Load() && (op.Kind == errorfs.OpRename || op.Kind == errorfs.OpOpenDir) {
			c.maybeCut(fs, op, 1, m.promisedNow)
		}
		return nil
	}), 0))
	m.fill(t, s, 1, 10)
	must(t, s.Update(func(tx *Tx) error {
		tx.Put(Groups, []byte("large"), make([]byte, sealOnCloseBytes))
		tx.Delete(Groups, []byte("large"))
		m.add(step{key: "large", value: []byte{}})
		m.add(step{key: "large", last: true})
		return nil
	}))
	m.promise(len(m.steps))
	closing.Store(true)
	must(t, s.Close())
	if files := list(t, fs, "data/index"); len(files) != 1 {
		t.Fatalf("Close left the index files %v, want one", files)
	}
	for _, left := range append(c.cuts, cut{fs, m.promised, "after Close"}) {
		if _, err := m.restartAndCheck(options(left.fs, roomySegment), left.promised); err != nil {
			t.Errorf("cut %s: %v", left.when, err)
		}
	}
}

// lyingFS reports the log's syncs as done, and does none.
type lyingFS struct{ vfs.FS }

type lyingFile struct{ vfs.File }

func (lyingFile) SyncData() error { return nil }

func (fs lyingFS) OpenReadWrite(name string, category vfs.DiskWriteCategory, opts ...vfs.OpenOption) (vfs.File, error) {
	f, err := fs.FS.OpenReadWrite(name, category, opts...)
	return lyingFile{f}, err
}

func TestPowerCutsCatchASkippedSync(t *testing.T) {
	m := newModel()
	fs := vfs.NewCrashableMem()
	must(t, start(t, options(fs, tinySegment)).Close()) // a log that lost even its first entry is refused outright
	for _, c := range m.live(t, fs, 1, 1, func(o *Options) { o.FS, o.SegmentBytes = lyingFS{o.FS}, 2*roomySegment }) {
		if _, err := m.restartAndCheck(options(c.fs, tinySegment), c.promised); errors.Is(err, errLost) {
			return
		}
	}
	t.Error("no loss was found, though the log was not being synced")
}

// A store that stops leaves unsynced work in the page cache, as a killed one does. The next must
// not build on that without syncing it, so a power cut follows.
func TestFailureAtEveryOperationThenAPowerCut(t *testing.T) {
	for failAt := int32(1); ; failAt++ {
		fs, m, rng := vfs.NewCrashableMem(), newModel(), rand.New(rand.NewPCG(3, 3))
		var count atomic.Int32
		var failed errorfs.Op
		s, err := tryStart(options(hooked(fs, func(op errorfs.Op) error {
			// Pebble retries, or ends the process, when its own files fail.
			if changesDisk(op) && !strings.HasPrefix(op.Path, "data/state") && count.Add(1) == failAt {
				failed = op
				return errDisk
			}
			return nil
		}), tinySegment/4))
		if err == nil {
			for range 8 {
				_ = m.transact(t, s, rng) // the model knows which were acknowledged
			}
			err = s.Close()
		}
		if count.Load() < failAt {
			must(t, err)
			return
		}
		t.Run(fmt.Sprintf("operation %d on %s", failed.Kind, failed.Path), func(t *testing.T) {
			if err != nil || failed.Path != "data" { // Pebble syncs that too, and the rows are then rebuilt
				wantError(t, err, errDisk.Error())
			}
			var early []*vfs.MemFS
			s := start(t, options(hooked(fs, func(op errorfs.Op) error {
				if op.Path == "data/identity.tmp" && op.Kind == errorfs.OpRename {
					early = append(early, fs.CrashClone(vfs.CrashCloneCfg{}))
				}
				return nil
			}), tinySegment))
			for _, left := range early {
				_, err := m.restartAndCheck(options(left, tinySegment), m.promised)
				must(t, err)
			}
			held, err := m.check(s, m.promised)
			must(t, err)
			held.fill(t, s, 4, 2)
			left := fs.CrashClone(vfs.CrashCloneCfg{})
			must(t, s.Close())
			_, err = held.restartAndCheck(options(left, tinySegment), held.promised)
			must(t, err)
		})
	}
}
