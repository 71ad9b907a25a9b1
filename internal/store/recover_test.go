package store

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/apogee/apogee/internal/disk"
	"github.com/apogee/apogee/internal/message"
)

// stopped returns the model of a cleanly stopped store of several segments, and makes copies of its disk.
func stopped(t *testing.T) (*model, func() vfs.FS) {
	fs, m := vfs.NewCrashableMem(), newModel()
	s := start(t, options(fs, tinySegment))
	m.fill(t, s, 1, 40)
	must(t, s.Close())
	if files := list(t, fs, "data/index"); len(files) < 3 {
		t.Fatalf("only %v are sealed", files)
	}
	return m, func() vfs.FS { return fs.CrashClone(vfs.CrashCloneCfg{}) }
}

func (m *model) reopen(fs vfs.FS) error {
	_, err := m.restartAndCheck(options(fs, tinySegment), len(m.steps))
	return err
}

func flip(at int) func([]byte) []byte {
	return func(b []byte) []byte {
		b[at] ^= 0x10
		return b
	}
}

// harm calls check on a new copy of the disk for each of several ways to damage a file.
func harm(t *testing.T, copyDisk func() vfs.FS, path string, check func(how string, fs vfs.FS)) {
	size, rng := len(content(t, copyDisk(), path)), rand.New(rand.NewPCG(5, 5))
	fs := copyDisk()
	must(t, fs.Remove(path))
	check("deleting "+path, fs)
	for i := range min(size, 6) {
		at := (i*size + rng.IntN(size)) / min(size, 6)
		how, change := "flipping", flip(at)
		if i%3 == 0 {
			how, change = "cutting", func(b []byte) []byte { return b[:at] }
		}
		fs := copyDisk()
		rewrite(t, fs, path, change)
		check(fmt.Sprintf("%s %s at %d", how, path, at), fs)
	}
}

func TestDerivedDirectoriesAreRebuilt(t *testing.T) {
	m, copyDisk := stopped(t)
	for _, dirs := range [][]string{{"index"}, {"state"}, {"index", "state"}} {
		fs := copyDisk()
		for _, dir := range dirs {
			must(t, fs.RemoveAll("data/"+dir))
		}
		if err := errors.Join(m.reopen(fs), m.reopen(fs)); err != nil {
			t.Errorf("without %v: %v", dirs, err)
		}
	}
}

func TestHarmedIndexFileIsRebuilt(t *testing.T) {
	m, copyDisk := stopped(t)
	for _, path := range list(t, copyDisk(), "data/index") {
		harm(t, copyDisk, path, func(how string, fs vfs.FS) {
			if err := m.reopen(fs); err != nil {
				t.Errorf("after %s: %v", how, err)
			}
		})
	}
}

func TestHarmedStateFileIsRebuilt(t *testing.T) {
	m, copyDisk := stopped(t)
	for _, path := range list(t, copyDisk(), "data/state") {
		harm(t, copyDisk, path, func(how string, fs vfs.FS) {
			err := m.reopen(fs)
			if errors.Is(err, ErrStateDamaged) { // found only when it was read
				err = m.reopen(fs)
			}
			if err != nil {
				t.Errorf("after %s: %v", how, err)
			}
		})
	}
}

func TestHarmedLastSegmentIsRefusedAndLeftAlone(t *testing.T) {
	m, copyDisk := stopped(t)
	segments := list(t, copyDisk(), "data/log")
	path := segments[len(segments)-1]
	used := len(bytes.TrimRight(content(t, copyDisk(), path), "\x00"))
	for _, at := range []int{0, 40, used / 2, used - 1} {
		for _, change := range []func([]byte) []byte{flip(at), func(b []byte) []byte { return b[:at] }} {
			fs := copyDisk()
			rewrite(t, fs, path, change)
			before := content(t, fs, path)
			_, err := tryStart(options(fs, tinySegment))
			if damage, ok := errors.AsType[*disk.DamageError](err); !ok || damage.Path != path || damage.Offset > int64(at) {
				t.Errorf("damage at %d of %s was reported as %v", at, path, err)
			}
			if !bytes.Equal(content(t, fs, path), before) || !slices.Equal(list(t, fs, "data/log"), segments) {
				t.Errorf("the log was changed after damage at %d", at)
			}
			must(t, disk.WriteFile(fs, path, content(t, copyDisk(), path)))
			must(t, m.reopen(fs))
		}
	}
}

func TestMissingFilesAreRefused(t *testing.T) {
	m, copyDisk := stopped(t)
	segments := list(t, copyDisk(), "data/log")
	last := segments[len(segments)-1]
	for _, tc := range []struct {
		remove []string
		says   string
	}{
		{[]string{last}, "last segments are missing"},
		{[]string{last, "data/index"}, "were on disk"},
		{[]string{last, "data/state"}, "last segments are missing"},
		{[]string{segments[0]}, "put it back"},
		{[]string{segments[1]}, segments[1]},
		{[]string{segments[1], "data/index"}, segments[0]},
		{[]string{segments[1], "data/index/" + strings.Replace(segments[1], ".log", ".index", 1)[len("data/log/"):]}, "put it back"},
		{[]string{"data/log", "data/index"}, "data/log is empty"},
		{[]string{"data/log", "data/index", "data/state"}, "the log is empty"},
		{[]string{"data/identity"}, "data/identity is missing"},
	} {
		t.Run(strings.Join(tc.remove, " "), func(t *testing.T) {
			fs := copyDisk()
			for _, path := range tc.remove {
				must(t, fs.RemoveAll(path))
			}
			wantError(t, m.reopen(fs), tc.says)
		})
	}
}

func TestTornTailIsErasedAndReported(t *testing.T) {
	m, copyDisk := stopped(t)
	fs := copyDisk()
	segments := list(t, fs, "data/log")
	path := segments[len(segments)-1]
	rewrite(t, fs, path, func(b []byte) []byte { return append(b, "half an entry"...) })
	var logged bytes.Buffer
	o := options(fs, tinySegment)
	o.Log = slog.New(slog.NewTextHandler(&logged, nil))
	_, err := m.restartAndCheck(o, len(m.steps))
	must(t, err)
	if !strings.Contains(logged.String(), path) || bytes.Contains(content(t, fs, path), []byte("half an entry")) {
		t.Errorf("the tail is still there, or the log does not name its file: %s", &logged)
	}
}

// The cure for a lost identity file is a copy, which may be many terms old.
func TestOlderCopyOfTheIdentityLosesNothing(t *testing.T) {
	fs, m := vfs.NewMem(), newModel()
	var older []byte
	for life := range uint64(4) {
		s := start(t, options(fs, tinySegment))
		m.fill(t, s, life, 5)
		must(t, s.Close())
		if life == 0 {
			older = content(t, fs, "data/identity")
		}
	}
	must(t, disk.WriteFile(fs, "data/identity", older))
	must(t, fs.RemoveAll("data/state"))
	must(t, fs.RemoveAll("data/index"))
	s := start(t, options(fs, tinySegment))
	m.fill(t, s, 9, 5)
	must(t, s.Close())
	must(t, m.reopen(fs))
}

func TestIdentityOfAnotherStoreIsRefused(t *testing.T) {
	m, copyDisk := stopped(t)
	fs, other := copyDisk(), vfs.NewMem()
	must(t, start(t, options(other, tinySegment)).Close())
	must(t, disk.WriteFile(fs, "data/identity", content(t, other, "data/identity")))
	wantError(t, m.reopen(fs), "data/identity", "from the same copy")
}

func TestNewerFormatIsRefused(t *testing.T) {
	m, copyDisk := stopped(t)
	segments, indexes := list(t, copyDisk(), "data/log"), list(t, copyDisk(), "data/index")
	for _, path := range []string{"data/identity", segments[len(segments)-1], indexes[len(indexes)-1]} {
		fs := copyDisk()
		rewrite(t, fs, path, func(b []byte) []byte {
			b[4]++
			b[8]++ // a version that alone has changed is damage
			return b
		})
		wantError(t, m.reopen(fs), path, "run a newer release")
	}
}

func realOptions(t *testing.T, segmentBytes int64) Options {
	o := options(vfs.Default, segmentBytes)
	o.Dir = filepath.Join(t.TempDir(), "data")
	return o
}

func TestLockedAndUnwritableDirectories(t *testing.T) {
	for _, o := range []Options{options(vfs.NewMem(), tinySegment), realOptions(t, tinySegment)} {
		s := start(t, o)
		_, err := Open(o)
		wantError(t, err, o.Dir, "locked by another Apogee", "--data-dir")
		must(t, <-send(s, Committed, nil))
		must(t, s.Close())

		o.Dir = o.FS.PathJoin(o.Dir, "identity", "below")
		_, err = Open(o)
		wantError(t, err, o.Dir, "cannot write", "--data-dir")
	}
}

func TestDamageInASealedSegmentIsNeverServed(t *testing.T) {
	body := func(i int) []byte { return bytes.Repeat(fmt.Appendf(nil, "body%03d.", i), 500) }
	for name, damage := range map[string]func(f *os.File, at int64) error{
		"flipped":   func(f *os.File, at int64) error { _, err := f.WriteAt([]byte("B"), at); return err },
		"truncated": func(f *os.File, at int64) error { return f.Truncate(at) },
	} {
		t.Run(name, func(t *testing.T) {
			const bad = 5
			o := realOptions(t, roomySegment)
			s := start(t, o)
			defer func() { must(t, s.Close()) }()
			for i := range 20 {
				must(t, s.Update(func(tx *Tx) error {
					tx.Append(firstQueue, &message.Message{Body: body(i), Properties: message.Properties{}.Append(message.Keys, fmt.Sprint(i))})
					return nil
				}))
			}
			must(t, s.ReadAt(bad+1, func(*message.Stored) {})) // the file is now mapped
			path := list(t, o.FS, filepath.Join(o.Dir, "log"))[0]
			f, err := os.OpenFile(path, os.O_WRONLY, 0)
			must(t, err)
			must(t, errors.Join(damage(f, int64(bytes.Index(content(t, o.FS, path), body(bad)))), f.Close()))

			visit := func(m *message.Stored) bool {
				if !bytes.Equal(m.Body, body(int(m.QueueOffset))) {
					t.Errorf("message %d was served damaged", m.QueueOffset)
				}
				return true
			}
			next, err := s.Read(Range{Queue: firstQueue, Until: 20}, visit)
			if next != bad {
				t.Errorf("the read stopped at %d, want %d", next, bad)
			}
			wantError(t, err, path+" is damaged at byte")
			wantError(t, s.ReadAt(bad+1, func(m *message.Stored) { visit(m) }), path)
			wantError(t, s.FindKey(firstQueue.Topic, fmt.Append(nil, bad), 0, epoch.UnixMilli(), visit), path)
			_, err = s.Read(Range{Queue: firstQueue, From: 19, Until: 20}, visit)
			must(t, err)
		})
	}
}
