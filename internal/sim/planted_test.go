package sim

import (
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/apogee/apogee/internal/state"
	"github.com/apogee/apogee/internal/store"
)

// plantedSeeds is many times what any planted bug needs.
const plantedSeeds = 60

// wantCaught runs seeds until one fails with an error of this kind that has the phrase. A planted
// bug may also show in other ways, such as a broker that refuses to start.
func wantCaught(t *testing.T, kind error, phrase string, plant func(*Options)) {
	t.Helper()
	for seed := range uint64(plantedSeeds) {
		o := Options{Seed: seed, Steps: steps}
		plant(&o)
		if err := Run(t, o).Err; errors.Is(err, kind) && strings.Contains(err.Error(), phrase) {
			t.Log(err)
			return
		}
	}
	t.Errorf("no seed failed with %q and %q", kind, phrase)
}

// unsyncedLog reports the log's syncs as done, and does none once skip says so.
type unsyncedLog struct {
	vfs.FS
	skip func() bool
}

type unsyncedFile struct {
	vfs.File
	skip func() bool
}

func (fs unsyncedLog) OpenReadWrite(name string, category vfs.DiskWriteCategory, options ...vfs.OpenOption) (vfs.File, error) {
	f, err := fs.FS.OpenReadWrite(name, category, options...)
	return unsyncedFile{f, fs.skip}, err
}

func (f unsyncedFile) SyncData() error {
	if f.skip() {
		return nil
	}
	return f.File.SyncData()
}

func TestAMissingSyncIsCaught(t *testing.T) {
	wantCaught(t, ErrLost, "", func(o *Options) {
		o.Wrap = func(fs vfs.FS) vfs.FS {
			syncs := 0
			// Those of a start are kept: a log that lost its first entries is refused outright.
			return unsyncedLog{fs, func() bool { syncs++; return syncs > 4 }}
		}
	})
}

// editRows returns a Tamper that lets edit stage changes to the rows and say what they reflect.
func editRows(edit func(rows *state.DB, applied uint64) (uint64, error)) func(vfs.FS) error {
	return func(fs vfs.FS) (err error) {
		rows, err := state.Open(fs, DataDir+"/state", slog.New(slog.DiscardHandler))
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, rows.Close()) }()
		applied, _, err := rows.Checkpoint()
		if applied == 0 {
			return err
		}
		if applied, err = edit(rows, applied); err != nil {
			return err
		}
		if err := rows.Commit(applied); err != nil {
			return err
		}
		flushed, err := rows.Flush()
		if err == nil {
			<-flushed
		}
		return err
	}
}

func TestACheckpointAheadOfTheLogIsCaught(t *testing.T) {
	aheadBy := func(entries uint64) func(*Options) {
		return func(o *Options) {
			o.Tamper = editRows(func(_ *state.DB, applied uint64) (uint64, error) { return applied + entries, nil })
		}
	}
	wantCaught(t, ErrProgress, "recovery failed", aheadBy(1000)) // past the log's end, which the broker notices
	wantCaught(t, ErrLost, "", aheadBy(1))                       // within the log, so that a replay silently skips rows
}

func TestATimerFiredTwiceIsCaught(t *testing.T) { wantCaught(t, ErrTwice, "message", reviveTimers) }

// reviveTimers puts timers' rows that one checkpoint had back into later ones.
func reviveTimers(o *Options) {
	timers, table := map[string][]byte{}, []byte{byte(store.Timers)}
	o.Tamper = editRows(func(rows *state.DB, applied uint64) (uint64, error) {
		for key, value := range timers {
			rows.Stage([]byte(key), value)
		}
		return applied, rows.Scan(table, table, func(key, value []byte) bool {
			timers[string(key)] = slices.Clone(value)
			return true
		})
	})
}
