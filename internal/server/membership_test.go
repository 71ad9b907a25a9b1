package server_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/apogee/apogee/internal/cluster"
	"github.com/apogee/apogee/internal/remote"
	"github.com/apogee/apogee/internal/server"
	"github.com/apogee/apogee/internal/store"
	"github.com/apogee/apogee/internal/wire"
)

const threeWell = "leader follower follower"

// flip damages a byte in the middle of a file of the log.
func (m *machine) flip(position int) {
	m.t.Helper()
	names := strings.Fields(m.files("log"))
	path := "data/log/" + names[(position+len(names))%len(names)]
	file, err := m.disk.OpenReadWrite(path, vfs.WriteCategoryUnspecified)
	m.must(err)
	b := []byte{0}
	_, err = file.ReadAt(b, 3500)
	m.must(err)
	_, err = file.WriteAt([]byte{^b[0]}, 3500)
	m.must(errors.Join(err, file.Sync(), file.Close()))
}

func TestAVoterThatHasLostDataIsReplacedByItself(t *testing.T) {
	for name, harm := range map[string]func(m *machine, older *vfs.MemFS){
		"empty":       func(m *machine, _ *vfs.MemFS) { m.wipe() },
		"older":       func(m *machine, older *vfs.MemFS) { m.disk = older },
		"no identity": func(m *machine, _ *vfs.MemFS) { m.must(m.disk.Remove("data/identity")) },
		"lost file":   func(m *machine, _ *vfs.MemFS) { m.must(m.disk.Remove("data/log/" + strings.Fields(m.files("log"))[0])) },
		"flipped bit": func(m *machine, _ *vfs.MemFS) {
			m.flip(1)
			m.must(m.disk.RemoveAll("data/index"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				group := w.voters(3)
				c, older := group[0].dial(), group[2].disk.CrashClone(vfs.CrashCloneCfg{})
				group[1].kill()
				c.pad("orders", 100) // on the first and the last alone
				group[1].start()
				w.awaitRoles("broker-a", threeWell)
				group[2].kill()
				harm(group[2], older)
				group[2].start()
				time.Sleep(time.Second)
				w.awaitRoles("broker-a", threeWell)
				time.Sleep(time.Second)
				want(w.t, "what is left of the old data", strings.Contains(group[2].files(""), "replaced"), false)
				want(w.t, "its messages", len(group[2].alone("orders")), 100)
			})
		})
	}
}

// The one copy that has the last messages is down, and the two that are up could agree to lose them.
func TestAVoterThatHasLostDataDoesNotVote(t *testing.T) {
	for name, harm := range map[string]func(m *machine, older *vfs.MemFS){
		"empty": func(m *machine, _ *vfs.MemFS) { m.wipe() },
		"older": func(m *machine, older *vfs.MemFS) { m.disk = older },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				group := w.voters(3)
				c, older := group[0].dial(), group[2].disk.CrashClone(vfs.CrashCloneCfg{})
				c.send("orders", 0, "on all").OK()
				time.Sleep(time.Second)
				group[1].isolate()
				c.send("orders", 0, "on two").OK()
				group[0].kill()
				group[2].kill()
				harm(group[2], older)
				w.network.Heal()
				group[2].start()
				time.Sleep(20 * time.Second)
				want(w.t, "there is a leader", strings.Contains(w.roles("broker-a"), "leader"), false)
				w.ready(group[0].start(), group[1], group[2])
				wantBodies(w.t, group[2].alone("orders"), "on all on two")
			})
		})
	}
}

func TestALeaderThatMeetsDamageHandsOverAndIsReplaced(t *testing.T) {
	inWorld(t, func(w *world) {
		group := w.voters(3)
		c := group[0].dial()
		c.pad("orders", 100)
		group[0].flip(0)
		reply := c.pull("orders", 0, 0, nil)
		if reply.Code == wire.Success { // with the messages before it
			reply = c.pull("orders", 0, reply.Int("nextBeginOffset"), nil)
		}
		reply.Want(wire.SystemError, "is damaged")
		w.leader(group[1:]...)
		time.Sleep(2 * time.Second)
		w.ready(group...)
		want(w.t, "its messages", len(group[0].alone("orders")), 100)
	})
}

func TestACopyBehindRetentionFetchesFiles(t *testing.T) {
	for name, away := range map[string]func(*machine){"old": (*machine).kill, "empty": (*machine).wipe} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				t, group := w.t, w.voters(3)
				c := group[0].dial()
				c.Call(wire.UpdateTopic, with(topicFields("brief", 1), fields{"attributes": "+reserve.time=1m"}), nil).OK()
				c.send("orders", 0, "early").OK()
				c.send("orders", 0, "timer", "TIMER_DELAY_SEC", "4500").OK()
				c.commit("readers", "orders", 0, 1)
				away(group[2])
				c.pad("brief", 200)
				time.Sleep(10 * time.Minute)
				want(t, "the log is rewritten while a copy may return", strings.Contains(group[0].files("log"), "kept"), false)
				time.Sleep(55 * time.Minute)
				want(t, "the log is rewritten later", strings.Contains(group[0].files("log"), "kept"), true)
				group[0].dial().send("orders", 0, "late").OK()

				group[2].start()
				w.awaitRoles("broker-a", threeWell)
				want(t, "it has a kept file", strings.Contains(group[2].files("log"), "kept"), true)
				_, err := w.operator().Transfer(t.Context(), group[2].address())
				w.must(err)
				time.Sleep(11 * time.Minute)
				c = group[2].dial()
				wantBodies(t, c.readAll("orders", 0), "early late timer")
				want(t, "the offset", c.offset("readers", "orders", 0), 1)
				want(t, "the end of the expired queue", c.send("brief", 0, "next").OK().Int("queueOffset"), 200)
			})
		})
	}
}

func TestAddAndRemove(t *testing.T) {
	inWorld(t, func(w *world) {
		t, group, o := w.t, w.masterAndSlaves(server.AsyncMaster, 3), w.operator()
		group[0].dial().send("orders", 0, "a").OK()
		_, err := o.Remove(t.Context(), "10.0.0.2")
		w.refused(err, "no live majority")
		_, err = o.Add(t.Context(), "10.0.0.9", false)
		w.refused(err, "Start it first")
		for _, host := range []string{"10.0.0.3", "10.0.0.4"} {
			_, err = o.Add(t.Context(), host, false)
			w.must(err)
		}
		want(t, "the roles", w.roles("broker-a"), threeWell+" slave")
		_, err = o.Transfer(t.Context(), "10.0.0.5")
		w.refused(err, "has no vote")

		_, err = o.Remove(t.Context(), "10.0.0.2")
		w.must(err)
		_, err = o.Transfer(t.Context(), "10.0.0.3")
		w.must(err)
		w.awaitRoles("broker-a", "leader follower slave")
		time.Sleep(5 * time.Second)
		want(t, "the removed copy's code", group[0].dial().send("orders", 0, "refused").Code, wire.ServiceNotAvailable)
		group[1].dial().send("orders", 0, "b").OK()
		_, err = o.Add(t.Context(), "10.0.0.2", false)
		w.must(err)
		w.awaitRoles("broker-a", "follower leader follower slave")
		group[1].kill()
		wantBodies(t, w.leader(group[0], group[2]).dial().readAll("orders", 0), "a b")
	})
}

func TestForcedPromotionAfterTheMajorityIsLost(t *testing.T) {
	inWorld(t, func(w *world) {
		group := w.voters(3)
		group[0].dial().send("orders", 0, "a").OK()
		time.Sleep(time.Second)
		group[2].kill()
		group[0].dial().pad("orders", 3)
		group[0].kill()
		group[1].kill()
		group[2].start()
		time.Sleep(2 * time.Second)
		w.refused(group[2].promote(false), "--force")
		w.must(group[2].promote(true))
		group[2].dial().send("orders", 0, "b").OK()
		group[0].start()
		group[1].start()
		w.awaitRoles("broker-a", "follower follower leader")
		wantBodies(w.t, group[1].alone("orders"), "a b")
		wantAbandoned(w.t, group[0], 3)
	})
}

func TestNameServersAreIndependent(t *testing.T) {
	inWorld(t, func(w *world) {
		first, second := w.nameServer(), w.nameServer()
		a, b := w.broker("broker-a", server.AsyncMaster, 0).start(), w.broker("broker-b", server.AsyncMaster, 0).start()
		w.ready(a, b)
		a.dial().createTopic("orders", 2)
		want(w.t, "the route as soon as the topic is made", second.routeOf("orders"), "broker-a:2@3")
		first.kill()
		b.dial().createTopic("orders", 3)
		second.kill()
		a.dial().send("orders", 0, "with no name server").OK()
		time.Sleep(time.Minute)
		want(w.t, "a restarted one's first answer", first.start().routeOf("orders"), "broker-a:2@3 broker-b:3@4")
		b.isolate()
		w.within(16*time.Second, "dropping a silent broker", func() bool { return first.routeOf("orders") == "broker-a:2@3" })
	})
}

func TestACopyOfAClusterRunsAloneOnlyWhenPromoted(t *testing.T) {
	inWorld(t, func(w *world) {
		group := w.voters(3)
		group[0].dial().send("orders", 0, "a").OK()
		time.Sleep(time.Second)
		m := group[1]
		m.stop()
		m.config.Role, m.config.Peers = server.Serve, nil
		_, err := server.Start(m.config)
		w.refused(err, "cluster promote --data-dir")
		w.must(cluster.StandAlone(store.Options{FS: m.disk, Dir: "data", Clock: m.config.Clock, Log: m.config.Log}))
		wantBodies(w.t, m.start().dial().readAll("orders", 0), "a")
	})
}

func TestALeaderSaysThatItsDamageHoldsUpAFollower(t *testing.T) {
	inWorld(t, func(w *world) {
		group := w.voters(3)
		group[2].kill()
		group[0].dial().pad("orders", 100)
		group[0].flip(2)
		group[2].start().isolate()
		time.Sleep(time.Second)
		group[1].kill()
		w.network.Heal()
		time.Sleep(20 * time.Second)
		if copies := w.copies("broker-a"); !strings.Contains(copies[0].Problem, "damaged") {
			w.t.Errorf("the status is %+v", copies)
		}
	})
}

func TestPeersInDifferentOrdersSaySo(t *testing.T) {
	inWorld(t, func(w *world) {
		w.nameServer()
		m := w.broker("broker-a", server.AsyncMaster, 0, "10.0.0.3", "10.0.0.4", "10.0.0.2").start()
		w.broker("broker-a", server.AsyncMaster, 0, "10.0.0.2", "10.0.0.4", "10.0.0.3").start()
		w.broker("broker-a", server.AsyncMaster, 0, "10.0.0.2", "10.0.0.3", "10.0.0.4").start()
		w.within(10*time.Second, "naming the cure", func() bool {
			report, err := remote.Ask[cluster.Report](w.t.Context(), w.pool, m.address(), remote.Request{Code: wire.ClusterCall, Fields: []string{"call", "status"}})
			return err == nil && strings.Contains(report.Problem, "in the same order")
		})
	})
}
