package remoting

import (
	"github.com/apogee/apogee/internal/auth"
	"github.com/apogee/apogee/internal/broker"
	"github.com/apogee/apogee/internal/broker/retry"
	"github.com/apogee/apogee/internal/broker/txn"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/wire"
)

// These requests concern messages that the broker holds back: halves, timers and retries.

// allowed returns the check for a message that a request names by its offset, or nil on an open broker.
func (s *session) allowed(actions auth.Actions) func(topic string) error {
	caller := s.conn.Caller()
	if caller == nil {
		return nil
	}
	return func(topic string) error { return caller.OnTopicOfMessage(actions, topic) }
}

func (s *session) endTransaction(request *wire.Command) error {
	params := request.Params()
	outcome := params.Int("commitOrRollback")
	d := txn.Decision{
		Group: params.Bytes("producerGroup"), Commit: outcome == wire.Commit,
		LogOffset: params.Int64("commitLogOffset"), QueueOffset: params.Int64("tranStateTableOffset"), Allowed: s.allowed(auth.Pub),
	}
	if params.Err != nil || outcome != wire.Commit && outcome != wire.Rollback {
		return s.done(request.Header, params.Err)
	}
	return s.whenStored(request, func(waiter broker.Waiter) error { return s.Transactions.Decide(d, waiter) })
}

// CheckTransaction implements member.Client.
func (s *session) CheckTransaction(topic string, half *message.Stored) bool {
	if s.conn.Caller().OnTopic(auth.Pub, topic) != nil { // any client can claim any producer group
		return false
	}
	records, uniqueID := s.newRecords(), half.Properties.Get(message.UniqueID)
	records.add(topic, half)
	defer records.body.Release()
	check := s.conn.Notify(wire.CheckTransaction)
	check.String("topic", topic)
	check.String("bname", s.BrokerName)
	check.Int("tranStateTableOffset", half.QueueOffset)
	check.Int("commitLogOffset", half.LogOffset)
	check.Bytes("msgId", uniqueID)
	check.Bytes("transactionId", uniqueID)
	check.OffsetIDs("offsetMsgId", s.storeHost, half.LogOffset, 1)
	return check.Offer(records.body.B)
}

func (s *session) recall(request *wire.Command) error {
	params := request.Params()
	name, text := params.String("topic"), params.String("recallHandle")
	if params.Err != nil {
		return params.Err
	}
	t, err := s.Topics.Get(name)
	if err != nil {
		return err
	}
	handle, err := wire.ParseRecallHandle(text)
	if err != nil {
		return err
	} else if handle.Topic != name || handle.BrokerName != s.BrokerName {
		return refusal.Settled.Errorf("the handle is for topic %.127q on broker %.100q; recall it there", handle.Topic, handle.BrokerName)
	}
	if err := s.Timers.Recall(t, handle.UniqueID, handle.Due); err != nil {
		return err
	}
	reply := s.conn.Reply(request.Header, wire.Success)
	reply.String("msgId", handle.UniqueID)
	reply.String(message.Region, region)
	reply.Send()
	return nil
}

func (s *session) sendBack(request *wire.Command) error {
	params := request.Params()
	f := retry.Failure{
		Group: params.String("group"), LogOffset: params.Int64("offset"),
		Level: params.IntOr("delayLevel", 0), MaxTimes: params.IntOr("maxReconsumeTimes", -1), Allowed: s.allowed(auth.Sub),
	}
	if params.Err != nil {
		return params.Err
	}
	f.OffsetID = string(wire.AppendOffsetID(nil, s.storeHost, f.LogOffset))
	return s.done(request.Header, s.Retries.SendBack(f))
}
