package replica

import (
	"bytes"
	"encoding/binary"
	"slices"
	"testing"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/apogee/apogee/internal/buffer"
	"github.com/apogee/apogee/internal/disk"
)

func sampleFrames() []*frame {
	entry := func(index uint64, data string) *raftpb.Entry {
		return &raftpb.Entry{Index: new(index), Term: new(uint64(3)), Type: raftpb.EntryNormal.Enum(), Data: []byte(data)}
	}
	return []*frame{
		{Message: &raftpb.Message{Type: raftpb.MsgHeartbeat.Enum()}, unfit: true, marks: []memberMark{{7, Mark{8, 9}}, {1, Mark{2, 3}}}},
		{Message: &raftpb.Message{Type: raftpb.MsgApp.Enum(), Index: new(uint64(4)), Entries: []*raftpb.Entry{entry(5, "five"), entry(6, "")}}, applied: Mark{4, 2}},
	}
}

func encoded(t testing.TB, f *frame) []byte {
	b, err := f.encode()
	if err != nil {
		t.Fatal(err)
	}
	return b.B
}

func wantRoundTrip(t *testing.T, f *frame) {
	t.Helper()
	got, err := decodeFrame(&buffer.Buffer{B: encoded(t, f)})
	if err != nil || !proto.Equal(got.Message, f.Message) || got.unfit != f.unfit || got.applied != f.applied || !slices.Equal(got.marks, f.marks) {
		t.Fatalf("%+v came back as %+v (%v)", f, got, err)
	}
}

func TestAFrameComesBackWholeOrIsRefused(t *testing.T) {
	for _, f := range sampleFrames() {
		wantRoundTrip(t, f)
		whole := encoded(t, f)
		for at := range whole {
			flipped := bytes.Clone(whole)
			flipped[at] ^= 1 << (at % 8)
			for _, b := range [][]byte{flipped, whole[:at]} {
				if _, err := decodeFrame(&buffer.Buffer{B: b}); err == nil {
					t.Errorf("a frame that is damaged at byte %d was accepted", at)
				}
			}
		}
	}
}

// The checksum is put right, or nothing would get past it.
func FuzzDecodeFrame(f *testing.F) {
	for _, sample := range sampleFrames() {
		f.Add(encoded(f, sample)[4:])
	}
	f.Fuzz(func(t *testing.T, rest []byte) {
		b := append(binary.LittleEndian.AppendUint32(nil, disk.Checksum(0, rest)), rest...)
		if decoded, err := decodeFrame(&buffer.Buffer{B: b}); err == nil {
			wantRoundTrip(t, decoded)
		}
	})
}
