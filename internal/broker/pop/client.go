package pop

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"
)

// Push consumers never renew a lease. It renews itself, in memory, while its client is heard from.
const (
	// clientLife outlasts the slowest SDK's heartbeat, which is every 30 s.
	clientLife = int64(40 * time.Second / time.Millisecond)
	maxRenewal = int64(3 * time.Hour / time.Millisecond)

	// A lease made within doubtTime of a crash may never have reached its client, which would then
	// keep it alive without knowing. Such a lease lasts for doubtfulLife. A connection can have
	// been broken for that long when it is noticed.
	doubtTime    = int64(3 * time.Second / time.Millisecond)
	doubtfulLife = int64(time.Minute / time.Millisecond)
	// leavingTime lets a client that has said goodbye finish what it is consuming.
	leavingTime = int64(time.Second / time.Millisecond)

	maxClients     = 1 << 18
	keptAttempts   = 16
	maxAttemptName = 128
)

type clientKey struct {
	group string
	owner uint32
}

type client struct {
	seenAt   int64
	attempts []attempt // the latest that got messages
	// Some SDKs say goodbye with receives open or on their way, and drop what those bring.
	gone   chan struct{}
	leftAt int64 // 0 until gone is closed
}

type attempt struct {
	name    string
	arrived int64
	handles []Handle
}

// clients is the consumers that have been heard from lately. Its lock is taken last.
type clients struct {
	mu    sync.Mutex
	byKey map[clientKey]*client
}

func ownerOf(clientID string) uint32 { return max(uint32(xxhash.Sum64String(clientID)), 1) }

// doubted is an owner that is never heard from. Its leases do not renew, yet a goodbye can find them.
func doubted(owner uint32) uint32 { return max(^owner, 1) }

// Seen says that a consumer is alive. The channel is closed once it has said goodbye.
func (s *Service) Seen(group, clientID string) (gone <-chan struct{}) {
	if clientID == "" {
		return nil
	}
	return s.clients.see(clientKey{group, ownerOf(clientID)}, s.now())
}

// see returns a channel that is closed once the client has said goodbye.
func (cs *clients) see(key clientKey, now int64) (gone <-chan struct{}) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	c := cs.byKey[key]
	if c == nil && len(cs.byKey) >= maxClients {
		return nil // its leases simply lapse
	} else if c == nil || c.leftAt != 0 && now >= c.leftAt+leavingTime {
		c = &client{gone: make(chan struct{})}
		cs.byKey[key] = c
	}
	c.seenAt = now
	return c.gone
}

func (cs *clients) leave(key clientKey, now int64) {
	cs.see(key, now) // its first receive may be on its way
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if c := cs.byKey[key]; c != nil && c.leftAt == 0 {
		c.leftAt = now
		close(c.gone)
	}
}

func (cs *clients) sweep(now int64) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	maps.DeleteFunc(cs.byKey, func(_ clientKey, c *client) bool { return now-c.seenAt > clientLife })
}

// renewer returns what extends a lease that has lapsed, if its client lives.
func (s *Service) renewer(group string, now int64) func(*entry) {
	return func(e *entry) {
		s.clients.mu.Lock()
		defer s.clients.mu.Unlock()
		if c := s.clients.byKey[clientKey{group, e.owner}]; c != nil && now < c.seenAt+clientLife && now-e.poppedAt < maxRenewal {
			e.visibleAt = c.seenAt + clientLife
		} else {
			e.owner = 0
		}
	}
}

// Leave says that a consumer has stopped, so its messages need not wait for it.
func (s *Service) Leave(group, clientID string) {
	owner, now := ownerOf(clientID), s.now()
	s.clients.leave(clientKey{group, owner}, now) // first, so that no lease is made behind disown
	for _, sub := range s.subscriptionsOf(group) {
		sub.disown(func(e *entry) bool { return e.owner == owner || e.owner == doubted(owner) }, 0, now+leavingTime)
		if sub.lite {
			s.dropLiteClients(sub, func(in *interest) bool { return in.client == clientID })
		}
	}
}

// Doubt says that a consumer's connection has broken.
func (s *Service) Doubt(group, clientID string) {
	owner, now := ownerOf(clientID), s.now()
	for _, sub := range s.subscriptionsOf(group) {
		sub.disown(func(e *entry) bool { return e.owner == owner && e.poppedAt >= now-doubtfulLife }, doubted(owner), now+doubtfulLife)
	}
}

func (s *Service) subscriptionsOf(group string) []*subscription {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Collect(maps.Keys(s.byGroup[group]))
}

// disown gives some leases another owner, or none, and a time to end.
func (sub *subscription) disown(chosen func(*entry) bool, heir uint32, until int64) {
	sub.mu.Lock()
	defer sub.mu.Unlock()
	for l := range sub.eachLane {
		for e := range l.all {
			if chosen(e) {
				e.owner, e.visibleAt = heir, until
				l.changed(e)
			}
		}
	}
}

func (s *Service) noteAttempt(r *Request, leased []Leased) {
	if r.Attempt == "" || len(r.Attempt) > maxAttemptName {
		return
	}
	s.clients.mu.Lock()
	defer s.clients.mu.Unlock()
	if c := s.clients.byKey[clientKey{r.Group, ownerOf(r.Client)}]; c != nil {
		c.attempts = append(slices.Delete(c.attempts, 0, max(len(c.attempts)-keptAttempts+1, 0)), attempt{r.Attempt, r.Arrived, handlesOf(leased)})
	}
}

// redo frees what an earlier request of the same name was given. If a later one has been
// answered instead, its client has those messages, and has given up on this one.
func (s *Service) redo(r *Request) (overtaken bool) {
	if r.Attempt == "" {
		return false
	}
	var lost []Handle
	s.clients.mu.Lock()
	if c := s.clients.byKey[clientKey{r.Group, ownerOf(r.Client)}]; c != nil {
		at := slices.IndexFunc(c.attempts, func(a attempt) bool { return a.name == r.Attempt })
		if overtaken = at >= 0 && r.Arrived != 0 && r.Arrived < c.attempts[at].arrived; at >= 0 && !overtaken {
			lost = c.attempts[at].handles
			c.attempts = slices.Delete(c.attempts, at, at+1)
		}
	}
	s.clients.mu.Unlock()
	if lost != nil {
		s.Release(r.Group, lost)
	}
	return overtaken
}
