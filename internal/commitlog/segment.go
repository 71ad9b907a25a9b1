package commitlog

import (
	"encoding/binary"
	"sort"

	"github.com/apogee/apogee/internal/disk"
)

// A segment file is a header, then frames end to end, perhaps a witness, then any number of zeros.
// One that is complete may also end in entries that were cut off: see truncate.go.
// It is named by the index of its first entry. A frame is
//
//	header CRC (4) | data CRC (4) | data length (4) | type (1) | unsynced (3) | index (8) |
//	term (8) | data
//
// The header CRC covers the rest of the frame's header and starts from the segment's salt, so
// neither a stale frame nor one inside a message can pass for a real one.
//
// Unsynced counts the entries, this one included, that were not known to be on disk when it was
// written. It tells a torn tail from damage: see recover.go.
const (
	segmentMagic = "APGL"
	frameBytes   = 32
	maxUnsynced  = 1<<24 - 1 // far above maxSegmentEntries, and a roll syncs
)

type segmentHeader struct {
	First    uint64
	PrevTerm uint64 // of the entry before First
	Salt     uint32
}

var segmentHeaderBytes = int64(disk.HeaderSize(segmentHeader{}))

type frame struct {
	dataCRC uint32
	length  uint32
	kind    uint8
	index   uint64
	term    uint64
	synced  uint64 // the last entry known to be on disk
}

func (f *frame) append(dst []byte, salt uint32) []byte {
	le, start := binary.LittleEndian, len(dst)
	dst = le.AppendUint32(le.AppendUint32(le.AppendUint32(dst, 0), f.dataCRC), f.length)
	dst = le.AppendUint32(dst, uint32(f.kind)|uint32(min(f.index-f.synced, maxUnsynced))<<8)
	dst = le.AppendUint64(le.AppendUint64(dst, f.index), f.term)
	le.PutUint32(dst[start:], disk.Checksum(salt, dst[start+4:]))
	return dst
}

func decodeFrame(b []byte, salt uint32) (f frame, ok bool) {
	le := binary.LittleEndian
	f = frame{dataCRC: le.Uint32(b[4:]), length: le.Uint32(b[8:]), kind: b[12], index: le.Uint64(b[16:]), term: le.Uint64(b[24:])}
	f.synced = f.index - uint64(le.Uint32(b[12:])>>8)
	return f, f.index > 0 && f.length <= MaxEntryBytes && le.Uint32(b) == disk.Checksum(salt, b[4:frameBytes])
}

// A segment is the table of where one file's entries are.
type segment struct {
	segmentHeader
	starts []uint32    // of each entry's frame
	terms  []termStart // one for each run of entries with the same term
	end    int64       // of the last frame

	changes []uint64 // the entries that are Raft's own: changes of members
}

type termStart struct{ index, term uint64 }

func (s *segment) next() uint64          { return s.First + uint64(len(s.starts)) }
func (s *segment) has(index uint64) bool { return s != nil && s.First <= index && index < s.next() }

func (s *segment) add(f *frame) {
	if f.term != s.term(f.index-1) {
		s.terms = append(s.terms, termStart{f.index, f.term})
	}
	if f.kind != 0 {
		s.changes = append(s.changes, f.index)
	}
	s.starts = append(s.starts, uint32(s.end))
	s.end += frameBytes + int64(f.length)
}

// term accepts the segment's own entries and the one before them.
func (s *segment) term(index uint64) uint64 {
	after := sort.Search(len(s.terms), func(i int) bool { return s.terms[i].index > index })
	if after == 0 {
		return s.PrevTerm
	}
	return s.terms[after-1].term
}
