package ownclient

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apogee/apogee/client"
)

func TestAMessageArrivesWhole(t *testing.T) {
	s := withTopic(t, 4)
	m := client.Message{Topic: s.topic, Body: []byte("\x00\xff订单"), Tag: "已付", Keys: []string{"k1", "k2"}, OrderKey: "o", Properties: map[string]string{"city": "Zürich 🚚"}}
	receipt, d := s.send(m)[0], s.stored(s.topic, 1)[0]
	s.want("the message", []any{d.Topic, d.Body, d.Tag(), d.Keys(), d.OrderKey(), d.Properties()}, []any{m.Topic, m.Body, m.Tag, m.Keys, m.OrderKey, m.Properties})
	s.want("its place", []any{d.ID(), d.Queue, d.Offset, d.Attempt}, []any{receipt.ID, receipt.Queue, receipt.Offset, 1})
}

func TestAsyncSendsKeepTheirOrderAndEachHasItsReceipt(t *testing.T) {
	s := withTopic(t, 4)
	const keys, count = 10, 5000
	p, receipts := s.producer(client.ProducerOptions{}), make([]client.Receipt, count)
	for i := range count {
		m := s.message(fmt.Sprint(i))
		if m.Tag = fmt.Sprint("tag", i); i%keys != 0 {
			m.OrderKey = fmt.Sprint("key", i%keys)
		}
		s.must(p.SendAsync(t.Context(), m, func(r client.Receipt, err error) {
			if receipts[i] = r; err != nil {
				t.Error(err)
			}
		}))
	}
	s.must(p.Flush(s.ctx()))
	last, offsetIDs := map[string]int{}, map[string]bool{}
	for _, d := range s.stored(s.topic, count) {
		var i int
		_, err := fmt.Sscan(string(d.Body), &i)
		s.must(err)
		r := receipts[i]
		s.want("a message", []any{d.ID(), d.Queue, d.Offset, d.Tag(), len(r.OffsetID)}, []any{r.ID, r.Queue, r.Offset, fmt.Sprint("tag", i), 32})
		if key := d.OrderKey(); key != "" && i < last[key] {
			t.Fatalf("%d came after %d", i, last[key])
		}
		last[d.OrderKey()], offsetIDs[r.OffsetID] = i, true
	}
	s.want("the number of offset ids", len(offsetIDs), count)
}

func TestOneWaySendsOutliveClose(t *testing.T) {
	s := withTopic(t, 2)
	p := s.producer(client.ProducerOptions{})
	for i := range 200 {
		s.must(p.SendOneWay(t.Context(), s.message(fmt.Sprint(i))))
	}
	s.must(p.Close())
	s.stored(s.topic, 200)
}

func TestOneWaySendsWithAKeyKeepTheirOrder(t *testing.T) {
	s := withTopic(t, 1)
	p := s.producer(client.ProducerOptions{})
	var words []string
	for i := range 2000 {
		words = append(words, fmt.Sprint(i))
		s.must(p.SendOneWay(t.Context(), client.Message{Topic: s.topic, OrderKey: "key", Body: []byte(words[i])}))
		if i%4 == 0 { // for many requests, not one
			s.must(p.Flush(t.Context()))
		}
	}
	s.must(p.Close())
	for i, d := range s.stored(s.topic, len(words)) {
		s.want("the next message", string(d.Body), words[i])
	}
}

func TestBatchesAreSplitAtTheLimit(t *testing.T) {
	t.Parallel()
	for name, size := range map[string]struct{ count, bytes int }{
		"large": {9, 1 << 20}, "many": {9000, 700}, "largest": {2, client.MaxBodyBytes},
	} {
		t.Run(name, func(t *testing.T) {
			s := withTopic(t, 2)
			messages := make([]client.Message, size.count)
			for i := range messages {
				messages[i] = client.Message{Topic: s.topic, OrderKey: "key", Body: bytes.Repeat([]byte{byte(i)}, size.bytes)}
			}
			receipts, err := s.producer(client.ProducerOptions{}).SendBatch(s.ctx(), messages)
			s.must(err)
			for i, d := range s.stored(s.topic, size.count) {
				s.want("a message", []any{d.ID(), receipts[i].Offset, bytes.Equal(d.Body, messages[i].Body)}, []any{receipts[i].ID, i, true})
			}
		})
	}
}

func TestTheFirstSendCreatesATopicThatAConsumerAwaits(t *testing.T) {
	s, in := withTopic(t, 0), new(inbox)
	s.consumer(client.ConsumerOptions{Start: client.Last()}, in.handle)
	s.sendWords("a b c d e")
	s.awaitWords(in, "a b c d e")
	s.awaitQueues(4)
}

func TestHostNamesAndANameServerThatIsDown(t *testing.T) {
	s := withTopic(t, 1)
	s.config.NameServers = "127.0.0.1:1;" + strings.Replace(s.server.Namesrv, "127.0.0.1", "localhost", 1)
	s.sendWords("a")
	s.want("what is stored", bodies(s.stored(s.topic, 1)), "a")
}

func TestDelays(t *testing.T) {
	s := withTopic(t, 1)
	level, delay, at := s.message("level"), s.message("delay"), s.message("at")
	level.DelayLevel, delay.Delay, at.DeliverAt = 2, 5*time.Second, time.Now().Add(5*time.Second)
	s.send(level, delay, at)
	for _, d := range s.stored(s.topic, 3) {
		if early := at.DeliverAt.Sub(d.StoredAt()); early > 2*time.Second { // RocketMQ rounds down, by up to that
			t.Errorf("%s came %v early", d.Body, early)
		}
	}
}

func TestRecall(t *testing.T) {
	s := withTopic(t, 1)
	recalled, kept := s.message("recalled"), s.message("kept")
	recalled.Delay, kept.Delay = 10*time.Second, 12*time.Second
	p := s.producer(client.ProducerOptions{})
	s.must(p.Recall(s.ctx(), s.send(recalled)[0].RecallHandle))
	late := s.send(kept)[0]
	s.want("what is delivered", bodies(s.stored(s.topic, 1)), "kept")
	s.wantError(p.Recall(s.ctx(), late.RecallHandle), client.ErrTooLate)
}

func TestTransactions(t *testing.T) {
	s := withTopic(t, 1)
	var asked atomic.Bool
	options := client.ProducerOptions{Group: s.group, Check: func(_ context.Context, d *client.Delivery) (client.Outcome, error) {
		if d.Topic == s.topic && string(d.Body) == "checked" {
			return client.Commit, nil
		}
		asked.Store(true)
		return client.Rollback, nil
	}}
	p := s.producer(options)
	transact := func(body string, outcome client.Outcome) string {
		receipt, err := p.Transact(s.ctx(), s.message(body), func(context.Context, string) (client.Outcome, error) { return outcome, nil })
		s.must(err)
		return receipt.ID
	}
	transact("rolled-back", client.Rollback)
	committed := transact("committed", client.Commit)
	s.want("the committed message", s.stored(s.topic, 1)[0].ID(), committed)
	transact("refused", client.Unknown)
	checked := transact("checked", client.Unknown)
	s.must(p.Close())
	s.producer(options) // it has sent nothing, and answers for the one that has gone
	s.await(func() error { return differ("having been asked", asked.Load(), true) })
	s.want("the checked message", s.stored(s.topic, 2)[1].ID(), checked)
}

// respond answers each request with "re:" and its body. It notes those whose replies have been taken.
func (s *scenario) respond() *inbox {
	p, answered := s.producer(client.ProducerOptions{}), new(inbox)
	s.consumer(client.ConsumerOptions{}, func(ctx context.Context, d *client.Delivery) error {
		if err := p.Reply(ctx, d, append([]byte("re:"), d.Body...)); err != nil {
			return err
		}
		return answered.handle(ctx, d)
	})
	return answered
}

func (s *scenario) wantReplies() {
	p := s.producer(client.ProducerOptions{})
	for _, body := range []string{"ping", strings.Repeat("long", 5000)} {
		reply, err := p.Request(s.ctx(), s.message(body))
		s.must(err)
		s.want("the reply", string(reply.Body), "re:"+body)
	}
}

func TestRequestAndReply(t *testing.T) {
	s := withTopic(t, 2)
	answered := s.respond()
	s.wantReplies()
	s.await(func() error { return differ("the number of replies that were taken", len(answered.all()), 2) })
}
