package grpc

import (
	"context"
	"time"

	"github.com/apogee/apogee/internal/broker"
	"github.com/apogee/apogee/internal/broker/pop"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/door/grpc/pb"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/refusal"
)

// topicPoll is how often a receive looks for a topic that has yet to be created.
const topicPoll = 50 * time.Millisecond

func (l *Leader) receive(ctx context.Context, c caller, r *pb.ReceiveRequest, stop <-chan struct{}) ([]*pb.Stored, error) {
	if err := l.Tenure.Use(); err != nil {
		return nil, err
	}
	defer l.Tenure.Done()
	expression, err := expressionOf(r.GetFilterExpression())
	if err != nil {
		return nil, err
	}
	request := pop.Request{
		Group: r.GetGroup().GetName(), Topic: r.GetMessageQueue().GetTopic().GetName(), Queue: pop.AnyQueue, Filter: expression,
		MaxMessages: int(r.GetBatchSize()), Invisible: r.GetInvisibleDuration().AsDuration(), AutoRenew: r.GetAutoRenew(),
		Client: c.id, Attempt: r.GetAttemptId(), Arrived: c.arrived, Wait: r.GetLongPollingTimeout().AsDuration(), Stop: stop,
	}
	// Its first send will create the topic. A receive does not, or a deleted one would come back.
	for until := time.Now().Add(request.Wait); l.Topics.Find(request.Topic) == nil && (l.Topics.AutoCreates() || topic.IsGroupsOwn(request.Topic)); {
		if _, err := l.Filters.Compile(expression); err != nil || request.Wait <= 0 {
			return nil, err
		}
		select {
		case <-time.After(min(topicPoll, request.Wait)):
			request.Wait = time.Until(until)
		case <-stop:
			return nil, nil
		case <-l.Ended:
			return nil, errNoLeader
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	leased, err := l.Pops.Receive(ctx, &request)
	messages := make([]*pb.Stored, len(leased))
	for i := range leased {
		messages[i] = l.toStored(&leased[i].Stored, encodeReceipt(l.BrokerName, leased[i].Handle))
		messages[i].Attempt = int32(leased[i].Attempt)
	}
	return messages, err
}

// handlesOf gives one that is malformed a topic that does not exist.
func handlesOf(r *pb.AckRequest) []pop.Handle {
	handles := make([]pop.Handle, len(r.GetEntries()))
	for i, a := range r.GetEntries() {
		_, handles[i], _ = decodeReceipt(a.GetReceiptHandle())
	}
	return handles
}

func (l *Leader) ack(ctx context.Context, _ caller, r *pb.AckRequest) (*pb.AckResponse, error) {
	var refused []error
	handles := handlesOf(r)
	err := await(ctx, func(w broker.Waiter) (err error) {
		refused, err = l.Pops.Ack(r.GetGroup().GetName(), handles, w)
		return err
	})
	response := refuseAck(r, statusOK)
	if refused != nil {
		for i, entry := range response.GetEntries() {
			if entry.Status = statusOf(refused[i]); handles[i].Topic == 0 {
				entry.Status = statusOf(errBadReceipt)
			}
		}
		response.Status = common(len(refused), func(i int) *pb.Status { return response.GetEntries()[i].GetStatus() })
	}
	return response, err
}

func (l *Leader) release(_ context.Context, _ caller, r *pb.AckRequest) (*pb.Outcome, error) {
	l.Pops.Release(r.GetGroup().GetName(), handlesOf(r))
	return done, nil
}

func (l *Leader) change(ctx context.Context, _ caller, r *pb.ChangeRequest) (*pb.ChangeResponse, error) {
	_, h, err := decodeReceipt(r.GetReceiptHandle())
	if err == nil {
		change := pop.Change{Invisible: r.GetInvisibleDuration().AsDuration(), Uncounted: r.GetSuspend()}
		err = await(ctx, func(w broker.Waiter) error { return l.Pops.Change(r.GetGroup().GetName(), h, change, w) })
	}
	return &pb.ChangeResponse{Status: statusOK, ReceiptHandle: r.GetReceiptHandle()}, err
}

func (l *Leader) bury(_ context.Context, _ caller, r *pb.DeadLetterRequest) (*pb.Outcome, error) {
	_, h, err := decodeReceipt(r.GetReceiptHandle())
	if err != nil {
		return nil, err
	}
	return done, l.Pops.Bury(r.GetGroup().GetName(), h)
}

func (l *Leader) lite(_ context.Context, c caller, r *pb.LiteRequest) (_ *pb.Outcome, err error) {
	change := pop.LiteChange{Group: r.GetGroup().GetName(), Topic: r.GetTopic().GetName(), Client: c.id}
	switch r.GetAction() {
	case pb.LiteSubscriptionAction_PARTIAL_ADD:
		change.Add = r.GetLiteTopicSet()
		if change.Start, err = startOf(r.GetOffsetOption()); err != nil {
			return nil, err
		}
	case pb.LiteSubscriptionAction_PARTIAL_REMOVE:
		change.Remove = r.GetLiteTopicSet()
	case pb.LiteSubscriptionAction_COMPLETE_ADD:
		change.Add, change.Only, change.Repeated = r.GetLiteTopicSet(), true, true
	case pb.LiteSubscriptionAction_COMPLETE_REMOVE:
		change.Only = true
	default:
		return nil, refusal.Unsupported.Errorf("there is no action %d on lite topics", r.GetAction())
	}
	if l.Topics.Find(change.Topic) == nil && r.GetAction() == pb.LiteSubscriptionAction_PARTIAL_ADD {
		if _, err := l.Topics.CreateFrom(change.Topic, message.TemplateTopic, message.DefaultQueues); err != nil {
			return nil, err
		}
	}
	evicted, err := l.Pops.ChangeLite(change)
	for _, e := range evicted {
		l.tell(e.Client, &pb.TelemetryCommand{Command: &pb.TelemetryCommand_NotifyUnsubscribeLiteCommand{NotifyUnsubscribeLiteCommand: &pb.LiteEviction{LiteTopic: e.LiteTopic}}})
	}
	return done, err
}

// startOf returns nil to go on from where the group is.
func startOf(o *pb.OffsetOption) (*pop.LiteStart, error) {
	if min(o.GetOffset(), o.GetTailN(), o.GetTimestamp()) < 0 {
		return nil, fail(pb.Code_ILLEGAL_OFFSET, "an offset, a count or a time is negative")
	}
	switch o.GetOffsetType().(type) {
	case *pb.OffsetOption_Offset, *pb.OffsetOption_Timestamp:
		return &pop.LiteStart{Offset: o.GetOffset(), Time: o.GetTimestamp()}, nil
	}
	switch {
	case o.GetTailN() > 0:
		return &pop.LiteStart{Back: o.GetTailN()}, nil
	case o.GetPolicy() == pb.OffsetOption_MIN:
		return &pop.LiteStart{}, nil
	case o.GetPolicy() == pb.OffsetOption_MAX:
		return &pop.LiteEnd, nil
	}
	return nil, nil
}

func (l *Leader) heartbeat(_ context.Context, c caller, r *pb.Presence) (*pb.Outcome, error) {
	l.Pops.Seen(r.GetGroup().GetName(), c.id)
	return done, nil
}

func (l *Leader) goodbye(_ context.Context, c caller, r *pb.Presence) (*pb.Outcome, error) {
	l.Members.Leave(l.attendantOf(c), r.GetGroup().GetName(), "")
	l.Pops.Leave(r.GetGroup().GetName(), c.id)
	return done, nil
}
