package namesrv

import (
	"maps"
	"slices"
	"strings"
)

// A Group is a broker name with the address of each live copy, by id.
type Group struct {
	Cluster, Name string
	Addresses     map[int64]string
}

func (g *group) describe() Group {
	lead := g.lead()
	addresses := make(map[int64]string, len(g.members))
	for id, m := range g.members {
		addresses[id] = m.Address
	}
	return Group{Cluster: lead.Cluster, Name: lead.Name, Addresses: addresses}
}

// Groups returns every broker name, in order.
func (r *Registry) Groups() []Group {
	r.mu.RLock()
	defer r.mu.RUnlock()
	groups := make([]Group, 0, len(r.groups))
	for _, g := range r.groups {
		groups = append(groups, g.describe())
	}
	slices.SortFunc(groups, func(a, b Group) int { return strings.Compare(a.Name, b.Name) })
	return groups
}

// AnyCluster, in place of a cluster's name, means all of them.
const AnyCluster = ""

func (m *member) inCluster(cluster string) bool { return cluster == AnyCluster || cluster == m.Cluster }

// Topics returns the names of a cluster's topics, in order.
func (r *Registry) Topics(cluster string) []string {
	topics := []string{}
	r.mu.RLock()
	for _, g := range r.groups {
		if lead := g.lead(); lead.inCluster(cluster) {
			topics = slices.AppendSeq(topics, maps.Keys(lead.topics))
		}
	}
	r.mu.RUnlock()
	slices.Sort(topics)
	return slices.Compact(topics)
}

// DeleteTopic forgets a topic of a cluster's registered brokers. One that still has the topic
// brings it back with its next registration. Attached brokers are left alone: they remove their
// own topics, so one that they have now was either never deleted or has been created again.
func (r *Registry) DeleteTopic(topic, cluster string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, m := range r.members() {
		if _, has := m.topics[topic]; has && m.lease != nil && m.inCluster(cluster) {
			delete(m.topics, topic)
			m.lease.complete = false
		}
	}
	for name, a := range r.absent {
		if cluster == AnyCluster || cluster == a.cluster {
			r.forgetAbsent(name, topic)
		}
	}
}

// SetWritable hides the write permission of a broker name's topics, so that producers move
// away, or shows it again. A new master starts writable. It returns how many topics there are.
func (r *Registry) SetWritable(brokerName string, writable bool) (topics int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	g := r.groups[brokerName]
	if g == nil {
		return 0
	}
	g.writesStopped = !writable
	return len(g.lead().topics)
}
