package server_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/apogee/apogee/internal/datadir"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/server"
	"github.com/apogee/apogee/internal/wire"
)

func (c *client) lockQueue(id, topic string) bool {
	c.t.Helper()
	var granted wire.Locks
	c.Call(wire.LockQueues, nil, wire.LockRequest{Group: "readers", ClientID: id, Queues: []wire.Queue{{BrokerName: "broker-a", Topic: topic}}}).OK().JSON(&granted)
	return len(granted.Queues) == 1
}

func TestFailoverKeepsEverything(t *testing.T) {
	for _, voters := range []int{3, 5} {
		t.Run(strconv.Itoa(voters), func(t *testing.T) {
			inWorld(t, func(w *world) {
				t, group := w.t, w.voters(voters)
				c, stale := group[0].dial(), group[1].dial()
				c.createTopic("orders", 1)
				c.send("orders", 0, "first").OK()
				c.send("orders", 0, "timer", "TIMER_DELAY_SEC", "20").OK()
				half := c.send("orders", 0, "half", message.Transactional, "true", message.ProducerGroup, "producers").OK()
				c.commit("readers", "orders", 0, 1)
				want(t, "the lock is granted", c.lockQueue("holder", "orders"), true)
				stale.heartbeat("holder", pushConsumer("readers", "orders", "*"))

				group[0].kill()
				killed := time.Now()
				want(t, "the next offset", stale.send("orders", 0, "second").OK().Int("queueOffset"), 1)
				if took := time.Since(killed); took > 2*time.Second {
					t.Errorf("a new leader took writes after %s", took)
				}
				next := w.leader(group[1:]...)
				route := fmt.Sprintf("broker-a:1@%d", next.ip.As4()[3])
				w.within(100*time.Millisecond, "the new route", func() bool { return w.machines[0].routeOf("orders") == route })
				c = next.dial()
				want(t, "the offset", c.offset("readers", "orders", 0), 1)
				want(t, "another gets the lock", c.lockQueue("rival", "orders"), false)
				want(t, "the members", strings.Join(c.members("readers"), " "), "holder")
				logOffset, _ := strconv.ParseInt(half.Fields["msgId"][16:], 16, 64)
				c.Call(wire.EndTransaction, fields{
					"producerGroup": "producers", "commitOrRollback": wire.Commit, "commitLogOffset": logOffset, "tranStateTableOffset": half.Int("queueOffset"),
				}, nil).OK()

				group[0].start()
				time.Sleep(25 * time.Second)
				for _, m := range group {
					wantBodies(t, m.alone("orders"), "first second half timer")
					w.ready(group...)
				}
			})
		})
	}
}

func TestALeaderCutOffAcknowledgesNothingAndLosesItsTail(t *testing.T) {
	inWorld(t, func(w *world) {
		t, group := w.t, w.voters(3)
		c := group[0].dial()
		c.createTopic("orders", 1)
		c.send("orders", 0, "kept").OK()
		group[0].isolate()
		var opaques []int32
		for range 40 { // more than a segment
			opaques = append(opaques, c.Send(wire.SendMessageV2, sendFields("orders", 0, message.Wait, "false"), strings.Repeat("x", 1000)))
			time.Sleep(time.Millisecond)
		}
		for _, opaque := range opaques {
			want(t, "the answer of a leader with no quorum", c.Await(opaque).Code, wire.ServiceNotAvailable)
		}
		next := w.leader(group[1:]...).dial()
		next.send("orders", 0, "later").OK()
		next.commit("readers", "orders", 0, 2)
		want(t, "a pull from beyond its end", c.pull("orders", 0, 2, nil).Code, wire.PullNotFound)

		group[0].kill()
		w.network.Heal()
		w.ready(group[0].start())
		wantBodies(t, group[0].alone("orders"), "kept later")

		// The entries that were cut off are still in their file.
		group[0].stop()
		report, err := datadir.Check(t.Context(), datadir.Dir{FS: group[0].disk, Path: "data"})
		if err != nil || len(report.Damage) > 0 || report.TornTail != nil || report.Messages != 2 {
			t.Errorf("a check found %+v (%v), want two messages and no damage", report, err)
		}
	})
}

// Requests stream in through every copy while the leadership moves and each copy is restarted.
func TestPlannedChangesFailNoRequest(t *testing.T) {
	inWorld(t, func(w *world) {
		t, group := w.t, w.voters(3)
		group[0].dial().createTopic("orders", 3)
		sent := make([]int, len(group))
		during := func(change func(), through ...int) {
			done := make(chan struct{})
			clients := map[int]*client{}
			for _, i := range through {
				clients[i] = group[i].dial()
				defer clients[i].Socket.Close()
				clients[i].settle()
			}
			go func() {
				defer close(done)
				change()
			}()
			for deadline := time.Now().Add(3 * time.Second); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
				for i, c := range clients {
					c.Header.Flag = wire.FlagOneWay
					c.Send(wire.SendMessageV2, sendFields("orders", i), strconv.Itoa(sent[i]))
					c.Header.Flag = 0
					want(t, "the offset", c.send("orders", i, strconv.Itoa(sent[i]+1)).OK().Int("queueOffset"), int64(sent[i]+1))
					sent[i] += 2
				}
			}
			<-done
		}
		for _, to := range []int{1, 2, 0} {
			during(func() {
				if _, err := w.operator().Transfer(t.Context(), group[to].ip.String()); err != nil {
					t.Error(err)
				}
			}, 0, 1, 2)
			want(t, "the leader", w.leader(group...), group[to])
		}
		for i := range group {
			leader, began := w.leader(group...), time.Now()
			during(leader.stop, slices.Index(group, leader), (slices.Index(group, leader)+1)%3)
			if took := time.Since(began); took < 35*time.Second || took > 45*time.Second {
				t.Errorf("round %d: the leader passed requests on for %s, want 35 s", i, took)
			}
			w.ready(leader.start())
			time.Sleep(5 * time.Second)
		}
		for i := range group {
			want(t, "the number of messages", group[0].dial().end("orders", i), int64(sent[i]))
		}
	})
}

func TestAFollowerPassesOnWhatTheLeaderAsksOfAClient(t *testing.T) {
	inWorld(t, func(w *world) {
		t, group := w.t, w.voters(3)
		direct, stale := group[0].dial(), group[1].dial()
		direct.createTopic("orders", 1)
		for _, c := range []*client{direct, stale} {
			c.heartbeat("one", pushConsumer("readers", "orders", "*"))
		}
		var online wire.ConsumerConnections
		stale.Call(wire.GetConsumerConns, fields{"consumerGroup": "readers"}, nil).OK().JSON(&online)
		want(t, "the number of connections", len(online.Connections), 1)

		waiting := stale.Send(wire.PullMessage, with(pullFields("readers", "orders", 0, 0), fields{"sysFlag": mayWait}), nil)
		direct.send("orders", 0, "news").OK()
		wantBodies(t, recordsOf(t, stale.Await(waiting).OK()), "news")

		stale.send("orders", 0, "half", message.Transactional, "true", message.ProducerGroup, "payers").OK()
		want(t, "the check's topic", stale.AwaitRequest(wire.CheckTransaction).Fields["topic"], "orders")

		_ = direct.Socket.Close()
		stale.Call(wire.UnregisterClient, fields{"clientID": "one", "consumerGroup": "readers"}, nil).OK()
		group[0].kill()
		want(t, "the members after it has left", len(w.leader(group[1:]...).dial().members("readers")), 0)
	})
}

func TestACopyWithNoLeaderServesReadsAndRefusesWrites(t *testing.T) {
	inWorld(t, func(w *world) {
		t, group := w.t, w.voters(3)
		c := group[2].dial()
		c.createTopic("orders", 1)
		c.send("orders", 0, "a").OK()
		c.send("orders", 0, "b").OK()
		c.commit("readers", "orders", 0, 1)
		time.Sleep(3 * time.Second)
		group[0].kill()
		group[1].kill()
		began := time.Now()
		want(t, "a send's code", c.send("orders", 0, "c").Code, wire.ServiceNotAvailable)
		if took := time.Since(began); took > 2500*time.Millisecond {
			t.Errorf("the refusal took %s, which leaves a producer no time to try elsewhere", took)
		}
		c.heartbeat("one", pushConsumer("readers", "orders", "*"))
		want(t, "the members", strings.Join(c.members("readers"), " "), "one")
		want(t, "the offset", c.offset("readers", "orders", 0), 1)
		want(t, "a new group's offset", c.offset("others", "orders", 0), 0)
		wantBodies(t, c.readAll("orders", 0), "a b")
		w.within(10*time.Second, "leaving the master's place", func() bool { return w.machines[0].routeOf("orders") == "broker-a:1@" })
		if problem := w.copies("broker-a")[2].Problem; !strings.Contains(problem, "most of its voters") {
			t.Errorf("the problem is given as %q", problem)
		}

		group[1].start()
		w.ready(group[1:]...)
		want(t, "the offset once the majority is back", c.send("orders", 0, "c").OK().Int("queueOffset"), 2)
	})
}

// Clients take "there is no such thing" for final, and a copy that is behind cannot know that.
func TestACopyWithNoLeaderDeniesNothingThatItMayHaveMissed(t *testing.T) {
	inWorld(t, func(w *world) {
		t, group := w.t, w.voters(3)
		group[2].isolate()
		c := group[0].dial()
		c.createTopic("orders", 1)
		plain := c.send("orders", 0, "plain").OK()
		half := c.send("orders", 0, "half", message.Transactional, "true", message.ProducerGroup, "producers").OK()
		logOffset := func(id string) int64 {
			n, err := strconv.ParseInt(id[16:], 16, 64)
			w.must(err)
			return n
		}
		behind := group[2].dial()
		want(t, "a commit's code", behind.Call(wire.EndTransaction, fields{
			"producerGroup": "producers", "commitOrRollback": wire.Commit,
			"commitLogOffset": logOffset(half.Fields["msgId"]), "tranStateTableOffset": half.Int("queueOffset"),
		}, nil).Code, wire.ServiceNotAvailable)
		failure := fields{"group": "readers", "offset": logOffset(plain.Fields["msgId"]), "delayLevel": 1}
		want(t, "a send-back's code", behind.Call(wire.SendMessageBack, failure, nil).Code, wire.ServiceNotAvailable)

		group[2].wipe()
		want(t, "a pull's code on an empty copy", group[2].start().dial().pull("orders", 0, 0, nil).Code, wire.ServiceNotAvailable)
	})
}

func TestMutualBackup(t *testing.T) {
	inWorld(t, func(w *world) {
		t := w.t
		lone := w.machine(server.Serve).start()
		lone.dial().send("old", 0, "from before").OK()
		lone.stop()

		nodes := w.mutualBackup()
		const spread = "broker-a:4@1 broker-b:4@2 broker-c:4@3"
		w.dial(nodes[2].at(10921)).send("orders", 0, "first use").OK()
		routed := func(route string, nodes ...*machine) func() bool {
			return func() bool {
				return !slices.ContainsFunc(nodes, func(m *machine) bool { return m.routeOf("orders") != route })
			}
		}
		w.within(time.Second, "spreading", routed(spread, nodes...))

		nodes[0].kill()
		w.within(3*time.Second, "failing over", func() bool {
			return strings.HasPrefix(w.roles("broker-a"), "down") && strings.Contains(w.roles("broker-a"), "leader")
		})
		wantBodies(t, nodes[1].dial().readAll("old", 0), "from before")
		nodes[0].start()
		w.within(10*time.Second, "the leadership's return", routed(spread, nodes...))

		for _, m := range nodes {
			m.kill()
		}
		for _, m := range nodes {
			m.start()
		}
		w.within(15*time.Second, "starting again", routed(spread, nodes...))
		wantBodies(t, w.dial(nodes[0].at(10921)).readAll("orders", 0), "first use")
	})
}

// A fillable disk has no room for the log while it is full.
type fillable struct {
	vfs.FS
	disk vfs.FS
}

func newFillable(disk vfs.FS, full *atomic.Bool) fillable {
	return fillable{errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if full.Load() && op.Kind == errorfs.OpFileWriteAt && strings.Contains(op.Path, "/log/") {
			return syscall.ENOSPC
		}
		return nil
	})), disk}
}

// Remove fails for a missing file, as errorfs's does not.
func (f fillable) Remove(name string) error { return f.disk.Remove(name) }

func TestALeaderWithAFullVolumeRefusesAndSaysSo(t *testing.T) {
	inWorld(t, func(w *world) {
		t, group := w.t, w.voters(3)
		m, full := group[0], new(atomic.Bool)
		defer full.Store(false)
		m.stop()
		m.config.FS = newFillable(m.disk, full)
		var err error
		m.Server, err = server.Start(m.config)
		w.must(err)
		w.ready(group...)
		_, err = w.operator().Transfer(t.Context(), m.address())
		w.must(err)
		m.dial().send("orders", 0, "a").OK()

		full.Store(true)
		m.dial().Send(wire.SendMessageV2, sendFields("orders", 0), "stuck")
		w.leader(group[1:]...).dial().send("orders", 0, "b").OK()
		want(t, "the full one is ready", m.Ready(), false)
		if problem := w.copies("broker-a")[0].Problem; !strings.Contains(problem, "disk is full") {
			t.Errorf("the problem is given as %q", problem)
		}
		want(t, "its code", m.dial().send("orders", 0, "c").Code, wire.ServiceNotAvailable)
		full.Store(false)
		w.ready(group...)
		m.dial().send("orders", 0, "d").OK()
	})
}

func TestAFollowerWithAFullVolumeIsNotReady(t *testing.T) {
	inWorld(t, func(w *world) {
		group := w.voters(3)
		m, full := group[2], new(atomic.Bool)
		defer full.Store(false)
		m.stop()
		m.config.FS = newFillable(m.disk, full)
		var err error
		m.Server, err = server.Start(m.config)
		w.must(err)
		w.ready(group...)
		full.Store(true)
		group[0].dial().send("orders", 0, "a").OK()
		w.within(time.Second, "saying so", func() bool { return !m.Ready() })
		full.Store(false)
		w.ready(m)
	})
}
