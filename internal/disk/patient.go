package disk

import (
	"errors"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Patient returns a file system that does not give up when the disk is full: it calls wait, and
// tries again for as long as that returns true. A failed sync is never tried again.
func Patient(fs vfs.FS, wait func() bool) vfs.FS { return patientFS{fs, wait} }

// IsFull reports whether err says that the disk or a quota is full.
func IsFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) || vfs.IsNoSpaceError(err) // Windows has codes of its own
}

type patientFS struct {
	vfs.FS
	wait func() bool
}

func persist[T any](wait func() bool, try func() (T, error)) (T, error) {
	for {
		if result, err := try(); err == nil || !IsFull(err) || !wait() {
			return result, err
		}
	}
}

func (fs patientFS) open(try func() (vfs.File, error)) (vfs.File, error) {
	f, err := persist(fs.wait, try)
	if err != nil {
		return nil, err
	}
	return patientFile{f, fs.wait}, nil
}

func (fs patientFS) Create(path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return fs.open(func() (vfs.File, error) { return fs.FS.Create(path, category) })
}

func (fs patientFS) OpenReadWrite(path string, category vfs.DiskWriteCategory, options ...vfs.OpenOption) (vfs.File, error) {
	return fs.open(func() (vfs.File, error) { return fs.FS.OpenReadWrite(path, category, options...) })
}

func (fs patientFS) Unwrap() vfs.FS { return fs.FS }

type patientFile struct {
	vfs.File
	wait func() bool
}

func (f patientFile) WriteAt(b []byte, offset int64) (int, error) {
	return persist(f.wait, func() (int, error) { return f.File.WriteAt(b, offset) })
}

func (f patientFile) Write(b []byte) (written int, err error) {
	return persist(f.wait, func() (int, error) {
		n, err := f.File.Write(b[written:])
		written += n
		return written, err
	})
}
