package main

import (
	"testing"
	"time"

	"github.com/apogee/apogee/apogeetest"
	"github.com/apogee/apogee/client"
)

func TestAReminderComesAfterHalfAnHour(t *testing.T) {
	ctx := t.Context()
	broker := apogeetest.Start(t)
	producer, err := client.NewProducer(broker.Config(), client.ProducerOptions{})
	must(t, err)
	_, err = producer.Send(ctx, client.Message{Topic: "reminders", Body: []byte("wake up"), Delay: 30 * time.Minute})
	must(t, err)
	broker.Advance(31 * time.Minute) // it can be consumed now

	must(t, producer.Close())
	options := client.ReaderOptions{Group: "sleepers", Subscriptions: []client.Subscription{{Topic: "reminders"}}}
	reader, err := client.NewReader(ctx, broker.Config(), options)
	must(t, err)
	defer func() { must(t, reader.Close()) }()
	d, err := reader.Next(ctx)
	if must(t, err); string(d.Body) != "wake up" {
		t.Errorf("the reminder is %q", d.Body)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
