package goclient

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"

	"github.com/apogee/apogee/compat/internal/harness"
)

func TestRetryAfterALostReplyIsStoredOnce(t *testing.T) {
	harness.ApogeeOnly(t, "stores the message twice")
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	server := harness.Own(t, harness.Options{Advertise: listener.Addr().String()})
	r := &relay{broker: server.Broker}
	go r.serve(listener)
	s := newScenario(t, server)
	s.createTopic(4)
	p := s.newProducer(producer.WithSendMsgTimeout(3 * time.Second)) // it retries on the next queue

	r.loseNext.Store(true)
	result, err := p.SendSync(t.Context(), primitive.NewMessage(s.topic, []byte("once")))

	must(t, err)
	equal(t, "a reply is still to be lost", r.loseNext.Load(), false)
	reader, stored := s.newPullConsumer(s.group), 0
	for id := range 4 {
		stored += s.end(reader, id)
	}
	equal(t, "messages stored", stored, 1)
	equal(t, "offset id", s.read(result.MessageQueue.QueueId, 1)[0].OffsetMsgId, result.OffsetMsgID)
}

func TestDeliberateResendIsStored(t *testing.T) {
	s := withTopic(t, 1)
	m := s.message("again")

	first, second := s.send(m), s.send(m)

	equal(t, "message id", second.MsgID, first.MsgID)
	equal(t, "stored", bodies(s.read(0, 2)), []string{"again", "again"})
}

// A relay stands between clients and the broker. It can cut a connection in place of passing on
// the reply to a send.
type relay struct {
	broker   string
	loseNext atomic.Bool
}

func (r *relay) serve(listener net.Listener) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		go r.carry(client)
	}
}

func (r *relay) carry(client net.Conn) {
	defer client.Close()
	broker, err := net.Dial("tcp", r.broker)
	if err != nil {
		return
	}
	defer broker.Close()
	go func() {
		_, _ = io.Copy(broker, client)
		_ = broker.Close()
	}()
	for {
		frame := make([]byte, 4)
		if _, err := io.ReadFull(broker, frame); err != nil {
			return
		}
		frame = append(frame, make([]byte, binary.BigEndian.Uint32(frame))...)
		if _, err := io.ReadFull(broker, frame[4:]); err != nil {
			return
		}
		if bytes.Contains(frame, []byte("queueOffset")) && r.loseNext.CompareAndSwap(true, false) {
			return
		}
		if _, err := client.Write(frame); err != nil {
			return
		}
	}
}
