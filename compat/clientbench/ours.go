//go:build linux

package main

import (
	"context"

	"github.com/apogee/apogee/client"
)

// ourClient is Apogee's, with its default sizes.
type ourClient struct {
	config   client.Config
	producer *client.Producer
}

func openOurs(nameServer string) (subject, error) {
	config := client.Config{NameServers: nameServer}
	p, err := client.NewProducer(config, client.ProducerOptions{Timeout: sendTimeout})
	return &ourClient{config, p}, err
}

func (c *ourClient) send(ctx context.Context, topic string, n int) error {
	_, err := c.producer.Send(ctx, client.Message{Topic: topic, Body: body, Tag: tag, Keys: []string{key(n)}})
	return err
}

func (c *ourClient) sendAsync(ctx context.Context, topic string, n int, done func(error)) error {
	m := client.Message{Topic: topic, Body: body, Tag: tag, Keys: []string{key(n)}}
	return c.producer.SendAsync(ctx, m, func(_ client.Receipt, err error) { done(err) })
}

func (c *ourClient) consume(ctx context.Context, topic, group string, t *tally) (func() error, error) {
	options := client.ConsumerOptions{Group: group, Start: client.First(), Subscriptions: []client.Subscription{{Topic: topic}}}
	consumer, err := client.NewConsumer(ctx, c.config, options, func(_ context.Context, d *client.Delivery) error {
		t.mark(numberIn(d.Body))
		return nil
	})
	return consumer.Close, err
}

func (c *ourClient) pull(ctx context.Context, topic, group string, t *tally) (func() error, error) {
	r, err := client.NewReader(ctx, c.config, client.ReaderOptions{Group: group, Start: client.First(), Subscriptions: []client.Subscription{{Topic: topic}}})
	for err == nil && t.left.Load() > 0 {
		var d *client.Delivery
		if d, err = r.Next(ctx); err == nil {
			t.mark(numberIn(d.Body))
		}
	}
	return r.Close, err
}
