package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/apogee/apogee/internal/address"
	"github.com/apogee/apogee/internal/cluster"
	"github.com/apogee/apogee/internal/remote"
	"github.com/apogee/apogee/internal/replica"
	"github.com/apogee/apogee/internal/store"
)

const (
	minPeers, maxPeers = 3, 7
	// groupStride is how far apart the ports of one node's broker groups are.
	groupStride = 10
)

// A seat is this process's place in one broker group.
type seat struct {
	name, dir  string
	portOffset int
	network    *cluster.Network // nil for a lone broker
}

// A node is an entry of Config.Peers.
type node struct {
	host string
	port int
}

func (n node) String() string { return net.JoinHostPort(n.host, strconv.Itoa(n.port)) }

func (n node) above(offset int) string { return node{n.host, n.port + offset}.String() }

func parseNode(text string, defaultPort int) (node, error) {
	host, port, err := address.Split(text)
	number, _ := strconv.Atoi(port) // 0 if it has none
	n := node{strings.ToLower(host), cmp.Or(number, defaultPort)}
	if err != nil || n.port == 0 {
		return n, fmt.Errorf("--peers has %q; give each peer as host or host:port, and this node a fixed port", text)
	}
	return n, nil
}

// seats works out the groups of which this process has a copy. An address whose port is 0 is
// completed once the broker listens.
func (c *Config) seats(r *resolved) ([]seat, error) {
	switch {
	case c.Role == NameServer:
		return nil, nil
	case c.Role == Broker && len(c.NameServers) == 0:
		return nil, errors.New("a broker needs its name servers; give -n host:9876, or namesrvAddr in its file")
	case len(c.Peers) > 0:
		return c.seatsAmongPeers(r)
	case c.Role == Serve:
		if _, err := c.FS.Stat(c.FS.PathJoin(c.DataDir, store.GroupsName)); err == nil {
			return nil, fmt.Errorf("%s has the data of several broker groups; start it with the --peers that it had", c.DataDir)
		}
		return []seat{{name: c.BrokerName, dir: c.DataDir}}, nil
	}
	slave := c.BrokerRole == Slave
	if !slices.Contains([]string{AsyncMaster, SyncMaster, Slave}, c.BrokerRole) || slave != (c.BrokerID > 0) || c.BrokerID < 0 {
		return nil, fmt.Errorf("a broker cannot be %s with id %d; use ASYNC_MASTER or SYNC_MASTER with 0, or SLAVE with more", c.BrokerRole, c.BrokerID)
	}
	if err := r.advertiseTowards(c.NameServers); err != nil {
		return nil, err
	}
	return []seat{{name: c.BrokerName, dir: c.DataDir, network: &cluster.Network{
		Self: replica.Member{Number: c.BrokerID}, Founder: !slave, Sync: c.BrokerRole == SyncMaster, NameServers: c.NameServers,
	}}}, nil
}

// advertiseTowards settles the host that a broker registers, if it was given none.
func (r *resolved) advertiseTowards(nameServers []string) (err error) {
	if r.advertisedHost != "" {
		return nil
	}
	r.advertisedIP = r.listenIP
	for i := 0; i < len(nameServers) && r.advertisedIP.IsUnspecified(); i++ {
		var probe net.Conn
		if probe, err = net.DialTimeout("udp", nameServers[i], resolveTimeout); err == nil { // which sends nothing
			r.advertisedIP = netip.MustParseAddrPort(probe.LocalAddr().String()).Addr().Unmap()
			_ = probe.Close()
		}
	}
	if r.advertisedIP.IsUnspecified() {
		return fmt.Errorf("cannot tell at which address the name servers see this machine: %w; give it with --advertise or brokerIP1", err)
	}
	r.advertisedHost = r.advertisedIP.String()
	return nil
}

func (c *Config) seatsAmongPeers(r *resolved) (seats []seat, err error) {
	if n := len(c.Peers); n < minPeers || n > maxPeers {
		return nil, fmt.Errorf("--peers lists %d; list 3 or 5 nodes, this one among them, since a majority must be up (the limit is %d)", n, maxPeers)
	} else if c.BrokerPort == 0 {
		return nil, errors.New("peers must know this broker's port, so --broker-port cannot be 0")
	}
	brokerPort := cmp.Or(int(r.advertisedPort), c.BrokerPort)
	ownPort, groups := brokerPort, 1
	if c.Role == Serve {
		ownPort, groups = c.NamesrvPort, len(c.Peers)
	}
	nodes, nameServers := make([]node, len(c.Peers)), c.NameServers
	for i, text := range c.Peers {
		if nodes[i], err = parseNode(text, ownPort); err != nil {
			return nil, err
		} else if slices.Contains(nodes[:i], nodes[i]) {
			return nil, fmt.Errorf("--peers lists %s twice; remove one", nodes[i])
		}
	}
	self, err := r.findSelf(nodes, ownPort)
	if err != nil {
		return nil, err
	}
	if c.Role == Serve {
		nameServers = nil
		for _, n := range nodes {
			nameServers = append(nameServers, n.String())
		}
		// A group outlives the node that it came with.
		for ; groups < maxPeers; groups++ {
			if _, err := c.FS.Stat(c.groupDir(groups)); err != nil {
				break
			}
		}
	}
	for i := range groups {
		network := &cluster.Network{
			Founder: i%len(nodes) == self, Home: c.Role == Serve && i == self,
			NameServers: nameServers, NodesAreNameServers: c.Role == Serve,
		}
		for _, n := range nodes { // each node's ports lie as far apart as this one's
			network.Peers = append(network.Peers, replica.Member{Node: n.String(), Address: n.above(brokerPort - ownPort + i*groupStride)})
		}
		network.Peers[self].Address = node{r.advertisedHost, brokerPort}.above(i * groupStride)
		network.Self = network.Peers[self]
		network.Self.Number = int64(self + 1)
		seats = append(seats, seat{name: c.groupName(i), dir: c.groupDir(i), portOffset: i * groupStride, network: network})
	}
	return seats, nil
}

// groupName gives broker-a, broker-b and so on, which sort in this order.
func (c *Config) groupName(i int) string {
	if i == 0 {
		return c.BrokerName
	}
	return fmt.Sprintf("%s-%c", strings.TrimSuffix(c.BrokerName, "-a"), 'a'+i)
}

// groupDir leaves the first group where a lone broker has its data.
func (c *Config) groupDir(i int) string {
	if i == 0 {
		return c.DataDir
	}
	return c.FS.PathJoin(c.DataDir, store.GroupsName, c.groupName(i))
}

// findSelf returns which of the nodes this is, and advertises that unless told otherwise.
func (r *resolved) findSelf(nodes []node, ownPort int) (int, error) {
	ips := make([]netip.Addr, len(nodes))
	for i, n := range nodes {
		if n.port == ownPort {
			ips[i], _ = lookUp(n.host) // another node's name may not resolve until it is up
		}
	}
	local, _ := net.InterfaceAddrs() // without them, --advertise has to tell
	isLocal := func(ip netip.Addr) bool {
		return slices.ContainsFunc(local, func(a net.Addr) bool { return strings.HasPrefix(a.String(), ip.String()+"/") })
	}
	for _, isSelf := range []func(netip.Addr) bool{
		func(ip netip.Addr) bool { return ip == r.advertisedIP },
		func(ip netip.Addr) bool { return ip == r.listenIP },
		func(ip netip.Addr) bool { return r.listenIP.IsUnspecified() && isLocal(ip) },
	} {
		matches := func(ip netip.Addr) bool { return ip.IsValid() && isSelf(ip) }
		if at := slices.IndexFunc(ips, matches); at >= 0 && !slices.ContainsFunc(ips[at+1:], matches) {
			if r.advertisedHost == "" {
				r.advertisedHost, r.advertisedIP = nodes[at].host, ips[at]
			}
			return at, nil
		}
	}
	return 0, fmt.Errorf("cannot tell which of the peers %v this node is: exactly one must be this machine with port %d; "+
		"correct the list, or name this node's host with --advertise", nodes, ownPort)
}

// dialer calls from the address that the process listens on, so that firewalls see one for each node.
func (c *Config) dialer(r *resolved) remote.Dialer {
	if c.Dial != nil {
		return c.Dial
	}
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		var d net.Dialer
		if !r.listenIP.IsUnspecified() {
			d.LocalAddr = &net.TCPAddr{IP: r.listenIP.AsSlice()}
		}
		return d.DialContext(ctx, network, address)
	}
}
