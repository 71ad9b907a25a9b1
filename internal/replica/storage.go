package replica

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/apogee/apogee/internal/commitlog"
	"github.com/apogee/apogee/internal/disk"
)

const identityMagic = "APGI"

// identity is what a copy must remember apart from its log.
type identity struct {
	ID         uint64 // random, so that a copy with an empty disk is a new member
	Term, Vote uint64
}

// storage presents the commit log to Raft. The log is written once: it is Raft's log.
type storage struct {
	log *commitlog.Log

	fs           vfs.FS
	identityPath string
	identity     identity

	startCommit  uint64
	startMembers *raftpb.ConfState

	// unapplied holds the entries written since the start and not yet applied, which spares
	// reading them back.
	unapplied []*raftpb.Entry
}

func (s *storage) loadIdentity() error {
	err := disk.ReadHeader(s.fs, s.identityPath, identityMagic, &s.identity)
	switch empty := s.log.LastIndex() == 0; {
	case errors.Is(err, fs.ErrNotExist) && empty:
		s.identity.ID = NewID() // the first vote saves it, before any entry
		return nil
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%s is missing, though the log is not empty; restore it from a copy", s.identityPath)
	case err == nil && empty && s.identity.Term > 1:
		return fmt.Errorf("the log is empty, though %s shows that it was in use; restore the log from a copy", s.identityPath)
	case err != nil:
		return err
	}
	// A file restored from a copy may be older than the log. Leading in a term that the log
	// already has would pass old entries off as this leader's own.
	lastTerm, err := s.log.Term(s.log.LastIndex())
	if lastTerm > s.identity.Term {
		s.identity.Term, s.identity.Vote = lastTerm, s.identity.ID
	}
	return err
}

func (s *storage) saveVote(term, vote uint64) error {
	if term == s.identity.Term && vote == s.identity.Vote {
		return nil
	}
	s.identity.Term, s.identity.Vote = term, vote
	return disk.WriteFile(s.fs, s.identityPath, disk.EncodeHeader(identityMagic, s.identity))
}

func (s *storage) append(e *raftpb.Entry) error {
	s.unapplied = append(s.unapplied, e)
	return s.log.Append(commitlog.Entry{Index: e.GetIndex(), Term: e.GetTerm(), Kind: uint8(e.GetType()), Data: e.GetData()})
}

func (s *storage) forgetThrough(index uint64) {
	n := 0
	for n < len(s.unapplied) && s.unapplied[n].GetIndex() <= index {
		n++
	}
	kept := copy(s.unapplied, s.unapplied[n:])
	clear(s.unapplied[kept:])
	s.unapplied = s.unapplied[:kept]
}

func (s *storage) InitialState() (*raftpb.HardState, *raftpb.ConfState, error) {
	return &raftpb.HardState{Term: new(s.identity.Term), Vote: new(s.identity.Vote), Commit: new(s.startCommit)}, s.startMembers, nil
}

func (s *storage) Entries(lo, hi, maxSize uint64) ([]*raftpb.Entry, error) {
	var entries []*raftpb.Entry
	for index, size := lo, uint64(0); index < hi; index++ {
		e, err := s.entry(index)
		if err != nil {
			panic(unreadable{err})
		}
		if size += uint64(len(e.GetData())); size > maxSize && len(entries) > 0 {
			break
		}
		entries = append(entries, e)
	}
	return entries, nil
}

// unreadable carries a failure to read the log out of Raft, which would panic on it anyway,
// with less to say.
type unreadable struct{ err error }

func (s *storage) entry(index uint64) (*raftpb.Entry, error) {
	if len(s.unapplied) > 0 && index >= s.unapplied[0].GetIndex() {
		return s.unapplied[index-s.unapplied[0].GetIndex()], nil
	}
	e, err := s.log.Read(index)
	return &raftpb.Entry{Index: new(e.Index), Term: new(e.Term), Type: new(raftpb.EntryType(e.Kind)), Data: e.Data}, err
}

func (s *storage) Term(index uint64) (uint64, error) {
	if index > s.log.LastIndex() {
		return 0, raft.ErrUnavailable
	} else if index+1 < s.log.FirstIndex() {
		return 0, raft.ErrCompacted
	}
	term, err := s.log.Term(index)
	if err != nil {
		panic(unreadable{err})
	}
	return term, nil
}

func (s *storage) FirstIndex() (uint64, error) { return s.log.FirstIndex(), nil }
func (s *storage) LastIndex() (uint64, error)  { return s.log.LastIndex(), nil }

// Snapshot is asked for only on behalf of another member.
func (s *storage) Snapshot() (*raftpb.Snapshot, error) {
	return nil, raft.ErrSnapshotTemporarilyUnavailable
}

// ReadProposal returns the place and data of an entry, as [Machine.Apply] would be given them.
func ReadProposal(log *commitlog.Log, index uint64) (commitlog.Place, []byte, error) {
	e, err := log.Read(index)
	if err != nil {
		return commitlog.Place{}, nil, err
	}
	if raftpb.EntryType(e.Kind) != raftpb.EntryNormal {
		e.Data = nil
	}
	place, err := log.PlaceOf(index)
	return place, e.Data, err
}
