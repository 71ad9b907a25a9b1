// Package namesrv is the name server's registry: which brokers are alive and which topics they
// have. It stores nothing on disk, because brokers tell it everything again within seconds.
//
// A broker in this process is attached ([Registry.Attach]); any other registers over a [Link].
// Clients ask for [Registry.Route].
package namesrv

import (
	"cmp"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/apogee/apogee/internal/clock"
	"github.com/apogee/apogee/internal/guard"
	"github.com/apogee/apogee/internal/message"
)

// MasterID is the id of the copy that takes writes. Any other id is a slave's.
const MasterID = 0

// A Broker is one copy of a broker name.
type Broker struct {
	Cluster, Name string
	ID            int64
	// Address is host:port. An attached broker may leave the host out, to mean the IP on which
	// the asking client's connection arrived.
	Address string
}

// Queues is a topic's share on one broker.
type Queues struct {
	Read, Write int
	Perm        message.Perm
	SysFlag     int
	Order       bool // producers must keep to these queues even while the broker is down
	Spreads     bool // first use has just created it, and other groups are to follow

	spreadsUntil int64 // by this name server's clock
}

// A Registry holds brokers and their topics. It is safe for concurrent use.
type Registry struct {
	// KV holds the settings that admin tools keep on a name server.
	KV KV

	clock clock.Clock
	log   *slog.Logger

	mu       guard.RWMutex
	groups   map[string]*group   // by broker name
	absent   map[string]absentee // by broker name
	arriving int                 // topics in the tables that links have begun and not ended
	expected []string            // broker names that have yet to register
	warmAt   time.Time
	closed   bool
}

// A group is the live copies of one broker name. It is never empty.
type group struct {
	members       map[int64]*member
	writesStopped bool
}

type member struct {
	Broker
	topics   map[string]Queues
	lease    *lease          // nil for an attached broker
	siblings map[string]bool // see [Registration]
}

// takesWrites reports whether a producer may be sent to m.
func (m *member) takesWrites() bool { return m.ID == MasterID || m.lease != nil && m.lease.relays }

// lead returns the copy whose topics count: the master, or else the relay that knows of the
// latest election, or else the lowest slave.
func (g *group) lead() (lead *member) {
	if master := g.members[MasterID]; master != nil {
		return master
	}
	rank := func(m *member) int64 {
		if m.takesWrites() {
			return m.lease.version.State
		}
		return -1
	}
	for _, m := range g.members {
		if lead == nil || cmp.Or(cmp.Compare(rank(lead), rank(m)), cmp.Compare(m.ID, lead.ID)) < 0 {
			lead = m
		}
	}
	return lead
}

// New returns an empty registry. Close it after use.
func New(c clock.Clock, log *slog.Logger) *Registry {
	return &Registry{clock: c, log: log, groups: map[string]*group{}, absent: map[string]absentee{}}
}

// Close forgets every broker, which stops their timers, and refuses later registrations.
func (r *Registry) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
	for _, m := range r.members() {
		r.remove(m, "the name server is stopping")
	}
}

// The methods below need r.mu.

func (r *Registry) members() (all []*member) {
	for _, g := range r.groups {
		all = slices.AppendSeq(all, maps.Values(g.members))
	}
	return all
}

// holder returns the member that has b's name and id, or nil.
func (r *Registry) holder(b Broker) *member {
	if g := r.groups[b.Name]; g != nil {
		return g.members[b.ID]
	}
	return nil
}

// add puts m in the place of whichever member had its id.
func (r *Registry) add(m *member) {
	if old := r.holder(m.Broker); old != nil {
		r.remove(old, "another broker took its id")
	}
	g := r.groups[m.Name]
	if g == nil {
		g = &group{members: map[int64]*member{}}
		r.groups[m.Name] = g
		r.expected = slices.DeleteFunc(r.expected, func(name string) bool { return name == m.Name })
	}
	g.members[m.ID] = m
	if m.ID == MasterID {
		g.writesStopped = false // operators stop writes for a restart, and expect it to undo that
		delete(r.absent, m.Name)
	}
}

// remove drops m, unless it has already gone.
func (r *Registry) remove(m *member, why string) {
	if r.holder(m.Broker) != m {
		return
	}
	g := r.groups[m.Name]
	if g.lead() == m && !g.writesStopped {
		r.noteAbsence(m)
	}
	if delete(g.members, m.ID); len(g.members) == 0 {
		delete(r.groups, m.Name)
	}
	if m.lease != nil {
		m.lease.timer.Stop()
		r.log.Info("a broker left", "name", m.Name, "id", m.ID, "address", m.Address, "reason", why)
	}
}
