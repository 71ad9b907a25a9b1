// Package sim runs the whole broker through faults that a seed chooses, and checks what clients
// see against a model. docs/simulator.md says what it covers.
//
// One goroutine drives a run. It does one thing (sends a request, lets one file operation go, fires
// one timer), and then waits until every other goroutine is blocked. Start reading at [sim.step].
//
// The files named cluster*.go run several nodes, with concurrent clients. Start those at [RunCluster].
package sim

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"testing"
	"testing/synctest"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/apogee/apogee/internal/remote"
	"github.com/apogee/apogee/internal/sim/memdisk"
)

// The ways in which a run can fail.
var (
	ErrLost     = errors.New("something promised is gone")
	ErrPhantom  = errors.New("something appeared that must not")
	ErrTwice    = errors.New("delivered twice")
	ErrEarly    = errors.New("delivered early")
	ErrOrder    = errors.New("out of order")
	ErrAnswer   = errors.New("wrong answer")
	ErrProgress = errors.New("no progress")
)

// Options describe a run.
type Options struct {
	Seed  uint64
	Steps int

	// For tests of clusters: unless unset, the one deployment and the one fault.
	shape  shape
	mishap func(*fleet)

	// Tests plant bugs with these. Wrap stands between the broker and its disk, and Tamper is
	// given the disk before each start.
	Wrap   func(vfs.FS) vfs.FS
	Tamper func(vfs.FS) error
	// For clusters, Dial stands between a node and the network, and Refill replaces a wiped disk.
	Dial   func(remote.Dialer) remote.Dialer
	Refill func(old *memdisk.Disk, others []*memdisk.Disk) *memdisk.Disk
}

// A Result is what happened in a run.
type Result struct {
	Trace  []string
	Counts map[string]int // of faults, outcomes and rare branches, by name
	Err    error
}

// A referee makes a run's choices, and judges what its clients are told.
type referee struct {
	Result
	t       *testing.T
	options Options
	model   *model
	dice
}

// dice make choices.
type dice struct{ random *rand.Rand }

func newDice(seed, stream uint64) dice { return dice{rand.New(rand.NewPCG(seed, stream))} }

func newReferee(t *testing.T, o Options) referee {
	return referee{Result{Counts: map[string]int{}}, t, o, newModel(), newDice(o.Seed, 0)}
}

// A sim is a run of one broker.
type sim struct {
	referee
	clock   *wallClock
	network *network
	node    *node
	client  *client
	lulls   map[activity]int // multiply the odds against faults

	calm     bool       // no faults for now
	flight   []*request // sent in this step
	disorder disorder   // of this step
	retries  []func()   // sends whose replies were lost

	popping   bool
	handles   []*delivery
	letters   [len(poppers)][]*letter
	leasesEnd int64 // no lease lasts longer
}

// disorder is what has happened that excuses a request.
type disorder struct {
	unanswered bool // a reply may have been lost
	unsynced   bool // what was only written may have been lost
	stalled    bool // for longer than a retry is recognised
}

type violation struct{ error }

// Run runs one seed. It sets GOMAXPROCS to 1 meanwhile, so do not call it from a parallel test.
func Run(t *testing.T, o Options) Result {
	return play(t, o, func(s *sim) {
		if !s.oneIn(3) { // groups that pop hold retention back, so some runs have none
			s.startPopping()
		}
		for range o.Steps {
			s.work()
		}
	})
}

// play starts a broker, follows a script, and checks that nothing is left undone.
func play(t *testing.T, o Options, script func(*sim)) (result Result) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	synctest.Test(t, func(t *testing.T) {
		s := &sim{referee: newReferee(t, o), network: newNetwork(), clock: newWallClock()}
		s.node = s.newNode()
		s.chooseLulls()
		s.Err = s.run(script)
		s.node.abandon()
		result = s.Result
	})
	return result
}

func (s *sim) run(script func(*sim)) (err error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case violation:
			err = fmt.Errorf("seed %d: %w", s.options.Seed, cause.error)
		default:
			panic(cause)
		}
	}()
	s.audit()
	script(s)
	s.finish()
	return nil
}

// step sends requests by calling act, runs the broker until they are answered or it has died, and
// gives each outcome to the model.
func (s *sim) step(act func()) {
	s.disorder = disorder{}
	act()
	s.runDisk(s.oneIn(2))
	client := s.client
	restarted := s.revive()
	s.judgeChecks(client)
	for _, r := range s.flight {
		s.judge(r)
	}
	if s.flight = nil; restarted || s.disorder.unanswered {
		s.audit()
	}
	for len(s.retries) > 0 {
		retry := s.retries[0]
		s.retries = s.retries[1:]
		s.step(retry)
	}
}

// require ends the run unless ok.
func (s *referee) require(ok bool, kind error, format string, args ...any) {
	if !ok {
		panic(violation{fmt.Errorf("%w: %s", kind, fmt.Sprintf(format, args...))})
	}
}

func (s *referee) note(format string, args ...any) {
	s.Trace = append(s.Trace, fmt.Sprintf(format, args...))
}

func (d dice) below(n int) int  { return d.random.IntN(n) }
func (d dice) oneIn(n int) bool { return d.below(n) == 0 }

func pick[T any](s interface{ below(int) int }, choices ...T) T {
	return choices[s.below(len(choices))]
}
