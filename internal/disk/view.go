package disk

import (
	"cmp"
	"container/list"
	"errors"
	"io"
	"runtime/debug"
	"sync"
	"unsafe"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// maxIdleViews keeps a long backlog within the kernel's limit on maps, and its page tables small.
const maxIdleViews = 512

// Views opens the files of a series for reading, and keeps those last used open.
type Views struct {
	series Series
	growTo int64

	mu   sync.Mutex
	open map[uint64]*View
	idle list.List // of *View, least recently used last
}

// NewViews returns the views of files that may grow to growTo bytes, or 0 if they never change.
func NewViews(series Series, growTo int64) *Views {
	return &Views{series: series, growTo: growTo, open: map[uint64]*View{}}
}

// A View reads one file: through a memory map where the file system has one.
type View struct {
	Path string

	content []byte   // the map, or a copy of a file that never changes
	mapped  bool     // content is a map
	file    vfs.File // if there is no content

	number uint64
	users  int
	idle   *list.Element
}

// Read calls f with a view of a file. The view's bytes are valid until f returns. A fault on
// one of its pages, from a truncated file or a failing disk, ends f and becomes the error.
func (vs *Views) Read(number uint64, f func(*View) error) (err error) {
	v, err := vs.acquire(number)
	if err != nil {
		return err
	}
	defer vs.release(v)
	return v.guard(f)
}

func (v *View) guard(f func(*View) error) (err error) {
	before := debug.SetPanicOnFault(true)
	defer func() {
		debug.SetPanicOnFault(before)
		if cause := recover(); cause != nil {
			err = v.fault(cause)
		}
	}()
	return f(v)
}

// fault explains a panic that came from touching v, and raises any other again.
func (v *View) fault(cause any) error {
	if fault, ok := cause.(interface{ Addr() uintptr }); ok && v.mapped {
		if offset := fault.Addr() - uintptr(unsafe.Pointer(&v.content[0])); offset < uintptr(len(v.content)) {
			return v.Damage(int64(offset), "the file ends early or the disk cannot read it")
		}
	}
	panic(cause)
}

// Damage returns an error about this file.
func (v *View) Damage(offset int64, reason string) error { return &DamageError{v.Path, offset, reason} }

// Mapped returns the file's memory map, or nil.
func (v *View) Mapped() []byte {
	if !v.mapped {
		return nil
	}
	return v.content
}

// Bytes returns n bytes of the file.
func (v *View) Bytes(offset int64, n int) ([]byte, error) {
	if v.file == nil {
		if offset+int64(n) <= int64(len(v.content)) {
			return v.content[offset:][:n:n], nil
		}
	} else {
		b := make([]byte, n)
		if read, err := v.file.ReadAt(b, offset); read == n {
			return b, nil
		} else if err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
	}
	return nil, v.Damage(offset, "the file ends early")
}

func (vs *Views) acquire(number uint64) (*View, error) {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	v := vs.open[number]
	if v == nil {
		v = &View{Path: vs.series.Path(number), number: number}
		if err := v.load(vs.series.FS, vs.growTo); err != nil {
			return nil, err
		}
		v.idle = vs.idle.PushFront(v)
		vs.open[number] = v
	}
	v.users++
	vs.idle.MoveToFront(v.idle)
	return v, nil
}

func (vs *Views) release(v *View) {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	if v.users--; v.users == 0 && vs.open[v.number] != v {
		v.unload()
	}
	vs.closeUnused(maxIdleViews)
}

func (vs *Views) closeUnused(keep int) {
	for e := vs.idle.Back(); e != nil && len(vs.open) > keep; {
		v, _ := e.Value.(*View)
		if e = e.Prev(); v.users == 0 {
			vs.idle.Remove(v.idle)
			delete(vs.open, v.number)
			v.unload()
		}
	}
}

// Evict advises that n bytes of a file, or with 0 all the rest, need not stay in the page cache.
// The offset is a multiple of the page size.
func (vs *Views) Evict(number uint64, offset, n int64) {
	_ = vs.Read(number, func(v *View) error { // it is only advice
		f, err := vs.series.FS.Open(v.Path)
		if err != nil {
			return err
		}
		v.evict(f, offset, cmp.Or(n, int64(len(v.content))-offset))
		return f.Close()
	})
}

// Forget says that a file has been replaced or is about to be removed. Its view closes with its last Read.
func (vs *Views) Forget(number uint64) {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	if v := vs.open[number]; v != nil {
		vs.idle.Remove(v.idle)
		if delete(vs.open, number); v.users == 0 {
			v.unload()
		}
	}
}

// Close closes every view. No Read may be running.
func (vs *Views) Close() {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	vs.closeUnused(0)
}

func (v *View) load(fs vfs.FS, growTo int64) error {
	f, err := fs.Open(v.Path)
	if err != nil {
		return err
	}
	if !canMap(f) && growTo > 0 {
		v.file = f
		return nil
	}
	defer func() { _ = f.Close() }()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	if size := max(info.Size(), growTo); canMap(f) && size > 0 {
		v.content, err = mapFile(f, size)
		v.mapped = true
	} else {
		v.content, err = io.ReadAll(f)
	}
	return err
}

// unload ignores errors: closing what was only read can lose nothing.
func (v *View) unload() {
	if v.mapped {
		unmap(v.content)
	} else if v.file != nil {
		_ = v.file.Close()
	}
}
