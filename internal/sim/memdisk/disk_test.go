package memdisk

import (
	"bytes"
	"io"
	"maps"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/apogee/apogee/internal/disk"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// sectors returns a letter for each sector of the file "f": its first byte, or "." for a zero.
func sectors(t *testing.T, d *Disk) (letters string) {
	t.Helper()
	f, err := d.Open("f")
	must(t, err)
	data, err := io.ReadAll(f)
	must(t, err)
	for sector := range slices.Chunk(data, sectorBytes) {
		letters += string(max(sector[0], '.'))
	}
	return letters
}

// overwritten returns a disk whose file has the synced sectors "aa", and "bb" written from the second on.
func overwritten(t *testing.T, seed uint64) (*Disk, vfs.File) {
	d := New(seed)
	must(t, disk.WriteFile(d, "f", bytes.Repeat([]byte("a"), 2*sectorBytes)))
	f, err := d.OpenReadWrite("f", vfs.WriteCategoryUnspecified)
	must(t, err)
	_, err = f.WriteAt(bytes.Repeat([]byte("b"), 2*sectorBytes), sectorBytes)
	must(t, err)
	return d, f
}

func wantOutcomes(t *testing.T, want string, outcome func(seed uint64) string) {
	t.Helper()
	seen := map[string]bool{}
	for seed := range uint64(200) {
		seen[outcome(seed)] = true
	}
	if got := strings.Join(slices.Sorted(maps.Keys(seen)), " "); got != want {
		t.Errorf("the outcomes are %q, want %q", got, want)
	}
}

const everyTear = "aa aa. aab ab ab. abb"

func TestACutTearsOnlyWhatIsUnsynced(t *testing.T) {
	d, f := overwritten(t, 0)
	cut := func(seed uint64) string { return sectors(t, d.CutPower(seed, 0.5)) }
	wantOutcomes(t, everyTear, cut)
	must(t, f.SyncData())
	wantOutcomes(t, "abb", cut)
}

func TestAKillLosesNothingAndSyncsNothing(t *testing.T) {
	d, _ := overwritten(t, 0)
	wantOutcomes(t, "abb", func(seed uint64) string { return sectors(t, d.Kill(seed)) })
	wantOutcomes(t, everyTear, func(seed uint64) string { return sectors(t, d.Kill(seed).CutPower(seed, 0.5)) })
}

func TestASecondSyncDoesNotMakeUpForAFailedOne(t *testing.T) {
	wantOutcomes(t, everyTear, func(seed uint64) string {
		d, f := overwritten(t, seed)
		d.Before = func(Op) error { return syscall.EIO }
		if err := f.Sync(); err == nil || sectors(t, d) != "abb" {
			t.Fatalf("the sync returned %v and left %s to read, want an error and abb", err, sectors(t, d))
		}
		d.Before = nil
		must(t, f.Sync())
		return sectors(t, d.CutPower(seed, 1))
	})
}

func TestACutLosesUnsyncedNamesInAnyOrder(t *testing.T) {
	d, _ := overwritten(t, 0)
	must(t, d.Rename("f", "g"))
	must(t, d.MkdirAll("h", 0o700))
	cut := func(seed uint64) string {
		names, err := d.CutPower(seed, 0.5).List(".")
		must(t, err)
		return strings.Join(names, "")
	}
	wantOutcomes(t, "f fh g gh", cut)
	must(t, disk.SyncDir(d, "."))
	wantOutcomes(t, "gh", cut)
}
