package replica

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"
)

// A Member is one copy of a broker group.
type Member struct {
	ID      uint64 `json:"id,string"`
	Node    string `json:"node,omitempty"`    // what operators call it
	Address string `json:"address,omitempty"` // where clients reach it
	Number  int64  `json:"number,omitempty"`  // its broker id while it does not lead
	Voter   bool   `json:"voter,omitempty"`
	// MeantToVote is what Voter is to become: a vote is given only to a copy that has caught up.
	MeantToVote bool `json:"meantToVote,omitempty"`
}

// A Roster is a group's members and what they have agreed on. Each change is an entry of the log
// with the whole of it, as JSON. One that has been shared is never changed.
type Roster struct {
	// Lineage is the id of the founder. Logs of different lineages have nothing in common.
	Lineage uint64   `json:"lineage,string"`
	Members []Member `json:"members"`
	// Home is the node that leads whenever it can.
	Home string `json:"home,omitempty"`
	// Standing has the nodes that an operator has added (true) or removed (false).
	Standing map[string]bool `json:"standing,omitempty"`
	// Sync makes a sole voter wait for a learner, as RocketMQ's SYNC_MASTER does.
	Sync bool `json:"sync,omitempty"`
	// Forming, unless 0, is how many voters a new group needs before it serves.
	Forming int `json:"forming,omitempty"`
	// Forced marks the change that began an epoch. Nobody voted on it.
	Forced bool `json:"forced,omitempty"`
}

// Alone returns the roster of a group of one.
func Alone(id uint64) *Roster {
	return &Roster{Lineage: id, Members: []Member{{ID: id, Voter: true, MeantToVote: true}}}
}

// Find returns a member, or nil.
func (r *Roster) Find(id uint64) *Member {
	if at := slices.IndexFunc(r.Members, func(m Member) bool { return m.ID == id }); at >= 0 {
		return &r.Members[at]
	}
	return nil
}

// Votes reports whether a copy is a voter.
func (r *Roster) Votes(id uint64) bool {
	m := r.Find(id)
	return m != nil && m.Voter
}

// Voters counts the voters.
func (r *Roster) Voters() (n int) {
	for _, m := range r.Members {
		if m.Voter {
			n++
		}
	}
	return n
}

// SoleVoter reports whether a copy commits by itself.
func (r *Roster) SoleVoter(id uint64) bool { return r.Votes(id) && r.Voters() == 1 }

// next returns a copy to change.
func (r *Roster) next() *Roster {
	next := *r
	next.Members, next.Standing, next.Forced = slices.Clone(r.Members), map[string]bool{}, false
	maps.Copy(next.Standing, r.Standing)
	return &next
}

// Encode returns the roster as the log and the checkpoint have it.
func (r *Roster) Encode() []byte {
	text, _ := json.Marshal(r) // text and numbers cannot fail
	return text
}

// DecodeRoster is the reverse of Encode. Given nothing, it returns a roster with no members.
func DecodeRoster(b []byte) (*Roster, error) {
	if lone := new(raftpb.ConfState); proto.Unmarshal(b, lone) == nil && len(lone.GetVoters()) == 1 {
		return Alone(lone.GetVoters()[0]), nil // a group of one may also be stored in Raft's own form
	}
	r := new(Roster)
	if len(b) > 0 {
		if err := json.Unmarshal(b, r); err != nil {
			return nil, fmt.Errorf("reading the group's members: %w", err)
		}
	}
	return r, nil
}

// change returns the data of the entry that brings the roster in.
func (r *Roster) change() *raftpb.ConfChange {
	return &raftpb.ConfChange{Type: raftpb.ConfChangeUpdateNode.Enum(), Context: r.Encode()}
}

// RosterIn returns the roster that an entry of Raft's own brings in.
func RosterIn(index uint64, kind uint8, data []byte) (*Roster, error) {
	var change raftpb.ConfChange
	if raftpb.EntryType(kind) != raftpb.EntryConfChange || proto.Unmarshal(data, &change) != nil {
		return nil, fmt.Errorf("entry %d is of a kind that this Apogee does not know; run a newer release", index)
	}
	if len(change.GetContext()) == 0 {
		return Alone(change.GetNodeId()), nil
	}
	return DecodeRoster(change.GetContext())
}

func (r *Roster) confState() *raftpb.ConfState {
	state := new(raftpb.ConfState)
	for _, m := range r.Members {
		if m.Voter {
			state.Voters = append(state.Voters, m.ID)
		} else {
			state.Learners = append(state.Learners, m.ID)
		}
	}
	return state
}

// stepsFrom returns what Raft must be told to get from an earlier roster to this one. New voters
// come first, since it insists on having one at all times.
func (r *Roster) stepsFrom(earlier *Roster) (steps []*raftpb.ConfChange) {
	add := func(kind raftpb.ConfChangeType, id uint64) {
		steps = append(steps, &raftpb.ConfChange{Type: kind.Enum(), NodeId: new(id)})
	}
	for _, m := range r.Members {
		if m.Voter && !earlier.Votes(m.ID) {
			add(raftpb.ConfChangeAddNode, m.ID)
		}
	}
	for _, m := range r.Members {
		if !m.Voter && (earlier.Find(m.ID) == nil || earlier.Votes(m.ID)) {
			add(raftpb.ConfChangeAddLearnerNode, m.ID)
		}
	}
	for _, m := range earlier.Members {
		if r.Find(m.ID) == nil {
			add(raftpb.ConfChangeRemoveNode, m.ID)
		}
	}
	return steps
}

// votersChangedFrom counts the copies that vote in one roster and not in the other.
func (r *Roster) votersChangedFrom(earlier *Roster) (n int) {
	for _, m := range slices.Concat(r.Members, earlier.Members) {
		if m.Voter && r.Votes(m.ID) != earlier.Votes(m.ID) {
			n++
		}
	}
	return n
}

// Seat puts a member in the place of any that has its id, its node or its address, and gives it a
// broker id that no other has.
func (r *Roster) Seat(m Member) {
	r.Members = slices.DeleteFunc(r.Members, func(other Member) bool {
		if !other.SamePlace(m) {
			return false
		}
		m.Number = cmp.Or(m.Number, other.Number)
		return true
	})
	holder := func(number int64) int {
		return slices.IndexFunc(r.Members, func(other Member) bool { return other.Number == number })
	}
	free := int64(1)
	for holder(free) >= 0 {
		free++
	}
	// A master goes by 0, so it can give way to a slave that asks for its number.
	if at := holder(m.Number); at >= 0 && r.SoleVoter(r.Members[at].ID) {
		r.Members[at].Number = free
	} else if at >= 0 || m.Number == 0 {
		m.Number = free
	}
	r.Members = append(r.Members, m)
	slices.SortFunc(r.Members, func(a, b Member) int { return cmp.Compare(a.Number, b.Number) })
}

// SamePlace reports whether two members cannot both be in a roster.
func (m Member) SamePlace(other Member) bool {
	return m.ID == other.ID || m.Address != "" && (m.Address == other.Address || m.Node == other.Node)
}

// MaxMembers bounds a group's copies.
const MaxMembers = 16
