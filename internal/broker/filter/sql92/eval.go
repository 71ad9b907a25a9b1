package sql92

import "bytes"

type op uint8

// The first three give values; the rest are conditions.
const (
	opLiteral op = iota
	opProperty
	opNegate

	opOr
	opAnd
	opNot
	opEqual
	opIsNull
	opOrder
	opBetween
	opIn
	opContains
	opStartsWith
	opEndsWith
)

// A node is an expression. It is one struct, not an interface, so that the compiler can
// see that a row does not escape.
type node struct {
	op      op
	negated bool  // <>, IS NOT NULL, NOT BETWEEN, NOT IN, NOT CONTAINS and so on
	order   order // of opOrder
	slot    int   // of opProperty
	args    []*node
	literal value      // of opLiteral; the pattern of opContains, opStartsWith and opEndsWith
	members *stringSet // of opIn

	start  int // offset in the filter's text, for errors
	height int
}

// eval evaluates n as an operand.
func (n *node) eval(values row) value {
	switch n.op {
	case opLiteral:
		return n.literal
	case opProperty:
		if text := values[n.slot]; text != nil {
			return value{kind: kindText, text: text}
		}
		return value{}
	case opNegate:
		v := n.args[0].eval(values)
		if !v.isNumber() && v.kind != kindAborted {
			return value{} // even for a property that reads as a number
		}
		v.integer, v.double = -v.integer, -v.double
		return v
	}
	return n.test(values).value()
}

// test evaluates n as a condition. What is evaluated, and in which order, decides whether a
// failed conversion is reached, so operands must be neither reordered nor skipped.
func (n *node) test(values row) truth {
	var t truth
	switch n.op {
	case opLiteral, opProperty: // text is never TRUE: it has no integer
		v := n.eval(values)
		if v.kind == kindNull {
			return unknown
		}
		return truthOf(v.integer != 0)
	case opOr:
		return n.chain(values, yes)
	case opAnd:
		return n.chain(values, no)
	case opNot:
		return n.args[0].test(values).not()
	case opOrder, opBetween:
		return n.ordering(values)
	case opContains, opStartsWith, opEndsWith:
		return n.search(values)
	case opEqual:
		t = equal(n.args[0].eval(values), n.args[1].eval(values))
	case opIsNull:
		t = equal(n.args[0].eval(values), value{})
	case opIn:
		text := values[n.args[0].slot]
		if text == nil {
			return unknown
		}
		t = truthOf(n.members.index(text) >= 0)
	}
	if n.negated {
		return t.not()
	}
	return t
}

// chain evaluates an AND or an OR, which the first decisive operand settles.
func (n *node) chain(values row, decisive truth) truth {
	result := decisive.not()
	for _, arg := range n.args {
		switch t := arg.test(values); t {
		case decisive, aborted:
			return t
		case unknown:
			result = unknown
		}
	}
	return result
}

func (n *node) ordering(values row) truth {
	v := n.args[0].eval(values)
	switch {
	case v.kind == kindNull:
		return unknown
	case v.kind == kindAborted:
		return aborted
	case n.op == opOrder:
		return ordered(v, n.order, n.args[1].eval(values))
	}
	t := ordered(v, greater|same, n.args[1].eval(values))
	if t == yes || t == unknown {
		if high := ordered(v, less|same, n.args[2].eval(values)); high != yes {
			t = high
		}
	}
	if n.negated {
		return t.not()
	}
	return t
}

// search is FALSE, negated or not, unless there is both a pattern and text to look in.
func (n *node) search(values row) truth {
	pattern := n.literal.text
	if len(pattern) == 0 {
		return no
	}
	v := n.args[0].eval(values)
	switch {
	case v.kind == kindAborted:
		return aborted
	case v.kind != kindText:
		return no
	case n.op == opStartsWith:
		return truthOf(bytes.HasPrefix(v.text, pattern) != n.negated)
	case n.op == opEndsWith:
		return truthOf(bytes.HasSuffix(v.text, pattern) != n.negated)
	}
	return truthOf(bytes.Contains(v.text, pattern) != n.negated)
}
