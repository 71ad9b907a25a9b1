package sim

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/apogee/apogee/internal/cluster/control"
	"github.com/apogee/apogee/internal/remote"
	"github.com/apogee/apogee/internal/server"
	"github.com/apogee/apogee/internal/sim/memnet"
)

// A shape is a deployment.
type shape string

const (
	threeVoters  shape = "3 voters"
	fiveVoters   shape = "5 voters"
	mutualBackup shape = "mutual backup"
	syncMaster   shape = "sync master"
	asyncMaster  shape = "async master"
)

const (
	pollInterval = 100 * time.Millisecond
	hangLimit    = 2 * time.Minute // of real time
)

var outsideIP = netip.MustParseAddr("10.0.0.100")

// A fleet is a run of a cluster. The director, which makes the faults, and each client is an
// actor: a goroutine that holds mu except while it waits.
type fleet struct {
	referee
	mu     sync.Mutex
	actors sync.WaitGroup
	ctx    context.Context // ends with the run
	end    context.CancelFunc
	began  time.Time
	skew   atomic.Int64 // of the brokers' clocks

	shape       shape
	network     *memnet.Network
	latency     time.Duration
	outside     *memnet.Process // where clients and the operator are
	operator    control.Operator
	nameServers []*machine
	brokers     []*machine // with mutual backup, the same
	groups      []*brokerGroup
	sdk         *sdk // nil if no client speaks gRPC

	faultless  bool // the whole run
	strict     bool // no request may fail
	mastersUse bool // clients talk to broker id 0 alone, as stock ones do
	held       bool // clients start no operation
	busy       int  // clients that are in one
	flipped    bool // a copy may have damage that nobody has met yet
	promotions int  // by force
}

// RunCluster runs one seed, with Steps faults. Like Run, it is not for parallel tests.
func RunCluster(t *testing.T, o Options) (result Result) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	defer time.AfterFunc(hangLimit, func() {
		debug.SetTraceback("all")
		panic(fmt.Sprintf("seed %d hangs: a goroutine spins, or waits for a mutex that is held across a file operation", o.Seed))
	}).Stop()
	synctest.Test(t, func(t *testing.T) {
		f := &fleet{referee: newReferee(t, o), network: memnet.New(), began: time.Now()}
		f.ctx, f.end = context.WithCancel(context.Background())
		f.outside = f.network.Process(outsideIP)
		f.operator.Pool = remote.NewPool(f.outside.Dial)
		f.act(func() {
			f.direct()
			f.end()
		})
		f.actors.Wait()
		f.windUp()
		result = f.Result
	})
	return result
}

func (f *fleet) direct() {
	f.build()
	f.startAll()
	f.await(catchUpLimit, "the first start", f.healthy)
	f.startTraffic()
	switch n := f.below(16); {
	case n == 0:
		f.count("runs with no fault")
		f.strict, f.faultless = true, true
		f.sleep(8 * time.Second)
	case n == 1 && f.hasVoters():
		f.rollingRestart()
	default:
		for step := range f.options.Steps {
			f.dice = newDice(f.options.Seed, uint64(1+step)) // the same fault, however the last one went
			f.idle(time.Second)
			f.mishap()
		}
	}
	f.settle()
	f.audit()
}

func (f *fleet) build() {
	f.shape = cmp.Or(f.options.shape, pick(f, threeVoters, threeVoters, threeVoters, threeVoters, fiveVoters, mutualBackup, syncMaster, asyncMaster))
	f.latency = pick(f, 0, 0, time.Millisecond, 8*time.Millisecond)
	f.network.Delay(f.latency)
	f.count("runs of " + string(f.shape))
	f.groups = []*brokerGroup{{name: "broker-a", port: 10911}}
	copies := 3
	switch f.shape {
	case mutualBackup:
		f.groups = append(f.groups, &brokerGroup{name: "broker-b", port: 10921}, &brokerGroup{name: "broker-c", port: 10931})
	case fiveVoters:
		copies = 5
	case syncMaster, asyncMaster:
		copies = pick(f, 2, 3)
	}
	var peers []string
	for i := range copies {
		f.brokers = append(f.brokers, f.newMachine(1+i, server.Broker))
		peers = append(peers, f.brokers[i].ip.String())
	}
	if f.nameServers = f.brokers; f.shape != mutualBackup {
		f.nameServers = []*machine{f.newMachine(11, server.NameServer), f.newMachine(12, server.NameServer)}
	}
	for _, m := range f.nameServers {
		f.operator.NameServers = append(f.operator.NameServers, m.at(m.config.NamesrvPort))
	}
	for i, m := range f.brokers {
		c := &m.config
		switch c.NameServers = f.operator.NameServers; {
		case f.shape == mutualBackup:
			c.Role, c.Peers, c.NameServers = server.Serve, peers, nil
		case f.hasVoters():
			c.Peers = peers
		case i > 0:
			c.BrokerRole, c.BrokerID = server.Slave, int64(i)
		case f.shape == syncMaster:
			c.BrokerRole = server.SyncMaster
		}
	}
}

func (f *fleet) hasVoters() bool { return f.shape != syncMaster && f.shape != asyncMaster }

func (f *fleet) machines() []*machine {
	if f.shape == mutualBackup {
		return f.brokers
	}
	return append(f.brokers[:len(f.brokers):len(f.brokers)], f.nameServers...)
}

func (f *fleet) windUp() {
	f.mu.Lock()
	f.outside.Kill()
	for _, m := range f.machines() {
		m.kill()
	}
	f.mu.Unlock()
	f.sdk.hangUp()
	f.operator.Pool.Close()
	time.Sleep(time.Minute) // for the dead to end their goroutines
}

// over unwinds an actor once the run has ended.
type over struct{}

func (f *fleet) act(script func()) {
	f.actors.Go(func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		defer func() {
			switch cause := recover().(type) {
			case nil, over:
			case violation:
				f.fail(cause.error)
			default:
				panic(cause)
			}
		}()
		script()
	})
}

func (f *fleet) fail(err error) {
	if f.ctx.Err() == nil {
		f.Err = fmt.Errorf("seed %d (%s): %w", f.options.Seed, f.shape, err)
		f.end()
	}
}

// wait lets others run meanwhile. All that blocks, and all calls of the product, go through it.
func (f *fleet) wait(blocking func()) {
	f.mu.Unlock()
	blocking()
	if f.mu.Lock(); f.ctx.Err() != nil {
		panic(over{})
	}
}

func (f *fleet) sleep(d time.Duration) { f.wait(func() { time.Sleep(d) }) }

// idle sleeps for up to d.
func (f *fleet) idle(d time.Duration) { f.sleep(time.Duration(f.random.Int64N(int64(d)))) }

// poll reports whether a condition has come to hold in time.
func (f *fleet) poll(limit time.Duration, done func() bool) bool {
	for deadline := time.Now().Add(limit); !done(); f.sleep(pollInterval) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

func (f *fleet) await(limit time.Duration, what string, done func() bool) {
	if !f.poll(limit, done) {
		f.require(false, ErrProgress, "%s took more than %v; the status is %+v", what, limit, f.status())
	}
}

func (f *fleet) now() time.Time { return time.Now().Add(time.Duration(f.skew.Load())) }

func (f *fleet) log(format string, args ...any) {
	if f.ctx.Err() == nil {
		f.note("%8.3f %s", time.Since(f.began).Seconds(), fmt.Sprintf(format, args...))
	}
}

func (f *fleet) count(event string) {
	f.Counts[event]++
	f.log("== %s", event)
}
