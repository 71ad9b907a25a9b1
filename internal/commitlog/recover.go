package commitlog

import (
	"fmt"

	"github.com/apogee/apogee/internal/disk"
)

// A TornTail is what a crash left of entries that were never synced, and so never acknowledged.
type TornTail struct {
	Path          string
	Offset, Bytes int64
}

// Recover finds the end of the log and readies it for appending. Every entry up to durable is
// known to have been synced.
//
// The last segment ends at its first invalid frame. That is a torn tail, which is erased and
// returned, unless something proves that the frame was once synced: durable, or a later frame
// or a witness that says so. Then it is damage, and nothing is changed.
func (l *Log) Recover(durable uint64) (torn TornTail, err error) {
	if len(l.segments) == 0 {
		if durable > 0 {
			return torn, fmt.Errorf("%s is empty, but held %d entries; restore it from a copy", l.files.Dir, durable)
		}
		return torn, l.createSegment(1, 0)
	}
	s, size, err := l.openSegment(l.segments[len(l.segments)-1].Number)
	if err != nil {
		return torn, err
	}
	synced := s.First - 1
	err = l.Views.Read(s.First, func(v *disk.View) error {
		for s.end+frameBytes <= size {
			f, ok, err := readFrameHeader(v, s.end, s.Salt, s.next())
			if ok = ok && s.end+frameBytes+int64(f.length) <= size; ok {
				_, ok, err = readFrameData(v, s.end, &f)
			}
			if err != nil {
				return err
			} else if !ok {
				break
			}
			s.add(&f)
			synced = f.synced
		}
		tail, err := v.Bytes(s.end, int(size-s.end))
		if err != nil {
			return err
		}
		torn = TornTail{v.Path, s.end, tornBytes(tail, s.Salt)}
		if proven := max(durable, lastSyncedIn(tail[:min(torn.Bytes+frameBytes, int64(len(tail)))], s)); proven >= s.next() {
			return v.Damage(s.end, fmt.Sprintf("entry %d is invalid or missing, but entries up to %d were on disk; "+
				"restore the data directory from a copy", s.next(), proven))
		}
		return nil
	})
	if err == nil {
		err = l.activate(s, size)
	}
	if err == nil {
		err = l.settle(max(synced, durable), torn)
	}
	return torn, err
}

// settle erases a torn tail, and makes sure of the entries after synced. It writes those again
// because after a failed sync they may be in the page cache alone, and marked as clean.
func (l *Log) settle(synced uint64, torn TornTail) error {
	s := l.active
	if s.has(synced + 1) {
		start := int64(s.starts[synced+1-s.First])
		unsure := make([]byte, s.end-start)
		if _, err := l.file.ReadAt(unsure, start); err != nil {
			return err
		}
		if err := l.writeAt(unsure, start); err != nil {
			return err
		}
	}
	for done := int64(0); done < torn.Bytes; done += zeroAheadBytes {
		if err := l.writeAt(zeros[:min(torn.Bytes-done, zeroAheadBytes)], torn.Offset+done); err != nil {
			return err
		}
	}
	l.written.Store(l.LastIndex())
	l.synced.Store(l.LastIndex())
	return l.file.SyncData()
}

// lastSyncedIn searches the bytes after the last valid frame for later frames, and returns the
// last entry that any of them knew to be on disk.
func lastSyncedIn(tail []byte, s *segment) (synced uint64) {
	for at := 0; at+frameBytes <= len(tail); at++ {
		if mayBeFrame(tail[at:], s.next()) {
			if f, ok := decodeFrame(tail[at:], s.Salt); ok {
				synced = max(synced, f.synced)
			}
		}
	}
	return synced
}

func (l *Log) openSegment(first uint64) (s *segment, size int64, err error) {
	s, path := &segment{end: segmentHeaderBytes}, l.files.Path(first)
	if err := disk.ReadHeader(l.files.FS, path, segmentMagic, &s.segmentHeader); err != nil {
		return nil, 0, err
	}
	if s.First != first {
		return nil, 0, &disk.DamageError{Path: path, Reason: fmt.Sprintf("it is segment %d under another name", s.First)}
	}
	info, err := l.files.FS.Stat(path)
	if err != nil {
		return nil, 0, err
	}
	return s, info.Size(), nil
}

func readFrameHeader(v *disk.View, start int64, salt uint32, index uint64) (f frame, ok bool, err error) {
	header, err := v.Bytes(start, frameBytes)
	if err != nil {
		return f, false, err
	}
	f, ok = decodeFrame(header, salt)
	return f, ok && f.index == index, nil
}

func readFrameData(v *disk.View, start int64, f *frame) (data []byte, ok bool, err error) {
	data, err = v.Bytes(start+frameBytes, int(f.length))
	return data, err == nil && disk.Checksum(0, data) == f.dataCRC, err
}
