package remoting

import (
	"cmp"
	"strings"

	"github.com/apogee/apogee/internal/auth"
	"github.com/apogee/apogee/internal/broker/admin"
	"github.com/apogee/apogee/internal/wire"
)

// These requests concern how far groups have got.

func (s *session) consumeStats(report ...admin.TopicProgress) wire.ConsumeStats {
	body := wire.ConsumeStats{Queues: map[wire.QueueKey]wire.QueueProgress{}}
	for _, t := range report {
		body.Rate += t.Rate
		for i, p := range t.Queues {
			body.Queues[s.queueKey(t.Topic, i)] = wire.QueueProgress{End: p.End, Committed: p.Committed, Pulled: p.Pulled, LastConsumed: p.LastConsumed}
		}
	}
	return body
}

func (s *session) groupProgress(request *wire.Command) error {
	params := request.Params()
	topics := strings.FieldsFunc(string(request.Field("topic"))+";"+string(request.Field("topicList")), func(r rune) bool { return r == ';' })
	report, err := s.Admin.GroupProgress(params.String("consumerGroup"), topics)
	return s.answer(request, s.consumeStats(report...), cmp.Or(params.Err, err))
}

func (s *session) allProgress(request *wire.Command) error {
	params := request.Params()
	report, err := s.Admin.AllProgress(params.BoolOr("isOrder", false))
	byGroup := map[string][]wire.ConsumeStats{}
	body := wire.AllConsumeStats{Groups: []map[string][]wire.ConsumeStats{byGroup}, Address: s.storeHost.String()}
	for _, t := range report {
		byGroup[t.Group] = append(byGroup[t.Group], s.consumeStats(t))
		for _, p := range t.Queues {
			body.Lag, body.InFlight = body.Lag+p.End-p.Committed, body.InFlight+p.Pulled-p.Committed
		}
	}
	return s.answer(request, body, err)
}

func (s *session) timeSpans(request *wire.Command) error {
	params := request.Params()
	topic := params.String("topic")
	spans, err := s.Admin.Spans(params.String("group"), topic)
	body := wire.TimeSpans{Queues: make([]wire.TimeSpan, len(spans))}
	for i, span := range spans {
		body.Queues[i] = wire.TimeSpan{
			Queue: wire.Queue(s.queueKey(topic, i)), Oldest: cmp.Or(span.Oldest, -1), Newest: cmp.Or(span.Newest, -1),
			Consumed: cmp.Or(span.LastConsumed, span.Oldest, -1), Delay: span.Delay,
		}
	}
	return s.answer(request, body, cmp.Or(params.Err, err))
}

func (s *session) cloneOffsets(request *wire.Command) error {
	params := request.Params()
	c := admin.Cloning{From: params.String("srcGroup"), To: params.String("destGroup"), Topic: string(request.Field("topic")), Subscribed: !params.BoolOr("offline", false)}
	if params.Err != nil {
		return params.Err
	}
	if caller := s.conn.Caller(); caller != nil { // it is a reset
		c.Allowed = func(topic string) error {
			return caller.LogRefusal("clone a group's offsets", caller.OnTopic(auth.Sub|auth.Get|auth.Update, topic))
		}
	}
	return s.done(request.Header, s.Admin.Clone(c))
}
