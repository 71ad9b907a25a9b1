package store

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/apogee/apogee/internal/commitlog"
	"github.com/apogee/apogee/internal/disk"
	"github.com/apogee/apogee/internal/refusal"
)

// MinBytes is the smallest budget that leaves room to work in.
const MinBytes = 32 << 20

const (
	minSegmentBytes = 1 << 20
	maxReserveBytes = 2 << 30
	maxBallastBytes = 32 << 20
	unlimited       = math.MaxInt64 / 4

	fullDiskRetry = 200 * time.Millisecond
)

// Space is how much room the store has.
type Space struct {
	Used, Free int64
	ByVolume   bool // the volume is the limit, rather than the budget
}

// Reserve is the last of the space, which is kept from producers so that consuming, admin calls
// and retention itself can go on.
func (s Space) Reserve() int64 {
	capacity := s.Used + max(s.Free, 0)
	return min(max(capacity/20, min(capacity/3, MinBytes)), maxReserveBytes)
}

// Short reports whether it is time to free what can be freed.
func (s Space) Short() bool { return s.Free < 2*s.Reserve() }

// Full reports whether only the reserve is left.
func (s Space) Full() bool { return s.Free < s.Reserve() }

// segmentBytes keeps a segment within the reserve, where one has to be rewritten.
func (s Space) segmentBytes() int64 {
	return min(max((s.Used+s.Free)/32, minSegmentBytes), commitlog.DefaultSegmentBytes)
}

type level uint8

const (
	ample level = iota
	short
	full
	exhausted
)

func (s Space) level() level {
	switch {
	case s.Free < s.Reserve()/2:
		return exhausted
	case s.Full():
		return full
	case s.Short():
		return short
	}
	return ample
}

type space struct {
	used        atomic.Int64
	measured    atomic.Int64 // used, when the files were last added up
	freed       atomic.Int64
	unchecked   int64 // bytes proposed since the level was set; the replica's goroutine owns it
	step        int64 // how many that may be
	inFlight    int
	activeBytes atomic.Int64 // of the segment being written, roughly
	endSegment  atomic.Bool
	ballast     sync.Mutex
	warned      atomic.Bool
	waitedAt    atomic.Pointer[time.Time] // when a write last found the volume full

	// The store's lock guards these.
	level   level
	verdict error // why the disk is full, once all that can be freed has been
}

var errFull = refusal.Unavailable.Errorf("the broker's disk is full")

func (s *Store) openSpace() {
	s.patient = disk.Patient(s.options.FS, s.waitForSpace)
	now := s.MeasureSpace()
	s.space.step = max(now.Reserve()/64, 1)
	s.space.inFlight = int(min(max(now.Reserve()/8, overlapBytes), maxBytesInFlight))
	s.space.level, s.space.verdict = now.level(), errFull
}

// OnShortOfSpace, called before Start, has f called, without blocking, whenever space should be
// freed. Once the disk is full, senders wait until [Store.JudgeSpace] is called.
func (s *Store) OnShortOfSpace(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.onShort, s.space.verdict = f, nil
}

// Space returns the room that is left, from a running count.
func (s *Store) Space() Space {
	now := Space{Used: s.space.used.Load(), Free: unlimited}
	if volume, err := s.options.FS.GetDiskUsage(s.options.Dir); err == nil && volume.TotalBytes > 0 {
		now.Free, now.ByVolume = int64(min(volume.AvailBytes, unlimited)), true
	}
	if left := s.options.MaxBytes - now.Used; s.options.MaxBytes > 0 && left < now.Free {
		now.Free, now.ByVolume = left, false
	}
	return now
}

// MeasureSpace is Space after adding up the files.
func (s *Store) MeasureSpace() Space {
	before := s.space.used.Load()
	s.space.measured.Store(s.space.used.Add(disk.DirBytes(s.options.FS, s.options.Dir, GroupsName) - before)) // keeping what is counted meanwhile
	return s.Space()
}

// Freed returns about how many bytes [Store.Reclaim] has freed since the store was opened.
func (s *Store) Freed() int64 { return s.space.freed.Load() }

// spend counts a proposal, with an allowance for its framing and its index.
func (s *Store) spend(bytes int) {
	if bytes == 0 {
		return
	}
	cost := int64(bytes + bytes/8 + 32)
	s.space.used.Add(cost)
	if s.space.unchecked += cost; s.space.unchecked < s.space.step {
		return
	}
	s.space.unchecked = 0
	now, onShort := s.Space().level(), s.present().onShort
	s.mu.Lock()
	worse := now > s.space.level
	if worse || onShort == nil {
		s.space.level = now
	}
	s.mu.Unlock()
	if worse && onShort != nil {
		onShort()
	}
}

// JudgeSpace lets waiting senders go on, or, if the disk is full, refuses them with the error that
// explain gives. It reports whether it is.
func (s *Store) JudgeSpace(explain func(Space) error) bool {
	now := s.Space()
	s.mu.Lock()
	wasFull := s.space.verdict != nil
	s.mu.Unlock()
	var verdict error
	level := now.level()
	if wasFull && now.Free < now.Reserve()+now.Reserve()/8 { // so as not to flap
		level = max(level, full)
	}
	if level >= full {
		verdict = explain(now)
	}
	s.mu.Lock()
	s.space.level, s.space.verdict = level, verdict
	s.mu.Unlock()
	s.hasRoom.Broadcast()
	if level == exhausted && now.ByVolume {
		s.dropBallast()
	} else if level < full && now.ByVolume {
		s.addBallast(min(now.Reserve()/4, maxBallastBytes))
	}
	return verdict != nil
}

// EndOversizedSegment completes the segment being written, so that it can be reclaimed, if it has
// become too large for the space: its size was chosen when the volume had more room.
func (s *Store) EndOversizedSegment() error {
	if s.space.activeBytes.Load() <= 2*s.Space().segmentBytes() {
		return nil
	}
	if s.space.endSegment.Store(true); !s.Leads() {
		return nil
	}
	return s.Update(func(tx *Tx) error {
		tx.Delete(counts, []byte{0}) // no such row: it takes an entry to begin the next segment
		return nil
	})
}

// The ballast is a file that holds part of the reserve, in case something else fills the volume.
func (s *Store) addBallast(bytes int64) {
	s.space.ballast.Lock()
	defer s.space.ballast.Unlock()
	if _, err := s.options.FS.Stat(s.path("ballast")); err == nil {
		return
	}
	if f, err := s.options.FS.Create(s.path("ballast"), vfs.WriteCategoryUnspecified); err == nil {
		_ = f.Preallocate(0, bytes) // a volume that cannot do this has to do without
		_ = f.Close()
	}
	s.space.warned.Store(false)
}

func (s *Store) dropBallast() bool {
	s.space.ballast.Lock()
	defer s.space.ballast.Unlock()
	return s.options.FS.Remove(s.path("ballast")) == nil
}

// waitForSpace is called when a write that must not fail finds the volume full.
func (s *Store) waitForSpace() (again bool) {
	if s.dropBallast() {
		return true
	}
	if !s.space.warned.Swap(true) {
		s.options.Log.Error("the volume is full, reserve and all; writes wait until some of it is freed", "dir", s.options.Dir)
	}
	s.space.waitedAt.Store(new(time.Now()))
	time.Sleep(fullDiskRetry)
	return !s.closing.Load()
}

// WaitsForSpace reports whether writes stand still because the volume is full, reserve and all.
func (s *Store) WaitsForSpace() bool {
	at := s.space.waitedAt.Load()
	return at != nil && time.Since(*at) < 5*fullDiskRetry
}

// StopWaiting makes writes fail rather than wait for a full volume, so that a stop can finish.
func (s *Store) StopWaiting() { s.closing.Store(true) }
