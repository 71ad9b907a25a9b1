package server_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apogee/apogee/internal/door/grpc/pb"
	"github.com/apogee/apogee/internal/wire"
)

func TestAnUnacknowledgedMessageReturnsAndAnAcknowledgedOneDoesNot(t *testing.T) {
	withSDK(t, func(t *testing.T, _ *machine, s *sdk, _ *client) {
		s.send("a b c")
		first := s.expect("a b c")
		s.ack(first[0])
		s.ack(first[0])
		s.expect("", waiting(20*time.Second))
		var second []*pb.Message
		want(t, "the wait for the lapse", took(func() { second = s.expect("b#2 c#2", waiting(20*time.Second)) }), 10*time.Second)
		mixed := s.tryAck(first[1], second[1])
		s.wantCode(mixed.GetStatus(), pb.Code_MULTIPLE_RESULTS)
		s.wantCode(mixed.GetEntries()[0].GetStatus(), pb.Code_INVALID_RECEIPT_HANDLE, "delivered again")
		s.wantCode(mixed.GetEntries()[1].GetStatus(), pb.Code_OK)
		time.Sleep(time.Hour)
		s.ack(second[0]) // late, but nobody else has had it
		s.expect("")
		s.as("others").expect("a b c")
	})
}

func TestAChangedLeaseEndsWhenItWasToldTo(t *testing.T) {
	withSDK(t, func(t *testing.T, _ *machine, s *sdk, _ *client) {
		s.send("a b c")
		got := s.expect("a b c")
		s.change(got[0], time.Minute)
		s.change(got[1], time.Minute)
		s.ack(got[1:]...) // RocketMQ brings b back
		time.Sleep(50 * time.Second)
		want(t, "the wait", took(func() { got = s.expect("a#2", waiting(20*time.Second)) }), 10*time.Second)
		time.AfterFunc(time.Second, func() { s.wantCode(s.tryChange(got[0], 0).GetStatus(), pb.Code_OK) })
		want(t, "the wait", took(func() { s.ack(s.expect("a#3", waiting(20*time.Second))...) }), time.Second)
		refused := s.tryChange(got[0], time.Minute)
		s.wantCode(refused.GetStatus(), pb.Code_INVALID_RECEIPT_HANDLE)
		want(t, "the handle after a failure", refused.GetReceiptHandle(), handleOf(got[0]))
	})
}

func TestARepeatedChangeGivesBackOnlyOneAttempt(t *testing.T) {
	withSDK(t, func(_ *testing.T, m *machine, s *sdk, _ *client) {
		suspend := func(got *pb.Message) {
			r := &pb.ChangeRequest{Group: named("readers"), Topic: named("orders"), ReceiptHandle: handleOf(got), Suspend: new(true)}
			s.wantCode(invoke[pb.ChangeResponse](s, "ChangeInvisibleDuration", r).GetStatus(), pb.Code_OK)
		}
		s.send("a")
		s.change(s.expect("a")[0], 0)
		s.change(s.expect("a#2")[0], 0)
		third := s.expect("a#3")[0]
		suspend(third)
		suspend(third)
		m.restart()
		suspend(third) // as a node repeats it to a new leader
		suspend(s.expect("a#3")[0])
		s.expect("a#3")
	})
}

func TestAWaitingReceiveWakesForAnyQueueAndHonoursItsTime(t *testing.T) {
	withSDK(t, func(t *testing.T, _ *machine, s *sdk, classic *client) {
		time.AfterFunc(time.Second, func() { s.send("first") }) // which creates the topic
		want(t, "the wait", took(func() { s.ack(s.expect("first", waiting(20*time.Second))...) }) <= 1100*time.Millisecond, true)
		for queue := range 4 {
			time.AfterFunc(time.Second, func() { classic.send("orders", queue, "x").OK() })
			want(t, "the wait", took(func() { s.ack(s.expect("x", waiting(20*time.Second))...) }), time.Second)
		}
		want(t, "a short wait", took(func() { s.expect("", waiting(300*time.Millisecond)) }), 300*time.Millisecond)
		want(t, "a long wait", took(func() { s.expect("", waiting(time.Hour)) }), 20*time.Second)
	})
}

func TestWaitingReceiversShareMessagesAndNoneIsLeftLying(t *testing.T) {
	withSDK(t, func(t *testing.T, m *machine, s *sdk, classic *client) {
		classic.createTopic("orders", 4)
		got := make([]string, 20)
		var receivers sync.WaitGroup
		for i := range got {
			receiver := m.sdk()
			receivers.Go(func() { got[i] = strings.Join(words(receiver.receive(atMost(1), waiting(20*time.Second))), "") })
		}
		time.Sleep(time.Second)
		var batch []*pb.Message
		for i := range got {
			batch = append(batch, s.message(fmt.Sprint(i)))
		}
		s.wantCode(s.submit(batch...).GetStatus(), pb.Code_OK)
		want(t, "the wait", took(receivers.Wait), 0)
		want(t, "different messages", len(slices.Compact(slices.Sorted(slices.Values(got)))), len(got))
	})
}

func TestLeasesAcknowledgementsAndChangesSurviveAPowerCut(t *testing.T) {
	withSDK(t, func(t *testing.T, m *machine, s *sdk, _ *client) {
		s.send("a b c d")
		got := s.expect("a b c d")
		s.ack(got[1])
		s.change(got[2], time.Hour)
		m.restart()
		s.expect("")
		s.ack(got[3])
		m.restart()
		time.Sleep(invisible)
		s.ack(s.expect("a#2")...)
		time.Sleep(time.Hour)
		s.expect("c#2")
	})
}

func TestOneUnacknowledgedMessageHoldsTheOffsetAndNothingElse(t *testing.T) {
	withSDK(t, func(t *testing.T, _ *machine, s *sdk, classic *client) {
		classic.createTopic("orders", 1)
		s.send("done stuck")
		got := s.expect("done stuck")
		s.ack(got[0])
		s.change(got[1], time.Hour)
		classic.fill("orders", 0, 300)
		want(t, "the messages behind it", len(s.drain()), 300)
		progress := func() wire.QueueProgress {
			var stats wire.ConsumeStats
			classic.Call(wire.GetConsumeStats, fields{"consumerGroup": "readers"}, nil).OK().JSON(&stats)
			return stats.Queues[wire.QueueKey{BrokerName: "broker-a", Topic: "orders"}]
		}
		want(t, "the committed offset", progress().Committed, 1)
		want(t, "the offset taken", progress().Pulled, 302)
		s.ack(got[1])
		want(t, "the committed offset", progress().Committed, 302)
	})
}

func TestAfterItsAttemptsAMessageIsADeadLetter(t *testing.T) {
	withSDK(t, func(t *testing.T, _ *machine, s *sdk, classic *client) {
		classic.configureGroup(map[string]any{"retryMaxTimes": 2})
		id := s.send("poison", tagged("paid")).GetMessageId()
		for _, delivery := range []string{"poison", "poison#2", "poison#3"} {
			s.change(s.expect(delivery)[0], 0)
		}
		s.expect("")
		letters := s.as("undertakers").on("%DLQ%readers")
		p := letters.expect("poison", waiting(time.Second))[0].GetSystemProperties()
		want(t, "its id, tag and origin", p.GetMessageId()+p.GetTag()+p.GetDeadLetterQueue().GetTopic(), id+"paidorders")

		s.send("given-up")
		forward := &pb.DeadLetterRequest{Group: named("readers"), Topic: named("orders"), ReceiptHandle: handleOf(s.expect("given-up")[0])}
		for range 2 {
			s.wantCode(invoke[pb.Outcome](s, "ForwardMessageToDeadLetterQueue", forward).GetStatus(), pb.Code_OK)
		}
		wantBodies(t, classic.readAll("%DLQ%readers", 0), "poison given-up")
		time.Sleep(time.Hour)
		s.expect("")
	})
}

func TestAPushConsumersLeaseLastsAsLongAsItDoes(t *testing.T) {
	withSDK(t, func(t *testing.T, m *machine, s *sdk, _ *client) {
		s.send("a b")
		got, other := s.expect("a b", pushed), m.sdk()
		for i := range 60 {
			if s.presence("Heartbeat"); i == 30 {
				m.restart()
				// The broker cannot tell whether its last answers arrived.
				s.ack(got...)
				s.send("c d")
				got = s.expect("c d", pushed)
			}
			other.expect("", waiting(20*time.Second))
		}
		s.ack(got[0]) // with its first handle
		other.expect("", waiting(15*time.Second))
		want(t, "the wait after it fell silent", took(func() { other.expect("d#2", pushed, waiting(20*time.Second)) }), 5*time.Second)
		other.presence("NotifyClientTermination")
		want(t, "the wait after a goodbye", took(func() { got = s.expect("d#3", pushed, waiting(20*time.Second)) }), time.Second)
		s.change(got[0], 0) // as the Node.js SDK reports a failure
		want(t, "the third back-off", took(func() { s.expect("d#4", pushed, waiting(20*time.Second)) }), 10*time.Second)
	})
}

// Some SDKs say goodbye with receives still open, and drop what those bring.
func TestAConsumerThatHasSaidGoodbyeIsGivenNothing(t *testing.T) {
	withSDK(t, func(t *testing.T, m *machine, s *sdk, _ *client) {
		s.send("a")
		s.ack(s.expect("a", pushed)...)
		time.AfterFunc(time.Second, func() { s.presence("NotifyClientTermination") })
		want(t, "the open receive's wait", took(func() { s.expect("", pushed, waiting(20*time.Second)) }), time.Second)
		s.send("b")
		s.expect("", pushed) // the goodbye overtook it
		m.sdk().expect("b", pushed)
		time.Sleep(2 * time.Second)
		s.send("c")
		s.expect("c", pushed) // it has been started again
	})
}

// An SDK that closes ends its stream and says goodbye at once, so either may be heard first.
func TestAGoodbyeAfterABrokenConnectionStillFreesItsLeases(t *testing.T) {
	for name, cut := range map[string]func(*machine, *telemetry){
		"the stream ends":     func(_ *machine, stream *telemetry) { stream.close() },
		"the broker restarts": func(m *machine, _ *telemetry) { m.restart() },
	} {
		t.Run(name, func(t *testing.T) {
			withSDK(t, func(t *testing.T, m *machine, s *sdk, _ *client) {
				stream := s.subscribe(pb.ClientType_PUSH_CONSUMER, "*")
				s.send("a")
				s.expect("a", pushed)
				cut(m, stream)
				time.Sleep(time.Second)
				s.presence("NotifyClientTermination")
				want(t, "the wait", took(func() { m.sdk().expect("a#2", waiting(20*time.Second)) }), time.Second)
			})
		})
	}
}

func TestARepeatedAttemptGetsWhatTheFirstLost(t *testing.T) {
	withSDK(t, func(_ *testing.T, _ *machine, s *sdk, _ *client) {
		s.send("a")
		attempt := func(r *pb.ReceiveRequest) { r.AttemptId = new("attempt-1") }
		s.expect("a", pushed, attempt)
		s.expect("", pushed)
		s.expect("a", pushed, attempt)
	})
}

func TestFiltersCompareWholeTagsAndLoseNothingBetweenMembers(t *testing.T) {
	withSDK(t, func(t *testing.T, m *machine, s *sdk, classic *client) {
		s.send("Aa", tagged("Aa"))
		s.send("BB", tagged("BB")) // the same hash
		classic.send("orders", 0, "big", "amount", "500").OK()
		s.as("by-tag").expect("Aa", matching(pb.FilterType_TAG, "Aa || Cc"))
		s.as("by-sql").expect("big", matching(pb.FilterType_SQL, "amount > 100"))

		other := m.sdk()
		s.subscribe(pb.ClientType_PUSH_CONSUMER, "Aa")
		other.subscribe(pb.ClientType_PUSH_CONSUMER, "BB")
		s.ack(s.expect("Aa", matching(pb.FilterType_TAG, "Aa"))...)
		other.ack(other.expect("BB", matching(pb.FilterType_TAG, "BB"))...)
		s.expect("")
		time.Sleep(time.Second)
		for queue := range 4 {
			want(t, "the offset", classic.offset("readers", "orders", queue), classic.end("orders", queue))
		}
	})
}

func TestAResetMovesAGroupThatPopsAndEndsItsLeases(t *testing.T) {
	withSDK(t, func(t *testing.T, m *machine, s *sdk, classic *client) {
		classic.createTopic("orders", 1)
		s.send("a b c")
		got := s.expect("a b c")
		s.ack(got[0])
		want(t, "the offset", classic.reset(nil), 3)
		m.restart()
		time.Sleep(time.Minute)
		s.expect("") // RocketMQ brings b and c back
		classic = m.dial()
		time.AfterFunc(time.Second, func() { classic.reset(fields{"timestamp": 0}) })
		want(t, "the wait", took(func() { s.expect("a b c", waiting(20*time.Second)) }), time.Second)
		s.wantCode(s.tryAck(got[1]).GetStatus(), pb.Code_INVALID_RECEIPT_HANDLE)
	})
}

func TestAGroupGoesOnWhereItWasWhenItChangesProtocol(t *testing.T) {
	withSDK(t, func(t *testing.T, _ *machine, s *sdk, classic *client) {
		classic.createTopic("orders", 1)
		s.send("a b c d e")
		classic.commit("readers", "orders", 0, 1)
		s.ack(s.expect("b c", atMost(2))...)
		time.Sleep(time.Second)
		want(t, "the offset", classic.offset("readers", "orders", 0), 3)
		classic.commit("readers", "orders", 0, 4)
		s.expect("e")
	})
}

func TestDeletingAGroupOrATopicTakesItsLeases(t *testing.T) {
	withSDK(t, func(_ *testing.T, m *machine, s *sdk, classic *client) {
		s.send("a")
		old := s.expect("a")
		classic.Call(wire.DeleteGroup, fields{"groupName": "readers", "cleanOffset": true}, nil).OK()
		s.expect("a")
		classic.Call(wire.DeleteTopicInBroker, fields{"topic": "orders"}, nil).OK()
		s.send("b")
		s.wantCode(s.tryAck(old...).GetStatus(), pb.Code_INVALID_RECEIPT_HANDLE)
		s.ack(s.expect("b")...)
		m.restart()
		time.Sleep(time.Minute)
		s.expect("")
	})
}

func TestRetentionKeepsAMessageThatIsNotAcknowledged(t *testing.T) {
	withSDK(t, func(t *testing.T, m *machine, s *sdk, classic *client) {
		classic.Call(wire.UpdateTopic, with(topicFields("orders", 1), fields{"attributes": "+reserve.time=1"}), nil).OK()
		s.send("a b c")
		got := s.expect("a b c")
		s.ack(got[0], got[2])
		time.Sleep(3 * time.Hour)
		want(t, "the first offset", m.dial().first("orders", 0), 1)
		s.ack(s.expect("b#2")...)
		time.Sleep(10 * time.Minute)
		want(t, "the first offset", m.dial().first("orders", 0), 3)
	})
}

func TestTheHighestPriorityComesFirst(t *testing.T) {
	withSDK(t, func(t *testing.T, _ *machine, s *sdk, classic *client) {
		classic.createTyped("typed", 4, "PRIORITY")
		for _, s := range []*sdk{s, s.on("typed")} {
			for _, level := range []int32{0, 2, 9, 1} {
				s.send(fmt.Sprint(level), func(p *pb.SystemProperties) { p.Priority = &level })
			}
			want(t, "the priority", s.expectInOrder("9", atMost(1))[0].GetSystemProperties().GetPriority(), 9)
			s.expectInOrder("2 1 0")
		}
	})
}

func TestTheClassicClientPops(t *testing.T) {
	withSDK(t, func(t *testing.T, _ *machine, s *sdk, c *client) {
		c.createTopic("orders", 2)
		assigned := func() string {
			var body wire.Assignments
			c.Call(wire.QueryAssignment, nil, wire.AssignmentQuery{Group: "readers", Topic: "orders", ClientID: "one", Model: wire.Clustering, Strategy: "AVG"}).OK().JSON(&body)
			var all []string
			for _, a := range body.All {
				all = append(all, fmt.Sprintf("%s %d", a.Mode, a.Queue.QueueID))
			}
			return strings.Join(all, ", ")
		}
		c.heartbeat("one", pushConsumer("readers", "orders", "*"))
		want(t, "the assignment", assigned(), "PULL 0, PULL 1")
		c.Call(wire.SetRequestMode, nil, wire.RequestMode{Group: "readers", Topic: "orders", Mode: wire.PopMode}).OK()
		want(t, "the assignment", assigned(), "POP -1")

		for _, body := range []string{"a", "b", "c", "d"} {
			c.send("orders", 1, body).OK()
		}
		request := with(queueFields("readers", "orders", -1), fields{"maxMsgNums": 32, "invisibleTime": 5000, "pollTime": 15000})
		first := c.Call(wire.PopMessage, request, nil).OK()
		wantBodies(t, recordsOf(t, first), "a b c d")
		lease := func(offset int) fields {
			return with(queueFields("readers", "orders", 1), fields{"offset": offset, "extraInfo": fmt.Sprintf("0 %d 5000 0 0 broker-a 1", first.Int("popTime"))})
		}
		c.Call(wire.AckMessage, lease(0), nil).OK()
		c.Call(wire.ChangeInvisibleTime, with(lease(1), fields{"invisibleTime": 1000}), nil).OK()
		c.Call(wire.BatchAckMessage, nil, wire.BatchAcks{Acks: []wire.BatchAck{{Group: "readers", Topic: "orders", Queue: 1, PoppedAt: first.Int("popTime"), Bits: []byte{0b100}}}}).OK()
		again := recordsOf(t, c.Call(wire.PopMessage, request, nil).OK())
		wantBodies(t, again, "b")
		want(t, "its count", again[0].ReconsumeTimes, 1)
		want(t, "a stale acknowledgement's success", c.Call(wire.AckMessage, lease(1), nil).Code == wire.Success, false)
		s.expect("d#2", waiting(20*time.Second))
		c.Call(wire.PopMessage, with(request, fields{"pollTime": 100}), nil).Want(wire.PollingTimeout)
	})
}

func TestAMessageThatOnlyADepartedMemberWantedHoldsUpNothing(t *testing.T) {
	withSDK(t, func(t *testing.T, m *machine, s *sdk, classic *client) {
		classic.createTopic("orders", 1)
		other, placed, paid := m.sdk(), matching(pb.FilterType_TAG, "placed"), matching(pb.FilterType_TAG, "paid")
		s.subscribe(pb.ClientType_SIMPLE_CONSUMER, "placed")
		other.subscribe(pb.ClientType_SIMPLE_CONSUMER, "paid")
		idle := m.sdk().subscribe(pb.ClientType_SIMPLE_CONSUMER, "old")
		s.send("a1", inGroup("a"), tagged("old"))
		s.send("a2", inGroup("a"), tagged("paid"))
		var got []*pb.Message
		work := func() {
			for range 10 {
				s.expect("", placed, waiting(5*time.Second))
				got = append(got, other.receive(paid, waiting(5*time.Second))...)
			}
		}
		work()
		want(t, "how many came while a1 was wanted", len(got), 0)
		idle.close()
		work()
		want(t, "whether a2 came", len(got) > 0, true)
	})
}

func TestWhatWentIntoABrokenConnectionReturnsThoughItsClientLives(t *testing.T) {
	withSDK(t, func(_ *testing.T, m *machine, s *sdk, _ *client) {
		s.subscribe(pb.ClientType_PUSH_CONSUMER, "*")
		s.send("a")
		s.expect("a", pushed) // as if it never arrived
		time.Sleep(30 * time.Second)
		again := m.sdk()
		again.id = s.id
		again.subscribe(pb.ClientType_PUSH_CONSUMER, "*")
		for _, delivery := range []string{"", "", "", "a#2"} {
			again.expect(delivery, pushed, waiting(19*time.Second))
		}
	})
}
