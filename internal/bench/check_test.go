package bench

import (
	"bytes"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/wire"
)

func testTopic() *topic {
	return &topic{name: "T", group: "G", brokerName: "broker-a", queues: 2, timeout: time.Minute}
}

// decodeSend reads a send request as a broker does.
func decodeSend(t *testing.T, frame []byte) (queue int, messages []message.Message) {
	t.Helper()
	var command wire.Command
	var header wire.SendHeader
	if err := command.Decode(frame); err != nil {
		t.Fatal(err)
	}
	if err := header.Decode(&command); err != nil {
		t.Fatal(err)
	}
	if !header.Batch {
		return header.QueueID, []message.Message{{Body: command.Body, Properties: header.Properties}}
	}
	for rest := command.Body; len(rest) > 0; {
		var m message.Message
		var err error
		if rest, err = wire.DecodeBatchItem(rest, &m); err != nil {
			t.Fatal(err)
		}
		messages = append(messages, m)
	}
	return header.QueueID, messages
}

type queues = [2][]message.Stored

// Messages are sent and stored faithfully, then tampered with and read back.
func TestCheckCatchesEachFault(t *testing.T) {
	const requests = 6
	replace := func(m *message.Stored, old, new string) {
		m.Properties = bytes.Replace(m.Properties, []byte(old), []byte(new), 1)
	}
	last := func(q *queues) *message.Stored { return &q[0][len(q[0])-1] }
	add := func(q *queues, queue int, m message.Stored) *message.Stored {
		m.Queue.Index, m.QueueOffset = uint32(queue), int64(len(q[queue]))
		q[queue] = append(q[queue], m)
		return &q[queue][m.QueueOffset]
	}
	for name, tc := range map[string]struct {
		tamper func(*queues)
		want   Check
	}{
		"faithful":               {func(*queues) {}, Check{}},
		"lost":                   {func(q *queues) { q[0] = slices.Delete(q[0], 1, 2) }, Check{Lost: 1}},
		"at another offset":      {func(q *queues) { last(q).QueueOffset++ }, Check{Moved: 1}},
		"in another queue":       {func(q *queues) { add(q, 1, *last(q)); q[0] = q[0][:len(q[0])-1] }, Check{Moved: 1}},
		"stored twice":           {func(q *queues) { add(q, 1, q[0][0]) }, Check{Duplicated: 1}},
		"bit flipped in body":    {func(q *queues) { last(q).Body[63] ^= 1 }, Check{Corrupted: 1}},
		"body cut short":         {func(q *queues) { last(q).Body = last(q).Body[:63] }, Check{Corrupted: 1}},
		"another message's body": {func(q *queues) { last(q).Body = q[0][0].Body }, Check{Corrupted: 1}},
		"wrong tag":              {func(q *queues) { replace(last(q), tag, "TagB") }, Check{Corrupted: 1}},
		"wrong key":              {func(q *queues) { replace(last(q), keyPrefix+"0", keyPrefix+"1") }, Check{Corrupted: 1}},
		"wrong stated queue":     {func(q *queues) { last(q).Queue.Index = 1 }, Check{Corrupted: 1}},
		"out of order":           {func(q *queues) { q[0][0], q[0][1] = q[0][1], q[0][0] }, Check{Corrupted: 1}},
		"from another producer":  {func(q *queues) { replace(add(q, 0, q[0][0]), "7F000001", "0A000001") }, Check{Unsent: 1}},
		"numbered beyond the last": {func(q *queues) {
			replace(add(q, 0, q[0][0]), "00\x02WAIT", "FF\x02WAIT")
		}, Check{Unsent: 1}},
	} {
		for _, batch := range []int{1, 3} {
			t.Run(name+"/batch of "+strconv.Itoa(batch), func(t *testing.T) {
				r := &run{Options: Options{Batch: batch}, topic: testTopic(), content: newContent(64), ledger: newLedger(requests, batch, 1)}
				frames := newSendFrames(r.topic, r.content, batch)
				var stored queues
				for request, end := r.ledger.issue(requests); request < end; request++ {
					queue, messages := decodeSend(t, frames.append(nil, request, unixMilli(0)))
					r.ledger.acknowledge(request, queue, int64(len(stored[queue])))
					for _, m := range messages {
						add(&stored, queue, message.Stored{Message: m})
					}
				}
				tc.tamper(&stored)

				c := &consumer{run: r, conn: &conn{}, offsets: make([]int64, len(stored)), latency: newHistogram()}
				for queue, messages := range stored {
					reply := wire.Command{Fields: []wire.Field{{Name: []byte("nextBeginOffset"), Value: []byte("99")}}}
					for _, m := range messages {
						reply.Body = (&wire.RecordContext{Topic: r.topic.name}).Append(reply.Body, &m)
					}
					if err := c.take(queue, &reply); err != nil {
						t.Fatal(err)
					}
				}
				want := tc.want
				want.Acknowledged = int64(requests * batch)
				want.Received = want.Acknowledged - want.Lost
				got := r.ledger.check()
				if got != want {
					t.Errorf("got %+v, want %+v", got, want)
				}
				if sound := tc.want == (Check{}); (got.err() == nil) != sound {
					t.Errorf("the verdict is %v", got.err())
				}
			})
		}
	}
}

func TestReceiptMayPrecedeAcknowledgement(t *testing.T) {
	l := newLedger(2, 1, 1)
	l.issue(2)
	l.receive(0, 0, 3, 7, true)
	l.receive(0, 1, 3, 8, true)
	l.acknowledge(0, 3, 7)
	l.acknowledge(1, 3, 9)
	if got, want := l.check(), (Check{Acknowledged: 2, Received: 2, Moved: 1}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestEachGroupMustGetEachMessage(t *testing.T) {
	l := newLedger(1, 1, 3)
	l.issue(1)
	l.acknowledge(0, 0, 0)
	for _, group := range []int{0, 2, 2} {
		l.receive(group, 0, 0, 0, true)
	}
	if got, want := l.check(), (Check{Acknowledged: 1, Received: 2, Lost: 1, Duplicated: 1}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestMissingPropertyIsDamage(t *testing.T) {
	c := newContent(8)
	c.addProperties(3)
	_, sent := decodeSend(t, newSendFrames(testTopic(), c, 1).append(nil, 0, 0))
	_, before := c.identify(&sent[0])
	sent[0].Properties = bytes.Replace(sent[0].Properties, c.own[1], nil, 1)
	if _, after := c.identify(&sent[0]); !before || after {
		t.Errorf("intact with the property: %t; without it: %t", before, after)
	}
}

func TestFailedSendMayBeStoredOrNot(t *testing.T) {
	l := newLedger(2, 1, 1)
	l.issue(2)
	l.receive(0, 1, 0, 0, true)
	got := l.check()
	if want := (Check{Received: 1}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if got.err() == nil {
		t.Error("a run in which nothing was acknowledged passed")
	}
}
