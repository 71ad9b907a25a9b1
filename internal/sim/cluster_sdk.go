package sim

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/durationpb"

	grpcdoor "github.com/apogee/apogee/internal/door/grpc"
	"github.com/apogee/apogee/internal/door/grpc/pb"
)

const (
	sdkInvisible = 10 * time.Second // the least that the gRPC door takes on a receive
	pushLease    = 40 * time.Second // the least that a push consumer's lease lasts
)

// An sdk pops by gRPC, through any node and from any broker group.
type sdk struct {
	*fleet
	dice
	push    bool // its leases renew themselves
	attempt int  // names a push consumer's receive, and stays the same until one is answered
	node    *machine
	conn    *grpc.ClientConn // nil if it is not connected
}

func (f *fleet) newSDK() *sdk {
	f.sdk = &sdk{fleet: f, dice: newDice(f.random.Uint64(), 0), push: f.oneIn(4)}
	return f.sdk
}

func (s *sdk) hangUp() {
	if s != nil && s.conn != nil {
		_ = s.conn.Close()
		s.conn = nil
	}
}

// call reports whether a call was answered. After a failure, and at times anyway, it changes node.
func (s *sdk) call(name string, exchange func(ctx context.Context) (*pb.Status, error), answers ...pb.Code) bool {
	var (
		status *pb.Status
		err    error
	)
	if s.conn == nil {
		s.node = pick(s, s.brokers...)
		s.conn, err = grpc.NewClient("passthrough:///"+s.node.at(s.node.config.GRPCPort), grpc.WithTransportCredentials(insecure.NewCredentials()),
			grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
				return s.outside.Dial(ctx, "tcp", address)
			}))
		s.require(err == nil, ErrProgress, "%v", err)
	}
	s.wait(func() {
		ctx, cancel := context.WithTimeout(metadata.AppendToOutgoingContext(s.ctx, "x-mq-client-id", "sdk"), clientTimeout)
		defer cancel()
		status, err = exchange(ctx)
	})
	s.log("%s by gRPC at %v: %v %s %v", name, s.node, status.GetCode(), status.GetMessage(), err)
	answered := err == nil && (status.GetCode() == pb.Code_OK || slices.Contains(answers, status.GetCode()))
	s.require(answered || !s.faultless, ErrProgress, "%s by gRPC has not succeeded, though there is no fault", name)
	if answered {
		s.Counts["gRPC calls answered"]++
	} else {
		s.Counts["gRPC calls unknown"]++
	}
	if !answered || s.oneIn(30) {
		s.hangUp()
	}
	return answered
}

func methodOf(name string) string    { return "/" + grpcdoor.Service + "/" + name }
func resource(name any) *pb.Resource { return &pb.Resource{Name: fmt.Sprint(name)} }
func lasting(ms int64) *durationpb.Duration {
	return durationpb.New(time.Duration(ms) * time.Millisecond)
}

func (s *sdk) receive(g popper, count int) *receive {
	r := &receive{group: g, invisible: sdkInvisible.Milliseconds(), asked: s.moment()}
	request := &pb.ReceiveRequest{
		Group: resource(g), MessageQueue: &pb.MessageQueue{Topic: resource(jobsTopic)}, BatchSize: int32(count),
		InvisibleDuration: lasting(r.invisible), LongPollingTimeout: lasting(pick[int64](s, 0, 400)),
	}
	if s.push {
		r.invisible, request.InvisibleDuration = pushLease.Milliseconds(), nil
		request.AutoRenew, request.AttemptId = true, new(fmt.Sprint(s.attempt))
	}
	var messages []*pb.Message
	answered := s.call(fmt.Sprint(g, " receive"), func(ctx context.Context) (status *pb.Status, err error) {
		stream, err := s.conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, methodOf("ReceiveMessage"))
		if err == nil {
			err = stream.SendMsg(request)
		}
		for err == nil {
			frame := new(pb.ReceiveFrame)
			if err = stream.RecvMsg(frame); frame.GetStatus() != nil {
				status = frame.GetStatus()
			} else if frame.GetMessage() != nil {
				messages = append(messages, frame.GetMessage())
			}
		}
		if errors.Is(err, io.EOF) {
			err = nil
		}
		return status, err
	}, pb.Code_MESSAGE_NOT_FOUND)
	if !answered { // SDKs hand over nothing of a stream that breaks
		return r
	}
	r.answered, s.attempt = s.moment(), s.attempt+1
	for _, m := range messages {
		p := m.GetSystemProperties()
		d := &delivery{receive: r, message: s.sentWith(m.GetBody()), attempt: int(p.GetDeliveryAttempt()), receipt: p.GetReceiptHandle()}
		d.queue = d.message.topic.queues[0]
		// Only the handle has the pop time, by which the model orders a message's deliveries.
		_, err := fmt.Sscan(d.receipt, new(string), new(int64), new(int), &d.offset, &d.poppedAt)
		s.require(err == nil, ErrAnswer, "message %v has the handle %q", d.message, d.receipt)
		s.deliver(d)
		s.Counts["messages popped by gRPC"]++
		if s.push {
			s.Counts["messages popped by a push consumer"]++
		}
	}
	s.log("  %v", r.got)
	return r
}

func outcomeOf(answered bool, status *pb.Status) outcome {
	switch {
	case answered && status.GetCode() == pb.Code_OK:
		return succeeded
	case answered && status.GetCode() == pb.Code_INVALID_RECEIPT_HANDLE:
		return failed
	}
	return unknown
}

func (s *sdk) ack(deliveries []*delivery) {
	request, response := &pb.AckRequest{Group: resource(deliveries[0].group), Topic: resource(jobsTopic)}, new(pb.AckResponse)
	var verdicts []verdict
	for _, d := range deliveries {
		request.Entries = append(request.Entries, &pb.Ack{ReceiptHandle: d.receipt})
		verdicts = append(verdicts, s.acknowledging(d, s.moment(), false))
	}
	answered := s.call(fmt.Sprint("ack ", deliveries), func(ctx context.Context) (*pb.Status, error) {
		err := s.conn.Invoke(ctx, methodOf("AckMessage"), request, response)
		return response.GetStatus(), err
	}, pb.Code_INVALID_RECEIPT_HANDLE, pb.Code_MULTIPLE_RESULTS)
	for i, judge := range verdicts {
		status := response.GetStatus()
		if i < len(response.GetEntries()) {
			status = response.GetEntries()[i].GetStatus()
		}
		judge(outcomeOf(answered, status), s.moment())
	}
}

func (s *sdk) change(d *delivery, invisible int64, uncounted bool) {
	request := &pb.ChangeRequest{
		Group: resource(d.group), Topic: resource(jobsTopic), ReceiptHandle: d.receipt, InvisibleDuration: lasting(invisible), Suspend: &uncounted,
	}
	response, judge := new(pb.ChangeResponse), s.changing(d, s.moment(), invisible, uncounted)
	answered := s.call(hiding(d, invisible, uncounted), func(ctx context.Context) (*pb.Status, error) {
		err := s.conn.Invoke(ctx, methodOf("ChangeInvisibleDuration"), request, response)
		return response.GetStatus(), err
	}, pb.Code_INVALID_RECEIPT_HANDLE)
	judge(outcomeOf(answered, response.GetStatus()), s.moment())
}
