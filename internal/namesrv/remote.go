package namesrv

import (
	"time"

	"github.com/apogee/apogee/internal/clock"
)

// A silent broker is dropped after DefaultTimeout, or after its own timeout up to MaxTimeout.
const (
	DefaultTimeout = 120 * time.Second
	MaxTimeout     = 24 * time.Hour
)

// A Version identifies one state of a broker's topics.
type Version struct {
	Counter, Timestamp int64
	// State rises with each election. Of two brokers that claim one id, the higher keeps it.
	State int64
}

// A Step says what a registration's topics are.
type Step uint8

const (
	// Add is RocketMQ's only kind. Its brokers announce a change with that topic alone, in a request
	// that looks like any other, so only [Registry.DeleteTopic] takes one of their topics away.
	Add Step = iota
	// Begin, More and End bring a whole table. End lists the broker and replaces its topics at once.
	Begin
	More
	End
	// Change amends the table that last ended on the same link.
	Change
)

// A Registration is what a broker in another process says about itself.
type Registration struct {
	Broker
	ReplicationAddress string        // where its slaves connect
	Timeout            time.Duration // 0 for DefaultTimeout
	Version            Version
	Relays             bool // it passes requests on to whichever copy leads
	Step               Step
	Topics             map[string]Queues
	Removed            []string // by a Change
	Siblings           []string // the broker names to which its topics spread
}

// A Master tells a slave whom to follow. It is zero when there is nobody.
type Master struct{ Address, ReplicationAddress string }

// A lease keeps a registered broker in the routes.
type lease struct {
	link               *Link
	replicationAddress string
	version            Version
	complete           bool // the registry has every topic of that version
	relays             bool

	timeout  time.Duration
	deadline time.Time
	timer    clock.Timer
}

// A Link stands for one connection. The brokers that last registered over it leave with it.
// Its methods must not be called concurrently.
type Link struct {
	registry *Registry
	used     bool              // most connections are clients', whose end must cost nothing
	table    map[string]Queues // begun and not ended
}

// NewLink returns a link. Close it when its connection ends.
func (r *Registry) NewLink() *Link { return &Link{registry: r} }

// Register adds a broker or renews it. A refused registration changes nothing.
func (l *Link) Register(reg Registration) (Master, error) {
	if err := reg.check(); err != nil {
		return Master{}, err
	}
	r := l.registry
	r.mu.Lock()
	defer r.mu.Unlock()
	l.used = true
	m := r.registeredAt(reg.Broker)
	var err error
	if reg.Topics, err = l.gather(reg); err == nil {
		err = l.admit(reg, m)
	}
	switch {
	case err != nil:
		l.dropTable()
		return Master{}, err
	case reg.Step == Begin || reg.Step == More:
		if m != nil {
			r.renew(m)
		}
		return Master{}, nil
	case m == nil || m.Broker != reg.Broker:
		m = r.enrol(reg.Broker, m)
	}
	r.takeTopics(m, reg)
	m.lease.link, m.lease.replicationAddress = l, reg.ReplicationAddress
	m.lease.version, m.lease.relays = reg.Version, reg.Relays
	if m.lease.timeout = min(reg.Timeout, MaxTimeout); reg.Timeout <= 0 {
		m.lease.timeout = DefaultTimeout
	}
	r.renew(m)

	if master := r.groups[m.Name].members[MasterID]; master != nil && master != m && master.lease != nil {
		return Master{master.Address, master.lease.replicationAddress}, nil
	}
	return Master{}, nil
}

// Close removes the brokers that registered over the link and have not moved to another.
func (l *Link) Close() {
	if !l.used {
		return
	}
	r := l.registry
	r.mu.Lock()
	defer r.mu.Unlock()
	l.dropTable()
	for _, m := range r.members() {
		if m.lease != nil && m.lease.link == l {
			r.remove(m, "its connection closed")
		}
	}
}

// Unregister removes the registered broker that has b's name and address, if there is one.
func (r *Registry) Unregister(b Broker) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if m := r.registeredAt(b); m != nil {
		r.remove(m, "it unregistered")
	}
}

// Heartbeat renews the registered broker that has b's name and address, and returns the version
// of its topics. Known is false if the broker needs to register in full.
func (r *Registry) Heartbeat(b Broker) (v Version, known bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	m := r.registeredAt(b)
	if m == nil {
		return Version{}, false
	}
	r.renew(m)
	return m.lease.version, m.lease.complete
}

// The methods below need r.mu.

// registeredAt finds a broker by name and address, since its id changes with its role.
func (r *Registry) registeredAt(b Broker) *member {
	if g := r.groups[b.Name]; g != nil {
		for _, m := range g.members {
			if m.lease != nil && m.Address == b.Address {
				return m
			}
		}
	}
	return nil
}

// enrol adds a member for b. It takes over the topics of former, the same broker in another role.
func (r *Registry) enrol(b Broker, former *member) *member {
	m := &member{Broker: b, topics: map[string]Queues{}, lease: &lease{}}
	if former != nil {
		m.topics = former.topics
		r.remove(former, "its id or cluster changed")
	}
	r.add(m)
	r.log.Info("a broker registered", "cluster", b.Cluster, "name", b.Name, "id", b.ID, "address", b.Address)
	return m
}

func (r *Registry) renew(m *member) {
	l := m.lease
	if l.timer != nil {
		l.timer.Stop()
	}
	l.deadline = r.clock.Now().Add(l.timeout)
	l.timer = r.clock.AfterFunc(l.timeout, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if !r.clock.Now().Before(l.deadline) { // a renewal may have won the race for the lock
			r.remove(m, "it was silent for "+l.timeout.String())
		}
	})
}
