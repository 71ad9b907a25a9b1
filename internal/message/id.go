package message

import (
	"crypto/rand"
	"encoding/binary"
	"slices"
	"sync/atomic"
	"time"
)

// UniqueIDs makes ids for messages that came without one. The layout is the Java client's,
// because its look-ups read meaning into an id:
//
//	127.0.0.1 (4) | random (6) | ms since the month began (4) | counter (2)
//
// That client first tries any id as an offset id and dials the address in it. The loopback
// address and an impossible port make that attempt fail at once.
type UniqueIDs struct {
	prefix  [10]byte
	counter atomic.Uint64
}

// NewUniqueIDs returns a source whose ids differ from every other's.
func NewUniqueIDs() *UniqueIDs {
	ids := &UniqueIDs{prefix: [10]byte{127, 0, 0, 1}}
	_, _ = rand.Read(ids.prefix[4:]) // never fails
	ids.prefix[4] |= 0x80
	return ids
}

// Append adds a new id of 32 hex digits to dst.
func (u *UniqueIDs) Append(dst []byte, now time.Time) []byte {
	const millisPerDay = 24 * 60 * 60 * 1000
	sinceMonth := int64(now.UTC().Day()-1)*millisPerDay + now.UnixMilli()%millisPerDay
	count := u.counter.Add(1)

	var id [16]byte
	copy(id[:], u.prefix[:])
	// The counter's overflow goes into the random part, so ids stay distinct when the
	// clock stands still or the month turns.
	binary.BigEndian.PutUint32(id[6:], binary.BigEndian.Uint32(id[6:])+uint32(count>>16))
	binary.BigEndian.PutUint32(id[10:], uint32(sinceMonth))
	binary.BigEndian.PutUint16(id[14:], uint16(count))
	return AppendHex(dst, id[:])
}

// AppendHex adds b in upper-case hex, the spelling of every RocketMQ id.
func AppendHex(dst, b []byte) []byte {
	const digits = "0123456789ABCDEF"
	start := len(dst)
	dst = slices.Grow(dst, 2*len(b))[:start+2*len(b)]
	for i, c := range b {
		*(*[2]byte)(dst[start+2*i:]) = [2]byte{digits[c>>4], digits[c&15]}
	}
	return dst
}
