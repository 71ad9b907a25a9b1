package datadir

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/apogee/apogee/internal/commitlog"
	"github.com/apogee/apogee/internal/disk"
	"github.com/apogee/apogee/internal/index"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/record"
	"github.com/apogee/apogee/internal/replica"
	"github.com/apogee/apogee/internal/state"
	"github.com/apogee/apogee/internal/store"
)

// Check verifies a data directory that no broker is using. Damage is in the report, not an error.
func Check(ctx context.Context, d Dir) (*Report, error) {
	lock, err := d.lock()
	if err != nil {
		return nil, err
	}
	defer func() { _ = lock.Close() }()
	if err := store.CheckFinished(d.FS, d.Path); err != nil {
		return nil, err
	}
	s, err := newSurvey(ctx, d)
	return &s.Report, err
}

// A survey is all that reading a directory has shown.
type survey struct {
	Dir
	Report
	logSurvey

	stateEntry   uint64 // that the derived rows reflect; 0 if they are missing or damaged
	stateDamaged bool

	snapshot        uint64 // 0 if there is none
	snapshotDamaged bool   // or missing where the log needs one

	indexed    map[uint64]uint64 // the last entry of each index file, or 0 if it is damaged
	indexEnds  map[message.QueueID]int64
	badIndexes []uint64

	member          uint64 // by the log and the rows
	id              uint64 // by the identity file
	identityDamaged bool
}

func newSurvey(ctx context.Context, d Dir) (*survey, error) {
	s := &survey{Dir: d, Report: Report{Damage: []Damage{}}, indexed: map[uint64]uint64{}, indexEnds: map[message.QueueID]int64{}}
	// The derived data comes first, as it is the witness of how far the log once went.
	for _, step := range []func(context.Context) error{s.readState, s.readSnapshot, s.readIndex, s.readLog, s.readIdentity} {
		if err := step(ctx); err != nil {
			return s, err
		}
	}
	if s.snapshot+1 < s.whole && !s.snapshotDamaged {
		s.snapshotDamaged = true
		s.damaged(s.join("log"), 0, "the snapshot of the rows, a .rows file of entry %d or later, is missing", s.whole-1)
	}
	return s, nil
}

func (s *survey) damaged(file string, offset int64, format string, args ...any) {
	s.Damage = append(s.Damage, Damage{File: file, Offset: offset, Reason: fmt.Sprintf(format, args...)})
}

func (s *survey) note(derived bool, found ...*disk.DamageError) {
	for _, d := range found {
		s.Damage = append(s.Damage, Damage{d.Path, d.Offset, d.Reason, derived})
	}
}

func (s *survey) noteMember(key, value []byte) {
	if state.IsMembers(key) {
		s.noteRoster(replica.DecodeRoster(value))
	}
}

func (s *survey) noteRoster(roster *replica.Roster, err error) {
	if err != nil {
		return
	}
	if s.Shared = s.Shared || len(roster.Members) > 1 || roster.Forced; len(roster.Members) == 1 {
		s.member = roster.Members[0].ID
	}
}

func (s *survey) readState(context.Context) (err error) {
	s.stateEntry, err = state.Inspect(s.FS, s.join("state"), func(key, value []byte) bool {
		s.noteMember(key, value)
		return true
	})
	if !errors.Is(err, state.ErrDamaged) {
		return err
	}
	s.stateEntry, s.stateDamaged = 0, true
	s.note(true, &disk.DamageError{Path: s.join("state"), Reason: err.Error()})
	return nil
}

// walkSnapshot shows visit the snapshot's intact records.
func (s *survey) walkSnapshot(visit func(record.Record) error) (commitlog.Findings, error) {
	salvage := salvager{sparse: true, skipped: func(int64, uint64) {}, found: func(r record.Record, _ int64, _ uint64) error { return visit(r) }}
	return commitlog.Inspect(commitlog.Inspection{Files: s.snapshots(), Number: s.snapshot, Bundle: true}, salvage.piece)
}

func (s *survey) readSnapshot(context.Context) error {
	all, err := numbers(s.snapshots())
	if err != nil || len(all) == 0 || slices.Max(all) == 0 { // number 0 is one in the making
		return err
	}
	s.snapshot = slices.Max(all)
	found, err := s.walkSnapshot(func(r record.Record) error {
		key, value, err := r.Row()
		s.noteMember(key, value)
		return err
	})
	s.snapshotDamaged = len(found.Damage) > 0
	s.note(false, found.Damage...)
	return err
}

func (s *survey) readIndex(ctx context.Context) error {
	all, err := numbers(s.index())
	for i, number := range all {
		if err := s.step(ctx, "checking the index", i, len(all)); err != nil {
			return err
		}
		contents, err := index.Inspect(s.index(), number, false)
		if damage, ok := errors.AsType[*disk.DamageError](err); ok {
			s.badIndexes = append(s.badIndexes, number)
			s.note(true, damage)
		} else if err != nil {
			return err
		}
		s.indexed[number] = contents.LastEntry
		for q, end := range contents.Ends {
			s.indexEnds[q] = max(s.indexEnds[q], end)
		}
	}
	return err
}

func (s *survey) readIdentity(context.Context) error {
	path := s.join("identity")
	id, term, err := replica.ReadIdentity(s.FS, path)
	damage, damaged := errors.AsType[*disk.DamageError](err)
	switch missing := errors.Is(err, fs.ErrNotExist); {
	case missing && s.nextEntry == 1: // the first vote has yet to write it
		return nil
	case missing:
		s.damaged(path, 0, "the file is missing")
	case damaged:
		s.note(false, damage)
	case err != nil:
		return err
	case s.member != 0 && s.member != id && !s.Shared:
		s.damaged(path, 0, "it names member %x, and the log belongs to %x", id, s.member)
	default:
		s.id, s.term = id, max(s.term, term)
		return nil
	}
	s.identityDamaged = true
	return nil
}
