package server_test

import (
	"testing"
	"time"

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
