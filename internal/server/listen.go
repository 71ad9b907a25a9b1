package server

import (
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"syscall"
)

// vipOffset is how far below the broker's port clients look for its second, "VIP" one.
const vipOffset = 2

// freePairAttempts bounds the search for two free ports that lie vipOffset apart.
const freePairAttempts = 50

type listeners struct{ namesrv, broker, vip, grpc, http net.Listener }

func listenAll(ip netip.Addr, c *Config) (l listeners, err error) {
	defer func() {
		if err != nil {
			l.close()
		}
	}()
	if l.namesrv, err = c.listen(ip, c.NamesrvPort, "the name server", "--namesrv-port"); err != nil {
		return l, err
	}
	if 0 < c.BrokerPort && c.BrokerPort <= vipOffset {
		return l, fmt.Errorf("--broker-port %d leaves no room for the VIP port, %d below; choose a higher one", c.BrokerPort, vipOffset)
	}
	for attempt := 1; l.vip == nil; attempt++ {
		if l.broker, err = c.listen(ip, c.BrokerPort, "the broker", "--broker-port"); err != nil {
			return l, err
		}
		if l.vip, err = c.listen(ip, int(portOf(l.broker))-vipOffset, "the broker's VIP channel, 2 below its own port", "--broker-port"); err != nil {
			if _ = l.broker.Close(); c.BrokerPort != 0 || attempt == freePairAttempts {
				return l, err
			}
		}
	}
	if l.grpc, err = c.listen(ip, c.GRPCPort, "gRPC", "--grpc-port"); err != nil {
		return l, err
	}
	l.http, err = c.listen(ip, c.HTTPPort, "HTTP", "--http-port")
	return l, err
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
	for _, listener := range []net.Listener{l.namesrv, l.broker, l.vip, l.grpc, l.http} {
		if listener != nil {
			_ = listener.Close()
		}
	}
}
