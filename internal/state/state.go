// Package state keeps the rows that the log's Put and Delete records add up to, in Pebble.
//
// Pebble's own log is off, since the commit log is that. Each batch carries the index of the
// last entry applied, so whatever survives a crash says where replay must start.
package state

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"os"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/apogee/apogee/internal/disk"
)

const (
	memTableBytes = 4 << 20
	cacheBytes    = 4 << 20
)

// The checkpoint's own keys. No row's key starts with a zero.
var (
	appliedKey = []byte("\x00applied")
	membersKey = []byte("\x00members")
)

// ErrDamaged means that the rows cannot be read. They are derived, so nothing is lost.
var ErrDamaged = errors.New("the derived rows are damaged, and the next start rebuilds them from the log")

// damagedMark is a file that tells the next start so.
const damagedMark = "damaged"

// A DB is the rows. One goroutine changes them; any may read.
type DB struct {
	db    *pebble.DB
	batch *pebble.Batch
	fs    *failSafe
}

// Open opens the rows in dir, or starts with none.
func Open(fs vfs.FS, dir string, log *slog.Logger) (*DB, error) {
	if _, err := fs.Stat(fs.PathJoin(dir, damagedMark)); err == nil {
		return nil, fmt.Errorf("%s: %w", dir, ErrDamaged)
	}
	if err := disk.MakeDir(fs, dir); err != nil {
		return nil, err
	}
	s := &DB{fs: newFailSafe(fs, dir)}
	var err error
	s.db, err = pebble.Open(dir, options(s.fs, log))
	if err != nil {
		return nil, s.explain(err)
	} else if failure := s.fs.err(); failure != nil {
		return nil, errors.Join(failure, s.db.Close())
	}
	s.batch = s.db.NewBatch()
	return s, nil
}

func options(fs vfs.FS, log *slog.Logger) *pebble.Options {
	return &pebble.Options{
		FS: fs, Logger: logger{log}, DisableWAL: true,
		// By default damage is fatal. The read that meets it returns an error, which is enough.
		EventListener: &pebble.EventListener{DataCorruption: func(pebble.DataCorruptionInfo) {}},
		MemTableSize:  memTableBytes, CacheSize: cacheBytes,
		FormatMajorVersion: pebble.FormatValueSeparation, // fixed, so that no upgrade is a surprise
	}
}

func (s *DB) explain(err error) error {
	if err == nil {
		return nil
	} else if failure := s.fs.err(); failure != nil {
		return failure
	}
	if disk.IsFull(err) || errors.Is(err, os.ErrPermission) || outOfFiles(err) {
		return fmt.Errorf("%s: %w", s.fs.dir, err)
	}
	// Pebble has many ways to say so, and taking another failure for damage costs only time.
	if mark, err := s.fs.FS.Create(s.fs.PathJoin(s.fs.dir, damagedMark), vfs.WriteCategoryUnspecified); err == nil {
		_ = mark.Close()
	}
	return fmt.Errorf("%s: %w: %w", s.fs.dir, ErrDamaged, err)
}

// Checkpoint returns the last entry that the rows reflect, and the membership as of then.
func (s *DB) Checkpoint() (applied uint64, members []byte, err error) {
	value, err := s.Get(appliedKey)
	if len(value) != 8 {
		return 0, nil, err
	}
	members, err = s.Get(membersKey)
	return binary.LittleEndian.Uint64(value), members, err
}

// Get returns a copy of a row's value, or nil if there is no such row.
func (s *DB) Get(key []byte) ([]byte, error) {
	value, closer, err := s.db.Get(key)
	if errors.Is(err, pebble.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, s.explain(err)
	}
	return append([]byte{}, value...), closer.Close()
}

// Scan visits in order the rows whose keys start with prefix and are not below from, until
// visit returns false. The slices are valid only during the visit.
func (s *DB) Scan(prefix, from []byte, visit func(key, value []byte) bool) error {
	it, err := s.db.NewIter(&pebble.IterOptions{LowerBound: prefix, UpperBound: successor(prefix)})
	if err != nil {
		return s.explain(err)
	}
	for more := it.SeekGE(from); more; more = it.Next() {
		value, err := it.ValueAndErr()
		if value == nil {
			value = []byte{}
		}
		if err != nil || !visit(it.Key(), value) {
			break
		}
	}
	return s.explain(it.Close())
}

// Dump visits every row, and the membership, as they stood after the entry returned.
func (s *DB) Dump(visit func(key, value []byte) bool) (applied uint64, err error) {
	err = s.Scan(nil, nil, func(key, value []byte) bool {
		if bytes.Equal(key, appliedKey) && len(value) == 8 {
			applied = binary.LittleEndian.Uint64(value)
			return true
		}
		return visit(key, value)
	})
	return applied, err
}

// successor returns the least key above all that start with prefix, or nil if there is none.
func successor(prefix []byte) []byte {
	for end := len(prefix); end > 0; end-- {
		if prefix[end-1] != 0xFF {
			return append(bytes.Clone(prefix[:end-1]), prefix[end-1]+1)
		}
	}
	return nil
}

// Stage adds a change to the next Commit. A nil value deletes.
func (s *DB) Stage(key, value []byte) {
	// A batch without an index cannot fail.
	if value == nil {
		_ = s.batch.Delete(key, nil)
	} else {
		_ = s.batch.Set(key, value, nil)
	}
}

// StageDeleteRange adds to the next Commit the deletion of the rows from one key up to another.
func (s *DB) StageDeleteRange(from, until []byte) { _ = s.batch.DeleteRange(from, until, nil) }

// StageMembers adds the group's membership to the next Commit.
func (s *DB) StageMembers(members []byte) { s.Stage(membersKey, members) }

// StagedBytes returns the size of the next Commit.
func (s *DB) StagedBytes() int { return s.batch.Len() }

// Commit shows readers the staged changes, as the state after an entry. It does not sync.
func (s *DB) Commit(applied uint64) error {
	s.Stage(appliedKey, binary.LittleEndian.AppendUint64(nil, applied))
	err := errors.Join(s.batch.Commit(pebble.NoSync), s.batch.Close())
	s.batch = s.db.NewBatch()
	return cmp.Or(s.fs.err(), s.explain(err))
}

// Flush starts making all that is committed durable. The channel closes when it is, or has
// failed, which Commit and Close then report.
func (s *DB) Flush() (<-chan struct{}, error) {
	done, err := s.db.AsyncFlush()
	return done, s.explain(err)
}

// Close drops whatever has not been flushed.
func (s *DB) Close() error { return errors.Join(s.batch.Close(), s.db.Close(), s.fs.err()) }

type logger struct{ *slog.Logger }

func (logger) Infof(string, ...any) {}

func (l logger) Errorf(format string, args ...any) {
	l.Error("state store", "error", fmt.Sprintf(format, args...))
}

// Fatalf must not return.
func (logger) Fatalf(format string, args ...any) { panic(fmt.Sprintf("state store: "+format, args...)) }
