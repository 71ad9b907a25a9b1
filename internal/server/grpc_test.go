package server_test

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"crypto/md5"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	grpcdoor "github.com/apogee/apogee/internal/door/grpc"
	"github.com/apogee/apogee/internal/door/grpc/pb"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/server"
	"github.com/apogee/apogee/internal/wire"
)

var mapped = &pb.Endpoints{Scheme: pb.AddressScheme_DOMAIN_NAME, Addresses: []*pb.Address{{Host: "mq.example", Port: 443}}}

func (s *sdk) route() *pb.QueryRouteResponse {
	s.t.Helper()
	return invoke[pb.QueryRouteResponse](s, "QueryRoute", &pb.QueryRouteRequest{Topic: named(s.topic), Endpoints: mapped})
}

func TestARouteEchoesTheAddressThatWasDialled(t *testing.T) {
	withSDK(t, func(t *testing.T, m *machine, s *sdk, classic *client) {
		types := func(s *sdk) string { return fmt.Sprint(s.route().GetMessageQueues()[0].GetAcceptMessageTypes()) }
		before := s.route()
		want(t, "the address", proto.Equal(before.GetMessageQueues()[0].GetBroker().GetEndpoints(), mapped), true)
		want(t, "the types", types(s), "[NORMAL FIFO DELAY TRANSACTION LITE PRIORITY]")
		want(t, "the classic route of a topic that was only asked about", m.routeOf("orders"), "none")
		s.send("a")
		want(t, "whether the route is as it was", proto.Equal(s.route(), before), true)
		s.language = "JAVA" // of a version that throws on the last two
		want(t, "the types", types(s), "[NORMAL FIFO DELAY TRANSACTION]")
		classic.createTyped("typed", 1, "DELAY")
		want(t, "the types", types(s.on("typed")), "[DELAY]")

		secure := m.sdk(grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{InsecureSkipVerify: true}))) //nolint:gosec // as the SDKs do
		secure.expect("a")
		ctx, cancel := s.context(time.Second)
		defer cancel()
		want(t, "a call that no SDK makes", status.Code(s.conn.Invoke(ctx, "/"+grpcdoor.Service+"/PullMessage", before, before)), codes.Unimplemented)
	})
}

func TestSettingsHoldWhatSDKsOverwriteTheirOwnWith(t *testing.T) {
	withSDK(t, func(t *testing.T, m *machine, s *sdk, classic *client) {
		producer := m.sdk().produce(named("orders"))
		s.wantCode(producer.status, pb.Code_OK)
		want(t, "the largest body", producer.settings.GetPublishing().GetMaxBodySize(), 4<<20)
		want(t, "the producer's back-off", producer.settings.GetBackoffPolicy().GetExponentialBackoff().GetMultiplier(), 2)

		consumer := s.subscribe(pb.ClientType_PUSH_CONSUMER, "*")
		sub, policy := consumer.settings.GetSubscription(), consumer.settings.GetBackoffPolicy()
		want(t, "the subscription", fmt.Sprint(sub.GetFifo(), sub.GetReceiveBatchSize(), sub.GetLongPollingTimeout().AsDuration()), "false 32 20s")
		want(t, "the retries", fmt.Sprint(policy.GetMaxAttempts(), policy.GetCustomizedBackoff().GetNext()[1].AsDuration()), "17 5s")
		var online wire.ConsumerConnections
		classic.Call(wire.GetConsumerConns, fields{"consumerGroup": "readers"}, nil).OK().JSON(&online)
		want(t, "who admin tools see", online.Connections[0].ID+" "+online.Connections[0].Language, s.id+" PYTHON")
		consumer.close()
		time.Sleep(time.Second)
		classic.Call(wire.GetConsumerConns, fields{"consumerGroup": "readers"}, nil).Want(wire.ConsumerNotOnline)

		s.wantCode(s.as("no spaces").subscribe(pb.ClientType_PUSH_CONSUMER, "*").status, pb.Code_ILLEGAL_CONSUMER_GROUP)
		s.wantCode(s.subscribe(pb.ClientType_PUSH_CONSUMER, "||").status, pb.Code_ILLEGAL_FILTER_EXPRESSION)
		s.wantCode(s.open(&pb.Settings{}).status, pb.Code_UNRECOGNIZED_CLIENT_TYPE)
	})
}

func TestEachInvalidSendGetsItsCode(t *testing.T) {
	withSDK(t, func(t *testing.T, _ *machine, s *sdk, classic *client) {
		classic.createTyped("typed", 1, "NORMAL")
		classic.Call(wire.UpdateTopic, with(topicFields("closed", 1), fields{"perm": 4}), nil).OK()
		system := func(o option) func(*pb.Message) { return func(m *pb.Message) { o(m.GetSystemProperties()) } }
		user := func(name, value string) func(*pb.Message) {
			return func(m *pb.Message) { m.UserProperties = map[string]string{name: value} }
		}
		for i, tc := range []struct {
			code   pb.Code
			change func(*pb.Message)
		}{
			{pb.Code_ILLEGAL_TOPIC, func(m *pb.Message) { m.Topic = named("../orders") }},
			{pb.Code_ILLEGAL_TOPIC, func(m *pb.Message) { m.Topic = named("rmq_sys_wheel_timer") }},
			{pb.Code_ILLEGAL_TOPIC, func(m *pb.Message) { m.Topic = nil }},
			{pb.Code_FORBIDDEN, func(m *pb.Message) { m.Topic = named("closed") }},
			{pb.Code_ILLEGAL_MESSAGE_TAG, system(tagged("a|b"))},
			{pb.Code_ILLEGAL_MESSAGE_KEY, system(func(p *pb.SystemProperties) { p.Keys = []string{"a\x02TAGS\x01b"} })},
			{pb.Code_ILLEGAL_MESSAGE_GROUP, system(inGroup(strings.Repeat("g", 64)))},
			{pb.Code_ILLEGAL_MESSAGE_PROPERTY_KEY, user("TRAN_MSG", "true")},
			{pb.Code_ILLEGAL_MESSAGE_PROPERTY_KEY, user("note", "a\x02b")},
			{pb.Code_ILLEGAL_MESSAGE_ID, func(m *pb.Message) { m.SystemProperties = nil }},
			{pb.Code_ILLEGAL_DELIVERY_TIME, system(dueIn(100 * 365 * day))},
			{pb.Code_ILLEGAL_DELIVERY_TIME, system(func(p *pb.SystemProperties) { p.DeliveryTimestamp = &timestamppb.Timestamp{Seconds: 1 << 62} })},
			{pb.Code_MESSAGE_PROPERTY_CONFLICT_WITH_TYPE, func(m *pb.Message) { m.Topic, m.SystemProperties.MessageGroup = named("typed"), new("g") }},
			{pb.Code_MESSAGE_CORRUPTED, system(func(p *pb.SystemProperties) { p.BodyEncoding = pb.Encoding_GZIP })},
			{pb.Code_ILLEGAL_LITE_TOPIC, system(inLite("a b"))},
			{pb.Code_BAD_REQUEST, system(func(p *pb.SystemProperties) { p.Priority = new(int32(-1)) })},
			{pb.Code_MESSAGE_BODY_TOO_LARGE, func(m *pb.Message) { m.Body = make([]byte, 4<<20+1) }},
			{pb.Code_MESSAGE_BODY_EMPTY, func(m *pb.Message) { m.Body = nil }},
			{pb.Code_MESSAGE_PROPERTIES_TOO_LARGE, user("note", strings.Repeat("x", 16<<10))},
		} {
			m := s.message("x")
			tc.change(m)
			if response := s.submit(m); response.GetStatus().GetCode() != tc.code || response.GetEntries()[0].GetStatus().GetCode() != tc.code {
				t.Errorf("case %d got %v, want %s", i, response, tc.code)
			}
		}
		s.wantCode(s.submit().GetStatus(), pb.Code_MESSAGE_CORRUPTED)
		s.wantCode(s.submit(s.message("x"), s.on("other").message("x")).GetStatus(), pb.Code_MESSAGE_CORRUPTED)
		s.expect("")
		largest := strings.Repeat("x", 4<<20)
		s.send(largest)
		want(t, "the largest body's size", len(s.receive()[0].GetBody()), len(largest))
		s.id = " "
		s.wantCode(s.submit(s.message("x")).GetStatus(), pb.Code_CLIENT_ID_REQUIRED)
	})
}

func TestEachOtherInvalidRequestGetsItsCode(t *testing.T) {
	inWorld(t, func(w *world) {
		m := w.machine(server.Serve, func(c *server.Config) { c.AutoCreateTopics = false }).start()
		w.ready(m)
		s, classic := m.sdk(), m.dial()
		classic.createTopic("orders", 1)
		classic.configureGroup(map[string]any{"groupName": "paused", "consumeEnable": false})
		poll := func(s *sdk, wishes ...wish) *pb.Status {
			status, _, err := s.poll(wishes...)
			w.must(err)
			return status
		}
		lease := func(handle string) *pb.Message {
			return &pb.Message{SystemProperties: &pb.SystemProperties{ReceiptHandle: &handle}}
		}
		missing := s.on("missing")
		for i, tc := range []struct {
			code pb.Code
			got  *pb.Status
		}{
			{pb.Code_TOPIC_NOT_FOUND, missing.route().GetStatus()},
			{pb.Code_TOPIC_NOT_FOUND, missing.submit(missing.message("x")).GetStatus()},
			{pb.Code_TOPIC_NOT_FOUND, poll(missing)},
			{pb.Code_ILLEGAL_TOPIC, s.on("a b").route().GetStatus()},
			{pb.Code_ILLEGAL_ACCESS_POINT, invoke[pb.QueryRouteResponse](s, "QueryRoute", &pb.QueryRouteRequest{Topic: named("orders")}).GetStatus()},
			{pb.Code_ILLEGAL_CONSUMER_GROUP, poll(s.as("CID_RMQ_SYS_TRANS"))},
			{pb.Code_ILLEGAL_CONSUMER_GROUP, poll(s.as(""))},
			{pb.Code_FORBIDDEN, poll(s.as("paused"))},
			{pb.Code_ILLEGAL_FILTER_EXPRESSION, poll(s, matching(pb.FilterType_SQL, "a >"))},
			{pb.Code_ILLEGAL_FILTER_EXPRESSION, poll(s, matching(pb.FilterType_SQL, ""))},
			{pb.Code_ILLEGAL_INVISIBLE_TIME, poll(s, func(r *pb.ReceiveRequest) { r.InvisibleDuration = durationpb.New(time.Second) })},
			{pb.Code_ILLEGAL_POLLING_TIME, poll(s, waiting(-1))},
			{pb.Code_MESSAGE_NOT_FOUND, poll(s)},
			{pb.Code_INVALID_RECEIPT_HANDLE, s.tryAck(lease("nonsense")).GetStatus()},
			{pb.Code_INVALID_RECEIPT_HANDLE, s.tryAck(lease("broker-a x")).GetEntries()[0].GetStatus()},
			{pb.Code_INVALID_RECEIPT_HANDLE, s.tryAck(lease("broker-a 1 0 5 1")).GetStatus()},
			{pb.Code_INVALID_RECEIPT_HANDLE, s.tryChange(lease("broker-a 1 0 5 1"), 0).GetStatus()},
			{pb.Code_ILLEGAL_INVISIBLE_TIME, s.tryChange(lease("broker-a 1 0 5 1"), day).GetStatus()},
			{pb.Code_BAD_REQUEST, s.tryAck().GetStatus()},
			{pb.Code_INVALID_TRANSACTION_ID, s.end("", pb.TransactionResolution_COMMIT)},
			{pb.Code_INVALID_TRANSACTION_ID, s.end("broker-a 12345 0", pb.TransactionResolution_COMMIT)},
			{pb.Code_BAD_REQUEST, s.recall("nonsense").GetStatus()},
			{pb.Code_ILLEGAL_LITE_TOPIC, s.trySync(addLite, "a$b", nil)},
			{pb.Code_FORBIDDEN, s.trySync(addLite, "a", nil)}, // the group reads the queues
		} {
			if tc.got.GetCode() != tc.code {
				w.t.Errorf("case %d got %v, want %s", i, tc.got, tc.code)
			}
		}
	})
}

func dueIn(d time.Duration) option {
	return func(p *pb.SystemProperties) { p.DeliveryTimestamp = timestamppb.New(time.Now().Add(d)) }
}

func (s *sdk) recall(handle string) *pb.RecallResponse {
	s.t.Helper()
	return invoke[pb.RecallResponse](s, "RecallMessage", &pb.RecallRequest{Topic: named(s.topic), RecallHandle: handle})
}

func TestDelayedMessagesComeOnTimeUnlessRecalled(t *testing.T) {
	withSDK(t, func(t *testing.T, _ *machine, s *sdk, _ *client) {
		want(t, "the handle of one that is due already", s.send("now", dueIn(-time.Hour)).GetRecallHandle(), "")
		s.ack(s.expect("now")...)
		kept, recalled := s.send("kept", dueIn(5*time.Second)), s.send("recalled", dueIn(4*time.Second))
		want(t, "what was recalled", s.recall(recalled.GetRecallHandle()).GetMessageId(), recalled.GetMessageId())
		want(t, "the wait", took(func() {
			p := s.expect("kept", waiting(20*time.Second))[0].GetSystemProperties()
			want(t, "its id and type", fmt.Sprint(p.GetMessageId(), p.GetMessageType()), fmt.Sprint(kept.GetMessageId(), pb.MessageType_DELAY))
		}), 5*time.Second)
		s.wantCode(s.recall(kept.GetRecallHandle()).GetStatus(), pb.Code_BAD_REQUEST)
	})
}

func transactional(p *pb.SystemProperties) { p.MessageType = pb.MessageType_TRANSACTION }

func (s *sdk) end(id string, resolution pb.TransactionResolution) *pb.Status {
	s.t.Helper()
	return invoke[pb.Outcome](s, "EndTransaction", &pb.EndTransactionRequest{Topic: named(s.topic), TransactionId: id, Resolution: resolution}).GetStatus()
}

func TestTransactionsAreDecidedOrRecoveredFromAnyProducer(t *testing.T) {
	withSDK(t, func(t *testing.T, m *machine, s *sdk, _ *client) {
		const commit, rollback = pb.TransactionResolution_COMMIT, pb.TransactionResolution_ROLLBACK
		own := s.produce() // it will use a topic that it did not list
		committed, undone := s.send("committed", transactional).GetTransactionId(), s.send("undone", transactional).GetTransactionId()
		open := s.send("open", transactional)
		s.expect("")
		for range 2 {
			s.wantCode(s.end(committed, commit), pb.Code_OK)
			s.wantCode(s.end(undone, rollback), pb.Code_OK)
		}
		s.wantCode(s.end(undone, commit), pb.Code_INVALID_TRANSACTION_ID)
		s.wantCode(s.end(committed, rollback), pb.Code_INVALID_TRANSACTION_ID)
		s.ack(s.expect("committed")...)

		check := own.next(2 * time.Minute).GetRecoverOrphanedTransactionCommand()
		want(t, "what is asked about", string(check.GetMessage().GetBody())+check.GetMessage().GetSystemProperties().GetMessageId(), "open"+open.GetMessageId())
		s.wantCode(s.end(check.GetTransactionId(), pb.TransactionResolution_TRANSACTION_RESOLUTION_UNSPECIFIED), pb.Code_OK)
		m.restart()
		heir := m.sdk()
		check = heir.produce(named("orders")).next(2 * time.Minute).GetRecoverOrphanedTransactionCommand()
		heir.wantCode(heir.end(check.GetTransactionId(), commit), pb.Code_OK)
		s.expect("open")
	})
}

func TestARepeatedSendIsStoredOnce(t *testing.T) {
	withSDK(t, func(_ *testing.T, _ *machine, s *sdk, _ *client) {
		m := s.message("once")
		for range 3 {
			s.wantCode(s.submit(m).GetStatus(), pb.Code_OK)
		}
		s.expect("once")
	})
}

func TestMessagesCrossBetweenTheProtocols(t *testing.T) {
	withSDK(t, func(t *testing.T, _ *machine, s *sdk, classic *client) {
		classic.createTopic("orders", 1)
		body := strings.Repeat("订单 ", 2000)
		compressed := func(wrap func(io.Writer) io.WriteCloser) string {
			var b bytes.Buffer
			w := wrap(&b)
			_, _ = io.WriteString(w, body)
			want(t, "the error", w.Close(), nil)
			return b.String()
		}
		for flag, stored := range map[int]string{
			0:     body,
			0x001: compressed(func(w io.Writer) io.WriteCloser { return zlib.NewWriter(w) }),
			0x301: compressed(func(w io.Writer) io.WriteCloser { return zlib.NewWriter(w) }),
			0x101: compressed(func(w io.Writer) io.WriteCloser { return lz4.NewWriter(w) }),
			0x201: compressed(func(w io.Writer) io.WriteCloser { z, _ := zstd.NewWriter(w); return z }),
		} {
			request := sendFields("orders", 0, message.Tags, "paid", message.Keys, "k1 k2", message.UniqueID, fmt.Sprint("ID", flag), "note", "é \xff", "WAIT", "true")
			classic.Call(wire.SendMessageV2, with(request, fields{"f": flag}), stored).OK()
			got := s.receive()[0]
			p := got.GetSystemProperties()
			want(t, "the body", string(got.GetBody()), body)
			want(t, "the digest", p.GetBodyDigest().GetChecksum(), fmt.Sprintf("%X", md5.Sum([]byte(body))))
			want(t, "the rest", fmt.Sprintln(p.GetBodyEncoding(), p.GetTag(), p.GetKeys(), p.GetMessageId(), got.GetUserProperties()),
				fmt.Sprintf("IDENTITY paid [k1 k2] ID%d map[note:é \uFFFD]\n", flag))
		}
		classic.Call(wire.SendMessageV2, with(sendFields("orders", 0), fields{"f": 1}), "not zlib").OK()
		p := s.expect("not zlib")[0].GetSystemProperties()
		want(t, "the digest of what cannot be inflated", p.GetBodyDigest().GetChecksum(), "CORRUPTED")
		want(t, "whether a message with no id has one", p.GetMessageId() != "", true)

		out := s.on("out").message(compressed(func(w io.Writer) io.WriteCloser { return gzip.NewWriter(w) }), tagged("paid"))
		out.UserProperties, out.SystemProperties.Keys, out.SystemProperties.BodyEncoding = map[string]string{"note": "é"}, []string{"k3", "k4"}, pb.Encoding_GZIP
		s.wantCode(s.submit(out).GetStatus(), pb.Code_OK)
		record := classic.byKey("out", "k4")[0]
		inflating, err := zlib.NewReader(bytes.NewReader(record.Body))
		want(t, "the error", err, nil)
		inflated, _ := io.ReadAll(inflating)
		want(t, "the body", string(inflated), body)
		want(t, "the rest", fmt.Sprintf("%d %s %s %s", record.SysFlag&1, record.Properties.Get(message.Tags), record.Properties.Get("note"), record.Properties.Get(message.UniqueID)),
			"1 paid é "+out.GetSystemProperties().GetMessageId())
	})
}

func TestTheGRPCPortShowsTheCertificateThatItIsGiven(t *testing.T) {
	other := httptest.NewTLSServer(nil) // for its certificate
	other.Close()
	key, err := x509.MarshalPKCS8PrivateKey(other.TLS.Certificates[0].PrivateKey)
	want(t, "the error", err, nil)
	file := filepath.Join(t.TempDir(), "both.pem")
	both := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: other.Certificate().Raw}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
	want(t, "the error", os.WriteFile(file, both, 0o600), nil)
	b := start(t, func(c *server.Config) { c.TLSCert, c.TLSKey = file, file })

	trusted := x509.NewCertPool()
	trusted.AddCert(other.Certificate())
	conn, err := (&tls.Dialer{Config: &tls.Config{RootCAs: trusted, NextProtos: []string{"h2"}}}).DialContext(t.Context(), "tcp", b.GRPC)
	want(t, "the error", err, nil)
	want(t, "the protocol", conn.(*tls.Conn).ConnectionState().NegotiatedProtocol, "h2")
	_ = conn.Close()
}

func TestABurstOfLargeSendsIsSlowedAndNotRefused(t *testing.T) {
	inWorld(t, func(w *world) {
		m := w.machine(server.Serve, func(c *server.Config) { c.MemoryBytes, c.SegmentBytes = 64<<20, 8<<20 }).start()
		w.ready(m)
		s, codes := m.sdk(), make([]pb.Code, 12)
		var senders sync.WaitGroup
		for i := range codes {
			senders.Go(func() { codes[i] = s.submit(s.message(strings.Repeat("x", 4<<20))).GetStatus().GetCode() })
		}
		senders.Wait()
		want(w.t, "the codes", fmt.Sprint(slices.Compact(codes)), "[OK]")
	})
}
