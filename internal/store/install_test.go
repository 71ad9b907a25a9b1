package store

import (
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/apogee/apogee/internal/replica"
)

func TestFilesThatAnotherFetchHasRemovedAreNotInstalled(t *testing.T) {
	for name, source := range map[string]uint64{"from the same source": 1, "from another": 2} {
		t.Run(name, func(t *testing.T) {
			s, err := Open(options(vfs.NewMem(), 1<<20))
			must(t, err)
			defer func() { must(t, s.Close()) }()
			m := &Manifest{Source: 1, Through: replica.Mark{Term: 9, Index: 900}, Files: []File{{"1.log", 4}}}
			_, err = s.Missing(m)
			must(t, err)
			must(t, s.Receive(m, m.Files[0], strings.NewReader("data")))
			_, err = s.Missing(&Manifest{Source: source})
			must(t, err)

			must(t, s.Install(m))
			if _, err := s.options.FS.Stat(s.path(arrivedName)); err == nil {
				t.Error("files that are not all there are to replace the log")
			}
		})
	}
}
