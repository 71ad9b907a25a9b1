package replica

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"
)

// What follows is for any goroutine, once the replica has started.

// ErrNotLeader refuses what only a leader can do.
var ErrNotLeader = errors.New("this copy does not lead its group")

// do runs f on the replica's goroutine, unless ctx ends before it can begin.
func (r *Replica) do(ctx context.Context, f func() error) error {
	result := make(chan error, 1)
	select {
	case r.calls <- func() error { result <- f(); return nil }:
	case <-r.stopped:
		return ErrClosed
	case <-ctx.Done():
		return fmt.Errorf("the broker's disk is not answering: %w", context.Cause(ctx))
	}
	select {
	case err := <-result:
		return err
	case <-r.stopped:
		return ErrClosed
	}
}

// Current is Status as of now, if the replica answers in time.
func (r *Replica) Current(ctx context.Context) *Status {
	_ = r.do(ctx, func() error {
		r.publish()
		return nil
	})
	return r.Status()
}

// Permit lets a copy in a cluster stand for election. Until then it only follows and votes.
func (r *Replica) Permit(ctx context.Context) error {
	return r.do(ctx, func() error {
		r.permitted = true
		return nil
	})
}

// SkipTerms moves to a term that goes by the clock, which an earlier life of this disk cannot have
// used. Raft takes two entries with one index and term for the same.
func (r *Replica) SkipTerms(ctx context.Context) error {
	return r.do(ctx, func() error {
		term := Epoch(r.storage.identity.Term)<<epochShift + uint64(min(max(time.Now().Unix(), 0), maxSkippedTerms))
		if term <= r.storage.identity.Term {
			return nil
		}
		// Raft takes a term only from a message.
		return r.step(&raftpb.Message{Type: raftpb.MsgAppResp.Enum(), From: new(r.id), To: new(r.id), Term: new(term)})
	})
}

// maxSkippedTerms leaves an epoch room for elections, however wrong the clock.
const maxSkippedTerms = 3 << (epochShift - 2)

// Decline tells leaders not to hand over to this copy.
func (r *Replica) Decline(ctx context.Context) error {
	return r.do(ctx, func() error {
		r.unfit = true
		return nil
	})
}

// Transfer starts handing the leadership to another voter. Raft gives up after an election timeout,
// and if that voter has been told by then, the group holds an election.
func (r *Replica) Transfer(ctx context.Context, to uint64) error {
	return r.do(ctx, func() error {
		r.transfer(to)
		return nil
	})
}

// Found makes an empty copy the sole voter of a new group.
func (r *Replica) Found(ctx context.Context, roster *Roster) error {
	return r.do(ctx, func() error { return r.found(roster) })
}

func (r *Replica) found(roster *Roster) error {
	r.storage.startCommit, r.permitted = 1, true
	return r.node.Bootstrap([]raft.Peer{{ID: r.id, Context: roster.Encode()}})
}

// ErrGone means that retention has taken an entry.
var ErrGone = raft.ErrCompacted

// TermAt returns the term of an entry, or 0 if the log is shorter.
func (r *Replica) TermAt(ctx context.Context, index uint64) (term uint64, err error) {
	err = r.do(ctx, func() (err error) {
		if term, err = r.storage.Term(index); errors.Is(err, raft.ErrUnavailable) {
			return nil
		}
		return err
	})
	return term, err
}

// EndOf returns how many bytes of a segment hold the entries up to an applied one.
func (r *Replica) EndOf(ctx context.Context, segment, index uint64) (bytes int64, err error) {
	err = r.do(ctx, func() (err error) {
		bytes, err = r.storage.log.EndOf(segment, index)
		return err
	})
	return bytes, err
}

// An amendment is a change of roster that has been proposed.
type amendment struct {
	index uint64
	done  chan error
}

// Amend has the leader change the roster, and waits until that is applied. The change may give or
// take one vote. After an error it may take effect all the same.
func (r *Replica) Amend(ctx context.Context, change func(*Roster) error) error {
	done := make(chan error, 1)
	err := r.do(ctx, func() error {
		if r.leadTerm == 0 {
			return ErrNotLeader
		} else if r.amendment != nil {
			return errors.New("an earlier change of members is not yet committed; try again")
		}
		next := r.roster.next()
		if err := change(next); err != nil {
			return err
		} else if bytes.Equal(next.Encode(), r.roster.next().Encode()) {
			done <- nil
			return nil
		} else if next.votersChangedFrom(r.roster) > 1 || !next.Votes(r.id) {
			return errors.New("a change of members may move one vote at a time, and not the leader's")
		}
		if err := r.node.ProposeConfChange(next.change()); err != nil {
			return errors.New("the leadership is being handed over; try again")
		}
		r.amendment = &amendment{r.storage.log.LastIndex() + 1, done}
		return nil
	})
	if err != nil {
		return err
	}
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return fmt.Errorf("a majority of the voters has not taken the change yet: %w", context.Cause(ctx))
	}
}

func (r *Replica) endAmendment(err error) {
	if r.amendment != nil {
		r.amendment.done <- err
		r.amendment = nil
	}
}

func changeEntry(roster *Roster, index, term uint64) (*raftpb.Entry, error) {
	data, err := proto.Marshal(roster.change())
	return &raftpb.Entry{Index: new(index), Term: new(term), Type: raftpb.EntryConfChange.Enum(), Data: data}, err
}

func (r *Replica) applyRoster(e *raftpb.Entry) ([]byte, error) {
	roster, err := RosterIn(e.GetIndex(), uint8(e.GetType()), e.GetData())
	if err != nil {
		return nil, err
	}
	for _, step := range roster.stepsFrom(r.roster) {
		r.node.ApplyConfChange(step)
	}
	if e.GetIndex() > r.storage.startCommit {
		r.lastRoster = roster
	}
	if r.setRoster(roster); r.leadTerm != 0 {
		r.probing = true
		r.askForLease()
	}
	return roster.Encode(), nil
}

func (r *Replica) setRoster(roster *Roster) {
	r.roster = roster
	for id := range r.byID {
		if roster.Find(id) == nil {
			delete(r.byID, id)
		}
	}
	for _, m := range roster.Members {
		if m.ID != r.id && r.byID[m.ID] == nil {
			r.byID[m.ID] = &peer{mark: r.hinted[m.ID]}
		}
	}
}
