package server_test

import (
	"io"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/apogee/apogee/internal/server"
	"github.com/apogee/apogee/internal/wire"
)

func TestACutOffNameServerSendsItsClientsElsewhere(t *testing.T) {
	inWorld(t, func(w *world) {
		nodes := w.mutualBackup()
		cutOff, sound := w.dial(nodes[0].at(9876)), w.dial(nodes[1].at(9876))
		nodes[0].isolate()
		w.within(20*time.Second, "forgetting the masters", func() bool {
			return nodes[0].routeOf("TBW102") == "broker-a:8@ broker-b:8@ broker-c:8@"
		})
		for range 2 { // a round of questions is still answered
			cutOff.Call(wire.GetRoute, fields{"topic": "TBW102"}, nil).OK()
			sound.Call(wire.GetRoute, fields{"topic": "TBW102"}, nil).OK()
		}
		cutOff.AwaitClose()
		time.Sleep(5 * time.Second)
		sound.Call(wire.GetRoute, fields{"topic": "TBW102"}, nil).OK()
	})
}

// A client that is left with no answer waits 30 s before it pulls that queue again.
func TestAStoppingCopyAnswersThePullsThatItPassedOn(t *testing.T) {
	inWorld(t, func(w *world) {
		group := w.voters(3)
		c := group[1].dial()
		c.createTopic("orders", 1)
		time.Sleep(time.Minute) // after which a follower is in no route as a master, and stops at once
		c.settle()
		waiting := c.Send(wire.PullMessage, with(pullFields("readers", "orders", 0, 0), fields{"sysFlag": mayWait}), nil)
		time.Sleep(time.Second)
		group[1].stop()
		c.Await(waiting).Want(wire.PullNotFound)
	})
}

func TestAnOldElectionDoesNotUseUpPatience(t *testing.T) {
	inWorld(t, func(w *world) {
		group := w.voters(3)
		clients := map[*machine]*client{group[1]: group[1].dial(), group[2]: group[2].dial()}
		for _, c := range clients {
			c.createTopic("orders", 1)
		}
		group[0].kill()
		leader := w.leader(group[1:]...)
		time.Sleep(10 * time.Second)
		leader.isolate()
		time.Sleep(600 * time.Millisecond) // past its lease
		began := time.Now()
		clients[leader].send("orders", 0, "late").Want(wire.ServiceNotAvailable)
		if took := time.Since(began); took < time.Second {
			w.t.Errorf("a send waited only %s for the next leader", took)
		}
	})
}

// A slowOpening makes each store take longer to open than a name server takes to warm up.
type slowOpening struct{ vfs.FS }

func (d slowOpening) Lock(name string) (io.Closer, error) {
	time.Sleep(2 * time.Second)
	return d.FS.Lock(name)
}

func TestASlowStartLeavesTheWarmUpWhole(t *testing.T) {
	inWorld(t, func(w *world) {
		m := w.mutualBackup()[0]
		m.kill()
		m.process = w.network.Process(m.ip)
		m.config.FS, m.config.Listen, m.config.Dial = slowOpening{m.disk}, m.process.Listen, m.process.Dial
		var err error
		m.Server, err = server.Start(m.config)
		w.must(err)
		var route wire.Route
		w.dial(m.at(9876)).Call(wire.GetRoute, fields{"topic": "TBW102"}, nil).OK().JSON(&route)
		want(w.t, "the number of groups in the first route", len(route.Brokers), 3)
		for _, b := range route.Brokers {
			want(w.t, b.Name+" has a master", b.Addresses[0] != "", true)
		}
	})
}

func TestNoKeyMovesWhileAGroupHasYetToStart(t *testing.T) {
	inWorld(t, func(w *world) {
		nodes := w.mutualBackup()
		for _, port := range []int{10911, 10921, 10931} {
			c := w.dial(nodes[0].at(port))
			c.Call(wire.UpdateTopic, with(topicFields("orders", 2), fields{"order": true}), nil).OK()
			c.pad("orders", 40) // so that each disk knows the topic to be committed
		}
		for _, m := range nodes {
			m.kill()
		}
		w.must(nodes[0].disk.RemoveAll("data/groups/broker-c"))
		c := w.dial(nodes[0].start().at(9876))
		c.Call(wire.GetRoute, fields{"topic": "TBW102"}, nil).OK()
		c.Call(wire.GetRoute, fields{"topic": "orders"}, nil).Want(wire.ServiceNotAvailable, "broker-c")

		nodes[1].start()
		nodes[2].start()
		w.ready(nodes...)
		var route wire.Route
		w.dial(nodes[0].at(9876)).Call(wire.GetRoute, fields{"topic": "orders"}, nil).OK().JSON(&route)
		want(w.t, "the order", route.OrderConf, "broker-a:2;broker-b:2;broker-c:2")
	})
}

// The Go client takes any answer without a list for a group that has no members, and gives up its queues on every broker.
func TestACopyThatCannotServeGivesTheGoClientNoListOfMembers(t *testing.T) {
	inWorld(t, func(w *world) {
		w.nameServer()
		empty := w.broker("broker-a", server.Slave, 1).start()
		java, golang := empty.dial(), empty.dial()
		java.Call(wire.GetConsumerList, fields{"consumerGroup": "billing"}, nil).Want(wire.ServiceNotAvailable)
		golang.Header.Language = wire.Go
		golang.Send(wire.GetConsumerList, fields{"consumerGroup": "billing"}, nil)
		golang.AwaitClose()
		want(w.t, "answers", len(golang.Unclaimed()), 0)
	})
}
