package commitlog

import (
	"fmt"
	"slices"

	"github.com/apogee/apogee/internal/disk"
)

// maxOlder is how many sealed segments' tables are kept: followers may be at different places.
const maxOlder = 4

// segmentOf returns the table of the segment that holds an entry. It reaches at least that far.
func (l *Log) segmentOf(index uint64) (s *segment, err error) {
	if l.active.has(index) {
		return l.active, nil
	} else if len(l.older) > 0 && l.older[0].has(index) {
		return l.older[0], nil
	}
	e, ok := l.extent(func(e Extent) bool { return !e.Kept() && e.First <= index && index < e.Next })
	if !ok {
		return nil, fmt.Errorf("%s has no entry %d; if a segment was removed, put it back", l.files.Dir, index)
	}
	if at := slices.IndexFunc(l.older, func(s *segment) bool { return s.First == e.First }); at >= 0 {
		s = l.older[at]
		l.older = slices.Delete(l.older, at, at+1)
	} else if s, _, err = l.openSegment(e.First); err != nil {
		return nil, err
	}
	l.remember(s)
	return s, l.extend(s, index)
}

func (l *Log) remember(s *segment) {
	l.older = slices.Insert(l.older[:min(len(l.older), maxOlder-1)], 0, s)
}

// extend adds entries to the table of a sealed segment until it has the given one.
func (l *Log) extend(s *segment, index uint64) error {
	return l.Views.Read(s.First, func(v *disk.View) error {
		for loaded := s.end; !s.has(index); {
			f, ok, err := readFrameHeader(v, s.end, s.Salt, s.next())
			if err != nil {
				return err
			} else if !ok {
				return v.Damage(s.end, fmt.Sprintf("entry %d is invalid, or the segment that starts with it is missing", s.next()))
			}
			if s.add(&f); s.end >= loaded && f.length < smallEntryBytes && index-f.index > 1 {
				v.Load(s.end, readAheadBytes)
				loaded = s.end + readAheadBytes
			}
		}
		return nil
	})
}

// ChangesAfter returns the entries after the given one that are not of Raft's plain type.
func (l *Log) ChangesAfter(index uint64) (changes []uint64, err error) {
	for _, e := range l.Extents() {
		s := l.active
		if e.Next != 0 {
			if e.Next <= index+1 {
				continue
			} else if s, err = l.segmentOf(e.Next - 1); err != nil {
				return nil, err
			}
		}
		from, _ := slices.BinarySearch(s.changes, index+1)
		changes = append(changes, s.changes[from:]...)
	}
	return changes, nil
}

// EndOf returns how many bytes of a segment hold the entries up to one, which is in it or just before.
func (l *Log) EndOf(segment, index uint64) (int64, error) {
	if index < segment {
		return segmentHeaderBytes, nil
	}
	s, err := l.segmentOf(index)
	if err != nil {
		return 0, err
	} else if s.has(index + 1) {
		return int64(s.starts[index+1-s.First]), nil
	}
	return s.end, nil
}

// Term returns the term of an entry, or 0 for index 0.
func (l *Log) Term(index uint64) (uint64, error) {
	switch index {
	case 0:
		return 0, nil
	case l.active.First - 1:
		return l.active.PrevTerm, nil
	case l.FirstIndex() - 1: // the entry is gone, but the next segment has its term
		s, _, err := l.openSegment(index + 1)
		if err != nil {
			return 0, err
		}
		return s.PrevTerm, nil
	}
	s, err := l.segmentOf(index)
	if err != nil {
		return 0, err
	}
	return s.term(index), nil
}

// PlaceOf returns where an entry's data starts.
func (l *Log) PlaceOf(index uint64) (Place, error) {
	s, err := l.segmentOf(index)
	if err != nil {
		return Place{}, err
	}
	return Place{s.First, s.starts[index-s.First] + frameBytes}, nil
}

// Read returns a checked copy of an entry.
func (l *Log) Read(index uint64) (e Entry, err error) {
	s, err := l.segmentOf(index)
	if err != nil {
		return e, err
	}
	err = l.Views.Read(s.First, func(v *disk.View) error {
		start := int64(s.starts[index-s.First])
		var data []byte
		f, ok, err := readFrameHeader(v, start, s.Salt, index)
		if ok {
			if !v.Cached(start + int64(f.length)) {
				v.Load(start, frameBytes+int(f.length))
			}
			data, ok, err = readFrameData(v, start, &f)
		}
		if err == nil && !ok {
			return v.Damage(start, fmt.Sprintf("entry %d fails its checksum", index))
		}
		e = Entry{Index: index, Term: f.term, Kind: f.kind, Data: slices.Clone(data)}
		return err
	})
	return e, err
}
