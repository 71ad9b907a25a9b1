package server

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/apogee/apogee/internal/cluster/control"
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
		groups.cluster, groups.others = "", &control.Groups{Pool: s.cluster.Pool, NameServers: s.cluster.NameServers}
	}
	return httpdoor.Handler(httpdoor.Options{
		Ready: s.Ready, Ports: r.ports, Cluster: s.cluster, Name: r.advertisedHost,
		Metrics: metrics.Node{Cluster: c.Cluster, Copies: groups.copies, Admin: groups.Admin, Log: c.Log}.Handler,
		Console: func() http.Handler { return console.Handler(s.cluster) },
	})
}

func (s *Server) serveHTTP(listener net.Listener, handler http.Handler, maxConnections int64, log *slog.Logger) {
	server := &http.Server{
		Handler: handler, ReadTimeout: httpTimeout, WriteTimeout: httpTimeout,
		ErrorLog:    slog.NewLogLogger(log.Handler(), slog.LevelDebug),
		ConnContext: httpdoor.ConnContext, ReadHeaderTimeout: headerTimeout, MaxHeaderBytes: maxHTTPHeaderBytes, ConnState: closeBeyond(maxConnections),
	}
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) && !errors.Is(err, net.ErrClosed) {
			log.Error("no longer serving HTTP", "address", listener.Addr(), "error", err)
		}
	})
	s.onStop(func() {
		_ = server.Close()
		serving.Wait()
	})
}

// closeBeyond returns an http.Server's ConnState that closes connections beyond a limit.
func closeBeyond(limit int64) func(net.Conn, http.ConnState) {
	var open atomic.Int64
	return func(conn net.Conn, state http.ConnState) {
		if state == http.StateNew && open.Add(1) > limit {
			_ = conn.Close()
		} else if state == http.StateClosed || state == http.StateHijacked {
			open.Add(-1)
		}
	}
}
