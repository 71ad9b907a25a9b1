package index

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/apogee/apogee/internal/commitlog"
	"github.com/apogee/apogee/internal/disk"
	"github.com/apogee/apogee/internal/message"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

const sampleMessages = 12

// sampleDisk has a log of a few segments, and no index yet.
func sampleDisk(t testing.TB) *vfs.MemFS {
	fs := vfs.NewCrashableMem()
	log, err := commitlog.Open(commitlog.Options{FS: fs, Dir: "log", SegmentBytes: 400})
	must(t, err)
	_, err = log.Recover(0)
	must(t, err)
	for i := range int64(sampleMessages) {
		must(t, log.Append(commitlog.Entry{Index: uint64(i + 1), Term: 1, Data: messageAt(i+1, i, fmt.Sprint("key", i%3))}))
	}
	must(t, errors.Join(log.Roll(), log.Sync(), log.Close()))
	return fs
}

// answers opens the index, and asks it something of each section of each file.
func answers(t testing.TB, fs vfs.FS) (string, error) {
	log, err := commitlog.Open(commitlog.Options{FS: fs, Dir: "log"})
	must(t, err)
	defer func() { _ = log.Close() }()
	x, err := Open(fs, "index", log, math.MaxUint64, slog.New(slog.DiscardHandler))
	defer func() { _ = x.Close() }()
	if err != nil {
		return "", err
	}
	var text strings.Builder
	for i := range int64(sampleMessages) {
		stretch, err1 := x.Examine(message.QueueID{}, i, sampleMessages, nil, make([]Hit, 4))
		place, found, err2 := x.Near(i + 1)
		horizon, err3 := x.HorizonAt(i)
		fmt.Fprintln(&text, stretch, place, found, horizon)
		err = errors.Join(err, err1, err2, err3, x.FindKey(0, fmt.Append(nil, "key", i), 0, 1, func(p commitlog.Place) bool {
			fmt.Fprintln(&text, "key at", p)
			return true
		}))
	}
	return text.String(), err
}

// FuzzIndexFile damages an index file, which is derived, so no answer may change.
func FuzzIndexFile(f *testing.F) {
	sample := sampleDisk(f)
	want, err := answers(f, sample)
	if must(f, err); strings.Count(want, "key at") != sampleMessages {
		f.Fatalf("the sample's answers are\n%s", want)
	}
	files := disk.Series{FS: sample, Dir: "index", Suffix: ".index"}
	numbers, err := files.Open()
	must(f, err)
	for at := uint16(0); at < 256; at += 20 {
		f.Add(uint8(at/20), at, []byte{0xFF}, uint16(0))
	}
	f.Add(uint8(0), uint16(0), []byte{}, uint16(9))
	f.Fuzz(func(t *testing.T, which uint8, at uint16, flips []byte, cut uint16) {
		fs, path := sample.CrashClone(vfs.CrashCloneCfg{}), files.Path(numbers[int(which)%len(numbers)])
		file, err := fs.Open(path)
		must(t, err)
		b, err := io.ReadAll(file)
		must(t, errors.Join(err, file.Close()))
		for i, flip := range flips {
			b[(int(at)+i)%len(b)] ^= flip
		}
		must(t, disk.WriteFile(fs, path, b[:len(b)-int(cut)%(len(b)+1)]))
		got, err := answers(t, fs)
		// A header with a higher version and other changes too cannot be told from a newer release's.
		newer := binary.LittleEndian.Uint32(b[4:]) > disk.FormatVersion && len(flips) > 1
		if newer && err != nil && strings.Contains(err.Error(), "run a newer release") {
			return
		}
		if err != nil || got != want {
			t.Errorf("got error %v and\n%s\nwant\n%s", err, got, want)
		}
	})
}
