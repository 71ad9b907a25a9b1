package commitlog

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/apogee/apogee/internal/disk"
)

// The log's files cover its entries with no gap. Retention never just deletes a segment: it
// replaces a run of files with one kept file, which may be empty. So a lost file always shows.

// An Extent is one file of the log.
type Extent struct {
	Number      uint64
	First, Next uint64 // its entries; Next is 0 for the segment being written
}

// Kept reports whether the file is a bundle that retention made, rather than a segment.
func (e Extent) Kept() bool { return e.Number&disk.Kept != 0 }

// Layout puts the log's files, given by ascending number, in log order. Leftovers are those that
// a kept file has replaced, and a crash has spared.
func Layout(files disk.Series, numbers []uint64) (layout []Extent, leftovers []uint64, err error) {
	var kept []Extent                                 // by First
	for _, number := range slices.Backward(numbers) { // kept files first, the newest of them first
		e := Extent{Number: number, First: number, Next: number + 1}
		if e.Kept() {
			r, err := ReadBundle(files, nil, number, nil)
			if err != nil {
				return nil, nil, err
			}
			e.First, e.Next = r.First, r.Next
		}
		at, _ := slices.BinarySearchFunc(kept, e.First, func(k Extent, first uint64) int { return cmp.Compare(k.Next, first+1) })
		if at < len(kept) && kept[at].First < e.Next {
			leftovers = append(leftovers, number)
			continue
		}
		if layout = append(layout, e); e.Kept() {
			kept = slices.Insert(kept, at, e)
		}
	}
	slices.SortFunc(layout, func(a, b Extent) int { return cmp.Compare(a.First, b.First) })
	for i, e := range layout {
		next := uint64(0)
		if i+1 < len(layout) {
			next = layout[i+1].First
		}
		if i == 0 && e.First != 1 {
			err = missing(files, 1)
		} else if e.Kept() && e.Next != next {
			err = cmp.Or(err, missing(files, e.Next))
		} else {
			layout[i].Next = next
		}
	}
	return layout, leftovers, err
}

func missing(files disk.Series, entry uint64) error {
	return &disk.DamageError{Path: files.Dir, Reason: fmt.Sprintf("the file that starts with entry %d is missing; put it back", entry)}
}

func (l *Log) extent(wanted func(Extent) bool) (Extent, bool) {
	l.filesMu.Lock()
	defer l.filesMu.Unlock()
	if at := slices.IndexFunc(l.segments, wanted); at >= 0 {
		return l.segments[at], true
	}
	return Extent{}, false
}

func (l *Log) noteWhole() {
	whole := uint64(1)
	for _, e := range l.segments {
		if e.Kept() {
			whole = e.Next
		}
	}
	l.whole.Store(whole)
}

// FilesAfter counts the files that follow one of the log's.
func (l *Log) FilesAfter(number uint64) (n int) {
	l.filesMu.Lock()
	defer l.filesMu.Unlock()
	for n < len(l.segments) && l.segments[len(l.segments)-1-n].Number != number {
		n++
	}
	return n
}

// Dir returns the log's directory.
func (l *Log) Dir() string { return l.files.Dir }

// Path returns the path of one of the log's files.
func (l *Log) Path(number uint64) string { return l.files.Path(number) }

// Scan checks a complete file of the log and shows visit the data of its entries.
// The log offsets that it returns are set only for a kept file.
func (l *Log) Scan(number uint64, visit Visitor) (Range, error) {
	if number&disk.Kept != 0 {
		return ReadBundle(l.files, l.Views, number, visit)
	}
	e, ok := l.extent(func(e Extent) bool { return e.Number == number && e.Next != 0 })
	if !ok {
		return Range{}, fmt.Errorf("%s is not a complete segment of the log", l.files.Path(number))
	}
	s, _, err := l.openSegment(number)
	if err != nil {
		return Range{}, err
	}
	return Range{First: e.First, Next: e.Next}, l.Views.Read(number, func(v *disk.View) error {
		return walk(v, segmentHeaderBytes, s.Salt, e.First, e.Next, visit)
	})
}

// NewKept returns a number for a kept file that is about to be written.
func (l *Log) NewKept() uint64 {
	l.filesMu.Lock()
	defer l.filesMu.Unlock()
	l.lastKept++
	return l.lastKept
}

// Replace puts a kept file, which is on disk, in the place of those whose entries it covers.
func (l *Log) Replace(kept Extent) {
	l.filesMu.Lock()
	defer l.filesMu.Unlock()
	at := slices.IndexFunc(l.segments, func(e Extent) bool { return e.First == kept.First })
	count := slices.IndexFunc(l.segments[at:], func(e Extent) bool { return e.First == kept.Next })
	l.segments = slices.Replace(l.segments, at, at+count, kept)
	l.noteWhole()
}

// Remove deletes files that are no part of the log, and that nobody is reading.
func (l *Log) Remove(numbers []uint64) (err error) {
	for _, number := range numbers {
		l.Views.Forget(number)
		if failure := l.files.FS.Remove(l.files.Path(number)); !errors.Is(failure, fs.ErrNotExist) {
			err = errors.Join(err, failure)
		}
	}
	return err
}
