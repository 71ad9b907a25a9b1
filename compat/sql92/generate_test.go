package sql92

import (
	"math/rand/v2"
	"slices"
	"strings"
)

var (
	names    = strings.Fields("a b n N price TAGS _x $y order_1 index notes e1")
	integers = strings.Fields("0 1 2 3 5 10 1L 5l 2147483647 2147483648 9007199254740993 9223372036854775807")
	decimals = strings.Fields("1.0 1.5 2. .5 1e1 25E-1 1.e+0 01.5 3.0 4.9e-324 1.7976931348623157e308 9007199254740992.0")
	words    = []string{"a", "ab", "abc", "bc", "A", "it's", "订单", "单", "😀", "true", "TRUE", "false", "1", "1.5", " ", "--", "/*"}

	// Property values on the edges of Java's number syntax.
	oddNumbers = append(strings.Fields(`+1 -0 -0.0 0.0 007 +-1 - + . 1. .5 -.5 1e1 1E+1 1e 1e+ e1 .e1 1f 1.5D 1df f 1L
		1_0 0x1 0x1p1 0X1.8P0d 0x.8p1 0x1.p0 0x.p1 0xp1 0x1p 0x1f 0x1_0p0 0x1p-1075 0x1p1024 NaN -NaN nan NaNd Infinity
		-Infinity +Infinity Inf infinity 1e999 -1e999 1e-999 1e99999999999 2147483647 2147483648 -2147483648 -2147483649
		9007199254740993 9223372036854775807 9223372036854775808 -9223372036854775808 -9223372036854775809
		18446744073709551617 0000000000000000000000000000000000000001 ５ ٣ -१ 1０ １.５ 𝟏 ² 1,0 tRuE`),
		" 1", "1 ", "\t1.5\n", "\x001", "\u00a01", "1 f", "- 1", "true ", "")

	junk = append(strings.Fields(`( ) , = <> < >= + - NOT AND OR IS NULL IN BETWEEN TRUE CONTAINS LIKE != == && ; " ' . * /* */
		-- a 1 'a' 0.0 0e5 007 0L 1.5f 0x1 1e 1e999 1e-999 9223372036854775808 é`), "\v")
)

// A generator writes filters as lists of tokens, so that they are easy to damage.
type generator struct {
	*rand.Rand
	tokens []string
}

func (g *generator) pick(from ...string) string { return from[g.IntN(len(from))] }
func (g *generator) oneIn(n int) bool           { return g.IntN(n) == 0 }
func (g *generator) emit(tokens ...string)      { g.tokens = append(g.tokens, tokens...) }

func (g *generator) message() string {
	var b strings.Builder
	for range g.IntN(3 * len(names)) { // some names are missing and some repeated
		value := g.pick("-2", "-1", "0", "1", "2", "3", "5", "10")
		if g.oneIn(4) {
			value = g.pick(words...)
		} else if g.oneIn(5) {
			value = g.pick(oddNumbers...)
		}
		b.WriteString(g.pick(names...) + "\x01" + value + "\x02")
	}
	return b.String()
}

func (g *generator) filter() string {
	g.tokens = nil
	g.condition(g.IntN(4))
	if g.oneIn(4) {
		i := g.IntN(len(g.tokens))
		switch g.IntN(3) {
		case 0:
			g.tokens = slices.Delete(g.tokens, i, i+1)
		case 1:
			g.tokens = slices.Insert(g.tokens, i+g.IntN(2), g.pick(junk...))
		default:
			g.tokens[i] = g.pick(junk...)
		}
	}
	var b strings.Builder
	for _, token := range g.tokens {
		if g.oneIn(8) {
			token = strings.ToLower(token)
		}
		b.WriteString(token)
		if g.oneIn(20) {
			b.WriteString(g.pick("", "\n", "\t", "\r\n", "\f", "/* it's * */", "/**/", " -- or\n", "--\r"))
		} else {
			b.WriteByte(' ')
		}
	}
	return b.String()
}

func (g *generator) condition(depth int) {
	if depth == 0 {
		g.predicate()
		return
	}
	for i := range 1 + g.IntN(3) {
		if i > 0 {
			g.emit(g.pick("AND", "OR", "OR"))
		}
		if g.oneIn(2) {
			g.predicate()
			continue
		}
		g.maybeNot()
		g.emit("(")
		g.condition(depth - 1)
		g.emit(")")
		if g.oneIn(5) { // tells NULL from FALSE, and both from a failed conversion
			g.emit(g.pick("IS NULL", "IS NOT NULL", "= FALSE", "<> TRUE", "= a", "= 1"))
		}
	}
}

func (g *generator) predicate() {
	g.operand(g.pick(names...))
	switch g.IntN(11) {
	case 0, 1:
		g.emit(g.pick("=", "<>"))
		g.operand(g.pick(g.number(), g.quoted(), g.quoted(), g.pick("TRUE", "FALSE")))
	case 2, 3, 4:
		g.emit(g.pick("<", "<=", ">", ">=", "=", "<>"))
		g.operand(g.number())
	case 5:
		g.maybeNot()
		g.emit("BETWEEN")
		g.operand(g.pick("0", "1", ".5", "-1", g.number()))
		g.emit("AND")
		g.operand(g.number())
	case 6, 7:
		g.maybeNot()
		g.emit("IN", "(", g.quoted())
		for range g.IntN(1 + g.IntN(25)) {
			g.emit(",", g.quoted())
		}
		g.emit(")")
	case 8:
		g.maybeNot()
		g.emit(g.pick("CONTAINS", "STARTSWITH", "ENDSWITH"), g.quoted())
	case 9:
		g.emit("IS")
		g.maybeNot()
		g.emit("NULL")
	default:
		g.emit(g.pick("", "= "+g.pick(names...), "< "+g.pick(names...)))
	}
}

// operand mostly emits the usual token for its place, and now and then anything at all.
func (g *generator) operand(usual string) {
	switch g.IntN(40) {
	case 0, 1:
		g.emit(g.pick(g.pick(names...), g.number(), g.quoted(), g.pick("TRUE", "FALSE", "NULL")))
	case 2:
		g.emit(g.pick("-", "+", "NOT"))
		g.operand(usual)
	case 3:
		g.emit(g.pick("", "-"), "(")
		g.predicate()
		g.emit(")")
	default:
		g.emit(usual)
	}
}

func (g *generator) maybeNot() {
	if g.oneIn(3) {
		g.emit("NOT")
	}
}

func (g *generator) number() string {
	return g.pick("", "", "", "", "-") + g.pick(g.pick(integers...), g.pick(decimals...))
}

func (g *generator) quoted() string {
	if g.oneIn(15) {
		return "''"
	}
	return "'" + strings.ReplaceAll(g.pick(words...), "'", "''") + "'"
}
