package server

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"time"

	"github.com/apogee/apogee/internal/announce"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/cluster"
	"github.com/apogee/apogee/internal/cluster/control"
	grpcdoor "github.com/apogee/apogee/internal/door/grpc"
	"github.com/apogee/apogee/internal/namesrv"
	"github.com/apogee/apogee/internal/remote"
	"github.com/apogee/apogee/internal/store"
)

// publishTimeout bounds how long a change to a topic waits for a name server that is slow.
const publishTimeout = 500 * time.Millisecond

// startGroups starts this process's copy of each broker group. They share its budgets equally.
func (s *Server) startGroups(c *Config, r *resolved, seats []seat, listeners []groupListeners, groups *directory) error {
	if len(seats) == 0 {
		return nil
	}
	n := int64(len(seats))
	if r.maxDisk > 0 && r.maxDisk/n < store.MinBytes {
		return fmt.Errorf("--max-disk is shared by %d broker groups; give at least %dMiB", n, n*store.MinBytes>>20)
	}
	r.limits.heldPullBytes, r.limits.memberBytes = r.limits.heldPullBytes/n, r.limits.memberBytes/n
	dial := groups.dial
	pool := remote.NewPool(dial)
	s.onStop(pool.Close)
	s.edge = grpcdoor.NewEdge(grpcdoor.Options{
		Cluster: c.Cluster, Directory: groups, Ports: r.ports, Guard: r.guard,
		MaxConnections: r.limits.grpcConnections, MaxSendBytes: r.limits.transport.FrameBytes, Log: c.Log,
	})
	var siblings *topic.Siblings
	var names []string
	for _, seat := range seats {
		names = append(names, seat.name)
	}
	if n > 1 {
		siblings = topic.NewSiblings(c.Clock)
	}
	for i, seat := range seats {
		l := listeners[i]
		port := portOf(l.broker)
		if r.advertisedPort != 0 {
			port = r.advertisedPort + uint16(seat.portOffset)
		}
		groups.listening[node{r.advertisedHost, int(port)}.String()] = fromHere(l.broker)
		site := &site{
			Config: c, resolved: r, name: seat.name, advertised: netip.AddrPortFrom(r.advertisedIP, port),
			storeHost: netip.AddrPortFrom(cmp.Or(r.advertisedIP, r.listenIP), port).String(),
			log:       c.Log, published: func() {}, siblings: siblings,
		}
		if network := seat.network; network == nil {
			site.routes = s.registry.Attach(namesrv.Broker{Cluster: c.Cluster, Name: seat.name, Address: fmt.Sprintf("%s:%d", r.advertisedHost, port)})
		} else {
			site.log = c.Log.With("broker", seat.name)
			network.Self.Address = node{r.advertisedHost, int(port)}.String()
			network.Self.Node = cmp.Or(network.Self.Node, network.Self.Address)
			network.SlaveRead, network.Listener, network.Dial, network.Pool, network.Connections = c.SlaveRead, l.peer, dial, pool, s.connections
			if c.Closed() {
				network.Listener = r.ports.Listener(l.peer, true)
			}
			network.Announcer = announce.New(announce.Options{
				Cluster: c.Cluster, Name: seat.name, Address: network.Self.Address, Siblings: names, Dial: dial, Log: site.log,
			})
			s.announcers = append(s.announcers, network.Announcer)
			groups.others, network.AdoptCalls = &control.Groups{Pool: pool, NameServers: network.NameServers}, s.edge.Adopt
			site.routes, site.others = network.Announcer, groups.others
			site.published = func() {
				ctx, cancel := context.WithTimeout(context.Background(), publishTimeout)
				defer cancel()
				network.Announcer.Flush(ctx)
			}
		}
		c.makePrivate(seat.dir)
		started, err := cluster.Start(cluster.Options{
			Cluster: c.Cluster, Name: seat.name, Network: seat.network, Begin: site.begin,
			Store:  store.Options{FS: c.FS, Dir: seat.dir, Clock: c.Clock, Log: site.log, SegmentBytes: c.SegmentBytes, MaxBytes: r.maxDisk / n},
			Failed: func() { s.failing.Do(func() { close(s.failed) }) },
		})
		if err != nil {
			return err
		}
		s.copies, groups.own, groups.copies[seat.name] = append(s.copies, started), append(groups.own, seat.name), started
		s.connections.Accept(l.broker, started.Open)
		s.connections.Accept(l.vip, started.Open)
	}
	return nil
}
