package server_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/apogee/apogee/internal/wire"
)

// wantMembers waits to be told of changes until the group is as wanted.
func (c *client) wantMembers(group, ids string) {
	c.t.Helper()
	for {
		want(c.t, "the group", c.AwaitRequest(wire.NotifyMembersChanged).Fields["consumerGroup"], group)
		if fmt.Sprint(c.members(group)) == ids {
			break
		}
	}
	for range c.Unclaimed() {
		c.AwaitRequest(wire.NotifyMembersChanged)
	}
}

func TestMembersHearOfEveryJoinAndLeave(t *testing.T) {
	b := start(t)
	stays, billing := b.dial(), pushConsumer("billing", "orders", "*")
	stays.heartbeat("a", billing)
	stays.wantMembers("billing", "[a]")
	for name, leave := range map[string]func(*client){
		"closes": func(c *client) { _ = c.Socket.Close() },
		"unregisters": func(c *client) {
			c.Call(wire.UnregisterClient, fields{"clientID": "b", "consumerGroup": "billing"}, nil).OK()
		},
		"stops listing the group": func(c *client) { c.heartbeat("b") },
		"falls silent": func(c *client) {
			for range 5 {
				b.clock.Advance(30 * time.Second)
				stays.heartbeat("a", billing)
				c.settle()
			}
		},
	} {
		t.Log("a member that", name)
		other := b.dial()
		other.heartbeat("b", billing)
		stays.wantMembers("billing", "[a b]")
		leave(other)
		stays.wantMembers("billing", "[a]")
	}
}

func TestAReconnectedMemberIsListedOnce(t *testing.T) {
	b := start(t)
	b.dial().heartbeat("a", pushConsumer("billing", "orders", "*"))
	again := b.dial()
	again.heartbeat("a", pushConsumer("billing", "orders", "*"))
	want(t, "the members", fmt.Sprint(again.members("billing")), "[a]")
}

func TestASubscriptionCreatesItsTopic(t *testing.T) {
	b := start(t)
	c := b.dial()
	c.heartbeat("a", pushConsumer("billing", "orders", "*"), pushConsumer("TOOLS_CONSUMER", "typo", "*"), pushConsumer("odd", "bad name", "*"))
	b.route("orders").OK()
	b.route("typo").Want(wire.TopicNotExist)

	c.Call(wire.DeleteTopicInBroker, fields{"topic": "orders"}, nil).OK()
	b.dial().heartbeat("b", pushConsumer("billing", "orders", "*"))
	b.route("orders").Want(wire.TopicNotExist)
	b.clock.Advance(90 * time.Second)
	c.heartbeat("a", pushConsumer("billing", "orders", "*"))
	b.route("orders").Want(wire.TopicNotExist)

	b.dial().heartbeat("c", pushConsumer("billing", "orders", "*"))
	b.route("orders").OK()
}
