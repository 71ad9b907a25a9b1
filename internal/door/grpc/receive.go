package grpc

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/apogee/apogee/internal/broker/pop"
	"github.com/apogee/apogee/internal/door/grpc/pb"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/relay"
)

const (
	// maxPoll is RocketMQ's. One SDK's deadline is its poll time, and it counts on an earlier answer.
	maxPoll = 20 * time.Second
	// answerTime is left before a call's deadline, so that what is leased at the last moment arrives.
	answerTime = 1500 * time.Millisecond
	// leaderPoll is how often a waiting receive looks for a group's leader during an outage.
	leaderPoll = 100 * time.Millisecond
)

var noMessage = &pb.Status{Code: pb.Code_MESSAGE_NOT_FOUND, Message: "no new message"}

func (e *Edge) receive(s grpc.ServerStream) error {
	r, ctx := new(pb.ReceiveRequest), s.Context()
	c, err := e.callerOf(ctx)
	if err == nil {
		if err := s.RecvMsg(r); err != nil {
			return err
		}
		err = authorise(c.user, r)
	}
	var messages []*pb.Stored
	if err == nil {
		ctx, stop := whileValid(ctx, c.user)
		defer stop()
		messages, err = e.collect(ctx, c, r)
	}
	outcome := statusOK
	if err != nil {
		outcome = e.statusOf(err)
	} else if len(messages) == 0 {
		outcome = noMessage
	}
	err = s.SendMsg(&pb.ReceiveFrame{Content: &pb.ReceiveFrame_Status{Status: outcome}})
	for i := 0; i < len(messages) && err == nil; i++ {
		m := toMessage(r.GetMessageQueue().GetTopic(), messages[i])
		m.SystemProperties.ReceiptHandle, m.SystemProperties.DeliveryAttempt = &messages[i].Handle, &messages[i].Attempt
		m.SystemProperties.InvisibleDuration = r.GetInvisibleDuration()
		err = s.SendMsg(&pb.ReceiveFrame{Content: &pb.ReceiveFrame_Message{Message: m}})
	}
	if err == nil {
		err = s.SendMsg(&pb.ReceiveFrame{Content: &pb.ReceiveFrame_DeliveryTimestamp{DeliveryTimestamp: timestamppb.Now()}})
	}
	if err != nil { // SDKs hand over nothing of a stream that breaks
		e.release(c, r, messages)
	}
	return err
}

func pollTime(ctx context.Context, r *pb.ReceiveRequest) time.Duration {
	wait, margin := maxPoll, answerTime
	deadline, limited := ctx.Deadline()
	if r.GetLongPollingTimeout() != nil {
		wait, margin = min(wait, r.GetLongPollingTimeout().AsDuration()), margin/3
	}
	if left := time.Until(deadline); limited {
		wait = min(wait, left-min(margin, left/2))
	}
	return max(wait, 0)
}

// collect returns messages from whichever of a topic's groups has any.
func (e *Edge) collect(ctx context.Context, c caller, r *pb.ReceiveRequest) ([]*pb.Stored, error) {
	t, invisible := r.GetMessageQueue().GetTopic(), r.GetInvisibleDuration().AsDuration()
	switch err := checkReader(r.GetGroup(), t); {
	case err != nil:
		return nil, err
	case !r.GetAutoRenew() && (invisible < minInvisible || invisible > pop.MaxInvisible):
		return nil, fail(pb.Code_ILLEGAL_INVISIBLE_TIME, "a message cannot be received as invisible for %s; use %s to %s", invisible, minInvisible, pop.MaxInvisible)
	case r.GetLongPollingTimeout().AsDuration() < 0:
		return nil, fail(pb.Code_ILLEGAL_POLLING_TIME, "the time to wait is negative")
	case r.GetBatchSize() < 0:
		return nil, fail(pb.Code_BAD_REQUEST, "the number of messages to receive is negative")
	}
	r.BatchSize = cmp.Or(r.GetBatchSize(), pushBatch)
	until := time.Now().Add(pollTime(ctx, r))
	_, shares, err := e.groupsOf(ctx, c, t.GetName(), message.PermRead)
	if err != nil {
		return nil, err
	} else if len(shares) == 1 {
		return e.await(ctx, c, shares[0].group, r, until, e.closing.Done())
	}
	// Waiting on all at once may lease more than is wanted, so first each is asked in turn.
	turn := e.nextTurn()
	r.LongPollingTimeout = new(durationpb.Duration)
	for i := range shares {
		if messages, _ := e.takeFrom(ctx, c, shares[(turn+i)%len(shares)].group, r, nil); len(messages) > 0 {
			return messages, nil
		}
	}
	return e.awaitAny(ctx, c, shares, r, until)
}

func (e *Edge) awaitAny(ctx context.Context, c caller, shares []share, r *pb.ReceiveRequest, until time.Time) ([]*pb.Stored, error) {
	waiting, stop := context.WithCancel(e.closing)
	defer stop()
	batches, failures := make([][]*pb.Stored, len(shares)), make([]error, len(shares))
	each(shares, func(i int, s share) {
		if batches[i], failures[i] = e.await(ctx, c, s.group, proto.CloneOf(r), until, waiting.Done()); len(batches[i]) > 0 {
			stop()
		}
	})
	batches = slices.DeleteFunc(batches, func(b []*pb.Stored) bool { return len(b) == 0 })
	if len(batches) == 0 && !slices.Contains(failures, nil) {
		return nil, failures[0]
	} else if len(batches) == 0 {
		return nil, nil
	}
	e.release(c, r, slices.Concat(batches[1:]...))
	return batches[0], nil
}

// await waits on one group, through any change of its leader.
func (e *Edge) await(ctx context.Context, c caller, group string, r *pb.ReceiveRequest, until time.Time, stop <-chan struct{}) ([]*pb.Stored, error) {
	for {
		r.LongPollingTimeout = durationpb.New(max(time.Until(until), 0))
		messages, err := e.takeFrom(ctx, c, group, r, stop)
		if !errors.Is(err, errNoLeader) {
			return messages, err
		} else if !time.Now().Before(until) {
			if e.noteOutage(group) >= outagePatience {
				return nil, errDown(group)
			}
			return nil, nil
		}
		select {
		case <-time.After(min(leaderPoll, time.Until(until))):
		case <-stop:
			return nil, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// takeFrom makes one receive. To stop it, the stream is half closed rather than cancelled, since
// the answer may be on its way with leases in it.
func (e *Edge) takeFrom(ctx context.Context, c caller, group string, r *pb.ReceiveRequest, stop <-chan struct{}) (messages []*pb.Stored, err error) {
	err = e.try(ctx, c, group, func(l *Leader) (err error) {
		messages, err = l.receive(ctx, c, r, stop)
		return err
	}, func(ctx context.Context, link *grpc.ClientConn) error {
		ctx, cancel := context.WithCancel(ctx)
		var stopping sync.WaitGroup
		defer stopping.Wait()
		defer cancel()
		s, err := open(ctx, link, "Receive", r)
		if err != nil {
			return err
		}
		stopping.Go(func() {
			select {
			case <-stop:
				_ = s.CloseSend() // it never fails
			case <-ctx.Done():
			}
		})
		delivery := new(pb.Delivery)
		err = s.RecvMsg(delivery)
		messages = delivery.GetMessages()
		return err
	})
	return messages, err
}

func (e *Edge) receiveForOther(s grpc.ServerStream) error {
	r := new(pb.ReceiveRequest)
	if err := s.RecvMsg(r); err != nil {
		return err
	}
	waiting, stop := context.WithCancel(e.closing)
	defer stop()
	go func() {
		defer stop()
		_ = s.RecvMsg(new(pb.ReceiveRequest)) // it returns when the caller stops, or this call does
	}()
	return e.asLeader(s.Context(), func(l *Leader, c caller) error {
		messages, err := l.receive(s.Context(), c, r, waiting.Done())
		if err != nil {
			return err
		} else if len(messages) == 0 && e.closing.Err() != nil {
			return errNoLeader
		} else if err = s.SendMsg(&pb.Delivery{Messages: messages}); err != nil {
			_, _ = l.release(s.Context(), c, acksOf(r, messages))
			return context.Canceled
		}
		return nil
	})
}

func acksOf(r *pb.ReceiveRequest, messages []*pb.Stored) *pb.AckRequest {
	acks := &pb.AckRequest{Group: r.GetGroup()}
	for _, m := range messages {
		acks.Entries = append(acks.Entries, &pb.Ack{ReceiptHandle: m.GetHandle()})
	}
	return acks
}

// release gives back messages that will not reach their receiver.
func (e *Edge) release(c caller, r *pb.ReceiveRequest, messages []*pb.Stored) {
	if len(messages) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*relay.Patience)
	defer cancel()
	for group, part := range byGroup(acksOf(r, messages)) {
		_, _ = releaseLeases.ask(ctx, e, c, group, part.request) // or they lapse
	}
}
