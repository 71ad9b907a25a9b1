package datadir

import (
	"fmt"
	"slices"

	"github.com/apogee/apogee/internal/commitlog"
	"github.com/apogee/apogee/internal/disk"
	"github.com/apogee/apogee/internal/index"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/record"
	"github.com/apogee/apogee/internal/replica"
)

// logOffsetLeap is how far a repair moves the next log offset when the log has lost an end of
// unknown length. It is more than 200 segments can hold.
const logOffsetLeap = 1 << 32

// A logSurvey is what reading the log's records in order has shown.
type logSurvey struct {
	parts        []*part
	headless     []*part  // kept files that have yet to be placed, by their first record
	spare        []uint64 // files that are no part of the log
	strayDamaged bool     // one of those is damaged
	lastKept     uint64
	durable      uint64 // an entry that is known to have been synced
	whole        uint64 // the first entry after the last kept file

	nextEntry, term uint64
	nextLogOffset   int64
	inDoubt         bool   // something was skipped since the last record
	lastSkipped     uint64 // the last entry of which rows may have been skipped

	queues  map[message.QueueID]queueScan
	holes   []hole
	dropped map[message.TopicID]bool
}

type queueScan struct {
	end    int64
	losses int // how many spans of records had been lost before its last message
}

// A hole is offsets that a queue skips across lost records.
type hole struct {
	queue      message.QueueID
	first, end int64
}

func newLogSurvey() logSurvey {
	return logSurvey{
		lastKept: disk.Kept, whole: 1, nextEntry: 1, nextLogOffset: record.FirstLogOffset,
		queues: map[message.QueueID]queueScan{}, dropped: map[message.TopicID]bool{},
	}
}

func (s *logSurvey) skipped(entry uint64) { s.inDoubt, s.lastSkipped = true, max(s.lastSkipped, entry) }

// walk shows found the intact records of a part's file.
func (s *survey) walk(p *part, skipped func(int64, uint64), found func(record.Record, int64, uint64) error) (commitlog.Findings, error) {
	salvage, hinted := salvager{sparse: p.kept(), skipped: skipped, found: found}, false
	in := commitlog.Inspection{Files: s.log(), Number: p.number, Bundle: p.kept(), Last: p.last, Durable: s.durable, Until: p.until}
	return commitlog.Inspect(in, func(piece commitlog.Piece) error {
		if piece.Damaged && !hinted {
			contents, _ := index.Inspect(s.index(), p.number, true) // without it, less may be saved
			salvage.starts, hinted = contents.Starts, true
		} else if piece.Kind != 0 && !piece.Damaged {
			s.noteRoster(replica.RosterIn(piece.Index, piece.Kind, piece.Data))
		}
		return salvage.piece(piece)
	})
}

// readPart reads the next file of the log.
func (s *survey) readPart(p *part) error {
	path, known := s.log().Path(p.number), len(s.Damage)
	var (
		header  commitlog.Range
		misfit  *disk.DamageError // what is wrong even if every checksum is right
		noteOdd = func(at int64, format string, args ...any) {
			if misfit == nil {
				misfit = &disk.DamageError{Path: path, Offset: at, Reason: fmt.Sprintf(format, args...)}
			}
		}
		// A gap in the log offsets must have a cause that is already known.
		start = func(at, logOffset int64) {
			if p.starts = logOffset; logOffset < s.nextLogOffset || logOffset > s.nextLogOffset && !s.inDoubt {
				noteOdd(at, "it starts at log offset %d, where %d belongs", logOffset, s.nextLogOffset)
			}
		}
	)
	p.FirstLogOffset = s.nextLogOffset
	if p.kept() {
		if header, _ = commitlog.ReadBundle(s.log(), nil, p.number, nil); header.Next != 0 { // walk reports any failure
			start(0, header.FirstLogOffset)
			s.reach(header.FirstLogOffset, true)
		}
	}
	found, err := s.walk(p, func(at int64, entry uint64) {
		if s.inDoubt = true; !p.kept() {
			s.skipped(entry)
		}
		noteOdd(at, "the record fails its checksum")
	}, func(r record.Record, at int64, _ uint64) error {
		if p.starts == 0 {
			start(at, r.LogOffset())
		}
		if r.LogOffset() < s.nextLogOffset || r.LogOffset() > s.nextLogOffset && !p.kept() && !s.inDoubt {
			noteOdd(at, "found log offset %d where %d belongs", r.LogOffset(), s.nextLogOffset)
		}
		if r.LogOffset() < s.nextLogOffset {
			return nil
		}
		s.reach(r.LogOffset(), !p.kept() || s.inDoubt)
		s.nextLogOffset++
		if err := s.noteRecord(r); err != nil {
			return fmt.Errorf("byte %d of %s: %w", at, path, err)
		}
		return nil
	})
	if err != nil {
		return err
	}
	if s.note(false, found.Damage...); misfit != nil && len(found.Damage) == 0 {
		s.note(false, misfit)
	}
	if found.Torn.Bytes > 0 {
		s.TornTail = &Damage{File: path, Offset: found.Torn.Offset, Reason: fmt.Sprintf("a crash interrupted a write of %d bytes", found.Torn.Bytes)}
	}
	p.Next, p.damaged, s.term = found.Next, len(s.Damage) > known, max(s.term, found.Term)
	if p.kept() {
		p.Next, s.whole = max(header.Next, p.First+1), max(header.Next, p.First+1)
		if header.Next != 0 {
			s.reach(header.NextLogOffset, s.inDoubt)
		}
	} else if p.damaged && p.Next == p.First {
		p.Next++
		s.skipped(p.First)
	}
	s.parts, s.nextEntry = append(s.parts, p), p.Next
	return nil
}

// reach moves on to a log offset. Those on the way were lost, or else let go by retention.
func (s *survey) reach(logOffset int64, lost bool) {
	if lost && logOffset > s.nextLogOffset {
		s.LostRecords = append(s.LostRecords, Span{s.nextLogOffset, logOffset - 1})
	}
	s.nextLogOffset, s.inDoubt = max(s.nextLogOffset, logOffset), false
}

func (s *survey) noteRecord(r record.Record) error {
	switch {
	case r.ChangesRows():
		_, _, err := r.Row()
		return err
	case r.Kind() == record.DropQueues:
		id, err := r.DroppedTopic()
		s.dropped[id] = true
		return err
	case r.Kind() != record.Message:
		return fmt.Errorf("this Apogee does not know records of kind %d; run a newer release", r.Kind())
	}
	var m message.Stored
	if err := r.Message(&m); err != nil {
		return err
	}
	s.noteHole(m.Queue, m.QueueOffset)
	s.queues[m.Queue] = queueScan{m.QueueOffset + 1, len(s.LostRecords)}
	s.Messages++
	return nil
}

// noteHole is given an offset that a queue is known to have reached.
func (s *survey) noteHole(q message.QueueID, reached int64) {
	if before := s.queues[q]; reached > before.end && before.losses < len(s.LostRecords) && !q.IsHeld() {
		s.holes = append(s.holes, hole{q, before.end, reached})
	}
}

// finish gives each damaged part the log offsets up to the next part's, and checks that the index
// files belong to the parts that they are named for.
func (s *survey) finish() {
	if s.inDoubt {
		s.LostRecords = append(s.LostRecords, Span{s.nextLogOffset, -1})
		s.nextLogOffset += logOffsetLeap
	}
	next, sound := s.nextLogOffset, !s.logDamaged()
	for _, p := range slices.Backward(s.parts) {
		if p.damaged {
			p.NextLogOffset, next = next, p.FirstLogOffset
		} else if p.starts != 0 {
			next = p.starts
		}
		if last := s.indexed[p.number]; last != 0 && last+1 != p.Next && sound {
			s.badIndexes = append(s.badIndexes, p.number)
			s.note(true, &disk.DamageError{Path: s.index().Path(p.number), Reason: "it is the index of another log"})
		}
	}
}

func (s *logSurvey) logDamaged() bool {
	return slices.ContainsFunc(s.parts, func(p *part) bool { return p.damaged })
}
