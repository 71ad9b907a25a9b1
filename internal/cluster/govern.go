package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/replica"
	"github.com/apogee/apogee/internal/store"
)

const (
	governInterval = 100 * time.Millisecond
	amendTimeout   = 2 * time.Second
	// A home that has come back leads again once it has kept up for this long.
	homeSteadyTime = 3 * time.Second
	handOverPause  = 3 * time.Second

	// maxStanding bounds the nodes that a roster has a say on.
	maxStanding = 256
)

// A governor moves a group, one change at a time, towards what its roster and settings ask for.
type governor struct {
	*Copy
	s *store.Store

	home       string // as last seen
	homeSteady time.Time
	handedOver time.Time
}

func (g *governor) step(ctx context.Context) {
	status := g.s.Replica().Status()
	if !status.Leading {
		g.home, g.homeSteady = status.Roster.Home, time.Time{}
		return
	}
	if change := g.nextChange(status); change != nil {
		if err := g.amend(ctx, func(r *replica.Roster, _ *replica.Status) error { change(r); return nil }); err != nil {
			g.log.Debug("a change of members did not go through", "error", err)
		}
	} else if to := g.nextLeader(status); to != 0 && time.Since(g.handedOver) > handOverPause {
		g.handedOver = time.Now()
		g.requestHandOver(ctx, to)
	}
}

// amend changes the roster of a group that this copy leads.
func (c *Copy) amend(ctx context.Context, change func(*replica.Roster, *replica.Status) error) error {
	s := c.store.Load()
	if s == nil {
		return replica.ErrNotLeader
	}
	ctx, cancel := context.WithTimeout(ctx, amendTimeout)
	defer cancel()
	select {
	case c.amending <- struct{}{}:
		defer c.amending.Unlock()
	case <-ctx.Done():
		return errors.New("another change of members is under way; try again")
	}
	return s.Replica().Amend(ctx, func(r *replica.Roster) error { return change(r, s.Replica().Status()) })
}

// nextChange returns nil if the roster is as it should be.
func (g *governor) nextChange(status *replica.Status) func(*replica.Roster) {
	roster := status.Roster
	if self := roster.Find(status.ID); self != nil && !g.described(roster, self) {
		return func(r *replica.Roster) {
			m := g.Self
			m.ID, m.Voter, m.MeantToVote = self.ID, true, self.MeantToVote
			if r.Seat(m); g.Home && !hasHome(r) {
				r.Home = m.Node
			}
		}
	}
	// A promoted slave's settings have no say in this.
	if g.Founder && len(g.Peers) == 0 && roster.Sync != g.Sync {
		return func(r *replica.Roster) { r.Sync = g.Sync }
	}
	if roster.Forming > 0 && roster.Voters() >= roster.Forming {
		return func(r *replica.Roster) { r.Forming = 0 }
	}
	for _, m := range roster.Members {
		switch gone := removed(roster, m.Node); {
		case m.ID == status.ID:
		case gone && survivesWithout(status, m.ID):
			return func(r *replica.Roster) {
				g.log.Info("removing a copy", "address", m.Address)
				r.Members = slices.DeleteFunc(r.Members, func(other replica.Member) bool { return other.ID == m.ID })
			}
		case m.MeantToVote && !m.Voter && !gone && status.Peers[m.ID].CaughtUp, m.Voter && !m.MeantToVote && survivesWithout(status, m.ID):
			return func(r *replica.Roster) {
				if found := r.Find(m.ID); found != nil {
					found.Voter = found.MeantToVote
					g.log.Info("changing a copy's vote", "address", m.Address, "votes", found.Voter)
				}
			}
		}
	}
	return nil
}

// survivesWithout reports whether the voters but one have a live majority among themselves.
func survivesWithout(status *replica.Status, id uint64) bool {
	voters, alive := 0, 0
	for _, m := range status.Roster.Members {
		if m.Voter && m.ID != id {
			if voters++; m.ID == status.ID || status.Peers[m.ID].Alive {
				alive++
			}
		}
	}
	return alive > voters/2
}

func fitToLead(status *replica.Status, m replica.Member) bool {
	p := status.Peers[m.ID]
	return m.Voter && m.MeantToVote && !removed(status.Roster, m.Node) && p.CaughtUp && !p.Unfit
}

// successor returns the voter that should lead in this copy's place, or 0.
func successor(status *replica.Status) (id uint64) {
	// Going round from this copy spreads several groups' leaders over the nodes that are left.
	members := status.Roster.Members
	at := slices.IndexFunc(members, func(m replica.Member) bool { return m.ID == status.ID })
	for _, m := range slices.Concat(members[at+1:], members[:at+1]) {
		if fitToLead(status, m) && (id == 0 || m.Node == status.Roster.Home) {
			id = m.ID
		}
	}
	return id
}

// nextLeader returns 0 if this copy should go on leading.
func (g *governor) nextLeader(status *replica.Status) uint64 {
	roster, self := status.Roster, status.Roster.Find(status.ID)
	if !self.MeantToVote || removed(roster, self.Node) || g.leaving.Load() || g.s.Damage() != nil {
		return successor(status)
	}
	at := slices.IndexFunc(roster.Members, func(m replica.Member) bool { return m.Node == roster.Home && fitToLead(status, m) })
	moved := roster.Home != g.home // by an operator, who is waiting
	if g.home = roster.Home; at < 0 {
		g.homeSteady = time.Time{}
		return 0
	} else if g.homeSteady.IsZero() {
		g.homeSteady = time.Now()
	}
	if !moved && time.Since(g.homeSteady) < homeSteadyTime {
		return 0
	}
	return roster.Members[at].ID
}

// A joining is a copy's request to be a member, or to have its description changed.
type joining struct {
	Cluster string         `json:"cluster"`
	Member  replica.Member `json:"member"`
	Home    bool           `json:"home"`
	// Of its log, unless that is empty.
	Lineage uint64 `json:"lineage,string"`
	Epoch   uint64 `json:"epoch"`
	// Willing says that it still works as the member which it would replace.
	Willing bool `json:"willing"`
}

// join seats a copy. In the place of an earlier one it starts with no vote, whatever that one had.
func (c *Copy) join(ctx context.Context, j joining) error {
	return c.amend(ctx, func(r *replica.Roster, status *replica.Status) error {
		m := j.Member
		m.Voter = r.Votes(m.ID)
		m.MeantToVote = r.Standing[m.Node] || slices.ContainsFunc(c.Peers, func(p replica.Member) bool { return p.Node == m.Node })
		switch {
		case m.ID == 0 || m.Node == "" || m.Address == "" || len(m.Node)+len(m.Address) > 1024 || m.Number < 0:
			return refusal.Invalid.Errorf("the copy's description is malformed")
		case j.Cluster != c.Cluster:
			return refusal.Forbidden.Errorf("%s belongs to cluster %s, not %.100q; correct the cluster's name, or the broker's", c.Name, c.Cluster, j.Cluster)
		case removed(r, m.Node):
			return refusal.Forbidden.Errorf("%s has been removed from %s; stop it, or bring it back with apogee cluster add %[1]s", m.Node, c.Name)
		case j.Lineage != 0 && (j.Lineage != r.Lineage || j.Epoch != replica.Epoch(status.Term)):
			return errors.New("the copy's log is not of this group's present history")
		}
		for _, old := range r.Members {
			if !old.SamePlace(m) {
				continue
			}
			m.MeantToVote = old.MeantToVote || m.MeantToVote && old.ID != m.ID
			if old.ID == status.ID {
				return refusal.Forbidden.Errorf("%s is the leader's own address or identity; give each copy its own address", m.Address)
			} else if old.Voter && old.ID != m.ID && (!survivesWithout(status, old.ID) || j.Willing && r.Voters() < 3) {
				return fmt.Errorf("%s cannot do without this copy's vote until its other voters are back", c.Name)
			}
		}
		if r.Seat(m); len(r.Members) > replica.MaxMembers {
			return refusal.Forbidden.Errorf("%s has its limit of %d copies; remove one with apogee cluster remove", c.Name, replica.MaxMembers)
		}
		if j.Home && !hasHome(r) {
			r.Home = m.Node
		}
		if status.Roster.Find(m.ID) == nil {
			c.log.Info("a copy joins", "address", m.Address, "meantToVote", m.MeantToVote)
		}
		return nil
	})
}

// An Order is an operator's wish about one node. The leader records it, and then carries it out.
type Order struct {
	Verb  string `json:"verb"`
	Node  string `json:"node"`
	Slave bool   `json:"slave,omitempty"` // add it with no vote
}

// The verbs of orders.
const (
	Add      = "add"
	Remove   = "remove"
	Transfer = "transfer"
)

func (c *Copy) obey(ctx context.Context, o Order) error {
	return c.amend(ctx, func(r *replica.Roster, status *replica.Status) error {
		var m *replica.Member
		if at := slices.IndexFunc(r.Members, func(m replica.Member) bool { return m.Node == o.Node }); at >= 0 {
			m = &r.Members[at]
		}
		switch {
		case o.Node == "" || len(o.Node) > 512:
			return refusal.Invalid.Errorf("name a node as host:port")
		case len(r.Standing) >= maxStanding && o.Verb != Transfer && m == nil && !removed(r, o.Node):
			return refusal.Forbidden.Errorf("%s has its limit of %d added or removed nodes; reuse a removed node's address", c.Name, maxStanding)
		case o.Verb == Add:
			return add(r, m, o)
		case m == nil:
			return refusal.NotFound.Errorf("%s has no copy on %s; see apogee cluster status", c.Name, o.Node)
		case o.Verb == Remove && m.Voter && !survivesWithout(status, m.ID):
			return refusal.Forbidden.Errorf("without %s, %s would have no live majority; first add another voter or bring one back, or for a master, transfer", o.Node, c.Name)
		case o.Verb == Remove:
			r.Standing[o.Node] = false
			return nil
		case o.Verb == Transfer:
			return transfer(r, m, status)
		}
		return refusal.Unsupported.Errorf("there is no order %.50q", o.Verb)
	})
}

func add(r *replica.Roster, m *replica.Member, o Order) error {
	if o.Slave {
		if m != nil && m.MeantToVote {
			return refusal.Forbidden.Errorf("%s is a voter; remove it first", o.Node)
		}
		delete(r.Standing, o.Node)
	} else if r.Standing[o.Node] = true; m != nil {
		m.MeantToVote = true
	}
	return nil
}

func transfer(r *replica.Roster, m *replica.Member, status *replica.Status) error {
	p, self := status.Peers[m.ID], r.Find(status.ID)
	switch {
	case m.ID != status.ID && (!p.Alive || p.Unfit):
		return refusal.Unavailable.Errorf("%s is down or stopping, so it cannot lead; choose another", m.Node)
	case m.Voter && r.Voters() > 1:
		r.Home = m.Node
	case r.Voters() > 1:
		return refusal.Forbidden.Errorf("%s has no vote, so it cannot lead; give it one with apogee cluster add", m.Node)
	default: // a master and its slave change places
		self.MeantToVote, m.MeantToVote, r.Home = false, true, ""
		delete(r.Standing, self.Node)
	}
	return nil
}
