package state

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/apogee/apogee/internal/disk"
)

// A failSafe is the file system as Pebble is shown it.
//
// Pebble cannot report a failed write. For its manifest it panics, while opening it leaks a
// goroutine, and a table it tries again for ever, while commits wait. So after the first failure the
// disk is left as a power cut would leave it, and Pebble goes on in memory until the store, told by
// its next commit, has closed it.
type failSafe struct {
	vfs.FS
	dir     string
	memory  *vfs.MemFS // has files by their base names
	failure atomic.Pointer[error]
}

func newFailSafe(fs vfs.FS, dir string) *failSafe {
	return &failSafe{FS: fs, dir: dir, memory: vfs.NewMem()}
}

// err returns the first failure.
func (fs *failSafe) err() error {
	if failure := fs.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

func (fs *failSafe) note(err error) error {
	if err != nil {
		fs.failure.CompareAndSwap(nil, new(fmt.Errorf("cannot write to %s: %w; nothing is lost, so check the disk and start again", fs.dir, err)))
	}
	return err
}

func (fs *failSafe) Create(path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	name := fs.PathBase(path)
	vital := !strings.HasSuffix(name, ".sst")
	// Pebble syncs a new manifest's name only along with the marker that points at it, so a power cut
	// could keep the marker alone, and the rows would not open.
	if strings.HasPrefix(name, "marker.") && fs.err() == nil {
		_ = fs.note(disk.SyncDir(fs.FS, fs.dir))
	}
	if fs.err() == nil {
		f, err := fs.FS.Create(path, category)
		if err == nil {
			return &safeFile{f, fs, vital}, nil
		} else if outOfFiles(err) && !vital { // which passes
			return nil, err
		}
		_ = fs.note(err)
	}
	return fs.memory.Create(name, category)
}

func outOfFiles(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}

func (fs *failSafe) OpenDir(path string) (vfs.File, error) {
	f, err := fs.FS.OpenDir(path)
	if err != nil {
		return nil, err
	}
	return &safeFile{f, fs, true}, nil
}

func (fs *failSafe) Open(path string, options ...vfs.OpenOption) (vfs.File, error) {
	if f, err := fs.memory.Open(fs.PathBase(path)); err == nil {
		return f, nil
	}
	return fs.FS.Open(path, options...)
}

// Remove spares what the manifest on disk may still name.
func (fs *failSafe) Remove(path string) error {
	if fs.err() != nil {
		return nil
	}
	return fs.FS.Remove(path)
}

func (fs *failSafe) Rename(from, to string) error {
	if fs.err() == nil {
		_ = fs.note(fs.FS.Rename(from, to))
	}
	return nil
}

func (fs *failSafe) Unwrap() vfs.FS { return fs.FS }

// A safeFile that is vital, as all but tables are, never shows Pebble a failure. Pebble does not
// read those back while it is open.
type safeFile struct {
	vfs.File
	fs    *failSafe
	vital bool
}

func (f *safeFile) change(do func() error) error {
	if !f.vital {
		return f.fs.note(do())
	} else if f.fs.err() == nil {
		_ = f.fs.note(do())
	}
	return nil
}

func (f *safeFile) Write(b []byte) (int, error) {
	if err := f.change(func() error { _, err := f.File.Write(b); return err }); err != nil {
		return 0, err
	}
	return len(b), nil
}

func (f *safeFile) Sync() error     { return f.change(f.File.Sync) }
func (f *safeFile) SyncData() error { return f.change(f.File.SyncData) }

func (f *safeFile) SyncTo(length int64) (full bool, err error) {
	err = f.change(func() (err error) { full, err = f.File.SyncTo(length); return err })
	return full, err
}
