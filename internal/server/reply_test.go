package server_test

import (
	"testing"

	"github.com/apogee/apogee/internal/wire"
)

func TestAReplyReachesARequesterThatHasSentNoHeartbeat(t *testing.T) {
	b := start(t)
	requester, responder := b.dial(), b.dial()
	requester.send("orders", 0, "ping", "REPLY_TO_CLIENT", "asker", "CORRELATION_ID", "7").OK()
	topic := string(responder.readAll("orders", 0)[0].Properties.Get("CLUSTER")) + "_REPLY_TOPIC"
	b.route(topic).OK()
	responder.Call(wire.SendReplyV2, sendFields(topic, 0, "REPLY_TO_CLIENT", "asker", "CORRELATION_ID", "7"), "pong").OK()
	want(t, "the reply", string(requester.AwaitRequest(wire.PushReply).Body), "pong")
	responder.Call(wire.SendReplyV2, sendFields(topic, 0, "REPLY_TO_CLIENT", "gone"), "lost").Want(wire.SystemError, "cannot reach")
	wantBodies(t, responder.readAll(topic, 0), "pong")
}

func TestLookUpByKeyIsExactAndImmediate(t *testing.T) {
	c := start(t).dial()
	c.send("orders", 0, "both", "KEYS", "a  b a", "UNIQ_KEY", "U1").OK()
	c.send("orders", 1, "prefix", "KEYS", "ab").OK()
	c.send("other", 0, "elsewhere", "KEYS", "a").OK()
	c.send("orders", 2, "impostor", "KEYS", "U1").OK()
	wantBodies(t, c.byKey("orders", "a"), "both")
	unique := fields{"topic": "orders", "key": "U1", "maxNum": 9, "beginTimestamp": 1, "endTimestamp": 2, "_UNIQUE_KEY_QUERY": true}
	wantBodies(t, recordsOf(t, c.Call(wire.QueryMessage, unique, nil).OK()), "both")
	c.Call(wire.QueryMessage, with(unique, fields{"_UNIQUE_KEY_QUERY": false}), nil).Want(wire.QueryNotFound)
}
