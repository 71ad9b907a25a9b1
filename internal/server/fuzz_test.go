package server_test

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/server"
	"github.com/apogee/apogee/internal/wire"
)

// failOnError fails a test when the server logs an error, as it does for a panic that it survives.
type failOnError struct {
	slog.Handler
	t *testing.T
}

func (h failOnError) Handle(ctx context.Context, r slog.Record) error {
	if r.Level >= slog.LevelError {
		h.t.Fail()
	}
	return h.Handler.Handle(ctx, r)
}

var (
	doorCodes = []wire.Code{
		wire.SendMessage, wire.SendMessageV2, wire.SendBatchMessage, wire.SendReply, wire.SendReplyV2, wire.EndTransaction,
		wire.RecallMessage, wire.PullMessage, wire.LitePullMessage, wire.UpdateConsumerOffset, wire.LockQueues, wire.UnlockQueues,
		wire.SendMessageBack, wire.ResetOffsets, wire.QueryConsumerOffset, wire.Heartbeat, wire.UnregisterClient, wire.GetConsumerList,
		wire.CheckClientConfig, wire.GetMaxOffset, wire.GetMinOffset, wire.GetEarliestStoreTime, wire.SearchOffsetByTime, wire.ViewMessageByID,
		wire.QueryMessage, wire.UpdateTopic, wire.UpdateTopicList, wire.DeleteTopicInBroker, wire.GetTopicConfig, wire.GetAllTopicConfigs,
		wire.GetBrokerSystemTopic, wire.GetTopicStats, wire.GetGroupsOfTopic, wire.UpdateGroup, wire.UpdateGroupList, wire.DeleteGroup,
		wire.PopMessage, wire.AckMessage, wire.BatchAckMessage, wire.ChangeInvisibleTime, wire.QueryAssignment, wire.SetRequestMode,
		wire.GetGroupConfig, wire.GetAllGroupConfigs, wire.GetTopicsOfGroup, wire.GetConsumeStats, wire.GetConsumerConns, wire.GetProducerConns,
	}
	awkward = []any{
		"", 0, 1, 2, 3, 4, 8, 12, -1, -2, 1024, message.MaxQueues, math.MaxInt32, math.MinInt32, int64(math.MaxInt64), int64(math.MinInt64),
		true, "orders", "readers", "%RETRY%readers", "%DLQ%readers", message.TemplateTopic, "SQL92", "a > 1", "+reserve.time=1",
	}
	doorBodies = []any{
		nil, "body", "null", "{}",
		wire.HeartbeatBody{ClientID: "fuzz", Consumers: []wire.ConsumerData{pushConsumer("readers", "orders", "a")}},
		wire.LockRequest{Group: "readers", ClientID: "fuzz", Queues: []wire.Queue{{BrokerName: "broker-a", Topic: "orders"}, {BrokerName: "broker-a", Topic: "orders", QueueID: -1}}},
		`{"groupName":"readers","retryQueueNums":0,"retryMaxTimes":-5}`,
		`{"topicConfigList":[null,{"topicName":"orders","readQueueNums":9}],"groupConfigList":[null,{"groupName":"g"}]}`,
	}
	doorProperties = []string{
		message.Keys, message.Tags, message.UniqueID, message.MaxReconsume, message.ReplyTo, message.TimerDue, message.DelaySeconds,
		"DELAY", "TRAN_MSG", "PGROUP", "RECONSUME_TIME", "RETRY_TOPIC", "WAIT", "CHECK_IMMUNITY_TIME_IN_SECONDS",
	}
)

// everyField makes a sound request of nearly any code, so that a small change reaches deep.
func everyField() fields {
	all := fields{
		"group": "readers", "groupName": "readers", "producerGroup": "producers", "clientID": "fuzz", "offset": 1, "delayLevel": 0,
		"maxReconsumeTimes": 2, "commitOrRollback": wire.Commit, "commitLogOffset": 1, "tranStateTableOffset": 0, "timestamp": 0,
		"key": "k", "maxNum": 8, "beginTimestamp": 0, "endTimestamp": int64(math.MaxInt64), "isForce": true, "attributes": "",
		"expressionType": "TAG", "maxMsgBytes": 0, "subVersion": 0, "recallHandle": "x", "j": 0, "l": 16, "m": false,
		"defaultTopic": message.TemplateTopic, "defaultTopicQueueNums": 4, "bornTimestamp": 1, "flag": 0,
	}
	for _, more := range []fields{sendFields("orders", 0), topicFields("orders", 2), pullFields("readers", "orders", 0, 0)} {
		maps.Copy(all, more)
	}
	return with(all, fields{"commitOffset": 1})
}

// FuzzDoor sends any requests to a whole broker, which must log no error and start again.
// A request takes 8 bytes of the script: its code, its body, a property and two fields with their values.
func FuzzDoor(f *testing.F) {
	for i := range doorCodes {
		n := byte(i)
		f.Add([]byte{n, n, n, n, n, n, n + 1, n + 1, n, 4, 255, 0, 255, 0, 255, 0}, "text")
	}
	f.Fuzz(func(t *testing.T, script []byte, text string) {
		b := startAlone(t, func(c *server.Config) { c.Log = slog.New(failOnError{c.Log.Handler(), t}) })
		c := b.dial()
		c.send("orders", 0, "first", message.Keys, "k").OK()
		c.send("orders", 0, "half", "TRAN_MSG", "true", "PGROUP", "producers")
		values, bodies, names := append(slices.Clip(awkward), text), append(slices.Clip(doorBodies), text), slices.Sorted(maps.Keys(everyField()))
		for step := range slices.Chunk(script[:min(len(script)/8, 16)*8], 8) {
			request := everyField()
			if int(step[2]) < 4*len(doorProperties) {
				request["i"] = string(properties(pick(doorProperties, step[2]), fmt.Sprint(pick(values, step[3]))))
			}
			for change := range slices.Chunk(step[4:], 2) {
				if change[0] < 255 {
					request[pick(names, change[0])] = pick(values, change[1])
				}
			}
			code := pick(doorCodes, step[0])
			if opaque := c.Send(code, request, pick(bodies, step[1])); code != wire.PullMessage && code != wire.LitePullMessage {
				c.Await(opaque) // a pull may be held
			}
		}
		c.settle()
		b.clock.Advance(time.Minute)
		b.stop()
		b.open()
		c = b.dial()
		topic := strings.Repeat("z", 100) + fmt.Sprint(len(text)) // which no request can have named
		c.createTopic(topic, 1)
		c.send(topic, 0, "after").OK()
		wantBodies(t, recordsOf(t, c.pull(topic, 0, 0, fields{"consumerGroup": topic}).OK()), "after")
	})
}

func pick[T any](from []T, n byte) T { return from[int(n)%len(from)] }
