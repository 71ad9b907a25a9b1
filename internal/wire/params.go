package wire

import (
	"bytes"
	"math"
	"strconv"

	"github.com/apogee/apogee/internal/refusal"
)

// Field returns the value of a header field, or nil. The last of a repeated name wins.
func (c *Command) Field(name string) []byte {
	for i := len(c.Fields) - 1; i >= 0; i-- {
		if string(c.Fields[i].Name) == name {
			return c.Fields[i].Value
		}
	}
	return nil
}

// Params reads a command's fields as typed values. It keeps the first fault, so that a handler
// reads all it needs and checks Err once. An empty field counts as absent: the Go client
// writes absent strings that way.
type Params struct {
	command *Command
	Err     error
}

// Params starts reading c's fields.
func (c *Command) Params() Params { return Params{command: c} }

// Bytes returns a required field, borrowed from the frame.
func (p *Params) Bytes(name string) []byte { return p.required(name, p.command.Field(name)) }

// String returns a copy of a required field.
func (p *Params) String(name string) string { return string(p.Bytes(name)) }

// Int64 returns a required number.
func (p *Params) Int64(name string) int64 { return p.number(name, p.Bytes(name), 0, math.MaxInt64) }

// Int returns a required 32-bit number.
func (p *Params) Int(name string) int { return int(p.number(name, p.Bytes(name), 0, math.MaxInt32)) }

// Int64Or returns an optional number.
func (p *Params) Int64Or(name string, absent int64) int64 {
	return p.number(name, p.command.Field(name), absent, math.MaxInt64)
}

// IntOr returns an optional 32-bit number.
func (p *Params) IntOr(name string, absent int) int {
	return int(p.number(name, p.command.Field(name), int64(absent), math.MaxInt32))
}

// BoolOr returns an optional boolean.
func (p *Params) BoolOr(name string, absent bool) bool {
	if value := p.command.Field(name); len(value) > 0 {
		return isTrue(value)
	}
	return absent
}

func (p *Params) required(name string, value []byte) []byte {
	if len(value) == 0 && p.Err == nil {
		p.Err = refusal.Invalid.Errorf("the header field %s is missing or empty", name)
	}
	return value
}

func (p *Params) number(name string, value []byte, absent, limit int64) int64 {
	if len(value) == 0 {
		return absent
	}
	n, ok := parseInt(value)
	if (!ok || n > limit || n < -limit-1) && p.Err == nil {
		p.Err = refusal.Invalid.Errorf("the header field %s is %.40q; it must be a whole number of at most %d", name, value, limit)
	}
	return n
}

// isTrue reads a boolean as Java does.
func isTrue(value []byte) bool { return len(value) == 4 && bytes.EqualFold(value, []byte("true")) }

// parseInt is strconv.ParseInt with a short cut for the plain numbers that fill every header.
func parseInt(digits []byte) (n int64, ok bool) {
	var highest byte
	for _, c := range digits {
		n, highest = n*10+int64(c-'0'), max(highest, c-'0')
	}
	if highest <= 9 && 0 < len(digits) && len(digits) <= 18 {
		return n, true
	}
	n, err := strconv.ParseInt(string(digits), 10, 64)
	return n, err == nil
}
