package state

import (
	"errors"
	"log/slog"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, fs vfs.FS) *DB {
	s, err := Open(fs, "state", slog.New(slog.DiscardHandler))
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return s
}

// Pebble also flushes unasked, when its memory fills, and takes another path for a large batch.
func TestWhatSurvivesACrashMatchesItsCheckpoint(t *testing.T) {
	fs := vfs.NewCrashableMem()
	s := open(t, fs)
	var flushed uint64
	for entry, padding := range []int{0, 10, memTableBytes, 10, memTableBytes / 3, memTableBytes / 3, 10, 10} {
		s.Stage([]byte("a"), []byte{byte(entry + 1)})
		s.Stage([]byte("padding"), make([]byte, padding))
		s.StageMembers([]byte{byte(entry + 1)})
		must(t, s.Commit(uint64(entry+1)))
		if entry%6 == 0 {
			done, err := s.Flush()
			must(t, err)
			<-done
			flushed = uint64(entry + 1)
		}
		left := open(t, fs.CrashClone(vfs.CrashCloneCfg{}))
		applied, members, err := left.Checkpoint()
		row, getErr := left.Get([]byte("a"))
		if must(t, errors.Join(err, getErr)); applied < flushed || uint64(row[0]) != applied || uint64(members[0]) != applied {
			t.Errorf("flushed entry %d; found checkpoint %d with row %v and members %v", flushed, applied, row, members)
		}
	}
}

func TestScanKeepsToItsPrefix(t *testing.T) {
	s := open(t, vfs.NewMem())
	for _, key := range []string{"a", "a\xff", "a\xff\xff", "b", "b1", "b2", "c", "\xff\xff"} {
		s.Stage([]byte(key), []byte{})
	}
	s.Stage([]byte("b1"), nil)
	must(t, s.Commit(1))
	for _, tc := range []struct{ prefix, from, want string }{
		{"a\xff", "", "a\xff a\xff\xff"}, {"b", "a", "b b2"}, {"b", "b1", "b2"}, {"b", "d", ""}, {"\xff", "", "\xff\xff"},
	} {
		var got []string
		must(t, s.Scan([]byte(tc.prefix), []byte(tc.from), func(key, value []byte) bool {
			got = append(got, string(key))
			return value != nil // nil would mean deleted
		}))
		if strings.Join(got, " ") != tc.want {
			t.Errorf("prefix %q from %q: got %q, want %q", tc.prefix, tc.from, got, tc.want)
		}
	}
}

// From each write in turn the disk fails for good.
func TestAFailingDiskIsAnErrorAndLeavesACheckpoint(t *testing.T) {
	for working := int64(0); ; working++ {
		var writes atomic.Int64
		fs := vfs.NewMem()
		failing := errorfs.Wrap(fs, errorfs.InjectorFunc(func(op errorfs.Op) error {
			if op.Kind.ReadOrWrite() == errorfs.OpIsWrite && op.Kind != errorfs.OpFileClose && writes.Add(1) > working {
				return syscall.EIO
			}
			return nil
		}))
		s, err := Open(failing, "state", slog.New(slog.DiscardHandler))
		if err == nil {
			for entry := range uint64(3) {
				s.Stage([]byte("a"), []byte{byte(entry + 1)})
				_ = s.Commit(entry + 1) // Close reports it too
				done, err := s.Flush()
				must(t, err)
				<-done
				if row, err := s.Get([]byte("a")); err != nil || uint64(row[0]) != entry+1 {
					t.Fatalf("after %d writes, read %v and %v", working, row, err)
				}
			}
			if err = s.Close(); writes.Load() <= working {
				must(t, err)
				return
			}
		}
		left := open(t, fs)
		applied, _, checkpointErr := left.Checkpoint()
		row, getErr := left.Get([]byte("a"))
		must(t, errors.Join(checkpointErr, getErr))
		if err == nil && applied != 3 || err != nil && !errors.Is(err, syscall.EIO) || applied > 0 && uint64(row[0]) != applied {
			t.Errorf("after %d writes: %v, and checkpoint %d with row %v", working, err, applied, row)
		}
	}
}
