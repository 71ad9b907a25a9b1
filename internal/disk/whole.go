package disk

import (
	"errors"
	"io"
	"os"
	"runtime"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// ReadWhole shows use all of a file, with zeros for what the disk cannot read. The bytes are valid
// until it returns. The file may be written meanwhile, but must not shrink.
func ReadWhole(f vfs.File, path string, use func([]byte) error) error {
	info, err := f.Stat()
	if err != nil {
		return err
	}
	if canMap(f) && info.Size() > 0 {
		content, err := mapFile(f, info.Size())
		if err != nil {
			return err
		}
		v := &View{Path: path, content: content, mapped: true}
		defer v.unload()
		if v.guard(touchAll) == nil {
			return v.guard(func(*View) error { return use(content) })
		}
	}
	content := make([]byte, info.Size())
	for at, page := 0, os.Getpagesize(); at < len(content); at += page {
		_, err := f.ReadAt(content[at:min(at+page, len(content))], int64(at))
		if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, syscall.EIO) {
			return err
		}
	}
	return use(content)
}

func touchAll(v *View) error {
	const step = 4 << 20
	var sum byte
	for at, page := 0, os.Getpagesize(); at < len(v.content); at += page {
		if at%step == 0 {
			v.Load(int64(at), min(step, len(v.content)-at))
		}
		sum += v.content[at]
	}
	runtime.KeepAlive(sum)
	return nil
}

// ReadWhole is [ReadWhole] for a file of the series.
func (s Series) ReadWhole(number uint64, use func([]byte) error) error {
	f, err := s.FS.Open(s.Path(number))
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	return ReadWhole(f, s.Path(number), use)
}
