package cluster

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/apogee/apogee/internal/announce"
	"github.com/apogee/apogee/internal/relay"
	"github.com/apogee/apogee/internal/replica"
	"github.com/apogee/apogee/internal/store"
)

const (
	// Raft gives up on a hand-over after its election timeout.
	handOverTimeout = time.Second
	// A voter stands in for a missing master, in routes, for this long: through an election or two.
	standInTime = 5 * time.Second
	// RouteLife is how long clients may go on using a route: their poll's 30 s, and a margin.
	RouteLife  = 35 * time.Second
	leavePoll  = 50 * time.Millisecond
	leaveTries = 3
)

// A tenure is the broker while the copy has one role.
type tenure struct {
	Broker
	store *store.Store
	term  uint64 // in which it leads, or 0
	ended atomic.Bool
}

// A handOver asks that another voter be made the leader.
type handOver struct {
	to   uint64
	done chan struct{}
}

// roles follows one running store's status.
type roles struct {
	*Copy
	s *store.Store

	routed     *tenure // by the switch, towards
	leader     string
	refusing   bool
	roster     *replica.Roster // as the mesh knows it
	leaderID   uint64
	leaderless time.Time // since when
	forced     bool      // it has been promoted and has yet to lead; a copy that joins meanwhile clears the roster's mark
}

func (r *roles) play() overhaul {
	r.leaderless = time.Now()
	for {
		if err := r.review(); err != nil && !store.Deposed(err) {
			return overhaul{fatal: err}
		}
		var standInOver <-chan time.Time
		if left := standInTime - time.Since(r.leaderless); r.Network != nil && r.leaderID == 0 && left > 0 {
			standInOver = time.After(left)
		}
		select {
		case <-r.s.Replica().Changed():
		case <-r.reviews:
		case <-standInOver:
		case h := <-r.handOvers:
			r.handOver(h.to)
			close(h.done)
		case o := <-r.overhauls:
			return o
		case <-r.s.Stopped():
			return overhaul{}
		case <-r.ctx.Done():
			return overhaul{}
		}
	}
}

// review brings the tenure, the route and the registration up to date with the replica.
func (r *roles) review() error {
	status, term := r.s.Replica().Status(), uint64(0)
	if r.Network != nil {
		r.introduce(status)
	}
	if status.Leading && status.Roster.Forming == 0 {
		term = status.Term
	} else if !status.Replayed || r.Network == nil {
		return nil
	}
	t := r.tenure.Load()
	if t == nil || t.ended.Load() || t.term != term {
		r.end(false)
		if err := r.begin(status, term); err != nil {
			return err
		}
		t = r.tenure.Load()
	}
	if r.Network != nil {
		r.route(t, status)
		r.announce(t, status)
	}
	return nil
}

func (r *roles) begin(status *replica.Status, term uint64) error {
	t, post := &tenure{store: r.s.Tenure(term), term: term}, Post{Promoted: r.forced || status.Roster.Forced}
	r.forced = post.Promoted && term == 0
	restored := term != 0 && r.s.Restored()
	post.Promoted = post.Promoted || restored
	if r.Network != nil && r.SlaveRead {
		post.Slave = func(preferred int64) int64 { return chooseSlave(r.s.Replica().Status(), preferred) }
	}
	var err error
	if t.Broker, err = r.Begin(t.store, post); err != nil {
		return err
	}
	if restored {
		if err := r.s.ForgetRestored(); err != nil {
			t.Close()
			return err
		}
	}
	if r.tenure.Swap(t) == nil {
		close(r.first)
	}
	if term != 0 && r.Network != nil {
		r.log.Info("leading", "epoch", replica.Epoch(term), "term", uint32(term))
		r.complain(nil)
	}
	return nil
}

// chooseSlave keeps a consumer on the follower that it has reached, or finds it one that is fit.
func chooseSlave(status *replica.Status, preferred int64) (number int64) {
	for _, m := range slices.Backward(status.Roster.Members) {
		if p := status.Peers[m.ID]; m.ID == status.ID && !status.Leading {
			return m.Number
		} else if p.CaughtUp && !p.Unfit && (number == 0 || number != preferred) {
			number = m.Number
		}
	}
	return number
}

// end closes the tenure. If that is planned, it first answers all that it has taken.
func (r *roles) end(planned bool) {
	t := r.tenure.Load()
	if t == nil || t.ended.Swap(true) {
		return
	}
	if !planned {
		t.store.End()
	}
	if r.Network != nil && r.ctx.Err() == nil {
		if r.relay.Pause(); planned {
			t.Draining()
		}
	}
	t.Close()
}

// resign ends the last tenure of a store.
func (r *roles) resign() {
	if t := r.tenure.Load(); t != nil && t.term != 0 {
		r.expose()
	}
	if r.end(r.ctx.Err() != nil); r.Network != nil {
		r.relay.Set(relay.Route{})
		r.Announcer.SetRole(announce.Role{})
	}
}

func (r *roles) handOver(to uint64) {
	group := r.s.Replica()
	before := group.Status()
	if !before.Leading {
		return
	}
	r.log.Info("handing over", "to", r.mesh.Address(to))
	r.end(true)
	ctx, cancel := context.WithTimeout(r.ctx, handOverTimeout)
	defer cancel()
	if group.Transfer(ctx, to) != nil {
		return
	}
	for status := before; status.Term == before.Term || status.Leader == 0; status = group.Status() {
		select {
		case <-group.Changed():
		case <-ctx.Done():
			return
		}
	}
}

// requestHandOver returns when it has been tried.
func (c *Copy) requestHandOver(ctx context.Context, to uint64) {
	h := handOver{to, make(chan struct{})}
	select {
	case c.handOvers <- h:
		<-h.done
	case <-ctx.Done():
	}
}

// introduce tells the mesh and the announcer who the others are.
func (r *roles) introduce(status *replica.Status) {
	if status.Leader != r.leaderID {
		r.leaderID, r.leaderless = status.Leader, time.Now()
		r.expose()
	}
	if status.Roster == r.roster {
		return
	}
	r.roster = status.Roster
	addresses := map[uint64]string{}
	for _, m := range status.Roster.Members {
		if m.ID != status.ID {
			addresses[m.ID] = m.Address
		}
	}
	r.mesh.SetMembers(addresses, status.Leader)
	r.Announcer.SetServers(r.nameServers(status.Roster))
}

func (c *Copy) nameServers(roster *replica.Roster) []string {
	servers := slices.DeleteFunc(slices.Clone(c.NameServers), func(node string) bool { return removed(roster, node) })
	for _, m := range roster.Members {
		if c.NodesAreNameServers && m.Node != "" && m.Node != m.Address && !slices.Contains(servers, m.Node) {
			servers = append(servers, m.Node)
		}
	}
	return servers
}

func removed(roster *replica.Roster, node string) bool {
	welcome, decided := roster.Standing[node]
	return decided && !welcome
}

func (c *Copy) expose() { c.exposedAt.Store(new(time.Now())) }

func (r *roles) route(t *tenure, status *replica.Status) {
	route := relay.Route{Door: t.Door()}
	if t.term != 0 {
		route.Leased = r.s.Replica().Leased
	} else if r.exiled.Load() {
		route.Door = nil
	} else if status.Leader != 0 && status.Leader != status.ID {
		route.Leader = r.mesh.Address(status.Leader)
	} else if status.Roster.Lineage == 0 { // an empty copy would say that topics and offsets do not exist
		route.Door = nil
	}
	if t != r.routed || route.Leader != r.leader || (route.Door == nil) != r.refusing {
		r.routed, r.leader, r.refusing = t, route.Leader, route.Door == nil
		r.relay.Set(route)
	}
}

func (r *roles) announce(t *tenure, status *replica.Status) {
	role, self := announce.Role{Term: status.Term}, status.Roster.Find(status.ID)
	switch {
	case t.term != 0:
		role.Listed = true
	case r.leaving.Load() || r.exiled.Load() || self == nil || self.Number == 0 || status.Roster.Forming > 0 || status.Roster.SoleVoter(status.ID):
		role = announce.Role{}
	default:
		role.Listed, role.ID = true, self.Number
		role.Relays = self.Voter && (status.Leader != 0 || time.Since(r.leaderless) < standInTime)
	}
	r.Announcer.SetRole(role)
}

func (c *Copy) reviewRoles() {
	select {
	case c.reviews <- struct{}{}:
	default:
	}
}

func awaitLeader(ctx context.Context, group *replica.Replica) {
	for began := time.Now(); ctx.Err() == nil && time.Since(began) < 2*handOverTimeout; time.Sleep(leavePoll) {
		if status := group.Status(); status.Leading || status.Leader != 0 && status.Leader != status.ID {
			return
		}
	}
}

// Leave hands over the leadership, if another voter can take it, and leaves the routes. It returns
// once no client can need this copy to pass its requests on.
func (c *Copy) Leave() {
	s := c.store.Load()
	if c.leaving.Store(true); c.Network == nil || s == nil {
		return
	}
	ctx, cancel := context.WithTimeout(c.ctx, leaveTries*2*handOverTimeout)
	defer cancel()
	group := s.Replica()
	_ = group.Decline(ctx) // one that does not answer is not chosen either
	for range leaveTries {
		if status := group.Current(ctx); status.Leading {
			if to := successor(status); to != 0 {
				c.requestHandOver(ctx, to)
				awaitLeader(ctx, group) // one that fails may end in an election, which this copy may win
			}
		}
	}
	c.reviewRoles()
	for missing := time.Duration(0); missing < relay.Patience && c.relay.HasClients(); time.Sleep(leavePoll) {
		status, exposed := group.Status(), c.exposedAt.Load()
		if status.Leading || exposed == nil || time.Since(*exposed) >= RouteLife || !status.Roster.Votes(status.ID) && status.Leader == 0 {
			return
		} else if missing += leavePoll; status.Leader != 0 && !status.Peers[status.Leader].Unfit {
			missing = 0
		}
	}
}
