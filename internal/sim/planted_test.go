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

func reviveTimers(o *Options) { revive(o, store.Timers) }

// revive puts a table's rows that one checkpoint had back into later ones.
func revive(o *Options, of store.Table) {
	kept, table := map[string][]byte{}, []byte{byte(of)}
	o.Tamper = editRows(func(rows *state.DB, applied uint64) (uint64, error) {
		for key, value := range kept {
			rows.Stage([]byte(key), value)
		}
		return applied, rows.Scan(table, table, func(key, value []byte) bool {
			kept[string(key)] = slices.Clone(value)
			return true
		})
	})
}

// editLeases changes each lease's row before a start, and removes it if edit returns nil.
// The layout is in pop's rows.go.
func editLeases(edit func(row []byte) []byte) func(*Options) {
	return func(o *Options) {
		o.Tamper = editRows(func(rows *state.DB, applied uint64) (uint64, error) {
			table := []byte{byte(store.Leases)}
			return applied, rows.Scan(table, table, func(key, row []byte) bool {
				rows.Stage(slices.Clone(key), edit(slices.Clone(row)))
				return true
			})
		})
	}
}

func clearInLeases(from, until int) func(*Options) {
	return editLeases(func(row []byte) []byte {
		clear(row[from:until])
		return row
	})
}

var (
	undoAcknowledgements = func(o *Options) { revive(o, store.Leases) }
	dropLeases           = editLeases(func([]byte) []byte { return nil })
	forgetLeaseEnds      = clearInLeases(0, 8)
	forgetChains         = clearInLeases(16, 24)
	forgetAttempts       = clearInLeases(28, 30)
)

func TestAnAcknowledgementThatIsUndoneIsCaught(t *testing.T) {
	wantCaught(t, ErrTwice, "acknowledgement was answered", undoAcknowledgements)
}

func TestALeaseThatIsNotStoredIsCaught(t *testing.T) {
	wantCaught(t, ErrLost, "the committed offset passed it", dropLeases)
}

func TestALeaseThatARestartEndsIsCaught(t *testing.T) {
	wantCaught(t, ErrEarly, "within a lease", forgetLeaseEnds)
}

func TestAMessageGroupThatARestartForgetsIsCaught(t *testing.T) {
	wantCaught(t, ErrOrder, "which follows it", forgetChains)
}

func TestAttemptsThatARestartForgetsAreCaught(t *testing.T) {
	wantCaught(t, ErrLost, "follows attempt", forgetAttempts)
}
