//go:build linux

package deploy

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/apogee/apogee/compat/internal/harness"
	"github.com/apogee/apogee/compat/internal/recipe"
)

func TestMasterAlone(t *testing.T) {
	s := newSite(t).deploy("broker-a: 11 master", "Name servers", "Master alone")
	p := s.newSender()
	before := p.send(20, primitive.SendOK)
	s.On(first).Kill()
	if _, err := p.try("to nobody"); err == nil {
		t.Fatal("a send succeeded with the only broker dead")
	}
	s.On(first).Restart()
	s.AwaitHealthy()
	s.wantStored(before, p.send(20, primitive.SendOK))
}

func TestANameServerIsLostAndRestarted(t *testing.T) {
	s := newSite(t).deploy("broker-a: 11 master", "Name servers", "Master alone")
	s.On("10.0.0.1").Kill()
	sent := s.newSender().send(20, primitive.SendOK) // which creates a topic that the lost one has never heard of
	s.On("10.0.0.1").Restart()
	s.AwaitHealthy()
	s.On("10.0.0.2").Kill()
	s.wantStored(sent, s.newSender().send(20, primitive.SendOK))
}

// The consumer is Java's, since Go's asks only a master for its offsets.
func TestAsyncMasterDiesAndItsSlaveServesReadsUntilPromoted(t *testing.T) {
	s := newSite(t).deploy(masterAndSlave, "Name servers", "Async master with slaves")
	app, p := s.NewApp(s.nameServers(), recipe.Eager...), s.newSender()
	p.send(20, primitive.SendOK)
	app.Consume(topic, "running", "concurrently")
	awaitConsumed := func(count int) {
		t.Helper()
		harness.Await(t, harness.Patience, func() error {
			if _, got := app.Events(); len(got) < count {
				return fmt.Errorf("%d of %d messages have been consumed", len(got), count)
			}
			return nil
		})
	}
	awaitConsumed(20)

	// The slave gets more while the consumer, which was reading from the master, cannot know of it.
	app.Suspend()
	unread := p.send(400, primitive.SendOK)
	s.awaitCopied()
	s.On(first).Kill()
	if _, err := s.newSender().try("to a slave"); err == nil {
		t.Fatal("a send succeeded with no master")
	}
	if _, got := app.Events(); len(got) > 20+len(unread)/2 {
		t.Fatalf("the suspended consumer has had %d messages", len(got))
	}
	app.Resume()
	awaitConsumed(20 + len(unread))
	_, got := app.Events()
	app.Consume(topic, "new", "concurrently")
	awaitConsumed(len(got) + 20 + len(unread))

	s.Follow(operations, "Promoting a slave")
	after := s.newSender().send(20, primitive.SendOK)
	s.On(first).Restart()
	s.awaitRoles("broker-a: 11 slave, 12 master")
	s.wantStoredOn(second, unread, after)
}

// awaitCopied waits until status shows no copy lagging.
func (s site) awaitCopied() {
	s.t.Helper()
	harness.Await(s.t, harness.Patience, func() error {
		var groups []struct{ Copies []struct{ LagEntries int } }
		must(s.t, json.Unmarshal([]byte(s.Run(recipe.Operator, "apogee cluster status --json")), &groups))
		for _, g := range groups {
			for _, c := range g.Copies {
				if c.LagEntries > 0 {
					pause()
					return fmt.Errorf("a copy lags by %d entries", c.LagEntries)
				}
			}
		}
		return nil
	})
}

func TestAnOldAsyncMasterSavesWhatAPromotionLost(t *testing.T) {
	s := newSite(t).deploy(masterAndSlave, "Name servers", "Async master with slaves")
	p := s.newSender()
	copied := p.send(20, primitive.SendOK)
	s.awaitCopied()
	s.On(second).Kill()
	lost := p.send(3, primitive.SendOK)
	s.On(first).Kill()
	s.On(second).Restart()
	s.awaitRoles("broker-a: 11 down, 12 waiting")
	s.Follow(operations, "Promoting a slave")
	s.On(first).Restart()
	s.awaitRoles("broker-a: 11 slave, 12 master")
	s.wantStoredOn(second, copied)

	names, _ := filepath.Glob(s.Path(first, "apogee-data/abandoned-*.jsonl")) // the pattern is sound
	if len(names) != 1 {
		t.Fatalf("the old master has saved the files %q", names)
	}
	file, err := os.ReadFile(names[0])
	must(t, err)
	var saved []string
	for line := range bytes.Lines(file) {
		var m struct{ Body []byte }
		must(t, json.Unmarshal(line, &m))
		saved = append(saved, string(m.Body))
	}
	if !slices.Equal(saved, lost) {
		t.Fatalf("the old master saved %q, not %q", saved, lost)
	}
}

func TestALaggingConsumerIsServedByTheSlaveAndComesBack(t *testing.T) {
	// Log files of 4 MiB, so that 48 MiB is far behind.
	s := newSite(t, "APOGEE_MAX_DISK=128MiB").deploy(masterAndSlave, "Name servers", "Async master with slaves")
	p := s.newSender()
	var backlog []string
	for range 768 {
		noise := make([]byte, 64<<10) // which the client cannot compress
		rand.Read(noise)
		_, err := p.try(string(noise))
		must(t, err)
		backlog = append(backlog, string(noise))
	}
	s.awaitCopied()
	in := s.consume("late")
	machines := in.await(backlog)
	if !slices.Contains(machines, second) {
		t.Fatal("the slave served none of the backlog")
	}
	if machines = slices.Concat(machines[len(machines)-20:], in.await(p.send(20, primitive.SendOK))); slices.Contains(machines, second) {
		t.Fatalf("the consumer has not come back to the master: the last messages came from %v", machines)
	}
}

func TestSyncMasterDiesAndNothingAnsweredOKIsLost(t *testing.T) {
	s := newSite(t).deploy(masterAndSlave, "Name servers", "Sync master with slaves")
	p := s.newSender()
	s.On(second).Kill()
	harness.Await(t, harness.Patience, func() error { // the first may time out instead
		status, err := p.try("with no slave")
		if must(t, err); status == primitive.SendOK {
			t.Fatal("a send was answered SEND_OK with no slave")
		} else if status != primitive.SendSlaveNotAvailable {
			return fmt.Errorf("the status is %d", status)
		}
		return nil
	})
	s.On(second).Restart()
	s.awaitRoles(masterAndSlave)

	acknowledged, _ := p.during(s.On(first).Kill)
	s.Follow(operations, "Promoting a slave")
	alone := s.newSender().send(1, primitive.SendSlaveNotAvailable)
	s.wantStoredOn(second, acknowledged, alone)
	s.On(first).Restart()
	s.awaitRoles("broker-a: 11 slave, 12 master")
	s.newSender().send(1, primitive.SendOK)
}

func TestASlaveChangesPlacesWithItsMaster(t *testing.T) {
	s := newSite(t).deploy(masterAndSlave, "Name servers", "Async master with slaves")
	sent := s.newSender().unfailing(func() {
		s.Follow(operations, "Moving the leader")
		s.awaitRoles("broker-a: 11 slave, 12 master")
	})
	s.On(first).Kill()
	s.wantStoredOn(second, sent)
}
