package commitlog

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"

	"github.com/apogee/apogee/internal/disk"
)

// What follows reads files that may be damaged, without opening the log, and changes none.

// A Piece is the data of one frame, or what lies where a frame's data should start.
type Piece struct {
	Entry
	Offset  int64 // of Data in the file
	Damaged bool
	Partial bool // more should follow Data than the file has
}

// Findings are what one file turned out to hold.
type Findings struct {
	Next, Term uint64 // the entry after its last frame, and that frame's term
	Damage     []*disk.DamageError
	Torn       TornTail
}

// An Inspection says which file to read.
type Inspection struct {
	Files  disk.Series
	Number uint64
	Bundle bool
	// Last marks the segment that was being written, which may be torn after the entry Durable.
	Last    bool
	Durable uint64
	// Until, unless 0, is the first entry of the next segment. What follows was cut off.
	Until uint64
}

// Inspect shows visit every piece of a file, going on past damage to the next valid frame.
func Inspect(in Inspection, visit func(Piece) error) (found Findings, err error) {
	var (
		path    = in.Files.Path(in.Number)
		s       = &segment{segmentHeader: segmentHeader{First: in.Number}, end: segmentHeaderBytes}
		bundle  bundleHeader
		damaged = func(offset int64, format string, args ...any) {
			found.Damage = append(found.Damage, &disk.DamageError{Path: path, Offset: offset, Reason: fmt.Sprintf(format, args...)})
		}
	)
	if in.Bundle {
		err = disk.ReadHeader(in.Files.FS, path, bundleMagic, &bundle)
		s.First, s.Salt, s.end = 1, bundle.Salt, bundleHeaderBytes
	} else if err = disk.ReadHeader(in.Files.FS, path, segmentMagic, &s.segmentHeader); err == nil && s.First != in.Number {
		damaged(0, "it is segment %d under another name", s.First)
		return Findings{Next: in.Number, Damage: found.Damage}, nil
	}
	damage, headless := errors.AsType[*disk.DamageError](err)
	if headless {
		found.Damage = append(found.Damage, damage)
	} else if err != nil {
		return found, err
	}
	found.Next, found.Term = s.First, s.PrevTerm
	err = in.Files.ReadWhole(in.Number, func(b []byte) error {
		if headless {
			s.Salt = findSalt(b, s)
		} else if in.Last {
			whole := *s
			if synced := whole.addWholeFrames(b); max(synced, in.Durable) < whole.next() {
				b, found.Torn = b[:whole.end], TornTail{path, whole.end, tornBytes(b[whole.end:], s.Salt)}
			}
		}
		size, used := int64(len(b)), int64(len(bytes.TrimRight(b, "\x00")))
		for at := s.end; at < used && found.Next != in.Until; {
			p := Piece{Entry: Entry{Index: found.Next}, Offset: min(at+frameBytes, size)}
			end := nextFrame(b, at, s.Salt, found.Next)
			if end > at {
				damaged(at, "the %d bytes where entry %d should start are no valid frame", min(end, used)-at, found.Next)
				p.Data, p.Damaged = b[min(p.Offset, end):end], true
			} else if f, _ := decodeFrame(b[at:], s.Salt); f.isWitness() {
				found.Next, found.Term, at = f.index, f.term, at+frameBytes
				continue
			} else {
				end = min(p.Offset+int64(f.length), size)
				p.Entry, p.Partial = Entry{f.index, f.term, f.kind, b[p.Offset:end]}, end < p.Offset+int64(f.length)
				if p.Damaged = p.Partial || disk.Checksum(0, p.Data) != f.dataCRC; p.Partial {
					damaged(size, "the file ends in the middle of entry %d", f.index)
				} else if p.Damaged {
					damaged(at, "entry %d fails its checksum", f.index)
				} else if f.index != found.Next && len(found.Damage) == 0 {
					damaged(at, "found entry %d where %d belongs", f.index, found.Next)
				}
				found.Next, found.Term = f.index+1, f.term
			}
			if err := visit(p); err != nil {
				return err
			}
			at = end
		}
		if found.Next > bundle.Frames && (!headless || found.Next > s.First) {
			return nil
		} else if len(found.Damage) == 0 {
			damaged(size, "the file ends after %d of its %d frames", found.Next-1, bundle.Frames)
		}
		return visit(Piece{Entry: Entry{Index: found.Next}, Offset: size, Damaged: true, Partial: true})
	})
	return found, err
}

// mayBeFrame is a cheap test of whether b starts with the frame of an entry from first on.
func mayBeFrame(b []byte, first uint64) bool {
	return len(b) >= frameBytes && binary.LittleEndian.Uint64(b[16:])-first <= maxSegmentEntries
}

// nextFrame returns where the first valid header of an entry from first on is, or the end of b.
func nextFrame(b []byte, at int64, salt uint32, first uint64) int64 {
	for ; at < int64(len(b)); at++ {
		if mayBeFrame(b[at:], first) {
			if _, ok := decodeFrame(b[at:], salt); ok {
				break
			}
		}
	}
	return at
}

// wholeFrame decodes the frame of an entry, if b starts with all of it.
func wholeFrame(b []byte, salt uint32, index uint64) (f frame, ok bool) {
	if len(b) >= frameBytes {
		f, ok = decodeFrame(b, salt)
	}
	return f, ok && f.index == index && int(f.length) <= len(b)-frameBytes && disk.Checksum(0, b[frameBytes:][:f.length]) == f.dataCRC
}

// addWholeFrames adds the frames of the file b up to the first invalid one, and returns the last
// entry that any frame beyond it knew to be on disk.
func (s *segment) addWholeFrames(b []byte) (synced uint64) {
	for {
		f, ok := wholeFrame(b[s.end:], s.Salt, s.next())
		if !ok {
			return lastSyncedIn(b[s.end:], s)
		}
		s.add(&f)
	}
}

// findSalt works out the salt of a file whose header is lost. A frame found by searching may be
// part of a message, so it counts only if its salt leads from frame to frame to the file's end.
func findSalt(b []byte, s *segment) uint32 {
	used := int64(len(bytes.TrimRight(b, "\x00")))
	for at := s.end; at < used; at++ {
		if !mayBeFrame(b[at:], s.First) {
			continue
		}
		chain := segment{segmentHeader: segmentHeader{First: binary.LittleEndian.Uint64(b[at+16:]), Salt: saltOf(b[at:])}, end: at}
		for f, ok := wholeFrame(b[at:], chain.Salt, chain.First); ok; f, ok = wholeFrame(b[chain.end:], chain.Salt, chain.next()) {
			chain.add(&f)
		}
		if at == s.end && len(chain.starts) > 0 || len(chain.starts) > 1 && tornBytes(b[chain.end:], chain.Salt) == 0 {
			return chain.Salt
		}
	}
	return rand.Uint32() // one that no message can have been made for
}

// saltOf runs a frame header's checksum backwards, to the salt that it started from.
func saltOf(header []byte) uint32 {
	crc := ^binary.LittleEndian.Uint32(header)
	for i := frameBytes - 1; i >= 4; i-- {
		for range 8 {
			low := crc >> 31
			crc = (crc^low*crc32.Castagnoli)<<1 | low
		}
		crc ^= uint32(header[i])
	}
	return ^crc
}

// A Prefix is the part of a segment that has been written in full.
type Prefix struct {
	Bytes      int64
	Next, Term uint64 // the entry after its last, and that one's term
}

// WrittenPrefix measures the content b of a segment that a broker may be writing.
// ok is false if what ends the prefix is damage.
func WrittenPrefix(b []byte) (p Prefix, ok bool) {
	s := &segment{end: segmentHeaderBytes}
	if disk.DecodeHeader(b, "", segmentMagic, &s.segmentHeader) != nil {
		return p, false
	}
	if ok = s.addWholeFrames(b) < s.next(); !ok { // the writer may have overtaken the search
		_, ok = wholeFrame(b[s.end:], s.Salt, s.next())
	}
	return Prefix{s.end, s.next(), s.term(s.next() - 1)}, ok
}
