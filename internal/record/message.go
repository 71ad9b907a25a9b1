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
//	properties | body
//	rare fields: flag (4) | sys flag (4) | reconsume times (4) | prepared offset (8)
//
// The shape says whether the IP is of 16 bytes, and whether the rare fields are there; if not,
// they are all zero.
const (
	fixedBytes = HeaderBytes + 41
	rareBytes  = 20

	shapeIPv6 = 1
	shapeRare = 2
)

// MaxMessageSize bounds the size of m's record.
func MaxMessageSize(m *message.Message) int {
	return fixedBytes + 16 + rareBytes + len(m.Properties) + len(m.Body)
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
	return finish(append(append(b, m.Properties...), m.Body...), len(dst))
}

// Message decodes a message record into m, whose slices then borrow from r.
func (r Record) Message(m *message.Stored) error {
	if len(r) < fixedBytes || r.Kind() != Message {
		return ErrInvalid
	}
	le, fixed, rest := binary.LittleEndian, r[HeaderBytes:fixedBytes], []byte(r[fixedBytes:])
	shape, propertiesBytes, ipBytes, extraBytes := fixed[40], int(le.Uint16(fixed[36:])), 4, 0
	if shape&shapeIPv6 != 0 {
		ipBytes = 16
	}
	if shape&shapeRare != 0 {
		extraBytes = rareBytes
	}
	if shape > shapeIPv6|shapeRare || len(rest) < ipBytes+extraBytes+propertiesBytes {
		return ErrInvalid
	}
	m.LogOffset = r.LogOffset()
	m.Queue = message.QueueID{Topic: message.TopicID(le.Uint32(fixed)), Index: le.Uint32(fixed[4:])}
	m.QueueOffset = int64(le.Uint64(fixed[8:]))
	m.StoreTime, m.BornTime = int64(le.Uint64(fixed[16:])), int64(le.Uint64(fixed[24:]))
	m.BodyCRC = le.Uint32(fixed[32:])
	ip, _ := netip.AddrFromSlice(rest[:ipBytes])
	m.BornHost, rest = netip.AddrPortFrom(ip, le.Uint16(fixed[38:])), rest[ipBytes:]
	if extraBytes == 0 {
		m.Flag, m.SysFlag, m.ReconsumeTimes, m.PreparedOffset = 0, 0, 0, 0
	} else {
		m.Flag, m.SysFlag = int32(le.Uint32(rest)), int32(le.Uint32(rest[4:]))
		m.ReconsumeTimes, m.PreparedOffset = int32(le.Uint32(rest[8:])), int64(le.Uint64(rest[12:]))
	}
	rest = rest[extraBytes:]
	m.Properties, m.Body = rest[:propertiesBytes:propertiesBytes], rest[propertiesBytes:]
	return nil
}
