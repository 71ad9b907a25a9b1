package wire

import (
	"bytes"
	"encoding/json"
	"maps"
	"reflect"
	"strings"
	"testing"

	"github.com/apogee/apogee/internal/refusal"
)

type dialectBody struct {
	Offsets   map[QueueKey]int64 `json:"offsetTable,omitempty"`
	Addresses map[int64]string   `json:"brokerAddrs,omitempty"`
	Codes     []LooseInt         `json:"codeSet,omitempty"`
}

// javaOffsets is a ResetOffsetBody as rocketmq-client 5.5.1 writes it.
const javaOffsets = `{"offsetTable":{{"brokerName":"broker-a","queueId":0,"topic":"Orders"}:17,{"brokerName":"broker-a","queueId":1,"topic":"Orders"}:18}}`

var offsets = dialectBody{Offsets: map[QueueKey]int64{{"broker-a", 0, "Orders"}: 17, {"broker-a", 1, "Orders"}: 18}}

func TestMarshalBody(t *testing.T) {
	for want, body := range map[string]dialectBody{
		javaOffsets:                       offsets,
		`{"brokerAddrs":{"0":"<a>&b:1"}}`: {Addresses: map[int64]string{0: "<a>&b:1"}},
	} {
		if got, err := MarshalBody(body); string(got) != want {
			t.Errorf("got %s and %v, want %s", got, err, want)
		}
	}
}

func TestUnmarshalBody(t *testing.T) {
	for text, want := range map[string]dialectBody{
		javaOffsets: offsets,
		`{"offsetTable":{ { "topic" : "}:{\"" } : 1 }}`:     {Offsets: map[QueueKey]int64{{Topic: `}:{"`}: 1}},
		`{"brokerAddrs":{0:"a:1", -1 :"{2:","3":"c"}}`:      {Addresses: map[int64]string{0: "a:1", -1: "{2:", 3: "c"}},
		`{"unknown":[{},{1:{}},2],"codeSet":[1,"-2",null]}`: {Codes: []LooseInt{1, -2, 0}},
	} {
		var got dialectBody
		if err := UnmarshalBody([]byte(text), &got); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v and %v", text, got, err)
		}
	}
	deep := `{"x":` + strings.Repeat("[", maxBodyDepth) + strings.Repeat("]", maxBodyDepth) + "}"
	for _, text := range []string{"", "}", `{"offsetTable":{{`, `{"brokerAddrs":{1x:""}}`, `{"codeSet":["x"]}`, `{"x":"\`, deep} {
		if err := UnmarshalBody([]byte(text), new(dialectBody)); refusal.KindOf(err) != refusal.Invalid {
			t.Errorf("%s: got %v", text, err)
		}
	}
}

func FuzzUnmarshalBody(f *testing.F) {
	f.Add([]byte(javaOffsets))
	f.Add([]byte(`{"brokerAddrs":{0:"a:1"},"codeSet":["1",2]}`))
	f.Add([]byte(`{"a":[{"b":"\"{"},1,{}], "c":null}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		shallow := bytes.Count(text, []byte("{"))+bytes.Count(text, []byte("[")) <= maxBodyDepth
		if got, err := quoteKeys(text); shallow && json.Valid(text) && !bytes.Equal(got, text) {
			t.Fatalf("standard JSON became %q, with error %v", got, err)
		}
		var body, again dialectBody
		if UnmarshalBody(text, &body) != nil {
			return
		}
		written, err := MarshalBody(body)
		if err != nil {
			t.Fatal(err)
		}
		if err := UnmarshalBody(written, &again); err != nil || !maps.Equal(again.Offsets, body.Offsets) || !maps.Equal(again.Addresses, body.Addresses) {
			t.Fatalf("%+v was written as %s and came back as %+v, with error %v", body, written, again, err)
		}
	})
}

// Header fields reach bodies with any bytes in them, as keys and as values.
func FuzzMarshalBody(f *testing.F) {
	for _, text := range []string{"Orders", `{"topic":"t"}`, `"}:{\`, "\ufffd{}", `\ufffd{}`, "\xff{}", "\xfe{}:1,\"x\""} {
		f.Add(text, 3)
	}
	f.Fuzz(func(t *testing.T, text string, queueID int) {
		valid := string([]rune(text))
		plain := map[string]string{text: text}
		written, err := MarshalBody(plain)
		var got map[string]string
		if err != nil || json.Unmarshal(written, &got) != nil || !maps.Equal(got, map[string]string{valid: valid}) {
			t.Fatalf("text alone was written as %q, with error %v", written, err)
		}

		type mixed struct {
			Queues map[QueueKey]map[string]string
		}
		var back mixed
		if written, err = MarshalBody(mixed{map[QueueKey]map[string]string{{text, queueID, text}: plain}}); err == nil {
			err = UnmarshalBody(written, &back)
		}
		want := mixed{map[QueueKey]map[string]string{{valid, queueID, valid}: got}}
		if err != nil || !bytes.HasPrefix(written, []byte(`{"Queues":{{"brokerName":`)) || !reflect.DeepEqual(back, want) {
			t.Fatalf("%q came back as %+v, with error %v", written, back, err)
		}
	})
}
