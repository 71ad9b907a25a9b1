package datadir

import (
	"slices"

	"github.com/apogee/apogee/internal/commitlog"
	"github.com/apogee/apogee/internal/record"
)

// A salvager finds the intact records of one file. It never searches for one, since a message's
// body can hold anything: a record starts where a frame's data does, where the one before it ends,
// or where the index file says.
type salvager struct {
	starts []uint32 // from the index file, if there is one
	sparse bool     // log offsets do not count up by one: it is a kept file or a snapshot

	found   func(r record.Record, at int64, entry uint64) error
	skipped func(at int64, entry uint64) // bytes that may have been records
}

func (s *salvager) piece(p commitlog.Piece) error {
	if p.Kind != 0 { // Raft's own
		return nil
	}
	for at := 0; at < len(p.Data); {
		r := intactAt(p.Data, at)
		if r == nil {
			r = withTrueSize(p.Data[at:])
		}
		if r == nil {
			s.skipped(p.Offset+int64(at), p.Index)
			at = s.after(p, at)
			continue
		}
		if err := s.found(r, p.Offset+int64(at), p.Index); err != nil {
			return err
		}
		at += len(r)
	}
	if p.Partial {
		s.skipped(p.Offset+int64(len(p.Data)), p.Index)
	}
	return nil
}

func intactAt(data []byte, at int) record.Record {
	if r, _, err := record.Cut(data[at:]); err == nil && r.Intact() {
		return r
	}
	return nil
}

// withTrueSize returns the first record of data if all that is wrong with it is one byte of its
// size. Stepping by such a size could land on something in its body that looks like a record.
func withTrueSize(data []byte) record.Record {
	if len(data) < record.HeaderBytes {
		return nil
	}
	for shift := 0; shift < 24; shift += 8 {
		for change := 1; change < 256; change++ {
			size := record.Size(data) ^ change<<shift
			if size < record.HeaderBytes || size > len(data) || size < len(data) && intactAt(data, size) == nil {
				continue
			}
			r := record.Record(slices.Clone(data[:size]))
			if r[4+shift/8] ^= byte(change); r.Intact() {
				return r
			}
		}
	}
	return nil
}

// after returns where to go on from a bad record.
func (s *salvager) after(p commitlog.Piece, at int) int {
	known := len(p.Data)
	if i, _ := slices.BinarySearch(s.starts, uint32(p.Offset)+uint32(at)+1); i < len(s.starts) {
		known = min(known, int(int64(s.starts[i])-p.Offset))
	}
	// The bad record's size counts only if whole records lead from there to a known start.
	bad, rest, err := record.Cut(p.Data[at:known])
	for previous := record.Record(nil); err == nil && len(rest) > 0; {
		var r record.Record
		if r, rest, err = record.Cut(rest); err != nil {
			break
		} else if previous == nil && !r.Intact() || previous != nil && !s.sparse && r.Intact() && previous.Intact() && r.LogOffset() != previous.LogOffset()+1 {
			return known
		}
		previous = r
	}
	if err != nil {
		return known
	}
	return at + len(bad)
}
