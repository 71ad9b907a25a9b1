package wire

import (
	"encoding/binary"
	"strconv"
)

// An Encoder appends frames to B: Begin, any fields, then End or EndWithBody.
// Field names must need no escaping.
type Encoder struct {
	B []byte

	format      Format
	frameStart  int
	fieldsStart int
	valueStart  int
}

// Begin starts a frame.
func (e *Encoder) Begin(h Header, remark string) {
	e.format, e.frameStart = h.Format, len(e.B)
	b := binary.BigEndian.AppendUint64(e.B, 0) // the lengths, set by End
	if h.Format == Binary {
		b = append(binary.BigEndian.AppendUint16(b, uint16(h.Code)), byte(h.Language))
		b = binary.BigEndian.AppendUint16(b, uint16(h.Version))
		b = binary.BigEndian.AppendUint32(b, uint32(h.Opaque))
		b = binary.BigEndian.AppendUint32(b, uint32(h.Flag))
		b = append(binary.BigEndian.AppendUint32(b, uint32(len(remark))), remark...)
		b = binary.BigEndian.AppendUint32(b, 0)
	} else {
		b = strconv.AppendInt(append(b, `{"code":`...), int64(h.Code), 10)
		b = strconv.AppendInt(append(b, `,"flag":`...), int64(h.Flag), 10)
		b = append(append(b, `,"language":"`...), h.Language.String()...)
		b = strconv.AppendInt(append(b, `","opaque":`...), int64(h.Opaque), 10)
		b = strconv.AppendInt(append(b, `,"version":`...), int64(h.Version), 10)
		if remark != "" {
			b = append(appendEscaped(append(b, `,"remark":"`...), remark), '"')
		}
		b = append(b, `,"extFields":{`...)
	}
	e.B, e.fieldsStart = b, len(b)
}

// String adds a field.
func (e *Encoder) String(name, value string) { addText(e, name, value) }

// Bytes adds a field.
func (e *Encoder) Bytes(name string, value []byte) { addText(e, name, value) }

// Int adds a field.
func (e *Encoder) Int(name string, value int64) {
	e.openField(name)
	e.B = strconv.AppendInt(e.B, value, 10)
	e.closeField()
}

// Fields adds those of a decoded command, whose names may be any text.
func (e *Encoder) Fields(fields []Field) {
	for _, f := range fields {
		name := f.Name
		if e.format == JSON {
			name = appendEscaped(make([]byte, 0, 64), name)
		}
		addText(e, string(name), f.Value)
	}
}

// Fixed is fields that are encoded once and added to many frames.
type Fixed [2][]byte // by Format

// NewFixed encodes names and values, which alternate.
func NewFixed(pairs ...string) (f Fixed) {
	for format := range f {
		e := Encoder{format: Format(format)}
		for i := 0; i < len(pairs); i += 2 {
			e.String(pairs[i], pairs[i+1])
		}
		f[format] = e.B
	}
	return f
}

// Fixed adds fields.
func (e *Encoder) Fixed(f *Fixed) {
	if e.format == JSON && len(e.B) > e.fieldsStart {
		e.B = append(e.B, ',')
	}
	e.B = append(e.B, f[e.format]...)
}

func addText[T string | []byte](e *Encoder, name string, value T) {
	e.openField(name)
	if e.format == Binary {
		e.B = append(e.B, value...)
	} else {
		e.B = appendEscaped(e.B, value)
	}
	e.closeField()
}

func (e *Encoder) openField(name string) {
	b := e.B
	if e.format == Binary {
		b = append(binary.BigEndian.AppendUint16(b, uint16(len(name))), name...)
		b = binary.BigEndian.AppendUint32(b, 0)
	} else {
		if len(b) > e.fieldsStart {
			b = append(b, ',')
		}
		b = append(append(append(b, '"'), name...), '"', ':', '"')
	}
	e.B, e.valueStart = b, len(b)
}

func (e *Encoder) closeField() {
	if e.format == Binary {
		e.setLengthFrom(e.valueStart)
	} else {
		e.B = append(e.B, '"')
	}
}

// setLengthFrom writes, just before start, how many bytes have been added since.
func (e *Encoder) setLengthFrom(start int) {
	binary.BigEndian.PutUint32(e.B[start-4:], uint32(len(e.B)-start))
}

// End finishes the header of a frame whose body, of bodyBytes, the caller sends after it.
func (e *Encoder) End(bodyBytes int) {
	if e.format == Binary {
		e.setLengthFrom(e.fieldsStart)
	} else {
		e.B = append(e.B, '}', '}')
	}
	frame := e.B[e.frameStart:]
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-lengthBytes+bodyBytes))
	binary.BigEndian.PutUint32(frame[lengthBytes:], uint32(e.format)<<24|uint32(len(frame)-prefixBytes))
}

// EndWithBody finishes the frame.
func (e *Encoder) EndWithBody(body []byte) {
	e.End(len(body))
	e.B = append(e.B, body...)
}

// appendEscaped adds text as the inside of a JSON string. Bytes beyond ASCII pass unchanged.
func appendEscaped[T string | []byte](dst []byte, text T) []byte {
	const digits = "0123456789abcdef"
	plain := 0
	for i := range len(text) {
		switch c := text[i]; {
		case c > '"' && c != '\\':
		case c == '"' || c == '\\':
			dst, plain = append(append(dst, text[plain:i]...), '\\', c), i+1
		case c < ' ':
			dst, plain = append(append(dst, text[plain:i]...), '\\', 'u', '0', '0', digits[c>>4], digits[c&15]), i+1
		}
	}
	return append(dst, text[plain:]...)
}
