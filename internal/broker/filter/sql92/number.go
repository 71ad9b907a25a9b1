package sql92

import (
	"bytes"
	"math"
	"strconv"
	"unicode"
	"unicode/utf8"
)

// parseInteger accepts what Java's Long.valueOf does: a sign, then decimal digits of any script.
func parseInteger(b []byte) (n int64, ok bool) {
	b, negative := cutSign(b)
	if len(b) == 0 {
		return 0, false
	}
	const limit = 1 << 63
	var magnitude uint64
	for len(b) > 0 {
		digit, size := int(b[0])-'0', 1
		if b[0] >= utf8.RuneSelf {
			digit, size = wideDigit(b)
		}
		if digit < 0 || digit > 9 || magnitude > limit/10 {
			return 0, false
		}
		magnitude, b = magnitude*10+uint64(digit), b[size:]
	}
	if negative {
		return -int64(magnitude), magnitude <= limit
	}
	return int64(magnitude), magnitude < limit
}

// wideDigit returns the value of the digit that begins b, or -1. Java looks at one UTF-16
// unit at a time, so it knows no digit beyond U+FFFF.
func wideDigit(b []byte) (digit, size int) {
	r, size := utf8.DecodeRune(b)
	for _, digits := range unicode.Nd.R16 {
		if rune(digits.Lo) <= r && r <= rune(digits.Hi) {
			return int(r-rune(digits.Lo)) % 10, size
		}
	}
	return -1, size
}

// parseDouble accepts what Java's Double.valueOf does. Unlike Go, that allows surrounding
// blanks and a type suffix, forbids underscores, and has one spelling each of NaN and Infinity.
func parseDouble(b []byte) (f float64, ok bool) {
	b, negative := cutSign(bytes.TrimFunc(b, func(r rune) bool { return r <= ' ' }))
	switch string(b) {
	case "NaN":
		return math.NaN(), true
	case "Infinity":
		f = math.Inf(1)
	default:
		if last := len(b) - 1; last > 0 && (lower(b[last]) == 'f' || lower(b[last]) == 'd') {
			b = b[:last]
		}
		if !isUnsignedFloat(b) { // checked here because strconv allocates its errors
			return 0, false
		}
		f, _ = strconv.ParseFloat(string(b), 64) // too large gives infinity, as in Java
	}
	if negative {
		f = -f
	}
	return f, true
}

func isUnsignedFloat(b []byte) bool {
	digit, marker := isDigit, byte('e')
	hex := len(b) > 2 && b[0] == '0' && lower(b[1]) == 'x'
	if hex {
		b, digit, marker = b[2:], isHexDigit, 'p'
	}
	end := span(b, 0, digit)
	digits := end
	if end < len(b) && b[end] == '.' {
		end = span(b, end+1, digit)
		digits = end - 1
	}
	if digits == 0 {
		return false
	}
	if end == len(b) {
		return !hex
	}
	exponent, _ := cutSign(b[end+1:])
	return lower(b[end]) == marker && len(exponent) > 0 && span(exponent, 0, isDigit) == len(exponent)
}

func cutSign(b []byte) (rest []byte, negative bool) {
	if len(b) > 0 && (b[0] == '-' || b[0] == '+') {
		return b[1:], b[0] == '-'
	}
	return b, false
}

// span returns the end of the run of bytes in a class that begins at i.
func span[T string | []byte](s T, i int, class func(byte) bool) int {
	for i < len(s) && class(s[i]) {
		i++
	}
	return i
}

// lower folds the case of a letter, and makes a letter of nothing else.
func lower(c byte) byte { return c | 0x20 }

func isDigit(c byte) bool    { return '0' <= c && c <= '9' }
func isHexDigit(c byte) bool { return isDigit(c) || 'a' <= lower(c) && lower(c) <= 'f' }
