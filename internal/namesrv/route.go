package namesrv

import (
	"slices"
	"strings"

	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/refusal"
)

// retryQueues is how many queues a broker gives a group's retry topic.
const retryQueues = 1

// A Share is the part of a route that lies on one broker name.
type Share struct {
	Group
	Queues
}

// Lending says which unknown topics get a route all the same. A lent route creates nothing: it
// leads the client to brokers that will create the topic, with the queues that it promised.
type Lending uint8

const (
	// LendRetry lends for retry topics only. A consumer asks for that route before the heartbeat
	// that creates the topic, and would otherwise wait for its next poll.
	LendRetry Lending = iota
	// LendAny is for consumers: see [Registry.Lending].
	LendAny
)

// Route returns a topic's shares in the order of their broker names.
func (r *Registry) Route(topic string, lending Lending) ([]Share, error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	route := r.withSpread(topic, r.shares(having(topic)))
	if len(route) == 0 && message.CheckTopicName(topic) == nil && len(r.absentShares(topic)) == 0 {
		route = r.lend(topic, lending)
	}
	if len(route) == 0 {
		return nil, r.noRoute(topic)
	}
	if len(r.expected) > 0 && slices.ContainsFunc(route, func(s Share) bool { return s.Order }) {
		return nil, refusal.Unavailable.Errorf("%s is kept in order, and %s has yet to register here; try again, or see apogee cluster status", topic, r.expected[0])
	}
	return route, nil
}

// Masterless reports whether there are brokers, and a producer can be sent to none of them.
func (r *Registry) Masterless() bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	for _, g := range r.groups {
		if g.lead().takesWrites() {
			return false
		}
	}
	return len(r.groups) > 0
}

func (r *Registry) lend(topic string, lending Lending) []Share {
	if consumers, isRetry := strings.CutPrefix(topic, message.RetryPrefix); isRetry {
		if consumers == "" {
			return nil
		}
		if route := r.fromTemplate(retryQueues); len(route) > 0 {
			return route
		}
		// Brokers create retry topics even when they create no others.
		return r.shares(func(m *member) (Queues, bool) {
			return Queues{Read: retryQueues, Write: retryQueues, Perm: message.PermRead | message.PermWrite}, m.takesWrites()
		})
	}
	if lending == LendAny {
		return r.fromTemplate(message.DefaultQueues)
	}
	return nil
}

// fromTemplate returns the route that a topic will have once brokers have auto-created it.
func (r *Registry) fromTemplate(queues int) []Share {
	route := r.shares(having(message.TemplateTopic))
	for i, template := range route {
		n := min(queues, template.Write)
		route[i].Queues = Queues{Read: n, Write: n, Perm: template.Perm &^ message.PermInherit}
	}
	return route
}

func having(topic string) func(*member) (Queues, bool) {
	return func(m *member) (Queues, bool) {
		q, ok := m.topics[topic]
		return q, ok
	}
}

// shares asks every broker name in turn. They are few, so an index by topic would only cost memory.
func (r *Registry) shares(queuesOf func(lead *member) (Queues, bool)) (route []Share) {
	for _, g := range r.groups {
		lead := g.lead()
		q, ok := queuesOf(lead)
		if !ok {
			continue
		}
		if g.writesStopped {
			q.Perm &^= message.PermWrite
		}
		share := Share{g.describe(), q}
		if lead.takesWrites() {
			// Producers drop the queues of a name without id 0, which would move keys at each election.
			delete(share.Addresses, lead.ID)
			share.Addresses[MasterID] = lead.Address
		}
		route = append(route, share)
	}
	slices.SortFunc(route, byName)
	return route
}

func byName(a, b Share) int { return strings.Compare(a.Name, b.Name) }

// noRoute starts with the words that people search for and that some programs match.
func (r *Registry) noRoute(topic string) error {
	cure := "create the topic, or send to it once if brokers auto-create topics"
	if err := message.CheckTopicName(topic); err != nil {
		cure = err.Error()
	} else if absent := r.absentShares(topic); len(absent) > 0 {
		cure = "it is kept in order on " + slices.MinFunc(absent, byName).Name + ", which is down; start that broker, or delete the topic"
	} else if len(r.groups) == 0 {
		cure = "no broker is registered here, so start one with this name server's address"
	}
	return refusal.NoTopic.Errorf("No topic route info in name server for the topic: %.*s; %s", MaxNameBytes, topic, cure)
}
