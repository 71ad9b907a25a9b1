package grpc

import (
	"crypto/md5"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/door/grpc/pb"
	"github.com/apogee/apogee/internal/message"
)

// toStored turns a checked message into what classic clients send, so that all consumers can read it.
func toStored(c caller, m *pb.Message) (s *pb.Stored, err error) {
	p := m.GetSystemProperties()
	s = &pb.Stored{Topic: m.GetTopic().GetName(), Body: m.GetBody(), Queue: -1, Type: string(topic.Normal), BornHost: c.address.String()}
	if s.BornTime = time.Now().UnixMilli(); p.GetBornTimestamp().IsValid() {
		s.BornTime = p.GetBornTimestamp().AsTime().UnixMilli()
	}
	if p.GetBodyEncoding() == pb.Encoding_GZIP {
		if s.Body, s.SysFlag, err = message.AsZlib(s.GetBody()); err != nil {
			return nil, as(pb.Code_MESSAGE_CORRUPTED, err)
		}
	}
	properties := make(message.Properties, 0, 192)
	add := func(name, value string) bool {
		if value != "" {
			properties = properties.Append(name, value)
		}
		return value != ""
	}
	for name, value := range m.GetUserProperties() { // first, so that a field wins over a property of its name
		add(name, value)
	}
	add(message.UniqueID, p.GetMessageId())
	add(message.Tags, p.GetTag())
	add(message.Keys, strings.Join(p.GetKeys(), " "))
	add(message.BornHost, p.GetBornHost())
	add(message.TraceContext, p.GetTraceContext())
	// Of several types, the last counts.
	if add(message.LiteTopic, p.GetLiteTopic()) {
		s.Type = string(topic.Lite)
	}
	if p.Priority != nil && add(message.Priority, strconv.Itoa(int(p.GetPriority()))) {
		s.Type = string(topic.Priority)
	}
	if add(message.MessageGroup, p.GetMessageGroup()) {
		s.Type = string(topic.FIFO)
	}
	if at := p.GetDeliveryTimestamp(); at != nil && add(message.DeliverAt, strconv.FormatInt(at.AsTime().Add(time.Millisecond-1).UnixMilli(), 10)) {
		s.Type = string(topic.Delay)
	}
	if p.GetMessageType() == pb.MessageType_TRANSACTION {
		// These producers have no groups. Any that publishes to the topic can answer for it.
		s.Type, properties = string(topic.Transaction), properties.Append(message.Transactional, "true").Append(message.ProducerGroup, s.GetTopic())
		if wait := p.GetOrphanedTransactionRecoveryDuration(); wait != nil {
			add(message.ImmunitySeconds, strconv.FormatInt(wait.GetSeconds(), 10))
		}
	}
	s.Properties = properties
	return s, nil
}

func timestampOf(millis int64) *timestamppb.Timestamp {
	if at := timestamppb.New(time.UnixMilli(millis)); at.IsValid() {
		return at
	}
	return new(timestamppb.Timestamp) // a classic producer can claim any time
}

// toMessage is the reverse. Whatever a classic producer has put in a message, it cannot fail,
// since an SDK would lose the whole batch.
func toMessage(t *pb.Resource, s *pb.Stored) *pb.Message {
	p := &pb.SystemProperties{
		BodyEncoding: pb.Encoding_IDENTITY, BodyDigest: &pb.Digest{Type: pb.DigestType_MD5}, MessageType: pb.MessageType_NORMAL,
		BornTimestamp: timestampOf(s.GetBornTime()), BornHost: s.GetBornHost(), StoreTimestamp: timestampOf(s.GetStoreTime()), StoreHost: s.GetStoreHost(),
		QueueId: s.GetQueue(), QueueOffset: &s.QueueOffset,
	}
	m := &pb.Message{Topic: t, SystemProperties: p}
	// Only a plain body suits every SDK. One that cannot be inflated goes with a digest that does
	// not fit, which makes SDKs treat it as corrupted.
	var err error
	if m.Body, err = message.Inflate(s.GetBody(), s.GetSysFlag()); err != nil {
		m.Body, p.BodyDigest.Checksum = s.GetBody(), "CORRUPTED"
	} else {
		sum := md5.Sum(m.GetBody())
		p.BodyDigest.Checksum = string(message.AppendHex(make([]byte, 0, 2*md5.Size), sum[:]))
	}
	var (
		origin               pb.DeadLetterQueue
		transaction, delayed bool
	)
	for name, raw := range message.Properties(s.GetProperties()).All() {
		value := text(raw)
		switch string(name) {
		case message.UniqueID:
			p.MessageId = value
		case message.Tags:
			p.Tag = &value
		case message.Keys:
			p.Keys = strings.FieldsFunc(value, func(r rune) bool { return r == ' ' })
		case message.BornHost:
			p.BornHost = value
		case message.TraceContext:
			p.TraceContext = &value
		case message.MessageGroup:
			p.MessageGroup = &value
		case message.LiteTopic:
			p.LiteTopic = &value
		case message.Priority:
			if level, err := strconv.ParseUint(value, 10, 31); err == nil {
				p.Priority = new(int32(level))
			}
		case message.Transactional:
			transaction = strings.EqualFold(value, "true")
		case message.DeliverAt, message.TimerDue:
			if at, err := strconv.ParseInt(value, 10, 64); err == nil {
				p.DeliveryTimestamp, delayed = timestampOf(at), true
			}
		case message.DelayLevel:
			delayed = delayed || value != "0"
		case message.RetryTopic:
			origin.Topic = value
		case message.OriginID:
			origin.MessageId = value
		}
		if !message.Reserved(string(name)) {
			if m.UserProperties == nil {
				m.UserProperties = map[string]string{}
			}
			m.UserProperties[text(name)] = value
		}
	}
	if strings.HasPrefix(t.GetName(), message.DeadLetterPrefix) && origin.GetTopic() != "" {
		p.DeadLetterQueue, p.LiteTopic = &origin, nil // an SDK would take it for one of this topic's
	}
	switch {
	case transaction:
		p.MessageType = pb.MessageType_TRANSACTION
	case delayed:
		p.MessageType = pb.MessageType_DELAY
	case p.MessageGroup != nil:
		p.MessageType = pb.MessageType_FIFO
	case p.Priority != nil:
		p.MessageType = pb.MessageType_PRIORITY
	case p.LiteTopic != nil:
		p.MessageType = pb.MessageType_LITE
	}
	return m
}
