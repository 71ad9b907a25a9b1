package server

import (
	"context"
	"net"
	"net/http"
	"net/netip"

	"github.com/apogee/apogee/internal/cluster"
	"github.com/apogee/apogee/internal/door/console"
	httpdoor "github.com/apogee/apogee/internal/door/http"
	"github.com/apogee/apogee/internal/metrics"
	"github.com/apogee/apogee/internal/operate"
	"github.com/apogee/apogee/internal/remote"
)

// fromHere returns where this machine reaches a listener.
func fromHere(l net.Listener) string {
	at := netip.MustParseAddrPort(l.Addr().String())
	if at.Addr().IsUnspecified() {
		at = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), at.Port())
	}
	return at.String()
}

// operating returns what the HTTP port serves once the broker groups have started.
func (s *Server) operating(c *Config, r *resolved, l *listeners, groups *directory) http.Handler {
	// A machine behind NAT often cannot reach its own advertised address.
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		if own := groups.listening[address]; own != "" {
			address = own
		}
		return groups.dial(ctx, network, address)
	}
	s.cluster = &operate.Cluster{Directory: groups, Dial: dial, Pool: remote.NewPool(dial), Log: c.Log, Guard: r.guard, Now: c.Clock.Now}
	s.onStop(s.cluster.Pool.Close)
	if groups.others != nil {
		s.cluster.NameServers = groups.others.NameServers
	} else if s.cluster.NameServers = []string{fromHere(l.namesrv)}; c.Role == NameServer {
		groups.cluster, groups.others = "", &cluster.Groups{Pool: s.cluster.Pool, NameServers: s.cluster.NameServers}
	}
	return httpdoor.Handler(httpdoor.Options{
		Ready: s.Ready, Ports: r.ports, Cluster: s.cluster, Name: r.advertisedHost,
		Metrics: metrics.Node{Cluster: c.Cluster, Copies: groups.copies, Admin: groups.Admin, Log: c.Log}.Handler,
		Console: func() http.Handler { return console.Handler(s.cluster) },
	})
}
