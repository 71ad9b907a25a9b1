// Package replica runs etcd's Raft over the commit log. A lone broker is a group of one: it
// elects itself, and an entry is committed once it is on its own disk.
//
// One goroutine owns Raft, writes the log and applies what is committed. A second one only
// syncs, so that writing, applying and replying go on while the disk is busy. Start reading at
// [Replica.run].
package replica

import (
	"errors"
	"io"
	"log"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/apogee/apogee/internal/buffer"
	"github.com/apogee/apogee/internal/commitlog"
)

const (
	tickInterval = 50 * time.Millisecond
	// A follower stands for election after one to two times electionTicks of silence.
	electionTicks  = 14
	heartbeatTicks = 4

	// maxApplyBytes bounds the committed entries held in memory during a replay.
	maxApplyBytes = 4 << 20
	// What a leader sends a follower at a time, and before it has an answer.
	maxMessageBytes  = 1 << 20
	maxInflightBytes = 8 << 20
	maxInflight      = 256

	// witnessDelay is how soon a sync is witnessed in the log. Doing so at once would cost a lone
	// sender a second write for each message.
	witnessDelay = 100 * time.Millisecond
)

// Why a replica stops, other than for its disk.
var (
	ErrClosed = errors.New("the broker is shutting down")
	// ErrStale means that the disk has lost what this member once had. It must [Replica.Renounce].
	ErrStale = errors.New("this copy lacks entries that it once had, so its disk is an older copy")
	// ErrOutranked means that another copy has been promoted by force.
	ErrOutranked = errors.New("another copy has been promoted")
)

// A Machine is the state that the log drives. Its methods are called from one goroutine.
type Machine interface {
	// Apply is given every committed entry, once and in order.
	Apply(Committed) error
	// Lead says that this copy leads and has applied all earlier terms.
	// From now on, every entry with data is one of its own proposals.
	Lead(term uint64)
	// Proposal gives up the data of the next entry, or nil. While the disk is syncing, waiting
	// makes a larger entry at no cost in time. Followers are asked too, for their errors.
	Proposal(syncing bool) (*buffer.Buffer, error)
	// Written says that all proposals so far are in the file, though perhaps not on disk. It is
	// not said in a group that promises copies.
	Written()
	// StepDown says that proposals not yet applied may never be.
	StepDown()
	// Stop is the last call, and says the same.
	Stop(cause error)
}

// Committed is an entry to apply.
type Committed struct {
	Index uint64
	Place commitlog.Place
	Data  []byte // a proposal; empty for Raft's own entries
	// Members, if set, is the new roster. The machine keeps it with its checkpoint.
	Members []byte
	Copies  Copies
}

// A Network carries frames to other members. It may lose them.
type Network interface {
	// Send takes a frame, and reports false if it is sure to be lost. It never blocks.
	Send(to uint64, frame *buffer.Buffer) bool
}

// Options are what a replica starts from.
type Options struct {
	Log                    *commitlog.Log
	FS                     vfs.FS
	IdentityPath, HintPath string
	Machine                Machine
	Network                Network // nil for a lone broker
	Applied                uint64  // the last entry that the machine has applied
	Members                []byte  // as of Applied
	Committed              uint64  // an entry known to be committed
}

// A Replica is one copy of a broker group's log.
type Replica struct {
	id      uint64
	node    *raft.RawNode
	storage *storage
	machine Machine
	network Network
	hint    hintFile
	began   time.Time

	wake      chan struct{}
	inbox     chan *frame
	calls     chan func() error
	stop      chan struct{}
	stopped   chan struct{}
	startSync chan struct{}
	syncDone  chan error
	running   sync.WaitGroup

	status  atomic.Pointer[Status]
	changed chan struct{}
	lease   atomic.Int64 // when it ends, since began

	roster      *Roster // as applied
	lastRoster  *Roster // see Status.Latest
	appliedTerm uint64
	permitted   bool   // to stand for election
	unfit       bool   // to lead
	leadTerm    uint64 // 0 unless this copy leads and has applied all earlier terms
	behind      uint64
	outranked   uint64
	amendment   *amendment
	peers

	proposed *buffer.Buffer // and not yet written
	lent     []loan         // oldest first
	spent    []*buffer.Buffer

	syncing   bool
	syncTicks int  // that the sync under way has taken
	dirty     bool // entries were written since the last sync began
	// witness is set from a sync until the log has been told to witness it.
	witness    *time.Timer
	witnessDue atomic.Bool
	// Raft's acknowledgements of writes, held until the sync under way, or the next, has ended.
	afterThisSync, afterNextSync []*raftpb.Message
}

// New prepares a replica. Start it, then close it.
func New(o Options) (r *Replica, err error) {
	s := &storage{log: o.Log, fs: o.FS, identityPath: o.IdentityPath, applied: o.Applied, startCommit: max(o.Applied, o.Committed)}
	r = &Replica{
		storage: s, machine: o.Machine, network: o.Network, hint: hintFile{fs: o.FS, path: o.HintPath}, began: time.Now(),
		wake: make(chan struct{}, 1), calls: make(chan func() error), changed: make(chan struct{}, 1),
		stop: make(chan struct{}), stopped: make(chan struct{}),
		startSync: make(chan struct{}, 1), syncDone: make(chan error, 1),
		peers: peers{byID: map[uint64]*peer{}}, permitted: o.Network == nil,
	}
	if err := s.loadIdentity(o.Network != nil); err != nil {
		return nil, err
	}
	if s.startRoster, err = DecodeRoster(o.Members); err != nil {
		return nil, err
	}
	if o.Network != nil {
		committed, marks := r.hint.read(s)
		r.inbox, r.hinted, s.startCommit = make(chan *frame, maxInflight), marks, max(s.startCommit, committed)
	}
	if r.lastRoster, err = s.findCommitted(); err != nil {
		return nil, err
	}
	if r.appliedTerm, err = o.Log.Term(o.Applied); err != nil {
		return nil, err
	}
	r.id = s.identity.ID
	r.setRoster(s.startRoster)
	return r, catchUnreadable(func() (err error) {
		r.node, err = raft.NewRawNode(&raft.Config{
			ID: r.id, Storage: s, Applied: o.Applied,
			ElectionTick: electionTicks, HeartbeatTick: heartbeatTicks, PreVote: true, CheckQuorum: true,
			AsyncStorageWrites: true, DisableProposalForwarding: true, StepDownOnRemoval: true,
			MaxSizePerMsg: maxMessageBytes, MaxCommittedSizePerReady: maxApplyBytes,
			MaxInflightMsgs: maxInflight, MaxInflightBytes: maxInflightBytes,
			Logger: &raft.DefaultLogger{Logger: log.New(io.Discard, "", 0)},
		})
		if err == nil && o.Network == nil && o.Log.LastIndex() == 0 {
			err = r.found(Alone(r.id))
		}
		if err == nil {
			r.publish()
		}
		return err
	})
}

// Start runs the replica until it is closed or cannot go on. Either ends in [Machine.Stop].
func (r *Replica) Start() {
	r.running.Go(func() {
		for range r.startSync {
			r.syncDone <- r.storage.log.Sync()
		}
	})
	r.running.Go(func() {
		cause := catchUnreadable(r.run)
		if close(r.startSync); r.witness != nil {
			r.witness.Stop()
		}
		r.lease.Store(0)
		r.endAmendment(ErrClosed)
		r.hint.close()
		status := *r.Status()
		status.Leading, status.Leader, status.Outranked = false, 0, r.outranked
		r.status.Store(&status)
		close(r.stopped)
		r.machine.Stop(cause)
	})
}

// Wake tells the replica that the machine has a proposal.
func (r *Replica) Wake() { signal(r.wake) }

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Close returns once the replica no longer touches the log or the machine.
func (r *Replica) Close() {
	close(r.stop)
	r.running.Wait()
}

func (r *Replica) run() (err error) {
	var ticks <-chan time.Time // a lone broker has no use for time
	if r.network != nil {
		ticker := time.NewTicker(tickInterval)
		defer ticker.Stop()
		ticks = ticker.C
	}
	for {
		if err := r.work(); err != nil {
			return err
		}
		select {
		case <-r.stop:
			return ErrClosed
		case <-r.wake:
			runtime.Gosched() // let other senders that are ready join this entry
			err = r.witnessIfDue()
		case failure := <-r.syncDone:
			err = r.synced(failure)
		case call := <-r.calls:
			err = call()
		case f := <-r.inbox:
			err = r.receiveAll(f)
		case <-ticks:
			// What has arrived comes first: after a stall, it shows that the leader is alive.
			if err = r.receiveAll(nil); err == nil {
				err = r.tick()
			}
		}
		if err != nil {
			return err
		}
	}
}
