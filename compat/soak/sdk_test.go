package soak

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/apogee/apogee/internal/door/grpc/pb"
)

const (
	service = "/apache.rocketmq.v2.MessagingService/"
	lease   = 10 * time.Second // the least that there can be
)

// An sdk makes the calls of RocketMQ 5's SDKs, on a connection and with an id of its own.
type sdk struct {
	*grpc.ClientConn
	ctx context.Context
}

func (s *soak) dial() sdk {
	node := s.cluster.Nodes[int(s.joins.Load())%len(s.cluster.Nodes)]
	conn, err := grpc.NewClient("passthrough:///"+node.GRPC(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	s.ok(err)
	return sdk{conn, metadata.AppendToOutgoingContext(context.Background(), "x-mq-client-id", rand.Text())}
}

func (c sdk) call(method string, request any, response interface{ GetStatus() *pb.Status }) error {
	if err := c.Invoke(c.ctx, service+method, request, response); err != nil {
		return err
	}
	return failure(method, response.GetStatus())
}

func failure(method string, s *pb.Status) error {
	if s.GetCode() == pb.Code_OK || s.GetCode() == pb.Code_MESSAGE_NOT_FOUND {
		return nil
	}
	return fmt.Errorf("%s: %v", method, s)
}

func named(name string) *pb.Resource { return &pb.Resource{Name: name} }

func (s *soak) publish(st *stream, rate int, mark func(n int, p *pb.SystemProperties)) {
	c := s.dial()
	s.Cleanup(func() { s.ok(c.Close()) })
	s.repeat(rate, func() {
		n, p := st.next(), &pb.SystemProperties{MessageId: rand.Text()}
		mark(n, p)
		request := &pb.SendRequest{Messages: []*pb.Message{{Topic: named(st.topic), SystemProperties: p, Body: bodyOf(n, 0)}}}
		if s.ok(c.call("SendMessage", request, new(pb.SendResponse))) {
			st.settle(n, accepted)
		}
	})
}

// pop has a group with changing members receive a stream. Each calls prepare first.
func (s *soak) pop(st *stream, prepare func(c sdk, group string) error) {
	r := st.read("pop", everything)
	s.churn(func() func() {
		c := s.dial()
		s.ok(prepare(c, r.group))
		var running sync.WaitGroup
		member, leave := context.WithCancel(c.ctx)
		running.Go(func() {
			for member.Err() == nil {
				if err := c.receive(member, r); member.Err() == nil && !s.ok(err) {
					return
				}
			}
		})
		return func() { // with no goodbye, and perhaps with leases
			leave()
			running.Wait()
			s.ok(c.Close())
		}
	})
}

// receive acknowledges all but one message in 500, whose first lease it lets lapse.
func (c sdk) receive(ctx context.Context, r *reading) error {
	stream, err := c.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, service+"ReceiveMessage")
	if err != nil {
		return err
	}
	err = stream.SendMsg(&pb.ReceiveRequest{
		Group: named(r.group), MessageQueue: &pb.MessageQueue{Topic: named(r.topic)}, BatchSize: 32,
		FilterExpression: &pb.FilterExpression{Type: pb.FilterType_TAG, Expression: "*"}, InvisibleDuration: durationpb.New(lease),
	})
	acks := &pb.AckRequest{Group: named(r.group), Topic: named(r.topic)}
	for err == nil {
		frame := new(pb.ReceiveFrame)
		if err = stream.RecvMsg(frame); frame.GetStatus() != nil {
			err = failure("ReceiveMessage", frame.GetStatus())
		} else if m := frame.GetMessage(); m != nil {
			r.deliver(m.GetBody())
			p := m.GetSystemProperties()
			if n, _ := numberOf(m.GetBody()); n%500 != 1 || p.GetDeliveryAttempt() > 1 {
				acks.Entries = append(acks.Entries, &pb.Ack{MessageId: p.GetMessageId(), ReceiptHandle: p.GetReceiptHandle()})
			}
		}
	}
	if !errors.Is(err, io.EOF) {
		return err
	} else if len(acks.GetEntries()) == 0 {
		return nil
	}
	// An acknowledgement is refused if a stall has let its lease lapse, and the message then comes again.
	return c.Invoke(ctx, service+"AckMessage", acks, new(pb.AckResponse))
}

func asIs(sdk, string) error { return nil }

func (s *soak) popped() {
	st := s.newStream("popped", false)
	s.pop(st, asIs)
	s.publish(st, 200, func(int, *pb.SystemProperties) {})
}

func (s *soak) fifo() {
	st := s.newStream("fifo", true)
	s.pop(st, asIs)
	s.publish(st, 100, func(n int, p *pb.SystemProperties) { p.MessageGroup = new(keyOf(n)) })
}

func (s *soak) priority() {
	st := s.newStream("priority", false)
	s.pop(st, asIs)
	s.publish(st, 50, func(n int, p *pb.SystemProperties) { p.Priority = new(int32(n % 4)) })
}

func (s *soak) lite() {
	st := s.newStream("lite", true)
	s.pop(st, func(c sdk, group string) error {
		request := &pb.LiteRequest{Topic: named(st.topic), Group: named(group)}
		for n := range keys {
			request.LiteTopicSet = append(request.LiteTopicSet, keyOf(n))
		}
		return c.call("SyncLiteSubscription", request, new(pb.Outcome))
	})
	s.publish(st, 50, func(n int, p *pb.SystemProperties) { p.LiteTopic = new(keyOf(n)) })
}
