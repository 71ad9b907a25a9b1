package bench

import (
	"net"
	"strings"
	"testing"

	"github.com/apogee/apogee/internal/wire"
)

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func TestBacklogGrowsAndIsChecked(t *testing.T) {
	o, ctx := serve(t), t.Context()
	o.Count, o.Batch, o.Queues = 2000, 10, 2
	b := must(NewBacklog(ctx, o))(t)
	for _, size := range []int{200, 2000} {
		must(b.Grow(ctx, size))(t)
		if _, drained, err := b.Read(ctx, 0); err != nil || !drained || b.cursor[0]+b.cursor[1] != int64(size) {
			t.Errorf("read %d messages up to %v, with error %v", size, b.cursor, err)
		}
		if checked := must(b.Sample(ctx, 3))(t); checked != 3*2*32 {
			t.Errorf("sampled %d messages", checked)
		}
	}
	clear(b.run.content.noise)
	if _, err := b.Sample(ctx, 1); err == nil || !strings.Contains(err.Error(), "64 corrupted") {
		t.Errorf("bodies that differ gave %v", err)
	}
}

func TestFleetSendsToEveryQueue(t *testing.T) {
	o, ctx := serve(t), t.Context()
	o.Queues = 2
	f := must(NewFleet(ctx, o))(t)
	for _, count := range []int{3, 20} {
		if err := f.Grow(ctx, count); err != nil {
			t.Fatal(err)
		}
		o.Count = count * o.Queues
		must(f.Send(ctx, o))(t)
		if _, _, err := f.List(ctx); err != nil {
			t.Error(err)
		}
		if err := f.Check(ctx); err != nil {
			t.Error(err)
		}
	}
	for _, topic := range f.topics {
		if ends := must(topic.ends(ctx, nil))(t); !reached(ends, []int64{1, 1}) {
			t.Errorf("%s ends at %v", topic.name, ends)
		}
	}
	f.starts[0][0]++
	f.latest.Timeout = 0 // or Check would wait for it
	if err := f.Check(ctx); err == nil || !strings.Contains(err.Error(), "1 lost") {
		t.Errorf("a skipped message gave %v", err)
	}
	f.topics = append(f.topics, f.model.sibling(99))
	if _, _, err := f.List(ctx); err == nil {
		t.Error("a topic that was never created passed for listed")
	}
}

func TestCrowdHoldsAPullOnEachQueueOfEachGroup(t *testing.T) {
	o := serve(t)
	o.Queues, o.Connections = 4, 2
	c := must(NewCrowd(t.Context(), o))(t)
	if err := c.Grow(6, 0); err != nil {
		t.Error(err)
	}
	if err := c.Leave(); err != nil || c.Pulls() < 3*4 {
		t.Errorf("%d pulls, and error %v", c.Pulls(), err)
	}
}

func TestProducerSaysGoodbye(t *testing.T) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	defer listener.Close()
	r := &run{Options: Defaults(), topic: testTopic()}
	r.Connections, r.topic.broker = 1, listener.Addr().String()
	all := must(r.dialProducers(t.Context()))(t)
	peer := must(listener.Accept())(t)
	_ = peer.(*net.TCPConn).CloseWrite() // in place of a reply
	defer peer.Close()
	all.hangUp()
	if got := must(wire.NewReader(peer, nil).Next())(t); got.Code != wire.UnregisterClient || string(got.Field("producerGroup")) != producerGroup {
		t.Errorf("got %+v", got)
	}
}
