package server_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/apogee/apogee/internal/cluster/control"
	"github.com/apogee/apogee/internal/remote"
	"github.com/apogee/apogee/internal/server"
	"github.com/apogee/apogee/internal/sim/memnet"
	"github.com/apogee/apogee/internal/wire"
	"github.com/apogee/apogee/internal/wire/wiretest"
)

var outsideIP = netip.MustParseAddr("10.0.0.100")

// A world is machines on a network in memory, in a bubble whose time passes as fast as it can.
type world struct {
	t        *testing.T
	network  *memnet.Network
	outside  *memnet.Process // where clients and operators are
	pool     *remote.Pool
	machines []*machine
	leaving  []io.Closer
	closed   bool // machines that are added let in only users
}

// A machine is at 10.0.0.N, with the usual ports.
type machine struct {
	*server.Server // nil while it is down
	*world
	ip      netip.Addr
	config  server.Config
	disk    *vfs.MemFS
	process *memnet.Process
}

func inWorld(t *testing.T, story func(w *world)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t, network: memnet.New()}
		w.outside = w.network.Process(outsideIP)
		w.pool = remote.NewPool(w.outside.Dial)
		defer func() {
			w.network.Heal()
			w.pool.Close()
			for _, c := range w.leaving {
				_ = c.Close()
			}
			w.outside.Kill()
			for _, m := range w.machines {
				m.kill()
			}
			time.Sleep(time.Minute) // for timers that do nothing
		}()
		story(w)
	})
}

// machine adds one, and does not start it.
func (w *world) machine(role server.Role, options ...func(*server.Config)) *machine {
	m := &machine{world: w, ip: netip.AddrFrom4([4]byte{10, 0, 0, byte(len(w.machines) + 1)}), disk: vfs.NewCrashableMem(), config: server.DefaultConfig()}
	c := &m.config
	c.Role, c.Host, c.Insecure, c.DataDir, c.SegmentBytes = role, m.ip.String(), true, "data", 16<<10
	c.Log = slog.New(slog.NewTextHandler(w.t.Output(), nil)).With("machine", len(w.machines)+1)
	if w.closed {
		closed(c)
		c.ClusterSecret = clusterSecret
	}
	for _, option := range options {
		option(c)
	}
	w.machines = append(w.machines, m)
	return m
}

func (m *machine) start() *machine {
	m.t.Helper()
	m.process = m.network.Process(m.ip)
	m.config.FS, m.config.Listen, m.config.Dial = m.disk, m.process.Listen, m.process.Dial
	var err error
	if m.Server, err = server.Start(m.config); err != nil {
		m.t.Fatal(err)
	}
	return m
}

// kill cuts the machine's power.
func (m *machine) kill() {
	if m.Server != nil {
		m.process.Kill()
		m.disk = m.disk.CrashClone(vfs.CrashCloneCfg{})
		go m.Halt() //nolint:errcheck // it is dead, so its outcome means nothing
		m.Server = nil
	}
}

func (m *machine) stop() {
	if err := m.Close(); err != nil {
		m.t.Error(err)
	}
	m.Server = nil
}

func (m *machine) wipe() {
	m.kill()
	m.disk = vfs.NewCrashableMem()
}

// isolate cuts a machine off from the others, but not from clients.
func (m *machine) isolate() {
	for _, other := range m.machines {
		if other != m {
			m.network.Cut(m.ip, other.ip)
			m.network.Cut(other.ip, m.ip)
		}
	}
}

func (m *machine) at(port int) string { return fmt.Sprintf("%s:%d", m.ip, port) }
func (m *machine) address() string    { return m.at(10911) }
func (m *machine) dial() *client      { return m.world.dial(m.address()) }

func (m *machine) files(dir string) string {
	names, _ := m.disk.List(m.disk.PathJoin("data", dir))
	return strings.Join(slices.Sorted(slices.Values(names)), " ")
}

func (w *world) dial(address string) *client {
	w.t.Helper()
	socket, err := w.outside.Dial(context.Background(), "tcp", address)
	if err != nil {
		w.t.Fatal(err)
	}
	return &client{wiretest.NewClient(w.t, socket), w.t}
}

// within waits for a condition, and fails if it takes longer than it should.
func (w *world) within(limit time.Duration, what string, done func() bool) {
	w.t.Helper()
	for deadline := time.Now().Add(limit); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			groups, err := w.operator().Status(context.Background())
			w.t.Fatalf("%s took more than %s; the status is %+v (%v)", what, limit, groups, err)
		}
	}
}

func (w *world) ready(machines ...*machine) {
	w.t.Helper()
	w.within(20*time.Second, "getting ready", func() bool {
		return !slices.ContainsFunc(machines, func(m *machine) bool { return !m.Ready() })
	})
	time.Sleep(300 * time.Millisecond) // for the last word to reach everyone
}

func (w *world) operator() *control.Operator {
	o := &control.Operator{Groups: control.Groups{Pool: w.pool}}
	for _, m := range w.machines {
		if m.config.Role != server.Broker {
			o.NameServers = append(o.NameServers, m.at(9876))
		}
	}
	return o
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) refused(err error, saying string) {
	w.t.Helper()
	if err == nil || !strings.Contains(err.Error(), saying) {
		w.t.Fatalf("got error %v, want one that says %q", err, saying)
	}
}

func (w *world) copies(group string) []control.CopyStatus {
	o := w.operator()
	o.Group = group
	if groups, _ := o.Status(context.Background()); len(groups) == 1 {
		return groups[0].Copies
	}
	return nil
}

// roles describes a group's copies in the order of their machines, such as "leader follower down".
func (w *world) roles(group string) string {
	var roles []string
	for _, c := range w.copies(group) {
		if c.State == "ok" {
			c.State = c.Role
		}
		roles = append(roles, c.State)
	}
	return strings.Join(roles, " ")
}

func (w *world) awaitRoles(group, roles string) {
	w.t.Helper()
	w.within(20*time.Second, "becoming "+roles, func() bool { return w.roles(group) == roles })
}

// leader waits for broker-a to have one, among some machines.
func (w *world) leader(among ...*machine) (leader *machine) {
	w.t.Helper()
	w.within(10*time.Second, "an election", func() bool {
		for _, c := range w.copies("broker-a") {
			for _, m := range among {
				if c.Address == m.address() && c.ID == 0 && c.State == "ok" {
					leader = m
				}
			}
		}
		return leader != nil
	})
	return leader
}

// routeOf returns a topic's route, as a name server gives it: each broker name with its write
// queues and the last part of its master's IP.
func (m *machine) routeOf(topic string) string {
	route, err := remote.Ask[wire.Route](context.Background(), m.pool, m.at(9876), remote.Request{Code: wire.GetRoute, Fields: []string{"topic", topic}})
	if err != nil {
		return "none"
	}
	var shares []string
	for i, b := range route.Brokers {
		host, _, _ := strings.Cut(strings.TrimPrefix(b.Addresses[0], "10.0.0."), ":")
		shares = append(shares, fmt.Sprintf("%s:%d@%s", b.Name, route.Queues[i].WriteQueues, host))
	}
	return strings.Join(shares, " ")
}

// nameServer is the first machine of a world with separate brokers.
func (w *world) nameServer() *machine { return w.machine(server.NameServer).start() }

func (w *world) broker(name, role string, id int64, peers ...string) *machine {
	return w.machine(server.Broker, func(c *server.Config) {
		c.BrokerName, c.BrokerRole, c.BrokerID, c.Peers, c.NameServers = name, role, id, peers, w.operator().NameServers
	})
}

// voters starts a name server, and broker-a on n machines from 10.0.0.2 on. The first leads.
func (w *world) voters(n int) (group []*machine) {
	w.t.Helper()
	var peers []string
	for w.nameServer(); len(peers) < n; {
		peers = append(peers, fmt.Sprintf("10.0.0.%d", len(peers)+2))
	}
	for range n {
		group = append(group, w.broker("broker-a", server.AsyncMaster, 0, peers...).start())
	}
	w.ready(group...)
	return group
}

// masterAndSlaves starts a name server and broker-a.
func (w *world) masterAndSlaves(role string, slaves int) (group []*machine) {
	w.t.Helper()
	w.nameServer()
	group = append(group, w.broker("broker-a", role, 0).start())
	for id := range int64(slaves) {
		group = append(group, w.broker("broker-a", server.Slave, id+1).start())
	}
	w.ready(group...)
	return group
}

// mutualBackup starts three nodes, of which the first may exist already.
func (w *world) mutualBackup() []*machine {
	w.t.Helper()
	for len(w.machines) < 3 {
		w.machine(server.Serve)
	}
	for _, m := range w.machines {
		m.config.Peers = []string{"10.0.0.1", "10.0.0.2", "10.0.0.3"}
		m.start()
	}
	w.ready(w.machines...)
	return w.machines
}

// pad sends enough to take several segments.
func (c *client) pad(topic string, messages int) {
	c.t.Helper()
	for range messages {
		c.send(topic, 0, strings.Repeat("x", 1000)).OK()
	}
}

// alone returns the messages of a machine's own copy, which it serves once it has lost its leader.
func (m *machine) alone(topic string) []wire.Record {
	m.t.Helper()
	time.Sleep(200 * time.Millisecond) // for the news of the last commit
	m.isolate()
	defer m.network.Heal()
	time.Sleep(4 * time.Second)
	return m.dial().readAll(topic, 0)
}
