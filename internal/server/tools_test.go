package server_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	mq "github.com/apogee/apogee/client"
	"github.com/apogee/apogee/internal/door/grpc/pb"
	"github.com/apogee/apogee/internal/server"
	"github.com/apogee/apogee/internal/wire"
	"github.com/apogee/apogee/internal/wire/wiretest"
)

func (c *client) runtimeInfo(keys ...string) string {
	c.t.Helper()
	var info wire.KVTable
	c.Call(wire.GetRuntimeInfo, nil, nil).OK().JSON(&info)
	for i, key := range keys {
		keys[i] = info.Table[key]
	}
	return strings.Join(keys, " ")
}

func (c *client) wantSettings(lines ...string) string {
	c.t.Helper()
	text := "\n" + string(c.Call(wire.GetBrokerConfig, nil, nil).OK().Body)
	for _, line := range lines {
		if !strings.Contains(text, "\n"+line+"\n") {
			c.t.Errorf("the settings lack %s:%s", line, text)
		}
	}
	return text
}

func TestToolsAreToldTrueRatesAndTotals(t *testing.T) {
	b := start(t)
	c, began := b.dial(), b.now()
	want(t, "an empty broker", c.runtimeInfo("brokerActive", "putTps", "earliestMessageTimeStamp", "pageCacheLockTimeMills"), "true 0.0000  -")
	c.fill("orders", 0, 30)
	c.pull("orders", 0, 0, fields{"maxMsgNums": 10}).OK()
	c.commit("readers", "orders", 0, 10)
	b.clock.Advance(20 * time.Second)
	want(t, "the rates", c.runtimeInfo("putTps", "getTransferredTps", "getTotalTps"), "1.5000 0.5000 0.5000")

	var traffic wire.Traffic
	c.Call(wire.GetTraffic, fields{"statsName": "TOPIC_PUT_NUMS", "statsKey": "orders"}, nil).OK().JSON(&traffic)
	want(t, "what was sent", fmt.Sprint(traffic), "{{30 1.5} {30 1.5} {30 1.5}}")
	c.Call(wire.GetTraffic, fields{"statsName": "GROUP_GET_NUMS", "statsKey": "orders@readers"}, nil).OK().JSON(&traffic)
	want(t, "what was read", traffic.Minute, wire.TrafficWindow{Sum: 10, Rate: 0.5})
	c.Call(wire.GetTraffic, fields{"statsName": "TOPIC_PUT_NUMS", "statsKey": "absent"}, nil).Want(wire.TopicNotExist)
	c.Call(wire.GetTraffic, fields{"statsName": "GROUP_GET_FALL_SIZE", "statsKey": "orders"}, nil).Want(wire.NotSupported, "/metrics")
	var (
		topic wire.TopicStats
		group wire.ConsumeStats
	)
	c.Call(wire.GetTopicStats, fields{"topic": "orders"}, nil).OK().JSON(&topic)
	c.Call(wire.GetConsumeStats, fields{"consumerGroup": "readers"}, nil).OK().JSON(&group)
	want(t, "the rates in statistics", fmt.Sprint(topic.Rate, group.Rate), "1.5 0.5")

	c.send("orders", 0, "later", "DELAY", "18").OK()
	want(t, "the timers", c.runtimeInfo("timerCongestNum", "timerReadBehind"), "1 0")
	c.pad("orders", 40)
	b.cutPower()
	want(t, "after a restart", b.dial().runtimeInfo("earliestMessageTimeStamp", "msgPutTotalTodayNow", "timerCongestNum"), fmt.Sprint(began, " 0 1"))
}

func TestDailyTotalsTurnAtMidnight(t *testing.T) {
	b := start(t, func(c *server.Config) {
		c.Clock.(interface{ Advance(time.Duration) }).Advance(12*time.Hour - time.Minute)
	})
	c := b.dial()
	c.fill("orders", 0, 3)
	b.clock.Advance(70 * time.Second)
	c = b.dial()
	c.fill("orders", 0, 4)
	want(t, "the totals", c.runtimeInfo("msgPutTotalYesterdayMorning", "msgPutTotalTodayMorning", "msgPutTotalTodayNow"), "0 3 7")
}

func TestSettingsCanBeReadAndNotChanged(t *testing.T) {
	b := start(t, func(c *server.Config) {
		c.DataDir, c.Cluster, c.Flush, c.Retention = "hidden-place", "集群", "async", "90m"
	})
	c := b.dial()
	text := c.wantSettings(`brokerClusterName=\u96c6\u7fa4`, "brokerRole=ASYNC_MASTER", "brokerId=0", "flushDiskType=ASYNC_FLUSH", "fileReservedTime=1.5")
	want(t, "whether they name the directory", strings.Contains(text, "hidden-place"), false)
	c.Call(25, nil, "flushDiskType=SYNC_FLUSH").Want(wire.NotSupported, "restart")
	c.Call(907, nil, nil).Want(wire.NotSupported, "does not apply", "apogee cluster status")
	c.Call(3005, nil, nil).Want(wire.NotSupported, "has no users")

	names := wiretest.Dial(t, b.Namesrv)
	names.Call(318, nil, "listenPort=1").Want(wire.NotSupported, "restart")
	_, port, _ := strings.Cut(b.Namesrv, ":")
	want(t, "whether the name server gives its port", strings.Contains(string(names.Call(wire.GetNamesrvConfig, nil, nil).OK().Body), "listenPort="+port+"\n"), true)
}

func TestProgressOfAllGroupsInTimeAndCloned(t *testing.T) {
	b := start(t)
	c, began := b.dial(), b.now()
	c.createTopic("orders", 2)
	c.Call(wire.UpdateTopic, with(topicFields("ledger", 1), fields{"order": true}), nil).OK()
	for range 3 {
		c.send("orders", 0, "").OK()
		c.send("ledger", 0, "").OK()
		b.clock.Advance(time.Second)
	}
	c.commit("readers", "orders", 0, 2)
	c.commit("readers", "ledger", 0, 1)
	c.pull("orders", 0, 2, nil).OK()

	all := func(ordered bool) string {
		var stats wire.AllConsumeStats
		c.Call(wire.GetAllConsumeStats, fields{"isOrder": ordered}, nil).OK().JSON(&stats)
		return fmt.Sprint(len(stats.Groups[0]["readers"]), stats.Lag, stats.InFlight)
	}
	want(t, "the topics, the lag and what is in flight", all(false), "2 3 1")
	want(t, "those of ordered topics", all(true), "1 2 0")

	var spans wire.TimeSpans
	c.Call(wire.GetTimeSpans, fields{"group": "readers", "topic": "orders"}, nil).OK().JSON(&spans)
	want(t, "the spans", fmt.Sprint(spans.Queues), fmt.Sprintf("[{{broker-a 0 orders} %d %d %d 1000} {{broker-a 1 orders} -1 -1 -1 0}]", began, began+2000, began+1000))

	clone := func(to string, more fields) string {
		c.Call(wire.CloneOffsets, with(fields{"srcGroup": "readers", "destGroup": to}, more), nil).OK()
		return fmt.Sprint(c.offset(to, "orders", 0), c.offset(to, "ledger", 0))
	}
	c.heartbeat("one", pushConsumer("readers", "ledger", "*"))
	want(t, "a clone of all", clone("all", fields{"offline": true}), "2 1")
	want(t, "a clone of one topic", clone("one", fields{"offline": true, "topic": "orders"}), "2 0")
	want(t, "a clone of what is subscribed", clone("subscribed", nil), "0 1")
	c.Call(wire.CloneOffsets, fields{"srcGroup": "readers", "destGroup": "no good"}, nil).Want(wire.InvalidParameter)
}

func TestProducersAndQueueEntriesAreListed(t *testing.T) {
	b := start(t)
	c := b.dial()
	c.heartbeat("one", pushConsumer("readers", "orders", "a"))
	for _, tag := range []string{"a", "b", "a", "a"} {
		c.send("orders", 0, "", "TAGS", tag).OK()
	}
	var producers wire.Producers
	c.Call(wire.GetAllProducers, nil, nil).OK().JSON(&producers)
	want(t, "the producers", fmt.Sprint(producers.Groups["producers"]), fmt.Sprintf("[{one %s JAVA %d %d}]", c.Socket.LocalAddr(), wire.Version, b.now()))

	ask := fields{"topic": "orders", "queueId": 0, "index": 1, "count": 2, "consumerGroup": "readers"}
	var entries wire.QueueEntries
	c.Call(wire.GetQueueEntries, ask, nil).OK().JSON(&entries)
	got := fmt.Sprint(entries.End)
	for _, e := range entries.Entries {
		got += fmt.Sprintf(" %c:%t", e.TagHash, e.Wanted)
	}
	want(t, "the end and the entries", got, "4 b:false a:true")
	c.Call(wire.GetQueueEntries, with(ask, fields{"index": 5}), nil).Want(wire.InvalidParameter, "from 0 to 4")
}

func TestAToolsQuestionsReachAConsumer(t *testing.T) {
	b := start(t)
	tool, consumer, who := b.dial(), b.dial(), fields{"consumerGroup": "readers", "clientId": "one"}
	tool.Call(wire.GetRunningInfo, who, nil).Want(wire.ConsumerNotOnline, "consumerConnection")
	consumer.heartbeat("one", pushConsumer("readers", "orders", "*"))

	// Two at once, answered out of order.
	first := tool.Send(wire.GetRunningInfo, with(who, fields{"jstackEnable": true}), nil)
	status := consumer.AwaitRequest(wire.GetRunningInfo)
	want(t, "the question", fmt.Sprint(status.Fields), "map[clientId:one consumerGroup:readers jstackEnable:true]")
	second := tool.Send(wire.ConsumeDirectly, with(who, fields{"msgId": tool.send("orders", 0, "again").OK().Fields["msgId"]}), nil)
	direct := consumer.AwaitRequest(wire.ConsumeDirectly)
	wantBodies(t, recordsOf(t, direct), "again")
	consumer.Answer(direct, wire.SystemError, "no such group here", "")
	tool.Await(second).Want(wire.SystemError, "client one refused: no such group here")
	consumer.Answer(status, wire.Success, "", `{"mqTable":{{"queueId":0}:{}}}`)
	consumer.Answer(status, wire.Success, "", "twice")
	want(t, "the answer", string(tool.Await(first).OK().Body), `{"mqTable":{{"queueId":0}:{}}}`)

	asked := tool.Send(wire.GetClientOffsets, fields{"group": "readers", "topic": "orders"}, nil)
	const table = `{{"brokerName":"broker-a","queueId":0,"topic":"orders"}:7}`
	consumer.Answer(consumer.AwaitRequest(wire.AskClientOffsets), wire.Success, "", `{"messageQueueTable":`+table+"}")
	want(t, "the offsets", string(tool.Await(asked).OK().Body), `{"consumerTable":{"one":`+table+"}}")

	half := tool.send("orders", 0, "undecided", "TRAN_MSG", "true", "PGROUP", "producers", "UNIQ_KEY", "H1").OK()
	tool.Call(wire.ConsumeDirectly, with(who, fields{"msgId": half.Fields["msgId"]}), nil).Want(wire.NoPermission, "not been committed")
	tool.Call(wire.ConsumeDirectly, with(who, fields{"msgId": "7"}), nil).Want(wire.InvalidParameter, "offset id")

	asked = tool.Send(wire.GetRunningInfo, who, nil)
	consumer.AwaitRequest(wire.GetRunningInfo)
	b.clock.Advance(wire.ClientPatience)
	tool.Await(asked).Want(wire.ConsumerTimeout, "did not answer")

	asked = tool.Send(wire.GetRunningInfo, who, nil)
	consumer.AwaitRequest(wire.GetRunningInfo)
	_ = consumer.Socket.Close()
	tool.Await(asked).Want(wire.ConsumerNotOnline, "left")
}

func TestEachCopySpeaksForItselfAndPassesQuestionsOn(t *testing.T) {
	inWorld(t, func(w *world) {
		group := w.voters(3)
		leader, consumer, tool := group[0].dial(), group[1].dial(), group[2].dial()
		tool.fill("orders", 0, 5)
		want(w.t, "the leader's figures", leader.runtimeInfo("brokerActive", "msgPutTotalTodayNow"), "true 5")
		want(w.t, "a follower's", tool.runtimeInfo("brokerActive", "msgPutTotalTodayNow"), "false 0")
		leader.wantSettings("brokerId=0", "brokerRole=SYNC_MASTER")
		tool.wantSettings("brokerId=3", "brokerRole=SLAVE")

		consumer.heartbeat("one", pushConsumer("readers", "orders", "*"))
		who := fields{"consumerGroup": "readers", "clientId": "one"}
		asked := tool.Send(wire.GetRunningInfo, who, nil)
		consumer.Answer(consumer.AwaitRequest(wire.GetRunningInfo), wire.Success, "", "well")
		want(w.t, "the answer through two followers", string(tool.Await(asked).OK().Body), "well")
		asked = tool.Send(wire.GetRunningInfo, who, nil)
		consumer.Answer(consumer.AwaitRequest(wire.GetRunningInfo), wire.SystemError, "unwell", "")
		tool.Await(asked).Want(wire.SystemError, "unwell")
	})
}

func TestTheGoClientGivesItsStatus(t *testing.T) {
	inWorld(t, func(w *world) {
		tool := w.masterAndSlaves(server.AsyncMaster, 0)[0].dial()
		tool.createTopic("orders", 1)
		tool.fill("orders", 0, 3)
		stuck, release := make(chan struct{}), make(chan struct{})
		options := mq.ConsumerOptions{Group: "readers", Subscriptions: []mq.Subscription{{Topic: "orders"}}, Start: mq.First(), Ordered: true}
		consumer, err := mq.NewConsumer(w.t.Context(), w.clientConfig(), options, func(_ context.Context, d *mq.Delivery) error {
			if d.Offset == 1 {
				close(stuck)
				<-release
			}
			return nil
		})
		w.must(err)
		defer func() { w.must(consumer.Close()) }()
		defer close(release)
		<-stuck
		var info wire.RunningInfo
		tool.Call(wire.GetRunningInfo, fields{"consumerGroup": "readers", "clientId": tool.members("readers")[0]}, nil).OK().JSON(&info)
		q := info.Queues[wire.QueueKey{BrokerName: "broker-a", Topic: "orders"}]
		want(w.t, "the status", fmt.Sprint(info.Properties["PROP_CONSUME_TYPE"], " ", q.Offset, q.Held, q.LastHeld, q.Locked), "CONSUME_PASSIVELY 1 2 2 true")
	})
}

func TestToolsSeeLiteTopics(t *testing.T) {
	withSDK(t, func(t *testing.T, _ *machine, s *sdk, tool *client) {
		s.send("a1 a2", inLite("a"))
		s.sync(addLite, "a b")
		s.ack(s.expectInOrder("a1 a2")[0])
		time.Sleep(time.Second)
		s.send("b1 b2 b3", inLite("b"))
		s.send("c1", inLite("c"))
		has := func(code wire.Code, ask fields, parts ...string) {
			t.Helper()
			body := string(tool.Call(code, ask, nil).OK().Body)
			for _, part := range parts {
				if !strings.Contains(body, part) {
					t.Errorf("the answer to %d lacks %s: %s", code, part, body)
				}
			}
		}
		has(wire.GetLiteOverview, nil, `"currentLmqNum":3`, `"liteSubscriptionCount":2`, `"groupMeta":{"orders":["readers"]}`)
		has(wire.GetLiteParent, fields{"topic": "orders"}, `"liteTopicCount":3`, `"ttl":-1`)
		has(wire.GetLiteTopic, fields{"parentTopic": "orders", "liteTopic": "b"}, `"maxOffset":3`, `"subscriber":[{"clientId":"`+s.id+`","group":"readers"}]`)
		has(wire.GetLiteClient, fields{"group": "readers", "clientId": s.id, "maxCount": 1}, `"liteTopicCount":2`, `"liteTopicSet":["a"]`)
		has(wire.GetLiteClient, fields{"group": "readers", "clientId": "absent"}, `"liteTopicCount":-1`)
		has(wire.GetLiteGroup, fields{"group": "readers", "liteTopic": "a"}, `"brokerOffset":2,"consumerOffset":1`, `"totalLagCount":1`)
		has(wire.GetLiteGroup, fields{"group": "readers", "topK": 1}, `"totalLagCount":4`, `"lagCount":3,"liteTopic":"b"}],"lagTimestampTopK"`, `"lagCount":1,"liteTopic":"a"}],"parent`)
		tool.Call(wire.GetLiteGroup, fields{"group": "others"}, nil).Want(wire.InvalidParameter, "reads no lite topics")
		tool.Call(wire.GetLiteParent, fields{"topic": "broker-a"}, nil).Want(wire.TopicNotExist)
	})
}

func TestAToolIsToldWhyAnSDKGivesNoStatus(t *testing.T) {
	withSDK(t, func(_ *testing.T, _ *machine, s *sdk, tool *client) {
		s.subscribe(pb.ClientType_PUSH_CONSUMER, "*")
		tool.Call(wire.GetRunningInfo, fields{"consumerGroup": s.group, "clientId": s.id}, nil).Want(wire.NotSupported, "uses gRPC")
	})
}
