package record

import (
	"encoding/binary"
	"net/netip"

	"github.com/apogee/apogee/internal/message"
)

// A message's payload is below. Its topic's name and its store host are not stored.
//
//	topic id (4) | queue (4) | queue offset (8) | store time (8) | born time (8) | body CRC (4) |
//	properties length (2) | born port (2) | shape (1) | born IP (4 or 16) | rare fields |
//	due time (8) | audience | properties | body
//	rare fields: flag (4) | sys flag (4) | reconsume times (4) | prepared offset (8)
//	audience: hops (1) | length (1) | group
//
// The shape says whether the IP is of 16 bytes, and which of the rare fields, the due time and
// the audience are there. What is not there is zero.
const (
	fixedBytes = HeaderBytes + 41
	rareBytes  = 20

	shapeIPv6     = 1
	shapeRare     = 2
	shapeDue      = 4
	shapeAudience = 8
)

// MaxMessageSize bounds the size of m's record.
func MaxMessageSize(m *message.Message) int {
	return fixedBytes + 16 + rareBytes + 8 + 2 + m.Size()
}

// AppendMessage adds m's record.
func AppendMessage(dst []byte, m *message.Stored) []byte {
	le := binary.LittleEndian
	b := begin(dst, Message, m.LogOffset)
	b = le.AppendUint32(le.AppendUint32(b, uint32(m.Queue.Topic)), m.Queue.Index)
	b = le.AppendUint64(b, uint64(m.QueueOffset))
	b = le.AppendUint64(le.AppendUint64(b, uint64(m.StoreTime)), uint64(m.BornTime))
	b = le.AppendUint32(b, m.BodyCRC)
	b = le.AppendUint16(le.AppendUint16(b, uint16(len(m.Properties))), m.BornHost.Port())

	shapeAt, ip := len(b), m.BornHost.Addr().As16()
	if m.BornHost.Addr().Is6() {
		b = append(append(b, shapeIPv6), ip[:]...)
	} else {
		b = append(append(b, 0), ip[12:]...)
	}
	if m.Flag != 0 || m.SysFlag != 0 || m.ReconsumeTimes != 0 || m.PreparedOffset != 0 {
		b[shapeAt] |= shapeRare
		b = le.AppendUint32(le.AppendUint32(b, uint32(m.Flag)), uint32(m.SysFlag))
		b = le.AppendUint64(le.AppendUint32(b, uint32(m.ReconsumeTimes)), uint64(m.PreparedOffset))
	}
	if m.Due != 0 {
		b[shapeAt] |= shapeDue
		b = le.AppendUint64(b, uint64(m.Due))
	}
	if len(m.Audience) > 0 {
		b[shapeAt] |= shapeAudience
		b = append(append(b, m.Hops, byte(len(m.Audience))), m.Audience...)
	}
	return finish(append(append(b, m.Properties...), m.Body...), len(dst))
}

// Message decodes a message record into m, whose slices then borrow from r.
func (r Record) Message(m *message.Stored) error {
	if len(r) < fixedBytes || r.Kind() != Message {
		return ErrInvalid
	}
	le, fixed, rest := binary.LittleEndian, r[HeaderBytes:fixedBytes], []byte(r[fixedBytes:])
	m.LogOffset = r.LogOffset()
	m.Queue = message.QueueID{Topic: message.TopicID(le.Uint32(fixed)), Index: le.Uint32(fixed[4:])}
	m.QueueOffset = int64(le.Uint64(fixed[8:]))
	m.StoreTime, m.BodyCRC = int64(le.Uint64(fixed[16:])), le.Uint32(fixed[32:])
	m.Message = message.Message{BornTime: int64(le.Uint64(fixed[24:]))}

	shape := fixed[40]
	valid := shape < 2*shapeAudience && m.Queue.Number() < message.MaxQueues
	take := func(n int) (b []byte) {
		if valid = valid && n <= len(rest); valid {
			b, rest = rest[:n:n], rest[n:]
		}
		return b
	}
	ip, _ := netip.AddrFromSlice(take(4 + 12*int(shape&shapeIPv6)))
	m.BornHost = netip.AddrPortFrom(ip, le.Uint16(fixed[38:]))
	if shape&shapeRare != 0 {
		if b := take(rareBytes); valid {
			m.Flag, m.SysFlag = int32(le.Uint32(b)), int32(le.Uint32(b[4:]))
			m.ReconsumeTimes, m.PreparedOffset = int32(le.Uint32(b[8:])), int64(le.Uint64(b[12:]))
		}
	}
	if shape&shapeDue != 0 {
		if b := take(8); valid {
			m.Due = int64(le.Uint64(b))
		}
	}
	if shape&shapeAudience != 0 {
		if b := take(2); valid {
			m.Hops, m.Audience = b[0], take(int(b[1]))
		}
	}
	m.Properties = take(int(le.Uint16(fixed[36:])))
	if m.Body = rest; !valid {
		return ErrInvalid
	}
	return nil
}
