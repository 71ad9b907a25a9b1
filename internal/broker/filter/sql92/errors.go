package sql92

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// fail records the first error and ends the scan.
func (p *parser) fail(offset int, format string, args ...any) {
	if p.err != nil {
		return
	}
	before := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(p.text[:offset])
	line := 1 + strings.Count(before, "\n")
	column := 1 + utf8.RuneCountInString(before[strings.LastIndexByte(before, '\n')+1:])
	p.err = fmt.Errorf("line %d, column %d: %s", line, column, fmt.Sprintf(format, args...))
	p.tok = token{symbol: symEnd, start: len(p.text)}
}

func (p *parser) tooDeep(offset int) {
	p.fail(offset, "nested more than %d levels deep; a chain of ANDs or of ORs needs no parentheses", MaxDepth)
}

// unexpected refuses the current token.
func (p *parser) unexpected(expected string) {
	p.mismatch(p.tok.start, describe(p.tok), expected, p.hint())
}

// misplaced refuses a well-formed operand of the wrong type.
func (p *parser) misplaced(n *node, expected string) {
	hint := ""
	if n.op == opNot {
		hint = "NOT applies only to the next operand: write NOT (...)"
	}
	p.mismatch(n.start, p.describeNode(n), expected, hint)
}

func (p *parser) mismatch(offset int, found, expected, hint string) {
	if hint != "" {
		hint = "; " + hint
	}
	p.fail(offset, "found %s, expected %s%s", found, expected, hint)
}

func describe(tok token) string {
	const longest = 40
	switch {
	case tok.symbol == symEnd:
		return "the end of the filter"
	case utf8.RuneCountInString(tok.text) > longest:
		return fmt.Sprintf("%.*q...", longest, tok.text)
	}
	return fmt.Sprintf("%q", tok.text)
}

func (p *parser) describeNode(n *node) string {
	switch {
	case n.op == opNegate:
		return "a negated value"
	case n.op > opNegate:
		return "a condition"
	}
	return describe(p.scan(n.start))
}

const (
	quotesHint     = "strings take single quotes"
	arithmeticHint = "there is no arithmetic"
	nameHint       = "a property name has only ASCII letters, digits, _ and $"
)

var hints = map[string]string{
	"!=":   "write <> for not equal",
	"==":   "write a single =",
	"&&":   "write AND",
	"||":   "write OR",
	"!":    "write NOT",
	"LIKE": "there is no LIKE: use CONTAINS, STARTSWITH or ENDSWITH",
	`"`:    quotesHint,
	"“":    quotesHint,
	"‘":    quotesHint,
	"'":    "this string is never closed",
	"/*":   "this comment is never closed",
	"`":    "property names take no quotes",
	".":    nameHint,
	"+":    arithmeticHint,
	"-":    arithmeticHint + ", and " + nameHint,
	"*":    arithmeticHint + "; to match every message write TRUE",
	"/":    arithmeticHint,
	"%":    arithmeticHint,
}

// hint guesses the slip that made the current token unexpected.
func (p *parser) hint() string {
	switch {
	case p.atNumberSuffix():
		return "remove the suffix from the number"
	case p.touchesNumber() && p.prev.text == "0" && p.tok.symbol == symInteger:
		return "remove the leading zero, or quote the number to compare it as text"
	}
	return hints[strings.ToUpper(p.tok.text)]
}
