package wire

import (
	"encoding/binary"
	"math"

	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/refusal"
)

// A SendHeader is what the broker uses of a send's fields. Its slices borrow from the frame.
type SendHeader struct {
	Topic          []byte
	Template       []byte // the topic whose route the producer borrowed
	TemplateQueues int    // how many queues the producer expects of a new topic
	QueueID        int    // negative: the broker chooses
	SysFlag        int32
	Flag           int32
	ReconsumeTimes int32
	MaxReconsume   int32 // negative if not given
	BornTime       int64
	Properties     message.Properties
	Batch          bool
}

// sendFields are a send's fields in the order of their short names, a to m.
var sendFields = [...]string{
	"producerGroup", "topic", "defaultTopic", "defaultTopicQueueNums", "queueId", "sysFlag",
	"bornTimestamp", "flag", "properties", "reconsumeTimes", "unitMode", "maxReconsumeTimes", "batch",
}

// Decode reads the fields of a send, under their long or their short names.
func (h *SendHeader) Decode(c *Command) error {
	var values [len(sendFields)][]byte
	for _, f := range c.Fields {
		if len(f.Name) == 1 {
			if i := int(f.Name[0] - 'a'); i < len(values) {
				values[i] = f.Value
			}
			continue
		}
		for i, name := range &sendFields {
			if string(f.Name) == name {
				values[i] = f.Value
				break
			}
		}
	}
	var p Params
	number := func(short byte, limit int64) int64 {
		return p.number(sendFields[short-'a'], values[short-'a'], 0, limit)
	}
	p.required("queueId", values['e'-'a'])
	*h = SendHeader{
		Topic:          p.required("topic", values['b'-'a']),
		Template:       values['c'-'a'],
		TemplateQueues: int(number('d', math.MaxInt32)),
		QueueID:        int(number('e', math.MaxInt32)),
		SysFlag:        int32(number('f', math.MaxInt32)),
		BornTime:       number('g', math.MaxInt64),
		Flag:           int32(number('h', math.MaxInt32)),
		Properties:     values['i'-'a'],
		ReconsumeTimes: int32(number('j', math.MaxInt32)),
		Batch:          isTrue(values['m'-'a']),
	}
	h.MaxReconsume = int32(p.number("maxReconsumeTimes", values['l'-'a'], -1, math.MaxInt32))
	return p.Err
}

// The body of a batch send is items end to end:
//
//	size (4) | unused (8) | flag (4) | length (4) body | length (2) properties
const batchItemFixedBytes = 22

// AppendBatchItem adds m's flag, body and properties to the body of a batch.
func AppendBatchItem(dst []byte, m *message.Message) []byte {
	be := binary.BigEndian
	dst = be.AppendUint32(dst, uint32(batchItemFixedBytes+len(m.Body)+len(m.Properties)))
	dst = be.AppendUint32(be.AppendUint64(dst, 0), uint32(m.Flag))
	dst = append(be.AppendUint32(dst, uint32(len(m.Body))), m.Body...)
	return append(be.AppendUint16(dst, uint16(len(m.Properties))), m.Properties...)
}

// DecodeBatchItem sets m's flag, body and properties from the first item of a batch's body,
// and returns the rest.
func DecodeBatchItem(body []byte, m *message.Message) (rest []byte, err error) {
	in := cursor{rest: body}
	in.bytes(12) // RocketMQ ignores the size too
	m.Flag = in.int32()
	m.Body = in.bytes(int(in.int32()))
	m.Properties = in.bytes(in.int16())
	if in.short {
		return nil, refusal.IllegalMessage.Errorf("a message runs past the end of its batch, or has more than %d bytes of properties; nothing was stored", message.MaxPropertiesBytes)
	}
	return in.rest, nil
}
