package remoting

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/apogee/apogee/internal/broker"
	"github.com/apogee/apogee/internal/broker/filter"
	"github.com/apogee/apogee/internal/broker/pop"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/wire"
)

// The classic Java client makes a message's handle itself, from the answer's pop time and the
// record's queue and offset. It sends that back as extraInfo, where the pop time is the second word.

func (s *session) pop(request *wire.Command) error {
	params := request.Params()
	millis := func(name string) time.Duration {
		return time.Duration(min(max(params.Int64Or(name, 0), 0), 2*pop.MaxInvisible.Milliseconds())) * time.Millisecond
	}
	r := &pop.Request{
		Group: params.String("consumerGroup"), Topic: params.String("topic"), Queue: max(params.Int("queueId"), pop.AnyQueue),
		MaxMessages: params.Int("maxMsgNums"), Invisible: millis("invisibleTime"), Wait: millis("pollTime"),
		Filter:    filter.Expression{Language: string(request.Field("expType")), Text: string(request.Field("exp"))},
		FromFirst: params.IntOr("initMode", wire.PopFromLast) != wire.PopFromLast, Stop: s.hurry,
		Client: s.remote.String(), Attempt: string(request.Field("attemptId")),
	}
	if params.Err != nil {
		return params.Err
	} else if params.BoolOr("order", false) && !s.Groups.Settings(r.Group).Orderly {
		return refusal.Invalid.Errorf("group %s is not ordered; make it so with mqadmin updateSubGroup -o true", r.Group)
	}
	header := request.Header
	s.meanwhile(header, request.Size(), func() error { return s.answerPop(header, r) })
	return nil
}

func (s *session) answerPop(request wire.Header, r *pop.Request) error {
	leased, err := s.Pops.Receive(s.alive, r)
	if err != nil && !errors.Is(err, context.Canceled) {
		return err
	}
	code, records, poppedAt := wire.PollingTimeout, s.newRecords(), int64(0)
	for i := range leased {
		m := &leased[i].Stored
		code, poppedAt, m.ReconsumeTimes = wire.Success, leased[i].Handle.PoppedAt, int32(leased[i].Attempt-1)
		records.add(r.Topic, m)
	}
	reply := s.conn.Reply(request, code)
	reply.Int("popTime", poppedAt)
	reply.Int("invisibleTime", r.Invisible.Milliseconds())
	reply.Int("reviveQid", 0)
	reply.Int("restNum", 0)
	reply.SendBuffer(records.body)
	return nil
}

func (s *session) handleOf(params *wire.Params) (group string, h pop.Handle, err error) {
	group, name, words := params.String("consumerGroup"), params.String("topic"), strings.Fields(params.String("extraInfo"))
	h.Queue, h.Offset = params.Int("queueId"), params.Int64("offset")
	if params.Err != nil {
		return "", h, params.Err
	} else if len(words) > 1 {
		h.PoppedAt, _ = strconv.ParseInt(words[1], 10, 64) // 0 is no delivery's
	}
	t, err := s.Topics.Get(name)
	if err == nil {
		h.Topic = t.ID
	}
	return group, h, err
}

func (s *session) ack(request *wire.Command) error {
	group, h, err := s.handleOf(new(request.Params()))
	if err != nil {
		return err
	}
	return s.ackAll(request, map[string][]pop.Handle{group: {h}}, true)
}

func (s *session) batchAck(request *wire.Command) error {
	var body wire.BatchAcks
	if err := wire.UnmarshalBody(request.Body, &body); err != nil {
		return err
	}
	byGroup, count := map[string][]pop.Handle{}, 0
	for _, a := range body.Acks {
		t := s.Topics.Find(a.Topic)
		for bit := 0; t != nil && bit < 8*len(a.Bits); bit++ {
			if a.Bits[bit/8]&(1<<(bit%8)) == 0 {
				continue
			} else if count++; count > maxBatchAcks {
				return refusal.Invalid.Errorf("one request acknowledges over %d messages; split it", maxBatchAcks)
			}
			byGroup[a.Group] = append(byGroup[a.Group], pop.Handle{Topic: t.ID, Queue: a.Queue, Offset: a.Start + int64(bit), PoppedAt: a.PoppedAt})
		}
	}
	return s.ackAll(request, byGroup, false)
}

const maxBatchAcks = 1 << 16

// ackAll answers once all are on disk. One that is stale fails the request only if strict.
func (s *session) ackAll(request *wire.Command, byGroup map[string][]pop.Handle, strict bool) error {
	return s.whenStored(request, func(waiter broker.Waiter) error {
		for group, handles := range byGroup {
			refused, err := s.Pops.Ack(group, handles, nil)
			if err == nil && strict && refused != nil {
				err = refused[0]
			}
			if err != nil {
				return err
			}
		}
		_, err := s.Pops.Ack("", nil, waiter)
		return err
	})
}

func (s *session) changeInvisible(request *wire.Command) error {
	params := request.Params()
	invisible := min(params.Int64("invisibleTime"), 2*pop.MaxInvisible.Milliseconds())
	change := pop.Change{Invisible: time.Duration(max(invisible, -1)) * time.Millisecond, Uncounted: params.BoolOr("suspend", false)}
	group, h, err := s.handleOf(&params)
	if err != nil {
		return err
	}
	header, hold := request.Header, s.conn.Hold(request.Size())
	err = s.Pops.Change(group, h, change, broker.WaiterFunc(func(err error) {
		if err != nil {
			s.conn.Refuse(header, err).Post(hold)
			return
		}
		// The handle stays as it is, and the client adds the two to know when the lease ends.
		reply := s.conn.Reply(header, wire.Success)
		reply.Int("popTime", h.PoppedAt)
		reply.Int("invisibleTime", s.Pops.Clock.Now().UnixMilli()+invisible-h.PoppedAt)
		reply.Int("reviveQid", 0)
		reply.Post(hold)
	}))
	if err != nil {
		s.conn.Release(hold)
	}
	return err
}

func (s *session) setRequestMode(request *wire.Command) error {
	var body wire.RequestMode
	if err := wire.UnmarshalBody(request.Body, &body); err != nil {
		return err
	} else if body.Mode != wire.PopMode && body.Mode != wire.PullMode {
		return refusal.Invalid.Errorf("there is no mode %.40q; use POP or PULL", body.Mode)
	}
	return s.done(request.Header, s.Pops.SetMode(body.Group, body.Topic, body.Mode == wire.PopMode))
}

func (s *session) assignment(request *wire.Command) error {
	var q wire.AssignmentQuery
	if err := wire.UnmarshalBody(request.Body, &q); err != nil {
		return err
	}
	queues, pops, err := s.Pops.Assign(pop.Assignee{
		Broker: s.BrokerName, Group: q.Group, Topic: q.Topic, Client: q.ClientID, Broadcast: q.Model == wire.Broadcasting, Strategy: q.Strategy,
	})
	body, mode := wire.Assignments{All: []wire.Assignment{}}, wire.PullMode
	if pops {
		mode = wire.PopMode
	}
	for _, queue := range queues {
		body.All = append(body.All, wire.Assignment{Queue: wire.Queue{BrokerName: queue.Broker, QueueID: queue.Number, Topic: q.Topic}, Mode: mode})
	}
	return s.answer(request, body, err)
}
