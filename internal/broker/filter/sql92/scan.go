package sql92

import (
	"slices"
	"strings"
	"unicode/utf8"
)

// A symbol is a keyword in upper case, an operator, or one of the classes below.
type symbol string

const (
	symEnd     symbol = "end"
	symName    symbol = "name"
	symString  symbol = "string"
	symInteger symbol = "integer"
	symDecimal symbol = "decimal"
	symInvalid symbol = "invalid"
)

var (
	keywords  = []symbol{"AND", "OR", "NOT", "IS", "NULL", "TRUE", "FALSE", "IN", "BETWEEN", "CONTAINS", "STARTSWITH", "ENDSWITH"}
	operators = []symbol{"<>", "<=", ">=", "<", ">", "=", "(", ")", ",", "+", "-"} // longest first
	// Operators of other languages are scanned whole, so that an error can name them.
	foreignOperators = []string{"!=", "==", "&&", "||"}
)

type token struct {
	symbol symbol
	text   string
	start  int
}

func (t token) end() int { return t.start + len(t.text) }

type scanner struct {
	text      string
	lastBreak int // spares each "--" on the last line a search to the end
}

func newScanner(text string) scanner { return scanner{text, strings.LastIndexAny(text, "\r\n")} }

// scan returns the first token at or after an offset.
func (s scanner) scan(offset int) token {
	start := s.skipBlanks(offset)
	sym, size := classify(s.text[start:])
	return token{sym, s.text[start : start+size], start}
}

// skipBlanks skips white space and closed comments. As in RocketMQ, "--" with no line break
// after it is two minus signs; the parser takes it for a comment after a complete filter.
func (s scanner) skipBlanks(i int) int {
	for {
		i = span(s.text, i, func(c byte) bool { return strings.IndexByte(" \t\n\r\f", c) >= 0 })
		body, closer := -1, 0
		if rest, ok := strings.CutPrefix(s.text[i:], "--"); ok && i < s.lastBreak {
			body, closer = strings.IndexAny(rest, "\r\n"), 1
		} else if rest, ok := strings.CutPrefix(s.text[i:], "/*"); ok {
			body, closer = strings.Index(rest, "*/"), 2
		}
		if body < 0 {
			return i
		}
		i += 2 + body + closer
	}
}

func classify(s string) (sym symbol, size int) {
	switch {
	case s == "":
		return symEnd, 0
	case s[0] == '\'':
		return scanString(s)
	case isDigit(s[0]), s[0] == '.' && len(s) > 1 && isDigit(s[1]):
		return scanNumber(s)
	case isNamePart(s[0]):
		word := s[:span(s, 0, isNamePart)]
		if i := slices.IndexFunc(keywords, func(k symbol) bool { return strings.EqualFold(string(k), word) }); i >= 0 {
			return keywords[i], len(word)
		}
		return symName, len(word)
	case strings.HasPrefix(s, "/*"), len(s) > 1 && slices.Contains(foreignOperators, s[:2]):
		return symInvalid, 2
	}
	for _, operator := range operators {
		if strings.HasPrefix(s, string(operator)) {
			return operator, len(operator)
		}
	}
	_, size = utf8.DecodeRuneInString(s)
	return symInvalid, size
}

func isNamePart(c byte) bool {
	return 'a' <= lower(c) && lower(c) <= 'z' || isDigit(c) || c == '_' || c == '$'
}

func scanString(s string) (symbol, int) {
	for i := 1; i < len(s); i++ {
		if s[i] != '\'' {
			continue
		}
		if i++; i == len(s) || s[i] != '\'' {
			return symString, i
		}
	}
	return symInvalid, 1
}

func scanNumber(s string) (symbol, int) {
	whole := span(s, 0, isDigit)
	end := whole
	if end < len(s) && s[end] == '.' {
		end = span(s, end+1, isDigit)
	}
	if end+1 < len(s) && lower(s[end]) == 'e' {
		digits := end + 1
		if s[digits] == '+' || s[digits] == '-' {
			digits++
		}
		if after := span(s, digits, isDigit); after > digits {
			end = after
		}
	}
	switch {
	case end > whole:
		return symDecimal, end
	case s[0] == '0': // a token by itself in RocketMQ, even in 007 and 0L
		return symInteger, 1
	case end < len(s) && lower(s[end]) == 'l':
		end++
	}
	return symInteger, end
}
