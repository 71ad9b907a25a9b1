// Package memdisk is a file system in memory that promises no more than POSIX does: bytes are
// durable once their file is synced, and names once their directory is. A power cut keeps any
// part of the rest. Start reading at [Disk.CutPower].
package memdisk

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const volumeBytes = 1 << 40

// A Kind is a way to change the disk.
type Kind string

// The kinds of operation.
const (
	Create  Kind = "create"
	Write   Kind = "write"
	Sync    Kind = "sync"
	SyncDir Kind = "syncdir"
	Rename  Kind = "rename"
	Remove  Kind = "remove"
)

// An Op is a change that is about to be made.
type Op struct {
	Kind Kind
	Path string
}

// A Disk is a [vfs.FS]. Its zero value is not ready for use.
type Disk struct {
	// Before, if set, is called ahead of each change. It may block, and its error fails the change.
	Before func(Op) error

	mu     sync.Mutex
	root   *node
	random *rand.Rand // tears what a failed sync leaves
}

// New returns an empty disk.
func New(seed uint64) *Disk { return &Disk{root: newDir(), random: rand.New(rand.NewPCG(seed, 0))} }

func (d *Disk) before(op Op) error {
	if d.Before != nil {
		if err := d.Before(op); err != nil {
			return &fs.PathError{Op: string(op.Kind), Path: op.Path, Err: err}
		}
	}
	return nil
}

func (d *Disk) find(name string) (*node, error) {
	n := d.root
	for part := range strings.SplitSeq(path.Clean(name), "/") {
		if part == "" || part == "." {
			continue
		}
		if n = n.names[part]; n == nil {
			return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist}
		}
	}
	return n, nil
}

// changeDir applies what edit returns to the directory that holds name.
func (d *Disk) changeDir(kind Kind, name string, edit func() (names, error)) error {
	if err := d.before(Op{Kind: kind, Path: name}); err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	dir, err := d.find(path.Dir(name))
	if err != nil {
		return err
	}
	change, err := edit()
	if err == nil {
		dir.names.apply(change)
		dir.changes = append(dir.changes, change)
	}
	return err
}

func (d *Disk) add(name string, n *node) error {
	return d.changeDir(Create, name, func() (names, error) { return names{path.Base(name): n}, nil })
}

// Create implements [vfs.FS].
func (d *Disk) Create(name string, _ vfs.DiskWriteCategory) (vfs.File, error) {
	n := new(node)
	if err := d.add(name, n); err != nil {
		return nil, err
	}
	return &file{disk: d, node: n, path: name}, nil
}

// Open implements [vfs.FS].
func (d *Disk) Open(name string, _ ...vfs.OpenOption) (vfs.File, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	n, err := d.find(name)
	if err != nil {
		return nil, err
	}
	return &file{disk: d, node: n, path: name}, nil
}

// OpenReadWrite implements [vfs.FS].
func (d *Disk) OpenReadWrite(name string, category vfs.DiskWriteCategory, _ ...vfs.OpenOption) (vfs.File, error) {
	if f, err := d.Open(name); err == nil {
		return f, nil
	}
	return d.Create(name, category)
}

// OpenDir implements [vfs.FS].
func (d *Disk) OpenDir(name string) (vfs.File, error) { return d.Open(name) }

// Remove implements [vfs.FS].
func (d *Disk) Remove(name string) error {
	return d.changeDir(Remove, name, func() (names, error) {
		_, err := d.find(name)
		return names{path.Base(name): nil}, err
	})
}

// RemoveAll implements [vfs.FS].
func (d *Disk) RemoveAll(name string) error {
	if err := d.Remove(name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Rename implements [vfs.FS].
func (d *Disk) Rename(from, to string) error {
	if path.Dir(from) != path.Dir(to) {
		return d.move(from, to)
	}
	return d.changeDir(Rename, from, func() (names, error) {
		n, err := d.find(from)
		return names{path.Base(from): nil, path.Base(to): n}, err
	})
}

// move is a rename between directories. To keep it atomic, it makes both durable at once.
func (d *Disk) move(from, to string) error {
	if err := d.before(Op{Kind: Rename, Path: from}); err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	n, err := d.find(from)
	if err != nil {
		return err
	}
	target, err := d.find(path.Dir(to))
	if err != nil {
		return err
	}
	source, _ := d.find(path.Dir(from)) // it holds n
	delete(source.names, path.Base(from))
	target.names[path.Base(to)] = n
	for _, dir := range []*node{source, target} {
		dir.durableNames, dir.retired, dir.changes = maps.Clone(dir.names), dir.retired+len(dir.changes), nil
	}
	return nil
}

// Link implements [vfs.FS].
func (d *Disk) Link(from, to string) error {
	return d.changeDir(Create, to, func() (names, error) {
		n, err := d.find(from)
		return names{path.Base(to): n}, err
	})
}

// MkdirAll implements [vfs.FS].
func (d *Disk) MkdirAll(dir string, mode fs.FileMode) error {
	if _, err := d.Stat(dir); err == nil {
		return nil
	}
	if err := d.MkdirAll(path.Dir(dir), mode); err != nil {
		return err
	}
	return d.add(dir, newDir())
}

// List implements [vfs.FS].
func (d *Disk) List(dir string) ([]string, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	n, err := d.find(dir)
	if err != nil {
		return nil, err
	}
	return slices.Sorted(maps.Keys(n.names)), nil
}

// Stat implements [vfs.FS].
func (d *Disk) Stat(name string) (vfs.FileInfo, error) {
	f, err := d.Open(name)
	if err != nil {
		return nil, err
	}
	return f.Stat()
}

// Lock implements [vfs.FS]. A disk has one process, so it always succeeds.
func (*Disk) Lock(string) (io.Closer, error) { return io.NopCloser(nil), nil }

// ReuseForWrite implements [vfs.FS]. Only Pebble's own log, which is off, would call it.
func (*Disk) ReuseForWrite(string, string, vfs.DiskWriteCategory) (vfs.File, error) {
	return nil, errors.ErrUnsupported
}

// GetDiskUsage implements [vfs.FS].
func (*Disk) GetDiskUsage(string) (vfs.DiskUsage, error) {
	return vfs.DiskUsage{AvailBytes: volumeBytes, TotalBytes: volumeBytes}, nil
}

// PathBase implements [vfs.FS].
func (*Disk) PathBase(name string) string { return path.Base(name) }

// PathJoin implements [vfs.FS].
func (*Disk) PathJoin(parts ...string) string { return path.Join(parts...) }

// PathDir implements [vfs.FS].
func (*Disk) PathDir(name string) string { return path.Dir(name) }

// Unwrap implements [vfs.FS].
func (*Disk) Unwrap() vfs.FS { return nil }
