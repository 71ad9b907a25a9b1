package remoting

import (
	"cmp"
	"strings"

	"github.com/apogee/apogee/internal/auth"
	"github.com/apogee/apogee/internal/broker/filter"
	"github.com/apogee/apogee/internal/broker/query"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/placement"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/wire"
)

func (s *session) queueBound(request *wire.Command) error {
	params := request.Params()
	if err := s.Tenure.CheckLeads(); err != nil && params.BoolOr(wire.FieldLeaderOnly, false) {
		return err
	}
	bound, end := s.Queries.Bounds(params.String("topic"), params.Int("queueId"))
	if request.Code == wire.GetMaxOffset {
		bound = end
	}
	return s.answerNumber(request, "offset", bound, params.Err)
}

func (s *session) oldestTime(request *wire.Command) error {
	params := request.Params()
	time, err := s.Queries.OldestTime(params.String("topic"), params.Int("queueId"))
	return s.answerNumber(request, "timestamp", cmp.Or(time, -1), cmp.Or(params.Err, err))
}

func (s *session) searchTime(request *wire.Command) error {
	params, search := request.Params(), s.Queries.FirstSince
	if strings.EqualFold(string(request.Field("boundaryType")), "UPPER") {
		search = s.Queries.LastUntil
	}
	offset, err := search(params.String("topic"), params.Int("queueId"), params.Int64("timestamp"))
	return s.answerNumber(request, "offset", offset, cmp.Or(params.Err, err))
}

func (s *session) viewMessage(request *wire.Command) error {
	params, records := request.Params(), s.newRecords()
	logOffset := params.Int64("offset")
	if params.Err != nil {
		return params.Err
	}
	var denied error
	err := s.Queries.ByLogOffset(logOffset, func(t *topic.Topic, m *message.Stored) {
		if denied = s.conn.Caller().OnTopicOfMessage(auth.Sub|auth.Get, t.Name); denied == nil {
			records.add(t.Name, m)
		}
	})
	if err = cmp.Or(err, denied); err != nil {
		return err
	}
	s.conn.Reply(request.Header, wire.Success).SendBuffer(records.body)
	return nil
}

func (s *session) queryKey(request *wire.Command) error {
	params, records, kind := request.Params(), s.newRecords(), string(request.Field("indexType"))
	q := query.KeyQuery{
		Topic: params.String("topic"), Key: params.String("key"), MaxMessages: params.Int("maxNum"),
		Since: params.Int64("beginTimestamp"), Until: params.Int64("endTimestamp"),
		UniqueOnly: params.BoolOr("_UNIQUE_KEY_QUERY", false) || kind == "U",
	}
	if params.Err != nil {
		return params.Err
	}
	if kind == "T" || len(request.Field("lastKey")) > 0 {
		return refusal.Unsupported.Errorf("Apogee does not look messages up by tag, nor in pages; use a key and a time range")
	}
	var newest message.Stored
	err := s.Queries.ByKey(q, func(t *topic.Topic, m *message.Stored) {
		newest.StoreTime, newest.LogOffset = max(newest.StoreTime, m.StoreTime), max(newest.LogOffset, m.LogOffset)
		records.add(t.Name, m)
	})
	if err != nil {
		return err
	}
	reply := s.conn.Reply(request.Header, wire.Success)
	reply.Int("indexLastUpdateTimestamp", newest.StoreTime)
	reply.Int("indexLastUpdatePhyoffset", newest.LogOffset)
	reply.SendBuffer(records.body)
	return nil
}

// queueEntries also says, given a group that is online, which of the messages its filter wants.
func (s *session) queueEntries(request *wire.Command) (err error) {
	params, group := request.Params(), string(request.Field("consumerGroup"))
	name, queue, from, count := params.String("topic"), params.Int("queueId"), params.Int64("index"), params.Int("count")
	if params.Err != nil {
		return params.Err
	}
	body := wire.QueueEntries{Entries: []wire.QueueEntry{}}
	var wants *filter.Filter
	for _, m := range s.Members.Consumers(group) {
		if sub, ok := m.Subscriptions[name]; ok && sub.Err == nil {
			body.Subscription, wants = new(subscriptionOf(name, sub)), sub.Filter
		}
	}
	if group != "" && body.Subscription == nil {
		body.Note = "no client of that group is online with a subscription to this topic, so eval says nothing"
	}
	body.First, body.End, err = s.Admin.Entries(name, queue, from, count, func(m *message.Stored) {
		body.Entries = append(body.Entries, wire.QueueEntry{
			LogOffset: m.LogOffset, Size: m.Size(), TagHash: placement.Hash(string(m.Properties.Get(message.Tags))),
			Wanted: body.Subscription != nil && wants.Matches(m.Properties) && (len(m.Audience) == 0 || string(m.Audience) == group),
		})
	})
	return s.answer(request, body, err)
}
