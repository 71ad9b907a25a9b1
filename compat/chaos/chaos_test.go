//go:build unix

package chaos

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apogee/apogee/compat/internal/harness"
)

// Every longEvery rounds, a fault lasts until name servers have dropped its victim.
const (
	longEvery = 10
	longFault = 17 * time.Second
)

// A scene is a cluster in which one node, a leader, is to suffer.
type scene struct {
	*network
	victim *harness.Node
	others []*harness.Node
}

type fault struct {
	name string
	// deposes says that the others must elect a leader while the fault lasts.
	deposes bool
	strike  func(s scene)
	// mend is what it takes besides healing the network and starting the dead.
	mend func(victim *harness.Node)
}

var faults = []fault{
	{"kill", true, func(s scene) { s.kill(s.victim) }, nil},
	{"kill and wipe", true, func(s scene) { s.kill(s.victim) }, (*harness.Node).Wipe},
	{"kill every node", false, func(s scene) { s.kill(append(s.others, s.victim)...) }, nil},
	{"pause", true, func(s scene) { s.victim.Pause() }, (*harness.Node).Resume},
	{"isolate", true, func(s scene) { s.withOthers(s.sever); s.sever(s.victim.Host, clients) }, nil},
	{"cut from peers but not clients", true, func(s scene) { s.withOthers(s.sever) }, nil},
	{"cut the way out", true, func(s scene) { s.withOthers(s.cut) }, nil},
	{"cut the way in", true, func(s scene) { s.withOthers(func(victim, other string) { s.cut(other, victim) }) }, nil},
	{"cut from one peer", false, func(s scene) { s.sever(s.victim.Host, s.others[0].Host) }, nil},
}

func (s scene) withOthers(cut func(victim, other string)) {
	for _, other := range s.others {
		cut(s.victim.Host, other.Host)
	}
}

func (s scene) kill(nodes ...*harness.Node) {
	for _, node := range nodes {
		s.unplug(node)
		node.Kill()
	}
}

func TestChaos(t *testing.T) {
	t.Parallel()
	seed := cmp.Or(*seed, rand.Uint64())
	t.Logf("repeat these faults with -seed %d", seed)
	random := rand.New(rand.NewPCG(seed, 0))

	network, c := newNetwork(t), harness.NewCluster(t)
	for _, node := range c.NewNodes(3) {
		network.add(node)
	}
	c.MutualBackup(c.Nodes)
	c.AwaitSettled(3, 3)
	l := startLoad(t, c, plan{clients: allClients, keys: allKinds, pause: 40 * time.Millisecond, timeout: stockTimeout})

	maxLinger := 1500 * time.Millisecond
	if *rounds > 0 {
		maxLinger = 6 * time.Second // past a follower's patience, and its time as a stand-in
	}
	var deck []int // so that every kind comes up equally often
	for round := 1; round <= cmp.Or(*rounds, len(faults)); round++ {
		if len(deck) == 0 {
			// Consumers that were stalled from one fault to the next would have little to get wrong.
			if round > 1 && !l.drain() {
				t.Errorf("consumers have not caught up %v after round %d", catchUp, round-1)
				break
			}
			deck = random.Perm(len(faults))
		}
		f, group, linger := faults[deck[0]], random.IntN(3), time.Duration(random.Int64N(int64(maxLinger)))
		if deck = deck[1:]; round%longEvery == 0 {
			linger += longFault
		}
		s := scene{network: network, victim: c.NodeOf(awaitWhole(t, c)[group].Leader())}
		s.others = slices.DeleteFunc(slices.Clone(c.Nodes), func(n *harness.Node) bool { return n == s.victim })
		t.Logf("%s round %d: %s: %s", time.Now().Format("15:04:05.000"), round, f.name, s.victim)
		s.suffer(f, linger)
	}
	awaitWhole(t, c)
	l.awaitMore("acked", 5)
	l.finish()
	t.Logf("%d changes of leader", elections(c.Nodes)-3)

	// Followers pass reads on, so each node has to lead for its own copies to be read.
	for i, node := range c.Nodes {
		for _, g := range awaitWhole(t, c) {
			c.Run("cluster", "transfer", node.Namesrv(), "--broker-name", g.Name)
		}
		if h := l.judge(); i == 0 {
			t.Log(h.figures())
		}
		t.Logf("%s checked the copies on %s", time.Now().Format("15:04:05.000"), node)
		if t.Failed() {
			return
		}
	}
}

func (s scene) suffer(f fault, linger time.Duration) {
	before := elections(s.others)
	f.strike(s)
	if f.deposes {
		awaitElection(s.t, s.others, before)
	}
	time.Sleep(linger) // how long the fault goes on is part of the fault
	if s.heal(); f.mend != nil {
		f.mend(s.victim)
	}
	for _, node := range append(s.others, s.victim) {
		if !node.Running() {
			node.Start()
			s.plug(node)
		}
	}
}

func awaitElection(t *testing.T, among []*harness.Node, before int) {
	t.Helper()
	harness.Await(t, harness.Patience, func() error {
		if elections(among) == before {
			return errors.New("no other node has become a leader")
		}
		return nil
	})
}

func elections(nodes []*harness.Node) (count int) {
	for _, node := range nodes {
		count += strings.Count(node.Log(), " msg=leading ")
	}
	return count
}

// awaitWhole waits until every copy votes and has caught up. It does not wait for leaders to go
// home, so the next fault may strike during that.
func awaitWhole(t *testing.T, c *harness.Cluster) (groups []harness.Group) {
	t.Helper()
	harness.Await(t, harness.Patience, func() (err error) {
		if groups, err = c.Status(); err != nil {
			return err
		}
		whole := 0
		for _, g := range groups {
			if len(g.Copies) == 3 && g.Leader().Node != "" && !slices.ContainsFunc(g.Copies, func(c harness.Copy) bool {
				return c.State != "ok" || c.Role != "leader" && c.Role != "follower"
			}) {
				whole++
			}
		}
		if whole < 3 {
			return fmt.Errorf("the cluster has not recovered: %+v", groups)
		}
		return nil
	})
	return groups
}
