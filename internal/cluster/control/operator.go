// Package control acts on a cluster's broker groups from outside them: for the command line and
// the console, and for one group that has to ask another. Start reading at [Operator].
package control

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/apogee/apogee/internal/cluster"
	"github.com/apogee/apogee/internal/remote"
	"github.com/apogee/apogee/internal/replica"
	"github.com/apogee/apogee/internal/wire"
)

// An Operator acts on a cluster from outside it.
type Operator struct {
	Groups
	// Group, unless empty, is the one broker name to act on.
	Group string
	// Progress is told what is being waited for, when that changes.
	Progress func(string)

	known []string // addresses to ask even if no name server lists them
}

// A GroupStatus is one broker name.
type GroupStatus struct {
	Name   string       `json:"name"`
	Copies []CopyStatus `json:"copies"`

	leader *cluster.Report
	roster *replica.Roster // the latest that any copy has
}

// A CopyStatus is one copy, as an operator sees it.
type CopyStatus struct {
	Node    string `json:"node"`
	Address string `json:"address"`
	ID      int64  `json:"brokerId"`
	// Role is leader, follower, master, slave, learner (a voter to be), none or rocketmq.
	Role string `json:"role"`
	// State is ok, catching up, waiting or down.
	State   string `json:"state"`
	Epoch   uint64 `json:"epoch"`
	Term    uint64 `json:"term"` // within the epoch
	Entry   uint64 `json:"lastEntry"`
	Lag     uint64 `json:"lagEntries"`
	Home    bool   `json:"home,omitempty"` // it leads whenever it can
	Problem string `json:"problem,omitempty"`
}

// Status asks every copy that name servers or other copies know of.
func (o *Operator) Status(ctx context.Context) (groups []GroupStatus, err error) {
	brokers, err := o.Pool.Brokers(ctx, o.NameServers)
	if err != nil && len(o.known) == 0 {
		return nil, err
	}
	names, next := map[string]string{}, slices.Clone(o.known) // by address
	for name, listings := range brokers {
		for _, address := range remote.Addresses(listings) {
			if o.Group == "" || o.Group == name {
				names[address], next = name, append(next, address)
			}
		}
	}
	answers := map[string]remote.Answer[cluster.Report]{}
	for len(next) > 0 {
		asking, cancel := context.WithTimeout(ctx, cluster.AskTimeout)
		round := remote.AskAll[cluster.Report](asking, o.Pool, slices.Compact(slices.Sorted(slices.Values(next))), cluster.Call(cluster.StatusCall, "", nil))
		cancel()
		next = nil
		for _, answer := range round {
			answer.Value.Address, names[answer.Address] = answer.Address, cmp.Or(answer.Value.Name, names[answer.Address])
			answers[answer.Address] = answer
		}
		for _, answer := range round {
			for i := 0; answer.Value.HasLog() && i < len(answer.Value.Status.Roster.Members); i++ {
				if address := answer.Value.Status.Roster.Members[i].Address; address != "" && answers[address].Address == "" {
					names[address], next = answer.Value.Name, append(next, address)
				}
			}
		}
	}
	byName := map[string][]remote.Answer[cluster.Report]{}
	for _, address := range slices.Sorted(maps.Keys(answers)) {
		if name := names[address]; name != "" && (o.Group == "" || o.Group == name) {
			byName[name] = append(byName[name], answers[address])
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		groups = append(groups, groupStatus(name, byName[name], brokers[name]))
	}
	if len(groups) == 0 && o.Group != "" {
		return nil, fmt.Errorf("the name servers know no broker called %s; see apogee cluster status", o.Group)
	}
	return groups, nil
}

func groupStatus(name string, answers []remote.Answer[cluster.Report], listings []wire.BrokerData) GroupStatus {
	g, latest := GroupStatus{Name: name, roster: new(replica.Roster)}, (*replica.Status)(nil)
	for i := range answers {
		r := &answers[i].Value
		if !r.HasLog() {
			continue
		} else if r.Status.Leading && (g.leader == nil || r.Status.Term > g.leader.Status.Term) {
			g.leader = r
		}
		if latest == nil || r.Status.Applied.After(latest.Applied) {
			latest, g.roster = r.Status, r.Status.Roster
		}
	}
	if g.leader != nil {
		g.roster = g.leader.Status.Roster
	}
	for _, answer := range answers {
		c := g.copyStatus(answer)
		for _, listing := range listings {
			for id, address := range listing.Addresses {
				if address == c.Address && c.Role == "rocketmq" {
					c.ID = id
				}
			}
		}
		if c.Role != "none" || c.State != "down" { // or only an out-of-date roster has it
			g.Copies = append(g.Copies, c)
		}
	}
	return g
}

func (g *GroupStatus) copyStatus(answer remote.Answer[cluster.Report]) CopyStatus {
	r := answer.Value
	c := CopyStatus{Node: cmp.Or(r.Node, r.Address), Address: r.Address, Role: "none", State: "waiting", Problem: r.Problem}
	if remote.Refused(answer.Err, wire.NotSupported) {
		c.Role, c.State = "rocketmq", "ok"
		return c
	}
	var m replica.Member
	at := slices.IndexFunc(g.roster.Members, func(m replica.Member) bool {
		return m.Address == c.Address || r.Status != nil && m.ID == r.Status.ID
	})
	if at >= 0 {
		m = g.roster.Members[at]
		c.Node, c.ID, c.Role, c.Home = cmp.Or(m.Node, c.Node), m.Number, "slave", m.Node != "" && m.Node == g.roster.Home
	}
	leads := g.leader != nil && g.leader.Address == c.Address
	switch {
	case g.roster.SoleVoter(m.ID):
		c.Role, c.ID = "master", 0
	case leads:
		c.Role, c.ID = "leader", 0
	case m.Voter:
		c.Role = "follower"
	case m.MeantToVote:
		c.Role = "learner"
	}
	if r.Status != nil {
		c.Epoch, c.Term, c.Entry = replica.Epoch(r.Status.Term), uint64(uint32(r.Status.Term)), r.Status.Last.Index
	}
	var seen replica.Peer
	if g.leader != nil && !leads && at >= 0 {
		seen = g.leader.Status.Peers[m.ID]
		c.Lag = g.leader.Status.Applied.Index - min(max(seen.Has, c.Entry), g.leader.Status.Applied.Index)
	}
	switch {
	case answer.Err != nil:
		c.State = "down"
	case r.Ready && (leads || seen.CaughtUp):
		c.State = "ok"
	case seen.Alive && r.Problem == "":
		c.State = "catching up"
	}
	return c
}
