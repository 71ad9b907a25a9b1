package namesrv

import (
	"maps"

	"github.com/apogee/apogee/internal/refusal"
)

// The methods in this file need the registry's lock.

// gather keeps the parts of a table out of the routes until its end. It returns the topics that
// are to take effect now.
func (l *Link) gather(reg Registration) (map[string]Queues, error) {
	r := l.registry
	switch {
	case reg.Step == Add || reg.Step == Change:
		return reg.Topics, nil
	case reg.Step == Begin:
		l.dropTable()
		l.table = map[string]Queues{}
	case l.table == nil:
		return nil, refusal.Invalid.Errorf("no table of topics has begun on this connection; register from the beginning")
	}
	if r.arriving+len(reg.Topics) > MaxTopics {
		return nil, refusal.Forbidden.Errorf("brokers are registering more than %d topics, this name server's limit; delete unused topics", MaxTopics)
	}
	before := len(l.table)
	maps.Copy(l.table, reg.Topics)
	r.arriving += len(l.table) - before
	if reg.Step != End {
		return nil, nil
	}
	whole := l.table
	l.dropTable()
	return whole, nil
}

func (l *Link) dropTable() {
	l.registry.arriving -= len(l.table)
	l.table = nil
}

// takeTopics applies the topics of a registration that was admitted.
func (r *Registry) takeTopics(m *member, reg Registration) {
	switch reg.Step {
	case Add:
		maps.Copy(m.topics, reg.Topics)
		m.lease.complete = len(reg.Topics) != 1
	case End:
		m.topics, m.lease.complete = reg.Topics, true
	case Change:
		maps.Copy(m.topics, reg.Topics)
		r.noteSpreading(m, reg)
		for _, topic := range reg.Removed {
			delete(m.topics, topic)
			r.forgetAbsent(m.Name, topic)
		}
	}
}
