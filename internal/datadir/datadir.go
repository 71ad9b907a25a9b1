// Package datadir checks, repairs and copies a data directory from outside the broker.
//
// Start reading at [Check], which surveys the directory and changes nothing. [Repair] makes new
// files from that survey beside the old ones, and only then swaps them in, by a plan that is on
// disk. [Backup] takes no lock, and relies on the log's files being only appended to or replaced.
package datadir

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/apogee/apogee/internal/disk"
	"github.com/apogee/apogee/internal/store"
)

// A Dir is a data directory.
type Dir struct {
	FS   vfs.FS
	Path string
	// Progress, if set, is told before each file how far a step has got.
	Progress func(step string, done, files int)
}

// A Report is what a check found, and what a repair did about it.
type Report struct {
	Files    int   `json:"files"`    // of the log
	Messages int64 `json:"messages"` // intact ones, expired or not
	// Shared says that it is one copy of a cluster's data. A repair makes it a broker of its own.
	Shared bool `json:"shared,omitempty"`

	Damage   []Damage `json:"damage"`
	TornTail *Damage  `json:"tornTail,omitempty"` // never acknowledged, so no damage
	// LostRecords are log offsets whose records cannot be read.
	LostRecords []Span `json:"lostRecords,omitempty"`

	Repaired     bool     `json:"repaired"`
	Originals    string   `json:"originals,omitempty"` // the directory that the damaged files were moved to
	LostMessages []Loss   `json:"lostMessages,omitempty"`
	LostRows     bool     `json:"lostRows,omitempty"` // changes to topics, groups, offsets or timers may be among the losses
	Adopted      []string `json:"adopted,omitempty"`  // topics made for messages whose own is lost
}

// Damage is a place that no longer holds what was written.
type Damage struct {
	File    string `json:"file"`
	Offset  int64  `json:"offset"`
	Reason  string `json:"reason"`
	Derived bool   `json:"derived,omitempty"` // the log can rebuild it
}

// A Span is the offsets from First to Last. Last is -1 if nothing tells where it ends.
type Span struct {
	First int64 `json:"first"`
	Last  int64 `json:"last"`
}

// A Loss is messages of a topic that a repair could not save.
type Loss struct {
	Topic string `json:"topic"`
	// Kind is "queued", with a queue and its offsets, or "timer" or "transaction" for a message that
	// was still held, with its log offset.
	Kind      string `json:"kind"`
	Queue     int    `json:"queue"`
	Offsets   *Span  `json:"offsets,omitempty"`
	LogOffset int64  `json:"logOffset,omitempty"`
}

func (d Dir) join(names ...string) string {
	return d.FS.PathJoin(append([]string{d.Path}, names...)...)
}

func (d Dir) under(name string) Dir { return Dir{d.FS, d.join(name), d.Progress} }

func (d Dir) log() disk.Series { return disk.Series{FS: d.FS, Dir: d.join("log"), Suffix: ".log"} }

func (d Dir) snapshots() disk.Series {
	return disk.Series{FS: d.FS, Dir: d.join("log"), Suffix: ".rows"}
}

func (d Dir) index() disk.Series {
	return disk.Series{FS: d.FS, Dir: d.join("index"), Suffix: ".index"}
}

func (d Dir) has(name string) bool {
	_, err := d.FS.Stat(d.join(name))
	return !errors.Is(err, fs.ErrNotExist)
}

// step is called before each file of a long job, and fails if that has been interrupted.
func (d Dir) step(ctx context.Context, name string, done, files int) error {
	if d.Progress != nil {
		d.Progress(name, done, files)
	}
	if ctx.Err() != nil {
		return fmt.Errorf("interrupted while %s: %w; run the command again", name, ctx.Err())
	}
	return nil
}

// MustExist refuses what is no data directory.
func (d Dir) MustExist() error {
	if !d.has("log") && !d.has("identity") && !d.has(store.UnfinishedName) {
		return fmt.Errorf("%s is not a data directory: it has no log; give --data-dir as it is given to serve", d.Path)
	}
	return nil
}

func (d Dir) lock() (io.Closer, error) {
	if err := d.MustExist(); err != nil {
		return nil, err
	}
	return store.Lock(d.FS, d.Path)
}

// numbers lists a series, whose directory may be missing.
func numbers(s disk.Series) ([]uint64, error) {
	found, _, err := s.List()
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return found, err
}

// Groups returns the directory, and those within it of a node's other broker groups.
func (d Dir) Groups() []Dir {
	dirs := []Dir{d}
	names, _ := d.FS.List(d.join(store.GroupsName)) // most have none
	for _, name := range slices.Sorted(slices.Values(names)) {
		dirs = append(dirs, d.under(d.FS.PathJoin(store.GroupsName, name)))
	}
	return dirs
}
