package server_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/durationpb"

	grpcdoor "github.com/apogee/apogee/internal/door/grpc"
	"github.com/apogee/apogee/internal/door/grpc/pb"
	"github.com/apogee/apogee/internal/server"
	"github.com/apogee/apogee/internal/wire"
)

// An sdk calls as RocketMQ 5's do. It reads "orders" as the group "readers", unless told otherwise.
type sdk struct {
	t            *testing.T
	conn         *grpc.ClientConn
	id, language string
	group, topic string
	version      string
}

var serial atomic.Int64

// withSDK runs a story on a lone broker, with a client of each protocol.
func withSDK(t *testing.T, story func(t *testing.T, m *machine, s *sdk, classic *client)) {
	inWorld(t, func(w *world) {
		m := w.machine(server.Serve).start()
		w.ready(m)
		story(w.t, m, m.sdk(), m.dial())
		time.Sleep(time.Second) // for the answers to calls in the background
	})
}

func (m *machine) sdk(options ...grpc.DialOption) *sdk {
	conn, err := grpc.NewClient("passthrough:///"+m.at(8081), append([]grpc.DialOption{
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			return m.outside.Dial(ctx, "tcp", address)
		}),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: 10 * time.Millisecond, Multiplier: 1, MaxDelay: time.Second}, MinConnectTimeout: time.Second}),
		grpc.WithDefaultCallOptions(grpc.WaitForReady(true), grpc.MaxCallRecvMsgSize(64<<20)),
	}, options...)...)
	m.must(err)
	m.leaving = append(m.leaving, conn)
	return &sdk{m.t, conn, fmt.Sprint("sdk-", serial.Add(1)), "PYTHON", "readers", "orders", ""}
}

func (s sdk) as(group string) *sdk { s.group = group; return &s }
func (s sdk) on(topic string) *sdk { s.topic = topic; return &s }

func (s *sdk) context(timeout time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeout(metadata.AppendToOutgoingContext(context.Background(), "x-mq-client-id", s.id, "x-mq-language", s.language,
		"x-mq-client-version", s.version), timeout)
}

func named(name string) *pb.Resource { return &pb.Resource{Name: name} }

func invoke[Response any](s *sdk, method string, request any) *Response {
	s.t.Helper()
	ctx, cancel := s.context(10 * time.Second)
	defer cancel()
	response := new(Response)
	if err := s.conn.Invoke(ctx, "/"+grpcdoor.Service+"/"+method, request, response); err != nil {
		s.t.Fatalf("%s: %v", method, err)
	}
	return response
}

func (s *sdk) wantCode(status *pb.Status, code pb.Code, saying ...string) {
	s.t.Helper()
	if status.GetCode() != code || !strings.Contains(status.GetMessage(), strings.Join(saying, "")) {
		s.t.Fatalf("got %s, %q; want %s, %q", status.GetCode(), status.GetMessage(), code, saying)
	}
}

type option = func(*pb.SystemProperties)

func inGroup(name string) option { return func(p *pb.SystemProperties) { p.MessageGroup = &name } }
func tagged(tag string) option   { return func(p *pb.SystemProperties) { p.Tag = &tag } }
func inLite(name string) option  { return func(p *pb.SystemProperties) { p.LiteTopic = &name } }

func (s *sdk) message(body string, options ...option) *pb.Message {
	p := &pb.SystemProperties{MessageId: fmt.Sprintf("01%032X", serial.Add(1))}
	for _, o := range options {
		o(p)
	}
	return &pb.Message{Topic: named(s.topic), Body: []byte(body), SystemProperties: p}
}

func (s *sdk) submit(messages ...*pb.Message) *pb.SendResponse {
	s.t.Helper()
	return invoke[pb.SendResponse](s, "SendMessage", &pb.SendRequest{Messages: messages})
}

// send sends one message for each word, and returns the last one's result.
func (s *sdk) send(words string, options ...option) (result *pb.SendResult) {
	s.t.Helper()
	for body := range strings.FieldsSeq(words) {
		m := s.message(body, options...)
		response := s.submit(m)
		for attempt := 1; attempt < 3 && response.GetStatus().GetCode() == pb.Code_INTERNAL_SERVER_ERROR; attempt++ {
			response = s.submit(m)
		}
		s.wantCode(response.GetStatus(), pb.Code_OK)
		result = response.GetEntries()[0]
	}
	return result
}

const invisible = 30 * time.Second

type wish = func(*pb.ReceiveRequest)

func waiting(d time.Duration) wish {
	return func(r *pb.ReceiveRequest) { r.LongPollingTimeout = durationpb.New(d) }
}
func atMost(n int32) wish { return func(r *pb.ReceiveRequest) { r.BatchSize = n } }
func pushed(r *pb.ReceiveRequest) {
	r.AutoRenew, r.InvisibleDuration = true, nil
}

func matching(kind pb.FilterType, expression string) wish {
	return func(r *pb.ReceiveRequest) {
		r.FilterExpression = &pb.FilterExpression{Type: kind, Expression: expression}
	}
}

// poll does not wait, unless it is wished to.
func (s *sdk) poll(wishes ...wish) (status *pb.Status, messages []*pb.Message, err error) {
	r := &pb.ReceiveRequest{
		Group: named(s.group), MessageQueue: &pb.MessageQueue{Topic: named(s.topic)}, BatchSize: 32,
		InvisibleDuration: durationpb.New(invisible), LongPollingTimeout: durationpb.New(0),
	}
	for _, w := range wishes {
		w(r)
	}
	ctx, cancel := s.context(30 * time.Second)
	defer cancel()
	stream, err := s.conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, "/"+grpcdoor.Service+"/ReceiveMessage")
	if err == nil {
		err = stream.SendMsg(r)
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
		return status, messages, nil
	}
	return nil, nil, err
}

func (s *sdk) receive(wishes ...wish) []*pb.Message {
	s.t.Helper()
	status, messages, err := s.poll(wishes...)
	want(s.t, "the error", err, nil)
	if len(messages) == 0 {
		s.wantCode(status, pb.Code_MESSAGE_NOT_FOUND)
	} else {
		s.wantCode(status, pb.Code_OK)
	}
	return messages
}

// words describes messages by their bodies, with the attempt if it is not the first: "a b#2".
func words(messages []*pb.Message) (all []string) {
	for _, m := range messages {
		all = append(all, strings.TrimSuffix(fmt.Sprintf("%s#%d", m.GetBody(), m.GetSystemProperties().GetDeliveryAttempt()), "#1"))
	}
	return all
}

// expect makes one receive, and returns its messages in the order of their bodies.
func (s *sdk) expect(sorted string, wishes ...wish) []*pb.Message {
	s.t.Helper()
	messages := s.receive(wishes...)
	slices.SortFunc(messages, func(a, b *pb.Message) int { return slices.Compare(a.GetBody(), b.GetBody()) })
	want(s.t, "what was received", strings.Join(words(messages), " "), sorted)
	return messages
}

// expectInOrder makes one receive.
func (s *sdk) expectInOrder(ordered string, wishes ...wish) []*pb.Message {
	s.t.Helper()
	messages := s.receive(wishes...)
	want(s.t, "what was received", strings.Join(words(messages), " "), ordered)
	return messages
}

// drain receives and acknowledges until nothing comes for a second.
func (s *sdk) drain() (all []string) {
	s.t.Helper()
	for {
		messages := s.receive(waiting(time.Second))
		if len(messages) == 0 {
			return all
		}
		all = append(all, words(messages)...)
		s.ack(messages...)
	}
}

func handleOf(m *pb.Message) string { return m.GetSystemProperties().GetReceiptHandle() }

func (s *sdk) tryAck(messages ...*pb.Message) *pb.AckResponse {
	s.t.Helper()
	r := &pb.AckRequest{Group: named(s.group), Topic: named(s.topic)}
	for _, m := range messages {
		r.Entries = append(r.Entries, &pb.Ack{ReceiptHandle: handleOf(m)})
	}
	return invoke[pb.AckResponse](s, "AckMessage", r)
}

func (s *sdk) ack(messages ...*pb.Message) {
	s.t.Helper()
	s.wantCode(s.tryAck(messages...).GetStatus(), pb.Code_OK)
}

func (s *sdk) tryChange(m *pb.Message, d time.Duration) *pb.ChangeResponse {
	s.t.Helper()
	return invoke[pb.ChangeResponse](s, "ChangeInvisibleDuration",
		&pb.ChangeRequest{Group: named(s.group), Topic: named(s.topic), ReceiptHandle: handleOf(m), InvisibleDuration: durationpb.New(d)})
}

func (s *sdk) change(m *pb.Message, d time.Duration) {
	s.t.Helper()
	response := s.tryChange(m, d)
	s.wantCode(response.GetStatus(), pb.Code_OK)
	m.SystemProperties.ReceiptHandle = &response.ReceiptHandle
}

func (s *sdk) presence(method string) {
	s.t.Helper()
	s.wantCode(invoke[pb.Outcome](s, method, &pb.Presence{Group: named(s.group)}).GetStatus(), pb.Code_OK)
}

// A telemetry is an open stream, and the settings that it was answered with.
type telemetry struct {
	settings *pb.Settings
	status   *pb.Status
	commands chan *pb.TelemetryCommand
	close    func()
}

func (s *sdk) open(settings *pb.Settings) *telemetry {
	s.t.Helper()
	ctx, cancel := s.context(1000 * time.Hour)
	stream, err := s.conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true, ClientStreams: true}, "/"+grpcdoor.Service+"/Telemetry")
	want(s.t, "the error", err, nil)
	want(s.t, "the error", stream.SendMsg(&pb.TelemetryCommand{Command: &pb.TelemetryCommand_Settings{Settings: settings}}), nil)
	first, commands := new(pb.TelemetryCommand), make(chan *pb.TelemetryCommand, 100)
	want(s.t, "the error", stream.RecvMsg(first), nil)
	go func() {
		defer cancel()
		for command := new(pb.TelemetryCommand); stream.RecvMsg(command) == nil; command = new(pb.TelemetryCommand) {
			commands <- command
		}
	}()
	return &telemetry{first.GetSettings(), first.GetStatus(), commands, cancel}
}

func (s *sdk) produce(topics ...*pb.Resource) *telemetry {
	s.t.Helper()
	return s.open(&pb.Settings{ClientType: pb.ClientType_PRODUCER.Enum(), PubSub: &pb.Settings_Publishing{Publishing: &pb.Publishing{Topics: topics}}})
}

func (s *sdk) subscribe(kind pb.ClientType, tags string) *telemetry {
	s.t.Helper()
	entry := &pb.SubscriptionEntry{Topic: named(s.topic), Expression: &pb.FilterExpression{Type: pb.FilterType_TAG, Expression: tags}}
	return s.open(&pb.Settings{ClientType: &kind, PubSub: &pb.Settings_Subscription{Subscription: &pb.Subscription{
		Group: named(s.group), Subscriptions: []*pb.SubscriptionEntry{entry},
	}}})
}

// next returns nil if the broker says nothing for so long.
func (t *telemetry) next(within time.Duration) *pb.TelemetryCommand {
	select {
	case command := <-t.commands:
		return command
	case <-time.After(within):
		return nil
	}
}

func (c *client) configureGroup(settings map[string]any) {
	c.t.Helper()
	if settings["groupName"] == nil {
		settings["groupName"] = "readers"
	}
	c.Call(wire.UpdateGroup, nil, settings).OK()
}

func (c *client) createTyped(name string, queues int, kind string) {
	c.t.Helper()
	c.Call(wire.UpdateTopic, with(topicFields(name, queues), fields{"attributes": "+message.type=" + kind}), nil).OK()
}

// restart cuts the machine's power, and starts it again.
func (m *machine) restart() *client {
	m.kill()
	m.ready(m.start())
	return m.dial()
}

// took returns how long f takes.
func took(f func()) time.Duration {
	began := time.Now()
	f()
	return time.Since(began).Round(100 * time.Millisecond)
}
