// Package wire reads and writes RocketMQ's remoting protocol: its frames, headers, JSON
// dialect and message records. It holds no state and no rule of messaging.
//
// Integers are big-endian. A frame is
//
//	length of the rest (4) | header format (1) | header length (3) | header | body
package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// Limits on a frame. The Java client has the same limit on size.
const (
	MaxFrameBytes = 16 << 20
	MaxFields     = 256
)

const (
	lengthBytes = 4
	prefixBytes = 8
)

// Version is the release that Apogee claims in each header: 5.5.1. Clients switch features off
// below certain versions.
const Version = 515

// Version5 is the first release of RocketMQ 5.
const Version5 = 413

// ErrMalformed means that bytes do not follow the protocol.
var ErrMalformed = errors.New("malformed frame")

func malformed(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrMalformed, fmt.Sprintf(format, args...))
}

// A Format is the encoding of a header.
type Format uint8

// The header formats.
const (
	JSON Format = iota
	Binary
)

// Bits of [Header.Flag].
const (
	FlagResponse = 1 << iota
	FlagOneWay
	// FlagAcknowledge is Apogee's own. A copy that passes on a one-way request sets it, to learn
	// when it need not send that again.
	FlagAcknowledge = 1 << 16
)

// A Language is what a client says it is written in.
type Language uint8

// The languages that Apogee tells apart.
const (
	Java  Language = 0
	Other Language = 7
	Go    Language = 9
)

var languageNames = [...]string{
	"JAVA", "CPP", "DOTNET", "PYTHON", "DELPHI", "ERLANG", "RUBY", "OTHER", "HTTP", "GO", "PHP", "OMS", "RUST", "NODE_JS",
}

func (l Language) String() string {
	if int(l) >= len(languageNames) {
		l = Other
	}
	return languageNames[l]
}

// A Header is the fixed part of a command.
type Header struct {
	Code     Code
	Version  int32
	Opaque   int32 // pairs a response with its request
	Flag     int32
	Language Language
	Format   Format
}

// IsResponse tells a response from a request.
func (h Header) IsResponse() bool { return h.Flag&FlagResponse != 0 }

// IsOneWay reports whether the client wants no response, not even an error.
func (h Header) IsOneWay() bool { return h.Flag&FlagOneWay != 0 }

// WantsReply reports whether the client, or a copy on its way, waits for a response.
func (h Header) WantsReply() bool { return !h.IsOneWay() || h.Flag&FlagAcknowledge != 0 }

// Response returns the header of the answer to this request. It says Java, the one language
// that every client version can parse.
func (h Header) Response(code Code) Header {
	return Header{Code: code, Version: Version, Opaque: h.Opaque, Flag: FlagResponse, Format: h.Format}
}

// A Field is one of a header's named values. All are text.
type Field struct{ Name, Value []byte }

// A Command is a decoded request or response. Its slices borrow from the frame.
type Command struct {
	Header
	Remark []byte
	Fields []Field
	Body   []byte
}

// frameSize returns the whole size of the frame that starts with prefix, of prefixBytes or more.
// It checks all that it can, so that a stranger's protocol is refused at once.
func frameSize(prefix []byte) (int, error) {
	length := binary.BigEndian.Uint32(prefix)
	format, headerLength := Format(prefix[4]), binary.BigEndian.Uint32(prefix[4:])&0xFFFFFF
	switch {
	case length > MaxFrameBytes-lengthBytes:
		return 0, malformed("it claims %d bytes and the limit is %d; is the peer a RocketMQ client, without TLS?", length, MaxFrameBytes)
	case format > Binary:
		return 0, malformed("unknown header format %d", format)
	case headerLength+prefixBytes-lengthBytes > length:
		return 0, malformed("a header of %d bytes does not fit a frame of %d", headerLength, length)
	}
	return lengthBytes + int(length), nil
}

// Decode fills c from one whole frame, reusing c.Fields. It unescapes JSON text in place.
func (c *Command) Decode(frame []byte) error {
	if len(frame) < prefixBytes {
		return malformed("%d bytes are too few", len(frame))
	}
	if size, err := frameSize(frame); err != nil {
		return err
	} else if size != len(frame) {
		return malformed("it claims %d bytes and has %d", size, len(frame))
	}
	bodyStart := prefixBytes + int(binary.BigEndian.Uint32(frame[4:])&0xFFFFFF)
	*c = Command{Header: Header{Format: Format(frame[4])}, Fields: c.Fields[:0], Body: frame[bodyStart:]}
	if c.Format == Binary {
		return c.decodeBinary(frame[prefixBytes:bodyStart])
	}
	return c.decodeJSON(frame[prefixBytes:bodyStart])
}

var errTooManyFields = malformed("the header has more than %d fields", MaxFields)
