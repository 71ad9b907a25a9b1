package memdisk

import (
	"io"
	"io/fs"
	"path"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// A node is a file or a directory: as programs see it, as the medium has it, and the changes
// that lie between.
type node struct {
	data, durableData []byte
	writes            []write

	names, durableNames names // nil in a file
	changes             []names

	retired int // writes or changes that a sync has dealt with
}

func newDir() *node { return &node{names: names{}, durableNames: names{}} }

// names are a directory's entries, or one atomic change to them, in which nil removes.
type names map[string]*node

func (ns names) apply(change names) {
	for name, n := range change {
		if ns[name] = n; n == nil {
			delete(ns, name)
		}
	}
}

type write struct {
	offset int64
	data   []byte
}

func (w write) end() int64 { return w.offset + int64(len(w.data)) }

func (w write) onto(data []byte) []byte {
	data = append(data, make([]byte, max(w.end()-int64(len(data)), 0))...)
	copy(data[w.offset:], w.data)
	return data
}

type file struct {
	disk     *Disk
	node     *node
	path     string
	position int64
}

func (f *file) Read(b []byte) (int, error) {
	n, err := f.ReadAt(b, f.position)
	if f.position += int64(n); n > 0 {
		err = nil
	}
	return n, err
}

func (f *file) ReadAt(b []byte, offset int64) (int, error) {
	f.disk.mu.Lock()
	defer f.disk.mu.Unlock()
	if n := copy(b, f.node.data[min(offset, int64(len(f.node.data))):]); n < len(b) {
		return n, io.EOF
	}
	return len(b), nil
}

func (f *file) Write(b []byte) (int, error) {
	n, err := f.WriteAt(b, f.position)
	f.position += int64(n)
	return n, err
}

// WriteAt writes the first half if it fails, as when space runs out.
func (f *file) WriteAt(b []byte, offset int64) (int, error) {
	err := f.disk.before(Op{Write, f.path})
	if err != nil {
		b = b[:len(b)/2]
	}
	f.disk.mu.Lock()
	defer f.disk.mu.Unlock()
	w := write{offset, slices.Clone(b)}
	f.node.data, f.node.writes = w.onto(f.node.data), append(f.node.writes, w)
	return len(b), err
}

// Sync covers only what was done before the call. If it fails for a file, it behaves as Linux
// does: the writes can still be read, but no later sync will try them again.
func (f *file) Sync() error {
	n, kind := f.node, Sync
	f.disk.mu.Lock()
	until := n.retired + len(n.writes) + len(n.changes)
	if n.names != nil {
		kind = SyncDir
	}
	f.disk.mu.Unlock()

	err := f.disk.before(Op{Kind: kind, Path: f.path})
	f.disk.mu.Lock()
	defer f.disk.mu.Unlock()
	count := max(until-n.retired, 0)
	switch {
	case kind == SyncDir && err != nil:
		return err
	case kind == SyncDir:
		for _, change := range n.changes[:count] {
			n.durableNames.apply(change)
		}
		n.changes = n.changes[count:]
	case err != nil:
		n.durableData, n.writes = loss{f.disk.random, 0.5}.tear(n.durableData, n.writes[:count]), n.writes[count:]
	default:
		for _, w := range n.writes[:count] {
			n.durableData = w.onto(n.durableData)
		}
		n.writes = n.writes[count:]
	}
	n.retired += count
	return err
}

func (f *file) Stat() (vfs.FileInfo, error) {
	f.disk.mu.Lock()
	defer f.disk.mu.Unlock()
	return info{path.Base(f.path), int64(len(f.node.data)), f.node.names != nil}, nil
}

func (f *file) SyncData() error              { return f.Sync() }
func (*file) SyncTo(int64) (bool, error)     { return false, nil }
func (*file) Preallocate(int64, int64) error { return nil }
func (*file) Prefetch(int64, int64) error    { return nil }
func (*file) Fd() uintptr                    { return vfs.InvalidFd }
func (*file) Close() error                   { return nil }

type info struct {
	name string
	size int64
	dir  bool
}

func (i info) Name() string         { return i.name }
func (i info) Size() int64          { return i.size }
func (i info) IsDir() bool          { return i.dir }
func (info) ModTime() time.Time     { return time.Time{} }
func (info) Sys() any               { return nil }
func (info) DeviceID() vfs.DeviceID { return vfs.DeviceID{} }

func (i info) Mode() fs.FileMode {
	if i.dir {
		return fs.ModeDir | 0o700
	}
	return 0o600
}
