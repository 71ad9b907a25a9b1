package replica

import (
	"errors"
	"fmt"
	"time"
)

// Raft's commit index is not synced, so a start works out what it can. That much is needed for
// safety: a copy that fell back by two changes of members might elect itself with an old quorum.

// findCommitted raises startCommit to all that the log shows to be committed, and returns the
// last roster in the log, committed or not.
func (s *storage) findCommitted() (last *Roster, err error) {
	s.startCommit = max(s.startCommit, min(s.log.LastIndex(), 1)) // the first entry founds the group
	changes, err := s.log.ChangesAfter(s.applied)
	if err != nil {
		return nil, err
	}
	last = s.startRoster
	for i, index := range changes {
		e, err := s.log.Read(index)
		if err == nil {
			last, err = RosterIn(index, e.Kind, e.Data)
		}
		if err != nil {
			return nil, err
		}
		// A leader proposes a change only once the one before is committed.
		if last.Forced || i < len(changes)-1 {
			s.startCommit = max(s.startCommit, index)
		}
	}
	return last, nil
}

// What follows changes a replica that has not started, which must then be closed and made anew.

// Holds reports whether the log has a committed entry, or has had it.
func (r *Replica) Holds(m Mark) (holds bool) {
	_ = catchUnreadable(func() error { // what cannot be read is not held
		holds = r.storage.holds(m)
		return nil
	})
	return holds
}

// Renounce makes the copy a new member, with no vote, that follows leaders from a term on.
func (r *Replica) Renounce(id, term uint64) error {
	s := r.storage
	s.identity = identity{id, max(term, s.identity.Term), id}
	return s.identity.write(s.fs, s.identityPath)
}

// Epoch returns how forced promotions rank a term. It is the term's upper half, so that Raft and
// name servers take any term of a later epoch for the higher.
func Epoch(term uint64) uint64 { return term >> epochShift }

const epochShift = 32

// epochsStart is where epochs count seconds from. By the clock, two promotions that do not know of
// each other still differ, and the later wins.
var epochsStart = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// Promote makes the copy the sole voter of a new epoch, above the given one, with its whole log.
func (r *Replica) Promote(self Member, above uint64) error {
	s := r.storage
	if s.log.LastIndex() == 0 {
		return errors.New("this copy is empty, so there is nothing to promote; promote one that has the data")
	}
	roster, others := r.lastRoster.next(), 0
	self.ID, self.Voter, self.MeantToVote = s.identity.ID, true, true
	for i := range roster.Members {
		if roster.Members[i].Voter = false; roster.Members[i].MeantToVote {
			others++
		}
	}
	if others == 1 { // a master with slaves: the old one comes back as a slave
		for i := range roster.Members {
			roster.Members[i].MeantToVote = false
		}
		roster.Home = ""
	}
	roster.Seat(self)
	roster.Forming, roster.Forced = 0, true

	seconds := uint64(min(max(time.Since(epochsStart)/time.Second, 0), 1<<30))
	term := max(Epoch(s.identity.Term)+1, above+1, seconds) << epochShift
	entry, err := changeEntry(roster, s.log.LastIndex()+1, term)
	// The identity comes first for its id, which may be new. Its term follows the log's.
	for _, step := range []func() error{func() error { return s.identity.write(s.fs, s.identityPath) }, func() error { return s.append(entry) }, s.log.Sync} {
		if err == nil {
			err = step()
		}
	}
	if err != nil {
		return fmt.Errorf("promoting: %w", err)
	}
	return nil
}
