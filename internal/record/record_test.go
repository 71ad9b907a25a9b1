package record

import (
	"bytes"
	"encoding/hex"
	"net/netip"
	"reflect"
	"strings"
	"testing"

	"github.com/apogee/apogee/internal/message"
)

var (
	plain = message.Stored{
		Message:   message.Message{Body: []byte("hi"), Properties: []byte("K\x01v"), BornTime: 5, BornHost: netip.MustParseAddrPort("127.0.0.1:7")},
		Position:  message.Position{Queue: message.QueueID{Topic: 1, Index: 2}, QueueOffset: 3, LogOffset: 9},
		StoreTime: 4, BodyCRC: 6,
	}
	rare = message.Stored{
		Message: message.Message{
			Body: []byte{}, Properties: []byte{}, BornHost: netip.MustParseAddrPort("[::1]:7"),
			Flag: -1, SysFlag: 2, ReconsumeTimes: 3, PreparedOffset: 4,
		},
		Position: message.Position{LogOffset: 9},
	}
)

// These bytes are on users' disks. To change them, raise disk.FormatVersion.
var golden = map[string]struct {
	encoded []byte
	hex     string
}{
	"message": {AppendMessage(nil, &plain), `82fa56e2 420000 01 0900000000000000
		01000000 02000000 0300000000000000 0400000000000000 0500000000000000 06000000 0300 0700 00 7f000001 4b0176 6869`},
	"message with rare fields": {AppendMessage(nil, &rare), `194798d4 5d0000 01 0900000000000000
		00000000 00000000 0000000000000000 0000000000000000 0000000000000000 00000000 0000 0700 03
		00000000000000000000000000000001 ffffffff 02000000 03000000 0400000000000000`},
	"put":         {AppendRow(nil, 9, []byte("k"), []byte("v")), "f460a01d 130000 02 0900000000000000 01 6b 76"},
	"empty put":   {AppendRow(nil, 9, []byte("k"), []byte{}), "decd23c1 120000 02 0900000000000000 01 6b"},
	"delete":      {AppendRow(nil, 9, []byte("k"), nil), "5a668a63 110000 03 0900000000000000 6b"},
	"drop queues": {AppendDropQueues(nil, 9, 7), "a14409f7 140000 04 0900000000000000 07000000"},
}

func TestStoredFormat(t *testing.T) {
	for name, tc := range golden {
		if got, want := hex.EncodeToString(tc.encoded), strings.Join(strings.Fields(tc.hex), ""); got != want {
			t.Errorf("%s is\n%s, want\n%s", name, got, want)
		}
		if again := reencode(tc.encoded); !bytes.Equal(again, tc.encoded) {
			t.Errorf("%s was decoded to %x", name, again)
		}
	}
}

func TestDecodingOverwritesEveryField(t *testing.T) {
	var got message.Stored
	for _, want := range []message.Stored{rare, plain, rare} {
		r := Record(AppendMessage([]byte("before"), &want)[len("before"):])
		if err := r.Message(&got); err != nil || !reflect.DeepEqual(got, want) || !r.Intact() {
			t.Errorf("got %+v (%v), want %+v", got, err, want)
		}
	}
}

func TestEveryFlippedBitAndTruncationIsNoticed(t *testing.T) {
	for name, tc := range golden {
		for bit := range 8 * len(tc.encoded) {
			r := Record(bytes.Clone(tc.encoded))
			if r[bit/8] ^= 1 << (bit % 8); r.Intact() {
				t.Errorf("%s passes with bit %d flipped", name, bit)
			}
			if _, _, err := Cut(tc.encoded[:bit/8]); err == nil {
				t.Errorf("%d bytes of %s pass for a record", bit/8, name)
			}
		}
	}
}

func TestMessagesAreCodedWithoutAllocating(t *testing.T) {
	var m message.Stored
	room := make([]byte, 0, MaxMessageSize(&rare.Message))
	if n := testing.AllocsPerRun(10, func() { _ = Record(AppendMessage(room, &rare)).Message(&m) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

// reencode returns nil if r cannot be decoded.
func reencode(r Record) []byte {
	switch r.Kind() {
	case Message:
		if m := new(message.Stored); r.Message(m) == nil {
			return AppendMessage(nil, m)
		}
	case Put, Delete:
		if key, value, err := r.Row(); err == nil {
			return AppendRow(nil, r.LogOffset(), key, value)
		}
	case DropQueues:
		if topic, err := r.DroppedTopic(); err == nil {
			return AppendDropQueues(nil, r.LogOffset(), topic)
		}
	}
	return nil
}

func FuzzDecode(f *testing.F) {
	for _, tc := range golden {
		f.Add(tc.encoded)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		r, rest, err := Cut(data)
		if err != nil {
			return
		}
		if len(r)+len(rest) != len(data) {
			t.Fatalf("cut %d bytes into %d and %d", len(data), len(r), len(rest))
		}
		// The input may be padded, with zero rare fields or a long varint; its encoding is not.
		if once := reencode(r); once != nil && (!Record(once).Intact() || len(once) > len(r) || !bytes.Equal(reencode(once), once)) {
			t.Errorf("%x became %x and then %x", r, once, reencode(once))
		}
	})
}
