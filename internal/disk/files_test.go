package disk

import (
	"errors"
	"io/fs"
	"math/rand/v2"
	"slices"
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

func TestWriteFileLeavesTheOldOrTheNew(t *testing.T) {
	const path = "a/b/file"
	mem, rng := vfs.NewCrashableMem(), rand.New(rand.NewPCG(1, 1))
	must(t, errors.Join(MakeDir(mem, "a/b"), WriteFile(mem, path, EncodeHeader("TEST", uint32(1)))))
	afterCut := func(percent int) (value uint32) {
		must(t, ReadHeader(mem.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: percent, RNG: rng}), path, "TEST", &value))
		return value
	}
	must(t, WriteFile(errorfs.Wrap(mem, errorfs.InjectorFunc(func(errorfs.Op) error {
		for percent := 0; percent <= 100; percent += 10 {
			afterCut(percent)
		}
		return nil
	})), path, EncodeHeader("TEST", uint32(2))))
	if got := afterCut(0); got != 2 {
		t.Errorf("found version %d of the file once version 2 was written", got)
	}
}

func TestEveryFlipInAHeaderIsRefused(t *testing.T) {
	mem := vfs.NewMem()
	for bit := range 8 * HeaderSize(uint32(0)) {
		header := EncodeHeader("TEST", uint32(1))
		header[bit/8] ^= 1 << (bit % 8)
		if must(t, WriteFile(mem, "file", header)); ReadHeader(mem, "file", "TEST", new(uint32)) == nil {
			t.Errorf("bit %d was not noticed", bit)
		}
	}
}

func TestMakeDirAcceptsADirectoryInAClosedParent(t *testing.T) {
	mem := vfs.NewMem()
	must(t, MakeDir(mem, "closed/data"))
	for _, errno := range []error{syscall.EACCES, syscall.EROFS} {
		must(t, MakeDir(errorfs.Wrap(mem, errorfs.InjectorFunc(func(op errorfs.Op) error {
			if op.Path == "closed" {
				return &fs.PathError{Op: "open", Path: op.Path, Err: errno}
			}
			return nil
		})), "closed/data"))
	}
}

func TestSeriesListsItsOwnFilesAndRemovesUnfinishedOnes(t *testing.T) {
	s := Series{FS: vfs.NewMem(), Dir: "dir", Suffix: ".log"}
	must(t, MakeDir(s.FS, s.Dir))
	for _, path := range []string{s.Path(10), s.Path(9), s.Path(11) + tempSuffix, "dir/notes.log", "dir/3.index"} {
		must(t, WriteFile(s.FS, path))
	}
	numbers, err := s.Open()
	must(t, err)
	if names, _ := s.FS.List(s.Dir); !slices.Equal(numbers, []uint64{9, 10}) || len(names) != 4 {
		t.Errorf("found %v and left %v", numbers, names)
	}
}
