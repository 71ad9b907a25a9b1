package index

import (
	"fmt"
	"slices"
	"sort"

	"github.com/apogee/apogee/internal/commitlog"
	"github.com/apogee/apogee/internal/message"
)

// End returns the offset that a queue's next message will have.
func (x *Index) End(q message.QueueID) int64 {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return x.queues.Get(q).end
}

// NextLogOffset returns the log offset that the next record will have.
func (x *Index) NextLogOffset() int64 {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return x.next
}

// LatestTime returns the greatest store time of any message, or 0.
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
			if wanted {
				s.Hits = append(s.Hits, Hit{s.Next, entries.position(i)})
			}
		}
	}
	x.mu.RLock()
	sealed, inMemory := x.sealed, from >= x.queues.Get(q).end
	for _, r := range [...]*run{x.active, x.sealing} {
		if r == nil || inMemory {
			continue
		}
		if p := r.parts[q]; p != nil && p.first <= from {
			s.Segment, s.Recent, inMemory = r.segment, true, true
			examine(p.entries, p.first)
		}
	}
	x.mu.RUnlock()
	if inMemory {
		return s, nil
	}
	f, own, err := x.fileOfOffset(sealed, q, from)
	if err != nil {
		return s, err
	}
	s.Segment = f.segment
	err = x.readSection(f, entriesSection, func(_ *fileHeader, entries []byte) {
		examine(entries[own.start*pairBytes:][:(own.end-own.first)*pairBytes], own.first)
	})
	return s, err
}

func (x *Index) fileOfOffset(files []*file, q message.QueueID, offset int64) (*file, span, error) {
	for len(files) > 0 {
		var own span
		middle := len(files) / 2
		err := x.readSection(files[middle], directorySection, func(_ *fileHeader, d []byte) { own = directory(d).find(q) })
		switch {
		case err != nil:
			return nil, own, err
		case offset < own.first:
			files = files[:middle]
		case offset >= own.end:
			files = files[middle+1:]
		default:
			return files[middle], own, nil
		}
	}
	return nil, span{}, fmt.Errorf("no index file has offset %d of queue %v", offset, q)
}

// FindKey visits, newest first, the messages that may have the key and may have been stored
// between two times, until visit returns false. Hashes collide, so the caller checks each.
func (x *Index) FindKey(topic message.TopicID, key []byte, since, until int64, visit func(commitlog.Place) bool) error {
	hash := keyHash(topic, key)
	var found []commitlog.Place
	collect := func(segment uint64, keys pairs) {
		for i := keys.len() - 1; i >= 0; i-- {
			if keys.value(i) != hash {
				continue
			}
			// A message may list a key twice.
			if place := (commitlog.Place{Segment: segment, Offset: keys.position(i)}); len(found) == 0 || found[len(found)-1] != place {
				found = append(found, place)
			}
		}
	}
	x.mu.RLock()
	sealed := x.sealed
	for _, r := range [...]*run{x.active, x.sealing} {
		if r != nil && r.header.overlaps(since, until) {
			collect(r.segment, r.keys.B)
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
				collect(h.Segment, bucket(keys, bucketOf(hash)))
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
	search := func(h *fileHeader, marks []byte) {
		relative := uint32(logOffset - h.FirstLogOffset)
		after := sort.Search(pairs(marks).len(), func(i int) bool { return pairs(marks).value(i) > relative })
		place, ok = commitlog.Place{Segment: h.Segment, Offset: pairs(marks).position(after - 1)}, true
	}
	x.mu.RLock()
	files, exists := x.sealed, 0 < logOffset && logOffset < x.next
	for _, r := range [...]*run{x.active, x.sealing} {
		if exists && !ok && r != nil && r.header.FirstLogOffset <= logOffset {
			search(&r.header, r.marks)
		}
	}
	x.mu.RUnlock()
	for exists && !ok && len(files) > 0 && err == nil {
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
	return place, ok, err
}
