package grpc

import (
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/apogee/apogee/internal/broker/filter"
	"github.com/apogee/apogee/internal/broker/pop"
	"github.com/apogee/apogee/internal/broker/timer"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/door/grpc/pb"
	"github.com/apogee/apogee/internal/message"
)

// Limits of this protocol. They are RocketMQ's, so that a program can move either way.
const (
	maxUserProperties    = 128
	maxUserPropertyBytes = 16 << 10 // with the tag and the keys
	maxMessageGroupBytes = 63
	maxMessageIDBytes    = 1024
	minInvisible         = 10 * time.Second
	maxRecoveryDelay     = time.Hour
	maxEntries           = 4096 // in one call
)

func checkTopic(t *pb.Resource) error {
	return as(pb.Code_ILLEGAL_TOPIC, topic.CheckUsable(t.GetName()))
}

func checkGroup(g *pb.Resource) error {
	if strings.HasPrefix(g.GetName(), "CID_RMQ_SYS_") {
		return fail(pb.Code_ILLEGAL_CONSUMER_GROUP, "the group name %.200s is reserved; choose another", g.GetName())
	}
	return as(pb.Code_ILLEGAL_CONSUMER_GROUP, message.CheckGroupName(g.GetName()))
}

func checkReader(g, t *pb.Resource) error {
	if err := checkGroup(g); err != nil {
		return err
	}
	return checkTopic(t)
}

func expressionOf(f *pb.FilterExpression) (filter.Expression, error) {
	if f.GetType() != pb.FilterType_SQL {
		return filter.Expression{Language: filter.Tag, Text: f.GetExpression()}, nil
	} else if isBlank(f.GetExpression()) {
		return filter.Expression{}, fail(pb.Code_ILLEGAL_FILTER_EXPRESSION, "the SQL expression is empty; use the tag expression * for every message")
	}
	return filter.Expression{Language: filter.SQL92, Text: f.GetExpression()}, nil
}

// hasControl finds what would end a property where it is stored, among the rest.
func hasControl(s string) bool { return strings.ContainsFunc(s, unicode.IsControl) }

func badLabel(s string) bool { return s != "" && isBlank(s) || hasControl(s) }

func checkMessage(m *pb.Message) error {
	p := m.GetSystemProperties()
	size, group := len(p.GetTag()), p.GetMessageGroup()
	for _, key := range p.GetKeys() {
		size += len(key)
	}
	for name, value := range m.GetUserProperties() {
		if size += len(name) + len(value); message.Reserved(name) || name == "" || hasControl(name) || hasControl(value) {
			return fail(pb.Code_ILLEGAL_MESSAGE_PROPERTY_KEY, "the property %.100q has a reserved name or a control character; rename it, or move it into the body", name)
		}
	}
	switch {
	case isBlank(p.GetMessageId()) || len(p.GetMessageId()) > maxMessageIDBytes || hasControl(p.GetMessageId()):
		return fail(pb.Code_ILLEGAL_MESSAGE_ID, "the message needs an id of up to %d bytes, with no control character", maxMessageIDBytes)
	case len(m.GetBody()) == 0:
		return fail(pb.Code_MESSAGE_BODY_EMPTY, "the message's body is empty; give it at least a byte")
	case len(m.GetBody()) > message.MaxBodyBytes:
		return fail(pb.Code_MESSAGE_BODY_TOO_LARGE, "the body is %d bytes and the limit is %d; compress or split it", len(m.GetBody()), message.MaxBodyBytes)
	case badLabel(p.GetTag()) || strings.Contains(p.GetTag(), "|"):
		return fail(pb.Code_ILLEGAL_MESSAGE_TAG, "the tag %.100q is blank, or has a | or a control character", p.GetTag())
	case slices.ContainsFunc(p.GetKeys(), badLabel):
		return fail(pb.Code_ILLEGAL_MESSAGE_KEY, "a key is blank or has a control character")
	case badLabel(group) || len(group) > maxMessageGroupBytes:
		return fail(pb.Code_ILLEGAL_MESSAGE_GROUP, "the message group %.100q is blank, has a control character or is over %d bytes", group, maxMessageGroupBytes)
	case len(m.GetUserProperties()) > maxUserProperties || size > maxUserPropertyBytes:
		return fail(pb.Code_MESSAGE_PROPERTIES_TOO_LARGE, "the message has %d properties of %d bytes with its tag and keys, and the limits are %d and %d; move data into the body",
			len(m.GetUserProperties()), size, maxUserProperties, maxUserPropertyBytes)
	case p.GetDeliveryTimestamp() != nil && !p.GetDeliveryTimestamp().IsValid():
		return errTooLate
	case p.GetPriority() < 0:
		return fail(pb.Code_BAD_REQUEST, "the priority is %d; it must be 0 or more", p.GetPriority())
	case p.GetOrphanedTransactionRecoveryDuration().AsDuration() > maxRecoveryDelay:
		return fail(pb.Code_BAD_REQUEST, "a transaction's first check can be put off by %s at most", maxRecoveryDelay)
	case hasControl(p.GetTraceContext()) || hasControl(p.GetBornHost()):
		return fail(pb.Code_BAD_REQUEST, "the trace context or the host's name has a control character")
	case p.GetLiteTopic() != "" || p.GetMessageType() == pb.MessageType_LITE:
		return as(pb.Code_ILLEGAL_LITE_TOPIC, pop.CheckLiteName(p.GetLiteTopic()))
	}
	return nil
}

var errTooLate = fail(pb.Code_ILLEGAL_DELIVERY_TIME, "the message is due more than %d days from now, which is the limit; check its unit of time", timer.MaxDelay/(24*time.Hour))
