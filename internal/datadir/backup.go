package datadir

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/apogee/apogee/internal/commitlog"
	"github.com/apogee/apogee/internal/disk"
	"github.com/apogee/apogee/internal/store"
)

const (
	backupAdvice = "a backup into it was interrupted; delete it, and take another\n"
	pinAttempts  = 1000
	copyBytes    = 1 << 20
)

// Backup copies a data directory, which a broker may be using, to a new or empty directory. The
// copy has all that was acknowledged before the call. The report is that of a check of the copy,
// which has any damage that the original's log has.
func Backup(ctx context.Context, from Dir, dest string) (*Report, error) {
	to := Dir{from.FS, dest, from.Progress}
	if err := from.MustExist(); err != nil {
		return nil, err
	} else if err := store.CheckFinished(from.FS, from.Path); err != nil {
		return nil, err
	}
	lock, err := claim(to)
	if err != nil {
		return nil, err
	}
	defer func() { _ = lock.Close() }()
	report, err := fill(ctx, from, to)
	if err != nil {
		return nil, fmt.Errorf("%s is no backup, so delete it: %w", dest, err)
	}
	return report, nil
}

// claim marks an empty directory as an unfinished backup, and returns its lock.
func claim(to Dir) (io.Closer, error) {
	checkEmpty := func(allowed ...string) error {
		names, err := to.FS.List(to.Path)
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil || slices.ContainsFunc(names, func(name string) bool { return !slices.Contains(allowed, name) }) {
			return errors.Join(fmt.Errorf("%s is not an empty directory, and a backup overwrites nothing; give --to a new one", to.Path), err)
		}
		return nil
	}
	if err := checkEmpty("lost+found"); err != nil {
		return nil, err
	} else if err := disk.MakeDir(to.FS, to.Path); err != nil {
		return nil, fmt.Errorf("cannot create %s: %w; fix that, or give --to another", to.Path, err)
	}
	lock, err := store.Lock(to.FS, to.Path)
	if err != nil {
		return nil, err
	}
	if err = checkEmpty("lost+found", "lock"); err == nil { // another may have been quicker
		err = disk.WriteFile(to.FS, to.join(store.UnfinishedName), []byte(backupAdvice))
	}
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return lock, nil
}

func fill(ctx context.Context, from, to Dir) (*Report, error) {
	open := pins{}
	defer open.keepOnly(nil)
	last, err := open.pin(from)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(disk.MakeDir(to.FS, to.join("log")), disk.MakeDir(to.FS, to.join("index"))); err != nil {
		return nil, err
	}
	names := slices.Sorted(maps.Keys(open))
	for i, file := range names {
		if err := from.step(ctx, "copying", i, len(names)); err != nil {
			return nil, err
		}
		if file == name(from.log(), last) {
			err = copyLast(open[file], from, to, last)
		} else {
			err = copyFile(open[file], to, file)
		}
		if err != nil {
			return nil, fmt.Errorf("copying %s: %w", from.join(file), err)
		}
		_ = open[file].Close() // at once, since retention may be waiting for its space
		delete(open, file)
	}
	s, err := newSurvey(ctx, to)
	if err != nil {
		return nil, err
	}
	s.Damage = slices.DeleteFunc(s.Damage, func(d Damage) bool { return d.Derived })
	for _, number := range s.badIndexes {
		if err := errors.Join(to.FS.Remove(to.index().Path(number)), disk.SyncDir(to.FS, to.index().Dir)); err != nil {
			return nil, err
		}
	}
	if err := disk.WriteFile(to.FS, to.join(store.RestoredName)); err != nil {
		return nil, err
	}
	if err := to.FS.Remove(to.join(store.UnfinishedName)); err != nil {
		return nil, err
	}
	return &s.Report, disk.SyncDir(to.FS, to.Path)
}

// pins are open files, by their paths within a data directory. They stay readable when retention removes them.
type pins map[string]vfs.File

func (p pins) keepOnly(names map[string]bool) {
	for name, f := range p {
		if !names[name] {
			_ = f.Close() // it was only read
			delete(p, name)
		}
	}
}

// pin opens the files that made up a directory at one moment, and returns the last segment.
// A listing is not atomic, so it counts only if a second one, made with every file open, agrees.
func (p pins) pin(d Dir) (last uint64, err error) {
	var before map[string]bool
	for range pinAttempts {
		names, last, err := listFiles(d)
		if err != nil {
			return 0, err
		} else if maps.Equal(names, before) && len(p) == len(names) {
			return last, nil
		}
		p.keepOnly(names)
		for name := range names {
			if p[name] != nil {
				continue
			}
			if f, err := d.FS.Open(d.join(name)); err == nil {
				p[name] = f
			} else if !errors.Is(err, fs.ErrNotExist) {
				return 0, err
			}
		}
		before = names
	}
	return 0, fmt.Errorf("the files of %s kept changing; try again", d.Path)
}

func listFiles(d Dir) (names map[string]bool, last uint64, err error) {
	names = map[string]bool{}
	if d.has("identity") {
		names["identity"] = true
	}
	for _, series := range []disk.Series{d.index(), d.snapshots(), d.log()} {
		all, err := numbers(series)
		if err != nil {
			return nil, 0, err
		}
		for _, number := range all {
			if number != 0 { // that is a snapshot in the making
				names[name(series, number)] = true
			}
			if series.Suffix == d.log().Suffix && number&disk.Kept == 0 {
				last = number
			}
		}
	}
	return names, last, nil
}

func copyFile(f vfs.File, to Dir, name string) error {
	draft, b := disk.NewDraft(to.FS, to.join(name)), make([]byte, copyBytes)
	for {
		n, err := f.Read(b)
		if draft.Append(b[:n]); errors.Is(err, io.EOF) {
			return draft.Commit()
		} else if err != nil {
			draft.Discard()
			return err
		}
	}
}

// copyLast copies the whole frames of the segment being written, and starts another after it, so
// that later damage to the copy cannot pass for a torn write. A damaged one is copied as it is.
func copyLast(f vfs.File, from, to Dir, number uint64) error {
	return disk.ReadWhole(f, from.log().Path(number), func(b []byte) error {
		prefix, sound := commitlog.WrittenPrefix(b)
		if sound {
			b = b[:prefix.Bytes]
		}
		if err := disk.WriteFile(to.FS, to.log().Path(number), slices.Collect(slices.Chunk(b, copyBytes))...); err != nil || !sound || prefix.Next == number {
			return err
		}
		return commitlog.StartSegment(to.log(), prefix.Next, prefix.Term)
	})
}
