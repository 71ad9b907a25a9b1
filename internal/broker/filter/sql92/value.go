package sql92

import (
	"bytes"
	"cmp"
	"math"
)

// A truth is the outcome of a condition.
type truth uint8

const (
	no truth = iota
	yes
	unknown // SQL's NULL
	aborted // a conversion failed: the message does not match, whatever surrounds the condition
)

func truthOf(b bool) truth {
	if b {
		return yes
	}
	return no
}

func (t truth) not() truth {
	if t == yes || t == no {
		return truthOf(t == no)
	}
	return t
}

type kind uint8

// The numeric kinds come last, narrowest first.
const (
	kindNull kind = iota
	kindAborted
	kindBool
	kindText
	kindInt32
	kindInt64
	kindDouble
)

// A value is an operand. Properties are text until they meet an operand of another kind.
type value struct {
	kind    kind
	integer int64 // also a boolean, as 0 or 1
	double  float64
	text    []byte
}

func (t truth) value() value {
	switch t {
	case unknown:
		return value{}
	case aborted:
		return value{kind: kindAborted}
	}
	return value{kind: kindBool, integer: int64(t)}
}

func (v *value) isNumber() bool { return v.kind >= kindInt32 }

func (v *value) asDouble() float64 {
	if v.kind == kindDouble {
		return v.double
	}
	return float64(v.integer)
}

// convert turns text into the given kind, and reports whether it could.
func (v *value) convert(to kind) (ok bool) {
	v.kind = to
	switch to {
	case kindBool:
		v.integer = int64(truthOf(bytes.EqualFold(v.text, []byte("true"))))
		return true
	case kindDouble:
		v.double, ok = parseDouble(v.text)
		return ok
	}
	v.integer, ok = parseInteger(v.text)
	return ok && (to == kindInt64 || v.integer == int64(int32(v.integer)))
}

// unify converts whichever operands are text so that the two can be compared.
func unify(l, r *value) (ok bool) {
	switch {
	case l.kind == kindText && r.kind == kindText:
		return l.convert(kindDouble) && r.convert(kindDouble)
	case l.kind == kindText:
		return l.convert(r.kind)
	case r.kind == kindText:
		return l.kind != kindBool && r.convert(l.kind) // RocketMQ fails on TRUE = a, though not on a = TRUE
	}
	return true
}

func equal(l, r value) truth {
	switch {
	case l.kind == kindAborted || r.kind == kindAborted:
		return aborted
	case r.kind == kindNull: // RocketMQ's equality is not symmetric about NULL
		return truthOf(l.kind == kindNull)
	case l.kind == kindNull:
		return unknown
	case l.kind == kindText && r.kind == kindText:
		return truthOf(bytes.Equal(l.text, r.text))
	case !unify(&l, &r):
		return aborted
	}
	return truthOf(l.isNumber() == r.isNumber() && compare(&l, &r) == same)
}

// An order is a set of outcomes of a comparison: <= is less|same.
type order uint8

const (
	less order = 1 << iota
	same
	greater
)

// ordered reports whether l, which is text or a number, stands in the wanted order to r.
func ordered(l value, want order, r value) truth {
	switch {
	case r.kind == kindNull:
		return unknown
	case r.kind == kindAborted || !unify(&l, &r):
		return aborted
	}
	return truthOf(compare(&l, &r)&want != 0)
}

// compare orders two numbers or two booleans.
func compare(l, r *value) order {
	if l.kind == kindDouble || r.kind == kindDouble {
		return less << (1 + cmp.Compare(rank(l.asDouble()), rank(r.asDouble())))
	}
	return less << (1 + cmp.Compare(l.integer, r.integer))
}

// rank places a double in Java's total order: -0.0 is below 0.0, and NaN above everything.
func rank(f float64) int64 {
	if math.IsNaN(f) {
		return math.MaxInt64
	}
	bits := int64(math.Float64bits(f))
	if bits < 0 {
		return bits ^ math.MaxInt64
	}
	return bits
}
