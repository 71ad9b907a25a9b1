package store

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/apogee/apogee/internal/disk"
	"github.com/apogee/apogee/internal/index"
	"github.com/apogee/apogee/internal/record"
	"github.com/apogee/apogee/internal/replica"
)

// What a copy does with data that its group has moved on from.

// noteDamage remembers an error if it is damage to the log, and returns it.
func (s *Store) noteDamage(err error) error {
	if err == nil {
		return nil
	}
	if damage, ok := errors.AsType[*disk.DamageError](err); ok && strings.HasPrefix(damage.Path, s.path("log")) {
		s.logDamage.CompareAndSwap(nil, new(error(damage)))
	}
	return err
}

// Damage returns the first that has been found in the log since it was opened, or nil.
func (s *Store) Damage() error {
	if damage := s.logDamage.Load(); damage != nil {
		return *damage
	}
	return s.replica.Status().Damage
}

// CanRewind reports whether the rows as of an entry can be worked out again.
func (s *Store) CanRewind(to uint64) bool { return s.log.FirstIndex() == 1 || s.snapshot.Load() <= to }

// Tail shows visit the records from an entry on, with the entry of each. The store must not have been run.
func (s *Store) Tail(from uint64, visit func(entry uint64, r record.Record) error) error {
	for entry := max(from, s.log.FirstIndex()); entry <= s.log.LastIndex(); entry++ {
		_, data, err := replica.ReadProposal(s.log, entry)
		for err == nil && len(data) > 0 {
			var r record.Record
			if r, data, err = record.Cut(data); err == nil {
				err = visit(entry, r)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Rewind drops the entries after one, committed or not. The store must not have been run, and can
// only be closed afterwards. After a crash it can be done again.
func (s *Store) Rewind(to uint64) error {
	if to >= s.log.LastIndex() {
		return nil
	}
	files := s.options.FS
	return inOrder(
		func() error {
			if s.snapshot.Load() <= to {
				return nil
			}
			return errors.Join(files.Remove(s.snapshots.Path(s.snapshot.Load())), disk.SyncDir(files, s.snapshots.Dir))
		},
		func() error {
			if s.applied <= to {
				return nil
			}
			return s.emptyState()
		},
		func() error {
			defer func() { s.index = nil }()
			return s.index.Close()
		},
		func() error { return index.Discard(files, s.path("index"), s.log, to) },
		func() error { return s.log.Truncate(to + 1) },
	)
}

// asideMark is a file that names where a data directory's content is being moved to.
const asideMark = "moving-aside"

// SetAside empties a data directory that is not open, for a copy that starts again as a new
// member. What it had is moved into a subdirectory of the given name, which is a data directory too.
func SetAside(files vfs.FS, dir, name string) error {
	lock, err := Lock(files, dir)
	if err != nil {
		return err
	}
	if err = disk.WriteFile(files, files.PathJoin(dir, asideMark), []byte(name)); err == nil {
		err = finishSettingAside(files, dir)
	}
	return errors.Join(err, lock.Close())
}

func finishSettingAside(files vfs.FS, dir string) error {
	mark, err := files.Open(files.PathJoin(dir, asideMark))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	var aside string
	err = disk.ReadWhole(mark, asideMark, func(name []byte) error {
		aside = files.PathJoin(dir, files.PathBase(string(name)))
		return disk.MakeDir(files, aside)
	})
	_ = mark.Close() // it was only read
	for _, name := range []string{"identity", "log", "index", "state"} {
		if _, missing := files.Stat(files.PathJoin(dir, name)); err == nil && missing == nil {
			err = files.Rename(files.PathJoin(dir, name), files.PathJoin(aside, name))
		}
	}
	if err != nil {
		return fmt.Errorf("moving the data of %s aside: %w", dir, err)
	}
	return inOrder(
		func() error { return disk.SyncDir(files, aside) },
		func() error { return disk.SyncDir(files, dir) },
		func() error { return files.Remove(files.PathJoin(dir, asideMark)) },
		func() error { return disk.SyncDir(files, dir) },
	)
}
