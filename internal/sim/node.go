package sim

import (
	"errors"
	"log/slog"
	"net/netip"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/apogee/apogee/internal/disk"
	"github.com/apogee/apogee/internal/server"
	"github.com/apogee/apogee/internal/sim/memdisk"
)

// DataDir is where the broker keeps its files on the simulated disk.
const DataDir = "data"

// patience is how long a start or a stop may sleep, by the bubble's own clock.
const patience = time.Minute

// A node is a machine: a disk, and at times a process.
type node struct {
	config  server.Config
	disk    *memdisk.Disk
	process *process // nil while it is down
}

// A process is one life of the broker.
type process struct {
	gate    *gate
	server  *server.Server
	client  *client
	phase   string        // "recovery", "shutdown", or empty while it serves
	busy    chan struct{} // closed when the start or the stop has returned err
	err     error
	wounded bool // a file operation has failed, so it may stop
}

func (s *sim) newNode() *node {
	c := server.DefaultConfig()
	c.DataDir, c.Clock, c.Listen, c.Log = DataDir, s.clock, s.network.listen, slog.New(slog.DiscardHandler)
	c.SegmentBytes = pick[int64](s, 1<<10, 2<<10, 4<<10, 16<<10)
	return &node{config: c, disk: memdisk.New(s.options.Seed)}
}

// revive does what a supervisor would until the broker serves, and reports whether it had to.
func (s *sim) revive() (restarted bool) {
	if p := s.node.process; p != nil && p.stopped() {
		s.require(p.wounded, ErrProgress, "the broker stopped by itself")
		s.stop()
	}
	for s.node.process == nil {
		s.start()
		restarted = true
	}
	if p := s.node.process; p.client == nil || p.client.closed {
		p.client = s.dial(netip.MustParseAddrPort(p.server.Broker))
		s.client = p.client
	}
	return restarted
}

func (p *process) stopped() bool {
	select {
	case <-p.server.Failed():
		return true
	default:
		return false
	}
}

func (s *sim) start() {
	n := s.node
	n.disk.Before = nil
	if !s.calm && s.oneIn(12) {
		s.removeDerived(pick(s, "index", "state"))
	}
	if s.options.Tamper != nil {
		if err := s.options.Tamper(n.disk); err != nil {
			s.t.Fatal(err)
		}
	}
	s.note("start")
	p, config := &process{gate: new(gate)}, n.config
	n.process, n.disk.Before, config.FS = p, p.gate.wait, vfs.FS(n.disk)
	if !s.calm && s.oneIn(8) {
		p.gate.cut, p.gate.cutAfter = s.planCut(), s.random.IntN(pick(s, openingOps, 2*openingOps))
	}
	if s.options.Wrap != nil {
		config.FS = s.options.Wrap(config.FS)
	}
	s.model.restartLocks(s.now())
	if s.await(p, "recovery", func() (err error) { p.server, err = server.Start(config); return err }) && p.err != nil {
		n.process = nil
	}
}

func (s *sim) removeDerived(name string) {
	s.note("%s/ is removed", name)
	s.Counts["removals of "+name+"/"]++
	if _, err := s.node.disk.Stat(DataDir); err == nil {
		if err := errors.Join(s.node.disk.RemoveAll(DataDir+"/"+name), disk.SyncDir(s.node.disk, DataDir)); err != nil {
			s.t.Fatal(err)
		}
	}
}

// stop shuts the broker down, as a signal would.
func (s *sim) stop() {
	if s.runDisk(false); s.node.process == nil {
		return
	}
	s.note("stop")
	s.Counts["stops"]++
	p := s.node.process
	s.disorder.unanswered = true
	p.client.hangUp()
	if s.await(p, "shutdown", func() error { defer func() { p.server = nil }(); return p.server.Close() }) {
		s.node.process = nil
	}
}

// await runs a start or a stop, and reports whether the process lived to its end.
func (s *sim) await(p *process, phase string, f func() error) (lived bool) {
	p.phase, p.busy = phase, make(chan struct{})
	go func() {
		defer close(p.busy)
		p.err = f()
	}()
	for deadline := time.Now().Add(patience); ; time.Sleep(time.Second) {
		if s.runDisk(false); s.node.process != p {
			return false
		}
		select {
		case <-p.busy:
			s.require(p.err == nil || p.wounded, ErrProgress, "%s failed: %v", phase, p.err)
			p.phase = ""
			return true
		default:
			s.require(time.Now().Before(deadline), ErrProgress, "%s does not end", phase)
		}
	}
}

// planCut returns a function that says what a power cut leaves of the disk.
func (s *sim) planCut() func() *memdisk.Disk {
	d, seed, chance := s.node.disk, s.random.Uint64(), pick(s, 0, 0.3, 0.7, 0.9, 1)
	return func() *memdisk.Disk { return d.CutPower(seed, chance) }
}

func (s *sim) losePower(remains *memdisk.Disk, during string) {
	s.note("power cut during %s", during)
	s.Counts["power cuts"]++
	s.Counts["power cuts during "+during]++
	s.node.disk, s.disorder.unanswered, s.disorder.unsynced = remains, true, true
	s.node.abandon()
}

// kill ends the process and spares the page cache.
func (s *sim) kill() {
	s.note("kill")
	s.Counts["kills"]++
	s.node.disk, s.disorder.unanswered = s.node.disk.Kill(s.random.Uint64()), true
	s.node.abandon()
}

// abandon winds up the goroutines of a process that nobody hears any more, on a disk that nobody reads.
func (n *node) abandon() {
	p := n.process
	if n.process = nil; p == nil {
		return
	}
	p.client.hangUp()
	synctest.Wait()
	p.gate.open()
	if <-p.busy; p.server != nil {
		_ = p.server.Close() // it is dead, so this means nothing
	}
	synctest.Wait()
}
