package commitlog

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/apogee/apogee/internal/disk"
)

// FuzzBundle damages a bundle: it is read back whole and true, or named as damaged.
func FuzzBundle(f *testing.F) {
	f.Add([]byte("first second third"), uint8(6), uint16(0), []byte{}, uint16(0))
	f.Add([]byte("first second third"), uint8(6), uint16(70), []byte{1, 2}, uint16(0))
	f.Add([]byte("first second third"), uint8(0), uint16(9), []byte{}, uint16(3))
	f.Fuzz(func(t *testing.T, records []byte, frameSize uint8, at uint16, flips []byte, cut uint16) {
		files, covered := disk.Series{FS: vfs.NewMem(), Dir: "log", Suffix: ".rows"}, Range{First: 3, Next: 9, FirstLogOffset: 5, NextLogOffset: 50}
		must(t, disk.MakeDir(files.FS, files.Dir))
		w := NewBundle(files.FS, files.Path(1))
		for rest := records; len(rest) > 0; w.flush() {
			n := min(len(rest), int(frameSize)+1)
			w.Add(rest[:n])
			rest = rest[n:]
		}
		must(t, w.Commit(covered))

		file, err := files.FS.Open(files.Path(1))
		must(t, err)
		whole, err := io.ReadAll(file)
		must(t, errors.Join(err, file.Close()))
		damaged := bytes.Clone(whole)
		for i, flip := range flips {
			damaged[(int(at)+i)%len(damaged)] ^= flip
		}
		damaged = damaged[:len(damaged)-int(cut)%(len(damaged)+1)]
		must(t, disk.WriteFile(files.FS, files.Path(1), damaged))

		views := disk.NewViews(files, 0)
		defer views.Close()
		var got []byte
		gotRange, err := ReadBundle(files, views, 1, func(_ uint32, data []byte) error {
			got = append(got, data...)
			return nil
		})
		switch intact := bytes.Equal(damaged, whole); {
		case !bytes.HasPrefix(records, got):
			t.Errorf("read %q, which was not written", got)
		case intact && (err != nil || gotRange != covered || len(got) != len(records)):
			t.Errorf("an intact bundle gave %d of %d bytes, %+v and %v", len(got), len(records), gotRange, err)
		case !intact && (err == nil || !strings.Contains(err.Error(), files.Path(1))):
			t.Errorf("a damaged bundle gave %v", err)
		}
	})
}
