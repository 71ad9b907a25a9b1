package server_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/apogee/apogee/internal/door/grpc/pb"
	"github.com/apogee/apogee/internal/server"
)

func TestAFollowerServesAnSDKThroughAFailover(t *testing.T) {
	inWorld(t, func(w *world) {
		group := w.voters(3)
		s := group[2].sdk()
		route, producer := s.route(), s.produce(named("orders"))
		s.send("a b c")
		s.send("open", transactional)
		got := s.expect("a b c")
		s.ack(got[0])
		s.change(got[1], time.Hour)

		arrived := make(chan []*pb.Message, 1)
		go func() { _, messages, _ := s.poll(waiting(20 * time.Second)); arrived <- messages }()
		time.Sleep(time.Second)
		group[0].kill()
		s.send("d")
		waited := <-arrived
		want(w.t, "what the waiting receive got", strings.Join(words(waited), " "), "d")
		s.ack(waited...)
		want(w.t, "whether the route is as it was", proto.Equal(s.route(), route), true)

		check := producer.next(2 * time.Minute).GetRecoverOrphanedTransactionCommand()
		s.wantCode(s.end(check.GetTransactionId(), pb.TransactionResolution_COMMIT), pb.Code_OK)
		time.Sleep(invisible)
		s.expect("c#2 open")
		s.ack(got[1])

		group[1].kill()
		time.Sleep(5 * time.Second)
		s.wantCode(s.submit(s.message("e")).GetStatus(), pb.Code_INTERNAL_SERVER_ERROR, "no master")
	})
}

func TestACutOffLeaderAnswersForNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		group := w.voters(3)
		stale, s := group[0].sdk(), group[1].sdk()
		s.send("a")
		got := stale.expect("a")
		s.send("b")
		group[0].isolate()
		stale.wantCode(stale.tryAck(got...).GetStatus(), pb.Code_INTERNAL_SERVER_ERROR)
		time.Sleep(invisible)
		_, messages, _ := stale.poll()
		want(w.t, "what it hands out", len(messages), 0)
		s.ack(s.expect("a#2 b")...)
		w.network.Heal()
		time.Sleep(time.Minute)
		stale.expect("")
	})
}

func TestOneAddressReachesEveryBrokerGroup(t *testing.T) {
	for name, build := range map[string]func(w *world) []*machine{
		"mutual backup": (*world).mutualBackup,
		"masters": func(w *world) (masters []*machine) {
			w.nameServer()
			for _, name := range []string{"broker-a", "broker-b", "broker-c"} {
				masters = append(masters, w.broker(name, server.AsyncMaster, 0).start())
			}
			w.ready(masters...)
			return masters
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				nodes := build(w)
				producer, consumer := nodes[0].sdk(), nodes[1].sdk()
				var sent []string
				for i := range 60 {
					sent = append(sent, fmt.Sprint(100+i))
				}
				producer.send(strings.Join(sent, " "))
				hosts := map[string]bool{}
				var got []*pb.Message
				for len(got) < len(sent) {
					for _, m := range consumer.receive(atMost(7), waiting(time.Second)) {
						got, hosts[m.GetSystemProperties().GetStoreHost()] = append(got, m), true
					}
				}
				want(w.t, "what came", fmt.Sprint(slices.Sorted(slices.Values(words(got)))), fmt.Sprint(sent))
				want(w.t, "how many groups it came from", len(hosts), 3)
				nodes[2].sdk().ack(got...)
				for range 10 {
					time.AfterFunc(time.Second, func() { producer.send("x") })
					want(w.t, "the wait", took(func() { consumer.ack(consumer.expect("x", waiting(20*time.Second))...) }), time.Second)
				}
				producer.wantCode(consumer.recall(producer.send("y", dueIn(time.Second)).GetRecallHandle()).GetStatus(), pb.Code_OK)
				time.Sleep(invisible)
				consumer.expect("")
			})
		})
	}
}

func TestOrderSurvivesFailoversUnderMutualBackup(t *testing.T) {
	inWorld(t, func(w *world) {
		nodes, random, q := w.mutualBackup(), rand.New(rand.NewPCG(1, 0)), newSequence(w.t)
		s := nodes[0].sdk()
		s.subscribe(pb.ClientType_SIMPLE_CONSUMER, "*")
		for step := range 300 {
			time.Sleep(100 * time.Millisecond)
			if q.send(s, fmt.Sprint("key", random.IntN(12))); step%3 == 0 {
				q.work(s, random)
			}
			if victim := nodes[1+step/100%2]; step%100 == 20 {
				victim.kill()
			} else if step%100 == 60 {
				w.ready(victim.start())
			}
		}
		q.finish(s, random)
	})
}

// twoMasters are broker groups of one copy each.
func (w *world) twoMasters() (a, b *machine) {
	w.nameServer()
	a, b = w.broker("broker-a", server.AsyncMaster, 0).start(), w.broker("broker-b", server.AsyncMaster, 0).start()
	w.ready(a, b)
	return a, b
}

func TestAConsumerIsFIFOIfAnyBrokerGroupSaysSo(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.twoMasters()
		b.dial().createTyped("orders", 2, "FIFO")
		time.Sleep(time.Second)
		for range 5 {
			want(w.t, "whether it is FIFO", a.sdk().subscribe(pb.ClientType_PUSH_CONSUMER, "*").settings.GetSubscription().GetFifo(), true)
		}
	})
}

func TestOrderedSendsGoOnWhileAGroupWithoutTheirTopicIsDown(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.twoMasters()
		a.dial().createTopic("orders", 2)
		s := a.sdk()
		s.send("x", inGroup("a"))
		b.kill()
		for range 5 {
			time.Sleep(5 * time.Second)
			s.send("x", inGroup("a"))
		}
		want(w.t, "what was stored", a.dial().end("orders", 1), 6)
	})
}

// Producers that start together meet a topic in this state too, for as long as a sync takes.
func TestNoKeyIsPlacedWhileATopicIsHalfCreated(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.twoMasters()
		s := a.sdk()
		s.on("other").send("x")
		b.kill()
		s.wantCode(s.submit(s.message("x", inGroup("d"))).GetStatus(), pb.Code_INTERNAL_SERVER_ERROR)
		w.ready(b.start())
		b.sdk().send("x", inGroup("d")) // the fifth of eight queues, or the first of four
		want(w.t, "what went to the first group", a.dial().end("orders", 0), 0)
	})
}

func TestAReceiveThatItsRepeatOvertookFreesNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		group := w.voters(3)
		first, second := group[2].sdk(), group[0].sdk()
		second.id = first.id
		attempt := func(r *pb.ReceiveRequest) { r.AttemptId = new("attempt-1") }
		first.send("a")
		first.as("others").expect("a") // so that the follower has nothing else to ask

		w.network.Cut(group[2].ip, group[0].ip)
		late := make(chan []*pb.Message, 1)
		go func() { _, messages, _ := first.poll(pushed, attempt); late <- messages }()
		time.Sleep(200 * time.Millisecond)
		got := second.expect("a", pushed, attempt)
		w.network.Heal()
		want(w.t, "what the late receive got", strings.Join(words(<-late), " "), "")
		second.expect("")
		second.ack(got...)
	})
}

func TestKeysStayWithAGroupThatANodeHasNotSeenSinceItStarted(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.twoMasters()
		s := a.sdk()
		s.send("d1", inGroup("d")) // the fifth of eight queues, or the first of four
		b.kill()
		classic := a.restart()
		s.wantCode(s.submit(s.message("d2", inGroup("d"))).GetStatus(), pb.Code_INTERNAL_SERVER_ERROR, "broker-b may have keys of orders")
		s.send("unordered")
		classic.createTopic("orders", 4) // broker-b has gone for good
		s.send("d2", inGroup("d"))
	})
}
