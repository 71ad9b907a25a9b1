package auth

import (
	"log/slog"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apogee/apogee/internal/pace"
	"github.com/apogee/apogee/internal/refusal"
)

const (
	// From one address, a user's password may be wrong guessBurst times, and then once in guessInterval.
	guessBurst, guessInterval = 10, 3 * time.Second
	maxGuessers               = 10_000
	// The same for refusals in the log.
	logBurst, logInterval = 100, 100 * time.Millisecond
)

// A Guard admits one node's callers. A nil one is an open node's, whose callers are nil too.
type Guard struct {
	Users   Book
	cluster string
	log     *slog.Logger
	admin   *account // nil if it has no password here
	// Informed is set once the node has heard of the cluster's users.
	Informed atomic.Bool

	mu       sync.Mutex
	guessers map[guesser]*pace.Meter

	logged   pace.Meter
	unlogged atomic.Int64
}

// A guesser is a user's name at an address. With no name, it counts every failure from there.
type guesser struct {
	name string
	from netip.Prefix
}

// NewGuard takes an empty password for a node that has no Admin.
func NewGuard(cluster, adminPassword string, log *slog.Logger) *Guard {
	g := &Guard{cluster: cluster, log: log, guessers: map[guesser]*pace.Meter{}}
	if adminPassword != "" {
		g.admin = newAccount(&page{Record: Record{User: User{Name: Admin, Super: true}, Password: adminPassword}})
	}
	return g
}

// Node returns the caller that another node of the cluster is, which has proved that with TLS.
func (g *Guard) Node(from netip.Addr) *Caller { return &Caller{guard: g, from: from} }

// A Proof reports whether a caller has shown that it knows a password.
type Proof func(password string) bool

var (
	// ErrAnonymous is for a request with no credentials.
	ErrAnonymous = refusal.Unauthenticated.Errorf("this server needs credentials; give the client a user's name and password, as its access key and secret key")
	// ErrWrong does not say which users there are.
	ErrWrong    = refusal.Unauthenticated.Errorf("the user's name or password is wrong, or the user is disabled; see apogee user list")
	errGuessing = refusal.Throttled.Errorf("too many wrong passwords have come from this address; correct it, and try again in %s", guessInterval)
	errEarly    = refusal.Unavailable.Errorf("this node has yet to learn the cluster's users; try again")
)

// Admit returns the caller that has proved to be a user.
func (g *Guard) Admit(name string, from netip.Addr, proof Proof) (*Caller, error) {
	return g.admit(name, from, proof, nil)
}

// admit spares the caller of the connection's last request, unless nil, the limit on guesses. So
// another client at its address, which still has an old password, does not stop it.
func (g *Guard) admit(name string, from netip.Addr, proof Proof, last *Caller) (*Caller, error) {
	var a *account
	if name == "" {
		return nil, ErrAnonymous
	} else if name == Admin {
		a = g.admin
	} else if p := g.Users.page(name); p != nil {
		a = p.account
	}
	if a != nil && last != nil && last.account == a && proof(a.page.Load().Password) {
		return last, nil
	} else if a == nil && !g.Informed.Load() {
		return nil, errEarly
	}
	// One IPv6 client can have a whole /64.
	address, now := netip.PrefixFrom(from, min(from.BitLen(), 64)).Masked(), time.Now()
	if who := (guesser{name, address}); a == nil || !g.mayGuess(who, now) {
		proof("so that a name which no user has takes as long")
	} else if proof(a.page.Load().Password) {
		return &Caller{guard: g, account: a, from: from}, nil
	} else {
		g.noteGuess(who, now)
	}
	// The answer goes by the address alone, or it would tell which names are users'.
	anyone := guesser{from: address}
	if !g.mayGuess(anyone, now) {
		return nil, errGuessing
	}
	g.noteGuess(anyone, now)
	return nil, ErrWrong
}

func (g *Guard) mayGuess(who guesser, now time.Time) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	m := g.guessers[who]
	return m == nil || m.Ahead(now) <= (guessBurst-1)*guessInterval
}

func (g *Guard) noteGuess(who guesser, now time.Time) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.guessers[who] == nil {
		// Refusing everyone once the table is full would let its fillers lock all users out.
		for other := range g.guessers {
			if len(g.guessers) < maxGuessers {
				break
			}
			delete(g.guessers, other)
		}
		g.guessers[who] = new(pace.Meter)
	}
	g.guessers[who].Take(now, guessInterval, guessBurst*guessInterval)
}

// LogRefusal notes a request that was refused for who made it. name is the one that was claimed.
func (g *Guard) LogRefusal(name string, from netip.Addr, request string, err error) {
	if _, ok := g.logged.Take(time.Now(), logInterval, logBurst*logInterval); !ok {
		g.unlogged.Add(1)
		return
	}
	if name != Admin && name != nodeName && g.Users.page(name) == nil && name != "" {
		name = "(unknown)" // it may be a password in the wrong field
	}
	facts := []any{"user", name, "from", from, "request", request, "reason", err}
	if n := g.unlogged.Swap(0); n > 0 {
		facts = append(facts, "notLoggedBefore", n)
	}
	g.log.Warn("refused", facts...)
}
