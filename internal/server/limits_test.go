package server_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/server"
	"github.com/apogee/apogee/internal/wire"
	"github.com/apogee/apogee/internal/wire/wiretest"
)

var (
	forbidden = wire.CodeOf(refusal.Forbidden.Errorf(""))
	notNow    = wire.CodeOf(refusal.Unavailable.Errorf(""))
)

// With 32 MiB, each budget is 4 MiB and one client's share 1 MiB. One longFilter takes most of that.
func littleMemory(c *server.Config) { c.MemoryBytes = 32 << 20 }

var longFilter = strings.Repeat("t", 60<<10)

func TestConnectionsLeaveTheLogItsFiles(t *testing.T) {
	b := start(t, func(c *server.Config) { c.OpenFiles = 256 })
	for range 90 {
		b.dial().settle()
	}
	b.dial().send("orders", 0, "x").Want(notNow, "limit of 90 connections")
	b.route("orders").Want(notNow, "ulimit -n")
	b.clients[0].send("orders", 0, "x").OK()
	for range 8 {
		wiretest.Dial(t, b.HTTP)
	}
	wiretest.Dial(t, b.HTTP).AwaitClose()
	for range 30 {
		wiretest.Dial(t, b.GRPC)
	}
	wiretest.Dial(t, b.GRPC).AwaitClose()

	config := testConfig(t)
	config.OpenFiles = 64
	if _, err := server.Start(config); err == nil || !strings.Contains(err.Error(), "ulimit -n") {
		t.Errorf("with 64 files, Start returned %v", err)
	}
}

func TestHeldPullsAreBounded(t *testing.T) {
	b := start(t, littleMemory)
	b.dial().createTopic("orders", 1)
	waiting := with(pullFields("readers", "orders", 0, 0), fields{"sysFlag": mayWait, "subscription": longFilter})
	var holders []*client
	for range 4 {
		c := b.dial()
		c.Send(wire.PullMessage, waiting, nil)
		c.Call(wire.PullMessage, waiting, nil).Want(forbidden, "this connection", "more clients")
		holders = append(holders, c)
	}
	late := b.dial()
	late.Call(wire.PullMessage, waiting, nil).Want(notNow, "limit of 4 MiB")
	late.pull("orders", 0, 0, fields{"subscription": longFilter}).Want(wire.PullNotFound)

	_ = holders[0].Socket.Close()
	eventually(t, "a closed connection's pulls make room", func() bool {
		refusals := len(late.Unclaimed())
		late.Send(wire.PullMessage, waiting, nil)
		late.settle()
		return len(late.Unclaimed()) == refusals
	})
}

func TestSubscriptionsAreBounded(t *testing.T) {
	b := start(t, littleMemory)
	beat := func(c *client, groups int) *wiretest.Reply {
		body := wire.HeartbeatBody{ClientID: c.Socket.LocalAddr().String()}
		for i := range groups {
			body.Consumers = append(body.Consumers, pushConsumer(fmt.Sprint("group", i), "orders", longFilter))
		}
		return c.Call(wire.Heartbeat, nil, body)
	}
	beat(b.dial(), 2).Want(forbidden, "the limit is 1024")
	for range 4 {
		beat(b.dial(), 1).OK()
	}
	member, late := b.clients[1], b.dial()
	beat(late, 1).Want(notNow, "limit of 4 MiB")
	beat(member, 1).OK()
	want(t, "members", len(late.members("group0")), 4)
	_ = member.Socket.Close()
	eventually(t, "a closed connection makes room", func() bool { return beat(late, 1).Code == wire.Success })
}

func TestQueuesInAllAreBounded(t *testing.T) {
	c := start(t).dial()
	for i := range 2_000_000 / message.MaxQueues {
		c.createTopic(fmt.Sprint("wide", i), message.MaxQueues)
	}
	c.Call(wire.UpdateTopic, topicFields("more", message.MaxQueues), nil).Want(forbidden, "its limit is 2000000")
	c.createTopic("wide1", message.MaxQueues)
	c.Call(wire.DeleteTopicInBroker, fields{"topic": "wide0"}, nil).OK()
	c.createTopic("more", message.MaxQueues)
}

func TestBodyOfCountlessItemsIsRefused(t *testing.T) {
	body := `{"clientID":"a","consumerDataSet":[` + strings.Repeat("{},", 1<<18) + "{}]}"
	start(t).dial().Call(wire.Heartbeat, nil, body).Want(wire.CodeOf(refusal.Invalid.Errorf("")), "more than 262144 items")
}
