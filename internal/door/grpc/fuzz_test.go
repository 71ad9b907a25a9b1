package grpc

import (
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/apogee/apogee/internal/door/grpc/pb"
	"github.com/apogee/apogee/internal/message"
)

func FuzzHandles(f *testing.F) {
	for _, seed := range []string{"broker-a 1 0 5 1700000000000", "broker-a 1 0 5 1 chat-7", "broker-a 4096 3", " 1 2", "a -1 +1 0x1 99999999999999999999"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if group, h, err := decodeReceipt(text); err == nil {
			if again, same, err := decodeReceipt(encodeReceipt(group, h)); err != nil || again != group || same != h || h.Queue < 0 || h.Offset < 0 {
				t.Fatalf("%q is %+v, and then %+v (%v)", text, h, same, err)
			}
		}
		if group, at, err := decodeTransaction(text); err == nil {
			if again, same, err := decodeTransaction(encodeTransaction(group, at)); err != nil || again != group || same != at {
				t.Fatalf("%q is %+v, and then %+v (%v)", text, at, same, err)
			}
		}
	})
}

// An SDK loses a whole batch to one message that cannot be encoded.
func FuzzAnyStoredMessageCanBeDelivered(f *testing.F) {
	f.Add([]byte("body"), []byte(message.Properties(nil).Append(message.Tags, "\xff").Append(message.DeliverAt, "9223372036854775807")), int32(0), int64(-1)<<62)
	f.Add([]byte("\x28\xb5\x2f\xfd"), []byte("\xfe\x01\x02\x02"), int32(0x201), int64(0))
	f.Fuzz(func(t *testing.T, body, properties []byte, flag int32, born int64) {
		m := toMessage(&pb.Resource{Name: "orders"}, &pb.Stored{Body: body, Properties: properties, SysFlag: flag, BornTime: born})
		p := m.GetSystemProperties()
		if _, err := proto.Marshal(m); err != nil || !p.GetBornTimestamp().IsValid() || p.GetDeliveryTimestamp() != nil && !p.GetDeliveryTimestamp().IsValid() {
			t.Fatalf("%v cannot be delivered: %v", m, err)
		}
	})
}
