package replica

import (
	"errors"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/apogee/apogee/internal/commitlog"
	"github.com/apogee/apogee/internal/disk"
)

// storage presents the commit log to Raft. The log is written once: it is Raft's log.
type storage struct {
	log *commitlog.Log

	fs           vfs.FS
	identityPath string
	identity     identity

	startCommit uint64
	startRoster *Roster

	applied uint64
	// unapplied holds the entries written since the start and not yet applied, which spares
	// reading them back.
	unapplied []*raftpb.Entry
	// damage was met in an applied entry, on behalf of another member.
	damage error
}

func (s *storage) append(e *raftpb.Entry) error {
	index := e.GetIndex()
	if index <= s.log.LastIndex() { // a later leader's entry takes its place
		for n := len(s.unapplied); n > 0 && s.unapplied[n-1].GetIndex() >= index; n-- {
			s.unapplied[n-1], s.unapplied = nil, s.unapplied[:n-1]
		}
		if err := s.log.Truncate(index); err != nil {
			return err
		}
	}
	s.unapplied = append(s.unapplied, e)
	return s.log.Append(commitlog.Entry{Index: index, Term: e.GetTerm(), Kind: uint8(e.GetType()), Data: e.GetData()})
}

func (s *storage) forgetApplied() {
	n := 0
	for n < len(s.unapplied) && s.unapplied[n].GetIndex() <= s.applied {
		n++
	}
	kept := copy(s.unapplied, s.unapplied[n:])
	clear(s.unapplied[kept:])
	s.unapplied = s.unapplied[:kept]
}

func (s *storage) InitialState() (*raftpb.HardState, *raftpb.ConfState, error) {
	return &raftpb.HardState{Term: new(s.identity.Term), Vote: new(s.identity.Vote), Commit: new(s.startCommit)}, s.startRoster.confState(), nil
}

// entryOverhead keeps a run of tiny entries within a bound on their size.
const entryOverhead = 128

func (s *storage) Entries(lo, hi, maxSize uint64) ([]*raftpb.Entry, error) {
	var entries []*raftpb.Entry
	for index, size := lo, uint64(0); index < hi; index++ {
		e, err := s.entry(index)
		if err != nil {
			return nil, s.excuse(index, err)
		}
		if size += uint64(len(e.GetData())) + entryOverhead; size > maxSize && len(entries) > 0 {
			break
		}
		entries = append(entries, e)
	}
	return entries, nil
}

// unreadable carries a failure to read the log out of Raft, which would panic on it anyway,
// with less to say.
type unreadable struct{ err error }

func catchUnreadable(f func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			failure, ok := cause.(unreadable)
			if !ok {
				panic(cause)
			}
			err = failure.err
		}
	}()
	return f()
}

// excuse tells Raft that an entry is gone if this copy can do without it: retention has just
// taken it, or it is damaged and only another member needs it.
func (s *storage) excuse(index uint64, err error) error {
	switch {
	case index < s.log.FirstIndex():
	case disk.IsDamage(err) && index <= s.applied && index < s.log.LastIndex():
		s.damage = err
	default:
		panic(unreadable{err})
	}
	return raft.ErrCompacted
}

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
		return 0, s.excuse(index, err)
	}
	return term, nil
}

func (s *storage) FirstIndex() (uint64, error) { return s.log.FirstIndex(), nil }
func (s *storage) LastIndex() (uint64, error)  { return s.log.LastIndex(), nil }

// Snapshot has no data. It tells a member that it has to copy the files: see [Status.Behind].
func (s *storage) Snapshot() (*raftpb.Snapshot, error) {
	index := s.log.FirstIndex() - 1
	term, err := s.Term(index)
	if err != nil || index == 0 || s.damage != nil {
		return nil, raft.ErrSnapshotTemporarilyUnavailable
	}
	return &raftpb.Snapshot{Metadata: &raftpb.SnapshotMetadata{Index: new(index), Term: new(term)}}, nil
}

// A Mark names an entry. Two logs that have it agree up to there.
type Mark struct {
	Index uint64 `json:"index"`
	Term  uint64 `json:"term,string"`
}

// After reports whether a log that ends with m is more up to date than one that ends with other.
func (m Mark) After(other Mark) bool {
	return m.Term > other.Term || m.Term == other.Term && m.Index > other.Index
}

// holds reports whether the log has a committed entry, or has had it.
func (s *storage) holds(m Mark) bool {
	term, err := s.Term(m.Index)
	return errors.Is(err, raft.ErrCompacted) || err == nil && term == m.Term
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
