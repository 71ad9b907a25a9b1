// Package replica runs etcd's Raft over the commit log. A lone broker is a group of one: it
// elects itself, and an entry is committed once it is on its own disk.
//
// One goroutine owns Raft, writes the log and applies what is committed. A second one only
// syncs, so that writing, applying and replying go on while the disk is busy.
package replica

import (
	"errors"
	"fmt"
	"io"
	"log"
	"runtime"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/apogee/apogee/internal/commitlog"
)

// maxApplyBytes bounds the committed entries held in memory during a replay.
const maxApplyBytes = 4 << 20

// ErrClosed is why a replica stops when nothing has gone wrong.
var ErrClosed = errors.New("the broker is shutting down")

// A Machine is the state that the log drives. Its methods are called from one goroutine.
type Machine interface {
	// Apply is given every committed entry, once and in order.
	Apply(Committed) error
	// Lead says that this copy leads and has applied all earlier terms.
	// From now on, every entry with data is one of its own proposals.
	Lead()
	// Proposal returns the data of the next entry, or nil. While the disk is syncing, waiting
	// makes a larger entry at no cost in time. The data must not change until it is applied.
	Proposal(syncing bool) ([]byte, error)
	// Written says that all proposals so far are in the file, though perhaps not on disk.
	Written()
	// StepDown says that proposals not yet applied may never be.
	StepDown(cause error)
}

// Committed is an entry to apply.
type Committed struct {
	Index uint64
	Place commitlog.Place
	Data  []byte // a proposal; empty for Raft's own entries
	// Members, if set, is the new membership. The machine keeps it with its checkpoint.
	Members []byte
}

// Options are what a replica starts from.
type Options struct {
	Log          *commitlog.Log
	FS           vfs.FS
	IdentityPath string
	Machine      Machine
	Applied      uint64 // the last entry that the machine has applied
	Members      []byte // as of Applied
	Committed    uint64 // an entry known to be committed
}

// A Replica is one copy of a broker group's log.
type Replica struct {
	node    *raft.RawNode
	storage *storage
	machine Machine

	wake      chan struct{}
	stop      chan struct{}
	startSync chan struct{}
	syncDone  chan error
	running   sync.WaitGroup

	proposed []byte // and not yet written

	alone   bool // the only voter
	leading bool
	syncing bool
	dirty   bool // entries were written since the last sync began
	// Raft's acknowledgements of writes, held until the sync under way, or the next, has ended.
	afterThisSync, afterNextSync []*raftpb.Message
}

// New prepares a replica. Start it, then close it.
func New(o Options) (*Replica, error) {
	s := &storage{log: o.Log, fs: o.FS, identityPath: o.IdentityPath, startMembers: &raftpb.ConfState{}}
	if err := s.loadIdentity(); err != nil {
		return nil, err
	}
	if err := proto.Unmarshal(o.Members, s.startMembers); err != nil {
		return nil, fmt.Errorf("reading the group's membership: %w", err)
	}
	// The first entry founds the group, so it is committed by definition.
	s.startCommit = max(o.Applied, o.Committed, min(o.Log.LastIndex(), 1))
	r := &Replica{
		storage: s, machine: o.Machine,
		wake: make(chan struct{}, 1), stop: make(chan struct{}),
		startSync: make(chan struct{}, 1), syncDone: make(chan error, 1),
	}
	return r, catchUnreadable(func() (err error) {
		r.node, err = raft.NewRawNode(&raft.Config{
			ID: s.identity.ID, Storage: s, Applied: o.Applied,
			ElectionTick: 10, HeartbeatTick: 1, PreVote: true, CheckQuorum: true,
			AsyncStorageWrites: true, DisableProposalForwarding: true,
			MaxSizePerMsg: maxApplyBytes, MaxInflightMsgs: 64,
			Logger: &raft.DefaultLogger{Logger: log.New(io.Discard, "", 0)},
		})
		if err != nil {
			return err
		} else if o.Log.LastIndex() == 0 {
			return r.node.Bootstrap([]raft.Peer{{ID: s.identity.ID}})
		} else if o.Applied > 0 {
			return r.setMembers(s.startMembers)
		}
		return nil
	})
}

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

func (r *Replica) setMembers(members *raftpb.ConfState) error {
	if voters := members.GetVoters(); len(voters) != 1 || voters[0] != r.storage.identity.ID {
		return fmt.Errorf("the log belongs to members %x and %s names %x; restore both from the same copy",
			voters, r.storage.identityPath, r.storage.identity.ID)
	}
	r.alone = true
	return nil
}

// Start runs the replica until it is closed or its disk fails. Either ends in StepDown.
func (r *Replica) Start() {
	r.running.Go(func() {
		for range r.startSync {
			r.syncDone <- r.storage.log.Sync()
		}
	})
	r.running.Go(func() {
		defer close(r.startSync)
		r.machine.StepDown(catchUnreadable(r.run))
	})
}

// Wake tells the replica that the machine has a proposal.
func (r *Replica) Wake() {
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

// Close returns once the replica no longer touches the log or the machine.
func (r *Replica) Close() {
	close(r.stop)
	r.running.Wait()
}

func (r *Replica) run() error {
	for {
		if err := r.work(); err != nil {
			return err
		}
		select {
		case <-r.stop:
			return ErrClosed
		case <-r.wake:
			runtime.Gosched() // let other senders that are ready join this entry
		case err := <-r.syncDone:
			if err != nil {
				return err
			}
			r.syncing = false
			if err := r.stepAll(&r.afterThisSync); err != nil {
				return err
			}
		}
	}
}

// work does all that needs no waiting.
func (r *Replica) work() error {
	for {
		var data []byte
		var err error
		if r.leading {
			data, err = r.machine.Proposal(r.syncing)
		}
		if data != nil {
			err = r.propose(data) // the sync starts once this is written, so as to take it in
		} else if err == nil {
			err = r.syncIfDue()
		}
		if err != nil {
			return err
		}
		if !r.node.HasReady() {
			if !r.alone || r.syncing || r.node.BasicStatus().RaftState != raft.StateFollower {
				return nil
			}
			// With nobody to wait for, there is no need for an election timeout.
			if err := r.node.Campaign(); err != nil || !r.node.HasReady() {
				return err
			}
		}
		for _, m := range r.node.Ready().Messages {
			if err := r.handle(m); err != nil {
				return err
			}
		}
	}
}

// placeholder stands for a proposal's data inside Raft, which would copy it. The data is put back
// when the entry is written, and Raft reads committed entries from there.
var placeholder = []byte{0}

func (r *Replica) propose(data []byte) error {
	r.proposed = data
	return r.node.Propose(placeholder)
}

func (r *Replica) handle(m *raftpb.Message) error {
	switch m.GetTo() {
	case raft.LocalAppendThread:
		if err := r.write(m); err != nil {
			return err
		}
		return r.syncIfDue()
	case raft.LocalApplyThread:
		for _, e := range m.GetEntries() {
			if err := r.apply(e); err != nil {
				return err
			}
		}
		return r.stepAll(&m.Responses)
	}
	return fmt.Errorf("a group of one has no member %x to send %s to", m.GetTo(), m.GetType())
}

func (r *Replica) write(m *raftpb.Message) error {
	if m.Term != nil {
		if err := r.storage.saveVote(m.GetTerm(), m.GetVote()); err != nil {
			return err
		}
	}
	for _, e := range m.GetEntries() {
		if r.proposed != nil && e.GetType() == raftpb.EntryNormal && len(e.GetData()) > 0 {
			e, r.proposed = &raftpb.Entry{Index: e.Index, Term: e.Term, Data: r.proposed}, nil
		}
		if err := r.storage.append(e); err != nil {
			return err
		}
		r.dirty = true
	}
	if r.syncing && !r.dirty {
		r.afterThisSync = append(r.afterThisSync, m.GetResponses()...)
	} else {
		r.afterNextSync = append(r.afterNextSync, m.GetResponses()...)
	}
	if r.leading && len(m.GetEntries()) > 0 {
		r.machine.Written()
	}
	return nil
}

func (r *Replica) syncIfDue() error {
	switch {
	case r.syncing:
	case r.dirty:
		r.syncing, r.dirty = true, false
		r.afterThisSync, r.afterNextSync = r.afterNextSync, r.afterThisSync
		r.startSync <- struct{}{}
		runtime.Gosched() // set the disk going before spending time on anything else
	default:
		return r.stepAll(&r.afterNextSync)
	}
	return nil
}

func (r *Replica) stepAll(messages *[]*raftpb.Message) error {
	for _, m := range *messages {
		if err := r.node.Step(m); err != nil {
			return err
		}
	}
	clear(*messages)
	*messages = (*messages)[:0]
	return nil
}

func (r *Replica) apply(e *raftpb.Entry) (err error) {
	c := Committed{Index: e.GetIndex()}
	if c.Place, err = r.storage.log.PlaceOf(c.Index); err != nil {
		return err
	}
	if e.GetType() == raftpb.EntryNormal {
		c.Data = e.GetData()
	} else if c.Members, err = r.changeMembers(e); err != nil {
		return err
	}
	r.storage.forgetThrough(c.Index)
	if err := r.machine.Apply(c); err != nil {
		return err
	}
	if !r.leading {
		if status := r.node.BasicStatus(); status.RaftState == raft.StateLeader && status.GetTerm() == e.GetTerm() {
			r.leading = true
			r.machine.Lead()
		}
	}
	return nil
}

func (r *Replica) changeMembers(e *raftpb.Entry) ([]byte, error) {
	var change raftpb.ConfChange
	if e.GetType() != raftpb.EntryConfChange || proto.Unmarshal(e.GetData(), &change) != nil {
		return nil, fmt.Errorf("entry %d is of a kind that this Apogee does not know; run a newer release", e.GetIndex())
	}
	members := r.node.ApplyConfChange(&change)
	if err := r.setMembers(members); err != nil {
		return nil, err
	}
	return proto.Marshal(members)
}
