package wire

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"math"
	"math/bits"
	"unicode/utf16"
	"unicode/utf8"
)

// decodeJSON reads a JSON header. This is the largest cost of a small pipelined send, so it
// scans the header's one shape by hand, without allocating; a fuzz test holds it to
// encoding/json.
func (c *Command) decodeJSON(header []byte) error {
	s := scanner{b: header}
	for members, more := 0, s.open(); more; more = s.next() {
		if members++; members > MaxFields {
			return errTooManyFields
		}
		switch string(s.key()) {
		case "code":
			c.Code = Code(s.int32())
		case "opaque":
			c.Opaque = s.int32()
		case "flag":
			c.Flag = s.int32()
		case "version":
			c.Version = s.int32()
		case "language":
			c.Language = languageNamed(s.value())
		case "remark":
			c.Remark = s.value()
		case "extFields":
			if !c.decodeJSONFields(&s) {
				return errTooManyFields
			}
		default:
			s.value()
		}
	}
	if s.peek(); s.failed || s.at != len(s.b) {
		return malformed("the JSON header is invalid near byte %d", s.stopped())
	}
	return nil
}

func (c *Command) decodeJSONFields(s *scanner) (withinLimit bool) {
	c.Fields = c.Fields[:0] // the last of a repeated member wins
	if s.peek() == 'n' {
		s.value()
		return true
	}
	for more := s.open(); more; more = s.next() {
		if c.Fields = s.plainFields(c.Fields); len(c.Fields) == MaxFields {
			return false
		}
		name := s.key()
		c.Fields = append(c.Fields, Field{name, s.value()}) // a null too, so that it counts and overrides
	}
	return true
}

func languageNamed(name []byte) Language {
	for language, known := range languageNames {
		if string(name) == known {
			return Language(language)
		}
	}
	return Other
}

// A scanner walks JSON. After a fault it stands at the end, so that every loop stops.
type scanner struct {
	b        []byte
	at       int
	failed   bool
	failedAt int
}

func (s *scanner) fail() {
	if !s.failed {
		s.failed, s.failedAt, s.at = true, s.at, len(s.b)
	}
}

func (s *scanner) stopped() int {
	if s.failed {
		return s.failedAt
	}
	return s.at
}

// peek skips white space and returns the next byte, or 0 at the end.
func (s *scanner) peek() byte {
	for ; s.at < len(s.b); s.at++ {
		if c := s.b[s.at]; c > ' ' || c != ' ' && c != '\t' && c != '\n' && c != '\r' {
			return c
		}
	}
	return 0
}

func (s *scanner) take(c byte) bool {
	if s.peek() != c {
		return false
	}
	s.at++
	return true
}

// open enters an object and reports whether it has a member.
func (s *scanner) open() bool {
	if !s.take('{') {
		s.fail()
		return false
	}
	return !s.take('}')
}

// next reports whether another member follows, and otherwise leaves the object.
func (s *scanner) next() bool {
	if s.take(',') {
		return true
	}
	if !s.take('}') {
		s.fail()
	}
	return false
}

// plainFields is a short cut over members of the form "name":"value", with no escape or space and
// with the comma: nearly all that clients write.
func (s *scanner) plainFields(fields []Field) []Field {
	b, at := s.b, s.at
	for len(fields) < MaxFields && at < len(b) && b[at] == '"' {
		nameEnd := shortEnd(b, at+1)
		if nameEnd+3 > len(b) || string(b[nameEnd:nameEnd+3]) != `":"` {
			break
		}
		valueEnd := shortEnd(b, nameEnd+3)
		if valueEnd+2 > len(b) || string(b[valueEnd:valueEnd+2]) != `",` {
			break
		}
		fields = append(fields, Field{b[at+1 : nameEnd : nameEnd], b[nameEnd+3 : valueEnd : valueEnd]})
		at = valueEnd + 2
	}
	s.at = at
	return fields
}

// shortEnd is plainEnd a byte at a time, which is quicker for a word or two.
func shortEnd(b []byte, at int) int {
	for at < len(b) && b[at] != '"' && b[at] != '\\' {
		at++
	}
	return at
}

func (s *scanner) key() []byte {
	if b, at := s.b, s.at; at < len(b) && b[at] == '"' {
		if end := shortEnd(b, at+1); end+2 <= len(b) && string(b[end:end+2]) == `":` {
			s.at = end + 2
			return b[at+1 : end : end]
		}
	}
	if s.take('"') {
		if key := s.text(); s.take(':') {
			return key
		}
	}
	s.fail()
	return nil
}

// value returns a string's text, nil for null, and anything else as it is written: the C++
// client leaves numbers and booleans unquoted.
func (s *scanner) value() []byte {
	switch s.peek() {
	case '"':
		s.at++
		return s.text()
	case '{', '[':
		return s.nested()
	}
	start := s.at
	for s.at < len(s.b) && s.b[s.at] > ' ' && s.b[s.at] != ',' && s.b[s.at] != '}' {
		s.at++
	}
	word := s.b[start:s.at]
	if len(word) == 0 {
		s.fail()
	}
	if string(word) == "null" {
		return nil
	}
	return word
}

// nested reads an object or an array, which no known header has, with the standard library.
func (s *scanner) nested() []byte {
	var raw json.RawMessage
	if err := json.NewDecoder(bytes.NewReader(s.b[s.at:])).Decode(&raw); err != nil {
		s.fail()
	}
	s.at += len(raw)
	return raw
}

func (s *scanner) int32() int32 {
	word := s.value()
	n, ok := parseInt(word)
	if word != nil && !ok || n < math.MinInt32 || n > math.MaxInt32 {
		s.fail()
	}
	return int32(n)
}

// text reads the rest of a string, unescaping it in place: no escape is shorter than its meaning.
func (s *scanner) text() []byte {
	b, start := s.b, s.at
	read := plainEnd(b, start)
	for written := read; read < len(b); {
		if b[read] == '"' {
			s.at = read + 1
			return b[start:written:written]
		}
		if read+6 <= len(b) && string(b[read:read+5]) == `\u000` && b[read+5]-'0' <= 9 { // the separators of properties
			b[written] = b[read+5] - '0'
			read, written = read+6, written+1
		} else if r, size := unescape(b[read:]); size > 0 {
			read, written = read+size, written+utf8.EncodeRune(b[written:], r)
		} else {
			break
		}
		end := plainEnd(b, read)
		written += copy(b[written:], b[read:end])
		read = end
	}
	s.at = read
	s.fail()
	return nil
}

// plainEnd returns the index of the first quote or backslash from at on, eight bytes at a time.
func plainEnd(b []byte, at int) int {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	for ; at+8 <= len(b); at += 8 {
		word := binary.LittleEndian.Uint64(b[at:])
		quotes, slashes := word^ones*'"', word^ones*'\\'
		if hits := ((quotes-ones)&^quotes | (slashes-ones)&^slashes) & highs; hits != 0 {
			return at + bits.TrailingZeros64(hits)/8
		}
	}
	return shortEnd(b, at)
}

var shortEscapes = [256]byte{'"': '"', '\\': '\\', '/': '/', 'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t'}

// unescape reads the escape at the start of b. A size of 0 means that it is invalid.
func unescape(b []byte) (r rune, size int) {
	if len(b) > 1 && shortEscapes[b[1]] != 0 {
		return rune(shortEscapes[b[1]]), 2
	}
	if r = codeUnit(b); r < 0 {
		return 0, 0
	}
	if !utf16.IsSurrogate(r) {
		return r, 6
	}
	if r = utf16.DecodeRune(r, codeUnit(b[6:])); r == utf8.RuneError {
		return r, 6
	}
	return r, 12
}

// codeUnit reads \uXXXX, or returns -1.
func codeUnit(b []byte) (r rune) {
	if len(b) < 6 || b[0] != '\\' || b[1] != 'u' {
		return -1
	}
	for _, c := range b[2:6] {
		switch lower := c | 0x20; {
		case '0' <= c && c <= '9':
			r = r<<4 | rune(c-'0')
		case 'a' <= lower && lower <= 'f':
			r = r<<4 | rune(lower-'a'+10)
		default:
			return -1
		}
	}
	return r
}
