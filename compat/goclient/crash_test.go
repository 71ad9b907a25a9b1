package goclient

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/apogee/apogee/compat/internal/harness"
)

const crashQueues = 4

// The same producers keep sending through every kill and restart. An asynchronous flush
// must lose nothing either, since only the process dies and not the machine.
func TestKillUnderLoad(t *testing.T) {
	kills := 10
	if harness.Kind() == harness.RocketMQ {
		kills = 2 // it takes 15 s to come back
	}
	for name, opts := range map[string]harness.Options{"sync flush": {}, "async flush": {AsyncFlush: true}} {
		t.Run(name, func(t *testing.T) {
			s := newScenario(t, harness.Own(t, opts))
			s.createTopic(crashQueues)
			l := &ledger{topic: s.topic}
			ctx, stopSending := context.WithCancel(t.Context())
			var senders sync.WaitGroup
			defer senders.Wait()
			defer stopSending()
			for _, batchSize := range []int{1, 1, 8} {
				p := s.newProducer()
				for range 4 {
					senders.Go(func() { l.sendUntilDone(ctx, p, batchSize) })
				}
			}

			for range kills {
				l.awaitMore(t, 1000)
				must(t, s.server.Kill())
				must(t, s.server.Start())
			}
			l.awaitMore(t, 1000)
			stopSending()
			senders.Wait()

			l.check(s)
		})
	}
}

func TestOffsetSurvivesAKill(t *testing.T) {
	harness.ApogeeOnly(t, "saves offsets every 5 s, so a crash rewinds them")
	s := newScenario(t, harness.Own(t, harness.Options{}))
	s.createTopic(1)
	sent := s.sendNumbered("m", 5, 1)
	s.commit(3)

	must(t, s.server.Kill())
	must(t, s.server.Start())

	s.subscribe("*").awaitExactly(harness.Patience, sent[3:]...)
}

// Left alone, the client would wait 30 s for an answer to its held pull, and then for its next heartbeat.
func TestAPushConsumerGoesOnSoonAfterARestart(t *testing.T) {
	harness.ApogeeOnly(t, "refuses its pulls until its next heartbeat")
	s := newScenario(t, harness.Own(t, harness.Options{}))
	s.createTopic(1)
	s.send(s.message("before"))
	began, in := time.Now(), s.subscribe("*")
	in.await(harness.Patience, 1)
	time.Sleep(time.Until(began.Add(2 * time.Second))) // past the heartbeat that follows its start by a second

	must(t, s.server.Stop())
	must(t, s.server.Start())

	s.send(s.message("after"))
	for count := 2; !slices.Contains(in.bodies(), "after"); count++ { // the first may come again
		in.await(12*time.Second, count)
	}
}

// A ledger knows what was sent and what was acknowledged. A message's whole content follows
// from its key, a serial number.
type ledger struct {
	topic string

	mu       sync.Mutex
	issued   int
	receipts []receipt
}

type receipt struct {
	serial, queueID, offset int
	offsetID                string
}

func crashBody(serial int) string { return noise(serial, 1+serial*7919%1000) }

func (l *ledger) sendUntilDone(ctx context.Context, p rocketmq.Producer, batchSize int) {
	for ctx.Err() == nil {
		l.mu.Lock()
		first := l.issued
		l.issued += batchSize
		l.mu.Unlock()
		batch := make([]*primitive.Message, batchSize)
		for i := range batch {
			batch[i] = primitive.NewMessage(l.topic, []byte(crashBody(first+i))).WithKeys([]string{strconv.Itoa(first + i)})
		}

		result, err := sendOrGiveUp(ctx, p, batch)
		if err != nil || result.Status != primitive.SendOK {
			continue
		}
		l.mu.Lock()
		for i, id := range strings.Split(result.OffsetMsgID, ",") {
			l.receipts = append(l.receipts, receipt{first + i, result.MessageQueue.QueueId, int(result.QueueOffset) + i, id})
		}
		l.mu.Unlock()
	}
}

// sendOrGiveUp waits half a second at most: the client does not fail the requests of a closed
// connection, and would sit out its whole timeout. It pauses after a failure so as not to spin.
func sendOrGiveUp(ctx context.Context, p rocketmq.Producer, batch []*primitive.Message) (*primitive.SendResult, error) {
	ctx, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
	defer cancel()
	result, err := p.SendSync(ctx, batch...)
	if err != nil {
		<-ctx.Done()
	}
	return result, err
}

func (l *ledger) acknowledged() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.receipts)
}

func (l *ledger) awaitMore(t *testing.T, count int) {
	t.Helper()
	target := l.acknowledged() + count
	harness.Await(t, harness.Patience, func() error {
		if n := l.acknowledged(); n < target {
			return fmt.Errorf("%d messages acknowledged, want %d", n, target)
		}
		return nil
	})
}

// check requires every acknowledged message in its place, and nothing that was never sent.
func (l *ledger) check(s *scenario) {
	t := s.t
	reader := s.newPullConsumer(unique("reader"))
	var ends [crashQueues]int
	for _, r := range l.receipts {
		ends[r.queueID] = max(ends[r.queueID], r.offset+1)
	}
	var stored [crashQueues][]receipt
	for id := range stored {
		harness.Await(t, harness.Patience, func() error {
			if end := s.end(reader, id); end < ends[id] {
				return fmt.Errorf("queue %d ends at %d, but offset %d was acknowledged", id, end, ends[id]-1)
			}
			return nil
		})
		for offset, m := range s.readUpTo(reader, id, s.end(reader, id)) {
			serial, err := strconv.Atoi(strings.TrimSpace(m.GetKeys()))
			if err != nil || serial < 0 || serial >= l.issued || string(m.Body) != crashBody(serial) {
				t.Fatalf("queue %d offset %d was never sent: key %q, %d bytes", id, offset, m.GetKeys(), len(m.Body))
			}
			stored[id] = append(stored[id], receipt{serial, id, offset, m.OffsetMsgId})
		}
	}
	for _, r := range l.receipts {
		equal(t, "stored at the acknowledged place", stored[r.queueID][r.offset], r)
	}
	t.Logf("%d of %d messages were acknowledged", len(l.receipts), l.issued)
}
