// Package announce keeps a broker registered with its name servers, Apogee's or RocketMQ's.
//
// An [Announcer] holds what the broker wants known. Each name server has a courier, a goroutine
// that carries the difference there over a connection of its own, so none waits for another.
package announce

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apogee/apogee/internal/namesrv"
	"github.com/apogee/apogee/internal/remote"
)

// Options say who the broker is. All are required.
type Options struct {
	Cluster, Name string
	Address       string   // host:port, as clients reach it
	Siblings      []string // the node's broker groups, to which a topic spreads
	Dial          remote.Dialer
	Log           *slog.Logger
}

// A Role is the broker's place among the copies of its name. The zero value is registered nowhere.
type Role struct {
	Listed bool
	ID     int64
	// Term rises with each election. Of two copies that claim an id, the higher keeps it.
	Term uint64
	// Relays says that this copy passes requests on to whichever leads, so it can stand in for id 0.
	Relays bool
}

// An Announcer is safe for concurrent use. Only Flush and Close wait for name servers.
type Announcer struct {
	options  Options
	started  int64        // tells this process's versions from those of an earlier one
	requests atomic.Int64 // orders its registrations across connections
	running  sync.WaitGroup

	mu       sync.Mutex
	role     Role
	topics   map[string]namesrv.Queues
	edition  uint64 // counts the changes that name servers must hear of
	couriers map[string]*courier
	progress chan struct{} // if not nil, a Flush waits for it to be closed
	closed   bool
}

// New returns an announcer with no name servers, role or topics. Close it after use.
func New(o Options) *Announcer {
	return &Announcer{
		options: o, started: time.Now().UnixMilli(),
		topics: map[string]namesrv.Queues{}, couriers: map[string]*courier{},
	}
}

// SetServers names the name servers. The broker unregisters from those no longer named.
func (a *Announcer) SetServers(addresses []string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for address, c := range a.couriers {
		if !slices.Contains(addresses, address) {
			delete(a.couriers, address)
			c.dismiss()
			a.wakeFlushes()
		}
	}
	for _, address := range addresses {
		if a.couriers[address] == nil && !a.closed {
			a.couriers[address] = startCourier(a, address)
		}
	}
}

// SetRole changes the broker's role. Give a master its topics first: routes follow it at once.
func (a *Announcer) SetRole(role Role) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if role == a.role {
		return
	}
	a.role = role
	a.edition++
	for _, c := range a.couriers {
		c.refused = false
		c.wakeUp()
	}
}

// PutTopic adds or changes a topic.
func (a *Announcer) PutTopic(name string, q namesrv.Queues) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.put(name, q)
}

// RemoveTopic removes a topic, if the broker has it. RocketMQ's name servers keep its route until
// an admin tool deletes it there.
func (a *Announcer) RemoveTopic(name string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.remove(name)
}

// ReplaceTopics makes these the broker's only topics. It does not keep the map.
func (a *Announcer) ReplaceTopics(topics map[string]namesrv.Queues) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for name := range a.topics {
		if _, stays := topics[name]; !stays {
			a.remove(name)
		}
	}
	for name, q := range topics {
		a.put(name, q)
	}
}

// Flush returns once each name server has the present role and topics, has refused them or is
// known to be unreachable, or when ctx ends.
func (a *Announcer) Flush(ctx context.Context) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for edition := a.edition; ctx.Err() == nil && !a.delivered(edition); {
		if a.progress == nil {
			a.progress = make(chan struct{})
		}
		progress := a.progress
		a.mu.Unlock()
		select {
		case <-progress:
		case <-ctx.Done():
		}
		a.mu.Lock()
	}
}

// Close unregisters the broker, giving name servers a second to answer, and ends every goroutine.
func (a *Announcer) Close() {
	a.mu.Lock()
	a.closed = true
	a.mu.Unlock()
	a.SetServers(nil)
	a.running.Wait()
}

// The methods below need a.mu.

func (a *Announcer) put(name string, q namesrv.Queues) {
	if old, had := a.topics[name]; !had || old != q {
		a.topics[name] = q
		a.noteChange(name)
	}
}

func (a *Announcer) remove(name string) {
	if _, had := a.topics[name]; had {
		delete(a.topics, name)
		a.noteChange(name)
	}
}

func (a *Announcer) noteChange(topic string) {
	if a.role.Listed {
		a.edition++
	}
	for _, c := range a.couriers {
		if c.changed != nil {
			c.changed[topic] = struct{}{}
			c.wakeUp()
		}
	}
}

func (a *Announcer) delivered(edition uint64) bool {
	for _, c := range a.couriers {
		if c.delivered < edition && !c.unreachable && !c.refused {
			return false
		}
	}
	return true
}

func (a *Announcer) wakeFlushes() {
	if a.progress != nil {
		close(a.progress)
		a.progress = nil
	}
}
