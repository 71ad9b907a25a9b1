package store

import (
	"errors"
	"fmt"

	"github.com/apogee/apogee/internal/commitlog"
	"github.com/apogee/apogee/internal/disk"
	"github.com/apogee/apogee/internal/record"
	"github.com/apogee/apogee/internal/state"
)

// Retention keeps only messages of the segments that it rewrites. So first the rows are written
// to a snapshot in the log's directory: Put records, as of an entry. That and the entries after
// it rebuild them.

// ErrStateDamaged means that the store stopped so as to rebuild its rows. Open it again.
var ErrStateDamaged = state.ErrDamaged

const loadBatchBytes = 1 << 20

// openState opens the rows, and rebuilds them if they are damaged or older than the log's start.
func (s *Store) openState() error {
	snapshots, err := s.snapshots.Open()
	if err != nil {
		return err
	}
	if len(snapshots) > 0 {
		s.snapshot.Store(snapshots[len(snapshots)-1])
		for _, old := range snapshots[:len(snapshots)-1] {
			if err := s.options.FS.Remove(s.snapshots.Path(old)); err != nil {
				return err
			}
		}
	}
	var applied uint64
	if s.state, err = state.Open(s.patient, s.path("state"), s.options.Log); err == nil {
		applied, _, err = s.state.Checkpoint()
	}
	switch {
	case errors.Is(err, state.ErrDamaged):
		s.options.Log.Warn("rebuilding the rows from the log", "reason", err)
	case err != nil:
		return err
	case applied+1 >= s.log.FirstIndex():
		return nil
	default:
		s.options.Log.Info("rebuilding the rows from the log")
	}
	if s.snapshot.Load()+1 < s.log.FirstIndex() {
		return &disk.DamageError{Path: s.snapshots.Dir, Reason: "its snapshot of the rows, a .rows file, is missing; put it back"}
	}
	if err := s.emptyState(); err != nil || s.snapshot.Load() == 0 {
		return err
	}
	return s.loadSnapshot()
}

// emptyState replaces the rows with none. The rename makes that one step.
func (s *Store) emptyState() (err error) {
	if s.state != nil {
		_ = s.state.Close() // it is being thrown away
		s.state = nil
	}
	fs, old := s.options.FS, s.path("state.old")
	err = inOrder(
		func() error { return fs.RemoveAll(old) },
		func() error { return fs.Rename(s.path("state"), old) },
		func() error { return disk.SyncDir(fs, s.options.Dir) },
		func() error { return fs.RemoveAll(old) },
	)
	if err != nil {
		return err
	}
	s.state, err = state.Open(s.patient, s.path("state"), s.options.Log)
	return err
}

// loadSnapshot fills empty rows. They reflect no entry until the last is in, so a crash starts it again.
func (s *Store) loadSnapshot() error {
	views := disk.NewViews(s.snapshots, 0)
	defer views.Close()
	_, err := commitlog.ReadBundle(s.snapshots, views, s.snapshot.Load(), func(at uint32, data []byte) error {
		for len(data) > 0 {
			r, rest, err := record.Cut(data)
			var key, value []byte
			if err == nil {
				key, value, err = r.Row()
			}
			if err != nil {
				return fmt.Errorf("byte %d of %s: %w", at, s.snapshots.Path(s.snapshot.Load()), err)
			}
			s.state.Stage(key, value)
			data = rest
		}
		if s.state.StagedBytes() < loadBatchBytes {
			return nil
		}
		return s.state.Commit(0)
	})
	if err != nil {
		return err
	}
	return s.state.Commit(s.snapshot.Load())
}

// takeSnapshot replaces the snapshot with one of the rows as they are now.
func (s *Store) takeSnapshot() error {
	// Its name is the entry, which is known only once it is written.
	draft := s.snapshots.Path(0)
	w := commitlog.NewBundle(s.options.FS, draft)
	applied, err := DumpRows(s.state, w, func() bool { return !s.stopping() })
	if err != nil || s.stopping() || applied <= s.snapshot.Load() {
		w.Discard()
		return s.stopIfDamaged(err)
	}
	err = w.Commit(commitlog.Range{First: 1, Next: applied + 1})
	if err == nil {
		err = s.options.FS.Rename(draft, s.snapshots.Path(applied))
	}
	if err == nil {
		err = disk.SyncDir(s.options.FS, s.snapshots.Dir)
	}
	if err != nil {
		return err
	}
	if old := s.snapshot.Swap(applied); old != 0 {
		err = s.options.FS.Remove(s.snapshots.Path(old))
	}
	// With the rows on disk too, a restart does not need the snapshot.
	flushed, failure := s.state.Flush()
	if failure == nil {
		failure = s.awaitFlush(flushed)
	}
	return errors.Join(err, failure)
}
