package replica

import (
	"errors"
	"fmt"
	"runtime"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/apogee/apogee/internal/buffer"
)

// work does all that needs no waiting.
func (r *Replica) work() error {
	for {
		state := r.node.BasicStatus()
		if ended, err := r.endOfferedTerm(&state); err != nil {
			return err
		} else if ended {
			continue
		}
		if r.leadTerm != 0 && (state.RaftState != raft.StateLeader || state.GetTerm() != r.leadTerm) {
			r.stepDown()
		}
		if err := r.propose(state.LeadTransferee == raft.None); err != nil {
			return err
		}
		if !r.node.HasReady() {
			if err := r.campaignIfAlone(); err != nil {
				return err
			} else if !r.node.HasReady() {
				r.probing = false
				r.releaseSpent()
				r.publishIfChanged(&state)
				return nil
			}
		}
		if err := r.handle(r.node.Ready()); err != nil {
			return err
		}
	}
}

// placeholder stands for a proposal's data inside Raft, which would copy it. The data takes its
// place in the entry as soon as Raft shows that.
var placeholder = []byte{0}

func (r *Replica) propose(allowed bool) (err error) {
	if allowed {
		r.proposed, err = r.machine.Proposal(r.syncing)
	}
	if err != nil {
		return err
	} else if r.proposed == nil {
		return r.syncIfDue()
	}
	r.proposedBytes += len(r.proposed.B)
	return r.node.Propose(placeholder) // the sync starts once this is written, so as to take it in
}

// campaignIfAlone spares a sole voter the election timeout, since it has nobody to wait for.
func (r *Replica) campaignIfAlone() error {
	if r.leadTerm != 0 && r.network != nil || r.syncing || !r.replayed() {
		return nil
	}
	switch alone := r.roster.SoleVoter(r.id); {
	case !alone && r.network == nil && r.roster.Voters() == 1 && len(r.roster.Members) == 1:
		return fmt.Errorf("the log belongs to member %x and %s names %x; restore both from the same copy",
			r.roster.Members[0].ID, r.storage.identityPath, r.id)
	case !alone && r.network == nil:
		return errors.New("this data is one copy of a cluster's; start it with the settings that it had, " +
			"or make it stand alone with apogee cluster promote --data-dir")
	case alone && r.leadTerm == 0 && r.permitted && r.node.BasicStatus().RaftState == raft.StateFollower:
		return r.node.Campaign()
	}
	return nil
}

func (r *Replica) replayed() bool { return r.storage.applied >= r.storage.startCommit }

func (r *Replica) handle(ready raft.Ready) error {
	if r.proposed != nil {
		// Raft's messages point to this same entry, so followers get the data too.
		e := ready.Entries[len(ready.Entries)-1]
		e.Data, r.lent, r.proposed = r.proposed.B, append(r.lent, loan{r.proposed, e.GetIndex()}), nil
	}
	r.renewLease(ready.ReadStates)
	// Followers are sent entries before they are written here, so that all disks work at once.
	for _, m := range ready.Messages {
		if !raft.IsLocalMsgTarget(m.GetTo()) {
			r.send(m)
		}
	}
	r.releaseSpent()
	for _, m := range ready.Messages {
		var err error
		switch m.GetTo() {
		case raft.LocalAppendThread:
			err = r.write(m)
		case raft.LocalApplyThread:
			err = r.applyAll(m)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *Replica) write(m *raftpb.Message) error {
	if m.Term != nil {
		if err := r.storage.saveVote(m.GetTerm(), m.GetVote()); err != nil {
			return err
		}
	}
	for _, e := range m.GetEntries() {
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
	if r.leadTerm != 0 && len(m.GetEntries()) > 0 && r.roster.Voters() == 1 && !r.waitsForLearner() {
		r.machine.Written()
	}
	return r.syncIfDue()
}

func (r *Replica) syncIfDue() error {
	switch {
	case r.syncing:
	case r.dirty:
		r.syncing, r.syncTicks, r.dirty = true, 0, false
		r.afterThisSync, r.afterNextSync = r.afterNextSync, r.afterThisSync
		r.startSync <- struct{}{}
		runtime.Gosched() // set the disk going before spending time on anything else
	default:
		return r.respond(&r.afterNextSync)
	}
	return nil
}

func (r *Replica) synced(failure error) error {
	if failure != nil {
		return failure
	}
	if r.syncing = false; r.witness == nil {
		r.witness = time.AfterFunc(witnessDelay, func() {
			r.witnessDue.Store(true)
			r.Wake()
		})
	}
	return r.respond(&r.afterThisSync)
}

func (r *Replica) witnessIfDue() error {
	if !r.witnessDue.Swap(false) {
		return nil
	}
	r.witness = nil // if entries have been written since, their sync sets another
	return r.storage.log.Witness()
}

// respond delivers what had to wait for the disk or the machine, and empties the list.
func (r *Replica) respond(messages *[]*raftpb.Message) error {
	for _, m := range *messages {
		if m.GetTo() != r.id {
			r.send(m)
		} else if m.GetType() == raftpb.MsgAppResp && r.waitsForLearner() {
			r.heldAcks = append(r.heldAcks, heldAck{m, r.ticks})
		} else if err := r.step(m); err != nil {
			return err
		}
	}
	clear(*messages)
	*messages = (*messages)[:0]
	return r.releaseAcks()
}

func (r *Replica) step(m *raftpb.Message) error {
	if err := r.node.Step(m); !errors.Is(err, raft.ErrStepPeerNotFound) { // it is no member, or not yet
		return err
	}
	return nil
}

func (r *Replica) applyAll(m *raftpb.Message) error {
	for _, e := range m.GetEntries() {
		if err := r.apply(e); err != nil {
			return err
		}
	}
	r.storage.forgetApplied()
	r.callInLoans()
	r.behind = 0
	return r.respond(&m.Responses)
}

func (r *Replica) apply(e *raftpb.Entry) (err error) {
	c := Committed{Index: e.GetIndex(), Copies: r.copiesOf(e.GetIndex())}
	if c.Place, err = r.storage.log.PlaceOf(c.Index); err != nil {
		return err
	}
	if e.GetType() == raftpb.EntryNormal {
		c.Data = e.GetData()
	} else if c.Members, err = r.applyRoster(e); err != nil {
		return err
	}
	r.storage.applied, r.appliedTerm = c.Index, e.GetTerm()
	if err := r.machine.Apply(c); err != nil {
		return err
	}
	if c.Members != nil && c.Index > r.storage.startCommit && r.roster.Voters() > 1 {
		r.hint.keep(r.presentHint())
	}
	if r.amendment != nil && r.amendment.index == c.Index {
		r.publish()
		r.endAmendment(nil)
	}
	if r.leadTerm == 0 {
		if state := r.node.BasicStatus(); state.RaftState == raft.StateLeader && state.GetTerm() == e.GetTerm() {
			r.leadTerm = e.GetTerm()
			r.machine.Lead(r.leadTerm)
			r.askForLease()
		}
	}
	return nil
}

func (r *Replica) stepDown() {
	if r.leadTerm != 0 {
		r.lease.Store(0)
		r.leadTerm, r.heldAcks, r.learnerInStep = 0, nil, false
		r.machine.StepDown()
		r.endAmendment(ErrNotLeader)
	}
}

// A loan is a buffer that entries up to an index point into.
type loan struct {
	*buffer.Buffer
	index uint64
}

// maxLoans bounds the buffers that wait to be reused. The collector sees to any more.
const maxLoans = 2 * maxInflight

func (r *Replica) callInLoans() {
	n := 0
	for ; n < len(r.lent) && r.lent[n].index <= r.storage.applied; n++ {
		r.spent = append(r.spent, r.lent[n].Buffer)
	}
	kept := copy(r.lent, r.lent[n:])
	clear(r.lent[kept:])
	r.lent = r.lent[:kept]
}

// releaseSpent is for when no message that Raft made before their entries were applied is unsent.
func (r *Replica) releaseSpent() {
	for _, b := range r.spent {
		b.Release()
	}
	clear(r.spent)
	r.spent = r.spent[:0]
}
