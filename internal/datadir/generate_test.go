package datadir_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/apogee/apogee/internal/wire"
	"github.com/apogee/apogee/internal/wire/wiretest"
)

var generate = flag.String("generate", "", "a new directory in which to make a fixture of the present format")

var fixtureStart = time.Date(2027, 3, 1, 12, 0, 0, 0, time.UTC)

const (
	fixtureOrders = 90
	fixtureTimers = 130 // enough to be deleted as a range
)

func orderBody(i int) string { return fmt.Sprintf("order %d %s", i, strings.Repeat("-", 200)) }

// TestThePresentFormatHoldsWhatTheFixtureDoes is the generator of the fixture. A committed fixture
// is never made again: a new format gets one of its own.
func TestThePresentFormatHoldsWhatTheFixtureDoes(t *testing.T) {
	t.Parallel()
	dir := *generate
	if dir == "" {
		dir = filepath.Join(t.TempDir(), "data")
	}
	must(t, os.Mkdir(dir, 0o700))
	b := serve(t, dir, fixtureStart)
	b.putTopic("orders", 2, "1000d")
	b.putTopic("fleeting", 1, "0")
	b.send("orders", 1, "in a year", "TIMER_DELAY_SEC", fmt.Sprint(365*86400))
	b.send("orders", 1, "undecided", "TRAN_MSG", "true", "PGROUP", "producers", "UNIQ_KEY", "half")
	sendOrders := func(from, until int, filler string) {
		for i := from; i < until; i++ {
			b.send("orders", i%2, orderBody(i), "TAGS", "paid", "KEYS", fmt.Sprint("key", i), "UNIQ_KEY", fmt.Sprint("id", i))
			if filler != "" {
				b.send("fleeting", 0, filler)
			}
		}
	}
	sendOrders(0, 30, strings.Repeat("x", 2<<10))
	b.putTopic("orders", 4, "1000d")
	b.advance(2 * time.Minute)
	eventually(t, "retention has rewritten the log", func() bool { return len(glob(dir, "log/kept-*.log")) > 1 })
	b.stop()

	b = serve(t, dir, fixtureStart.Add(2*time.Minute))
	b.putTopic("late", 1, "1000d")
	b.putTopic("deleted", 1, "1000d")
	b.send("deleted", 0, "gone")
	for i := range fixtureTimers {
		b.send("late", 0, fmt.Sprint(i), "DELAY", "1")
	}
	b.advance(2 * time.Second)
	eventually(t, "the timers have fired", func() bool { return b.ask(wire.GetMaxOffset, "", "late", 0) == fixtureTimers })
	b.Call(wire.DeleteTopicInBroker, fields{"topic": "deleted"}, nil).OK()
	sendOrders(30, fixtureOrders, "")
	b.Call(wire.UpdateGroup, nil, `{"groupName":"billing","retryMaxTimes":3,"consumeEnable":true}`).OK()
	b.Call(wire.UpdateConsumerOffset, fields{"consumerGroup": "billing", "topic": "orders", "queueId": 0, "commitOffset": 7}, nil).OK()
	b.Call(wire.ResetOffsets, fields{"group": "billing", "topic": "orders", "timestamp": -1, "isForce": true, "queueId": 1, "offset": 3}, nil).OK()
	want(t, "whether the lock is granted", b.lock("owner"), true)
	rival := wiretest.Dial(t, b.server.Broker)
	for tag, c := range map[string]*wiretest.Client{"a": b.Client, "b": rival} {
		c.Call(wire.Heartbeat, nil, wire.HeartbeatBody{ClientID: tag, Consumers: []wire.ConsumerData{{
			Group: "rivals", Style: "CONSUME_PASSIVELY", Model: wire.Clustering,
			Subscriptions: []wire.Subscription{{Topic: "late", Expression: tag, Language: "TAG", Version: 1}},
		}}}).OK()
	}
	must(t, rival.Socket.Close())
	b.stop()
	must(t, os.RemoveAll(filepath.Join(dir, "ballast")))
	wantEverythingOfTheFormat(t, dir)
	wantFixtureValues(t, copyOf(t, dir))
}

func (b *broker) lock(client string) (granted bool) {
	var locks wire.Locks
	b.Call(wire.LockQueues, nil, wire.LockRequest{Group: "billing", ClientID: client, Queues: []wire.Queue{{BrokerName: "broker-a", Topic: "orders"}}}).OK().JSON(&locks)
	return len(locks.Queues) == 1
}
