package sim

import (
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"runtime"
	"strings"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/apogee/apogee/internal/clock"
	"github.com/apogee/apogee/internal/server"
	"github.com/apogee/apogee/internal/sim/memdisk"
	"github.com/apogee/apogee/internal/sim/memnet"
)

// A machine is one host of a fleet, whose lock guards it.
type machine struct {
	*fleet
	ip     netip.Addr
	config server.Config
	disk   *memdisk.Disk
	life   *life // nil while it is down

	syncTime time.Duration // at most
	jitter   dice          // apart from the fleet's, which chooses the faults
	// The power is cut before a file operation of this chore, once fuse others have passed.
	trap string
	fuse int
}

// A life is one process on a machine. It is also that process's clock and log.
type life struct {
	*machine
	process *memnet.Process
	server  *server.Server // nil while it starts or stops
	stalled chan struct{}  // unless nil, the disk stands still until it is closed
	paused  bool           // and so do the features' timers
}

func (f *fleet) newMachine(number int, role server.Role) *machine {
	m := &machine{
		fleet: f, ip: netip.AddrFrom4([4]byte{10, 0, 0, byte(number)}), config: server.DefaultConfig(), disk: memdisk.New(f.options.Seed),
		syncTime: pick(f, time.Millisecond, 5*time.Millisecond, 30*time.Millisecond), jitter: newDice(f.random.Uint64(), 0),
	}
	c := &m.config
	c.Role, c.Host, c.Insecure, c.DataDir, c.AutoCreateTopics = role, m.ip.String(), true, DataDir, false
	c.SegmentBytes = pick[int64](f, 4<<10, 8<<10, 16<<10)
	return m
}

func (m *machine) String() string     { return fmt.Sprint("node ", m.ip.As4()[3]) }
func (m *machine) at(port int) string { return netip.AddrPortFrom(m.ip, uint16(port)).String() }

func (f *fleet) startAll() {
	for _, m := range f.machines() {
		m.start()
	}
}

// start does nothing if the machine is up. A trap may bring it down again at any time.
func (m *machine) start() {
	if m.life != nil {
		return
	}
	m.log("%v starts", m)
	if m.disk.Before = nil; m.options.Tamper != nil && m.config.Role != server.NameServer {
		if err := m.options.Tamper(m.disk); err != nil {
			m.t.Error(err)
		}
	}
	l, c := &life{machine: m, process: m.network.Process(m.ip)}, m.config
	m.life, m.disk.Before = l, l.before
	c.FS, c.Listen, c.Dial, c.Clock, c.Log = vfs.FS(m.disk), l.process.Listen, l.process.Dial, l, slog.New(l)
	if m.options.Wrap != nil {
		c.FS = m.options.Wrap(c.FS)
	}
	if m.options.Dial != nil {
		c.Dial = m.options.Dial(c.Dial)
	}
	m.wait(func() {
		s, err := server.Start(c)
		m.mu.Lock()
		defer m.mu.Unlock()
		switch {
		case m.life == l && err != nil:
			m.fail(fmt.Errorf("%w: %v does not start: %w", ErrProgress, m, err))
		case m.life == l:
			l.server = s
		case err == nil:
			go s.Halt() //nolint:errcheck // it is dead, so its outcome means nothing
		}
	})
}

// stop is what a signal does.
func (m *machine) stop() {
	m.log("%v is told to stop", m)
	s, err := m.life.server, error(nil)
	m.life.server = nil
	m.wait(func() { err = s.Close() })
	m.require(err == nil, ErrProgress, "%v stopped with: %v", m, err)
	m.kill()
}

// kill ends the process and spares the page cache.
func (m *machine) kill() {
	if m.life != nil {
		m.log("%v is killed", m)
		m.life.process.Kill()
		m.bury(m.disk.Kill(m.jitter.random.Uint64()))
	}
}

func (m *machine) cutPower() {
	if m.life != nil {
		m.log("%v loses power", m)
		m.Counts["power cuts"]++
		m.life.process.Vanish()
		m.bury(m.disk.CutPower(m.jitter.random.Uint64(), pick(m.jitter, 0, 0, 0.5, 0.9)))
	}
}

// crash is either.
func (m *machine) crash() { pick(m, m.kill, m.cutPower)() }

// bury winds up a process that nobody hears any more, on a disk that nobody reads.
func (m *machine) bury(remains *memdisk.Disk) {
	m.resume()
	if s := m.life.server; s != nil {
		go s.Halt() //nolint:errcheck // it is dead, so its outcome means nothing
	}
	m.life, m.disk = nil, remains
}

func (m *machine) stallDisk() {
	if l := m.life; l != nil && l.stalled == nil {
		m.log("%v's disk stalls", m)
		l.stalled = make(chan struct{})
	}
}

// pause stops all that can be stopped from outside. Raft's own ticks go on until it next writes.
func (m *machine) pause() {
	if m.stallDisk(); m.life != nil {
		m.log("%v is paused", m)
		m.life.paused = true
		m.life.process.Pause(true)
	}
}

func (m *machine) resume() {
	if l := m.life; l != nil && l.stalled != nil {
		m.log("%v resumes", m)
		close(l.stalled)
		l.stalled, l.paused = nil, false
		l.process.Pause(false)
	}
}

// before is called ahead of each change to the disk.
func (l *life) before(op memdisk.Op) error {
	// These are made under mutexes, and time stands still while a goroutine waits for one.
	if strings.Contains(op.Path, "/state") || strings.HasSuffix(op.Path, "/ballast") {
		return nil
	}
	var chore string
	if op.Kind != memdisk.Write && (op.Kind != memdisk.Sync || !strings.HasSuffix(op.Path, ".log")) {
		chore = choreOfCaller()
	}
	l.mu.Lock()
	if l.life == l && chore != "" {
		if l.Counts["file operations of "+chore]++; chore == l.trap {
			if l.fuse--; l.fuse < 0 {
				l.trap = ""
				l.count("power cuts during " + chore)
				l.cutPower()
			}
		}
	}
	stalled, delay := l.stalled, time.Duration(0)
	if op.Kind == memdisk.Sync && l.life == l {
		delay = time.Duration(l.jitter.below(int(l.syncTime)))
	}
	if l.flipped && strings.Contains(op.Path, "/index") { // a reader rebuilds it, perhaps within a transaction
		stalled, delay = nil, 0
	}
	l.mu.Unlock()
	if stalled != nil {
		<-stalled
	}
	time.Sleep(delay)
	return nil
}

// Rare work on a copy's files.
const (
	truncation   = "a truncation"
	receiving    = "receiving files"
	installing   = "installing files"
	rewinding    = "a rewind"
	settingAside = "setting data aside"
)

// chores tells them by the functions that do them, so that the product needs no hooks.
var chores = map[string]string{
	"commitlog.(*Log).Truncate": truncation, "store.(*Store).Receive": receiving, "store.(*Store).Install": installing,
	"store.(*Store).finishReplacing": installing, "store.(*Store).Rewind": rewinding, "store.SetAside": settingAside,
}

// choreOfCaller returns the outermost chore on the stack, or "".
func choreOfCaller() (chore string) {
	var stack [16]uintptr
	for _, pc := range stack[:runtime.Callers(5, stack[:])] {
		name := runtime.FuncForPC(pc - 1).Name()
		if found := chores[name[strings.LastIndexByte(name, '/')+1:]]; found != "" {
			chore = found
		}
	}
	return chore
}

func (l *life) Now() time.Time { return l.now() }

func (l *life) AfterFunc(d time.Duration, f func()) clock.Timer {
	return time.AfterFunc(d, func() {
		l.mu.Lock()
		stalled, paused := l.stalled, l.paused
		if l.mu.Unlock(); paused {
			<-stalled
		}
		f()
	})
}

// milestones are rare branches, by the start of what a node logs on taking them.
var milestones = map[string]string{
	"leading":                        "elections won",
	"handing over":                   "hand-overs",
	"giving up this copy's vote":     "stale disks found",
	"this copy is damaged, and is":   "damaged copies replaced",
	"this copy is behind what its":   "file copies",
	"removing a copy":                "members removed",
	"changing a copy's vote":         "votes given or taken",
	"this copy had messages that":    "abandoned messages saved",
	"another copy has been promoted": "copies realigned",
}

func (*life) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }
func (l *life) WithAttrs([]slog.Attr) slog.Handler             { return l }
func (l *life) WithGroup(string) slog.Handler                  { return l }

func (l *life) Handle(_ context.Context, r slog.Record) error {
	text := r.Message
	r.Attrs(func(a slog.Attr) bool {
		text += " " + a.String()
		return true
	})
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.life == l {
		l.log("%v: %s", l.machine, text)
		for start, name := range milestones {
			if strings.HasPrefix(text, start) {
				l.Counts[name]++
			}
		}
	}
	return nil
}
