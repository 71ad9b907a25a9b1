package namesrv

import (
	"slices"
	"time"

	"github.com/apogee/apogee/internal/message"
)

// A topic that first use creates in one broker group reaches that group's siblings a moment later.
// A client keeps a route for 30 s, and with only part of this one it would send keys to other
// queues than the rest do. So for spreadGrace the route also has the groups that are yet to get it.
const spreadGrace = 5 * time.Second

// The methods in this file need the registry's lock.

// noteSpreading takes only a change's word for it, since a whole table may tell of any time.
func (r *Registry) noteSpreading(m *member, changed map[string]Queues) {
	for topic, q := range changed {
		if q.Spreads {
			q.spreadsUntil = r.clock.Now().Add(spreadGrace).UnixMilli()
			m.topics[topic] = q
		}
	}
}

// withSpread returns a route as it will be once the topic has spread.
func (r *Registry) withSpread(topic string, route []Share) []Share {
	i := slices.IndexFunc(route, func(s Share) bool { return s.spreadsUntil != 0 && r.clock.Now().UnixMilli() < s.spreadsUntil })
	if i < 0 {
		return route
	}
	return r.shares(func(m *member) (Queues, bool) {
		if q, ok := m.topics[topic]; ok {
			return q, true
		}
		_, creates := m.topics[message.TemplateTopic]
		return route[i].Queues, creates && m.Cluster == route[i].Cluster
	})
}
