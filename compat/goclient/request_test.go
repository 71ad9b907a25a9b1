package goclient

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"

	"github.com/apogee/apogee/compat/internal/harness"
)

func TestRequestReply(t *testing.T) {
	harness.ApogeeOnly(t, "refuses a prompt reply, not knowing this client until its next heartbeat")
	s := withTopic(t, 1)
	replier := s.newProducer()
	s.consume(everything, func(_ context.Context, request *primitive.MessageExt) consumer.ConsumeResult {
		reply, err := consumer.CreateReplyMessage(request, nil)
		if err == nil {
			reply.Body = bytes.ToUpper(request.Body) // the client drops a body given to CreateReplyMessage
			_, err = replier.SendSync(t.Context(), reply)
		}
		if err != nil && t.Context().Err() == nil {
			t.Error(err)
		}
		return consumer.ConsumeSuccess
	})

	requester := s.newProducer()
	for _, question := range []string{"one", "two"} {
		reply, err := requester.Request(t.Context(), harness.Patience, primitive.NewMessage(s.topic, []byte(question)))
		must(t, err)
		equal(t, "reply", string(reply.Body), strings.ToUpper(question))
	}
}

func TestTraceToOwnTopic(t *testing.T) {
	s := withTopic(t, 1)
	traces := s.about(unique("trace"))
	traces.createTopic(1)
	s.checkTrace(traces)
}

func TestTraceToSystemTopic(t *testing.T) {
	s := withTopic(t, 1)
	s.checkTrace(s.about("RMQ_SYS_TRACE_TOPIC"))
}

func (s *scenario) checkTrace(traces *scenario) {
	config := &primitive.TraceConfig{TraceTopic: traces.topic, Access: primitive.Local, NamesrvAddrs: []string{s.server.Namesrv}}
	s.subscribe("*", consumer.WithTrace(config))

	sent, err := s.newProducer(producer.WithTrace(config)).SendSync(s.t.Context(), s.message("traced"))

	must(s.t, err)
	in := traces.subscribe("*")
	harness.Await(s.t, harness.Patience, func() error {
		seen := map[string]bool{}
		for record := range strings.SplitSeq(strings.Join(in.bodies(), ""), "\x02") {
			if kind, _, _ := strings.Cut(record, "\x01"); strings.Contains(record, sent.MsgID) {
				seen[kind] = true
			}
		}
		return differ("trace records", seen, map[string]bool{"Pub": true, "SubBefore": true, "SubAfter": true})
	})
}

func TestNamespacesKeepOneNameApart(t *testing.T) {
	s := newScenario(t, harness.Shared(t))
	namespaces := []string{"test", "live"}
	for _, namespace := range namespaces {
		s.about(fmt.Sprint(namespace, "%", s.topic)).createTopic(1)
		must(t, syncSend(s.newProducer(producer.WithNamespace(namespace)))(primitive.NewMessage(s.topic, []byte(namespace))))
	}

	for _, namespace := range namespaces {
		s.subscribe("*", consumer.WithNamespace(namespace)).awaitExactly(harness.Patience, namespace)
	}
}
