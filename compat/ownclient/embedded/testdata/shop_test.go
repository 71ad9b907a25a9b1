package shop

import (
	"context"
	"testing"
	"time"

	"github.com/apogee/apogee/apogeetest"
	"github.com/apogee/apogee/client"
)

func TestAReminderComesAfterADay(t *testing.T) {
	broker := apogeetest.Start(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	p, err := client.NewProducer(broker.Config(), client.ProducerOptions{Timeout: time.Minute})
	if err != nil {
		t.Fatal(err)
	}
	defer p.Close()
	sent, err := p.Send(ctx, client.Message{Topic: "reminders", Body: []byte("pay"), Delay: 24 * time.Hour})
	if err != nil {
		t.Fatal(err)
	}
	broker.Advance(24 * time.Hour)
	r, err := client.NewReader(ctx, broker.Config(), client.ReaderOptions{Start: client.First(), Subscriptions: []client.Subscription{{Topic: "reminders"}}})
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	if d, err := r.Next(ctx); err != nil || d.ID() != sent.ID {
		t.Fatalf("got %v and the error %v, want the message %s", d, err, sent.ID)
	}
}
