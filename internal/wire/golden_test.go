package wire

import (
	"bytes"
	"hash/crc32"
	"maps"
	"net/netip"
	"os"
	"reflect"
	"testing"

	"github.com/apogee/apogee/internal/message"
)

// golden returns bytes that a stock client wrote: java-* come from the encoders of
// rocketmq-client 5.5.1, and go-* from the socket of a rocketmq-client-go 2.1.2 producer.
func golden(t testing.TB, name string) []byte {
	t.Helper()
	b, err := os.ReadFile("testdata/" + name + ".bin")
	if err != nil {
		t.Fatal(err)
	}
	return b
}

var goldenSends = []string{"java-send-json", "java-send-binary", "go-send"}

func TestGoldenSends(t *testing.T) {
	for name, want := range map[string]struct {
		header   Header
		queueID  int
		bornTime int64
		wait     string
	}{
		"java-send-json":   {Header{Code: SendMessageV2, Version: 515, Opaque: 42}, 3, 1700000000000, "true"},
		"java-send-binary": {Header{Code: SendMessageV2, Version: 515, Opaque: 42, Format: Binary}, 3, 1700000000000, "true"},
		"go-send":          {Header{Code: SendMessage, Version: 317, Opaque: 2, Language: Go}, 0, 1798885943319, ""},
	} {
		c := mustDecode(t, golden(t, name))
		if c.Header != want.header || string(c.Body) != "hello" || len(c.Remark) != 0 {
			t.Errorf("%s: got %+v, remark %q and body %q", name, c.Header, c.Remark, c.Body)
		}
		var got SendHeader
		if err := got.Decode(c); err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		for property, value := range map[string]string{
			"TAGS": "paid", "KEYS": "k1 k2", "UNIQ_KEY": "7F00000100002A9F4E1C0BEB2D6A0000", "note": `"café" 🚀`, "WAIT": want.wait,
		} {
			if got := got.Properties.Get(property); string(got) != value {
				t.Errorf("%s: %s is %q, want %q", name, property, got, value)
			}
		}
		got.Properties = nil
		header := SendHeader{Topic: []byte("Orders"), Template: []byte("TBW102"), TemplateQueues: 4, QueueID: want.queueID, Flag: 7, BornTime: want.bornTime}
		if c.Language == Java { // it leaves the limit out
			header.MaxReconsume = -1
		}
		if !reflect.DeepEqual(got, header) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestBinaryHeaderIsWrittenAsJavaWritesIt(t *testing.T) {
	want := golden(t, "java-send-binary")
	if got := encode(mustDecode(t, want)); !bytes.Equal(got, want) {
		t.Errorf("got\n%q\nwant\n%q", got, want)
	}
}

func TestGoldenBatch(t *testing.T) {
	want := golden(t, "java-batch")
	items := []message.Message{
		{Flag: 7, Body: []byte("one"), Properties: message.Properties("TAGS\x01paid\x02")},
		{Body: []byte("second"), Properties: message.Properties{}},
	}
	if got := AppendBatchItem(AppendBatchItem(nil, &items[0]), &items[1]); !bytes.Equal(got, want) {
		t.Errorf("got\n%q\nwant\n%q", got, want)
	}
	for _, item := range items {
		var got message.Message
		var err error
		if want, err = DecodeBatchItem(want, &got); err != nil || !reflect.DeepEqual(got, item) {
			t.Errorf("got %+v and %v, want %+v", got, err, item)
		}
	}
}

func TestGoldenRecords(t *testing.T) {
	for name, tc := range map[string]struct{ ip, offsetIDs string }{
		"java-record-ipv4": {"192.0.2.1", "C000020100002A9F00000000000004D2,C000020100002A9F00000000000004D3"},
		"java-record-ipv6": {"2001:db8::1", "20010DB800000000000000000000000100002A9F00000000000004D2,20010DB800000000000000000000000100002A9F00000000000004D3"},
	} {
		ip := netip.MustParseAddr(tc.ip)
		context := RecordContext{Topic: "Orders", StoreHost: netip.AddrPortFrom(ip, 10911)}
		m := message.Stored{
			Message: message.Message{
				Body: []byte("hello"), Properties: message.Properties("TAGS\x01paid\x02"), Flag: 7, ReconsumeTimes: 2,
				SysFlag:  8 | bornHostV6, // as a producer may send it, whatever its address
				BornTime: 1700000000000, BornHost: netip.AddrPortFrom(ip, 50000), PreparedOffset: 99,
			},
			Position:  message.Position{Queue: message.QueueID{Index: 3}, QueueOffset: 11, LogOffset: 1234},
			StoreTime: 1700000000001, BodyCRC: crc32.ChecksumIEEE([]byte("hello")) | 1<<31,
		}
		if got, want := context.Append(nil, &m), golden(t, name); !bytes.Equal(got, want) {
			t.Errorf("%s: got\n%q\nwant\n%q", name, got, want)
		}
		var e Encoder
		e.Begin(Header{}, "")
		e.OffsetIDs("msgId", context.StoreHost, m.LogOffset, 2)
		e.End(0)
		if got := fieldMap(mustDecode(t, e.B)); !maps.Equal(got, map[string]string{"msgId": tc.offsetIDs}) {
			t.Errorf("%s: got %v, want %s", name, got, tc.offsetIDs)
		}
	}
}

// decodeSend does for one send what a connection's reader does. Decoding spoils the frame.
func decodeSend(t testing.TB, name string) (step func(), size int) {
	frame := golden(t, name)
	scratch := make([]byte, len(frame))
	var c Command
	var h SendHeader
	return func() {
		copy(scratch, frame)
		if err := c.Decode(scratch); err != nil {
			t.Fatal(err)
		}
		if err := h.Decode(&c); err != nil {
			t.Fatal(err)
		}
	}, len(frame)
}

func TestDecodingASendAllocatesNothing(t *testing.T) {
	for _, name := range goldenSends {
		step, _ := decodeSend(t, name)
		if n := testing.AllocsPerRun(100, step); n != 0 {
			t.Errorf("%s: %v allocations", name, n)
		}
	}
}

func BenchmarkDecodeSend(b *testing.B) {
	for _, name := range goldenSends {
		b.Run(name, func(b *testing.B) {
			step, size := decodeSend(b, name)
			b.SetBytes(int64(size))
			b.ReportAllocs()
			for b.Loop() {
				step()
			}
		})
	}
}
