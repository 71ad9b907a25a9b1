package store

import (
	"errors"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/apogee/apogee/internal/commitlog"
	"github.com/apogee/apogee/internal/disk"
	"github.com/apogee/apogee/internal/index"
	"github.com/apogee/apogee/internal/message"
)

// heldSamples is how many of a hidden queue's messages in a file are looked at to judge them all.
const heldSamples = 8

// Liveness says which messages are still wanted, beyond what trimming has settled.
type Liveness interface {
	// HeldSince returns the store time from which on a topic's held messages are wanted even when
	// they are no longer pending. ok is false if the topic has been deleted.
	HeldSince(message.TopicID) (time int64, ok bool)
	Pending(held *message.Stored) (bool, error)
}

// Usage is roughly how many bytes of the log each queue, hidden ones included, still needs.
type Usage map[message.QueueID]int64

// A survey is what one complete file of the log holds.
type survey struct {
	index.Summary
	ordinal          int
	firstEntry       uint64
	size, live, data int64 // bytes of the file, of its wanted messages, and of all its messages
}

func (f *survey) kept() bool { return f.Segment&disk.Kept != 0 }

// Reclaim frees the space of messages that are no longer wanted. It replaces each run of mostly
// dead files with one that has their live messages, under the same log offsets, so that a single
// timer does not pin a segment. If urgent, it also rewrites files that are mostly alive, and the
// newest and those that other copies still need, which are otherwise left whole. One goroutine may
// call it.
func (s *Store) Reclaim(liveness Liveness, urgent bool) (Usage, error) {
	s.reclaiming.Lock()
	defer s.reclaiming.Unlock()
	summaries, err := s.index.Summaries()
	if err != nil || s.stopping() { // an ended tenure would take newer topics for deleted ones
		return nil, err
	}
	usage, files, firstEntry := Usage{}, make([]survey, len(summaries)), uint64(1)
	var failures []error
	for i, summary := range summaries {
		files[i] = survey{Summary: summary, ordinal: i, firstEntry: firstEntry}
		if err := s.survey(&files[i], liveness, usage); err != nil {
			failures, files[i].live = append(failures, err), math.MaxInt32 // leave it be
		}
		if firstEntry = summary.LastEntry + 1; s.stopping() {
			return usage, nil
		}
	}
	for ordinal := len(files); ordinal < s.index.Ordinals(); ordinal++ {
		shares, _ := s.index.Shares(ordinal) // only for the report
		for q, share := range shares {
			usage[q] += s.liveShare(q, share).Bytes
		}
	}
	if !urgent {
		needed := s.neededAfter()
		files = slices.DeleteFunc(files[:max(len(files)-1, 0)], func(f survey) bool { return f.LastEntry > max(needed, s.log.FirstIndex()-1) })
	}
	runs := s.plan(files, urgent)
	failures = append(failures, s.snapshotFor(runs, urgent))
	freed := s.Freed()
	shift := 0 // of ordinals, by the replacements so far
	for _, run := range runs {
		run = slices.DeleteFunc(run, func(f survey) bool { return f.LastEntry > s.snapshot.Load() })
		if len(run) == 0 || len(run) == 1 && !worthRewriting(&run[0], urgent) || s.stopping() {
			continue
		}
		for i := range run {
			run[i].ordinal -= shift
		}
		replaced, err := s.rewrite(run, liveness)
		if failures = append(failures, err); replaced {
			shift += len(run) - 1
		}
	}
	// The running count only grows, and too fast. Measuring when idle would write access times.
	if s.Freed() != freed || s.space.used.Load() != s.space.measured.Load() {
		s.MeasureSpace()
	}
	return usage, withRepair(s.noteDamage(errors.Join(failures...)), s.options.Dir)
}

func (s *Store) stopping() bool { return s.closing.Load() || s.ended.Load() }

func (s *Store) liveShare(q message.QueueID, share index.Share) index.Share {
	first, _ := s.Bounds(q)
	return share.From(first)
}

func (s *Store) survey(f *survey, liveness Liveness, usage Usage) error {
	info, err := s.options.FS.Stat(s.log.Path(f.Segment))
	if err != nil {
		return err
	}
	f.size = info.Size()
	shares, err := s.index.Shares(f.ordinal)
	for q, share := range shares {
		f.data += share.Bytes
		since, exists := liveness.HeldSince(q.Topic)
		if !exists {
			continue
		}
		bytes := s.liveShare(q, share).Bytes
		if q.IsHeld() && f.MaxTime < since {
			samples, err := s.index.Positions(nil, f.ordinal, share, heldSamples)
			pending := 0
			if err == nil {
				err = s.eachWanted(f.Segment, samples, liveness, func([]byte) { pending++ })
			}
			if err != nil {
				return err
			}
			bytes = bytes * int64(pending) / int64(max(len(samples), 1))
		}
		f.live, usage[q] = f.live+bytes, usage[q]+bytes
	}
	return err
}

func worthRewriting(f *survey, urgent bool) bool {
	whole, tenthsAlive := f.size, int64(5)
	if f.kept() {
		whole = f.data
	}
	if urgent {
		tenthsAlive = 9
	}
	return whole > 0 && f.live*10 <= whole*tenthsAlive
}

// plan returns the runs of files that should each become one.
func (s *Store) plan(files []survey, urgent bool) (runs [][]survey) {
	var (
		run          []survey
		live, opened int64 // of the run: its bytes, and the log offset from which it may have any
	)
	end := func() {
		if len(run) > 1 || len(run) == 1 && worthRewriting(&run[0], urgent) {
			runs = append(runs, run)
		}
		run, live, opened = nil, 0, 0
	}
	for _, f := range files {
		// Small kept files join their neighbours, so that they do not pile up.
		if small := f.kept() && f.live <= s.log.SegmentBytes()/64; !small && !worthRewriting(&f, urgent) {
			end()
			continue
		}
		// The index counts a file's log offsets in 32 bits.
		if f.data > 0 && opened > 0 && (live+f.live > s.log.SegmentBytes()/2 || f.NextLogOffset-opened > math.MaxUint32) {
			end()
		}
		if run, live = append(run, f), live+f.live; f.data > 0 && opened == 0 {
			opened = f.FirstLogOffset
		}
	}
	end()
	return runs
}

// snapshotFor takes a new snapshot if the runs that need one free more than it costs.
func (s *Store) snapshotFor(runs [][]survey, urgent bool) error {
	var gain int64
	for _, f := range slices.Concat(runs...) {
		if f.LastEntry > s.snapshot.Load() {
			gain += f.size - f.live
		}
	}
	if gain == 0 || !urgent && gain < s.snapshotBytes() {
		return nil
	}
	return s.takeSnapshot()
}

func (s *Store) snapshotBytes() int64 {
	if info, err := s.options.FS.Stat(s.snapshots.Path(s.snapshot.Load())); err == nil {
		return info.Size()
	}
	return 0
}

// eachWanted shows keep the records at some positions, but for held messages that are not wanted.
func (s *Store) eachWanted(segment uint64, positions []uint32, liveness Liveness, keep func([]byte)) error {
	if len(positions) == 0 {
		return nil
	}
	return s.log.Views.Read(segment, func(v *disk.View) error {
		var m message.Stored
		for _, at := range positions {
			r, err := readRecord(v, int64(at), !v.Cached(int64(at)))
			if err != nil {
				return err
			} else if r.Message(&m) != nil {
				return v.Damage(int64(at), "the index expects a message here")
			}
			since, wanted := liveness.HeldSince(m.Queue.Topic)
			if wanted && m.Queue.IsHeld() && m.StoreTime < since {
				if wanted, err = liveness.Pending(&m); err != nil {
					return err
				}
			}
			if wanted {
				keep(r)
			}
		}
		return nil
	})
}

// rewrite replaces a run of files with a kept one. From the moment that it is on disk, a restart
// takes it in their place.
func (s *Store) rewrite(run []survey, liveness Liveness) (replaced bool, err error) {
	first, last, number := &run[0], &run[len(run)-1], s.log.NewKept()
	w := commitlog.NewBundle(s.options.FS, s.log.Path(number))
	var (
		old  []uint64
		size int64
	)
	for _, f := range run {
		if s.stopping() {
			w.Discard()
			return false, nil
		}
		positions, err := s.livePositions(f.ordinal, liveness)
		if err == nil {
			err = s.eachWanted(f.Segment, positions, liveness, func(r []byte) {
				if size += int64(len(r)); size <= commitlog.DefaultSegmentBytes+commitlog.MaxEntryBytes/2 {
					w.Add(r)
				}
			})
		}
		if err != nil || size > commitlog.DefaultSegmentBytes+commitlog.MaxEntryBytes/2 {
			w.Discard()
			if err == nil && len(run) > 1 { // the samples misled
				_, err = s.rewrite(run[:1], liveness)
			}
			return false, err
		}
		old = append(old, f.Segment)
	}
	covered := commitlog.Range{First: first.firstEntry, Next: last.LastEntry + 1, FirstLogOffset: first.FirstLogOffset, NextLogOffset: last.NextLogOffset}
	if err = w.Commit(covered); err == nil {
		err = s.index.Replace(first.ordinal, len(run), number)
	}
	if err != nil {
		return false, errors.Join(err, s.log.Remove([]uint64{number}))
	}
	s.log.Replace(commitlog.Extent{Number: number, First: covered.First, Next: covered.Next})
	for _, f := range run {
		s.space.freed.Add(f.size)
	}
	s.space.freed.Add(-size)
	s.readers.wait()
	return true, errors.Join(s.index.Remove(old), s.log.Remove(old))
}

func (s *Store) livePositions(ordinal int, liveness Liveness) (positions []uint32, err error) {
	shares, err := s.index.Shares(ordinal)
	for q, share := range shares {
		if _, exists := liveness.HeldSince(q.Topic); exists && err == nil {
			positions, err = s.index.Positions(positions, ordinal, s.liveShare(q, share), index.All)
		}
	}
	slices.Sort(positions)
	return positions, err
}

// readers lets files be removed once those who may have been sent to them have finished, without
// holding up those who come later.
type readers struct{ current atomic.Pointer[sync.RWMutex] }

// enter returns a lock that the reader must RUnlock.
func (r *readers) enter() *sync.RWMutex {
	for {
		if lock := r.current.Load(); lock.TryRLock() {
			if r.current.Load() == lock {
				return lock
			}
			lock.RUnlock()
		}
	}
}

func (r *readers) wait() {
	earlier := r.current.Swap(new(sync.RWMutex))
	earlier.Lock()
	defer earlier.Unlock()
}
