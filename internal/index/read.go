package index

import (
	"fmt"
	"iter"
	"slices"
	"sort"

	"github.com/apogee/apogee/internal/commitlog"
	"github.com/apogee/apogee/internal/disk"
	"github.com/apogee/apogee/internal/message"
)

// Bounds returns the offset of a queue's oldest message, and that which its next will have.
func (x *Index) Bounds(q message.QueueID) (first, end int64) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	state := x.queues.Get(q)
	return state.first, state.end
}

// End returns the offset that a queue's next message will have.
func (x *Index) End(q message.QueueID) int64 {
	_, end := x.Bounds(q)
	return end
}

// NextLogOffset returns the log offset that the next record will have.
func (x *Index) NextLogOffset() int64 {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return x.next
}

// LatestTime returns the store time of the last message, or 0.
func (x *Index) LatestTime() int64 {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return x.latest
}

// A Hit is a message of a queue.
type Hit struct {
	QueueOffset int64
	Position    uint32 // in the segment
}

// A Stretch is the result of examining part of a queue within one segment.
type Stretch struct {
	Segment uint64
	Recent  bool // the segment is among the last written
	Hits    []Hit
	Next    int64 // the first offset not examined
}

// Examine reads a queue's entries from an offset, and fills hits up to its capacity with those
// whose tag hash is in tags, or with any if tags is nil. It stops at until, and at a segment's end.
// tags is sorted.
func (x *Index) Examine(q message.QueueID, from, until int64, tags []uint32, hits []Hit) (Stretch, error) {
	s := Stretch{Hits: hits[:0], Next: from}
	examine := func(entries pairs, first int64) {
		for end := min(until, first+int64(entries.len())); s.Next < end && len(s.Hits) < cap(s.Hits); s.Next++ {
			i, wanted := int(s.Next-first), tags == nil
			if !wanted {
				_, wanted = slices.BinarySearch(tags, entries.value(i))
			}
			if wanted && entries.position(i) != 0 {
				s.Hits = append(s.Hits, Hit{s.Next, entries.position(i)})
			}
		}
	}
	x.mu.RLock()
	sealed, afterFiles := x.sealed, x.queues.Get(q).end
	inMemory := from >= afterFiles
	for _, r := range [...]*run{x.active, x.sealing} {
		if r == nil || inMemory {
			continue
		}
		if p := r.parts[q]; p != nil && p.first <= from {
			s.Segment, s.Recent, inMemory = r.segment, true, true
			examine(p.entries, p.first)
		} else if p != nil {
			afterFiles = p.first
		}
	}
	x.mu.RUnlock()
	if inMemory {
		return s, nil
	}
	f, own, err := x.fileOfOffset(sealed, q, from)
	switch {
	case err != nil:
	case f == nil: // retention or a repair has left a hole
		s.Next = min(afterFiles, until)
	case from < own.First:
		if err = x.checkFollows(sealed, slices.Index(sealed, f)); err == nil {
			s.Next = min(own.First, until)
		}
	default:
		s.Segment = f.segment
		err = x.readSection(f, entriesSection, func(_ *fileHeader, entries []byte) {
			s.Hits, s.Next = hits[:0], from
			examine(own.entries(entries), own.First)
		})
	}
	return s, err
}

// fileOfOffset returns the first file by whose end a queue had grown past an offset, or nil.
func (x *Index) fileOfOffset(files []*file, q message.QueueID, offset int64) (found *file, share Share, err error) {
	for len(files) > 0 {
		middle := len(files) / 2
		own, err := x.shareIn(files[middle], q)
		switch {
		case err != nil:
			return nil, own, err
		case offset >= own.End:
			files = files[middle+1:]
		case offset >= own.First:
			return files[middle], own, nil
		default:
			found, share, files = files[middle], own, files[:middle]
		}
	}
	return found, share, nil
}

// checkFollows makes sure that no file has gone missing before the given one.
func (x *Index) checkFollows(files []*file, i int) error {
	if i == 0 {
		return nil // the log checks its own start
	}
	before, err := x.headerOf(files[i-1])
	if err != nil {
		return err
	}
	h, err := x.headerOf(files[i])
	if err == nil && h.FirstLogOffset != before.NextLogOffset {
		err = x.missingBefore(h.Segment)
	}
	return err
}

func (x *Index) missingBefore(segment uint64) error {
	return &disk.DamageError{Path: x.log.Path(segment), Reason: "the file before it is missing; put it back"}
}

func (x *Index) shareIn(f *file, q message.QueueID) (own Share, err error) {
	err = x.readSection(f, directorySection, func(_ *fileHeader, d []byte) { own = directory(d).find(q) })
	return own, err
}

// FindKey visits, newest first, the messages that may have the key and may have been stored
// between two times, until visit returns false. Hashes collide, so the caller checks each.
func (x *Index) FindKey(topic message.TopicID, key []byte, since, until int64, visit func(commitlog.Place) bool) error {
	hash := keyHash(topic, key)
	var found []commitlog.Place
	collect := func(segment uint64, positions iter.Seq[uint32]) {
		for position := range positions {
			// A message may list a key twice.
			if place := (commitlog.Place{Segment: segment, Offset: position}); len(found) == 0 || found[len(found)-1] != place {
				found = append(found, place)
			}
		}
	}
	x.mu.RLock()
	sealed := x.sealed
	for _, r := range [...]*run{x.active, x.sealing} {
		if r != nil && r.header.overlaps(since, until) {
			collect(r.segment, r.sieve.find(r.keys.B, hash))
		}
	}
	x.mu.RUnlock()
	for older := len(sealed) - 1; ; older-- {
		for _, place := range found {
			if !visit(place) {
				return nil
			}
		}
		if found = found[:0]; older < 0 {
			return nil
		}
		h, err := x.headerOf(sealed[older])
		if err == nil && h.overlaps(since, until) {
			err = x.readSection(sealed[older], keysSection, func(_ *fileHeader, keys []byte) {
				collect(h.Segment, bucket(keys, bucketOf(hash)).find(hash))
			})
		}
		if err != nil {
			return err
		}
	}
}

func (h *fileHeader) overlaps(since, until int64) bool {
	return h.MinTime <= until && since <= h.MaxTime
}

func bucket(keys pairs, number uint32) pairs {
	start := func(number uint32) int {
		return pairBytes * sort.Search(keys.len(), func(i int) bool { return bucketOf(keys.value(i)) >= number })
	}
	return keys[start(number):start(number+1)]
}

// Near returns the place of the record with the given log offset, or of one shortly before it in
// the same entry. ok is false if the log has no such offset.
func (x *Index) Near(logOffset int64) (place commitlog.Place, ok bool, err error) {
	found := false // its file
	search := func(h *fileHeader, marks []byte) {
		relative, m := logOffset-h.MarkBase, pairs(marks)
		i := sort.Search(m.len(), func(i int) bool { return int64(m.value(i)) > relative }) - 1
		if found = true; i >= 0 && (h.Segment&disk.Kept == 0 || int64(m.value(i)) == relative) {
			place, ok = commitlog.Place{Segment: h.Segment, Offset: m.position(i)}, true
		}
	}
	x.mu.RLock()
	files, exists := x.sealed, 0 < logOffset && logOffset < x.next
	for _, r := range [...]*run{x.active, x.sealing} {
		if exists && !found && r != nil && r.header.FirstLogOffset <= logOffset {
			search(&r.header, r.marks)
		}
	}
	x.mu.RUnlock()
	for exists && !found && len(files) > 0 && err == nil {
		var h *fileHeader
		middle := len(files) / 2
		switch h, err = x.headerOf(files[middle]); {
		case err != nil:
		case logOffset < h.FirstLogOffset:
			files = files[:middle]
		case logOffset >= h.NextLogOffset:
			files = files[middle+1:]
		default:
			err = x.readSection(files[middle], marksSection, search)
		}
	}
	if exists && !found && err == nil {
		err = &disk.DamageError{Path: x.log.Dir(), Reason: fmt.Sprintf("the file with log offset %d is missing; put it back", logOffset)}
	}
	return place, ok, err
}
