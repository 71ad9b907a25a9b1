package apogeetest_test

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/apogee/apogee/apogeetest"
	"github.com/apogee/apogee/client"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func send(t *testing.T, b *apogeetest.Broker, m client.Message) {
	p, err := client.NewProducer(b.Config(), client.ProducerOptions{})
	must(t, err)
	m.Topic, m.Body = "orders", []byte("order-1")
	_, err = p.Send(t.Context(), m)
	must(t, errors.Join(err, p.Close()))
}

func read(t *testing.T, b *apogeetest.Broker, topic string) *client.Reader {
	r, err := client.NewReader(t.Context(), b.Config(), client.ReaderOptions{Start: client.First(), Subscriptions: []client.Subscription{{Topic: topic}}})
	must(t, err)
	t.Cleanup(func() { must(t, r.Close()) })
	return r
}

func TestATimerFiresWhenTimeIsAdvancedAndNotBefore(t *testing.T) {
	b := apogeetest.Start(t)
	b.CreateTopic("orders", 1)
	r := read(t, b, "orders")
	send(t, b, client.Message{Delay: 30 * time.Minute})
	b.Advance(25 * time.Minute)
	b.Restart()
	if caughtUp, err := r.CaughtUp(t.Context()); !caughtUp {
		t.Fatalf("the message has come early (%v)", err)
	}
	b.Advance(5 * time.Minute)
	if caughtUp, err := r.CaughtUp(t.Context()); caughtUp || err != nil {
		t.Fatalf("the message is not there once Advance has returned (%v)", err)
	}
	d, err := r.Next(t.Context())
	if must(t, err); d.StoredAt().Sub(d.SentAt()) < 30*time.Minute || b.Now().Before(d.StoredAt()) {
		t.Errorf("it was sent at %v and delivered at %v, and now is %v", d.SentAt(), d.StoredAt(), b.Now())
	}
}

func TestTheWholeRetryLadder(t *testing.T) {
	b, attempts := apogeetest.Start(t), make(chan int, 17)
	config := b.Config()
	config.Logger = slog.New(slog.DiscardHandler)
	options := client.ConsumerOptions{Group: "billing", Subscriptions: []client.Subscription{{Topic: "orders"}}}
	c, err := client.NewConsumer(t.Context(), config, options, func(_ context.Context, d *client.Delivery) error {
		attempts <- d.Attempt
		return errors.New("the bank is down")
	})
	must(t, err)
	send(t, b, client.Message{})
	var last time.Duration
	for range 16 {
		last = b.AdvanceToNextTimer()
	}
	for want := 1; want <= 17; want++ {
		if got := <-attempts; got != want {
			t.Fatalf("got attempt %d, want %d", got, want)
		}
	}
	must(t, c.Close())
	if d, err := read(t, b, "%DLQ%billing").Next(t.Context()); err != nil || string(d.Body) != "order-1" || last.Round(time.Hour) != 2*time.Hour {
		t.Errorf("after a last wait of %s the dead letter is %v (%v)", last, d, err)
	}
}

func BenchmarkStart(b *testing.B) {
	for b.Loop() {
		broker := apogeetest.MustStart()
		b.StopTimer()
		broker.Close()
		b.StartTimer()
	}
}
