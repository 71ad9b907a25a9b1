package state

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// IsMembers reports whether a key that [DB.Dump] shows is that of the membership.
func IsMembers(key []byte) bool { return bytes.Equal(key, membersKey) }

// Inspect is [DB.Dump] for rows that are not open, and changes no file. The caller holds the data
// directory's lock. Where there are no rows, applied is 0.
func Inspect(fs vfs.FS, dir string, visit func(key, value []byte) bool) (applied uint64, err error) {
	if _, err := fs.Stat(dir); errors.Is(err, os.ErrNotExist) {
		return 0, nil
	} else if _, err := fs.Stat(fs.PathJoin(dir, damagedMark)); err == nil {
		return 0, fmt.Errorf("%s: %w", dir, ErrDamaged)
	}
	s, o := &DB{fs: newFailSafe(untouched{fs}, dir)}, options(untouched{fs}, slog.New(slog.DiscardHandler))
	o.ReadOnly = true
	if s.db, err = pebble.Open(dir, o); errors.Is(err, pebble.ErrDBDoesNotExist) {
		return 0, nil
	} else if err != nil {
		return 0, s.explain(err)
	}
	defer func() { _ = s.db.Close() }() // it was only read
	return s.Dump(visit)
}

// untouched makes neither Pebble's lock file nor the mark of damage.
type untouched struct{ vfs.FS }

func (untouched) Lock(string) (io.Closer, error) { return io.NopCloser(nil), nil }

func (untouched) Create(string, vfs.DiskWriteCategory) (vfs.File, error) {
	return nil, errors.ErrUnsupported
}
