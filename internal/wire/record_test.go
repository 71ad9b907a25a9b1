package wire

import (
	"bytes"
	"errors"
	"math"
	"net/netip"
	"strings"
	"testing"

	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/refusal"
)

func TestRecordTakesExtraPropertiesWhereTheyFit(t *testing.T) {
	const extra = "CLUSTER\x01c\x02"
	host := netip.MustParseAddrPort("[::1]:1")
	context := RecordContext{Topic: "T", StoreHost: host, Extra: message.Properties(extra)}
	largest := "k\x01" + strings.Repeat("v", message.MaxPropertiesBytes-len(extra)-3)
	for own, want := range map[string]string{
		"":            extra,
		"k\x01v":      "k\x01v\x02" + extra,
		"k\x01v\x02":  "k\x01v\x02" + extra,
		largest:       largest + "\x02" + extra,
		largest + "v": largest + "v",
	} {
		m := message.Stored{Message: message.Message{Properties: message.Properties(own), BornHost: host}}
		body := context.Append(context.Append(nil, &m), &m)
		if len(body) > 2*context.MaxSize(&m) {
			t.Errorf("two records take %d bytes and MaxSize is %d", len(body), context.MaxSize(&m))
		}
		for range 2 {
			var r Record
			var err error
			if body, err = r.Decode(body); err != nil || string(r.Properties) != want {
				t.Errorf("%.20q: got %d bytes of properties and %v, want %d", own, len(r.Properties), err, len(want))
			}
		}
	}
}

func TestTruncatedRecordsAndBatchItemsAreRefused(t *testing.T) {
	record, item := golden(t, "java-record-ipv6"), AppendBatchItem(nil, &message.Message{Body: []byte("b"), Properties: message.Properties("k\x01v")})
	for n := range record {
		if _, err := new(Record).Decode(record[:n]); !errors.Is(err, ErrMalformed) {
			t.Errorf("%d bytes of a record: got %v", n, err)
		}
	}
	for n := range item {
		if _, err := DecodeBatchItem(item[:n], new(message.Message)); refusal.KindOf(err) != refusal.IllegalMessage {
			t.Errorf("%d bytes of a batch item: got %v", n, err)
		}
	}
}

func FuzzRecord(f *testing.F) {
	f.Add(golden(f, "java-record-ipv4"))
	f.Add(append(golden(f, "java-record-ipv6"), "rest"...))
	f.Fuzz(func(t *testing.T, body []byte) {
		var r Record
		rest, err := r.Decode(body)
		if err != nil {
			return
		}
		// Writing drops the CRC's top bit and the unused half of each port, and nothing else.
		want := bytes.Clone(body[:len(body)-len(rest)])
		want[8] &= math.MaxInt8
		bornPort := 48 + r.BornHost.Addr().BitLen()/8
		clear(want[bornPort:][:2])
		clear(want[bornPort+12+r.StoreHost.Addr().BitLen()/8:][:2])
		context := RecordContext{Topic: string(r.Topic), StoreHost: r.StoreHost}
		if got := context.Append(nil, &r.Stored); !bytes.Equal(got, want) || len(got) > context.MaxSize(&r.Stored) {
			t.Fatalf("got\n%q\nwant\n%q\nwithin %d bytes", got, want, context.MaxSize(&r.Stored))
		}
	})
}

func FuzzBatchItem(f *testing.F) {
	f.Add(golden(f, "java-batch"))
	f.Fuzz(func(t *testing.T, body []byte) {
		var m message.Message
		rest, err := DecodeBatchItem(body, &m)
		if err != nil {
			return
		}
		const ignored = 12
		if got := append(AppendBatchItem(nil, &m), rest...); !bytes.Equal(got[ignored:], body[ignored:]) || len(m.Properties) > message.MaxPropertiesBytes {
			t.Fatalf("%q was written back as %q", body, got)
		}
	})
}
