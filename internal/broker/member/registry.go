package member

import (
	"cmp"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/apogee/apogee/internal/broker/filter"
	"github.com/apogee/apogee/internal/broker/group"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/clock"
	"github.com/apogee/apogee/internal/guard"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/multimap"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/store"
)

const (
	// Clients send a heartbeat every 30 s.
	silenceLimit  = 120 * time.Second
	sweepInterval = 10 * time.Second

	maxGroupsPerClient = 10_000
	maxClientIDBytes   = 1 << 10
)

// A Registry is the clients that are online. Close it after use. It owns the table Conflicts:
// an empty row for each group whose members want different things.
type Registry struct {
	// Unclaimed, if set before the first heartbeat, returns those of the topics that no other broker group has.
	Unclaimed func(topics []string) []string

	store      *store.Store
	topics     *topic.Registry
	groups     *group.Registry
	filters    *filter.Compiler
	clock      clock.Clock
	log        *slog.Logger
	maxBytes   int64
	stopSweeps func()

	mu          guard.RWMutex
	bytes       int64 // of all presences
	clients     map[Client]*presence
	consumers   multimap.Map[string, Client, *Member] // by group
	producers   multimap.Map[string, Client, Identity]
	subscribers multimap.Map[string, *Member, struct{}] // by topic
	byID        multimap.Map[string, Client, *presence]
	mixed       map[string]bool // groups whose members want different things
	noted       map[string]bool // groups in the table Conflicts
	awaited     map[string]bool // those that were there at the start
	started     time.Time
	restarted   bool                 // there were groups at the start
	changed     map[string]time.Time // when each group last gained, lost or changed a member
	closed      bool
	deleted     map[string]time.Time // topics lately deleted
}

type presence struct {
	id             string
	lastHeartbeat  time.Time
	members        map[string]*Member // by group
	producerGroups []string
	bytes          int64
}

// Open returns an empty registry, for a store that has not started. maxBytes bounds its memory.
func Open(s *store.Store, topics *topic.Registry, groups *group.Registry, filters *filter.Compiler, maxBytes int64, c clock.Clock, log *slog.Logger) (*Registry, error) {
	r := &Registry{
		store: s, topics: topics, groups: groups, filters: filters, clock: c, log: log, mixed: map[string]bool{}, noted: map[string]bool{},
		clients: map[Client]*presence{}, deleted: map[string]time.Time{}, changed: map[string]time.Time{}, maxBytes: maxBytes,
	}
	if err := s.Observe(store.Conflicts, r.observeConflict); err != nil {
		return nil, err
	}
	topics.Watch(r.topicChanged)
	r.stopSweeps = clock.Every(c, sweepInterval, r.sweep)
	return r, nil
}

// Start is called once the store has started, before any client is served.
func (r *Registry) Start() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.awaited, r.started, r.restarted = maps.Clone(r.noted), r.clock.Now(), r.groups.Count() > 0
	return nil
}

// Close stops the registry's timer. Clients that leave afterwards cause no rebalancing.
func (r *Registry) Close() {
	r.stopSweeps()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
}

// CheckID refuses a client id that is empty or too long.
func CheckID(id string) error {
	if id == "" || len(id) > maxClientIDBytes {
		return refusal.Invalid.Errorf("the client id is %d bytes long; use 1 to %d", len(id), maxClientIDBytes)
	}
	return nil
}

// Heartbeat makes the client a member of just the groups that h lists, at once. If groups or
// topics have to be created for it, provide is not nil: call it before answering; it waits for
// the disk. An error is about one group, and the others have been joined all the same.
func (r *Registry) Heartbeat(client Client, h Heartbeat) (provide func() error, err error) {
	if err := CheckID(h.ID); err != nil {
		return nil, err
	}
	if n := len(h.Consumers) + len(h.ProducerGroups); n > maxGroupsPerClient {
		return nil, refusal.Forbidden.Errorf("one client lists %d groups; the limit is %d", n, maxGroupsPerClient)
	}
	bytes := h.bytes()
	if err := r.checkShare(bytes); err != nil { // before any filter is compiled
		return nil, err
	}
	members := make(map[string]*Member, len(h.Consumers))
	for _, c := range h.Consumers {
		if invalid := message.CheckGroupName(c.Group); invalid != nil {
			err = invalid
			continue
		}
		for name, s := range c.Subscriptions {
			s.Filter, s.Err = r.filters.Compile(s.Expression)
			c.Subscriptions[name] = s
		}
		members[c.Group] = &Member{client, h.Identity, c, r.clock.Now()}
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	p := r.presenceOf(client)
	if err := r.resize(p, bytes); err != nil {
		return nil, err
	}
	p.lastHeartbeat = r.clock.Now()
	r.setID(client, p, h.ID)
	needs := r.needsOf(members, p.members)
	for name := range p.members {
		if members[name] == nil { // the Go client never says that it leaves
			r.replace(p, name, nil)
		}
	}
	for name, m := range members {
		if r.replace(p, name, m); r.mixed[name] && !r.noted[name] {
			needs.conflicts = append(needs.conflicts, name)
		}
	}
	r.setProducerGroups(client, p, h.ProducerGroups, h.Identity)
	return r.provider(needs), err
}

func (r *Registry) presenceOf(client Client) *presence {
	if r.clients[client] == nil {
		r.clients[client] = &presence{members: map[string]*Member{}, lastHeartbeat: r.clock.Now()}
	}
	return r.clients[client]
}

func (r *Registry) setID(client Client, p *presence, id string) {
	if r.byID.Remove(p.id, client); id != "" {
		r.byID.Put(id, client, p)
	}
	p.id = id
}

// replace changes one membership of a client, and tells the group if that moves any queue.
func (r *Registry) replace(p *presence, name string, m *Member) {
	old := p.members[name]
	if old != nil {
		delete(p.members, name)
		r.consumers.Remove(name, old.Client)
		for t := range old.Subscriptions {
			r.subscribers.Remove(t, old)
		}
	}
	if m != nil {
		p.members[name] = m
		r.consumers.Put(name, m.Client, m)
		for t := range m.Subscriptions {
			r.subscribers.Put(t, m, struct{}{})
		}
	}
	if old == m || old != nil && m != nil && old.ID == m.ID && old.WantsTheSame(m) {
		if m != nil {
			m.Since = old.Since // nobody has seen it yet
		}
		return
	}
	if r.changed[name] = r.clock.Now(); old == nil && len(m.Subscriptions) > 0 {
		r.welcome(m)
	}
	r.compareMembers(name)
	r.rebalance(name)
}

// Rebalance tells a group's members to share out its queues again.
func (r *Registry) Rebalance(group string) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	r.rebalance(group)
}

func (r *Registry) rebalance(group string) {
	if !r.closed && r.groups.Settings(group).Notify {
		for _, m := range r.consumers[group] {
			if !m.Broadcast {
				m.Client.Rebalance(group)
			}
		}
	}
}

// Leave ends a client's part in a consumer group and in a producer group. Either may be empty.
func (r *Registry) Leave(client Client, consumerGroup, producerGroup string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if p := r.clients[client]; p != nil {
		r.replace(p, consumerGroup, nil)
		r.producers.Remove(producerGroup, client)
	}
}

// Disconnect forgets a client.
func (r *Registry) Disconnect(client Client) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.forget(client)
}

func (r *Registry) forget(client Client) {
	if p := r.clients[client]; p != nil {
		for name := range p.members {
			r.replace(p, name, nil)
		}
		r.setProducerGroups(client, p, nil, Identity{})
		r.setID(client, p, "")
		r.bytes -= p.bytes
		delete(r.clients, client)
	}
}

func (r *Registry) sweep() {
	r.forgetConflicts()
	r.mu.Lock()
	defer r.mu.Unlock()
	now := r.clock.Now()
	for client, p := range r.clients {
		if now.Sub(p.lastHeartbeat) > silenceLimit {
			r.forget(client)
		}
	}
	maps.DeleteFunc(r.deleted, func(_ string, at time.Time) bool { return now.Sub(at) > staysDeleted })
	maps.DeleteFunc(r.changed, func(name string, _ time.Time) bool { return r.groups.Find(name) == nil })
}

// Changed returns when a group last gained, lost or changed a member, if it has since the start.
func (r *Registry) Changed(group string) time.Time {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.changed[group]
}

// Gathering reports whether members from before a restart or a failover may have yet to say so.
func (r *Registry) Gathering() bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.restarted && r.clock.Now().Sub(r.started) < returnTime
}

// Online reports whether a client is still connected and has said who it is.
func (r *Registry) Online(client Client) bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.clients[client] != nil
}

// Find returns a client's membership of a group, or nil.
func (r *Registry) Find(client Client, group string) *Member {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.consumers[group][client]
}

// Consumers returns a group's members, ordered by id. One that has just reconnected may be there twice.
func (r *Registry) Consumers(group string) []*Member {
	r.mu.RLock()
	members := slices.Collect(maps.Values(r.consumers[group]))
	r.mu.RUnlock()
	slices.SortFunc(members, func(a, b *Member) int { return cmp.Or(cmp.Compare(a.ID, b.ID), a.Address.Compare(b.Address)) })
	return members
}

// ConsumerIDs returns the ids over which a group's members share out its queues.
func (r *Registry) ConsumerIDs(group string) []string {
	var ids []string
	for _, m := range r.Consumers(group) {
		ids = append(ids, m.ID)
	}
	return slices.Compact(ids) // an id listed twice would leave queues unread
}

// StartsFromTime reports whether a member of the group asks to start from a time.
func (r *Registry) StartsFromTime(group string) bool {
	return slices.ContainsFunc(r.Consumers(group), func(m *Member) bool { return m.From == FromTimestamp })
}

// Subscribers returns the members that subscribe to a topic, in no order.
func (r *Registry) Subscribers(topic string) []*Member {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return slices.Collect(maps.Keys(r.subscribers[topic]))
}

// Count returns how many clients are online.
func (r *Registry) Count() int {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return len(r.clients)
}

// Census returns how many connections there are of each language, as consumers and as producers.
func (r *Registry) Census() (consumers map[GroupLanguage]int, producers map[string]int) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	consumers, producers = map[GroupLanguage]int{}, map[string]int{}
	for name, members := range r.consumers {
		for _, m := range members {
			consumers[GroupLanguage{name, m.Language}]++
		}
	}
	for name, clients := range r.producers {
		for _, who := range clients {
			if name != innerProducer {
				producers[who.Language]++
			}
		}
	}
	return consumers, producers
}

// innerProducer is the group that every Java process lists, whether or not it sends.
const innerProducer = "CLIENT_INNER_PRODUCER"

// A GroupLanguage is the members of a group that are written in one language.
type GroupLanguage struct{ Group, Language string }
