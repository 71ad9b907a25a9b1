package store

import (
	"errors"
	"io"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/apogee/apogee/internal/clock"
	"github.com/apogee/apogee/internal/disk"
	"github.com/apogee/apogee/internal/message"
)

const (
	tinySegment  = 6 << 10 // more than one of the blocks by which a power cut tears files
	roomySegment = 64 << 10
)

var (
	epoch      = time.UnixMilli(1_700_000_000_000)
	firstQueue = message.QueueID{Topic: 1}
	errDisk    = errors.New("input/output error")
)

func options(fs vfs.FS, segmentBytes int64) Options {
	return Options{FS: fs, Dir: "data", Clock: clock.NewFake(epoch), Log: slog.New(slog.DiscardHandler), SegmentBytes: segmentBytes}
}

func tryStart(o Options) (*Store, error) {
	s, err := Open(o)
	if err != nil {
		return nil, err
	}
	if err := s.lead(); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// lead runs a store and makes it, in place, the tenure of its first term.
func (s *Store) lead() error {
	s.live.Store(true)
	for s.Run(); !s.replica.Status().Leading; {
		select {
		case <-s.replica.Changed():
		case <-s.stopped:
			return withRepair(s.cause, s.options.Dir)
		}
	}
	s.term = s.replica.Status().Term
	return s.Start()
}

func start(t testing.TB, o Options) *Store {
	t.Helper()
	s, err := tryStart(o)
	must(t, err)
	return s
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("got error %v, want one that says %q", err, part)
		}
	}
}

// hooked calls hook before each file operation, which fails with any error that hook returns.
func hooked(fs vfs.FS, hook func(errorfs.Op) error) vfs.FS {
	return errorfs.Wrap(fs, errorfs.InjectorFunc(hook))
}

func changesDisk(op errorfs.Op) bool { return op.Kind.ReadOrWrite() == errorfs.OpIsWrite }

// send appends a message to firstQueue. The channel receives what its waiter is told.
func send(s *Store, stage Stage, body []byte) <-chan error {
	told := make(chan error, 2) // room for a second call, which would be a bug
	tx, err := s.BeginWhenRoom()
	if err != nil {
		told <- err
		return told
	}
	tx.Append(firstQueue, &message.Message{Body: body})
	tx.Commit(stage, WaiterFunc(func(err error) { told <- err }))
	return told
}

func list(t testing.TB, fs vfs.FS, dir string) (paths []string) {
	t.Helper()
	names, err := fs.List(dir)
	must(t, err)
	slices.Sort(names)
	for _, name := range names {
		paths = append(paths, fs.PathJoin(dir, name))
	}
	return paths
}

func content(t testing.TB, fs vfs.FS, path string) []byte {
	t.Helper()
	f, err := fs.Open(path)
	must(t, err)
	b, err := io.ReadAll(f)
	must(t, errors.Join(err, f.Close()))
	return b
}

func rewrite(t testing.TB, fs vfs.FS, path string, change func([]byte) []byte) {
	t.Helper()
	must(t, disk.WriteFile(fs, path, change(content(t, fs, path))))
}
