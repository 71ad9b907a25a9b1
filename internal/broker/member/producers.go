package member

import (
	"maps"
	"time"
)

func (r *Registry) setProducerGroups(client Client, p *presence, names []string, who Identity) {
	for _, name := range p.producerGroups {
		r.producers.Remove(name, client)
	}
	for _, name := range names {
		r.producers.Put(name, client, who)
	}
	p.producerGroups = names
}

// NoteProducer counts a client into a producer group ahead of its heartbeat, which may be 30 s away.
func (r *Registry) NoteProducer(client Client, group []byte) {
	r.mu.RLock()
	_, known := r.producers[string(group)][client]
	r.mu.RUnlock()
	if known {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if p := r.presenceOf(client); len(p.producerGroups) < maxGroupsPerClient && r.resize(p, p.bytes+entryBytes+int64(len(group))) == nil {
		p.producerGroups = append(p.producerGroups, string(group))
		r.producers.Put(string(group), client, Identity{ID: p.id})
	}
}

// NoteID is NoteProducer for the id at which a requester expects its replies.
func (r *Registry) NoteID(client Client, id []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if p := r.presenceOf(client); p.id == "" && len(id) <= maxClientIDBytes {
		r.setID(client, p, string(id))
	}
}

// Producers returns a producer group's clients.
func (r *Registry) Producers(group string) map[Client]Identity {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return maps.Clone(r.producers[group])
}

// A Producer is a client's part in a producer group.
type Producer struct {
	Identity
	LastHeartbeat time.Time
}

// AllProducers returns each producer group's clients.
func (r *Registry) AllProducers() map[string][]Producer {
	r.mu.RLock()
	defer r.mu.RUnlock()
	all := map[string][]Producer{}
	for name, clients := range r.producers {
		for client, who := range clients {
			all[name] = append(all[name], Producer{who, r.clients[client].lastHeartbeat})
		}
	}
	return all
}

// WithID returns the clients that go by an id: several, if one has just reconnected or processes
// share it.
func (r *Registry) WithID(id string) (clients []Client) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	for client := range r.byID[id] {
		clients = append(clients, client)
	}
	return clients
}
