//go:build linux

package deploy

import (
	"testing"
	"time"

	"github.com/apogee/apogee/compat/internal/recipe"
)

const sendPause = 10 * time.Millisecond

func (s site) severalMasters() site {
	s.t.Helper()
	s.deploy("broker-a: 11 master; broker-b: 12 master", "Name servers", "Several masters")
	contains(s.t, s.Follow(setUp, "Several masters", 1)[0], "broker-a", "broker-b")
	return s
}

func TestOneOfSeveralMastersDiesAndProducersRetryOnAnother(t *testing.T) {
	s := newSite(t).severalMasters()
	app := s.NewApp(s.nameServers(), recipe.Patient...)
	app.Produce(topic, "plain", sendPause)
	app.AwaitSends("broker-a", 20)
	s.On(first).Kill()
	app.AwaitSends("broker-b", 100)
	s.On(first).Restart()
	app.AwaitSends("broker-a", 20)
	app.Finish()
	app.WantNoFailure()
	app.Consume(topic, "readers", "concurrently")
	app.AwaitAll()
}

func TestExpandingAcrossGroupsKeepsEachKeyInOrder(t *testing.T) {
	s := newSite(t).severalMasters()
	s.Start(third, "apogee broker --broker-name broker-c")
	s.AwaitHealthy()
	app := s.NewApp(s.nameServers(), recipe.Eager...)
	app.Consume(topic, "readers", "orderly")
	app.AwaitQueues(topic, 8)
	app.Produce(topic, "ordered", sendPause)
	app.AwaitSends("broker-a", 50)
	// With a backlog on broker-a, only the brokers keep the consumer from its keys' newer messages.
	app.Hold("broker-a")
	app.AwaitSends("broker-a", 50)

	refusal, _ := s.Try(recipe.Operator, "apogee topic expand orders --queues 12")
	contains(t, refusal, "would reorder its keys", "such as 16")
	const guide, heading = "guides/order.md", "Across broker groups"
	contains(t, s.Follow(guide, heading, 0)[0], "now has 4 on broker-a + 12 on broker-b")
	app.AwaitQueues(topic, 16)
	app.AwaitSends("broker-b", 100)
	contains(t, s.Follow(guide, heading, 1)[0], "now has 4 on broker-a + 12 on broker-b + 16 on broker-c")
	app.AwaitQueues(topic, 32)
	app.AwaitSends("broker-c", 100)
	app.Release()
	app.AwaitSends("broker-c", 100)

	app.Finish()
	app.WantNoFailure()
	app.AwaitAll()
	app.WantOrder()
}
