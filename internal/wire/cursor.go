package wire

import "encoding/binary"

// A cursor reads big-endian values from untrusted bytes. Past the end it yields zeros and
// sets short, so a decoder checks once, when it has finished.
type cursor struct {
	rest  []byte
	short bool
}

func (c *cursor) bytes(n int) []byte {
	if n < 0 || n > len(c.rest) {
		c.rest, c.short = nil, true
		return nil
	}
	b := c.rest[:n:n]
	c.rest = c.rest[n:]
	return b
}

func (c *cursor) uint8() int {
	if b := c.bytes(1); len(b) == 1 {
		return int(b[0])
	}
	return 0
}

func (c *cursor) int16() int {
	if b := c.bytes(2); len(b) == 2 {
		return int(int16(binary.BigEndian.Uint16(b)))
	}
	return 0
}

func (c *cursor) int32() int32 {
	if b := c.bytes(4); len(b) == 4 {
		return int32(binary.BigEndian.Uint32(b))
	}
	return 0
}

func (c *cursor) int64() int64 {
	if b := c.bytes(8); len(b) == 8 {
		return int64(binary.BigEndian.Uint64(b))
	}
	return 0
}
