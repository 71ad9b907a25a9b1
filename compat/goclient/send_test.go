package goclient

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"

	"github.com/apogee/apogee/compat/internal/harness"
)

func TestSyncSend(t *testing.T) {
	s := withTopic(t, 4)
	roundRobin := s.newProducer()
	for i, body := range numbered("m", 8) {
		result, err := roundRobin.SendSync(t.Context(), s.message(body))
		must(t, err)
		equal(t, "status", result.Status, primitive.SendOK)
		equal(t, "queue offset", result.QueueOffset, int64(i/4))

		stored := s.read(result.MessageQueue.QueueId, i/4+1)[i/4]
		equal(t, "body", string(stored.Body), body)
		equal(t, "message id", stored.MsgId, result.MsgID)
		equal(t, "offset id", stored.OffsetMsgId, result.OffsetMsgID)
		equal(t, "store host", stored.StoreHost, s.server.Broker)
	}
}

func TestAsyncSend(t *testing.T) {
	s := withTopic(t, 1)
	sent := numbered("m", 200)
	results, errs := make([]*primitive.SendResult, len(sent)), make([]error, len(sent))
	var callbacks sync.WaitGroup
	for i, body := range sent {
		callbacks.Add(1)
		must(t, s.producer.SendAsync(t.Context(), func(_ context.Context, result *primitive.SendResult, err error) {
			results[i], errs[i] = result, err
			callbacks.Done()
		}, s.message(body)))
	}
	callbacks.Wait()

	stored := bodies(s.read(0, len(sent)))
	for i, body := range sent {
		must(t, errs[i])
		equal(t, "body at the acknowledged offset", stored[results[i].QueueOffset], body)
	}
}

func TestOneWaySend(t *testing.T) {
	s := withTopic(t, 1)
	sent := numbered("m", 50)
	for _, body := range sent {
		must(t, s.producer.SendOneWay(t.Context(), s.message(body)))
	}
	equal(t, "stored", sorted(bodies(s.read(0, len(sent)))), sorted(sent))
}

func TestBatchSend(t *testing.T) {
	s := withTopic(t, 1)
	s.send(s.message("before"))
	var batch []*primitive.Message
	for i, body := range numbered("m", 40) {
		m := s.message(body).WithTag("tag-" + body).WithKeys([]string{"key-" + body})
		m.Flag = int32(i)
		batch = append(batch, m)
	}

	result := s.send(batch...)

	equal(t, "first offset", result.QueueOffset, 1)
	var offsetIDs []string
	for i, m := range s.read(0, 41)[1:] {
		body := fmt.Sprint("m", i)
		equal(t, "item", []any{string(m.Body), m.GetTags(), strings.TrimSpace(m.GetKeys()), m.Flag},
			[]any{body, "tag-" + body, "key-" + body, int32(i)})
		offsetIDs = append(offsetIDs, m.OffsetMsgId)
	}
	equal(t, "offset ids", strings.Split(result.OffsetMsgID, ","), offsetIDs)
}

func TestTagKeysFlagAndProperties(t *testing.T) {
	s := withTopic(t, 1)
	properties := map[string]string{
		"emoji":       "🚀 to the 🌕",
		"quotes":      `she said "no" and 'yes'`,
		"backslashes": `C:\new\table\u0041\`,
		"controls":    "line\nfeed\ttab\r",
		"escaped":     "<a>&\u2028",
		"ключ":        "值",
	}
	sent := s.message(noise(1, 300)).WithTag("订单-é").WithKeys([]string{"order-1", "客户-7"})
	sent.Flag = -123_456_789
	for name, value := range properties {
		sent.WithProperty(name, value)
	}

	s.send(sent)

	got := s.read(0, 1)[0]
	equal(t, "topic", got.Topic, s.topic)
	equal(t, "body", string(got.Body), noise(1, 300))
	equal(t, "tag", got.GetTags(), "订单-é")
	equal(t, "keys", strings.Fields(got.GetKeys()), []string{"order-1", "客户-7"})
	equal(t, "flag", got.Flag, -123_456_789)
	for name, value := range properties {
		equal(t, name, got.GetProperty(name), value)
	}
}

func TestCompressedBody(t *testing.T) {
	s := withTopic(t, 1)
	text := strings.Repeat("compress me ", 10_000)

	s.send(s.message(text))

	got := s.read(0, 1)[0]
	equal(t, "body", string(got.Body), text)
	if int(got.StoreSize) > len(text)/10 {
		t.Errorf("stored %d bytes for a body that compresses to a few hundred", got.StoreSize)
	}
}

func TestLargestBody(t *testing.T) {
	s := withTopic(t, 1)
	body := noise(1, maxBody)

	_, err := s.newProducer(uncompressed).SendSync(t.Context(), s.message(body))

	must(t, err)
	equal(t, "body", bodies(s.read(0, 1)), []string{body})
}

const maxBody = 4 << 20

// uncompressed sends bodies at their exact size.
var uncompressed = producer.WithCompressMsgBodyOverHowmuch(2 * maxBody)

func TestSendWithoutWaitingForTheDisk(t *testing.T) {
	s := withTopic(t, 1)
	sent := numbered("m", 30)
	for i, body := range sent {
		m := s.message(body)
		m.WithProperty(primitive.PropertyWaitStoreMsgOk, fmt.Sprint(i%3 == 0))
		equal(t, "queue offset", s.send(m).QueueOffset, int64(i))
	}
	equal(t, "stored", bodies(s.read(0, len(sent))), sent)
}

func TestFirstSendCreatesTheTopic(t *testing.T) {
	s := newScenario(t, harness.Shared(t))

	result, err := s.newProducer().SendSync(t.Context(), s.message("first"))

	must(t, err)
	s.awaitRoute(4)
	equal(t, "stored", bodies(s.read(result.MessageQueue.QueueId, 1)), []string{"first"})
}
