package commitlog

import (
	"fmt"
	"math/rand/v2"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/apogee/apogee/internal/disk"
)

// A bundle is a file of records that is written once: a header, then frames as in a segment, but
// numbered from 1. It stands for a range of the log's entries. There are two kinds:
//
//	kept-N.log   the messages that retention kept of the segments with those entries
//	N.rows       every row as it stood after entry N
const (
	bundleMagic      = "APGB"
	bundleFrameBytes = 1 << 20
)

// A Range is what a bundle stands for.
type Range struct {
	First, Next                   uint64 // entries
	FirstLogOffset, NextLogOffset int64
}

type bundleHeader struct {
	Range
	Frames uint64
	Salt   uint32
}

var bundleHeaderBytes = int64(disk.HeaderSize(bundleHeader{}))

// A BundleWriter writes a bundle. End it with Commit or Discard.
type BundleWriter struct {
	draft  *disk.Draft
	header bundleHeader
	data   []byte
}

// NewBundle starts a bundle.
func NewBundle(fs vfs.FS, path string) *BundleWriter {
	w := &BundleWriter{draft: disk.NewDraft(fs, path), header: bundleHeader{Salt: rand.Uint32()}}
	w.draft.Append(make([]byte, bundleHeaderBytes))
	return w
}

// Add copies a record into the bundle.
func (w *BundleWriter) Add(record []byte) {
	if w.data = append(w.data, record...); len(w.data) >= bundleFrameBytes {
		w.flush()
	}
}

func (w *BundleWriter) flush() {
	if len(w.data) > 0 {
		w.header.Frames++
		f := frame{dataCRC: disk.Checksum(0, w.data), length: uint32(len(w.data)), index: w.header.Frames}
		w.draft.Append(f.append(nil, w.header.Salt))
		w.draft.Append(w.data)
		w.data = w.data[:0]
	}
}

// Commit puts the bundle in place, durably.
func (w *BundleWriter) Commit(r Range) error {
	w.flush()
	w.header.Range = r
	w.draft.WriteAt(disk.EncodeHeader(bundleMagic, w.header), 0)
	return w.draft.Commit()
}

// Discard drops the bundle.
func (w *BundleWriter) Discard() { w.draft.Discard() }

// A Visitor is shown the data of a frame, which starts at an offset of its file.
type Visitor func(offset uint32, data []byte) error

// ReadBundle checks a bundle's frames and shows visit each. With a nil visit it reads only the header.
func ReadBundle(files disk.Series, views *disk.Views, number uint64, visit Visitor) (Range, error) {
	var h bundleHeader
	if err := disk.ReadHeader(files.FS, files.Path(number), bundleMagic, &h); err != nil || visit == nil {
		return h.Range, err
	}
	return h.Range, views.Read(number, func(v *disk.View) error { return walk(v, bundleHeaderBytes, h.Salt, 1, h.Frames+1, visit) })
}

// readAheadBytes is how much of a file that is being walked is asked of the disk at a time.
const readAheadBytes = 4 << 20

// walk checks the frames numbered from first up to next, and shows visit those that hold records.
func walk(v *disk.View, start int64, salt uint32, first, next uint64, visit Visitor) error {
	loaded := start
	for index := first; index < next; index++ {
		if start >= loaded {
			v.Load(start, readAheadBytes)
			loaded = start + readAheadBytes
		}
		var data []byte
		f, ok, err := readFrameHeader(v, start, salt, index)
		if ok {
			data, ok, err = readFrameData(v, start, &f)
		}
		if err == nil && !ok {
			err = v.Damage(start, fmt.Sprintf("entry %d is invalid, or the file that starts with it is missing", index))
		}
		if err == nil && f.kind == 0 { // any other is Raft's own
			err = visit(uint32(start+frameBytes), data)
		}
		if err != nil {
			return err
		}
		start += frameBytes + int64(f.length)
	}
	return nil
}
