package remoting

import (
	"cmp"

	"github.com/apogee/apogee/internal/broker"
	"github.com/apogee/apogee/internal/broker/admin"
	"github.com/apogee/apogee/internal/broker/offset"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/wire"
)

func (s *session) commitOffset(request *wire.Command) error {
	params := request.Params()
	group, topic := params.String("consumerGroup"), params.String("topic")
	queue, next := params.Int("queueId"), params.Int64("commitOffset")
	if params.Err != nil {
		return params.Err
	}
	t, err := s.Topics.Get(topic)
	if err != nil {
		return cmp.Or(s.Tenure.CheckLeads(), err) // a copy that is behind may not have it yet
	}
	// Java consumers commit one-way, and Go ones never do.
	c := offset.Commit{Group: group, Topic: t, Queue: queue, Offset: next, ByTool: !request.IsOneWay() && request.Language != wire.Go}
	return s.whenStored(request, func(waiter broker.Waiter) error { return s.Offsets.Commit(c, waiter) })
}

// whenStored starts a change, and answers the request when the change tells its waiter.
func (s *session) whenStored(request *wire.Command, change func(broker.Waiter) error) error {
	header, hold := request.Header, s.conn.Hold(request.Size())
	err := change(broker.WaiterFunc(func(err error) {
		if err != nil {
			s.conn.Refuse(header, err).Post(hold)
		} else {
			s.conn.Reply(header, wire.Success).Post(hold)
		}
	}))
	if err != nil {
		s.conn.Release(hold)
	}
	return err
}

func (s *session) queryOffset(request *wire.Command) error {
	params := request.Params()
	q := offset.Query{
		Group: params.String("consumerGroup"), Topic: params.String("topic"), Queue: params.Int("queueId"),
		Client: s, CommittedOnly: !params.BoolOr("setZeroIfNotFound", true),
	}
	if params.Err != nil {
		return params.Err
	}
	start, err := s.Offsets.Query(q)
	if kind := refusal.KindOf(err); err != nil && (kind == refusal.Internal || kind == refusal.Unavailable) {
		// Java 4.9 takes any error for "no offset", and skips or replays the queue.
		s.conn.Abort(err)
		return nil
	}
	if err == nil && start == offset.None {
		err = refusal.NotFound.Errorf("group %s has no offset in queue %d of topic %s", q.Group, q.Queue, q.Topic)
	}
	return s.answerNumber(request, "offset", start, err)
}

func (s *session) resetOffsets(request *wire.Command) error {
	params := request.Params()
	r := admin.Reset{
		Group: params.String("group"), Topic: params.String("topic"), Queue: params.IntOr("queueId", -1),
		Offset: params.Int64Or("offset", -1), Time: params.Int64Or("timestamp", -1),
		// RocketMQ 5 ignores this field, and its tools do not always set it.
		BackwardsOnly: request.Version < wire.Version5 && !params.BoolOr("isForce", true),
	}
	if params.Err != nil {
		return params.Err
	}
	offsets, err := s.Admin.Reset(r)
	body := wire.Offsets{Queues: map[wire.QueueKey]int64{}}
	for queue, offset := range offsets {
		body.Queues[s.queueKey(r.Topic, queue)] = offset
	}
	return s.answer(request, body, err)
}
