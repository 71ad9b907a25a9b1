// Package cluster runs one copy of a broker group. It gives the broker a tenure for each role that
// Raft gives the copy, keeps name servers informed, and does what Raft leaves to its users:
// founding, joining, catching up, handing over, and recovering from a lost disk or majority.
//
//	copy.go     the copy's life: its store is opened, served, and at times overhauled
//	roles.go    tenures, routes and hand-overs
//	govern.go   what a leader does for its group
//	seek.go     what a copy does to find its place
//	mend.go     the overhauls: catching up by files, rewinding, starting afresh, promotion
//	calls.go    what copies and the command line ask of each other
package cluster

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apogee/apogee/internal/announce"
	"github.com/apogee/apogee/internal/disk"
	"github.com/apogee/apogee/internal/guard"
	"github.com/apogee/apogee/internal/peer"
	"github.com/apogee/apogee/internal/relay"
	"github.com/apogee/apogee/internal/remote"
	"github.com/apogee/apogee/internal/replica"
	"github.com/apogee/apogee/internal/secure"
	"github.com/apogee/apogee/internal/store"
	"github.com/apogee/apogee/internal/transport"
)

// Options say which copy of which group this is.
type Options struct {
	Cluster, Name string
	Store         store.Options
	// Begin makes the broker's features on a tenure's store, and starts it.
	Begin func(*store.Store, Post) (Broker, error)
	// Failed is called if the copy stops by itself. Close then says why.
	Failed func()
	// Network is nil for a lone broker, which has no copies and no peer port.
	*Network
}

// Network is a copy's place among others.
type Network struct {
	Self replica.Member // its node, its address and the broker id that it asks for
	// Peers are the nodes that are meant to vote. Without any, one master votes alone.
	Peers []replica.Member
	// Founder says that this copy starts the group if no other has. Home says that it should lead it.
	Founder, Home bool
	Sync          bool // a master waits for a slave
	SlaveRead     bool

	NameServers []string
	// NodesAreNameServers says that each member's node is also a name server's address.
	NodesAreNameServers bool

	Listener    net.Listener // of the peer port
	Dial        remote.Dialer
	Pool        *remote.Pool
	Announcer   *announce.Announcer
	Connections *transport.Server
	AdoptCalls  func(net.Conn) // serves another node's gRPC door
}

// A Post is what a tenure needs to know besides whether it leads.
type Post struct {
	Promoted bool // by force, or restored or repaired, so consumers may have read what it lacks
	// Slave, unless nil, returns the broker id to which a lagging consumer should turn, or 0.
	Slave func(preferred int64) int64
}

// A Broker is the features of one tenure.
type Broker interface {
	Door() relay.Door
	// Draining says that every request from now on is answered before its connection closes.
	Draining()
	Close()
}

// A Copy is one copy of a broker group. Close it after use.
type Copy struct {
	Options
	log *slog.Logger

	relay *relay.Switch
	mesh  *peer.Mesh
	peers *peer.Server

	store   atomic.Pointer[store.Store] // nil while it is not running
	tenure  atomic.Pointer[tenure]
	problem atomic.Pointer[string] // why it cannot take part, or nil
	exiled  atomic.Bool            // it is no member of the group that has its name
	leaving atomic.Bool
	// exposedAt is when a route may last have shown this copy as the master.
	exposedAt atomic.Pointer[time.Time]

	overhauls chan overhaul
	handOvers chan handOver
	reviews   chan struct{} // has the roles looked at again
	amending  guard.Turn
	outranked atomic.Uint64 // the highest epoch heard of
	source    string        // of the files that are being copied

	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
	first   chan struct{} // closed by the first tenure
	failed  chan struct{}
	failure error
}

// Start opens the copy's data. A lone broker serves once it returns; any other, when Ready says so.
func Start(o Options) (*Copy, error) {
	c := &Copy{
		Options: o, log: o.Store.Log,
		overhauls: make(chan overhaul), handOvers: make(chan handOver), reviews: make(chan struct{}, 1),
		amending: guard.NewTurn(), first: make(chan struct{}), failed: make(chan struct{}),
	}
	c.ctx, c.stop = context.WithCancel(context.Background())
	if o.Network != nil {
		c.mesh = peer.NewMesh(o.Dial, o.Name, o.Self.Address)
		c.Store.Network, c.relay = c.mesh, relay.NewSwitch(c.dialTunnel)
	}
	s, err := store.Open(c.Store)
	if err != nil && (o.Network == nil || !disk.IsDamage(err)) {
		c.stop()
		return nil, err
	}
	if o.Network != nil {
		c.Announcer.SetServers(c.NameServers)
		c.peers = peer.Serve(o.Listener, c.admitPeer)
	}
	c.running.Go(func() {
		if c.failure = c.live(s, err); c.ctx.Err() == nil {
			close(c.failed)
			c.Failed()
		}
	})
	if o.Network == nil {
		select {
		case <-c.first:
		case <-c.failed:
			return nil, c.Close()
		}
	}
	return c, nil
}

// An overhaul is a change that needs the store stopped.
type overhaul struct {
	aside  string                   // move the data to a subdirectory of this name, or
	change func(*store.Store) error // change a store that has not been run, or
	fatal  error                    // give up
	done   chan<- error             // unless nil, is told the outcome
}

// rebuildPause is how soon after one rebuild of the rows another shows that it does not help.
const rebuildPause = time.Minute

// live serves the store, and opens it again after each overhaul, until the copy stops or fails.
func (c *Copy) live(s *store.Store, err error) error {
	var rebuilt time.Time
	for {
		var o overhaul
		if err == nil {
			o = c.serve(s)
			err = s.Close()
			c.outranked.Store(max(c.outranked.Load(), s.Replica().Status().Outranked))
		}
		if o.fatal != nil && !errors.Is(err, o.fatal) {
			err = errors.Join(o.fatal, err)
		}
		switch {
		case c.Network == nil || c.ctx.Err() != nil:
			return err
		case err == nil:
		case errors.Is(err, replica.ErrOutranked):
			c.log.Warn("standing down", "reason", err)
		case errors.Is(err, replica.ErrStale):
			c.log.Error("giving up this copy's vote until it has caught up", "reason", err)
			o = overhaul{change: renounce}
		case errors.Is(err, store.ErrStateDamaged) && time.Since(rebuilt) > rebuildPause:
			c.log.Error("starting again", "reason", err)
			rebuilt = time.Now()
		case disk.IsDamage(err):
			if o, err = c.awaitReplacement(err); err != nil {
				return err
			}
		default:
			return err
		}
		if err = c.carryOut(o); o.done != nil {
			o.done <- err
		}
		if err == nil {
			s, err = store.Open(c.Store)
		}
	}
}

func (c *Copy) carryOut(o overhaul) error {
	if o.aside != "" {
		return c.setAside(o.aside)
	} else if o.change == nil {
		return nil
	}
	s, err := store.Open(c.Store)
	if err != nil {
		return err
	}
	return errors.Join(o.change(s), s.Close())
}

// request asks for an overhaul, and reports whether it will be made.
func (c *Copy) request(ctx context.Context, o overhaul) bool {
	select {
	case c.overhauls <- o:
		return true
	case <-ctx.Done():
		return false
	}
}

// serve runs the store until the copy stops, the store does, or an overhaul is wanted.
func (c *Copy) serve(s *store.Store) overhaul {
	ctx, stop := context.WithCancel(c.ctx)
	var tending sync.WaitGroup
	s.Run()
	c.store.Store(s)
	if c.Network != nil {
		tending.Go(func() { every(ctx, governInterval, (&governor{Copy: c, s: s}).step) })
		tending.Go(func() { every(ctx, seekInterval, (&seeker{Copy: c, s: s}).step) })
	}
	roles := roles{Copy: c, s: s}
	o := roles.play()
	stop()
	roles.resign()
	tending.Wait()
	c.store.Store(nil)
	return o
}

func every(ctx context.Context, interval time.Duration, step func(context.Context)) {
	for ticks := time.Tick(interval); ctx.Err() == nil; {
		step(ctx)
		select {
		case <-ticks:
		case <-ctx.Done():
		}
	}
}

// complain logs a problem when it is new, and keeps it for the status. nil clears it.
func (c *Copy) complain(problem error) {
	if problem == nil {
		c.problem.Store(nil)
	} else if old := c.problem.Swap(new(problem.Error())); old == nil || *old != problem.Error() {
		c.log.Warn("this copy is waiting", "reason", problem)
	}
}

// Open starts serving a connection to the broker's port.
func (c *Copy) Open(conn *transport.Conn) transport.Session {
	if c.Network == nil {
		return &session{c, conn, c.tenure.Load().Door().Open(conn)}
	}
	return &session{c, conn, c.relay.Open(conn)}
}

func (c *Copy) dialTunnel(ctx context.Context, leader string, client *transport.Conn) (net.Conn, error) {
	return peer.Open(ctx, c.Dial, leader, peer.Hello{
		Purpose: peer.Tunnel, Group: c.Name, From: c.Self.Address, Client: client.Remote().String(), ByNode: client.Channel() == secure.Node,
	})
}

// Ready reports whether the copy can serve any request, itself or through its leader, and keep its log.
func (c *Copy) Ready() bool {
	s, t := c.store.Load(), c.tenure.Load()
	if s == nil || t == nil || t.ended.Load() || c.leaving.Load() || s.WaitsForSpace() {
		return false
	}
	if t.term != 0 {
		return c.Network == nil || s.Replica().Leased()
	}
	status := s.Replica().Status()
	self := status.Roster.Find(status.ID)
	return self != nil && self.Voter == self.MeantToVote && status.Roster.Forming == 0 && status.Leader != 0 && status.Leader != status.ID
}

// Draining is called before the connections are shut down.
func (c *Copy) Draining() {
	if s := c.store.Load(); s != nil {
		s.StopWaiting()
	}
	if t := c.tenure.Load(); t != nil {
		t.Draining()
	}
}

// Close stops the copy. Its connections must have been shut down.
func (c *Copy) Close() error {
	if s := c.store.Load(); s != nil {
		s.StopWaiting()
	}
	c.stop()
	c.running.Wait()
	if c.Network != nil {
		c.peers.Close()
		c.mesh.Close()
	}
	return c.failure
}
