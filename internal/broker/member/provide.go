package member

import (
	"cmp"
	"time"

	"github.com/apogee/apogee/internal/broker/group"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/store"
)

// A consumer may start before its topic exists. Left alone, it would find the topic at its next
// route poll, up to 30 s later. So its heartbeat creates the topic, and it is told to look again.

// staysDeleted is how long a deleted topic is safe from being created by a new subscription.
const staysDeleted = time.Minute

// reminders are when a new member, or the subscribers of a new topic, are told again to rebalance.
// The route may reach a client after the first time, and older Java clients refresh it only
// during a rebalance, for use in the next.
var reminders = []time.Duration{300 * time.Millisecond, 1500 * time.Millisecond}

// needs are what a heartbeat implies and the log lacks.
type needs struct {
	groups    []string
	conflicts []string // groups to note as having one
	topics    map[string]topic.Config
	awaited   []string // topics that are subscribed to
}

func (r *Registry) needsOf(members, before map[string]*Member) needs {
	n := needs{topics: map[string]topic.Config{}}
	for name, m := range members {
		if r.groups.Find(name) == nil {
			n.groups = append(n.groups, name)
		}
		// Admin tools find a group's brokers by the route of its retry topic.
		if retry := message.RetryPrefix + name; r.topics.Find(retry) == nil {
			n.topics[retry] = topic.Plain(max(r.groups.Settings(name).RetryQueues, 1))
		}
		if group.IsTool(name) || !r.topics.AutoCreates() {
			continue
		}
		for t := range m.Subscriptions {
			_, justDeleted := r.deleted[t]
			// A subscription that outlived its topic does not bring it back.
			if r.topics.Find(t) == nil && !topic.IsRetry(t) && !justDeleted && !before[name].subscribes(t) {
				n.awaited = append(n.awaited, t)
			}
		}
	}
	return n
}

func (m *Member) subscribes(topic string) (ok bool) {
	if m != nil {
		_, ok = m.Subscriptions[topic]
	}
	return ok
}

// createsPerTransaction keeps a huge heartbeat from holding up sends.
const createsPerTransaction = 256

func (r *Registry) provider(n needs) func() error {
	var steps []func(*store.Tx) error
	for _, name := range n.groups {
		steps = append(steps, func(tx *store.Tx) error { return r.groups.EnsureIn(tx, name) })
	}
	for _, name := range n.conflicts {
		steps = append(steps, func(tx *store.Tx) error {
			tx.Set(store.Conflicts, []byte(name), nil)
			return nil
		})
	}
	create := func(name string, config topic.Config) {
		steps = append(steps, func(tx *store.Tx) error {
			// A name that cannot be a topic must not fail the heartbeat; pulls will say that it is missing.
			_, _ = r.topics.EnsureIn(tx, name, config)
			return nil
		})
	}
	for name, config := range n.topics {
		create(name, config)
	}
	if len(steps)+len(n.awaited) == 0 || !r.store.Leads() {
		return nil
	}
	return func() (err error) {
		// Heartbeats also reach groups that are not in a topic's route, and queues there would move its keys.
		if r.Unclaimed != nil {
			n.awaited = r.Unclaimed(n.awaited)
		}
		for _, name := range n.awaited {
			create(name, topic.Plain(message.DefaultQueues))
		}
		for ; len(steps) > 0 && err == nil; steps = steps[min(len(steps), createsPerTransaction):] {
			err = r.store.Update(func(tx *store.Tx) (err error) {
				for _, step := range steps[:min(len(steps), createsPerTransaction)] {
					err = cmp.Or(err, step(tx))
				}
				return err
			})
		}
		return err
	}
}

func (r *Registry) topicChanged(c topic.Change) {
	switch {
	case c.New == nil && c.Old != nil:
		r.mu.Lock()
		defer r.mu.Unlock()
		r.deleted[c.Old.Name] = r.clock.Now()
	case c.New != nil && c.Old == nil && r.remind(c.New.Name):
		for _, delay := range reminders {
			r.clock.AfterFunc(delay, func() { r.remind(c.New.Name) })
		}
	}
}

func (r *Registry) welcome(m *Member) {
	for _, delay := range reminders {
		r.clock.AfterFunc(delay, func() {
			if r.Find(m.Client, m.Group) != nil {
				m.Client.Rebalance(m.Group)
			}
		})
	}
}

func (r *Registry) remind(topic string) (anyone bool) {
	members := r.Subscribers(topic)
	for _, m := range members {
		m.Client.Rebalance(m.Group)
	}
	return len(members) > 0
}
