package replica

import (
	"math/rand/v2"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/apogee/apogee/internal/commitlog"
	"github.com/apogee/apogee/internal/disk"
)

// What a check or a repair needs to know of a group of one, which is not running.

// NewID returns an id for a new member. Its encoding has one size, so that simulations replay.
func NewID() uint64 { return 1<<61 + rand.Uint64N(1<<61) }

// ReadIdentity returns the id and the term in an identity file.
func ReadIdentity(fs vfs.FS, path string) (id, term uint64, err error) {
	var i identity
	err = disk.ReadHeader(fs, path, identityMagic, &i)
	return i.ID, i.Term, err
}

// WriteIdentity makes the identity file of a member that has voted for itself in a term.
func WriteIdentity(fs vfs.FS, path string, id, term uint64) error {
	return (&storage{fs: fs, identityPath: path, identity: identity{ID: id}}).saveVote(term, id)
}

// Alone returns the membership of a group of one.
func Alone(id uint64) ([]byte, error) { return proto.Marshal(&raftpb.ConfState{Voters: []uint64{id}}) }

// SoleMember is the reverse of Alone. It returns 0 for any other membership.
func SoleMember(members []byte) uint64 {
	var state raftpb.ConfState
	if proto.Unmarshal(members, &state) != nil || len(state.GetVoters()) != 1 {
		return 0
	}
	return state.GetVoters()[0]
}

// Founder returns the member that an entry founds the group with, or 0.
func Founder(e commitlog.Entry) uint64 {
	var change raftpb.ConfChange
	if e.Index != 1 || raftpb.EntryType(e.Kind) != raftpb.EntryConfChange || proto.Unmarshal(e.Data, &change) != nil {
		return 0
	}
	return change.GetNodeId()
}
