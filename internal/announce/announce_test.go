package announce_test

import (
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/apogee/apogee/internal/announce"
	"github.com/apogee/apogee/internal/namesrv"
	"github.com/apogee/apogee/internal/wire"
)

func TestEveryNameServerFollowsTheBroker(t *testing.T) {
	n := &network{t: t}
	servers := []nameServer{n.nameServer("one"), n.nameServer("two")}
	b := n.broker("x", announce.Role{}, "one", "two")
	want := func(route string, topics ...string) {
		t.Helper()
		b.flush()
		for _, s := range servers {
			if s.want("T", route); !slices.Equal(s.Topics("east"), topics) {
				t.Errorf("the topics are %v, want %v", s.Topics("east"), topics)
			}
		}
	}
	want("")
	b.SetRole(role(0, 1))
	want("0:x:1", "T")
	ordered := namesrv.Queues{Read: 3, Write: 2, Perm: 6, SysFlag: 1, Order: true}
	b.PutTopic("U", ordered)
	want("0:x:1", "T", "U")
	if route, _ := servers[0].Route("U", namesrv.LendRetry); route[0].Queues != ordered {
		t.Errorf("U arrived as %+v", route[0].Queues)
	}
	b.RemoveTopic("U")
	b.SetRole(role(2, 2))
	want("2:x:1", "T")
	b.SetRole(announce.Role{Listed: true, ID: 2, Term: 2, Relays: true})
	want("0:x:1", "T")
	b.ReplaceTopics(map[string]namesrv.Queues{"V": four})
	want("", "V")
	b.SetRole(announce.Role{})
	b.PutTopic("T", four)
	want("")
	b.SetRole(role(0, 3))
	want("0:x:1", "T", "V")

	servers[0].DeleteTopic("T", namesrv.AnyCluster)
	servers[0].await("T", "0:x:1")
	b.SetServers([]string{"two", "two"})
	servers[0].await("T", "")
	servers[1].want("T", "0:x:1")
	b.Close()
	b.SetServers([]string{"one"})
	want("")
}

func TestNameServersComeBack(t *testing.T) {
	n := &network{t: t}
	one, two := n.nameServer("one"), n.nameServer("two")
	b := n.broker("x", role(0, 1), "one", "two").flush()
	one.stop()
	one = n.nameServer("one")
	one.await("T", "0:x:1")

	one.stop()
	two.stop()
	b.RemoveTopic("T")
	b.PutTopic("U", four)
	b.SetRole(role(1, 2))
	b.flush()
	dials := n.dials.Load()
	await(t, "several attempts", func() bool { return n.dials.Load() > dials+4 })
	for _, s := range []nameServer{n.nameServer("one"), n.nameServer("two")} {
		s.await("U", "1:x:1")
		s.want("T", "")
	}
}

func TestDeposedLeaderArrivesLate(t *testing.T) {
	n := &network{t: t}
	s := n.nameServer("one")
	old := n.broker("x", role(0, 1), "one").flush()
	n.broker("y", role(0, 2), "one").flush()
	old.PutTopic("Stale", four)
	old.flush()
	s.want("T", "0:y:1")
	s.want("Stale", "")
	old.wantLogged("elected later", 1)
	old.SetRole(role(1, 2))
	old.flush()
	s.want("T", "0:y:1 1:x:1")
}

func TestRouteHasNoGapWhileRolesChange(t *testing.T) {
	n := &network{t: t}
	s := n.nameServer("one")
	b := n.broker("x", role(0, 1), "one").flush()
	var changing sync.WaitGroup
	done := make(chan struct{})
	changing.Go(func() {
		defer close(done)
		for term := range uint64(200) {
			b.SetRole(announce.Role{Listed: true, ID: int64(term % 2), Term: term + 2, Relays: true})
			b.Flush(t.Context())
		}
	})
	defer changing.Wait()
	for !t.Failed() {
		select {
		case <-done:
			return
		default:
			s.want("T", "0:x:1")
		}
	}
}

func TestChangesCostInProportion(t *testing.T) {
	n := &network{t: t}
	s := n.nameServer("one")
	b := n.broker("x", role(0, 1), "one").flush()
	const topics = 50_000
	for i := range topics {
		if b.PutTopic(fmt.Sprint("topic-", i), four); i%100 == 0 {
			b.flush()
		}
	}
	b.flush()
	if got, each := len(s.Topics("east")), n.written.Load()/topics; got != topics+1 || each > 1000 {
		t.Errorf("%d topics arrived, at %d bytes each", got, each)
	}
	n.written.Store(0)
	b.SetRole(role(1, 2))
	if b.flush(); n.written.Load() > 5000 {
		t.Errorf("a new role took %d bytes", n.written.Load())
	}
}

func TestLargeTableArrivesWholeWhileItChanges(t *testing.T) {
	n := &network{t: t}
	s := n.nameServer("one")
	topics := map[string]namesrv.Queues{}
	for i := range 200_000 {
		topics[fmt.Sprint("topic-", i)] = four
	}
	b := n.broker("x", role(0, 1))
	b.ReplaceTopics(topics)
	b.SetServers([]string{"one"})
	await(t, "part of the table", func() bool { return n.writes.Load() > 2 })
	for i := range 1000 {
		b.RemoveTopic(fmt.Sprint("topic-", i))
		b.PutTopic(fmt.Sprint("new-", i), four)
	}
	listed := 0
	await(t, "routes", func() bool { listed = len(s.Topics("east")); return listed > 0 })
	if listed < 199_000 || n.written.Load() < wire.MaxFrameBytes {
		t.Errorf("routes began with %d topics, after %d bytes", listed, n.written.Load())
	}
	b.flush()
	if got := s.Topics("east"); len(got) != len(topics) || slices.Contains(got, "topic-999") || !slices.Contains(got, "new-999") {
		t.Errorf("%d topics arrived, want %d with the changes", len(got), len(topics))
	}
}

func TestHungNameServerDelaysNoOther(t *testing.T) {
	n := &network{t: t}
	n.listen("hung")
	s := n.nameServer("one")
	b := n.broker("x", role(0, 1), "hung", "one")
	s.await("T", "0:x:1")
	b.PutTopic("U", four)
	s.await("U", "0:x:1")
	b.Close()
	s.want("T", "")
	b.wantLogged("cannot reach", 0) // so its first call was still waiting
}
