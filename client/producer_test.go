package client_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apogee/apogee/client"
	"github.com/apogee/apogee/internal/server"
	"github.com/apogee/apogee/internal/wire"
)

func TestAMessageArrivesWhole(t *testing.T) {
	inWorld(t, func(w *world) {
		m := client.Message{Topic: "orders", Body: []byte("订单"), Tag: "paid", Keys: []string{"a", "b"}, OrderKey: "Aa", Properties: map[string]string{"region": "eu \"1\""}}
		receipt, err := w.producer().Send(ctx, m)
		w.must(err)
		d := w.stored("orders")[0]
		w.want("the message", []any{d.Topic, string(d.Body), d.Tag(), d.Keys(), d.OrderKey(), d.Properties(), d.Attempt}, `[orders 订单 paid [a b] Aa map[region:eu "1"] 1]`)
		w.want("its place", []any{d.ID(), d.Queue, d.Offset}, []any{receipt.ID, receipt.Queue, receipt.Offset})
		w.want("its queue, which is Java's 2112 % 4", d.Queue, "orders/broker-a/0")
		w.want("when it was sent", d.SentAt().Equal(d.StoredAt()) && time.Since(d.SentAt()) < 2*time.Second, true)
	})
}

func TestBadMessagesAndOptionsAreRefusedWithTheirCure(t *testing.T) {
	inWorld(t, func(w *world) {
		w.createTopic("orders", 1)
		p := w.producer()
		for saying, change := range map[string]func(*client.Message){
			"at least a byte":   func(m *client.Message) { m.Body = nil },
			"compress or split": func(m *client.Message) { m.Body = make([]byte, client.MaxBodyBytes+1) },
			"a b":               func(m *client.Message) { m.Topic = "a b" },
			"no filter":         func(m *client.Message) { m.Tag = "a||b" },
			"has a space":       func(m *client.Message) { m.Keys = []string{"a b"} },
			"rename it":         func(m *client.Message) { m.Properties = map[string]string{"TRAN_MSG": "true"} },
			"byte 1 or 2":       func(m *client.Message) { m.Properties = map[string]string{"note": "x\x02DELAY\x013"} },
			"into the body":     func(m *client.Message) { m.Properties = map[string]string{"note": strings.Repeat("x", 32<<10)} },
			"only one":          func(m *client.Message) { m.Delay, m.DelayLevel = time.Hour, 1 },
			"code 13":           func(m *client.Message) { m.Delay = 100 * 365 * 24 * time.Hour },
		} {
			m := order("x")
			change(&m)
			_, err := p.Send(ctx, m)
			w.wantError(err, client.ErrInvalid, saying)
		}
		_, err := p.SendBatch(ctx, []client.Message{order("good"), order("")})
		w.wantError(err, client.ErrInvalid, "empty")
		w.want("what is stored", len(w.stored("orders")), 0)
		_, err = p.Send(ctx, client.Message{Topic: "missing", Body: []byte("x")})
		w.wantError(err, client.ErrNoTopic, "create it")

		_, err = client.NewProducer(client.Config{}, client.ProducerOptions{})
		w.wantError(err, client.ErrInvalid, "127.0.0.1:9876")
		_, err = client.NewProducer(client.Config{NameServers: "mq:port"}, client.ProducerOptions{})
		w.wantError(err, client.ErrInvalid, "1 to 65535")
		_, err = p.Transact(ctx, order("x"), nil)
		w.wantError(err, client.ErrInvalid, "Check")
		w.must(p.Close())
		_, err = p.Send(ctx, order("x"))
		w.wantError(err, client.ErrClosed, "")
	}, func(c *server.Config) { c.AutoCreateTopics = false })
}

// A tap counts a client's writes to the broker, and can lose or hold up the answers.
type tap struct {
	net.Conn
	writes *atomic.Int64
	deaf   *atomic.Bool
}

func (t tap) Write(b []byte) (int, error) {
	t.writes.Add(1)
	return t.Conn.Write(b)
}

func (t tap) Read(b []byte) (int, error) {
	n, err := t.Conn.Read(b)
	if t.deaf.CompareAndSwap(true, false) {
		return 0, errors.Join(errors.New("the answer is lost"), t.Close())
	}
	return n, err
}

func (w *world) tapped() (client.Config, tap) {
	config, t := w.config(), tap{writes: new(atomic.Int64), deaf: new(atomic.Bool)}
	dial := config.Dial
	config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err == nil && strings.HasSuffix(address, ":10911") {
			conn = tap{conn, t.writes, t.deaf}
		}
		return conn, err
	}
	return config, t
}

func (w *world) wantKeysInOrder(all []*client.Delivery, count int) {
	w.Helper()
	last := map[string]int{}
	for _, d := range all {
		last[d.OrderKey()]++
		w.want("the next message of "+d.OrderKey(), string(d.Body), last[d.OrderKey()])
	}
	w.want("the number of messages", len(all), count)
}

func keyed(key, n int) client.Message {
	return client.Message{Topic: "orders", OrderKey: fmt.Sprint("key", key), Body: fmt.Append(nil, n)}
}

func TestAsyncSendsAreBatchedAndKeepTheirOrderThroughLostAnswers(t *testing.T) {
	inWorld(t, func(w *world) {
		config, tap := w.tapped()
		p := w.producerOn(config, client.ProducerOptions{})
		var (
			receipts sync.Map
			failures atomic.Int64
		)
		for i := range 10_000 {
			if i%2500 == 1000 {
				time.Sleep(time.Second)
				tap.deaf.Store(true)
			}
			w.must(p.SendAsync(ctx, keyed(i%10, i/10+1), func(r client.Receipt, err error) {
				if receipts.Store(r.ID, r); err != nil {
					failures.Add(1)
				}
			}))
		}
		w.must(p.Close())
		w.want("failures", failures.Load(), 0)
		w.want("whether they went in batches", tap.writes.Load() < 2500, true)
		all, offsetIDs := w.stored("orders"), map[string]bool{}
		w.wantKeysInOrder(all, 10_000)
		for _, d := range all {
			r, _ := receipts.Load(d.ID())
			w.want("its receipt", []any{r.(client.Receipt).Queue, r.(client.Receipt).Offset, len(r.(client.Receipt).OffsetID)}, []any{d.Queue, d.Offset, 32})
			offsetIDs[r.(client.Receipt).OffsetID] = true
		}
		w.want("different offset ids", len(offsetIDs), 10_000)
	})
}

func TestMessagesWithNoKeyAreSpreadAndCloseDrains(t *testing.T) {
	inWorld(t, func(w *world) {
		p := w.producer()
		w.send(p, "a b c d")
		queues := map[int]bool{}
		for _, d := range w.stored("orders") {
			queues[d.Queue.ID] = true
		}
		w.want("the queues used", len(queues), 4)
		for range 500 {
			w.must(p.SendOneWay(ctx, order("one-way")))
			w.must(p.SendAsync(ctx, order("async"), nil))
		}
		w.must(p.Close())
		w.want("the number of messages", len(w.stored("orders")), 1004)
	})
}

func TestAnOutageBoundsMemoryAndTimeAndFailsAKeysLaterMessages(t *testing.T) {
	inWorld(t, func(w *world) {
		config, ip := w.host()
		p := w.producerOn(config, client.ProducerOptions{MaxBufferedBytes: 10 << 10})
		w.send(p, "before")
		w.network.Cut(ip, brokerIP)
		outcomes := make(chan error, 100)
		note := func(_ client.Receipt, err error) { outcomes <- err }
		w.must(p.SendAsync(ctx, keyed(1, 1), note))
		time.Sleep(2500 * time.Millisecond)
		w.must(p.SendAsync(ctx, keyed(1, 2), note))
		w.must(p.SendAsync(ctx, keyed(5, 1), note)) // in the same queue
		brief, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
		defer cancel()
		w.wantError(p.SendAsync(brief, order(strings.Repeat("x", 10<<10)), note), context.DeadlineExceeded, "")
		w.want("the rest of its time", took(func() { w.wantError(<-outcomes, client.ErrUnavailable, "10.0.0.1:10911") }), 400*time.Millisecond)
		w.network.Heal()
		w.wantError(<-outcomes, client.ErrSkipped, "")
		w.must(<-outcomes)
	})
}

func TestASendWaitsOutARestart(t *testing.T) {
	inWorld(t, func(w *world) {
		p := w.producer()
		w.send(p, "a")
		w.kill()
		time.AfterFunc(2*time.Second, w.start)
		w.want("whether it was quick", took(func() { w.send(p, "b") }) <= 2200*time.Millisecond, true)
		w.kill()
		_, err := w.producer().Send(ctx, order("c"))
		w.wantError(err, client.ErrUnavailable, "Config.NameServers")
	})
}

func TestABatchIsSplitAtTheLimitAndStaysInOrder(t *testing.T) {
	inWorld(t, func(w *world) {
		w.createTopic("orders", 4)
		var batch []client.Message
		for i := range 11 {
			batch = append(batch, client.Message{Topic: "orders", OrderKey: "k", Body: fmt.Appendf(make([]byte, 0, 1<<20), "%-1000000d", i)})
		}
		receipts, err := w.producer().SendBatch(ctx, append(batch, client.Message{Topic: "other", Body: []byte("x"), Delay: time.Hour}))
		w.must(err)
		for i, d := range w.stored("orders") {
			w.want("a message", []any{strings.TrimSpace(string(d.Body)), d.ID(), d.Offset}, []any{i, receipts[i].ID, i})
		}
		w.want("the last receipt", []any{len(receipts), receipts[11].Topic, receipts[11].RecallHandle != ""}, "[12 other true]")
	})
}

func TestKeysKeepTheirOrderWhenQueuesAreAdded(t *testing.T) {
	inWorld(t, func(w *world) {
		w.createTopic("orders", 2)
		var (
			mu  sync.Mutex
			all []*client.Delivery
		)
		w.consumer(client.ConsumerOptions{Ordered: true}, func(_ context.Context, d *client.Delivery) error {
			time.Sleep(300 * time.Millisecond) // so that it is behind
			mu.Lock()
			defer mu.Unlock()
			all = append(all, d)
			return nil
		})
		p := w.producer()
		for i := range 1200 {
			if time.Sleep(100 * time.Millisecond); i == 100 {
				w.createTopic("orders", 8)
			}
			w.must(p.SendAsync(ctx, keyed(i%10, i/10+1), nil))
		}
		time.Sleep(5 * time.Minute)
		mu.Lock()
		defer mu.Unlock()
		w.wantKeysInOrder(all, 1200)
		w.want("whether a new queue is in use", all[len(all)-1].Queue.ID > 1, true)
	})
}

func TestDelaysAndRecall(t *testing.T) {
	inWorld(t, func(w *world) {
		p, in := w.producer(), new(inbox)
		w.consumer(client.ConsumerOptions{}, in.handle)
		receipts, err := p.SendBatch(ctx, []client.Message{
			{Topic: "orders", Body: []byte("level"), DelayLevel: 2},
			{Topic: "orders", Body: []byte("delay"), Delay: time.Minute},
			{Topic: "orders", Body: []byte("at"), DeliverAt: time.Now().Add(2 * time.Minute)},
			{Topic: "orders", Body: []byte("recalled"), Delay: time.Minute},
		})
		w.must(err)
		w.must(p.Recall(ctx, receipts[3].RecallHandle))
		w.want("what has come", in.after(4900*time.Millisecond), "[]")
		w.want("what has come", in.after(55*time.Second), "[level]")
		w.want("what has come", in.after(time.Minute), "[delay]")
		w.want("what has come", in.after(time.Hour), "[at]")
		w.wantError(p.Recall(ctx, receipts[1].RecallHandle), client.ErrTooLate, "")
		w.wantError(p.Recall(ctx, "nonsense"), client.ErrInvalid, "")
	})
}

func TestCompression(t *testing.T) {
	inWorld(t, func(w *world) {
		w.createTopic("orders", 1)
		body := strings.Repeat("0123456789", 500_000) // too large as it is
		for _, c := range []client.Compression{client.Zlib, client.LZ4, client.Zstd} {
			w.send(w.producerOn(w.config(), client.ProducerOptions{Compression: c}), body+" small")
		}
		w.want("whether they are intact", bodies(w.stored("orders")) == strings.TrimSpace(strings.Repeat(body+" small ", 3)), true)
	})
}

func TestTransactions(t *testing.T) {
	inWorld(t, func(w *world) {
		in, checked := new(inbox), new(inbox)
		w.consumer(client.ConsumerOptions{}, in.handle)
		options := client.ProducerOptions{Group: "shop", Check: func(ctx context.Context, d *client.Delivery) (client.Outcome, error) {
			if _ = checked.handle(ctx, d); len(checked.words) == 1 {
				panic("the first check fails")
			}
			return client.Commit, nil
		}}
		p, failure := w.producerOn(w.config(), options), errors.New("out of stock")
		for body, outcome := range map[string]client.Outcome{"committed": client.Commit, "undone": client.Rollback, "open": client.Unknown} {
			_, err := p.Transact(ctx, order(body), func(context.Context, string) (client.Outcome, error) { return outcome, failure })
			w.wantError(err, failure, "")
		}
		w.want("what has come", in.after(time.Second), "[committed]")
		w.must(p.Close())
		w.kill()
		w.producerOn(w.config(), options) // which never sends
		time.Sleep(3 * time.Second)
		w.start()
		w.want("what has come", in.after(5*time.Minute), "[open]")
		w.want("the checks", checked.after(0), "[open open]")
	})
}

func TestRequestAndReply(t *testing.T) {
	inWorld(t, func(w *world) {
		replier, p := w.producer(), w.producer()
		c := w.consumer(client.ConsumerOptions{}, func(ctx context.Context, d *client.Delivery) error {
			return replier.Reply(ctx, d, append([]byte("re: "), d.Body...))
		})
		var askers sync.WaitGroup
		for i := range 20 {
			askers.Go(func() {
				if d, err := p.Request(ctx, order(fmt.Sprint(i))); err != nil || string(d.Body) != fmt.Sprint("re: ", i) {
					w.Errorf("request %d got %v, %v", i, d, err)
				}
			})
		}
		askers.Wait()
		w.must(c.Close())
		_, err := p.Request(ctx, order("alone"))
		w.wantError(err, context.DeadlineExceeded, "no consumer of orders replied")
		w.send(p, "plain")
		for _, d := range w.stored("orders") {
			if string(d.Body) == "plain" {
				w.wantError(replier.Reply(ctx, d, []byte("x")), client.ErrInvalid, "not sent as a request")
			}
		}
	})
}

func TestHooksSeeEveryMessageAndItsOutcome(t *testing.T) {
	inWorld(t, func(w *world) {
		config, events := w.config(), make(chan string, 10)
		config.Hooks.Send = func(_ context.Context, m *client.Message) func(client.Receipt, error) {
			m.Properties["traceparent"] = "00-1"
			return func(r client.Receipt, err error) { events <- fmt.Sprint("sent ", r.Topic, " ", err != nil) }
		}
		config.Hooks.Handle = func(ctx context.Context, d *client.Delivery, next client.Handler) error {
			err := next(ctx, d)
			events <- fmt.Sprintf("%s %.11v", d.Property("traceparent"), err)
			return err
		}
		p, m := w.producerOn(config, client.ProducerOptions{}), order("a")
		m.Properties = map[string]string{}
		_, err := p.Send(ctx, m)
		w.must(err)
		w.want("the caller's properties", m.Properties, "map[]")
		w.want("the event", <-events, "sent orders false")
		_, _ = p.Send(ctx, order(""))
		w.want("the event", <-events, "sent  true")
		w.consumerOn(config, client.ConsumerOptions{}, func(context.Context, *client.Delivery) error { panic("oops") })
		w.want("the event", <-events, "00-1 panic: oops")
		w.admin(wire.DeleteTopicInBroker, "topic", "orders")
	})
}

func TestNoPartOfABatchFollowsOneOfItsKeyThatFailed(t *testing.T) {
	inWorld(t, func(w *world) {
		w.createTopic("orders", 1)
		p := w.producerOn(w.config(), client.ProducerOptions{MaxBufferedBytes: 1}) // so each part waits for the last
		refused := keyed(1, 1)
		refused.Delay = 100 * 365 * 24 * time.Hour
		receipts, err := p.SendBatch(ctx, []client.Message{refused, keyed(2, 1), keyed(1, 2), keyed(2, 2), keyed(1, 3)})
		w.wantError(err, client.ErrInvalid, "")
		w.want("the receipts with ids", []bool{receipts[1].ID != "", receipts[2].ID != "", receipts[4].ID != ""}, []bool{true, false, false})
		w.wantKeysInOrder(w.stored("orders"), 2)
	})
}

func TestAOneWaySendWithAKeyIsNotOvertaken(t *testing.T) {
	inWorld(t, func(w *world) {
		config, ip := w.host()
		p := w.producerOn(config, client.ProducerOptions{})
		_, err := p.Send(ctx, keyed(1, 1))
		w.must(err)
		w.network.Cut(ip, brokerIP)
		w.must(p.SendOneWay(ctx, keyed(1, 2)))
		time.Sleep(100 * time.Millisecond)
		w.network.Reset(ip)
		w.network.Heal()
		_, err = p.Send(ctx, keyed(1, 3))
		w.must(err)
		w.wantKeysInOrder(w.stored("orders"), 3)
	})
}
