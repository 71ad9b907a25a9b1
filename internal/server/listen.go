package server

import (
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"syscall"

	"github.com/apogee/apogee/internal/peer"
)

// vipOffset is how far below the broker's port clients look for its second, "VIP" one.
const vipOffset = 2

// freePortsAttempts bounds the search for a free port whose neighbours are free too.
const freePortsAttempts = 50

type listeners struct {
	namesrv, grpc, http net.Listener
	groups              []groupListeners // by seat
}

type groupListeners struct{ broker, vip, peer net.Listener }

func listenAll(ip netip.Addr, c *Config, seats []seat) (l listeners, err error) {
	defer func() {
		if err != nil {
			l.close()
		}
	}()
	if c.Role != Broker {
		if l.namesrv, err = c.listen(ip, c.NamesrvPort, "the name server", "--namesrv-port"); err != nil {
			return l, err
		}
	}
	if 0 < c.BrokerPort && c.BrokerPort <= vipOffset {
		return l, fmt.Errorf("--broker-port %d leaves no room for the VIP port, %d below; choose a higher one", c.BrokerPort, vipOffset)
	}
	for _, seat := range seats {
		g, err := c.listenForGroup(ip, seat)
		for attempt := 1; err != nil && c.BrokerPort == 0 && attempt < freePortsAttempts; attempt++ {
			g, err = c.listenForGroup(ip, seat)
		}
		if err != nil {
			return l, err
		}
		l.groups = append(l.groups, g)
	}
	if c.Role != NameServer {
		if l.grpc, err = c.listen(ip, c.GRPCPort, "gRPC", "--grpc-port"); err != nil {
			return l, err
		}
	}
	l.http, err = c.listen(ip, c.HTTPPort, "HTTP", "--http-port")
	return l, err
}

func (c *Config) listenForGroup(ip netip.Addr, s seat) (g groupListeners, err error) {
	purpose := "the broker"
	if s.portOffset > 0 {
		purpose = fmt.Sprintf("%s, %d above the broker's port", s.name, s.portOffset)
	}
	if g.broker, err = c.listen(ip, c.BrokerPort+s.portOffset, purpose, "--broker-port"); err == nil {
		g.vip, err = c.listen(ip, int(portOf(g.broker))-vipOffset, "the broker's VIP channel, 2 below its own port", "--broker-port")
	}
	if err == nil && s.network != nil {
		g.peer, err = c.listen(ip, int(portOf(g.broker))+peer.PortOffset, "the broker's copies, 1 above its own port", "--broker-port")
	}
	if err != nil {
		closeAll(g.broker, g.vip)
	}
	return g, err
}

func (c *Config) listen(ip netip.Addr, port int, purpose, flag string) (net.Listener, error) {
	if port < 0 || port > math.MaxUint16 {
		return nil, fmt.Errorf("%s is %d; use 1 to 65535, or 0 for any free port", flag, port)
	}
	address := netip.AddrPortFrom(ip, uint16(port))
	listener, err := c.Listen("tcp", address.String())
	switch {
	case err == nil:
		return listener, nil
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, fmt.Errorf("%s, for %s, is in use; stop what listens there, or choose another port with %s", address, purpose, flag)
	}
	return nil, fmt.Errorf("no port for %s: %w; check --host and %s", purpose, err, flag)
}

func portOf(l net.Listener) uint16 {
	address, _ := l.Addr().(*net.TCPAddr)
	return address.AddrPort().Port()
}

func (l *listeners) close() {
	closeAll(l.namesrv, l.grpc, l.http)
	for _, g := range l.groups {
		closeAll(g.broker, g.vip, g.peer)
	}
}

func closeAll(listeners ...net.Listener) {
	for _, listener := range listeners {
		if listener != nil {
			_ = listener.Close()
		}
	}
}

func (l *listeners) addresses(ip netip.Addr) Addresses {
	at := func(listener net.Listener) string {
		if listener == nil {
			return ""
		}
		return netip.AddrPortFrom(ip, portOf(listener)).String()
	}
	a := Addresses{Namesrv: at(l.namesrv), GRPC: at(l.grpc), HTTP: at(l.http)}
	if len(l.groups) > 0 {
		a.Broker = at(l.groups[0].broker)
	}
	return a
}
