package namesrv

import (
	"slices"

	"github.com/apogee/apogee/internal/message"
)

// An absentee is a broker name that has lost its master, with the ordered topics that it had.
// Their queues keep their places in producers' lists until a master says what is there now.
type absentee struct {
	cluster string
	ordered map[string]Queues // never empty
}

// withAbsent returns a route together with the shares that have gone from it, in order.
func (r *Registry) withAbsent(topic string, route []Share) []Share {
	r.mu.RLock()
	defer r.mu.RUnlock()
	absent := r.absentShares(topic)
	if len(absent) == 0 {
		return route
	}
	all := slices.Concat(route, absent)
	slices.SortStableFunc(all, byName)
	return slices.CompactFunc(all, func(a, b Share) bool { return a.Name == b.Name })
}

// The methods below need r.mu.

func (r *Registry) absentShares(topic string) (shares []Share) {
	for name, a := range r.absent {
		if q, ok := a.ordered[topic]; ok {
			shares = append(shares, Share{Group{Cluster: a.cluster, Name: name}, q})
		}
	}
	return shares
}

// noteAbsence keeps the ordered topics of a group's lead as it leaves. It adds to what an earlier
// lead left, since a slave may not have caught up with every topic.
func (r *Registry) noteAbsence(m *member) {
	room := MaxAbsentTopics
	for _, a := range r.absent {
		room -= len(a.ordered)
	}
	a, known := r.absent[m.Name]
	if !known {
		a = absentee{cluster: m.Cluster, ordered: map[string]Queues{}}
		if len(r.absent) >= MaxBrokers {
			room = 0
		}
	}
	dropped := 0
	for topic, q := range m.topics {
		_, kept := a.ordered[topic]
		switch {
		case !q.Order || q.Perm&message.PermWrite == 0:
			delete(a.ordered, topic)
		case kept:
			a.ordered[topic] = q
		case room > 0:
			a.ordered[topic], room = q, room-1
		default:
			dropped++
		}
	}
	if r.absent[m.Name] = a; len(a.ordered) == 0 {
		delete(r.absent, m.Name)
	}
	if dropped > 0 {
		r.log.Warn("too many ordered topics are on brokers that have gone, so keys may move; delete the topics of retired brokers",
			"name", m.Name, "forgotten", dropped, "limit", MaxAbsentTopics)
	}
}

func (r *Registry) forgetAbsent(brokerName, topic string) {
	ordered := r.absent[brokerName].ordered
	if delete(ordered, topic); len(ordered) == 0 {
		delete(r.absent, brokerName)
	}
}
