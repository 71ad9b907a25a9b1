package server_test

import (
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/server"
	"github.com/apogee/apogee/internal/wire"
)

func logOffsetOf(t *testing.T, offsetID string) int64 {
	t.Helper()
	offset, err := strconv.ParseInt(offsetID[len(offsetID)-16:], 16, 64)
	if err != nil {
		t.Fatal(err)
	}
	return offset
}

func TestAMessageComesBackAsSent(t *testing.T) {
	b := start(t)
	for queue, format := range []wire.Format{wire.JSON, wire.Binary} {
		c := b.dial()
		c.Header.Format = format
		sent := with(sendFields("orders", queue, "TAGS", "付款", "UNIQ_KEY", "ID1", "note", `"a\b" 🚀`), fields{"h": -7, "f": 0x301})
		receipt := c.Call(wire.SendMessageV2, sent, "hello").OK()
		want(t, "the reply's format", receipt.Format, format)
		want(t, "transactionId", receipt.Fields["transactionId"], "ID1")

		r := c.readAll("orders", queue)[0]
		want(t, "record", fmt.Sprintln(string(r.Topic), string(r.Body), r.Flag, r.SysFlag, r.BornTime, r.StoreTime, r.BodyCRC),
			fmt.Sprintln("orders", "hello", -7, 0x301, 1_700_000_000_000, b.now(), crc32.ChecksumIEEE([]byte("hello"))&0x7FFFFFFF))
		want(t, "born host", r.BornHost.String(), c.Socket.LocalAddr().String())
		want(t, "store host", r.StoreHost.String(), b.Broker)
		want(t, "offset id", receipt.Fields["msgId"], fmt.Sprintf("7F000001%08X%016X", r.StoreHost.Port(), r.LogOffset))
		for name, value := range map[string]string{"TAGS": "付款", "note": `"a\b" 🚀`, "CLUSTER": "DefaultCluster"} {
			want(t, name, string(r.Properties.Get(name)), value)
		}
		wantBodies(t, recordsOf(t, c.Call(wire.ViewMessageByID, fields{"offset": r.LogOffset}, nil).OK()), "hello")
	}
}

func batchOf(bodies ...string) (batch []byte) {
	for _, body := range bodies {
		batch = wire.AppendBatchItem(batch, &message.Message{Body: []byte(body)})
	}
	return batch
}

func TestABatchGetsConsecutiveOffsetsAndUniqueIDs(t *testing.T) {
	c := start(t).dial()
	c.send("orders", 2, "first").OK()
	receipt := c.Call(wire.SendBatchMessage, with(sendFields("orders", 2), fields{"m": true}), batchOf("a", "b", "c")).OK()
	want(t, "queueOffset", receipt.Int("queueOffset"), 1)
	records, seen := c.readAll("orders", 2), map[string]bool{}
	wantBodies(t, records, "first a b c")
	for i, id := range strings.Split(receipt.Fields["msgId"], ",") {
		want(t, "log offset", logOffsetOf(t, id), records[1+i].LogOffset)
		seen[string(records[1+i].Properties.Get("UNIQ_KEY"))] = true
	}
	want(t, "distinct unique ids", len(seen), 3)
}

func TestPipelinedSendsKeepTheirOrderThroughTopicCreationAndAPowerCut(t *testing.T) {
	b := start(t)
	c, opaques, bodies := b.dial(), []int32{}, []string{}
	for i := range 3000 {
		bodies = append(bodies, fmt.Sprint("message-", i))
		opaques = append(opaques, c.Send(wire.SendMessageV2, sendFields("fresh", 0), bodies[i]))
	}
	for i, opaque := range opaques {
		want(t, "queueOffset", c.Await(opaque).OK().Int("queueOffset"), int64(i))
	}
	b.cutPower()
	wantBodies(t, b.dial().readAll("fresh", 0), strings.Join(bodies, " "))
	b.route("fresh").OK()
}

func TestBadSendsAreRefusedAndStoreNothing(t *testing.T) {
	b := start(t)
	c, bystander := b.dial(), b.dial()
	c.createTopic("orders", 4)
	huge, batch := strings.Repeat("x", message.MaxBodyBytes+1), fields{"m": true}
	for name, tc := range map[string]struct {
		changes fields
		body    any
		code    wire.Code
		phrase  string
	}{
		"oversized body":       {nil, huge, wire.MessageIllegal, "limit is 4194304"},
		"oversized batch":      {batch, batchOf(huge[:3<<20], huge[:2<<20]), wire.MessageIllegal, "split it"},
		"truncated batch":      {batch, batchOf("a", "bcd")[:40], wire.MessageIllegal, "nothing was stored"},
		"empty batch":          {batch, nil, wire.MessageIllegal, "1 to 65536"},
		"countless batch":      {batch, batchOf(make([]string, 65537)...), wire.MessageIllegal, "1 to 65536"},
		"oversized properties": {fields{"i": string(properties("k", huge[:33000]))}, "x", wire.MessageIllegal, "limit is 32767"},
		"name with a slash":    {fields{"b": "../etc"}, "x", wire.InvalidParameter, "use only"},
		"long name":            {fields{"b": huge[:128]}, "x", wire.InvalidParameter, "1 to 127"},
		"no name":              {fields{"b": ""}, "x", wire.InvalidParameter, "topic is missing"},
		"reserved name":        {fields{"b": "SCHEDULE_TOPIC_XXXX"}, "x", wire.NoPermission, "reserved"},
		"the template":         {fields{"b": "TBW102"}, "x", wire.NoPermission, "reserved"},
		"no such queue":        {fields{"e": 4}, "x", wire.InvalidParameter, "no queue 4"},
		"queue is no number":   {fields{"e": "two"}, "x", wire.InvalidParameter, "queueId"},
		"unknown template":     {fields{"b": "other", "c": "orders"}, "x", wire.TopicNotExist, "create it"},
	} {
		t.Log(name)
		c.Call(wire.SendMessageV2, with(sendFields("orders", 0), tc.changes), tc.body).Want(tc.code, tc.phrase)
	}
	c.Call(9999, nil, nil).Want(wire.NotSupported, "9999")
	c.Call(wire.Heartbeat, nil, "{not json").Want(wire.InvalidParameter, "JSON")

	for _, junk := range []string{"GET / HTTP/1.1\r\n\r\n", "\x00\x00\x00\x08\x00\x00\x00\x04{\"co", "\x00\x00\x00\x05\x07\x00\x00\x00x", "\x00\x00\x00\x06\x01\x00\x00\x02ab"} {
		stranger := b.dial()
		stranger.Write([]byte(junk))
		stranger.AwaitClose()
	}
	want(t, "the first offset", bystander.send("orders", 0, huge[1:]).OK().Int("queueOffset"), 0)
	wantBodies(t, c.readAll("orders", 0), huge[1:])
	b.route("other").Want(wire.TopicNotExist)
}

func TestOnlyTheStartOfAMessageIsAnOffsetID(t *testing.T) {
	c := start(t).dial()
	last := logOffsetOf(t, c.send("orders", 0, "only").OK().Fields["msgId"])
	for offset := int64(-1); offset < last+3; offset++ {
		if reply := c.Call(wire.ViewMessageByID, fields{"offset": offset}, nil); offset != last {
			reply.Want(wire.QueryNotFound)
		}
	}
	c.Call(wire.DeleteTopicInBroker, fields{"topic": "orders"}, nil).OK()
	c.Call(wire.ViewMessageByID, fields{"offset": last}, nil).Want(wire.QueryNotFound, "deleted")
}

func TestAutoCreation(t *testing.T) {
	b := start(t)
	for asked, got := range map[int]int{2: 2, 4: 4, 100: 8} {
		name := fmt.Sprint("asked-", asked)
		b.dial().Call(wire.SendMessageV2, with(sendFields(name, -1), fields{"d": asked}), "x").OK()
		var route wire.Route
		b.route(name).OK().JSON(&route)
		want(t, name, route.Queues[0], wire.QueueData{BrokerName: "broker-a", Perm: 6, ReadQueues: got, WriteQueues: got})
		want(t, "the address", route.Brokers[0].Addresses[0], b.Broker)
	}
	// A producer may have borrowed a route with more queues, but not for long.
	want(t, "the queue", b.dial().send("asked-2", 7, "x").OK().Int("queueId"), 1)
	b.clock.Advance(65 * time.Second)
	b.dial().send("asked-2", 7, "x").Want(wire.InvalidParameter, "no queue 7")
}

func TestWithoutAutoCreation(t *testing.T) {
	b := start(t, func(c *server.Config) { c.AutoCreateTopics = false })
	c := b.dial()
	b.route(message.TemplateTopic).Want(wire.TopicNotExist)
	c.send("orders", 0, "x").Want(wire.TopicNotExist)
	c.heartbeat("one", pushConsumer("billing", "orders", "*"))
	b.route("orders").Want(wire.TopicNotExist)
	c.Call(wire.GetTopicConfig, fields{"topic": "%RETRY%billing"}, nil).OK()
}

func TestAOneWaySendGetsNoReply(t *testing.T) {
	c := start(t).dial()
	c.Header.Flag = wire.FlagOneWay
	c.Send(wire.SendMessageV2, sendFields("orders", 0), "quiet")
	c.Send(wire.SendMessageV2, sendFields("bad name", 0), "refused")
	c.Header.Flag = 0
	c.send("orders", 0, "loud").OK()
	wantBodies(t, c.readAll("orders", 0), "quiet loud")
	want(t, "other replies", len(c.Unclaimed()), 0)
}
