package sql92

import (
	"math"
	"strconv"
	"strings"
)

// A parser descends the grammar in docs/sql92.md. After the first error it sees only the
// end of the text, so every rule unwinds without checking for errors.
type parser struct {
	scanner
	names     *stringSet
	tok, prev token
	depth     int
	err       error
}

var (
	orders   = map[symbol]order{"<": less, "<=": less | same, ">": greater, ">=": greater | same}
	searches = map[symbol]op{"CONTAINS": opContains, "STARTSWITH": opStartsWith, "ENDSWITH": opEndsWith}
)

func (p *parser) advance() {
	if p.err == nil {
		p.prev, p.tok = p.tok, p.scan(p.tok.end())
	}
}

func (p *parser) accept(sym symbol) bool {
	if p.tok.symbol != sym {
		return false
	}
	p.advance()
	return true
}

func (p *parser) expect(sym symbol, description string) {
	if !p.accept(sym) {
		p.unexpected(description)
	}
}

// operator makes a node that starts where its first operand does.
func (p *parser) operator(op op, negated bool, args ...*node) *node {
	n := &node{op: op, negated: negated, args: args, start: args[0].start}
	for _, arg := range args {
		n.height = max(n.height, arg.height+1)
	}
	if n.height > MaxDepth {
		p.tooDeep(p.prev.start)
	}
	return n
}

func (p *parser) filter() *node {
	p.advance()
	n := p.or()
	if !p.atHarmlessTail() {
		p.unexpected("an operator, AND, OR or the end of the filter")
	}
	return p.condition(n)
}

// atHarmlessTail reports whether the rest of the text says nothing. RocketMQ ignores all that
// follows a complete filter, so working filters end in stray parentheses and the like. Any
// other tail is refused: to ignore it loses a condition, and to obey it changes the matches.
func (p *parser) atHarmlessTail() bool {
	tok := p.tok
	if p.atNumberSuffix() {
		tok = p.scan(tok.end())
	}
	for tok.symbol == ")" || tok.symbol == "," {
		tok = p.scan(tok.end())
	}
	return tok.symbol == symEnd || strings.HasPrefix(p.text[tok.start:], "--")
}

// atNumberSuffix recognises the letter in Java's 0L, 1.5f and 1.5d.
func (p *parser) atNumberSuffix() bool {
	return p.touchesNumber() && len(p.tok.text) == 1 && strings.Contains("LlFfDd", p.tok.text)
}

func (p *parser) touchesNumber() bool {
	return (p.prev.symbol == symInteger || p.prev.symbol == symDecimal) && p.prev.end() == p.tok.start
}

func (p *parser) or() *node  { return p.chain("OR", opOr, p.and) }
func (p *parser) and() *node { return p.chain("AND", opAnd, p.equality) }

func (p *parser) chain(keyword symbol, op op, operand func() *node) *node {
	first := operand()
	if p.tok.symbol != keyword {
		return first
	}
	args := []*node{p.condition(first)}
	for p.accept(keyword) {
		args = append(args, p.condition(operand()))
	}
	return p.operator(op, false, args...)
}

func (p *parser) equality() *node {
	n := p.comparison()
	for {
		switch sym := p.tok.symbol; sym {
		case "=", "<>":
			p.advance()
			right := p.comparison()
			p.checkEquality(n, right)
			n = p.operator(opEqual, sym == "<>", n, right)
		case "IS":
			p.advance()
			negated := p.accept("NOT")
			p.expect("NULL", "IS NULL or IS NOT NULL")
			n = p.operator(opIsNull, negated, n)
		default:
			return n
		}
	}
}

func (p *parser) comparison() *node {
	n := p.unary()
	for {
		negated := p.accept("NOT")
		sym := p.tok.symbol
		if want, ok := orders[sym]; ok && !negated {
			p.advance()
			n = p.operator(opOrder, false, p.orderable(n), p.orderable(p.unary()))
			n.order = want
		} else if op, ok := searches[sym]; ok {
			p.advance()
			n = p.operator(op, negated, n)
			n.literal.text = []byte(p.quoted())
		} else if p.accept("BETWEEN") {
			n = p.between(n, negated)
		} else if p.accept("IN") {
			n = p.in(n, negated)
		} else {
			if negated {
				p.unexpected("BETWEEN, IN, CONTAINS, STARTSWITH or ENDSWITH after NOT")
			}
			return n
		}
	}
}

func (p *parser) between(subject *node, negated bool) *node {
	p.orderable(subject)
	low := p.orderable(p.unary())
	p.expect("AND", "AND between the bounds")
	high := p.orderable(p.unary())
	if !negated {
		p.checkBounds(low, high)
	}
	return p.operator(opBetween, negated, subject, low, high)
}

func (p *parser) in(subject *node, negated bool) *node {
	if subject.op != opProperty {
		p.misplaced(subject, "a property name before IN")
	}
	n := p.operator(opIn, negated, subject)
	n.members = new(stringSet)
	p.expect("(", `"(" after IN`)
	for more := true; more; more = p.accept(",") {
		n.members.add(p.quoted())
	}
	p.expect(")", `"," or ")"`)
	return n
}

func (p *parser) unary() *node {
	first := p.tok
	if first.symbol != "(" && first.symbol != "+" && first.symbol != "-" && first.symbol != "NOT" {
		return p.primary()
	}
	if p.depth++; p.depth > MaxDepth {
		p.tooDeep(first.start)
	}
	p.advance()
	var n *node
	switch first.symbol {
	case "(":
		n = p.or()
		p.expect(")", `an operator, AND, OR or ")"`)
	case "+":
		n = p.unary()
	case "-":
		n = p.operator(opNegate, false, p.unary())
		n.start = first.start
	case "NOT":
		n = p.operator(opNot, false, p.condition(p.unary()))
		n.start = first.start
	}
	p.depth--
	return n
}

func (p *parser) primary() *node {
	n := &node{op: opLiteral, start: p.tok.start}
	switch p.tok.symbol {
	case symName:
		n.op, n.slot = opProperty, p.names.add(p.tok.text)
	case symString:
		n.literal = value{kind: kindText, text: []byte(unquote(p.tok.text))}
	case symInteger:
		n.literal = p.integer()
	case symDecimal:
		n.literal = p.decimal()
	case "TRUE", "FALSE":
		n.literal = truthOf(p.tok.symbol == "TRUE").value()
	case "NULL":
	default:
		p.unexpected(`a property name, a value or "("`)
	}
	p.advance()
	return n
}

// integer takes the literal's width from its size alone: the L suffix changes nothing.
func (p *parser) integer() value {
	n, err := strconv.ParseInt(strings.TrimRight(p.tok.text, "Ll"), 10, 64)
	if err != nil {
		p.unexpected("an integer that fits in 64 bits")
	}
	if n > math.MaxInt32 {
		return value{kind: kindInt64, integer: n}
	}
	return value{kind: kindInt32, integer: n}
}

func (p *parser) decimal() value {
	f, err := strconv.ParseFloat(p.tok.text, 64)
	mantissa, _, _ := strings.Cut(strings.ToLower(p.tok.text), "e")
	if underflow := f == 0 && strings.ContainsAny(mantissa, "123456789"); err != nil || underflow {
		p.unexpected("a number in the range of a double")
	}
	return value{kind: kindDouble, double: f}
}

func (p *parser) quoted() string {
	if p.accept(symString) {
		return unquote(p.prev.text)
	}
	p.unexpected("a string in single quotes")
	return ""
}

func unquote(s string) string { return strings.ReplaceAll(s[1:len(s)-1], "''", "'") }
