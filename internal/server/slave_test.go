package server_test

import (
	"encoding/json"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/apogee/apogee/internal/cluster"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/server"
	"github.com/apogee/apogee/internal/wire"
)

func (m *machine) promote(force bool) error {
	_, _, err := m.operator().Promote(m.t.Context(), m.address(), cluster.Promotion{Force: force})
	return err
}

func TestASyncMasterSaysWhetherASlaveHasTheMessage(t *testing.T) {
	inWorld(t, func(w *world) {
		t, group := w.t, w.masterAndSlaves(server.SyncMaster, 1)
		c := group[0].dial()
		c.createTopic("orders", 1)
		c.send("orders", 0, "copied").OK()

		group[1].isolate()
		waiting := c.Send(wire.SendMessageV2, sendFields("orders", 0), "late")
		time.Sleep(500 * time.Millisecond)
		wantBodies(t, group[0].dial().readAll("orders", 0), "copied")
		want(t, "the code with no slave", c.Await(waiting).Code, wire.SlaveNotAvailable)
		want(t, "the offset that comes with it", c.send("orders", 0, "alone").Int("queueOffset"), 2)

		w.network.Heal()
		w.awaitRoles("broker-a", "master slave")
		c.send("orders", 0, "last").OK()
		time.Sleep(time.Millisecond) // for the news that it is committed
		group[0].kill()
		wantBodies(t, group[1].dial().readAll("orders", 0), "copied late alone last")
		w.must(group[1].promote(false))
		want(t, "the new master's code, with no slave", group[1].dial().send("orders", 0, "promoted").Code, wire.SlaveNotAvailable)
		group[0].start()
		w.awaitRoles("broker-a", "slave master")
		group[0].dial().send("orders", 0, "relayed").OK()
		wantBodies(t, group[0].alone("orders"), "copied late alone last promoted relayed")
		if files := group[0].files(""); strings.Contains(files, "abandoned") || strings.Contains(files, "superseded") {
			t.Errorf("the old master had nothing of its own, and has %s", files)
		}
	})
}

func TestAnOldMasterSavesWhatOnlyItHad(t *testing.T) {
	for name, end := range map[string]func(*machine){"killed": (*machine).kill, "stopped": (*machine).stop, "running": func(*machine) {}} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				t, group := w.t, w.masterAndSlaves(server.AsyncMaster, 2)
				c := group[0].dial()
				c.createTopic("orders", 1)
				c.send("orders", 0, "shared").OK()
				time.Sleep(time.Second)
				group[0].isolate()
				c.pad("orders", 40)
				end(group[0])
				w.network.Cut(outsideIP, group[0].ip)
				w.must(group[1].promote(false))

				next := group[1].dial()
				next.pad("other", 1)
				for range 50 {
					next.send("orders", 0, "new").OK()
				}
				moved := next.pull("orders", 0, 41, nil) // by a consumer of the old master
				want(t, "the code", moved.Code, wire.PullOffsetMoved)
				want(t, "where it goes on", moved.Int("nextBeginOffset"), 1)

				if w.network.Heal(); group[0].Server == nil {
					group[0].start()
				}
				w.awaitRoles("broker-a", "slave master slave")
				for _, m := range []*machine{group[0], group[2]} {
					wantBodies(t, m.alone("orders"), "shared"+strings.Repeat(" new", 50))
				}
				wantAbandoned(t, group[0], 40)
			})
		})
	}
}

func wantAbandoned(t *testing.T, m *machine, count int) {
	t.Helper()
	name, _, _ := strings.Cut(m.files(""), " ")
	file, err := m.disk.Open("data/" + name)
	if err != nil || !strings.HasPrefix(name, "abandoned-") {
		t.Fatalf("the files are %s (%v)", m.files(""), err)
	}
	defer func() { _ = file.Close() }()
	for lines := json.NewDecoder(file); ; count-- {
		var saved struct {
			Topic string
			Body  []byte
		}
		if err := lines.Decode(&saved); err == io.EOF && count == 0 {
			return
		} else if err != nil || saved.Topic != "orders" || len(saved.Body) != 1000 {
			t.Fatalf("with %d to go, read %.50v (%v)", count, saved, err)
		}
	}
}

func TestPromotionPrefersTheLongestLog(t *testing.T) {
	inWorld(t, func(w *world) {
		group := w.masterAndSlaves(server.SyncMaster, 2)
		group[1].kill()
		group[0].dial().send("orders", 0, "on the second").OK()
		group[0].kill()
		group[2].kill()
		group[1].start()
		time.Sleep(2 * time.Second)
		w.refused(group[1].promote(false), "cannot be reached and may have more")
		group[2].start()
		time.Sleep(2 * time.Second)
		w.refused(group[1].promote(false), "has more of the log")
		w.must(group[2].promote(false))
		w.awaitRoles("broker-a", "down slave master")
		wantBodies(w.t, group[1].alone("orders"), "on the second")
	})
}

func TestPromotingWhileTheMasterRunsSwapsThem(t *testing.T) {
	inWorld(t, func(w *world) {
		group := w.masterAndSlaves(server.AsyncMaster, 1)
		c := group[0].dial()
		c.send("orders", 0, "before").OK()
		w.must(group[1].promote(false))
		w.awaitRoles("broker-a", "slave master")
		c.send("orders", 0, "after").OK()
		group[0].stop()
		group[1].dial().send("orders", 0, "alone").OK()
		group[0].start() // its file still says that it is the master
		w.awaitRoles("broker-a", "slave master")
		wantBodies(w.t, group[0].alone("orders"), "before after alone")
	})
}

func TestAMasterThatHasLostDataDoesNotLead(t *testing.T) {
	for name, lose := range map[string]func(m *machine, older *vfs.MemFS){
		"empty": func(m *machine, _ *vfs.MemFS) { m.wipe() },
		"older": func(m *machine, older *vfs.MemFS) { m.disk = older },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				group := w.masterAndSlaves(server.AsyncMaster, 1)
				c := group[0].dial()
				c.send("orders", 0, "a").OK()
				older := group[0].disk.CrashClone(vfs.CrashCloneCfg{})
				c.send("orders", 0, "b").OK()
				time.Sleep(time.Second)
				group[0].kill()
				lose(group[0], older)
				group[0].start()
				time.Sleep(10 * time.Second)
				want(w.t, "the route", w.machines[0].routeOf("orders"), "broker-a:4@")
				w.must(group[1].promote(false))
				w.awaitRoles("broker-a", "slave master")
				wantBodies(w.t, group[0].alone("orders"), "a b")
			})
		})
	}
}

func TestAnEmptyMasterWaitsForASlaveThatItCannotReach(t *testing.T) {
	inWorld(t, func(w *world) {
		group := w.masterAndSlaves(server.SyncMaster, 1)
		group[0].dial().send("orders", 0, "a").OK()
		group[0].wipe()
		w.network.Cut(group[0].ip, group[1].ip)
		group[0].start()
		time.Sleep(10 * time.Second)
		want(w.t, "the master is ready", group[0].Ready(), false)

		group[1].kill() // and so is no longer listed
		w.ready(group[0])
		time.Sleep(3 * time.Second)
		want(w.t, "the problem once it leads", w.copies("broker-a")[0].Problem, "")
	})
}

func TestASlaveOfAnotherOriginKeepsItsData(t *testing.T) {
	inWorld(t, func(w *world) {
		group := w.masterAndSlaves(server.SyncMaster, 1)
		group[0].dial().send("orders", 0, "precious").OK()
		group[1].kill()
		group[0].wipe()
		w.ready(group[0].start())
		group[1].start()
		time.Sleep(10 * time.Second)
		want(w.t, "the slave is ready", group[1].Ready(), false)
		want(w.t, "the roles", w.roles("broker-a"), "master")
		group[0].kill()
		w.must(group[1].promote(false))
		wantBodies(w.t, group[1].dial().readAll("orders", 0), "precious")
	})
}

func TestALaggingConsumerIsSteeredToASlaveAndBack(t *testing.T) {
	inWorld(t, func(w *world) {
		t, group := w.t, w.masterAndSlaves(server.AsyncMaster, 2)
		master, slave := group[0].dial(), group[1].dial()
		master.pad("orders", 300)
		time.Sleep(time.Second)
		want(t, "the suggestion far behind", master.pull("orders", 0, 0, nil).OK().Int("suggestWhichBrokerId"), 1)

		w.network.Cut(group[1].ip, group[0].ip) // so that only the slave can have answered
		began, far := time.Now(), slave.pull("orders", 0, 32, nil).OK()
		want(t, "the time that it took", time.Since(began), 0)
		want(t, "the slave's suggestion", far.Int("suggestWhichBrokerId"), 1)
		time.Sleep(2 * time.Second)
		want(t, "the suggestion without slave 1", master.pull("orders", 0, 0, nil).OK().Int("suggestWhichBrokerId"), 2)
		w.network.Heal()
		w.awaitRoles("broker-a", "master slave slave")
		want(t, "the suggestion near the end", slave.pull("orders", 0, 250, nil).OK().Int("suggestWhichBrokerId"), 0)

		master.Call(wire.ResetOffsets, fields{"group": "readers", "topic": "orders", "queueId": 0, "offset": 7}, nil).OK()
		time.Sleep(time.Second)
		want(t, "where a reset sends the slave's consumer", slave.pull("orders", 0, 64, nil).Int("nextBeginOffset"), 7)
	})
}

func TestConsumersGoOnFromASlaveThatHasRestartedToo(t *testing.T) {
	inWorld(t, func(w *world) {
		t, group := w.t, w.masterAndSlaves(server.AsyncMaster, 1)
		c := group[0].dial()
		c.send("orders", 0, "a").OK()
		c.send("orders", 0, "b").OK()
		c.commit("readers", "orders", 0, 1)
		time.Sleep(2 * time.Second)
		group[0].kill()
		group[1].process.Kill()
		crashed := group[1].disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 100, RNG: rand.New(rand.NewPCG(1, 1))})
		group[1].kill()
		group[1].disk = crashed
		c = group[1].start().dial()
		wantBodies(t, c.readAll("orders", 0), "a b")
		want(t, "the offset", c.offset("readers", "orders", 0), 1)
		c.Call(wire.UpdateConsumerOffset, with(queueFields("readers", "orders", 0), fields{"commitOffset": 2}), nil)
		want(t, "the offset after a rebalance", c.offset("readers", "orders", 0), 2)
		want(t, "the route", w.machines[0].routeOf("orders"), "broker-a:4@")
	})
}

func TestAnOldMasterLearnsOfAPromotionFromTheNameServers(t *testing.T) {
	for name, end := range map[string]func(*machine){"killed": (*machine).kill, "running": func(*machine) {}} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				group := w.masterAndSlaves(server.AsyncMaster, 1)
				group[0].dial().send("orders", 0, "a").OK()
				time.Sleep(time.Second)
				w.network.Cut(group[0].ip, group[1].ip)
				w.network.Cut(group[1].ip, group[0].ip)
				w.network.Cut(outsideIP, group[0].ip)
				end(group[0])
				w.must(group[1].promote(false))
				w.network.Heal()
				w.network.Cut(group[0].ip, group[1].ip)
				w.network.Cut(group[1].ip, group[0].ip)
				if group[0].Server == nil {
					group[0].start()
				}
				time.Sleep(10 * time.Second)
				want(w.t, "the old master's code", group[0].dial().send("orders", 0, "lost").Code, wire.ServiceNotAvailable)
				w.network.Heal()
				w.awaitRoles("broker-a", "slave master")
			})
		})
	}
}

func TestAMasterWithAnOlderDiskIsFoundOutByASlaveThatReturnsLate(t *testing.T) {
	inWorld(t, func(w *world) {
		group := w.masterAndSlaves(server.SyncMaster, 1)
		group[0].dial().send("orders", 0, "a").OK()
		group[0].stop()
		older := group[0].disk.CrashClone(vfs.CrashCloneCfg{})
		w.ready(group[0].start(), group[1])
		group[0].dial().send("orders", 0, "b").OK()
		time.Sleep(2 * time.Second)
		group[1].stop()
		group[0].kill()
		group[0].disk = older
		w.ready(group[0].start())
		c := group[0].dial()
		c.send("orders", 0, "x")
		c.send("orders", 0, "y")
		group[1].start()
		time.Sleep(10 * time.Second)
		wantBodies(w.t, group[1].alone("orders"), "a b")
		want(w.t, "the master is ready", group[0].Ready(), false)
	})
}

func TestASlaveThatHasNeverCaughtUpIsPromotedOnlyByForce(t *testing.T) {
	inWorld(t, func(w *world) {
		group := w.masterAndSlaves(server.SyncMaster, 1)
		for c, i := group[0].dial(), 0; i < 30; i++ {
			c.send("orders", 0, strings.Repeat("x", 1<<19)).OK()
		}
		group[1].wipe()
		w.network.Delay(20 * time.Millisecond)
		group[1].start()
		w.within(10*time.Second, "starting to copy", func() bool { return len(strings.Fields(group[1].files("log"))) > 1 })
		group[0].kill()
		time.Sleep(2 * time.Second)
		w.refused(group[1].promote(false), "has not caught up since it joined")
		w.must(group[1].promote(true))
	})
}

func TestADamagedMasterFollowsThePromotedSlave(t *testing.T) {
	inWorld(t, func(w *world) {
		group := w.masterAndSlaves(server.AsyncMaster, 1)
		c := group[0].dial()
		c.pad("orders", 50)
		time.Sleep(time.Second)
		group[1].isolate()
		c.send("orders", 0, "on the master alone").OK()
		group[0].kill()
		group[0].flip(1)
		w.must(group[0].disk.RemoveAll("data/index"))
		w.network.Heal()
		group[0].start()
		time.Sleep(5 * time.Second)
		w.must(group[1].promote(false))
		w.awaitRoles("broker-a", "slave master")
		time.Sleep(time.Second)
		if files := group[0].files(""); !strings.Contains(files, "superseded-") {
			w.t.Errorf("the old master has only %s", files)
		}
	})
}

func TestASyncMasterSaysThatARepeatIsOnNoSlave(t *testing.T) {
	inWorld(t, func(w *world) {
		group := w.masterAndSlaves(server.SyncMaster, 1)
		group[0].dial().createTopic("orders", 1)
		group[1].kill()
		want(w.t, "the first code", group[0].dial().send("orders", 0, "a", message.UniqueID, "ID").Code, wire.SlaveNotAvailable)
		group[0].kill()
		w.ready(group[0].start())
		again := group[0].dial().send("orders", 0, "a", message.UniqueID, "ID")
		want(w.t, "the repeat's offset", again.Int("queueOffset"), 0)
		want(w.t, "the repeat's code", again.Code, wire.SlaveNotAvailable)
	})
}

func TestAMasterWithADiskFromBeforeATransferDoesNotLead(t *testing.T) {
	inWorld(t, func(w *world) {
		group := w.masterAndSlaves(server.AsyncMaster, 1)
		older := group[0].disk.CrashClone(vfs.CrashCloneCfg{})
		w.must(group[1].promote(false))
		group[0].kill()
		group[0].disk = older
		w.network.Cut(group[0].ip, group[1].ip)
		w.network.Cut(group[1].ip, group[0].ip)
		group[0].start()
		time.Sleep(10 * time.Second)
		want(w.t, "the old master is ready", group[0].Ready(), false)
		w.network.Heal()
		w.awaitRoles("broker-a", "slave master")
	})
}

func TestAConsumerFromTheOldMasterIsMovedBackAfterTheNewOneRestarts(t *testing.T) {
	inWorld(t, func(w *world) {
		group := w.masterAndSlaves(server.AsyncMaster, 1)
		group[0].dial().send("orders", 0, "copied").OK()
		time.Sleep(time.Second)
		group[0].isolate()
		group[0].dial().send("orders", 0, "read and lost").OK()
		group[0].kill()
		w.must(group[1].promote(false))
		w.network.Heal()
		w.ready(group[0].start())
		group[1].dial().fill("orders", 0, 3)
		moved := group[1].restart().pull("orders", 0, 2, nil).Want(wire.PullOffsetMoved)
		want(w.t, "where it goes on", moved.Int("nextBeginOffset"), 1)
		time.Sleep(10 * time.Minute)
		group[1].restart().pull("orders", 0, 2, nil).OK()
	})
}

func TestEachBroadcasterFromTheOldMasterIsMovedBackOnce(t *testing.T) {
	inWorld(t, func(w *world) {
		group := w.masterAndSlaves(server.AsyncMaster, 1)
		group[0].dial().send("orders", 0, "copied").OK()
		time.Sleep(time.Second)
		group[0].kill()
		w.must(group[1].promote(false))
		group[1].dial().fill("orders", 0, 3)
		broadcaster := pushConsumer("readers", "orders", "*")
		broadcaster.Model = wire.Broadcasting
		connect := func(id string) *client {
			c := group[1].dial()
			c.heartbeat(id, broadcaster)
			return c
		}
		for _, id := range []string{"one", "another"} {
			wantPull(w.t, connect(id).pull("orders", 0, 2, nil), wire.PullOffsetMoved, 1, "")
			connect(id).pull("orders", 0, 2, nil).OK()
		}
	})
}
