package replica

import (
	"slices"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/apogee/apogee/internal/buffer"
)

// Raft trusts each member to remember all that it has promised. These guards stand before it, for
// members that have been promoted by force or whose disks have gone back in time.

// peers is what a replica knows of the other members.
type peers struct {
	byID                 map[uint64]*peer
	hinted               map[uint64]Mark // the marks from before the start
	ticks, leaderHeardAt int
	probing              bool // Raft's empty appends are not mere news of commits
	checked              Mark // the log holds it

	proposedBytes   int // since the last tick
	allowance       int // of old entries, for each follower in this tick
	committedAtTick uint64
	stuck           bool // nothing was committed during the last tick, though entries wait

	offeredTerm uint64 // the last in which a follower was told to take over
	splitTerm   uint64 // the last in which a copy with a higher id stood for election
	splitAt     int    // a tick

	heldAcks      []heldAck
	learnerInStep bool
}

type peer struct {
	mark      Mark // see memberMark
	heardAt   int  // a tick, or 0
	unfit     bool
	match     uint64 // as the leader, in this term
	matchTerm uint64
	caughtUp  bool
	oldBytes  int             // of committed entries sent, less the allowances so far
	paced     *raftpb.Message // its latest acknowledgement, withheld to slow it down
}

// Deliver takes a frame from the network. It blocks while the replica is busy.
func (r *Replica) Deliver(b *buffer.Buffer, noteSender func(id uint64)) error {
	f, err := decodeFrame(b)
	if err != nil {
		return err
	} else if f.GetTo() == r.id {
		noteSender(f.GetFrom()) // first, since the answer must find its way
	}
	select {
	case r.inbox <- f:
	case <-r.stopped:
	}
	return nil
}

func (r *Replica) send(m *raftpb.Message) {
	to, p := m.GetTo(), r.byID[m.GetTo()]
	if r.network == nil || r.isMereNews(m) {
		return
	}
	if m.GetType() == raftpb.MsgTimeoutNow {
		r.offeredTerm = m.GetTerm()
		r.lease.Store(0)
	}
	f := frame{Message: m, unfit: r.unfit || r.stalled(), applied: Mark{r.storage.applied, r.appliedTerm}}
	switch m.GetType() {
	case raftpb.MsgApp:
		for _, e := range m.GetEntries() {
			if p != nil && e.GetIndex() <= m.GetCommit() {
				p.oldBytes += len(e.GetData())
			}
		}
	case raftpb.MsgAppResp, raftpb.MsgHeartbeatResp:
	case raftpb.MsgSnap:
		// Raft heeds a snapshot only from a member of it. The follower fetches the files itself.
		m.Snapshot.Metadata.ConfState = &raftpb.ConfState{Learners: []uint64{to}}
		defer r.node.ReportSnapshot(to, raft.SnapshotFailure)
	default:
		for id, p := range r.byID {
			f.marks = append(f.marks, memberMark{id, p.mark})
		}
	}
	if b, err := f.encode(); err != nil || !r.network.Send(to, b) {
		r.node.ReportUnreachable(to)
	}
}

// isMereNews reports whether a message would only tell of a commit that a follower will soon hear
// of anyway. That halves the messages. Learners serve reads if the leader dies, so they get the last.
func (r *Replica) isMereNews(m *raftpb.Message) bool {
	return m.GetType() == raftpb.MsgApp && len(m.GetEntries()) == 0 && r.leadTerm != 0 && !r.probing &&
		(r.roster.Voters() > 1 || m.GetCommit() < r.storage.log.LastIndex())
}

// receiveAll takes a frame, which may be nil, and those that wait behind it.
func (r *Replica) receiveAll(f *frame) error {
	for waiting := len(r.inbox); ; waiting-- {
		if f != nil {
			if err := r.receive(f); err != nil {
				return err
			}
		}
		if waiting == 0 {
			return nil
		}
		f = <-r.inbox
	}
}

var betweenMembers = []raftpb.MessageType{
	raftpb.MsgApp, raftpb.MsgAppResp, raftpb.MsgHeartbeat, raftpb.MsgHeartbeatResp, raftpb.MsgSnap,
	raftpb.MsgPreVote, raftpb.MsgPreVoteResp, raftpb.MsgVote, raftpb.MsgVoteResp, raftpb.MsgTimeoutNow,
}

func (r *Replica) receive(f *frame) error {
	if n := len(f.Entries); n == 0 {
		f.storage.Release()
	} else if len(r.lent) < maxLoans {
		r.lent = append(r.lent, loan{f.storage, f.Entries[n-1].GetIndex()})
	}
	if f.GetTo() != r.id || !slices.Contains(betweenMembers, f.GetType()) {
		return nil
	}
	// Across epochs, even committed entries may differ. The cluster compares the logs first.
	if theirs, ours := Epoch(f.GetTerm()), Epoch(r.storage.identity.Term); theirs != ours && r.storage.log.LastIndex() > 0 {
		if r.outranked = max(r.outranked, theirs); theirs > ours && r.permitted {
			return ErrOutranked
		}
		return nil
	}
	if r.provesStale(f) {
		return ErrStale
	}
	p := r.byID[f.GetFrom()]
	if p != nil {
		// A leader passes on its followers' marks, and this is how they come by its own.
		if p.heardAt, p.unfit = r.ticks+1, f.unfit; f.applied.Index > p.mark.Index {
			p.mark = f.applied
		}
	}
	if kind := f.GetType(); f.GetTerm() >= r.storage.identity.Term && (kind == raftpb.MsgApp || kind == raftpb.MsgHeartbeat || kind == raftpb.MsgSnap) {
		r.leaderHeardAt = r.ticks
	}
	if kind := f.GetType(); kind == raftpb.MsgPreVote || kind == raftpb.MsgPreVoteResp {
		if err := r.learnCommit(f); err != nil {
			return err
		}
	}
	switch f.GetType() {
	case raftpb.MsgPreVote, raftpb.MsgVote:
		// Before it restarted, this copy may have given a leader its lease. A hand-over has a context.
		if time.Since(r.began) < electionTicks*tickInterval && len(f.GetContext()) == 0 {
			return nil
		} else if f.GetType() == raftpb.MsgVote && r.id < f.GetFrom() {
			r.splitTerm, r.splitAt = f.GetTerm(), r.ticks
		}
	case raftpb.MsgTimeoutNow:
		if !r.permitted {
			return nil
		}
	case raftpb.MsgSnap:
		return r.receiveSnapshot(f.Message)
	case raftpb.MsgHeartbeatResp:
		r.probing = true
	case raftpb.MsgAppResp:
		if r.probing = r.probing || f.GetReject(); p != nil && !f.GetReject() && f.GetTerm() == r.storage.identity.Term {
			return r.receiveAck(p, f.Message)
		}
		// It has lost what it acknowledged. Raft would ask again at once, and for ever. A heartbeat tells it.
		if p != nil && f.GetTerm() == p.matchTerm && f.GetIndex() <= p.match {
			return nil
		}
	}
	return r.step(f.Message)
}

// learnCommit has a copy with no leader commit what another has applied. Otherwise the one with
// the longest log might never learn who votes now, and the others cannot win without its vote.
func (r *Replica) learnCommit(f *frame) error {
	if err := r.work(); err != nil { // so that the files have all that Raft does
		return err
	}
	state := r.node.BasicStatus()
	if state.Lead != raft.None || f.applied.Index <= state.GetCommit() {
		return nil
	} else if term, err := r.storage.Term(f.applied.Index); err != nil || term != f.applied.Term {
		return nil
	}
	// Raft takes a commit index only from a leader.
	news := &raftpb.Message{Type: raftpb.MsgHeartbeat.Enum(), From: f.From, To: f.To, Term: new(state.GetTerm()), Commit: new(f.applied.Index)}
	if err := r.step(news); err != nil {
		return err
	}
	return r.node.ForgetLeader()
}

// provesStale learns a frame's marks, and reports whether it shows that this log has lost
// committed entries.
func (r *Replica) provesStale(f *frame) bool {
	for _, m := range f.marks {
		if p := r.byID[m.Member]; p != nil && m.Index > p.mark.Index {
			p.mark = m.Mark
		} else if m.Member == r.id && !r.holds(m.Mark) {
			return true
		}
	}
	switch kind := f.GetType(); {
	case kind == raftpb.MsgHeartbeat: // a leader never tells of more than was acknowledged
		return f.GetCommit() > r.storage.log.LastIndex()
	case kind != raftpb.MsgAppResp && kind != raftpb.MsgHeartbeatResp:
		return false
	}
	// A leader has all that is committed. So has a sole voter, whatever its term.
	state := r.node.BasicStatus()
	if state.RaftState != raft.StateLeader || f.GetTerm() < state.GetTerm() || f.GetTerm() > state.GetTerm() && !r.roster.SoleVoter(r.id) {
		return false
	}
	return f.GetIndex() > r.storage.log.LastIndex()+1 || !r.holds(f.applied)
}

func (r *Replica) holds(m Mark) bool {
	if m != r.checked && !r.storage.holds(m) {
		return false
	}
	r.checked = m
	return true
}

// receiveSnapshot never lets Raft replace the log. It passes on only what the log has already.
func (r *Replica) receiveSnapshot(m *raftpb.Message) error {
	if err := r.work(); err != nil { // so that the files have all that Raft does
		return err
	}
	if about := m.GetSnapshot().GetMetadata(); r.storage.holds(Mark{about.GetIndex(), about.GetTerm()}) {
		return r.step(m)
	}
	r.behind = m.GetFrom()
	return nil
}
