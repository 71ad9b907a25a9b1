package datadir_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/durationpb"

	grpcdoor "github.com/apogee/apogee/internal/door/grpc"
	"github.com/apogee/apogee/internal/door/grpc/pb"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/wire"
)

var generateLeases = flag.String("generate-leases", "", "a new directory in which to make a fixture of the present format's leases")

// pop returns the bodies, each with how often it has come before, and what acknowledges them.
func (b *broker) pop() (described string, lease fields) {
	reply := b.Call(wire.PopMessage, fields{"consumerGroup": "billing", "topic": "orders", "queueId": -1, "maxMsgNums": 32, "invisibleTime": 60_000}, nil)
	for _, r := range b.records(reply) {
		described += fmt.Sprintf("%s:%d ", r.Body, r.ReconsumeTimes)
	}
	return described, fields{"consumerGroup": "billing", "topic": "orders", "queueId": 0, "extraInfo": fmt.Sprint("0 ", reply.Int("popTime"))}
}

// stream makes one gRPC call as the client "chatter", and reads so many answers.
func (b *broker) stream(method string, request any, answers ...any) {
	conn, err := grpc.NewClient(b.server.GRPC, grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(b.t, err)
	defer func() { _ = conn.Close() }()
	s, err := conn.NewStream(metadata.AppendToOutgoingContext(b.t.Context(), "x-mq-client-id", "chatter"), &grpc.StreamDesc{ServerStreams: true}, "/"+grpcdoor.Service+"/"+method)
	must(b.t, err)
	must(b.t, s.SendMsg(request))
	for _, answer := range answers {
		must(b.t, s.RecvMsg(answer))
	}
}

var chats, agents = &pb.Resource{Name: "chats"}, &pb.Resource{Name: "agents"}

func (b *broker) receiveLite() string {
	frame := new(pb.ReceiveFrame)
	b.stream("ReceiveMessage", &pb.ReceiveRequest{
		Group: agents, MessageQueue: &pb.MessageQueue{Topic: chats}, BatchSize: 1, InvisibleDuration: durationpb.New(time.Minute), LongPollingTimeout: durationpb.New(0),
	}, new(pb.ReceiveFrame), frame)
	return fmt.Sprintf("%s:%d", frame.GetMessage().GetBody(), frame.GetMessage().GetSystemProperties().GetDeliveryAttempt())
}

// TestThePresentFormatHoldsLeases is the generator of their fixture.
func TestThePresentFormatHoldsLeases(t *testing.T) {
	t.Parallel()
	dir := *generateLeases
	if dir == "" {
		dir = filepath.Join(t.TempDir(), "data")
	}
	b := serve(t, dir, fixtureStart)
	b.putTopic("orders", 1, "1000d")
	b.putTopic("chats", 1, "1000d")
	b.Call(wire.SetRequestMode, nil, wire.RequestMode{Group: "billing", Topic: "orders", Mode: wire.PopMode}).OK()
	b.send("orders", 0, "leased", message.MessageGroup, "k")
	b.send("orders", 0, "acknowledged")
	b.send("orders", 0, "behind", message.MessageGroup, "k")
	_, lease := b.pop()
	lease["offset"] = 1
	b.Call(wire.AckMessage, lease, nil).OK()
	b.send("chats", 0, "other", message.LiteTopic, "chat-1")
	b.send("chats", 0, "hello", message.LiteTopic, "chat-2")
	b.stream("SyncLiteSubscription", &pb.LiteRequest{Topic: chats, Group: agents, LiteTopicSet: []string{"chat-2"}}, new(pb.Outcome))
	want(t, "the lite message", b.receiveLite(), "hello:1")
	b.stop()
	must(t, os.RemoveAll(filepath.Join(dir, "ballast")))
	wantLeases(t, copyOf(t, dir))
}

// If this fails, users' directories no longer open. Mend the code, never the fixture.
func TestFormat1sLeasesOpenForEver(t *testing.T) {
	t.Parallel()
	wantLeases(t, copyOf(t, fixture+"-leases"))
	bare := copyOf(t, fixture+"-leases")
	removeDerived(t, bare)
	wantLeases(t, bare)
}

func wantLeases(t *testing.T, dir string) {
	apogee(t, 0, []string{"check", "--data-dir", dir}, "is sound")
	b := serve(t, dir, fixtureStart.Add(59*time.Second))
	var assigned wire.Assignments
	b.Call(wire.QueryAssignment, nil, wire.AssignmentQuery{Group: "billing", Topic: "orders", Model: wire.Clustering}).OK().JSON(&assigned)
	want(t, "the group's mode", assigned.All[0].Mode, wire.PopMode)
	got, _ := b.pop()
	want(t, "what comes during the lease", got, "")
	b.advance(time.Second)
	got, lease := b.pop()
	want(t, "what comes after it", got, "leased:1 ")
	lease["offset"] = 0
	b.Call(wire.AckMessage, lease, nil).OK()
	got, _ = b.pop()
	want(t, "what was waiting", got, "behind:0 ")
	want(t, "the lite message", b.receiveLite(), "hello:2")
	b.stop()
}
