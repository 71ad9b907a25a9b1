package replica

import "go.etcd.io/raft/v3"

// A Status is how a replica stood at some moment. It never changes.
type Status struct {
	ID     uint64 `json:"id,string"`
	Term   uint64 `json:"term,string"`
	Leader uint64 `json:"leader,string"` // 0 if it knows of none
	// Leading says that it is the leader and has applied all earlier terms.
	Leading bool `json:"leading"`
	// Replayed says that it has applied all that it knew to be committed at its start.
	Replayed bool    `json:"replayed"`
	Roster   *Roster `json:"roster"`

	First   uint64          `json:"first"` // entry from which on its log is whole
	Applied Mark            `json:"applied"`
	Last    Mark            `json:"last"`
	Peers   map[uint64]Peer `json:"peers,omitempty"`

	// Latest is the last roster in the log at the start, until that or a later one is applied.
	Latest *Roster `json:"-"`
	// Behind, unless 0, is a leader that no longer has the entries which this copy needs next.
	// Its files have to be copied.
	Behind uint64 `json:"-"`
	// Outranked is the highest other epoch that it has heard from.
	Outranked uint64 `json:"-"`
	// Damage was met while reading for another member.
	Damage error `json:"-"`
}

// A Peer is what a copy knows of another member. Only a leader hears from all.
type Peer struct {
	Alive    bool   `json:"alive"`
	CaughtUp bool   `json:"caughtUp"`
	Unfit    bool   `json:"unfit,omitempty"` // to lead
	Has      uint64 `json:"has"`             // a committed entry that is on its disk
}

// Status returns the status as of the last change of role or roster, or of the last tick.
func (r *Replica) Status() *Status { return r.status.Load() }

// Changed receives after the role, the leader or the roster has changed. It is for one goroutine.
func (r *Replica) Changed() <-chan struct{} { return r.changed }

func (r *Replica) publishIfChanged(state *raft.BasicStatus) {
	if r.differs(r.Status(), state) {
		r.publish()
	}
}

func (r *Replica) differs(s *Status, state *raft.BasicStatus) bool {
	return s == nil || s.Term != state.GetTerm() || s.Leader != state.Lead || s.Leading != (r.leadTerm != 0 && r.leadTerm == state.GetTerm()) ||
		s.Roster != r.roster || s.Replayed != r.replayed() || s.Behind != r.behind
}

func (r *Replica) publish() {
	state, log := r.node.BasicStatus(), r.storage.log
	s := &Status{
		ID: r.id, Term: state.GetTerm(), Leader: state.Lead, Leading: r.leadTerm != 0 && r.leadTerm == state.GetTerm(),
		Replayed: r.replayed(), Roster: r.roster,
		First: log.FirstIndex(), Applied: Mark{r.storage.applied, r.appliedTerm}, Last: Mark{Index: log.LastIndex()},
		Latest: r.lastRoster, Behind: r.behind, Outranked: r.outranked, Damage: r.storage.damage,
	}
	s.Last.Term, _ = log.Term(s.Last.Index) // that of the last entry is in memory
	if len(r.byID) > 0 {
		s.Peers = make(map[uint64]Peer, len(r.byID))
	}
	for id, p := range r.byID {
		s.Peers[id] = Peer{Alive: r.alive(id), CaughtUp: p.caughtUp && r.matchOf(p) > 0, Unfit: p.unfit, Has: p.mark.Index}
	}
	if r.differs(r.status.Swap(s), &state) {
		signal(r.changed)
	}
}
