package index

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/apogee/apogee/internal/commitlog"
	"github.com/apogee/apogee/internal/disk"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/record"
)

const (
	suffix           = ".index"
	progressInterval = 2 * time.Second
)

// removeStrays removes the index files of what a kept file has replaced. One beyond the last
// complete segment shows that the log has lost its end.
func (x *Index) removeStrays(numbers, segments []uint64) error {
	known := slices.Sorted(slices.Values(segments))
	for _, number := range numbers {
		if number&disk.Kept == 0 && (len(segments) == 0 || number >= segments[len(segments)-1]) {
			return &disk.DamageError{Path: x.log.Path(number), Reason: "the log ends here or before, so its last segments are missing; put them back"}
		}
		if _, ok := slices.BinarySearch(known, number); !ok {
			if number >= x.log.FirstIndex() && number&disk.Kept == 0 {
				return &disk.DamageError{Path: x.log.Path(number), Reason: "the file is missing; put it back"}
			}
			if err := x.files.FS.Remove(x.files.Path(number)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (x *Index) buildMissing(numbers []uint64) error {
	var missing []int
	for i, f := range x.sealed {
		if _, ok := slices.BinarySearch(numbers, f.segment); !ok {
			missing = append(missing, i)
		}
	}
	var reported time.Time
	for done, i := range missing {
		if len(missing) > 1 && time.Since(reported) > progressInterval { // one is usual after a crash
			x.logger.Info("rebuilding the index from the log", "done", done, "files", len(missing))
			reported = time.Now()
		}
		if err := x.build(x.sealed[i], fileBefore(x.sealed, i), nil); err != nil {
			return err
		}
	}
	return nil
}

// mending runs read, and if the file is damaged or missing, builds it anew and runs read again.
func (x *Index) mending(f *file, read func() error) error {
	seen := f.header.Load()
	err := func() error {
		f.mu.RLock()
		defer f.mu.RUnlock()
		return read()
	}()
	if err == nil || !disk.IsDamage(err) && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.header.Load() != seen && read() == nil { // another reader was first
		return nil
	}
	files := x.sealedFiles()
	at := slices.Index(files, f)
	if at < 0 {
		return err
	}
	x.logger.Warn("rebuilding an index file from the log", "reason", err)
	if err := x.build(f, fileBefore(files, at), nil); err != nil {
		return err
	}
	return read()
}

// build writes f from its file of the log.
func (x *Index) build(f, previous *file, gone func(message.QueueID, int64) bool) error {
	r, err := x.scan(f.segment, previous)
	defer r.release()
	if err != nil {
		return err
	}
	return x.writeFile(f, r, previous, gone)
}

func (x *Index) scan(segment uint64, previous *file) (*run, error) {
	r, kept := newRun(segment, record.FirstLogOffset), segment&disk.Kept != 0
	if previous != nil {
		h, err := x.headerOf(previous)
		if err != nil {
			return r, err
		}
		r.header.FirstLogOffset, r.header.MarkBase = h.NextLogOffset, h.NextLogOffset
	}
	next := r.header.FirstLogOffset
	add := func(rec record.Record, at uint32, mark bool) error {
		if rec.LogOffset() < next || rec.LogOffset() > next && !kept {
			return outOfSequence(rec, next)
		}
		if next = rec.LogOffset() + 1; len(r.marks) == 0 {
			r.header.MarkBase = rec.LogOffset()
		}
		if mark || kept {
			r.addMark(rec.LogOffset(), at)
		}
		return r.addRecord(rec, at)
	}
	covered, err := x.log.Scan(segment, func(at uint32, data []byte) (err error) {
		for count := 0; len(data) > 0; count++ {
			var rec record.Record
			if rec, data, err = record.Cut(data); err == nil {
				err = add(rec, at, count%markInterval == 0)
			}
			if err != nil {
				return fmt.Errorf("byte %d of %s: %w", at, x.log.Path(segment), err)
			}
			at += uint32(len(rec))
		}
		return nil
	})
	if err == nil && kept && covered.FirstLogOffset != r.header.FirstLogOffset {
		err = x.missingBefore(segment)
	}
	r.header.LastEntry, r.header.NextLogOffset = covered.Next-1, max(next, covered.NextLogOffset)
	return r, err
}

// addRecord is Index.addRecord for a run that nobody reads yet.
func (r *run) addRecord(rec record.Record, at uint32) error {
	var m message.Stored
	switch {
	case rec.ChangesRows():
		return nil
	case rec.Kind() == record.DropQueues:
		topic, err := rec.DroppedTopic()
		r.dropped[topic] = true
		return err
	case rec.Kind() != record.Message:
		return unknownKind(rec)
	}
	if err := rec.Message(&m); err != nil {
		return err
	}
	return r.addMessage(r.partOf(&m), &m, at, len(rec))
}

// Replace indexes a kept file, and puts it in the place of count files from the given ordinal on.
// Readers may still be using those, so it leaves them for Remove.
func (x *Index) Replace(ordinal, count int, kept uint64) error {
	x.writing.Lock()
	defer x.writing.Unlock()
	f, files := &file{segment: kept}, x.sealedFiles()
	err := x.build(f, fileBefore(files, ordinal), func(q message.QueueID, end int64) bool {
		first, ever := x.Bounds(q)
		return ever == 0 || end <= first
	})
	if err == nil {
		x.mu.Lock()
		defer x.mu.Unlock()
		x.sealed = slices.Concat(files[:ordinal], []*file{f}, files[ordinal+count:])
	}
	return err
}

// Remove deletes index files that have been replaced, and that nobody is reading.
func (x *Index) Remove(segments []uint64) (err error) {
	for _, segment := range segments {
		x.views.Forget(segment)
		if failure := x.files.FS.Remove(x.files.Path(segment)); !errors.Is(failure, fs.ErrNotExist) {
			err = errors.Join(err, failure)
		}
	}
	return err
}

// Discard deletes, from an index that is not open, the files that cover entries after the given one.
func Discard(fs vfs.FS, dir string, log *commitlog.Log, after uint64) error {
	x := &Index{files: disk.Series{FS: fs, Dir: dir, Suffix: suffix}}
	x.views = disk.NewViews(x.files, 0)
	for _, e := range log.Extents() {
		if e.Next > after+1 {
			if err := x.Remove([]uint64{e.Number}); err != nil {
				return err
			}
		}
	}
	return disk.SyncDir(fs, dir)
}
