package replica

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/apogee/apogee/internal/buffer"
	"github.com/apogee/apogee/internal/commitlog"
	"github.com/apogee/apogee/internal/disk"
)

// A group is replicas whose frames arrive at once, in a bubble.
type group struct {
	t      *testing.T
	mu     sync.Mutex
	byID   map[uint64]*member
	drops  func(*frame) bool
	frames int
}

// A member is also its replica's machine.
type member struct {
	*Replica
	group     *group
	fs        *vfs.MemFS
	log       *commitlog.Log
	proposals chan []byte
	leads     bool
	bytes     atomic.Int64 // applied
	cause     atomic.Pointer[error]
}

func (m *member) Lead(uint64)      { m.leads = true }
func (m *member) StepDown()        { m.leads = false }
func (m *member) Written()         {}
func (m *member) Stop(cause error) { m.cause.Store(&cause) }

func (m *member) Apply(c Committed) error {
	m.bytes.Add(int64(len(c.Data)))
	return nil
}

func (m *member) Proposal(bool) (*buffer.Buffer, error) {
	if m.leads && len(m.proposals) > 0 {
		return &buffer.Buffer{B: <-m.proposals}, nil
	}
	return nil, nil
}

func (g *group) Send(to uint64, b *buffer.Buffer) bool {
	f, err := decodeFrame(b)
	g.must(err)
	g.mu.Lock()
	defer g.mu.Unlock()
	const spinning = 50_000
	if g.frames++; g.frames == spinning {
		g.t.Error("the replicas send each other frames without end")
	}
	if m := g.byID[to]; m != nil && g.frames < spinning && (g.drops == nil || !g.drops(f)) {
		select {
		case m.inbox <- f:
		default:
		}
	}
	return g.byID[to] != nil
}

func (g *group) must(err error) {
	g.t.Helper()
	if err != nil {
		g.t.Fatal(err)
	}
}

func (g *group) drop(which func(*frame) bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.drops = which
}

func (g *group) start(fs *vfs.MemFS) *member {
	m := &member{group: g, fs: fs, proposals: make(chan []byte, 64)}
	var err error
	m.log, err = commitlog.Open(commitlog.Options{FS: fs, Dir: "log", SegmentBytes: 1 << 20})
	g.must(err)
	_, err = m.log.Recover(0)
	g.must(err)
	m.Replica, err = New(Options{Log: m.log, FS: fs, IdentityPath: "identity", HintPath: "applied", Machine: m, Network: g})
	g.must(err)
	g.mu.Lock()
	g.byID[m.id] = m
	g.mu.Unlock()
	m.Start()
	g.must(m.Permit(context.Background()))
	return m
}

func (m *member) synced() *vfs.MemFS { return m.fs.CrashClone(vfs.CrashCloneCfg{}) }

func (m *member) stop() {
	m.group.mu.Lock()
	delete(m.group.byID, m.id)
	m.group.mu.Unlock()
	m.Close()
	m.group.must(m.log.Close())
}

func (m *member) propose(data []byte) {
	m.proposals <- data
	m.Wake()
	synctest.Wait()
}

func (m *member) admit(voter bool) *member {
	other := m.group.start(vfs.NewCrashableMem())
	m.group.must(m.Amend(context.Background(), func(r *Roster) error {
		r.Seat(Member{ID: other.id, Voter: voter})
		return nil
	}))
	return other
}

func (g *group) within(limit time.Duration, what string, done func() bool) {
	g.t.Helper()
	for deadline := time.Now().Add(limit); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			g.t.Fatalf("%s took more than %v", what, limit)
		}
	}
}

func inGroup(t *testing.T, story func(g *group, founder *member)) {
	synctest.Test(t, func(t *testing.T) {
		g := &group{t: t, byID: map[uint64]*member{}}
		defer func() {
			for _, m := range g.byID {
				m.stop()
			}
		}()
		founder := g.start(vfs.NewCrashableMem())
		g.must(founder.Found(t.Context(), Alone(founder.id)))
		g.within(time.Second, "founding", func() bool { return founder.Status().Leading })
		story(g, founder)
	})
}

func (m *member) isStale() bool {
	cause := m.cause.Load()
	return cause != nil && errors.Is(*cause, ErrStale)
}

func TestACopyCatchesUpAtItsRate(t *testing.T) {
	inGroup(t, func(g *group, leader *member) {
		const backlog = CatchUpRate
		for data := make([]byte, 512<<10); leader.bytes.Load() < backlog; {
			leader.propose(data)
		}
		time.Sleep(2 * tickInterval) // for the leader to count them as old
		learner := leader.admit(false)
		g.within(time.Second, "the first entries", func() bool { return learner.bytes.Load() > 0 })
		began := time.Now()
		leader.propose([]byte("new"))
		if leader.bytes.Load() == backlog {
			t.Error("a new entry waits for the copy that is behind")
		}
		g.within(1200*time.Millisecond, "catching up", func() bool { return learner.bytes.Load() >= backlog })
		// A window of entries is sent before any acknowledgement can be withheld.
		if took, least := time.Since(began), time.Second*(backlog-2*maxInflightBytes)/CatchUpRate; took < least {
			g.t.Errorf("a second's worth of entries took %v, want at least %v", took, least)
		}
	})
}

func TestFollowersKnowWhenTheirLeaderReturnsWithAnOlderDisk(t *testing.T) {
	inGroup(t, func(g *group, leader *member) {
		follower, other := leader.admit(true), leader.admit(true)
		older := leader.synced()
		leader.propose([]byte("committed"))
		time.Sleep(time.Second)
		leader.stop()
		other.stop()
		returned := g.start(older)
		g.within(5*time.Second, "finding out", func() bool { return returned.isStale() || follower.Status().Leading })
		if !returned.isStale() {
			g.t.Error("it voted")
		}
	})
}

func TestALeaderDoesNotSpinOnAFollowerThatHasLostEntries(t *testing.T) {
	inGroup(t, func(g *group, leader *member) {
		follower, _ := leader.admit(true), leader.admit(true)
		time.Sleep(time.Second)
		older := follower.synced()
		leader.propose([]byte("acknowledged"))
		follower.stop()
		time.Sleep(time.Second / 2) // so that the leader probes
		follower = g.start(older)
		leader.propose([]byte("next"))
		g.within(time.Second, "finding out", follower.isStale)
	})
}

// The leader is lost for good. Of the other two, the one with the longer log has to lead, and for
// that must know that the third has a vote.
func TestTheLongestLogLearnsWhoVotes(t *testing.T) {
	for name, fromPeer := range map[string]bool{"from its own disk": false, "from a peer": true} {
		t.Run(name, func(t *testing.T) {
			inGroup(t, func(g *group, leader *member) {
				longer, shorter := leader.admit(true), leader.admit(false)
				time.Sleep(time.Second)
				promotion := leader.Status().Last.Index + 1
				g.drop(func(f *frame) bool { // so that only one of them hears that it is committed
					if f.GetTo() == longer.id == fromPeer && f.GetCommit() >= promotion {
						f.Commit = new(promotion - 1)
					}
					return f.GetTo() == shorter.id && f.GetType() == raftpb.MsgApp && f.GetIndex() >= promotion
				})
				g.must(leader.Amend(g.t.Context(), func(r *Roster) error { r.Find(shorter.id).Voter = true; return nil }))
				leader.propose([]byte("on two"))
				time.Sleep(time.Second / 2)
				leader.stop()
				g.drop(nil)
				left := longer.synced()
				longer.stop()
				longer = g.start(left)
				g.within(10*time.Second, "an election", func() bool { return longer.Status().Leading })
			})
		})
	}
}

// The two that are left would be a majority, and neither has the last entry.
func TestARestartedFollowerStillKnowsAnOlderDisk(t *testing.T) {
	inGroup(t, func(g *group, leader *member) {
		behind, other := leader.admit(true), leader.admit(true)
		time.Sleep(time.Second)
		older := leader.synced()
		g.drop(func(f *frame) bool { return f.GetTo() == behind.id && f.GetType() == raftpb.MsgApp })
		leader.propose([]byte("committed"))
		time.Sleep(2 * hintInterval)
		for _, m := range []*member{leader, other, behind} {
			m.stop()
		}
		g.drop(nil)
		behind, returned := g.start(behind.fs), g.start(older)
		g.within(5*time.Second, "finding out", func() bool { return returned.isStale() || returned.Status().Leading || behind.Status().Leading })
		if !returned.isStale() {
			g.t.Error("they elected a leader that lacks a committed entry")
		}
	})
}

func TestTheLastSyncIsWitnessed(t *testing.T) {
	inGroup(t, func(g *group, leader *member) {
		leader.propose([]byte("acknowledged"))
		time.Sleep(2 * witnessDelay)
		leader.stop()
		place, err := leader.log.PlaceOf(leader.log.LastIndex())
		g.must(err)
		f, err := leader.fs.OpenReadWrite(leader.log.Path(place.Segment), vfs.WriteCategoryUnspecified)
		g.must(err)
		_, err = f.WriteAt([]byte("A"), int64(place.Offset))
		g.must(errors.Join(err, f.Close()))
		log, err := commitlog.Open(commitlog.Options{FS: leader.fs, Dir: "log"})
		g.must(err)
		torn, err := log.Recover(0)
		if _, damaged := errors.AsType[*disk.DamageError](errors.Join(err, log.Close())); !damaged {
			t.Errorf("recovery erased %+v and returned %v", torn, err)
		}
	})
}

// The heir may act on the offer at any time, and the voters do not wait for a lease to end then.
func TestALateHandOverMakesNoSecondLease(t *testing.T) {
	inGroup(t, func(g *group, leader *member) {
		heir, _ := leader.admit(true), leader.admit(true)
		time.Sleep(time.Second)
		offers := make(chan *frame, 100)
		g.drop(func(f *frame) bool {
			if f.GetType() == raftpb.MsgTimeoutNow {
				offers <- f
			}
			return f.GetType() == raftpb.MsgTimeoutNow
		})
		g.must(leader.Transfer(g.t.Context(), heir.id))
		g.within(3*time.Second, "serving again", func() bool { return g.leases() == 1 })
		g.drop(func(f *frame) bool { return f.GetTo() == leader.id || f.GetFrom() == leader.id })
		heir.inbox <- <-offers
		for range 2 * leaseTime / time.Millisecond {
			if time.Sleep(time.Millisecond); g.leases() > 1 {
				g.t.Fatal("two copies hold a lease")
			}
		}
	})
}

// The followers' ticks coincide here, so that about one election in fourteen is split.
func TestASplitVoteCostsNoSecondTimeout(t *testing.T) {
	for range 100 {
		inGroup(t, func(g *group, leader *member) {
			one, other := leader.admit(true), leader.admit(true)
			time.Sleep(time.Second)
			leader.stop()
			g.within((2*electionTicks+splitTicks+1)*tickInterval, "an election", func() bool { return one.Leased() || other.Leased() })
		})
	}
}

func (g *group) leases() (n int) {
	for _, m := range g.byID {
		if m.Leased() {
			n++
		}
	}
	return n
}
