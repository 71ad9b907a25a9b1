package replica

import (
	"encoding/binary"
	"errors"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/apogee/apogee/internal/buffer"
	"github.com/apogee/apogee/internal/commitlog"
	"github.com/apogee/apogee/internal/disk"
)

// A frame is one of Raft's messages, and what its sender knows besides. Little-endian:
//
//	CRC of the rest (4) | unfit (1) | applied: index, term (8 each) | marks (1) |
//	each mark: member, index, term (8 each) | length (4) | the message without its entries |
//	each entry: term (8) | type (1) | length (4) | data
//
// The entries are outside the message so that receiving them copies nothing.
type frame struct {
	*raftpb.Message
	unfit   bool // the sender does not want to lead
	applied Mark
	marks   []memberMark

	storage *buffer.Buffer // that the entries' data points into
}

// A memberMark is a committed entry that a member is known to have had on disk.
type memberMark struct {
	Member uint64
	Mark
}

// MaxFrameBytes bounds a frame.
const MaxFrameBytes = commitlog.MaxEntryBytes + 2*maxMessageBytes

const (
	frameHeadBytes = 22
	markBytes      = 24
	entryHeadBytes = 13
)

func (f *frame) encode() (*buffer.Buffer, error) {
	le, entries, size := binary.LittleEndian, f.Entries, 256+len(f.marks)*markBytes
	for _, e := range entries {
		size += entryHeadBytes + len(e.GetData())
	}
	out := buffer.Get(size)
	b := append(le.AppendUint32(out.B, 0), 0)
	if f.unfit {
		b[4] = 1
	}
	b = append(le.AppendUint64(le.AppendUint64(b, f.applied.Index), f.applied.Term), byte(len(f.marks)))
	for _, m := range f.marks {
		b = le.AppendUint64(le.AppendUint64(le.AppendUint64(b, m.Member), m.Index), m.Term)
	}
	start := len(b) + 4
	f.Entries = nil
	b, err := proto.MarshalOptions{}.MarshalAppend(le.AppendUint32(b, 0), f.Message)
	if f.Entries = entries; err != nil {
		return nil, err
	}
	le.PutUint32(b[start-4:], uint32(len(b)-start))
	for _, e := range entries {
		b = le.AppendUint32(append(le.AppendUint64(b, e.GetTerm()), byte(e.GetType())), uint32(len(e.GetData())))
		b = append(b, e.GetData()...)
	}
	le.PutUint32(b, disk.Checksum(0, b[4:]))
	out.B = b
	return out, nil
}

var errBadFrame = errors.New("a frame from a peer is malformed or fails its checksum")

func decodeFrame(storage *buffer.Buffer) (*frame, error) {
	le, b := binary.LittleEndian, storage.B
	if len(b) < frameHeadBytes || le.Uint32(b) != disk.Checksum(0, b[4:]) || len(b) < frameHeadBytes+int(b[21])*markBytes+4 {
		return nil, errBadFrame
	}
	f := &frame{Message: new(raftpb.Message), unfit: b[4] == 1, applied: Mark{le.Uint64(b[5:]), le.Uint64(b[13:])}, storage: storage}
	marks := b[21]
	for b = b[frameHeadBytes:]; marks > 0; marks, b = marks-1, b[markBytes:] {
		f.marks = append(f.marks, memberMark{le.Uint64(b), Mark{le.Uint64(b[8:]), le.Uint64(b[16:])}})
	}
	text, b, ok := cutSized(b)
	if !ok || proto.Unmarshal(text, f.Message) != nil || len(f.Entries) > 0 {
		return nil, errBadFrame
	}
	for index := f.GetIndex() + 1; len(b) > 0; index++ {
		if len(b) < entryHeadBytes {
			return nil, errBadFrame
		}
		e := &raftpb.Entry{Index: new(index), Term: new(le.Uint64(b)), Type: new(raftpb.EntryType(b[8]))}
		if e.Data, b, ok = cutSized(b[9:]); !ok {
			return nil, errBadFrame
		}
		f.Entries = append(f.Entries, e)
	}
	return f, nil
}

// cutSized splits off what a length, which b starts with, counts.
func cutSized(b []byte) (part, rest []byte, ok bool) {
	size := uint64(binary.LittleEndian.Uint32(b))
	if b = b[4:]; size > uint64(len(b)) {
		return nil, nil, false
	}
	return b[:size:size], b[size:], true
}
