package commitlog

import (
	"bytes"
	"encoding/hex"
	"errors"
	"io"
	"reflect"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/apogee/apogee/internal/disk"
)

const (
	segmentBytes = 1 << 10
	firstPath    = "log/00000000000000000001.log"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func recoverLog(t testing.TB, fs vfs.FS, durable uint64) (*Log, TornTail, error) {
	l, err := Open(Options{FS: fs, Dir: "log", SegmentBytes: segmentBytes})
	must(t, err)
	t.Cleanup(func() { _ = l.Close() })
	torn, err := l.Recover(durable)
	return l, torn, err
}

func open(t testing.TB, fs vfs.FS) *Log {
	t.Helper()
	l, _, err := recoverLog(t, fs, 0)
	must(t, err)
	return l
}

func content(t testing.TB, fs vfs.FS) []byte {
	f, err := fs.Open(firstPath)
	must(t, err)
	b, err := io.ReadAll(f)
	must(t, errors.Join(err, f.Close()))
	return b
}

// These bytes are on users' disks. To change them, raise disk.FormatVersion.
func TestStoredFormat(t *testing.T) {
	header := segmentHeader{First: 5, PrevTerm: 2, Salt: 0xAABBCCDD}
	f := frame{dataCRC: disk.Checksum(0, []byte("hi")), length: 2, kind: 1, index: 7, term: 3, synced: 5}
	got := f.append(disk.EncodeHeader(segmentMagic, header), header.Salt)
	want := `4150474c 01000000 0500000000000000 0200000000000000 ddccbbaa a87bf9d2
		678a56cd c2d99df5 02000000 01 020000 0700000000000000 0300000000000000`
	if hex.EncodeToString(got) != strings.Join(strings.Fields(want), "") {
		t.Errorf("got %x, want %s", got, want)
	}
	if decoded, ok := decodeFrame(got[segmentHeaderBytes:], header.Salt); !ok || decoded != f {
		t.Errorf("decoded %+v, want %+v", decoded, f)
	}
}

func TestEntriesAndTermsAcrossSegments(t *testing.T) {
	fs := vfs.NewCrashableMem()
	l := open(t, fs)
	var entries []Entry
	for i, size := range []int{1, 0, 700, 700, 9, smallEntryBytes + 1, 300, 300, 300, 300, 5} {
		e := Entry{Index: uint64(i + 1), Term: uint64(i/3 + 1), Kind: uint8(i % 2), Data: bytes.Repeat([]byte{byte(i + 1)}, size)}
		entries = append(entries, e)
		must(t, l.Append(e))
	}
	must(t, l.Sync())
	for _, l := range []*Log{l, open(t, fs.CrashClone(vfs.CrashCloneCfg{}))} {
		for _, want := range entries {
			got, err := l.Read(want.Index)
			term, termErr := l.Term(want.Index)
			if must(t, errors.Join(err, termErr)); !reflect.DeepEqual(got, want) || term != want.Term {
				t.Errorf("entry %d came back as %d bytes of term %d", want.Index, len(got.Data), term)
			}
		}
		if _, err := l.Read(l.LastIndex() + 1); err == nil || len(l.Segments()) != 4 {
			t.Errorf("segments %v; reading past the end: %v", l.Segments(), err)
		}
		if l.Append(Entry{Index: l.LastIndex()}) == nil || l.Append(Entry{Index: l.LastIndex() + 2}) == nil {
			t.Error("an entry out of sequence was taken")
		}
	}
}

func TestRollSoonEndsOnlyTheSegmentNamed(t *testing.T) {
	l := open(t, vfs.NewMem())
	for index := range uint64(3) {
		must(t, l.Append(Entry{Index: index + 1}))
		l.RollSoon(1)
	}
	if got := l.Segments(); !reflect.DeepEqual(got, []uint64{1, 2}) {
		t.Errorf("segments %v, want 1 and 2", got)
	}
}

func TestFailedSyncIsFinal(t *testing.T) {
	var failure error
	l := open(t, errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(errorfs.Op) error { return failure })))
	must(t, l.Append(Entry{Index: 1}))
	failure = errorfs.ErrInjected
	first := l.Sync()
	failure = nil
	for i, err := range []error{first, l.Sync(), l.Roll()} {
		if !errors.Is(err, errorfs.ErrInjected) {
			t.Errorf("call %d returned %v", i, err)
		}
	}
}
