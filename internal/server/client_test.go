package server_test

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	mq "github.com/apogee/apogee/client"
	"github.com/apogee/apogee/internal/server"
)

func (w *world) clientConfig() mq.Config {
	return mq.Config{NameServers: strings.Join(w.operator().NameServers, ";"), Dial: w.outside.Dial, Logger: slog.New(slog.NewTextHandler(w.t.Output(), nil))}
}

func TestTheGoClientFollowsAFailoverAtOnce(t *testing.T) {
	faults := map[string]func(*machine){
		"kill": (*machine).kill,
		"silence": func(m *machine) {
			m.isolate()
			m.network.Cut(m.ip, outsideIP)
		},
	}
	layouts := map[string]func(*world) []*machine{"voters": func(w *world) []*machine { return w.voters(3) }, "mutual backup": (*world).mutualBackup}
	for layout, build := range layouts {
		for name, fault := range faults {
			t.Run(layout+", "+name, func(t *testing.T) {
				inWorld(t, func(w *world) {
					// Silence takes a probe, or a request that is overdue, to notice.
					limit := map[string]time.Duration{"kill": 2 * time.Second, "silence": 5 * time.Second}[name]
					if longest, election := failOver(w, build(w)[0], fault); longest > election+limit {
						w.t.Errorf("a message took %s, and the election %s", longest, election)
					}
				})
			})
		}
	}
}

// failOver returns the longest time from a send to its delivery, and that of the election, whose votes may split.
func failOver(w *world, leader *machine, fault func(*machine)) (longest, election time.Duration) {
	var (
		ctx  = context.Background()
		mu   sync.Mutex
		next = map[string]int{}
	)
	c, err := mq.NewConsumer(ctx, w.clientConfig(), mq.ConsumerOptions{Group: "billing", Ordered: true, Subscriptions: []mq.Subscription{{Topic: "orders"}}},
		func(_ context.Context, d *mq.Delivery) error {
			mu.Lock()
			defer mu.Unlock()
			if string(d.Body) != fmt.Sprint(next[d.OrderKey()]) {
				w.t.Errorf("%s has %s, want %d", d.OrderKey(), d.Body, next[d.OrderKey()])
			}
			next[d.OrderKey()], longest = next[d.OrderKey()]+1, max(longest, time.Since(d.SentAt()))
			return nil
		})
	w.must(err)
	defer func() { _ = c.Close() }()
	// An election can take several rounds, and retries at one address are spread over the time that is left.
	p, err := mq.NewProducer(w.clientConfig(), mq.ProducerOptions{Timeout: 12 * time.Second, Attempts: 100})
	w.must(err)
	defer func() { _ = p.Close() }()
	time.Sleep(2 * time.Second)
	for i := range 1200 {
		if time.Sleep(10 * time.Millisecond); i == 300 {
			fault(leader)
		}
		if i >= 300 && !slices.ContainsFunc(w.machines, func(m *machine) bool { return m != leader && m.config.Role != server.NameServer && m.Ready() }) {
			election += 10 * time.Millisecond
		}
		w.must(p.SendAsync(ctx, mq.Message{Topic: "orders", OrderKey: fmt.Sprint(i % 24), Body: fmt.Append(nil, i/24)}, func(_ mq.Receipt, err error) {
			if err != nil {
				w.t.Error(err)
			}
		}))
	}
	time.Sleep(30 * time.Second)
	mu.Lock()
	defer mu.Unlock()
	for key := range 24 {
		want(w.t, "the messages of a key", next[fmt.Sprint(key)], 50)
	}
	return longest, election
}

func TestTheGoClientAvoidsAGroupThatIsDownButKeepsItsKeys(t *testing.T) {
	inWorld(t, func(w *world) {
		w.nameServer()
		a, b := w.broker("broker-a", server.AsyncMaster, 0).start(), w.broker("broker-b", server.AsyncMaster, 0).start()
		w.ready(a, b)
		a.dial().createTopic("orders", 1)
		b.dial().createTopic("orders", 1)
		p, err := mq.NewProducer(w.clientConfig(), mq.ProducerOptions{})
		w.must(err)
		defer func() { _ = p.Close() }()
		send := func(key string) string {
			receipt, _ := p.Send(context.Background(), mq.Message{Topic: "orders", OrderKey: key, Body: []byte("x")})
			return receipt.Broker
		}
		want(w.t, "the groups of two keys", send("0")+" "+send("1"), "broker-a broker-b")
		w.network.Cut(b.ip, outsideIP)
		want(w.t, "the time for ten sends", took(func() {
			for range 10 {
				want(w.t, "the group", send(""), "broker-a")
			}
		}), 1500*time.Millisecond)
		b.kill()
		want(w.t, "the groups of two keys", send("0")+" "+send("1"), "broker-a ")
		time.Sleep(2 * time.Minute)
		want(w.t, "the groups of two keys, once Java's have moved too", send("0")+" "+send("1"), "broker-a broker-a")
	})
}

func TestAnIdleConsumerLeavesALeaderThatHasFrozen(t *testing.T) {
	for _, idle := range []time.Duration{2 * time.Second, 5 * time.Second, 9 * time.Second, 16 * time.Second} {
		t.Run(idle.String(), func(t *testing.T) {
			inWorld(t, func(w *world) {
				group, ctx := w.voters(3), context.Background()
				group[0].dial().createTopic("orders", 1)
				r, err := mq.NewReader(ctx, w.clientConfig(), mq.ReaderOptions{Subscriptions: []mq.Subscription{{Topic: "orders"}}})
				w.must(err)
				defer func() { _ = r.Close() }()
				time.Sleep(idle)
				group[0].isolate()
				w.network.Cut(group[0].ip, outsideIP)
				w.leader(group[1:]...).dial().send("orders", 0, "after").OK()
				if waited := took(func() { _, err = r.Next(ctx) }); err != nil || waited > 4*time.Second {
					w.t.Errorf("the message came %s after the new leader had it: %v", waited, err)
				}
			})
		})
	}
}
