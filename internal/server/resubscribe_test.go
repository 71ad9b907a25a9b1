package server_test

import (
	"testing"

	"github.com/apogee/apogee/internal/wire"
)

func TestAHeldPullSkipsNothingThatANewSubscriptionWants(t *testing.T) {
	b := start(t)
	c := b.dial()
	c.heartbeat("a", pushConsumer("billing", "orders", "a"))
	held := c.Send(wire.PullMessage, with(with(pullFields("", "orders", 0, 0), asPushed), fields{"sysFlag": wire.PullMayWait}), nil)
	c.heartbeat("a", pushConsumer("billing", "orders", "a || b"))

	c.send("orders", 0, "b", "TAGS", "b").OK()
	c.send("orders", 0, "a", "TAGS", "a").OK()
	wantPull(t, c.Await(held), wire.PullNotFound, 0, "")
	wantPull(t, c.pull("orders", 0, 0, asPushed), wire.Success, 2, "b a")
}
