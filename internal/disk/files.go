// Package disk adds to Pebble's file system interface what the log and its indexes need:
// files that appear whole or not at all, checksums, and reading through memory maps.
package disk

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"slices"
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

// IsDamage reports whether err is or wraps a [DamageError].
func IsDamage(err error) bool {
	_, damaged := errors.AsType[*DamageError](err)
	return damaged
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
	n, err := io.ReadFull(f, b)
	if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
		return err
	}
	return DecodeHeader(b[:n], path, magic, fields)
}

// DecodeHeader is ReadHeader for a file whose content starts with b.
func DecodeHeader(b []byte, path, magic string, fields any) error {
	sumAt := HeaderSize(fields) - 4
	if len(b) < sumAt+4 {
		return &DamageError{path, 0, "the file is too short"}
	}
	// A checksum that fits this version shows that a higher one is only damage.
	asOurs := Checksum(Checksum(0, binary.LittleEndian.AppendUint32([]byte(magic), FormatVersion)), b[8:sumAt])
	if version := binary.LittleEndian.Uint32(b[4:]); string(b[:4]) == magic && version > FormatVersion && asOurs != binary.LittleEndian.Uint32(b[sumAt:]) {
		return fmt.Errorf("%s has format %d and this Apogee reads up to %d; run a newer release", path, version, FormatVersion)
	}
	if string(b[:4]) != magic || Checksum(0, b[:sumAt]) != binary.LittleEndian.Uint32(b[sumAt:]) {
		return &DamageError{path, 0, "the header fails its checksum"}
	}
	_, err := binary.Decode(b[8:sumAt], binary.LittleEndian, fields)
	return err
}

// draftSyncBytes keeps a large file's sync from holding up the log's.
const draftSyncBytes = 8 << 20

// A Draft is a file in the making. After a crash, the old or the new file is at its path, whole.
// Its methods keep the first error for Commit.
type Draft struct {
	fs       vfs.FS
	path     string
	file     vfs.File
	size     int64
	unsynced int
	err      error
}

// NewDraft starts a file. End it with Commit or Discard.
func NewDraft(fs vfs.FS, path string) *Draft {
	d := &Draft{fs: fs, path: path}
	d.file, d.err = fs.Create(path+tempSuffix, vfs.WriteCategoryUnspecified)
	return d
}

// Append adds to the file.
func (d *Draft) Append(b []byte) { d.WriteAt(b, d.size) }

// WriteAt changes the file.
func (d *Draft) WriteAt(b []byte, offset int64) {
	if d.err == nil && len(b) > 0 {
		_, d.err = d.file.WriteAt(b, offset)
		d.size, d.unsynced = max(d.size, offset+int64(len(b))), d.unsynced+len(b)
	}
	if d.err == nil && d.unsynced >= draftSyncBytes {
		d.err, d.unsynced = d.file.SyncData(), 0
	}
}

// Commit puts the file in place, durably.
func (d *Draft) Commit() error {
	if d.err == nil {
		d.err = d.file.Sync()
	}
	if d.err == nil {
		d.err, d.file = d.file.Close(), nil
	}
	if d.err == nil {
		d.err = d.fs.Rename(d.path+tempSuffix, d.path)
	}
	if d.err != nil {
		d.Discard()
		return d.err
	}
	return SyncDir(d.fs, d.fs.PathDir(d.path))
}

// Discard drops the file. What it fails to remove goes at the next start.
func (d *Draft) Discard() {
	if d.file != nil {
		_ = d.file.Close()
	}
	_ = d.fs.Remove(d.path + tempSuffix)
}

// WriteFile replaces the file at path with parts, as a [Draft] does.
func WriteFile(fs vfs.FS, path string, parts ...[]byte) error {
	d := NewDraft(fs, path)
	for _, part := range parts {
		d.Append(part)
	}
	return d.Commit()
}

// DirBytes returns the size of all files under dir, but for some of its entries. Those that vanish
// meanwhile count as nothing.
func DirBytes(fs vfs.FS, dir string, except ...string) (total int64) {
	names, _ := fs.List(dir)
	for _, name := range names {
		if slices.Contains(except, name) {
			continue
		}
		if info, err := fs.Stat(fs.PathJoin(dir, name)); err == nil && info.IsDir() {
			total += DirBytes(fs, fs.PathJoin(dir, name))
		} else if err == nil {
			total += info.Size()
		}
	}
	return total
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
