package datadir_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/apogee/apogee/internal/datadir"
	"github.com/apogee/apogee/internal/wire"
)

func TestBackupsUnderLoadWhileRetentionRuns(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	b := serve(t, dir, fixtureStart)
	b.putTopic("orders", 1, "1000d")
	b.putTopic("fleeting", 1, "0")
	var (
		acknowledged atomic.Int64
		stop         atomic.Bool
		load         sync.WaitGroup
	)
	load.Go(func() {
		for i := 0; !stop.Load(); i++ {
			b.send("orders", 0, fmt.Sprint(i))
			acknowledged.Add(1)
			if b.send("fleeting", 0, strings.Repeat("x", 2<<10)); i%8 == 7 {
				b.advance(time.Minute)
			}
		}
	})
	halt := func() { stop.Store(true); load.Wait() }
	defer halt()
	copies := map[string]int64{}
	for i := range 6 {
		dest, before := filepath.Join(t.TempDir(), "copy"), acknowledged.Load()
		if copies[dest] = before; i%2 == 0 {
			apogee(t, 0, []string{"backup", "--data-dir", dir, "--to", dest}, "is sound")
			continue
		}
		// A slow backup: retention removes a file that it has yet to copy.
		var once sync.Once
		report, err := datadir.Backup(t.Context(), datadir.Dir{FS: vfs.Default, Path: dir, Progress: func(string, int, int) {
			once.Do(func() {
				oldest := glob(dir, "log/0*.log")[0]
				eventually(t, "retention has removed a segment", func() bool { return !slices.Contains(glob(dir, "log/0*.log"), oldest) })
			})
		}}, dest)
		must(t, err)
		want(t, "the copy's damage", fmt.Sprint(report.Damage), "[]")
	}
	halt()
	for dest, before := range copies {
		restored := serve(t, dest, b.clock.Now())
		orders := restored.read("orders", 0)
		want(t, "whether the copy has all that was acknowledged", int64(len(orders)) >= before, true)
		for i, r := range orders {
			want(t, "an order", fmt.Sprint(r.QueueOffset, " ", string(r.Body)), fmt.Sprint(i, " ", i))
		}
		want(t, "whether the trimmed queue keeps its end", restored.ask(wire.GetMaxOffset, "", "fleeting", 0) >= before-1, true)
		restored.stop()
	}
}

func TestABackupIsARealCopyAndOverwritesNothing(t *testing.T) {
	t.Parallel()
	dir, dest := copyOf(t, fixture), t.TempDir()
	before := contents(t, dir)
	apogee(t, 1, []string{"backup", "--data-dir", dir}, "--to is missing")
	apogee(t, 0, []string{"backup", "--data-dir", dir, "--to", dest})
	copied := contents(t, dest)
	for _, to := range []string{dest, dir, filepath.Join(dest, "identity")} {
		apogee(t, 1, []string{"backup", "--data-dir", dir, "--to", to}, "overwrites nothing")
	}
	wantUnchanged(t, dir, before)
	want(t, "the index files", fmt.Sprint(glob(dest, "index/*")), fmt.Sprint(glob(dir, "index/*")))
	for name := range before {
		must(t, os.Truncate(filepath.Join(dir, name), 0))
	}
	wantUnchanged(t, dest, copied)
	wantFixtureValues(t, dest)
}

func TestABackupDoesNotPassDamageOffAsTheEndOfTheLog(t *testing.T) {
	t.Parallel()
	dir, dest := t.TempDir(), t.TempDir()
	b := serve(t, dir, fixtureStart)
	for _, body := range []string{"first", "second", "third"} {
		b.send("orders", 0, body)
	}
	b.stop()
	spoil(t, dir, firstSegment, "first", 0)
	apogee(t, 1, []string{"backup", "--data-dir", dir, "--to", dest}, "complete but damaged")
	want(t, "the messages saved from the copy", check(t, dest, "--repair").Messages, 2)
}

func TestAnInterruptedBackupNeverLooksFinished(t *testing.T) {
	t.Parallel()
	whole := check(t, copyOf(t, fixture)).Messages
	cuts, done := cutPowerAtEachWrite(t, fixture, func(d datadir.Dir) (*datadir.Report, error) { return datadir.Backup(t.Context(), d, "copy") })
	var refused int
	for _, cut := range append(cuts, done) {
		report, err := datadir.Check(t.Context(), datadir.Dir{FS: cut, Path: "copy"})
		if err == nil || cut == done {
			must(t, err)
			want(t, "the damage and messages of a finished copy", fmt.Sprint(report.Damage, report.Messages), fmt.Sprint("[] ", whole))
		} else if !strings.Contains(err.Error(), "not a data directory") {
			refused++
			_, repairErr := datadir.Repair(t.Context(), datadir.Dir{FS: cut, Path: "copy"})
			for _, err := range []error{err, repairErr, startError(cut, "copy")} {
				want(t, "whether it is known as interrupted", strings.Contains(fmt.Sprint(err), "a backup into it was interrupted"), true)
			}
		}
	}
	want(t, "whether any cut fell within the copying", refused > 0, true)
}
