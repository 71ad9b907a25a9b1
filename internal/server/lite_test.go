package server_test

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/apogee/apogee/internal/door/grpc/pb"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/wire"
)

func (s *sdk) trySync(action pb.LiteSubscriptionAction, names string, from *pb.OffsetOption) *pb.Status {
	s.t.Helper()
	r := &pb.LiteRequest{Action: action, Topic: named(s.topic), Group: named(s.group), LiteTopicSet: strings.Fields(names), OffsetOption: from}
	return invoke[pb.Outcome](s, "SyncLiteSubscription", r).GetStatus()
}

func (s *sdk) sync(action pb.LiteSubscriptionAction, names string) {
	s.t.Helper()
	s.wantCode(s.trySync(action, names, nil), pb.Code_OK)
}

const addLite, removeLite, onlyLite = pb.LiteSubscriptionAction_PARTIAL_ADD, pb.LiteSubscriptionAction_PARTIAL_REMOVE, pb.LiteSubscriptionAction_COMPLETE_ADD

func TestEachClientGetsItsOwnLiteTopicsInOrder(t *testing.T) {
	withSDK(t, func(t *testing.T, m *machine, s *sdk, _ *client) {
		other := m.sdk()
		s.send("a1 a2", inLite("a"))
		s.send("b1", inLite("b"))
		s.send("c1", inLite("c"))
		s.sync(addLite, "a")
		other.sync(addLite, "b")
		got := s.expectInOrder("a1 a2")
		want(t, "the lite topic", got[0].GetSystemProperties().GetLiteTopic(), "a")
		s.send("a3", inLite("a"))
		s.ack(got[0])
		m.restart()
		s.expect("")
		other.ack(other.expect("b1")...)
		time.Sleep(invisible)
		s.ack(s.expect("a2#2")...)
		s.ack(s.expect("a3")...)
		time.AfterFunc(time.Second, func() { s.send("b2", inLite("b")) })
		want(t, "the wait", took(func() { other.ack(other.expect("b2", waiting(20*time.Second))...) }), time.Second)

		s.sync(onlyLite, "b c")
		other.sync(removeLite, "b")
		s.send("a4", inLite("a"))
		s.send("b3", inLite("b"))
		other.expect("")
		s.expect("b3 c1")
		want(t, "what a group that reads the whole topic gets", len(s.as("audit").drain()), 8)
	})
}

func TestALitePushConsumerIsToldToConsumeInOrder(t *testing.T) {
	withSDK(t, func(t *testing.T, _ *machine, s *sdk, _ *client) {
		want(t, "FIFO", s.subscribe(pb.ClientType_LITE_PUSH_CONSUMER, "*").settings.GetSubscription().GetFifo(), true)
	})
}

func TestASetFromBeforeASubscriptionDoesNotUndoIt(t *testing.T) {
	withSDK(t, func(_ *testing.T, _ *machine, s *sdk, _ *client) {
		s.sync(addLite, "a")
		s.sync(onlyLite, "")
		s.send("a1", inLite("a"))
		s.ack(s.expect("a1")...)
		time.Sleep(30 * time.Second)
		s.sync(onlyLite, "")
		s.send("a2", inLite("a"))
		s.expect("")
		s.sync(addLite, "a")
		s.sync(pb.LiteSubscriptionAction_COMPLETE_REMOVE, "")
		s.expect("")
	})
}

func TestWhereALiteSubscriptionStarts(t *testing.T) {
	withSDK(t, func(_ *testing.T, _ *machine, s *sdk, _ *client) {
		s.send("1 2 3", inLite("a"))
		for _, tc := range []struct {
			from *pb.OffsetOption
			want string
		}{
			{&pb.OffsetOption{OffsetType: &pb.OffsetOption_Policy_{Policy: pb.OffsetOption_MAX}}, ""},
			{&pb.OffsetOption{OffsetType: &pb.OffsetOption_TailN{TailN: 2}}, "2 3"},
			{&pb.OffsetOption{OffsetType: &pb.OffsetOption_Policy_{Policy: pb.OffsetOption_MIN}}, "1 2 3"},
			{&pb.OffsetOption{OffsetType: &pb.OffsetOption_Offset{Offset: 2}}, "3"},
			{&pb.OffsetOption{OffsetType: &pb.OffsetOption_Policy_{Policy: pb.OffsetOption_LAST}}, ""},
		} {
			s.wantCode(s.trySync(addLite, "a", tc.from), pb.Code_OK)
			s.expectInOrder(tc.want)
		}
	})
}

func TestAnExclusiveLiteTopicGoesToItsLatestSubscriber(t *testing.T) {
	withSDK(t, func(t *testing.T, m *machine, s *sdk, classic *client) {
		classic.createTyped("orders", 2, "LITE")
		classic.configureGroup(map[string]any{"attributes": map[string]string{"+lite.bind.topic": "orders", "+lite.sub.model": "Exclusive", "+lite.sub.client.quota": "2"}})
		stream, other := s.subscribe(pb.ClientType_LITE_PUSH_CONSUMER, "*"), m.sdk()
		want(t, "the quota", stream.settings.GetSubscription().GetLiteSubscriptionQuota(), 2)
		s.sync(addLite, "a b")
		s.wantCode(s.trySync(addLite, "c", nil), pb.Code_LITE_SUBSCRIPTION_QUOTA_EXCEEDED, "lite.sub.client.quota")
		other.sync(addLite, "a")
		want(t, "what it has lost", stream.next(time.Second).GetNotifyUnsubscribeLiteCommand().GetLiteTopic(), "a")
		s.sync(onlyLite, "a b") // as if it had not heard
		s.send("a1", inLite("a"))
		s.expect("")
		other.expect("a1")
	})
}

func TestLagResetAndExpiryOfLiteTopics(t *testing.T) {
	withSDK(t, func(t *testing.T, m *machine, s *sdk, classic *client) {
		classic.Call(wire.UpdateTopic, with(topicFields("orders", 1), fields{"attributes": "+message.type=LITE,+lite.topic.expiration=60"}), nil).OK()
		s.send("a1 a2 a3", inLite("a"))
		s.sync(addLite, "a")
		s.ack(s.expect("a1 a2", atMost(2))...)
		time.Sleep(time.Minute)
		want(t, "the offset", classic.offset("readers", "orders", 0), 2)
		classic.reset(fields{"timestamp": 0})
		s.ack(s.expect("a1 a2 a3")...)
		time.Sleep(62 * time.Minute)
		late := m.sdk().as("late")
		late.sync(addLite, "a")
		late.expect("")
		s.send("a4", inLite("a"))
		late.expect("a4")
	})
}

func TestALiteTopicGetsItsDelayedTransactionalAndPrioritisedMessages(t *testing.T) {
	withSDK(t, func(t *testing.T, _ *machine, s *sdk, _ *client) {
		s.sync(addLite, "a")
		s.send("delayed", inLite("a"), dueIn(time.Minute))
		half := s.send("committed", inLite("a"), transactional)
		s.send("urgent", inLite("a"), func(p *pb.SystemProperties) { p.Priority = new(int32(3)) })
		s.wantCode(s.end(half.GetTransactionId(), pb.TransactionResolution_COMMIT), pb.Code_OK)
		want(t, "what came at once", strings.Join(s.drain(), " "), "urgent committed")
		time.Sleep(time.Minute)
		s.expect("delayed")
	})
}

func TestALiteTopicHoldsItsMessagesInEveryQueue(t *testing.T) {
	withSDK(t, func(t *testing.T, _ *machine, s *sdk, classic *client) {
		classic.createTopic("orders", 2)
		s.sync(addLite, "a")
		for queue := range 2 {
			classic.send("orders", queue, "x", message.LiteTopic, "a").OK()
		}
		time.Sleep(time.Minute)
		for queue := range 2 {
			want(t, "the offset", classic.offset("readers", "orders", queue), 0)
		}
	})
}

func TestALiteTopicThatNobodyReadsHoldsItsQueueForTwoWeeks(t *testing.T) {
	b := start(t)
	conn, err := grpc.NewClient(b.GRPC, grpc.WithTransportCredentials(insecure.NewCredentials()))
	want(t, "the error", err, nil)
	s := &sdk{t: t, conn: conn, id: "chatter", group: "readers", topic: "orders"}
	b.dial().createTopic("orders", 1)
	s.sync(addLite, "a b")
	s.send("b1", inLite("b"))
	s.ack(s.expect("b1")...)
	s.sync(removeLite, "a")
	s.send("a1", inLite("a"))
	want(t, "the error", conn.Close(), nil)
	c := b.skip(13 * day)
	b.clock.Advance(time.Minute) // for retention and for the group's first commit, in either order
	eventually(t, "it is held", func() bool { return c.offset("readers", "orders", 0) == 1 })
	b.skip(day)
	b.retain("it is let go", func(c *client) bool { return c.offset("readers", "orders", 0) == 2 })
}
