package index

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"sort"
	"sync/atomic"

	"github.com/apogee/apogee/internal/buffer"
	"github.com/apogee/apogee/internal/disk"
	"github.com/apogee/apogee/internal/message"
)

// An index file is a header and four sections:
//
//	directory  a slot for every queue that has had a message so far, in order
//	entries    pairs: each queue's messages in this segment, in the directory's order
//	keys       pairs, ordered by the top half of the hash and then by position
//	marks      pairs, in log order
//
// Listing idle queues too lets a reader find a queue offset's segment by binary search, and a
// restart learn every queue's end from the last file alone.
const fileMagic = "APGX"

const (
	directorySection = iota
	entriesSection
	keysSection
	marksSection
	sectionCount
)

type fileHeader struct {
	Segment, LastEntry            uint64
	FirstLogOffset, NextLogOffset int64
	MinTime, MaxTime              int64 // of its messages; with none, MaxTime is that of the file before
	Sections                      [sectionCount]struct{ Bytes, CRC uint32 }
}

var fileHeaderBytes = int64(disk.HeaderSize(fileHeader{}))

// A file is read, and each section checked, only when first needed.
type file struct {
	segment uint64
	header  atomic.Pointer[fileHeader]
	checked [sectionCount]atomic.Bool
}

// A directory is slots of
//
//	topic id << 32 | queue (8) | queue's end after this segment (8) | entries so far (4)
type directory []byte

const slotBytes = 20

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

// A span is a queue's share of a file: offsets first to end, from the entry numbered start.
type span struct {
	first, end int64
	start      int
}

func (d directory) find(q message.QueueID) span {
	key := keyOfQueue(q)
	i := sort.Search(d.len(), func(i int) bool { return d.key(i) >= key })
	if i == d.len() || d.key(i) != key {
		return span{}
	}
	start := d.entriesThrough(i - 1)
	return span{first: d.end(i) - int64(d.entriesThrough(i)-start), end: d.end(i), start: start}
}

func (x *Index) headerOf(f *file) (*fileHeader, error) {
	if h := f.header.Load(); h != nil {
		return h, nil
	}
	h, path := new(fileHeader), x.files.Path(f.segment)
	err := disk.ReadHeader(x.files.FS, path, fileMagic, h)
	if err == nil && h.Segment != f.segment {
		err = &disk.DamageError{Path: path, Reason: "it belongs to another segment"}
	}
	if err != nil {
		return nil, withCure(err)
	}
	f.header.Store(h)
	return h, nil
}

// readSection calls use with a section's bytes, which are valid until it returns.
func (x *Index) readSection(f *file, section int, use func(*fileHeader, []byte)) error {
	h, err := x.headerOf(f)
	if err != nil {
		return err
	}
	start := fileHeaderBytes
	for _, before := range h.Sections[:section] {
		start += int64(before.Bytes)
	}
	return withCure(x.views.Read(f.segment, func(v *disk.View) error {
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
	}))
}

func withCure(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w; remove that file while Apogee is stopped, and it is rebuilt from the log", err)
}

// writeFile seals a run that follows the given files.
func (x *Index) writeFile(r *run, earlier []*file) (*file, error) {
	var slots []byte
	entries, keys := buffer.Get(r.entries*pairBytes), sortKeys(r.keys.B)
	defer entries.Release()
	defer keys.Release()
	if len(earlier) == 0 {
		slots, entries.B = r.layOutQueues(nil, entries.B)
	} else if err := x.readSection(earlier[len(earlier)-1], directorySection, func(_ *fileHeader, before []byte) {
		slots, entries.B = r.layOutQueues(before, entries.B)
	}); err != nil {
		return nil, err
	}
	f, h := &file{segment: r.segment}, r.header
	sections := [sectionCount][]byte{slots, entries.B, keys.B, r.marks}
	for i, b := range sections {
		h.Sections[i].Bytes, h.Sections[i].CRC = uint32(len(b)), disk.Checksum(0, b)
		f.checked[i].Store(true)
	}
	f.header.Store(&h)
	return f, disk.WriteFile(x.files.FS, x.files.Path(r.segment), append([][]byte{disk.EncodeHeader(fileMagic, h)}, sections[:]...)...)
}

// layOutQueues merges the run's queues into the previous file's directory.
func (r *run) layOutQueues(before directory, entries []byte) (slots, _ []byte) {
	add := func(key uint64, end int64, own pairs) {
		if !r.dropped[queueOfKey(key).Topic] {
			le := binary.LittleEndian
			entries = append(entries, own...)
			slots = le.AppendUint32(le.AppendUint64(le.AppendUint64(slots, key), uint64(end)), uint32(pairs(entries).len()))
		}
	}
	grown := slices.SortedFunc(maps.Keys(r.parts), func(a, b message.QueueID) int { return cmp.Compare(keyOfQueue(a), keyOfQueue(b)) })
	for len(before) > 0 || len(grown) > 0 {
		if len(grown) == 0 || len(before) > 0 && before.key(0) < keyOfQueue(grown[0]) {
			add(before.key(0), before.end(0), nil)
			before = before[slotBytes:]
			continue
		}
		key, p := keyOfQueue(grown[0]), r.parts[grown[0]]
		add(key, p.first+int64(p.entries.len()), p.entries)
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
