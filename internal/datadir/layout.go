package datadir

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"

	"github.com/apogee/apogee/internal/commitlog"
	"github.com/apogee/apogee/internal/disk"
	"github.com/apogee/apogee/internal/record"
)

// A part is a stretch of the log's entries: one file, or one that is missing.
type part struct {
	number uint64 // 0 if there is no file
	commitlog.Range
	until   uint64 // where the next file starts, if this is a complete segment
	last    bool   // it was being written
	damaged bool   // so a repair replaces it with a kept file for its Range
	starts  int64  // the log offset at which it says it starts, or 0 if it does not
}

func (p *part) kept() bool { return p.number&disk.Kept != 0 }

// readLog divides the log's entries into parts, with no gap, and reads each.
func (s *survey) readLog(ctx context.Context) error {
	s.logSurvey = newLogSurvey()
	s.durable = max(s.stateEntry, s.snapshot)
	for _, last := range s.indexed {
		s.durable = max(s.durable, last)
	}
	layout, err := s.listLog()
	if err != nil {
		return err
	}
	for i, e := range layout {
		if err := s.step(ctx, "checking the log", i, len(layout)); err != nil {
			return err
		}
		if e.First > s.nextEntry {
			if err := s.readGap(e.First, layout[i:]); err != nil {
				return err
			}
		}
		p := &part{number: e.Number, Range: commitlog.Range{First: e.First}, last: i == len(layout)-1 && !e.Kept()}
		if i+1 < len(layout) && !e.Kept() {
			p.until = layout[i+1].First
		}
		if err := s.readPart(p); err != nil {
			return err
		}
		if i+1 < len(layout) && p.Next > layout[i+1].First {
			s.damaged(s.log().Path(p.number), 0, "it runs on into the entries of %s", s.log().Path(layout[i+1].Number))
			p.Next, p.damaged, s.nextEntry = layout[i+1].First, true, layout[i+1].First
		}
	}
	if s.endIsMissing() {
		if err := s.readGap(max(s.durable, s.nextEntry+uint64(len(s.headless)))+1, nil); err != nil {
			return err
		}
	}
	for _, h := range s.headless { // the other files cover all entries
		s.damaged(s.log().Path(h.number), 0, "the header fails its checksum")
		s.spare, s.strayDamaged = append(s.spare, h.number), true
	}
	s.finish()
	return nil
}

// endIsMissing reports whether the log once went on beyond its last file.
func (s *survey) endIsMissing() bool {
	if len(s.parts) == 0 {
		return s.durable > 0 || s.has("identity") || len(s.headless) > 0
	}
	last := s.parts[len(s.parts)-1]
	for number := range s.indexed {
		if number&disk.Kept == 0 && number >= last.First { // only a segment that another follows has one
			return true
		}
	}
	return last.kept() || s.durable >= s.nextEntry
}

// listLog puts the files in order, but for kept files without a header, which have no known place.
func (s *survey) listLog() ([]commitlog.Extent, error) {
	all, err := numbers(s.log())
	if err != nil {
		return nil, err
	}
	var placed []uint64
	for _, number := range all {
		if number&disk.Kept != 0 {
			s.lastKept = number
			if _, err := commitlog.ReadBundle(s.log(), nil, number, nil); disk.IsDamage(err) {
				p := &part{number: number}
				if p.starts, err = s.firstLogOffset(number); err != nil {
					return nil, err
				}
				s.headless = append(s.headless, p)
				continue
			}
		}
		placed = append(placed, number)
	}
	slices.SortFunc(s.headless, func(a, b *part) int { return cmp.Compare(a.starts, b.starts) })
	layout, leftovers, err := commitlog.Layout(s.log(), placed)
	if s.Files, s.spare = len(layout)+len(s.headless), leftovers; disk.IsDamage(err) { // a gap, which readLog finds too
		err = nil
	}
	return layout, err
}

var errFound = errors.New("found")

// firstLogOffset returns where a file starts as far as it tells, or 0.
func (s *survey) firstLogOffset(number uint64) (first int64, err error) {
	if r, err := commitlog.ReadBundle(s.log(), nil, number, nil); err == nil {
		return r.FirstLogOffset, nil
	}
	_, err = s.walk(&part{number: number}, func(int64, uint64) {}, func(r record.Record, _ int64, _ uint64) error {
		first = r.LogOffset()
		return errFound
	})
	if errors.Is(err, errFound) {
		err = nil
	}
	return first, err
}

// readGap accounts for the entries up to next, which no file claims. Kept files without a header
// belong there if their records come before those of the later files.
func (s *survey) readGap(next uint64, later []commitlog.Extent) (err error) {
	var limit int64
	for i := 0; len(s.headless) > 0 && limit == 0 && i < len(later); i++ {
		if limit, err = s.firstLogOffset(later[i].Number); err != nil {
			return err
		}
	}
	if n := len(s.parts); n > 0 && s.parts[n-1].Next == s.parts[n-1].First { // no file can stand for no entries
		s.parts[n-1].damaged = true
	}
	first, explained := s.nextEntry, false
	s.skipped(next - 1)
	for len(s.headless) > 0 && s.headless[0].starts < cmp.Or(limit, math.MaxInt64) && s.nextEntry < next {
		p := s.headless[0]
		s.headless, p.First, explained = s.headless[1:], s.nextEntry, true
		if err := s.readPart(p); err != nil {
			return err
		}
		s.skipped(next - 1)
	}
	if n := len(s.parts); n == 0 || !s.parts[n-1].damaged {
		s.parts = append(s.parts, &part{Range: commitlog.Range{First: s.nextEntry, FirstLogOffset: s.nextLogOffset}, damaged: true})
	} else if next == first+1 { // the frame that is known to be damaged
		explained = true
	}
	s.parts[len(s.parts)-1].Next, s.nextEntry = next, next
	if !explained {
		s.damaged(s.log().Path(first), 0, "entries %d to %d are missing: this file or a kept one in its place is gone, or the one before was cut short", first, next-1)
	}
	return nil
}
