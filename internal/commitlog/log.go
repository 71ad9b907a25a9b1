// Package commitlog stores Raft entries in segment files. It does not look inside them.
//
// One goroutine appends and reads entries. Sync, Views and what concerns whole files may be used
// from any other.
package commitlog

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/apogee/apogee/internal/disk"
	"github.com/apogee/apogee/internal/guard"
)

const (
	// MaxEntryBytes bounds the data of one entry.
	MaxEntryBytes = 64 << 20
	// DefaultSegmentBytes is the size past which a segment takes no more entries. It bounds
	// what a restart has to read again.
	DefaultSegmentBytes = 256 << 20

	maxSegmentEntries = 1 << 18

	// A sync that also has to record a file's new length takes up to twice as long. So small
	// entries go into space that was filled with zeros beforehand. For large ones, writing
	// twice would cost more than it saves. The entry that triggers a fill waits for it, so fills are small.
	smallEntryBytes = 64 << 10
	zeroAheadBytes  = 128 << 10
)

var zeros [zeroAheadBytes]byte

// An Entry is one entry of the Raft log. Indexes start at 1.
type Entry struct {
	Index, Term uint64
	Kind        uint8 // Raft's entry type
	Data        []byte
}

// A Place is a position in the log's files.
type Place struct {
	Segment uint64
	Offset  uint32
}

// Options say where a log is.
type Options struct {
	FS           vfs.FS
	Dir          string
	SegmentBytes int64 // at most DefaultSegmentBytes, which 0 stands for
}

// A Log is an open commit log.
type Log struct {
	// Views reads the bytes at a Place.
	Views *disk.Views

	files        disk.Series
	segmentBytes int64
	active       *segment
	older        []*segment // of the sealed segments last asked for, the latest first
	fileEnd      int64      // of the active file, zeros included
	rollWanted   bool
	scratch      []byte

	written, synced atomic.Uint64
	whole           atomic.Uint64 // the first entry after the last kept file

	filesMu  sync.Mutex
	segments []Extent // in log order; the last is being written
	lastKept uint64   // the highest number of any kept file

	syncMu  guard.Turn // held for the whole of a sync or a roll
	file    vfs.File
	syncErr error
}

// Open lists the log's segments. Call [Log.Recover] before using its entries.
func Open(o Options) (*Log, error) {
	l := &Log{syncMu: guard.NewTurn(), files: disk.Series{FS: o.FS, Dir: o.Dir, Suffix: ".log"}, segmentBytes: o.SegmentBytes}
	if l.segmentBytes == 0 {
		l.segmentBytes = DefaultSegmentBytes
	}
	l.Views = disk.NewViews(l.files, DefaultSegmentBytes+frameBytes+MaxEntryBytes)
	numbers, err := l.files.Open()
	if err != nil {
		return nil, err
	}
	var leftovers []uint64
	if l.segments, leftovers, err = Layout(l.files, numbers); err != nil {
		return nil, err
	}
	if l.lastKept = disk.Kept; len(numbers) > 0 {
		l.lastKept = max(l.lastKept, numbers[len(numbers)-1])
	}
	l.noteWhole()
	return l, l.Remove(leftovers)
}

// Segments returns the numbers of the log's files, oldest first. The last one is being written.
func (l *Log) Segments() (numbers []uint64) {
	l.filesMu.Lock()
	defer l.filesMu.Unlock()
	for _, e := range l.segments {
		numbers = append(numbers, e.Number)
	}
	return numbers
}

// Extents is Segments with the entries of each file.
func (l *Log) Extents() []Extent {
	l.filesMu.Lock()
	defer l.filesMu.Unlock()
	return slices.Clone(l.segments)
}

// FirstIndex returns the first entry from which on the log is whole.
func (l *Log) FirstIndex() uint64 { return l.whole.Load() }

// SegmentBytes returns the size past which a segment takes no more entries.
func (l *Log) SegmentBytes() int64 { return l.segmentBytes }

// LastIndex returns the index of the last entry, or 0.
func (l *Log) LastIndex() uint64 { return l.active.next() - 1 }

// ActiveBytes returns the size of the segment being written.
func (l *Log) ActiveBytes() int64 { return l.active.end }

// Append writes the next entry. It is durable once a later Sync has returned.
// After an error the log must be closed.
func (l *Log) Append(e Entry) error {
	if e.Index != l.active.next() || len(e.Data) > MaxEntryBytes {
		return fmt.Errorf("cannot append entry %d of %d bytes after entry %d", e.Index, len(e.Data), l.LastIndex())
	}
	if l.rollWanted || l.active.end >= l.segmentBytes || len(l.active.starts) >= maxSegmentEntries {
		if err := l.Roll(); err != nil {
			return err
		}
	}
	f := frame{
		dataCRC: disk.Checksum(0, e.Data), length: uint32(len(e.Data)),
		kind: e.Kind, index: e.Index, term: e.Term, synced: l.synced.Load(),
	}
	l.scratch = f.append(l.scratch[:0], l.active.Salt)
	if err := l.writeFrame(e.Data); err != nil {
		return err
	}
	l.active.add(&f)
	l.written.Store(e.Index)
	return nil
}

// writeFrame writes the header in l.scratch and the data.
func (l *Log) writeFrame(data []byte) error {
	start := l.active.end
	end := start + frameBytes + int64(len(data))
	if len(data) > smallEntryBytes {
		if err := l.writeAt(l.scratch, start); err != nil {
			return err
		}
		return l.writeAt(data, start+frameBytes)
	}
	if end > l.fileEnd {
		// Ending on a multiple lets the kernel cache the file in large pages.
		for target := min(end/zeroAheadBytes*zeroAheadBytes+zeroAheadBytes, l.segmentBytes); l.fileEnd < target; {
			if err := l.writeAt(zeros[:min(target-l.fileEnd, zeroAheadBytes)], l.fileEnd); err != nil {
				return err
			}
		}
	}
	l.scratch = append(l.scratch, data...)
	return l.writeAt(l.scratch, start)
}

func (l *Log) writeAt(b []byte, offset int64) error {
	_, err := l.file.WriteAt(b, offset)
	l.fileEnd = max(l.fileEnd, offset+int64(len(b)))
	return err
}

// Sync makes every entry that was appended before the call durable. A failure is final: the
// kernel may have dropped the pages, and would report success the next time.
func (l *Log) Sync() error {
	l.syncMu.Lock()
	defer l.syncMu.Unlock()
	return l.syncLocked()
}

func (l *Log) syncLocked() error {
	if written := l.written.Load(); l.syncErr == nil && written > l.synced.Load() {
		if err := l.file.SyncData(); err != nil {
			l.syncErr = fmt.Errorf("syncing the log in %s: %w", l.files.Dir, err)
		} else {
			l.synced.Store(written)
		}
	}
	return l.syncErr
}

// RollSoon asks that the given segment take no more entries, if it is still being written.
func (l *Log) RollSoon(segment uint64) { l.rollWanted = l.rollWanted || segment == l.active.First }

// Roll starts a new segment, unless the present one is empty. The old one is synced first, so
// only the last segment can ever be torn.
func (l *Log) Roll() error {
	if l.rollWanted = false; len(l.active.starts) == 0 {
		return nil
	}
	l.syncMu.Lock()
	defer l.syncMu.Unlock()
	if err := l.syncLocked(); err != nil {
		return err
	}
	old, oldFile := l.active, l.file
	if err := l.createSegment(old.next(), old.term(old.next()-1)); err != nil {
		return err
	}
	l.remember(old)
	return oldFile.Close()
}

// StartSegment adds an empty segment to a log that is not open.
func StartSegment(files disk.Series, first, prevTerm uint64) error {
	_, err := writeSegment(files, first, prevTerm)
	return err
}

func writeSegment(files disk.Series, first, prevTerm uint64) (*segment, error) {
	s := &segment{segmentHeader: segmentHeader{First: first, PrevTerm: prevTerm, Salt: rand.Uint32()}, end: segmentHeaderBytes}
	return s, disk.WriteFile(files.FS, files.Path(first), disk.EncodeHeader(segmentMagic, s.segmentHeader))
}

func (l *Log) createSegment(first, prevTerm uint64) error {
	s, err := writeSegment(l.files, first, prevTerm)
	if err != nil {
		return err
	}
	l.filesMu.Lock()
	if n := len(l.segments); n > 0 {
		l.segments[n-1].Next = first
	}
	l.segments = append(l.segments, Extent{Number: first, First: first})
	l.filesMu.Unlock()
	return l.activate(s, s.end)
}

func (l *Log) activate(s *segment, fileEnd int64) error {
	file, err := l.files.FS.OpenReadWrite(l.files.Path(s.First), vfs.WriteCategoryUnspecified)
	if err == nil {
		l.active, l.file, l.fileEnd = s, file, fileEnd
	}
	return err
}

// Close closes the files. It does not sync.
func (l *Log) Close() error {
	l.Views.Close()
	if l.file == nil {
		return nil
	}
	return errors.Join(l.file.Close(), l.syncErr)
}
