// Package index finds messages in the commit log: by queue offset, by key and by log offset.
//
// All of it is derived from the log. The index of the segment being written is a run in
// memory; when the segment is complete, the run is sealed into a file that never changes.
// A restart reads the last file's directory and builds any file that is missing; one that turns
// out to be damaged is built again when it is needed.
package index

import (
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/apogee/apogee/internal/commitlog"
	"github.com/apogee/apogee/internal/disk"
	"github.com/apogee/apogee/internal/guard"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/record"
)

// An Index is changed by one goroutine, through Add, Seal and Close. Any may read it.
type Index struct {
	files  disk.Series
	views  *disk.Views
	log    *commitlog.Log
	logger *slog.Logger

	// writing is held while a file is added or replaced, since each builds on the one before.
	writing guard.Turn

	through  uint64     // the last entry added
	sealDone chan error // nil unless a seal has yet to be waited for
	arrived  []message.QueueID
	rows     []record.Record

	mu      sync.RWMutex
	sealed  []*file // oldest first
	sealing *run    // on its way to a file, or nil
	active  *run    // nil until its segment's first entry
	queues  message.QueueMap[queue]
	next    int64 // log offset
	latest  int64 // store time
}

type queue struct {
	first, end int64
	part       *part  // of the run that last had a message of this queue
	lastEntry  uint64 // the entry that last added to it
}

// Open opens the index of a log, and builds the files that its complete segments lack, as far as
// they are known to be committed. The rest may yet be cut off.
func Open(fs vfs.FS, dir string, log *commitlog.Log, committed uint64, logger *slog.Logger) (*Index, error) {
	x := &Index{writing: guard.NewTurn(), files: disk.Series{FS: fs, Dir: dir, Suffix: suffix}, log: log, logger: logger, next: record.FirstLogOffset}
	x.views = disk.NewViews(x.files, 0)
	numbers, err := x.files.Open()
	if err != nil {
		return nil, err
	}
	extents := log.Extents()
	for _, e := range extents {
		if _, indexed := slices.BinarySearch(numbers, e.Number); e.Kept() || indexed && e.Next != 0 {
			committed = max(committed, e.Next-1)
		}
	}
	for _, e := range extents {
		if e.Next != 0 && e.Next-1 <= committed {
			x.sealed = append(x.sealed, &file{segment: e.Number})
		}
	}
	if err := x.removeStrays(numbers, log.Segments()); err != nil {
		return x, err
	}
	if err := x.buildMissing(numbers); err != nil || len(x.sealed) == 0 {
		return x, err
	}
	return x, x.readSection(x.sealed[len(x.sealed)-1], directorySection, func(h *fileHeader, b []byte) {
		for d := directory(b); len(d) > 0; d = d[slotBytes:] {
			x.queues.At(queueOfKey(d.key(0))).end = d.end(0)
		}
		x.through, x.next, x.latest = h.LastEntry, h.NextLogOffset, h.Latest
	})
}

// Through returns the last entry that the index covers.
func (x *Index) Through() uint64 { return x.through }

// Added is what an entry brought. Its slices are valid until the next Add.
type Added struct {
	Queues  []message.QueueID // those that grew
	Rows    []record.Record   // records that are not the index's concern
	Sealed  bool              // the entry began a segment, so the one before is being sealed
	Crowded bool              // the active run is as large as it should get
}

// Add indexes the next committed entry, whose data starts at place. Given an entry that the
// index already covers, it only picks out the rows.
func (x *Index) Add(entry uint64, place commitlog.Place, data []byte) (added Added, err error) {
	fresh := entry > x.through
	if added.Sealed = fresh && x.active != nil && x.active.segment != place.Segment; added.Sealed {
		if err := x.Seal(); err != nil {
			return added, err
		}
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	if fresh {
		if x.through = entry; x.active == nil {
			x.active = newRun(place.Segment, x.next)
		}
	}
	x.arrived, x.rows = x.arrived[:0], x.rows[:0]
	for count, at := 0, place.Offset; len(data) > 0; count++ {
		var r record.Record
		if r, data, err = record.Cut(data); err == nil && fresh {
			err = x.addRecord(r, at, count%markInterval == 0)
		}
		if err != nil {
			return added, fmt.Errorf("byte %d of log segment %d: %w", at, place.Segment, err)
		}
		if r.ChangesRows() {
			x.rows = append(x.rows, r)
		}
		at += uint32(len(r))
	}
	added.Queues, added.Rows, added.Crowded = x.arrived, x.rows, fresh && x.active.crowded()
	return added, nil
}

func (x *Index) addRecord(r record.Record, at uint32, mark bool) error {
	if r.LogOffset() != x.next {
		return outOfSequence(r, x.next)
	}
	if x.next++; mark {
		x.active.addMark(r.LogOffset(), at)
	}
	switch r.Kind() {
	case record.Message:
		return x.addMessage(r, at)
	case record.DropQueues:
		topic, err := r.DroppedTopic()
		x.queues.Drop(topic)
		x.active.dropped[topic] = true
		return err
	}
	if r.ChangesRows() {
		return nil
	}
	return unknownKind(r)
}

func unknownKind(r record.Record) error {
	return fmt.Errorf("this Apogee does not know records of kind %d; run a newer release", r.Kind())
}

func outOfSequence(r record.Record, next int64) error {
	return fmt.Errorf("found log offset %d where %d belongs", r.LogOffset(), next)
}

func (x *Index) addMessage(r record.Record, at uint32) error {
	var m message.Stored
	if err := r.Message(&m); err != nil {
		return err
	}
	q := x.queues.At(m.Queue)
	if m.QueueOffset < q.end && !m.Queue.IsHeld() { // it is higher where retention took what came before
		return outOfPlace(&m, q.end)
	}
	if q.part == nil || q.part.segment != x.active.segment {
		q.part = x.active.partOf(&m)
	}
	if err := x.active.addMessage(q.part, &m, at, len(r)); err != nil {
		return err
	}
	if q.end, x.latest = q.part.end, m.StoreTime; q.lastEntry != x.through {
		q.lastEntry = x.through
		x.arrived = append(x.arrived, m.Queue)
	}
	return nil
}

// Seal starts writing the active run to its file. The run's segment must be complete.
func (x *Index) Seal() error {
	if err := x.awaitSeal(); err != nil || x.active == nil {
		return err
	}
	x.mu.Lock()
	r := x.active
	r.header.LastEntry, r.header.NextLogOffset = x.through, x.next
	x.sealing, x.active = r, nil
	x.mu.Unlock()

	done := make(chan error, 1)
	x.sealDone = done
	go func() {
		x.writing.Lock()
		defer x.writing.Unlock()
		f, sealed := &file{segment: r.segment}, x.sealedFiles()
		err := x.writeFile(f, r, fileBefore(sealed, len(sealed)), nil)
		if err == nil {
			x.mu.Lock()
			x.sealed, x.sealing = append(slices.Clip(sealed), f), nil
			r.release()
			x.mu.Unlock()
		}
		done <- err
	}()
	return nil
}

func (x *Index) sealedFiles() []*file {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return x.sealed
}

func fileBefore(files []*file, i int) *file {
	if i == 0 {
		return nil
	}
	return files[i-1]
}

func (x *Index) awaitSeal() (err error) {
	if x.sealDone != nil {
		err, x.sealDone = <-x.sealDone, nil
	}
	return err
}

// Close waits for any seal. The active run is dropped.
func (x *Index) Close() error {
	defer x.views.Close()
	return x.awaitSeal()
}
