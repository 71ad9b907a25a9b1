package disk

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Kept marks the number of a file that holds what retention kept of other files.
const Kept = 1 << 63

const keptPrefix = "kept-"

// A Series is a directory of files that are named by number.
type Series struct {
	FS     vfs.FS
	Dir    string
	Suffix string
}

// Path returns the path of a file of the series.
func (s Series) Path(number uint64) string {
	if number&Kept != 0 {
		return s.FS.PathJoin(s.Dir, fmt.Sprintf("%s%010d%s", keptPrefix, number&^Kept, s.Suffix))
	}
	return s.FS.PathJoin(s.Dir, fmt.Sprintf("%020d%s", number, s.Suffix))
}

// Open creates the directory if need be, removes what an interrupted Draft left, and returns the
// numbers of the files in order. A crash may have left a name unsynced, so it syncs them.
func (s Series) Open() ([]uint64, error) {
	if err := MakeDir(s.FS, s.Dir); err != nil {
		return nil, err
	}
	numbers, drafts, err := s.List()
	for i := 0; i < len(drafts) && err == nil; i++ {
		err = s.FS.Remove(drafts[i])
	}
	if err != nil {
		return nil, err
	}
	return numbers, SyncDir(s.FS, s.Dir)
}

// List returns the numbers of the files in order, and the paths of any drafts. It changes nothing.
func (s Series) List() (numbers []uint64, drafts []string, err error) {
	names, err := s.FS.List(s.Dir)
	for _, name := range names {
		if strings.HasSuffix(name, s.Suffix+tempSuffix) {
			drafts = append(drafts, s.FS.PathJoin(s.Dir, name))
		} else if stem, ok := strings.CutSuffix(name, s.Suffix); ok {
			digits, kept := strings.CutPrefix(stem, keptPrefix)
			if number, err := strconv.ParseUint(digits, 10, 63); err == nil && kept {
				numbers = append(numbers, number|Kept)
			} else if err == nil {
				numbers = append(numbers, number)
			}
		}
	}
	slices.Sort(numbers)
	return numbers, drafts, err
}
