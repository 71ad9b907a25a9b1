package wire

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"
)

type fataler interface{ Fatalf(string, ...any) }

func mustDecode(t fataler, frame []byte) *Command {
	var c Command
	if err := c.Decode(bytes.Clone(frame)); err != nil {
		t.Fatalf("decoding %.300q: %v", frame, err)
	}
	return &c
}

func encode(c *Command) []byte {
	var e Encoder
	e.Begin(c.Header, string(c.Remark))
	for _, f := range c.Fields {
		e.Bytes(string(f.Name), f.Value)
	}
	e.EndWithBody(c.Body)
	return e.B
}

func frameOf(format Format, header string) []byte {
	frame := binary.BigEndian.AppendUint32(nil, uint32(len(header)+4))
	return append(binary.BigEndian.AppendUint32(frame, uint32(format)<<24|uint32(len(header))), header...)
}

func fieldMap(c *Command) map[string]string {
	fields := map[string]string{}
	for _, f := range c.Fields {
		fields[string(f.Name)] = string(c.Field(string(f.Name)))
	}
	return fields
}

func describe(c *Command) string {
	return fmt.Sprintf("%+v remark %q fields %q body %q", c.Header, c.Remark, c.Fields, c.Body)
}

func TestFramesSurviveARoundTrip(t *testing.T) {
	text := rapid.OneOf(rapid.SliceOf(rapid.Byte()), rapid.Map(rapid.String(), func(s string) []byte { return []byte(s) }))
	field := rapid.Custom(func(t *rapid.T) Field {
		return Field{[]byte(rapid.StringMatching(`\w{1,20}`).Draw(t, "name")), text.Draw(t, "value")}
	})
	var got Command // reused, as a Reader does
	rapid.Check(t, func(t *rapid.T) {
		want := &Command{
			Header: Header{
				Code: Code(rapid.Int16().Draw(t, "code")), Version: int32(rapid.Int16().Draw(t, "version")),
				Opaque: rapid.Int32().Draw(t, "opaque"), Flag: rapid.Int32().Draw(t, "flag"),
				Language: Language(rapid.IntRange(0, len(languageNames)-1).Draw(t, "language")),
				Format:   rapid.SampledFrom([]Format{JSON, Binary}).Draw(t, "format"),
			},
			Remark: text.Draw(t, "remark"), Fields: rapid.SliceOfN(field, 0, 20).Draw(t, "fields"), Body: text.Draw(t, "body"),
		}
		frame := encode(want)
		if header := frame[prefixBytes : len(frame)-len(want.Body)]; want.Format == JSON && !json.Valid(header) {
			t.Fatalf("%q is not JSON", header)
		}
		if err := got.Decode(frame); err != nil || describe(&got) != describe(want) {
			t.Fatalf("got %s and %v, want %s", describe(&got), err, describe(want))
		}
	})
}

func TestCloneOutlivesItsFrame(t *testing.T) {
	frame := frameOf(JSON, `{"code":1,"remark":"r","extFields":{"a":"b","c":null}}`)
	var c Command
	if err := c.Decode(frame); err != nil {
		t.Fatal(err)
	}
	c.Body = frame[:2]
	want, clone := describe(&c), c.Clone()
	clear(frame)
	clear(c.Fields)
	if got := describe(clone); got != want || clone.Size() != 6 {
		t.Errorf("got %s of size %d, want %s of size 6", got, clone.Size(), want)
	}
}

func TestResponseFollowsAnEarlierFrame(t *testing.T) {
	e := Encoder{B: []byte("earlier")}
	e.Begin(Header{Code: 10, Opaque: 9, Flag: FlagOneWay, Language: Go, Version: 317}.Response(TopicNotExist), "no\n")
	e.Int("n", -1)
	e.String("s", `"`)
	e.End(0)
	want := frameOf(JSON, `{"code":17,"flag":1,"language":"JAVA","opaque":9,"version":515,"remark":"no\u000a","extFields":{"n":"-1","s":"\""}}`)
	if string(e.B) != "earlier"+string(want) {
		t.Errorf("got %q, want %q after the earlier bytes", e.B, want)
	}
}

func TestMalformedFrames(t *testing.T) {
	withFields := func(format Format, n int) []byte {
		return encode(&Command{Header: Header{Format: format}, Fields: slices.Repeat([]Field{{Name: []byte("a")}}, n)})
	}
	mustDecode(t, withFields(JSON, MaxFields))
	mustDecode(t, withFields(Binary, MaxFields))
	fixed := strings.Repeat("\x00", 13)
	for name, frame := range map[string][]byte{
		"empty":                  nil,
		"HTTP":                   []byte("GET / HTTP/1.1\r\n"),
		"TLS":                    []byte("\x16\x03\x01\x02\x00\x01\x00\x01"),
		"unknown format":         frameOf(2, "{}"),
		"header beyond frame":    []byte("\x00\x00\x00\x06\x00\x00\x00\x03{}"),
		"longer than it claims":  append(frameOf(JSON, "{}"), 0),
		"no header":              frameOf(JSON, ""),
		"array":                  frameOf(JSON, "[]"),
		"text after the header":  frameOf(JSON, "{}x"),
		"trailing comma":         frameOf(JSON, `{"code":1,}`),
		"open string":            frameOf(JSON, `{"remark":"x`),
		"bad escape":             frameOf(JSON, `{"remark":"\u12g4"}`),
		"open array":             frameOf(JSON, `{"x":[1,}`),
		"code beyond 32 bits":    frameOf(JSON, `{"code":2147483648}`),
		"fractional opaque":      frameOf(JSON, `{"opaque":1.5}`),
		"too many members":       frameOf(JSON, "{"+strings.Repeat(`"x":1,`, MaxFields)+`"x":1}`),
		"too many JSON fields":   withFields(JSON, MaxFields+1),
		"too many binary fields": withFields(Binary, MaxFields+1),
		"short binary header":    frameOf(Binary, fixed),
		"negative remark":        frameOf(Binary, fixed+"\xff\xff\xff\xff\x00\x00\x00\x00"),
		"field beyond fields":    frameOf(Binary, fixed+"\x00\x00\x00\x00\x00\x00\x00\x03\x00\x09a"),
	} {
		if err := new(Command).Decode(frame); !errors.Is(err, ErrMalformed) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestJSONHeaderTakesUnquotedFields(t *testing.T) {
	c := mustDecode(t, frameOf(JSON, `{"language":"ZIG","extFields":{"queueId":3,"batch":true}}`))
	if got := fieldMap(c); c.Language != Other || !maps.Equal(got, map[string]string{"queueId": "3", "batch": "true"}) {
		t.Errorf("got %s", describe(c))
	}
}

// checkDecodeIsStable holds that a frame is either malformed or means the same when written again.
func checkDecodeIsStable(t *testing.T, frame []byte) {
	var c Command
	if err := c.Decode(bytes.Clone(frame)); err != nil {
		if !errors.Is(err, ErrMalformed) {
			t.Fatalf("got %v, want ErrMalformed", err)
		}
		return
	}
	if c.Format == JSON { // the encoder does not escape names
		c.Fields = slices.DeleteFunc(c.Fields, func(f Field) bool { return bytes.ContainsAny(f.Name, `"\`) })
	}
	if again := mustDecode(t, encode(&c)); describe(again) != describe(&c) {
		t.Fatalf("%s came back as %s", describe(&c), describe(again))
	}
}

func FuzzFrame(f *testing.F) {
	for _, name := range goldenSends {
		f.Add(golden(f, name))
	}
	f.Fuzz(checkDecodeIsStable)
}

func FuzzBinaryHeader(f *testing.F) {
	f.Add(strings.TrimSuffix(string(golden(f, "java-send-binary")[prefixBytes:]), "hello"))
	f.Add(strings.Repeat("\x00", 21))
	f.Fuzz(func(t *testing.T, header string) { checkDecodeIsStable(t, frameOf(Binary, header)) })
}

// standardHeader reads a header with encoding/json, through a map because a struct would match
// names in any case. It reports false unless the header is well typed.
func standardHeader(header string) (h Header, remark string, fields map[string]string, ok bool) {
	var members map[string]json.RawMessage
	if !utf8.ValidString(header) || json.Unmarshal([]byte(header), &members) != nil || members == nil {
		return h, "", nil, false
	}
	targets := func() map[string]any {
		return map[string]any{"code": &h.Code, "version": &h.Version, "opaque": &h.Opaque, "flag": &h.Flag, "remark": &remark, "extFields": &fields, "language": new(string)}
	}
	// Every occurrence of a repeated name must be well typed, though only the last one counts.
	stream := json.NewDecoder(strings.NewReader(header))
	for _, _ = stream.Token(); stream.More(); {
		name, _ := stream.Token()
		target, known := targets()[name.(string)]
		if !known {
			target = new(json.RawMessage)
		}
		if stream.Decode(target) != nil {
			return h, "", nil, false
		}
	}
	h, remark, fields = Header{}, "", nil
	for name, target := range targets() {
		if raw, present := members[name]; present {
			_ = json.Unmarshal(raw, target)
			if name == "language" {
				h.Language = Other
				if i := slices.Index(languageNames[:], *target.(*string)); i >= 0 {
					h.Language = Language(i)
				}
			}
		}
	}
	return h, remark, fields, true
}

func FuzzJSONHeader(f *testing.F) {
	f.Add(strings.TrimSuffix(string(golden(f, "java-send-json")[prefixBytes:]), "hello"))
	f.Add(strings.TrimSuffix(string(golden(f, "go-send")[prefixBytes:]), "hello"))
	f.Add(" {\n\"c\\u006fde\" : -0 ,\t\"x\":[{\"y\":\"}\"}], \"flag\":null,\"extFields\":null, \"y\":1e3 }\r")
	f.Add(`{"remark":"\ud83d\ude80 \ud83d \ude80 \ud83d\u0041 \u00E9\/\b\f\n\r\t\\"}`)
	f.Add(`{"extFields":{"a":"1","a":"2","b":"3","b":null}}`)
	f.Add(`{"extFields":{"a":"1"},"extFields":{"b":"2"}}`)
	f.Fuzz(func(t *testing.T, header string) {
		frame := frameOf(JSON, header)
		checkDecodeIsStable(t, frame)
		want, remark, fields, ok := standardHeader(header)
		if !ok || strings.Count(header, ":") > MaxFields {
			return
		}
		if c := mustDecode(t, frame); c.Header != want || string(c.Remark) != remark || !maps.Equal(fieldMap(c), fields) {
			t.Fatalf("got %s, want %+v remark %q fields %q", describe(c), want, remark, fields)
		}
	})
}
