// Package disk adds to Pebble's file system interface what the log and its indexes need:
// files that appear whole or not at all, checksums, and reading through memory maps.
package disk

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// FormatVersion is the version of the on-disk format. Every file starts with it.
const FormatVersion = 1

const tempSuffix = ".tmp"

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Checksum continues a CRC-32C from seed.
func Checksum(seed uint32, b []byte) uint32 { return crc32.Update(seed, castagnoli, b) }

// A DamageError says where a file no longer holds what was written.
type DamageError struct {
	Path   string
	Offset int64
	Reason string
}

func (d *DamageError) Error() string {
	return fmt.Sprintf("%s is damaged at byte %d: %s", d.Path, d.Offset, d.Reason)
}

// A header starts every file. Its fields are little-endian, as is all that Apogee stores.
//
//	magic (4) | format version (4) | fields | CRC-32C of all before (4)

// HeaderSize returns the size of a header with these fields, a struct of fixed size.
func HeaderSize(fields any) int { return 12 + binary.Size(fields) }

// EncodeHeader returns the header of a new file.
func EncodeHeader(magic string, fields any) []byte {
	b := binary.LittleEndian.AppendUint32([]byte(magic), FormatVersion)
	b, err := binary.Append(b, binary.LittleEndian, fields)
	if err != nil {
		panic(err) // the struct is not of fixed size
	}
	return binary.LittleEndian.AppendUint32(b, Checksum(0, b))
}

// ReadHeader fills fields from the header of the file at path.
func ReadHeader(fs vfs.FS, path, magic string, fields any) error {
	f, err := fs.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	b := make([]byte, HeaderSize(fields))
	if _, err := io.ReadFull(f, b); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return &DamageError{path, 0, "the file is too short"}
	} else if err != nil {
		return err
	}
	version, sumAt := binary.LittleEndian.Uint32(b[4:]), len(b)-4
	if string(b[:4]) == magic && version > FormatVersion {
		return fmt.Errorf("%s has format %d and this Apogee reads up to %d; run a newer release", path, version, FormatVersion)
	}
	if string(b[:4]) != magic || Checksum(0, b[:sumAt]) != binary.LittleEndian.Uint32(b[sumAt:]) {
		return &DamageError{path, 0, "the header fails its checksum"}
	}
	_, err = binary.Decode(b[8:sumAt], binary.LittleEndian, fields)
	return err
}

// WriteFile replaces the file at path with parts. After a crash the old or the new file is
// there, whole; once it returns, the new one is.
func WriteFile(fs vfs.FS, path string, parts ...[]byte) error {
	f, err := fs.Create(path+tempSuffix, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	w := bufio.NewWriter(f)
	for _, part := range parts {
		_, _ = w.Write(part) // Flush reports it
	}
	if err = w.Flush(); err == nil {
		err = f.Sync()
	}
	if err = errors.Join(err, f.Close()); err != nil {
		return err
	}
	if err := fs.Rename(path+tempSuffix, path); err != nil {
		return err
	}
	return SyncDir(fs, fs.PathDir(path))
}

// SyncDir makes the names in dir durable.
func SyncDir(fs vfs.FS, dir string) error {
	d, err := fs.OpenDir(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}

// MakeDir creates dir and any missing parents, durably. Messages are private, so only the
// owner may enter them.
func MakeDir(fs vfs.FS, dir string) error {
	parent := fs.PathDir(dir)
	if parent == dir {
		return nil
	}
	if info, err := fs.Stat(dir); err == nil && info.IsDir() {
		// A crash may have left its name unsynced, but not in a parent that is closed to us.
		err = SyncDir(fs, parent)
		if errors.Is(err, os.ErrPermission) || errors.Is(err, syscall.EROFS) || errors.Is(err, syscall.EINVAL) {
			return nil
		}
		return err
	}
	if err := MakeDir(fs, parent); err != nil {
		return err
	}
	if err := fs.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return SyncDir(fs, parent)
}

// A Series is a directory of files that are named by number.
type Series struct {
	FS     vfs.FS
	Dir    string
	Suffix string
}

// Path returns the path of a file of the series.
func (s Series) Path(number uint64) string {
	return s.FS.PathJoin(s.Dir, fmt.Sprintf("%020d%s", number, s.Suffix))
}

// Open creates the directory if need be, removes what an interrupted WriteFile left, and
// returns the numbers of the files in order. A crash may have left a name unsynced, so it
// syncs them.
func (s Series) Open() ([]uint64, error) {
	if err := MakeDir(s.FS, s.Dir); err != nil {
		return nil, err
	}
	names, err := s.FS.List(s.Dir)
	if err != nil {
		return nil, err
	}
	var numbers []uint64
	for _, name := range names {
		if strings.HasSuffix(name, s.Suffix+tempSuffix) {
			if err := s.FS.Remove(s.FS.PathJoin(s.Dir, name)); err != nil {
				return nil, err
			}
		} else if digits, ok := strings.CutSuffix(name, s.Suffix); ok {
			if number, err := strconv.ParseUint(digits, 10, 64); err == nil {
				numbers = append(numbers, number)
			}
		}
	}
	slices.Sort(numbers)
	return numbers, SyncDir(s.FS, s.Dir)
}
