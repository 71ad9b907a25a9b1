package server

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/apogee/apogee/internal/auth"
	"github.com/apogee/apogee/internal/broker/timer"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/clock"
	"github.com/apogee/apogee/internal/remote"
	"github.com/apogee/apogee/internal/secure"
	"github.com/apogee/apogee/internal/store"
)

// A Role says which parts a process runs.
type Role uint8

// The roles, one for each command.
const (
	Serve Role = iota
	NameServer
	Broker
)

// RocketMQ's words for a broker's place in its group.
const (
	AsyncMaster = "ASYNC_MASTER"
	SyncMaster  = "SYNC_MASTER"
	Slave       = "SLAVE"
)

// Config is what a process can be told. A port of 0 means any free one.
type Config struct {
	Role                                        Role
	DataDir                                     string
	Host                                        string
	Advertise                                   string // host or host:port
	Insecure                                    bool
	NamesrvPort, BrokerPort, GRPCPort, HTTPPort int
	Flush                                       string
	AutoCreateTopics                            bool
	Retention                                   string // of topics that set none
	MaxDisk                                     string // empty: what the volume has
	DelayLevels                                 string
	Cluster, BrokerName                         string

	// With either of these, only users are let in.
	AdminPassword, ClusterSecret string
	ClusterSecretAlso            string // that other nodes may have, while the secret is changed
	TLS                          string // optional or required
	// PEM files. Without a certificate it signs its own.
	TLSCert, TLSKey, TLSClientCA string

	// Peers are the voters, this one among them, as host or host:port. The port is a node's name
	// server's for Serve, and its broker's for Broker.
	Peers     []string
	SlaveRead bool // consumers that lag are steered to a slave

	// For the role Broker.
	NameServers []string // host:port
	BrokerID    int64
	BrokerRole  string
	// ForeignNameServers says that they are RocketMQ's, which know no cluster's secret.
	ForeignNameServers bool

	// What the process may use, or 0 if it has no limit.
	MemoryBytes, OpenFiles int64

	// What the server runs on. Tests replace these.
	FS           vfs.FS
	Clock        clock.Clock
	ClientClock  clock.Clock // by which clients fall silent and locks lapse; nil for Clock
	Log          *slog.Logger
	Listen       func(network, address string) (net.Listener, error)
	Dial         remote.Dialer // nil for the machine's network
	SegmentBytes int64
}

// DefaultConfig returns the settings of a server that is told nothing.
func DefaultConfig() Config {
	return Config{
		DataDir: "./apogee-data", Host: "127.0.0.1",
		NamesrvPort: 9876, BrokerPort: 10911, GRPCPort: 8081, HTTPPort: 9875,
		Flush: "sync", TLS: "optional", AutoCreateTopics: true, Cluster: "DefaultCluster", BrokerName: "broker-a",
		DelayLevels: timer.DefaultLevels, Retention: "72h", SlaveRead: true, BrokerRole: AsyncMaster,
		FS: vfs.Default, Clock: clock.Real, Log: slog.Default(), Listen: net.Listen,
	}
}

const resolveTimeout = 5 * time.Second

// Routes are cut apart at commas, colons, semicolons and spaces by one client or another.
var validName = regexp.MustCompile(`^[\pL\pN_.%|@-]{1,100}$`)

// resolved is a Config after checking.
type resolved struct {
	stage          store.Stage
	retention      time.Duration
	maxDisk        int64
	levels         timer.Levels
	limits         limits
	ports          *secure.Ports
	guard          *auth.Guard // nil if the server is open
	listenIP       netip.Addr
	advertisedHost string // empty: each connection's own IP
	advertisedIP   netip.Addr
	advertisedPort uint16 // 0: the broker's own
}

func (c *Config) resolve() (r resolved, err error) {
	switch strings.ToLower(c.Flush) {
	case "sync":
		r.stage = store.Committed
	case "async":
		r.stage = store.Written
	default:
		return r, fmt.Errorf("--flush is %q; use sync or async", c.Flush)
	}
	if r.levels, err = timer.ParseLevels(c.DelayLevels); err != nil {
		return r, fmt.Errorf("--message-delay-level: %w", err)
	}
	if r.retention, err = topic.ParseRetention(c.Retention); err != nil {
		return r, fmt.Errorf("--retention: %w", err)
	}
	if c.MaxDisk != "" {
		if r.maxDisk, err = topic.ParseSize(c.MaxDisk); err != nil {
			return r, fmt.Errorf("--max-disk: %w", err)
		} else if r.maxDisk < store.MinBytes {
			return r, fmt.Errorf("--max-disk is %d bytes; give a unit, and at least %dMiB", r.maxDisk, store.MinBytes>>20)
		}
	}
	if r.limits, err = limitsFor(c.MemoryBytes, c.OpenFiles); err != nil {
		return r, err
	}
	if c.DataDir == "" {
		return r, fmt.Errorf("--data-dir is empty; name a directory, such as %s", DefaultConfig().DataDir)
	}
	for _, name := range []string{c.Cluster, c.BrokerName} {
		if !validName.MatchString(name) {
			return r, fmt.Errorf("%q cannot name a cluster or a broker; use up to 100 letters, digits and _ . -", name)
		}
	}
	if r.listenIP, err = lookUp(c.Host); err != nil {
		return r, fmt.Errorf("--host %q is not an address: %w; use an IP of this machine, or 0.0.0.0 for all", c.Host, err)
	}
	if err := c.resolveSecurity(&r); err != nil {
		return r, err
	}
	if c.Advertise != "" {
		if err := r.setAdvertised(c.Advertise); err != nil {
			return r, fmt.Errorf("--advertise %q: %w; give the host or host:port at which clients reach the broker", c.Advertise, err)
		}
	}
	return r, nil
}

func (r *resolved) setAdvertised(address string) (err error) {
	r.advertisedHost = strings.Trim(address, "[]")
	if host, port, err := net.SplitHostPort(address); err == nil {
		number, err := strconv.ParseUint(port, 10, 16)
		if err != nil || number == 0 {
			return fmt.Errorf("%q is not a port", port)
		}
		r.advertisedHost, r.advertisedPort = host, uint16(number)
	}
	if r.advertisedHost == "" { // only the port is mapped
		return nil
	}
	// Message ids hold an IP, so a name has to resolve here too.
	if r.advertisedIP, err = lookUp(r.advertisedHost); err == nil && r.advertisedIP.IsUnspecified() {
		return fmt.Errorf("no client can connect to %s", r.advertisedIP)
	}
	return err
}

// lookUp prefers IPv4, which every client version can parse.
func lookUp(host string) (netip.Addr, error) {
	ctx, cancel := context.WithTimeout(context.Background(), resolveTimeout)
	defer cancel()
	ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", strings.Trim(host, "[]"))
	if err != nil {
		return netip.Addr{}, err
	}
	for _, ip := range ips {
		if ip.Unmap().Is4() {
			return ip.Unmap(), nil
		}
	}
	return ips[0], nil
}
