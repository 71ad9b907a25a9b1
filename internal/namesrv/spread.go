package namesrv

import "time"

// A topic that first use creates in one broker group reaches that group's siblings a moment later.
// A client keeps a route for 30 s, and with only part of this one it would send keys to other
// queues than the rest do. So for spreadGrace the route also has the groups that are yet to get it.
const spreadGrace = 5 * time.Second

// The methods in this file need the registry's lock.

// noteSpreading takes only a change's word for it, since a whole table may tell of any time.
func (r *Registry) noteSpreading(m *member, reg Registration) {
	for topic, q := range reg.Topics {
		if q.Spreads {
			q.spreadsUntil = r.clock.Now().Add(spreadGrace).UnixMilli()
			m.topics[topic] = q
		}
	}
	if len(reg.Siblings) > 0 {
		m.siblings = map[string]bool{}
	}
	for _, name := range reg.Siblings {
		if r.groups[name] != nil { // which bounds them
			m.siblings[name] = true
		}
	}
}

// withSpread returns a route as it will be once the topic has spread.
func (r *Registry) withSpread(topic string, route []Share) []Share {
	for _, share := range route {
		if share.spreadsUntil == 0 || r.clock.Now().UnixMilli() >= share.spreadsUntil {
			continue
		}
		origin := r.groups[share.Name].lead()
		return r.shares(func(m *member) (Queues, bool) {
			if q, ok := m.topics[topic]; ok {
				return q, true
			}
			return origin.topics[topic], origin.siblings[m.Name]
		})
	}
	return route
}
