package server_test

import (
	"testing"
	"time"

	"github.com/apogee/apogee/internal/server"
	"github.com/apogee/apogee/internal/wire"
)

func TestExpandingAcrossGroupsKeepsOrder(t *testing.T) {
	inWorld(t, func(w *world) {
		t, names := w.t, w.nameServer()
		var masters []*machine
		for _, name := range []string{"broker-a", "broker-b", "broker-c"} {
			masters = append(masters, w.broker(name, server.AsyncMaster, 0).start())
		}
		w.ready(masters...)
		a, b, c := masters[0].dial(), masters[1].dial(), masters[2].dial()
		for _, group := range []*client{a, b, c} {
			group.Call(wire.UpdateGroup, nil, map[string]any{"groupName": "readers", "consumeMessageOrderly": true}).OK()
		}
		a.createTopic("orders", 2)
		a.send("orders", 1, "1").OK()
		a.commit("readers", "orders", 1, 0)
		expand := func(queues int, onto string) error {
			o := w.operator()
			o.Group = onto
			_, err := o.Expand(t.Context(), "orders", queues, false)
			return err
		}
		readable := func(c *client, queue int, bodies string) {
			t.Helper()
			for range 3 { // the first pull sets the questions going
				c.pull("orders", queue, 0, nil)
				time.Sleep(300 * time.Millisecond)
			}
			wantBodies(t, c.readAll("orders", queue), bodies)
		}

		w.refused(expand(3, "broker-b"), "such as 4")
		byHand := b.Call(wire.UpdateTopic, topicFields("orders", 2), nil)
		want(t, "mqadmin's answer", byHand.Remark, "group readers reads topic orders in order, and changing its queues on "+
			"broker-b alone would reorder its keys; use apogee topic expand orders --queues 4")
		w.must(expand(4, "broker-b"))
		w.refused(expand(8, "broker-a"), "sorts after it")
		w.must(expand(8, "broker-c"))
		want(t, "the route", names.routeOf("orders"), "broker-a:2@2 broker-b:2@3 broker-c:4@4")

		// A key goes from position 1 straight to 7, past its empty parent at 3.
		c.send("orders", 3, "2").OK()
		c.send("orders", 0, "other key").OK()
		readable(c, 3, "")
		readable(c, 0, "other key")
		wantBodies(t, recordsOf(t, c.pull("orders", 3, 0, fields{"consumerGroup": "unordered"}).OK()), "2")
		a.commit("readers", "orders", 1, 1)
		readable(c, 3, "2")

		a.send("orders", 1, "a late producer's 1").OK()
		c.send("orders", 3, "3").OK()
		readable(c, 3, "2")
		time.Sleep(70 * time.Second)
		a.send("orders", 1, "after the cut").OK()
		masters[2].kill()
		w.ready(masters[2].start())
		c = masters[2].dial()
		readable(c, 3, "")
		a.commit("readers", "orders", 1, 2)
		readable(c, 3, "2 3")
	})
}

// A Java consumer sends its heartbeat to every broker that creates topics, in its routes or not.
func TestASubscriptionDoesNotSpreadATopicToAnotherGroup(t *testing.T) {
	inWorld(t, func(w *world) {
		names := w.nameServer()
		a, b := w.broker("broker-a", server.AsyncMaster, 0).start(), w.broker("broker-b", server.AsyncMaster, 0).start()
		w.ready(a, b)
		a.dial().createTopic("orders", 2)
		b.dial().heartbeat("client", pushConsumer("readers", "orders", "*"), pushConsumer("early", "missing", "*"))
		time.Sleep(2 * time.Second)
		want(w.t, "the route", names.routeOf("orders"), "broker-a:2@2")
		want(w.t, "the route of a topic that no group had", names.routeOf("missing"), "broker-b:4@3")
	})
}

func TestExpandingLeavesOutQueuesThatProducersDoNotUse(t *testing.T) {
	inWorld(t, func(w *world) {
		w.nameServer()
		a, b := w.broker("broker-a", server.AsyncMaster, 0).start(), w.broker("broker-b", server.AsyncMaster, 0).start()
		w.ready(a, b)
		a.dial().Call(wire.UpdateTopic, with(topicFields("orders", 3), fields{"perm": 4}), nil).OK()
		b.dial().createTopic("orders", 2)
		e, err := w.operator().Expand(w.t.Context(), "orders", 4, false)
		w.must(err)
		want(w.t, "it keeps order", e.KeepsOrder, true)
		want(w.t, "the last group's queues", e.After[1].Queues, 4)
	})
}

func TestAGateTakesNoWordFromACopyWithNoLeader(t *testing.T) {
	inWorld(t, func(w *world) {
		t, group := w.t, w.voters(3)
		last := w.broker("broker-b", server.AsyncMaster, 0).start()
		w.ready(last)
		a, b := group[0].dial(), last.dial()
		b.Call(wire.UpdateGroup, nil, map[string]any{"groupName": "readers", "consumeMessageOrderly": true}).OK()
		a.createTopic("orders", 1)
		o := w.operator()
		o.Group = "broker-b"
		_, err := o.Expand(t.Context(), "orders", 2, false)
		w.must(err)
		readable := func() []wire.Record {
			for range 3 {
				b.pull("orders", 0, 0, nil)
				time.Sleep(300 * time.Millisecond)
			}
			return b.readAll("orders", 0)
		}
		b.send("orders", 0, "other key").OK()
		wantBodies(t, readable(), "other key") // so it knows broker-a's leader

		for _, m := range group[1:] {
			w.network.Cut(m.ip, group[0].ip)
			w.network.Cut(group[0].ip, m.ip)
		}
		time.Sleep(5 * time.Second)
		a = w.leader(group[1:]...).dial()
		a.send("orders", 0, "1").OK()
		b.send("orders", 0, "2").OK()
		for range 3 {
			wantBodies(t, readable(), "other key")
		}
		a.commit("readers", "orders", 0, 1)
		wantBodies(t, readable(), "other key 2")
	})
}

func TestExpandingNoticesAGroupThatIsDown(t *testing.T) {
	inWorld(t, func(w *world) {
		names := w.nameServer()
		a, b := w.broker("broker-a", server.AsyncMaster, 0).start(), w.broker("broker-b", server.AsyncMaster, 0).start()
		w.ready(a, b)
		for _, m := range []*machine{a, b} {
			m.dial().createTopic("grown", 1)
			m.dial().Call(wire.UpdateTopic, with(topicFields("marked", 1), fields{"order": true}), nil).OK()
		}
		_, err := w.operator().Expand(w.t.Context(), "grown", 4, false)
		w.must(err)
		a.kill()
		w.within(time.Minute, "leaving the route", func() bool { return names.routeOf("grown") == "broker-b:3@3" })
		for _, topic := range []string{"grown", "marked"} {
			_, err = w.operator().Expand(w.t.Context(), topic, 12, false)
			w.refused(err, "broker-a, which is not in its route")
			_, err = w.operator().Expand(w.t.Context(), topic, 12, true)
			w.must(err)
		}
	})
}
