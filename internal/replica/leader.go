package replica

import (
	"encoding/binary"
	"math"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
)

const (
	// A follower votes for no other for electionTicks after it has heard from its leader. So a
	// leader whose heartbeat a quorum has answered is the only one for leaseTime after sending it.
	leaseTime  = (electionTicks - 3) * tickInterval
	leaseTicks = 2 // between renewals

	// Of two candidates in one term, the one with the lower id stands again after this long. Raft
	// would have both wait out another election timeout.
	splitTicks = 3

	// A member counts as alive for this long after it was heard from.
	aliveTicks = int(time.Second / tickInterval)
	// A sole voter waits this long for a learner, which leaves a client's 3 s time for the answer.
	learnerTicks = int(2 * time.Second / tickInterval)
	// A leader whose disk has not synced for this long hands over.
	stallTicks = int(2 * time.Second / tickInterval)

	// CatchUpRate is how many bytes a second a copy that is behind gains on its leader.
	CatchUpRate = 64 << 20
)

func (r *Replica) tick() error {
	state := r.node.BasicStatus()
	if r.ticks++; r.syncing {
		r.syncTicks++
	}
	if r.permitted && r.replayed() && !r.stalled() || state.RaftState == raft.StateLeader {
		r.node.Tick()
	}
	if now := r.node.BasicStatus(); now.RaftState == raft.StateCandidate && now.GetTerm() == r.splitTerm && r.ticks-r.splitAt >= splitTicks && !r.syncing {
		if err := r.node.Campaign(); err != nil {
			return err
		}
	}
	// Raft gives up on a leader only by standing for election, which not every copy does.
	if state.RaftState == raft.StateFollower && state.Lead != raft.None && r.ticks-r.leaderHeardAt > aliveTicks {
		if err := r.node.ForgetLeader(); err != nil {
			return err
		}
	}
	if r.leadTerm != 0 {
		if err := r.tickLeader(&state); err != nil {
			return err
		}
	}
	// A master that is replaced keeps its rows from before what it may have to give up.
	if !r.roster.SoleVoter(r.id) {
		r.hint.write(r.presentHint())
	}
	r.publish()
	return nil
}

func (r *Replica) stalled() bool { return r.syncing && r.syncTicks >= stallTicks }

func (r *Replica) alive(id uint64) bool {
	p := r.byID[id]
	return p != nil && p.heardAt != 0 && r.ticks-p.heardAt < aliveTicks
}

func (r *Replica) tickLeader(state *raft.BasicStatus) error {
	committed := state.GetCommit()
	r.stuck = committed == r.committedAtTick && committed < r.storage.log.LastIndex()
	r.allowance, r.proposedBytes = CatchUpRate/aliveTicks+2*r.proposedBytes, 0
	for id, p := range r.byID {
		p.caughtUp = r.alive(id) && r.matchOf(p) >= r.committedAtTick && r.matchOf(p) > 0
		if index := min(r.matchOf(p), committed, r.storage.log.LastIndex()); index > p.mark.Index {
			if term, err := r.storage.Term(index); err == nil {
				p.mark = Mark{index, term}
			}
		}
		if p.oldBytes = max(p.oldBytes-r.allowance, 0); p.paced != nil && (p.oldBytes == 0 || r.stuck) {
			ack := p.paced
			if p.paced = nil; ack.GetTerm() == r.leadTerm {
				if err := r.step(ack); err != nil {
					return err
				}
			}
		}
		if r.stalled() && state.LeadTransferee == raft.None && p.caughtUp && !p.unfit && r.roster.Votes(id) {
			r.transfer(id)
		}
	}
	if r.committedAtTick = committed; r.ticks%leaseTicks == 0 {
		r.askForLease()
	}
	if len(r.heldAcks) > 0 && (r.ticks-r.heldAcks[0].at > learnerTicks || !r.anyLearnerAlive()) {
		r.learnerInStep = false
	}
	return r.releaseAcks()
}

func (r *Replica) matchOf(p *peer) uint64 {
	if p.matchTerm != r.leadTerm {
		return 0
	}
	return p.match
}

// receiveAck slows a follower that is catching up, unless commits wait for it.
func (r *Replica) receiveAck(p *peer, m *raftpb.Message) error {
	if p.matchTerm != m.GetTerm() {
		p.match, p.matchTerm = 0, m.GetTerm()
	}
	p.match = max(p.match, m.GetIndex())
	if r.leadTerm != 0 && p.oldBytes > r.allowance && !r.stuck && m.GetIndex() < r.committedAtTick {
		p.paced = m
		return nil
	}
	if p.match >= r.committedAtTick && !r.roster.Votes(m.GetFrom()) {
		r.learnerInStep = true
	}
	p.paced = nil
	if err := r.step(m); err != nil {
		return err
	}
	return r.releaseAcks()
}

func (r *Replica) transfer(to uint64) {
	r.lease.Store(0) // that follower will not wait for it to end
	r.node.TransferLeader(to)
}

// endOfferedTerm follows a hand-over that Raft has given up. The offer may still arrive, and no
// voter would then wait for a lease to end, so this term can have no more. Raft has no call to resign.
func (r *Replica) endOfferedTerm(state *raft.BasicStatus) (ended bool, err error) {
	if state.RaftState != raft.StateLeader || state.GetTerm() != r.offeredTerm || state.LeadTransferee != raft.None {
		return false, nil
	}
	r.offeredTerm = 0
	return true, r.step(&raftpb.Message{Type: raftpb.MsgAppResp.Enum(), From: &r.id, To: &r.id, Term: new(state.GetTerm() + 1)})
}

func (r *Replica) askForLease() {
	if r.roster.Voters() == 1 {
		r.lease.Store(math.MaxInt64)
	} else if r.lease.CompareAndSwap(math.MaxInt64, int64(time.Since(r.began)+leaseTime)); r.node.BasicStatus().LeadTransferee == raft.None {
		r.node.ReadIndex(binary.LittleEndian.AppendUint64(nil, uint64(time.Since(r.began)+leaseTime)))
	}
}

func (r *Replica) renewLease(confirmed []raft.ReadState) {
	if n := len(confirmed); n > 0 && r.leadTerm != 0 && r.roster.Voters() > 1 && r.node.BasicStatus().LeadTransferee == raft.None {
		r.lease.Store(int64(binary.LittleEndian.Uint64(confirmed[n-1].RequestCtx)))
	}
}

// Leased reports whether this copy leads and no other can. Only then is what it reads up to date.
func (r *Replica) Leased() bool {
	until := r.lease.Load()
	return until == math.MaxInt64 || int64(time.Since(r.began)) < until
}

// Copies says whether an entry is where its group promises.
type Copies uint8

// Only a group with [Roster.Sync] ever falls short.
const (
	AsPromised  Copies = iota
	NoLearner          // none is alive
	SlowLearner        // none had it in time
)

// A sole voter that waits for a learner withholds its own acknowledgement from Raft. So nothing is
// committed, and no consumer sees it, before a learner has it or the wait is given up.
type heldAck struct {
	*raftpb.Message
	at int // a tick
}

func (r *Replica) waitsForLearner() bool { return r.leadTerm != 0 && r.promisesLearner() }

func (r *Replica) promisesLearner() bool {
	return r.roster.Sync && r.network != nil && r.roster.Voters() == 1
}

func (r *Replica) anyLearnerAlive() bool {
	for id := range r.byID {
		if r.alive(id) {
			return true
		}
	}
	return false
}

func (r *Replica) copiesOf(index uint64) Copies {
	if !r.promisesLearner() { // also before it leads: a repeated send is answered by the last entry applied
		return AsPromised
	}
	for _, p := range r.byID {
		if r.matchOf(p) >= index {
			return AsPromised
		}
	}
	if r.anyLearnerAlive() {
		return SlowLearner
	}
	return NoLearner
}

func (r *Replica) releaseAcks() error {
	for len(r.heldAcks) > 0 && (!r.learnerInStep || r.copiesOf(r.heldAcks[0].GetIndex()) == AsPromised) {
		ack := r.heldAcks[0].Message
		r.heldAcks = r.heldAcks[1:]
		if err := r.step(ack); err != nil {
			return err
		}
	}
	return nil
}
