package index

import (
	"cmp"
	"encoding/binary"
	"maps"
	"slices"
	"sort"
	"sync"
	"sync/atomic"

	"github.com/apogee/apogee/internal/buffer"
	"github.com/apogee/apogee/internal/disk"
	"github.com/apogee/apogee/internal/message"
)

// An index file is a header and five sections:
//
//	directory  a slot for every queue that has had a message so far, in order
//	entries    pairs: each queue's messages in this segment, in the directory's order
//	keys       pairs, ordered by the top half of the hash and then by position
//	marks      pairs, in log order: every few records of a segment, every record of a kept file
//	times      pairs, in log order
//
// Listing idle queues too lets a reader find a queue offset's segment by binary search, and a
// restart learn every queue's end from the last file alone.
const fileMagic = "APGX"

const (
	directorySection = iota
	entriesSection
	keysSection
	marksSection
	timesSection
	sectionCount
)

type fileHeader struct {
	Segment, LastEntry            uint64
	FirstLogOffset, NextLogOffset int64
	MarkBase                      int64
	MinTime, MaxTime              int64 // of its messages
	Latest                        int64 // the store time of the last message in it or before it
	Sections                      [sectionCount]struct{ Bytes, CRC uint32 }
}

var fileHeaderBytes = int64(disk.HeaderSize(fileHeader{}))

// A file is read, and each section checked, only when first needed.
type file struct {
	segment uint64
	mu      sync.RWMutex // held for writing while it is being rebuilt
	header  atomic.Pointer[fileHeader]
	checked [sectionCount]atomic.Bool
}

// A directory is slots of
//
//	topic id << 32 | queue (8) | queue's end after this segment (8) | entries so far (4) |
//	bytes of its records in this segment (4)
type directory []byte

const slotBytes = 24

func (d directory) len() int         { return len(d) / slotBytes }
func (d directory) key(i int) uint64 { return binary.LittleEndian.Uint64(d[i*slotBytes:]) }
func (d directory) end(i int) int64  { return int64(binary.LittleEndian.Uint64(d[i*slotBytes+8:])) }

func (d directory) entriesThrough(i int) int {
	if i < 0 {
		return 0
	}
	return int(binary.LittleEndian.Uint32(d[i*slotBytes+16:]))
}

func keyOfQueue(q message.QueueID) uint64 { return uint64(q.Topic)<<32 | uint64(q.Index) }

func queueOfKey(key uint64) message.QueueID {
	return message.QueueID{Topic: message.TopicID(key >> 32), Index: uint32(key)}
}

// A Share is a queue's part of one file of the log.
type Share struct {
	First, End int64 // queue offsets
	Bytes      int64
	start      int // its first entry in an index file
}

// From returns the part of the share from an offset on, taking its messages to be of one size.
func (s Share) From(offset int64) Share {
	if offset = min(offset, s.End); offset > s.First {
		s.Bytes, s.start, s.First = s.Bytes*(s.End-offset)/(s.End-s.First), s.start+int(offset-s.First), offset
	}
	return s
}

func (s Share) entries(all pairs) pairs { return all[s.start*pairBytes:][:(s.End-s.First)*pairBytes] }

func (d directory) share(i int) Share {
	start := d.entriesThrough(i - 1)
	bytes := binary.LittleEndian.Uint32(d[i*slotBytes+20:])
	return Share{First: d.end(i) - int64(d.entriesThrough(i)-start), End: d.end(i), Bytes: int64(bytes), start: start}
}

func (d directory) find(q message.QueueID) Share {
	key := keyOfQueue(q)
	i := sort.Search(d.len(), func(i int) bool { return d.key(i) >= key })
	if i == d.len() || d.key(i) != key {
		return Share{}
	}
	return d.share(i)
}

func (x *Index) headerOf(f *file) (h *fileHeader, err error) {
	if h = f.header.Load(); h == nil {
		err = x.mending(f, func() (err error) {
			h, err = x.loadHeader(f)
			return err
		})
	}
	return h, err
}

func (x *Index) loadHeader(f *file) (*fileHeader, error) {
	if h := f.header.Load(); h != nil {
		return h, nil
	}
	h, path := new(fileHeader), x.files.Path(f.segment)
	if err := disk.ReadHeader(x.files.FS, path, fileMagic, h); err != nil {
		return nil, err
	} else if h.Segment != f.segment {
		return nil, &disk.DamageError{Path: path, Reason: "it belongs to another segment"}
	}
	f.header.Store(h)
	return h, nil
}

// readSection calls use with a section's bytes, which are valid until it returns.
// If the file turns out to be damaged, use may be called again.
func (x *Index) readSection(f *file, section int, use func(*fileHeader, []byte)) error {
	return x.mending(f, func() error { return x.trySection(f, section, use) })
}

func (x *Index) trySection(f *file, section int, use func(*fileHeader, []byte)) error {
	h, err := x.loadHeader(f)
	if err != nil {
		return err
	}
	start := fileHeaderBytes
	for _, before := range h.Sections[:section] {
		start += int64(before.Bytes)
	}
	return x.views.Read(f.segment, func(v *disk.View) error {
		b, err := v.Bytes(start, int(h.Sections[section].Bytes))
		if err != nil {
			return err
		}
		if !f.checked[section].Load() {
			if v.Load(start, len(b)); disk.Checksum(0, b) != h.Sections[section].CRC {
				return v.Damage(start, "a section fails its checksum")
			}
			f.checked[section].Store(true)
		}
		use(h, b)
		return nil
	})
}

// writeFile writes a run into f. previous is the file before it, or nil. Queues for which gone
// is true, given their ends, are left out of the directory.
func (x *Index) writeFile(f *file, r *run, previous *file, gone func(message.QueueID, int64) bool) error {
	var slots []byte
	entries, keys, h := buffer.Get(r.entries*pairBytes), sortKeys(r.keys.B), r.header
	defer entries.Release()
	defer keys.Release()
	if previous == nil {
		slots, entries.B = r.layOutQueues(nil, entries.B, gone)
	} else if err := x.readSection(previous, directorySection, func(earlier *fileHeader, before []byte) {
		slots, entries.B = r.layOutQueues(before, entries.B[:0], gone)
		h.Latest = cmp.Or(h.Latest, earlier.Latest)
	}); err != nil {
		return err
	}
	sections := [sectionCount][]byte{slots, entries.B, keys.B, r.marks, r.times}
	for i, b := range sections {
		h.Sections[i].Bytes, h.Sections[i].CRC = uint32(len(b)), disk.Checksum(0, b)
	}
	if err := disk.WriteFile(x.files.FS, x.files.Path(r.segment), append([][]byte{disk.EncodeHeader(fileMagic, h)}, sections[:]...)...); err != nil {
		return err
	}
	x.views.Forget(f.segment)
	for i := range sections {
		f.checked[i].Store(true)
	}
	f.header.Store(&h)
	return nil
}

// layOutQueues merges the run's queues into the previous file's directory.
func (r *run) layOutQueues(before directory, entries []byte, gone func(message.QueueID, int64) bool) (slots, _ []byte) {
	add := func(key uint64, p *part) {
		if q := queueOfKey(key); !r.dropped[q.Topic] && (len(p.entries) > 0 || gone == nil || !gone(q, p.end)) {
			le := binary.LittleEndian
			entries = append(entries, p.entries...)
			slots = le.AppendUint64(le.AppendUint64(slots, key), uint64(p.end))
			slots = le.AppendUint32(le.AppendUint32(slots, uint32(pairs(entries).len())), p.bytes)
		}
	}
	grown := slices.SortedFunc(maps.Keys(r.parts), func(a, b message.QueueID) int { return cmp.Compare(keyOfQueue(a), keyOfQueue(b)) })
	for len(before) > 0 || len(grown) > 0 {
		if len(grown) == 0 || len(before) > 0 && before.key(0) < keyOfQueue(grown[0]) {
			add(before.key(0), &part{end: before.end(0)})
			before = before[slotBytes:]
			continue
		}
		key := keyOfQueue(grown[0])
		add(key, r.parts[grown[0]])
		if grown = grown[1:]; len(before) > 0 && before.key(0) == key {
			before = before[slotBytes:]
		}
	}
	return slots, entries
}

func bucketOf(hash uint32) uint32 { return hash >> 16 }

// sortKeys is one pass of a counting sort, which leaves a few pairs in each bucket.
func sortKeys(keys pairs) *buffer.Buffer {
	starts := make([]uint32, 1<<16+1)
	for i := range keys.len() {
		starts[bucketOf(keys.value(i))+1] += pairBytes
	}
	for i := 1; i < len(starts); i++ {
		starts[i] += starts[i-1]
	}
	sorted := buffer.Get(len(keys))
	sorted.B = sorted.B[:len(keys)]
	for i := range keys.len() {
		at := &starts[bucketOf(keys.value(i))]
		*(*[pairBytes]byte)(sorted.B[*at:]) = [pairBytes]byte(keys[i*pairBytes:])
		*at += pairBytes
	}
	return sorted
}
