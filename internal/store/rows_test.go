package store

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

func put(s *Store, table Table, keys ...string) error {
	return s.Update(func(tx *Tx) error {
		for _, key := range keys {
			tx.Put(table, []byte(key), []byte("v"))
			tx.AddCount(table, 1)
		}
		return nil
	})
}

func TestPurgeTakesOnlyItsPrefix(t *testing.T) {
	s := start(t, options(vfs.NewMem(), roomySegment))
	keys := []string{"a", "c"}
	for i := range purgeRows + 1 {
		keys = append(keys, fmt.Sprint("b", i))
	}
	must(t, errors.Join(put(s, Offsets, keys...), put(s, Readers, "b"), s.Purge(Offsets, []byte("b"))))
	var left []string
	for _, table := range []Table{Offsets, Readers} {
		must(t, s.Scan(table, nil, nil, func(key, _ []byte) bool {
			left = append(left, string(key))
			return true
		}))
	}
	if must(t, s.Close()); !slices.Equal(left, []string{"a", "c", "b"}) {
		t.Errorf("left %v", left)
	}
}

func TestCountTakesInPendingChanges(t *testing.T) {
	s := start(t, options(vfs.NewMem(), tinySegment))
	must(t, errors.Join(put(s, Topics, "a", "b"), put(s, Groups, "c")))
	must(t, s.Update(func(tx *Tx) error {
		if tx.AddCount(Topics, -1); tx.Count(Topics) != 1 || tx.Count(Groups) != 1 || tx.Count(Offsets) != 0 {
			t.Errorf("the counts are %d, %d and %d", tx.Count(Topics), tx.Count(Groups), tx.Count(Offsets))
		}
		return nil
	}))
	must(t, s.Close())
}

func TestObserverSeesCheckpointThenReplayThenChanges(t *testing.T) {
	fs := vfs.NewCrashableMem()
	s := start(t, options(fs, tinySegment))
	must(t, errors.Join(put(s, Topics, "checkpointed"), put(s, Groups, "unobserved"), s.Close()))
	s = start(t, options(fs, tinySegment))
	must(t, put(s, Topics, "replayed"))
	left := fs.CrashClone(vfs.CrashCloneCfg{})
	must(t, s.Close())

	s, err := Open(options(left, tinySegment))
	must(t, err)
	var seen []string
	must(t, s.Observe(Topics, func(key, value []byte) error {
		if seen = append(seen, fmt.Sprintf("%s %t", key, value != nil)); string(key) == "bad" {
			return errors.New("not a topic")
		}
		return nil
	}))
	must(t, s.lead())
	must(t, s.Update(func(tx *Tx) error {
		tx.Put(Topics, []byte("empty"), nil)
		tx.Delete(Topics, []byte("replayed"))
		return nil
	}))
	if want := []string{"checkpointed true", "replayed true", "empty true", "replayed false"}; !slices.Equal(seen, want) {
		t.Errorf("saw %q, want %q", seen, want)
	}
	wantError(t, put(s, Topics, "bad"), "not a topic")
	wantError(t, s.Close(), `row "bad"`)
}

func TestDecisionOnAFailedReadNeverReachesTheLog(t *testing.T) {
	fs := vfs.NewMem()
	s := start(t, options(fs, tinySegment))
	// The filler keeps the row out of the block that a start reads, and so out of the cache.
	must(t, errors.Join(put(s, Topics, strings.Repeat("filler", 10_000), "taken"), s.Close()))

	var failing atomic.Bool
	s = start(t, options(hooked(fs, func(op errorfs.Op) error {
		if failing.Load() && op.Kind == errorfs.OpFileReadAt && strings.HasSuffix(op.Path, ".sst") {
			return errDisk
		}
		return nil
	}), tinySegment))
	failing.Store(true)
	wantError(t, s.Update(func(tx *Tx) error {
		if tx.Get(Topics, []byte("taken")) == nil {
			tx.Put(Topics, []byte("taken"), []byte("twice"))
		}
		return nil
	}), errDisk.Error())
	wantError(t, s.Close(), errDisk.Error())

	s = start(t, options(fs, tinySegment))
	value, err := s.Get(Topics, []byte("taken"))
	if must(t, errors.Join(err, s.Close())); string(value) != "v" {
		t.Errorf("the row became %q", value)
	}
}
