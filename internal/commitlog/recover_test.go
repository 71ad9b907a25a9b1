package commitlog

import (
	"bytes"
	"errors"
	"fmt"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/apogee/apogee/internal/disk"
)

const (
	sampleEntries = 5
	sampleSynced  = 3 // one by one; the rest were written after, and never synced
	sampleSalt    = 0x5A17
	entryBytes    = frameBytes + 8
)

func dataOf(index uint64) []byte { return fmt.Appendf(nil, "entry %2d", index) }
func startOf(index uint64) int   { return int(segmentHeaderBytes) + int(index-1)*entryBytes }

func withSegment(t testing.TB, segment []byte) *vfs.MemFS {
	fs := vfs.NewCrashableMem()
	must(t, errors.Join(disk.MakeDir(fs, "log"), disk.WriteFile(fs, firstPath, segment)))
	return fs
}

func sample(t testing.TB) []byte {
	fs := withSegment(t, disk.EncodeHeader(segmentMagic, segmentHeader{First: 1, Salt: sampleSalt}))
	l := open(t, fs)
	for index := uint64(1); index <= sampleEntries; index++ {
		if must(t, l.Append(Entry{Index: index, Term: 1, Data: dataOf(index)})); index <= sampleSynced {
			must(t, l.Sync())
		}
	}
	return content(t, fs)
}

// recoverOrRefuse checks what must hold of any segment: it is refused untouched, or ends up as
// its own first entries and zeros, ready for more. It returns the last entry or the damage.
func recoverOrRefuse(t *testing.T, segment []byte, durable uint64) (uint64, *disk.DamageError) {
	t.Helper()
	fs := withSegment(t, segment)
	l, torn, err := recoverLog(t, fs, durable)
	if err != nil {
		damage, ok := errors.AsType[*disk.DamageError](err)
		if !ok || damage.Path != firstPath || !bytes.Equal(content(t, fs), segment) {
			t.Fatalf("the file was changed, or is not named as damaged: %v", err)
		}
		return 0, damage
	}
	last, left := l.LastIndex(), content(t, fs.CrashClone(vfs.CrashCloneCfg{}))
	if !bytes.Equal(left, append(bytes.Clone(segment[:torn.Offset]), make([]byte, len(segment)-int(torn.Offset))...)) {
		t.Fatalf("recovery to entry %d left %x", last, left)
	}
	if erased := !bytes.Equal(left, segment); last < durable || erased != (torn.Bytes > 0) {
		t.Fatalf("recovered %d of %d durable entries, and reported %+v", last, durable, torn)
	}
	must(t, errors.Join(l.Append(Entry{Index: last + 1, Term: 2}), l.Sync()))
	again, torn, err := recoverLog(t, fs.CrashClone(vfs.CrashCloneCfg{}), last+1)
	if must(t, err); again.LastIndex() != last+1 || torn.Bytes != 0 {
		t.Fatalf("after entry %d was added, found %d and %+v", last+1, again.LastIndex(), torn)
	}
	return last, nil
}

func TestFlippedBitIsDamageIfSyncedAndTornIfNot(t *testing.T) {
	whole := sample(t)
	for index := uint64(1); index <= sampleEntries; index++ {
		for at := startOf(index); at < startOf(index+1); at++ {
			segment := bytes.Clone(whole)
			segment[at] ^= 1 << (at % 8)
			last, damage := recoverOrRefuse(t, segment, 0)
			if index <= sampleSynced && (damage == nil || damage.Offset != int64(startOf(index))) || index > sampleSynced && last != index-1 {
				t.Errorf("a flip at %d, in entry %d, gave entry %d and %v", at, index, last, damage)
			}
		}
	}
}

func TestTruncationIsDamageBelowTheCheckpoint(t *testing.T) {
	whole := sample(t)
	for size := range startOf(sampleEntries+1) + 1 {
		last, damage := recoverOrRefuse(t, whole[:size], sampleSynced)
		if (damage != nil) != (size < startOf(sampleSynced+1)) || damage == nil && int(last) != (size-startOf(1))/entryBytes {
			t.Errorf("%d bytes gave entry %d and %v", size, last, damage)
		}
	}
}

// A sender chooses a body's bytes, but cannot know the salt.
func TestFrameInsideATornEntryProvesNothing(t *testing.T) {
	for salt, believed := range map[uint32]bool{0: false, sampleSalt + 1: false, sampleSalt: true} {
		fs := withSegment(t, sample(t))
		forged := frame{index: sampleEntries + 2, term: 1, synced: sampleEntries + 1}
		must(t, open(t, fs).Append(Entry{Index: sampleEntries + 1, Term: 1, Data: forged.append(nil, salt)}))
		segment := content(t, fs)
		clear(segment[startOf(sampleEntries+1):][:frameBytes])
		if last, damage := recoverOrRefuse(t, segment, 0); (damage != nil) != believed || !believed && last != sampleEntries {
			t.Errorf("with salt %x: entry %d and %v", salt, last, damage)
		}
	}
}

func TestRecoverySyncsWhatAKilledProcessWrote(t *testing.T) {
	fs := vfs.NewCrashableMem()
	must(t, open(t, fs).Append(Entry{Index: 1}))
	open(t, fs)
	if got := open(t, fs.CrashClone(vfs.CrashCloneCfg{})).LastIndex(); got != 1 {
		t.Errorf("a power cut after recovery left %d entries of 1", got)
	}
}

func FuzzRecover(f *testing.F) {
	whole := sample(f)
	header, frames := whole[:startOf(1)], whole[startOf(1):startOf(sampleEntries+1)]
	f.Add(frames, uint8(0))
	f.Add(frames[:2*entryBytes+5], uint8(2))
	f.Add(frames[entryBytes:], uint8(0))
	f.Add(append(bytes.Clone(frames), frames...), uint8(sampleEntries))
	f.Fuzz(func(t *testing.T, frames []byte, durable uint8) {
		segment := append(bytes.Clone(header), frames...)
		last, _ := recoverOrRefuse(t, segment, uint64(durable%8))
		if end := startOf(last + 1); last > sampleEntries || !bytes.Equal(segment[:end], whole[:end]) {
			t.Errorf("recovered %d entries, which were not all written", last)
		}
	})
}

func TestAWitnessShowsDamageToTheLastEntry(t *testing.T) {
	fs := withSegment(t, sample(t))
	l := open(t, fs)
	must(t, l.Witness())
	whole := content(t, fs)
	for at := startOf(sampleEntries); at < startOf(sampleEntries+1)+frameBytes; at++ {
		segment := bytes.Clone(whole)
		segment[at] ^= 1 << (at % 8)
		last, damage := recoverOrRefuse(t, segment, 0)
		if inWitness := at >= startOf(sampleEntries+1); inWitness && last != sampleEntries || !inWitness && damage == nil {
			t.Errorf("a flip at %d gave entry %d and %v", at, last, damage)
		}
	}
	if again, torn, err := recoverLog(t, withSegment(t, whole), 0); err != nil || torn.Bytes != 0 || again.LastIndex() != sampleEntries {
		t.Errorf("with no damage, recovery found %+v and %v", torn, err)
	}

	must(t, errors.Join(l.Append(Entry{Index: sampleEntries + 1, Term: 1, Data: dataOf(0)}), l.Witness()))
	segment := content(t, fs)
	segment[startOf(sampleEntries+1)+frameBytes] ^= 1
	if last, damage := recoverOrRefuse(t, segment, 0); last != sampleEntries {
		t.Errorf("an entry that was never synced gave entry %d and %v", last, damage)
	}
}
