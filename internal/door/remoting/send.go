package remoting

import (
	"sync"

	"github.com/apogee/apogee/internal/broker"
	"github.com/apogee/apogee/internal/broker/send"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/transport"
	"github.com/apogee/apogee/internal/wire"
)

// keptMessages bounds what a session keeps of the slice that a large batch needed.
const keptMessages = 256

// A pendingSend waits for its messages to be stored.
type pendingSend struct {
	session *session
	request wire.Header
	hold    transport.Hold
	count   int
	receipt send.Receipt
}

// The Go client traces a send only if its reply has these.
var traceFields = wire.NewFixed(message.Region, region, message.TraceOn, "true")

var pendingSends = sync.Pool{New: func() any { return new(pendingSend) }}

func (s *session) send(request *wire.Command) error {
	var h wire.SendHeader
	if err := h.Decode(request); err != nil {
		return err
	}
	defer s.dropMessages()
	if err := s.decodeMessages(&h, request.Body); err != nil {
		return err
	}
	caller := s.conn.Caller()
	pause, err := caller.Sending(len(s.messages))
	if err != nil {
		return err
	}
	isReply := request.Code == wire.SendReply || request.Code == wire.SendReplyV2
	if isReply && len(s.messages) == 1 {
		if err := s.Sends.Reply(string(h.Topic), &s.messages[0]); refusal.KindOf(err) == refusal.NotOnline {
			s.conn.RefuseAs(request.Header, wire.SystemError, err).Send()
			return nil
		} else if err != nil {
			return err
		}
	}
	r := send.Request{
		Sender: s, Topic: h.Topic, Queue: h.QueueID, Messages: s.messages,
		Template: h.Template, TemplateQueues: h.TemplateQueues, MaxReconsume: int(h.MaxReconsume), IsReply: isReply, User: caller.Name(),
	}
	if request.WantsReply() {
		r.Origin = &s.origin
	}
	p, _ := pendingSends.Get().(*pendingSend)
	p.session, p.request, p.count = s, request.Header, len(s.messages)
	p.hold = s.conn.Hold(len(request.Body) + len(h.Properties))
	if err = s.Sends.Send(&r, &p.receipt, p); err != nil {
		s.conn.Release(p.hold)
	}
	if r.Pause > 0 && string(request.Field("a")) == send.SharedGroup { // short for producerGroup
		r.Pause = 0
	}
	s.conn.Pause(max(pause, r.Pause))
	return err
}

func (s *session) decodeMessages(h *wire.SendHeader, body []byte) (err error) {
	m := message.Message{
		Body: body, Properties: h.Properties, Flag: h.Flag, SysFlag: h.SysFlag,
		ReconsumeTimes: h.ReconsumeTimes, BornTime: h.BornTime, BornHost: s.remote,
	}
	if !h.Batch {
		s.messages = append(s.messages, m)
		return nil
	}
	if len(body) > message.MaxBodyBytes {
		return refusal.IllegalMessage.Errorf("the batch is %d bytes and the limit is %d; split it", len(body), message.MaxBodyBytes)
	}
	for len(body) > 0 && len(s.messages) <= send.MaxBatchMessages && err == nil {
		body, err = wire.DecodeBatchItem(body, &m)
		s.messages = append(s.messages, m)
	}
	return err
}

// dropMessages lets go of the frame that the messages borrow from.
func (s *session) dropMessages() {
	clear(s.messages)
	if s.messages = s.messages[:0]; cap(s.messages) > keptMessages {
		s.messages = nil
	}
}

// All three tell the client that its message is stored.
var storedCodes = [...]wire.Code{broker.AsPromised: wire.Success, broker.NoSlave: wire.SlaveNotAvailable, broker.SlowSlave: wire.FlushSlaveTimeout}

// Done implements broker.Waiter.
func (p *pendingSend) Done(err error) {
	s := p.session
	if err != nil {
		s.conn.Refuse(p.request, err).Post(p.hold)
		return
	}
	reply := s.conn.Reply(p.request, storedCodes[s.Tenure.Copies()])
	reply.OffsetIDs("msgId", s.storeHost, p.receipt.First.LogOffset, p.count)
	reply.Int("queueId", int64(p.receipt.First.Queue.Number()))
	reply.Int("queueOffset", p.receipt.First.QueueOffset)
	if p.count == 1 {
		reply.Bytes("transactionId", p.receipt.UniqueID)
	}
	if p.receipt.Due != 0 {
		reply.String("recallHandle", wire.RecallHandle{
			Topic: p.receipt.Topic.Name, BrokerName: s.BrokerName, Due: p.receipt.Due, UniqueID: string(p.receipt.UniqueID),
		}.String())
	}
	reply.Fixed(&traceFields)
	reply.Post(p.hold)
	p.session = nil
	pendingSends.Put(p)
}

// Reply implements member.Client. The client's answer would say nothing, so none is asked for.
func (s *session) Reply(topic string, reply *message.Stored) bool {
	if _, user := send.SplitReplyTo(reply.Properties); s.conn.Caller() != nil && user != s.conn.Caller().Name() {
		return false
	}
	push := s.conn.Notify(wire.PushReply)
	for _, field := range [][2]string{
		{"producerGroup", "-"}, {"topic", topic}, {"defaultTopic", message.TemplateTopic}, {"defaultTopicQueueNums", "1"},
		{"queueId", "0"}, {"bornHost", reply.BornHost.String()}, {"storeHost", s.storeHost.String()},
	} {
		push.String(field[0], field[1])
	}
	push.Int("sysFlag", int64(reply.SysFlag))
	push.Int("flag", int64(reply.Flag))
	push.Int("reconsumeTimes", int64(reply.ReconsumeTimes))
	push.Int("bornTimestamp", reply.BornTime)
	push.Int("storeTimestamp", reply.StoreTime)
	push.Bytes("properties", reply.Properties)
	return push.Offer(reply.Body)
}
