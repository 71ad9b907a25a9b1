package wire

import (
	"encoding/binary"
	"net/netip"

	"github.com/apogee/apogee/internal/message"
)

// A record is a stored message as consumers receive it. A body is records end to end.
//
//	size (4) | magic (4) | body CRC (4) | queue id (4) | flag (4) | queue offset (8) |
//	log offset (8) | sys flag (4) | born time (8) | born host | store time (8) | store host |
//	reconsume times (4) | prepared offset (8) | length (4) body | length (1) topic |
//	length (2) properties
//	host: IP (4 or 16) | port (4)
const (
	recordMagic = 0xDAA320A7

	bornHostV6  = 0x10
	storeHostV6 = 0x20

	maxRecordFixedBytes = 91 + 2*12
)

// A RecordContext is what a record says that the log does not store.
type RecordContext struct {
	Topic     string
	StoreHost netip.AddrPort
	// Extra is added to each message's own properties, where it fits.
	Extra message.Properties
}

// MaxSize bounds what Append adds for m.
func (c *RecordContext) MaxSize(m *message.Stored) int {
	return maxRecordFixedBytes + len(m.Body) + len(c.Topic) + len(m.Properties) + 1 + len(c.Extra)
}

// Append adds m's record to dst.
func (c *RecordContext) Append(dst []byte, m *message.Stored) []byte {
	be, start := binary.BigEndian, len(dst)
	sysFlag := m.SysFlag &^ (bornHostV6 | storeHostV6)
	if m.BornHost.Addr().Is6() {
		sysFlag |= bornHostV6
	}
	if c.StoreHost.Addr().Is6() {
		sysFlag |= storeHostV6
	}
	dst = be.AppendUint64(dst, recordMagic) // the size is set last
	dst = be.AppendUint32(dst, m.BodyCRC&0x7FFFFFFF)
	dst = be.AppendUint32(dst, uint32(m.Queue.Number()))
	dst = be.AppendUint32(dst, uint32(m.Flag))
	dst = be.AppendUint64(dst, uint64(m.QueueOffset))
	dst = be.AppendUint64(dst, uint64(m.LogOffset))
	dst = be.AppendUint32(dst, uint32(sysFlag))
	dst = appendHost(be.AppendUint64(dst, uint64(m.BornTime)), m.BornHost)
	dst = appendHost(be.AppendUint64(dst, uint64(m.StoreTime)), c.StoreHost)
	dst = be.AppendUint32(dst, uint32(m.ReconsumeTimes))
	dst = be.AppendUint64(dst, uint64(m.PreparedOffset))
	dst = append(be.AppendUint32(dst, uint32(len(m.Body))), m.Body...)
	dst = append(append(dst, byte(len(c.Topic))), c.Topic...)

	dst = be.AppendUint16(dst, 0)
	properties := len(dst)
	dst = append(dst, m.Properties...)
	if len(c.Extra) > 0 && len(m.Properties)+1+len(c.Extra) <= message.MaxPropertiesBytes {
		if m.Properties.Open() {
			dst = message.Properties(dst).Terminated()
		}
		dst = append(dst, c.Extra...)
	}
	be.PutUint16(dst[properties-2:], uint16(len(dst)-properties))
	be.PutUint32(dst[start:], uint32(len(dst)-start))
	return dst
}

func appendHost(dst []byte, host netip.AddrPort) []byte {
	ip := host.Addr().As16() // zeros if there is none
	if host.Addr().Is6() {
		dst = append(dst, ip[:]...)
	} else {
		dst = append(dst, ip[12:]...)
	}
	return binary.BigEndian.AppendUint32(dst, uint32(host.Port()))
}

// A Record is a decoded record. Its slices borrow from the body, and Queue.Topic is not set.
type Record struct {
	message.Stored
	Topic     []byte
	StoreHost netip.AddrPort
}

// Decode fills r from the first record of body and returns the rest.
func (r *Record) Decode(body []byte) (rest []byte, err error) {
	in := cursor{rest: body}
	size, magic := int(in.int32()), uint32(in.int32())
	r.BodyCRC = uint32(in.int32())
	r.Queue.Index = uint32(in.int32())
	r.Flag = in.int32()
	r.QueueOffset = in.int64()
	r.LogOffset = in.int64()
	r.SysFlag = in.int32()
	r.BornTime = in.int64()
	r.BornHost = in.host(r.SysFlag&bornHostV6 != 0)
	r.StoreTime = in.int64()
	r.StoreHost = in.host(r.SysFlag&storeHostV6 != 0)
	r.ReconsumeTimes = in.int32()
	r.PreparedOffset = in.int64()
	r.Body = in.bytes(int(in.int32()))
	r.Topic = in.bytes(in.uint8())
	r.Properties = in.bytes(in.int16())
	if in.short || magic != recordMagic || size != len(body)-len(in.rest) {
		return nil, malformed("a message record has the wrong magic number or size")
	}
	return in.rest, nil
}

func (c *cursor) host(v6 bool) netip.AddrPort {
	size := 4
	if v6 {
		size = 16
	}
	ip, _ := netip.AddrFromSlice(c.bytes(size))
	return netip.AddrPortFrom(ip, uint16(c.int32()))
}

// OffsetIDs adds a field with the offset ids, joined by commas, of count messages at
// consecutive log offsets.
func (e *Encoder) OffsetIDs(name string, host netip.AddrPort, firstLogOffset int64, count int) {
	e.openField(name)
	for i := range int64(count) {
		if i > 0 {
			e.B = append(e.B, ',')
		}
		e.B = AppendOffsetID(e.B, host, firstLogOffset+i)
	}
	e.closeField()
}

// AppendOffsetID adds a message's offset id: the hex of a host and a log offset (8).
func AppendOffsetID(dst []byte, host netip.AddrPort, logOffset int64) []byte {
	var raw [16 + 4 + 8]byte
	return message.AppendHex(dst, binary.BigEndian.AppendUint64(appendHost(raw[:0], host), uint64(logOffset)))
}
