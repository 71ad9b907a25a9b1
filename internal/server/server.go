// Package server is the one place where Apogee's parts are configured, wired, started and stopped.
package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	grpcdoor "github.com/apogee/apogee/internal/door/grpc"
	httpdoor "github.com/apogee/apogee/internal/door/http"
	"github.com/apogee/apogee/internal/door/nameserver"
	"github.com/apogee/apogee/internal/namesrv"
	"github.com/apogee/apogee/internal/store"
	"github.com/apogee/apogee/internal/transport"
)

const (
	// drainTimeout bounds how long a stop waits for clients to take their replies.
	drainTimeout = 5 * time.Second
	httpTimeout  = 30 * time.Second
)

// Addresses are where a server listens.
type Addresses struct{ Namesrv, Broker, GRPC, HTTP string }

// A Server is a running name server and broker.
type Server struct {
	Addresses

	store *store.Store
	ready atomic.Bool
	stops []func() // in the order of their starts
}

// Start returns once clients can be served. Close the server after use.
func Start(c Config) (*Server, error) {
	s, err := start(c)
	if errors.Is(err, store.ErrStateDamaged) { // it has been marked for rebuilding
		return start(c)
	}
	return s, err
}

func start(c Config) (_ *Server, err error) {
	r, err := c.resolve()
	if err != nil {
		return nil, err
	}
	// The ports come first, so that a mistake in them leaves no data directory behind.
	// Clients that connect early wait in the backlog.
	l, err := listenAll(r.listenIP, &c)
	if err != nil {
		return nil, err
	}
	at := func(listener net.Listener) string { return netip.AddrPortFrom(r.listenIP, portOf(listener)).String() }
	s := &Server{Addresses: Addresses{at(l.namesrv), at(l.broker), at(l.grpc), at(l.http)}}
	s.onStop(l.close)
	defer func() {
		if err != nil {
			_ = s.Close() // it can only repeat err
		}
	}()
	s.serveHTTP(l.http, httpdoor.Handler(s.ready.Load), r.limits.httpConnections, c.Log)
	s.serveHTTP(l.grpc, grpcdoor.Handler(), r.limits.httpConnections, c.Log)

	if s.store, err = store.Open(store.Options{FS: c.FS, Dir: c.DataDir, Clock: c.Clock, Log: c.Log, SegmentBytes: c.SegmentBytes, MaxBytes: r.maxDisk}); err != nil {
		s.store = nil // it has closed itself
		return nil, err
	}
	registry := namesrv.New(c.Clock, c.Log)
	s.onStop(registry.Close)
	port := cmp.Or(r.advertisedPort, portOf(l.broker))
	routes := registry.Attach(namesrv.Broker{Cluster: c.Cluster, Name: c.BrokerName, Address: fmt.Sprintf("%s:%d", r.advertisedHost, port)})
	door, err := s.startBroker(&c, &r, netip.AddrPortFrom(r.advertisedIP, port), routes)
	if err != nil {
		return nil, err
	}

	connections := transport.NewServer(r.limits.transport, c.Clock, c.Log)
	connections.Accept(l.broker, door.Open)
	connections.Accept(l.vip, door.Open)
	connections.Accept(l.namesrv, nameserver.New(registry).Open)
	s.onStop(func() {
		door.Repeats.Draining()
		ctx, cancel := context.WithTimeout(context.Background(), drainTimeout)
		defer cancel()
		connections.Shutdown(ctx)
	})
	s.ready.Store(true)
	return s, nil
}

func (s *Server) onStop(stop func()) { s.stops = append(s.stops, stop) }

func (s *Server) serveHTTP(listener net.Listener, handler http.Handler, maxConnections int64, log *slog.Logger) {
	server := &http.Server{
		Handler: handler, ReadTimeout: httpTimeout, WriteTimeout: httpTimeout, Protocols: new(http.Protocols),
		ErrorLog:       slog.NewLogLogger(log.Handler(), slog.LevelDebug),
		MaxHeaderBytes: maxHTTPHeaderBytes, ConnState: closeBeyond(maxConnections),
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			log.Error("no longer serving HTTP", "address", listener.Addr(), "error", err)
		}
	})
	s.onStop(func() {
		_ = server.Close()
		serving.Wait()
	})
}

// Failed is closed if the broker can no longer write its log. Close then says why.
func (s *Server) Failed() <-chan struct{} { return s.store.Stopped() }

// Close answers the requests that have been taken, and stops.
func (s *Server) Close() error {
	s.ready.Store(false)
	if s.store != nil {
		s.store.StopWaiting()
	}
	for _, stop := range slices.Backward(s.stops) {
		stop()
	}
	if s.store == nil {
		return nil
	}
	return s.store.Close()
}
