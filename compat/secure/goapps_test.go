package secure

import (
	"context"
	"crypto/rand"
	"log/slog"
	"strings"
	"sync"
	"testing"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/apache/rocketmq-client-go/v2/rlog"

	"github.com/apogee/apogee/client"
	"github.com/apogee/apogee/compat/internal/harness"
)

func (o order) login() string { return o.address + " " + o.user + " " + o.password }

func stockGo(t *testing.T) *app {
	rlog.SetLogLevel("fatal")
	a, producers := &app{name: "rocketmq-client-go"}, map[string]rocketmq.Producer{}
	var turn sync.Mutex
	a.obey = func(o order) error {
		turn.Lock()
		defer turn.Unlock()
		servers, keys := strings.Split(o.address, ";"), primitive.Credentials{AccessKey: o.user, SecretKey: o.password}
		if o.verb == "consume" {
			c, err := rocketmq.NewPushConsumer(consumer.WithNameServer(servers), consumer.WithCredentials(keys), consumer.WithTls(o.tls),
				consumer.WithGroupName(o.group), consumer.WithInstance(rand.Text()))
			if err != nil {
				return err
			}
			t.Cleanup(func() { _ = c.Shutdown() })
			if err := c.Subscribe(o.topic, consumer.MessageSelector{}, func(_ context.Context, m ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
				a.receive(m[0].Body)
				return consumer.ConsumeSuccess, nil
			}); err != nil {
				return err
			}
			return c.Start()
		}
		if producers[o.login()] == nil {
			p, err := rocketmq.NewProducer(producer.WithNameServer(servers), producer.WithCredentials(keys), producer.WithTls(o.tls),
				producer.WithGroupName(o.user), producer.WithInstanceName(rand.Text()))
			if err != nil {
				return err
			} else if err := p.Start(); err != nil {
				return err
			}
			t.Cleanup(func() { _ = p.Shutdown() })
			producers[o.login()] = p
		}
		_, err := producers[o.login()].SendSync(t.Context(), primitive.NewMessage(o.topic, []byte(o.body)))
		return err
	}
	return a
}

func ownClient(t *testing.T, certificate string) *app {
	a, trusted, producers := &app{name: "apogee"}, trust(t, certificate), map[string]*client.Producer{}
	var turn sync.Mutex
	a.obey = func(o order) error {
		turn.Lock()
		defer turn.Unlock()
		ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
		defer cancel()
		config := client.Config{NameServers: o.address, AccessKey: o.user, SecretKey: o.password, Logger: slog.New(slog.DiscardHandler)}
		if o.tls {
			config.TLS = trusted
		}
		if o.verb == "consume" {
			options := client.ConsumerOptions{Group: o.group, Start: client.First(), Subscriptions: []client.Subscription{{Topic: o.topic}}}
			c, err := client.NewConsumer(ctx, config, options, func(_ context.Context, d *client.Delivery) error {
				a.receive(d.Body)
				return nil
			})
			if err == nil {
				t.Cleanup(func() { _ = c.Close() }) // it may have lost its rights
			}
			return err
		}
		if producers[o.login()] == nil {
			p, err := client.NewProducer(config, client.ProducerOptions{})
			if err != nil {
				return err
			}
			t.Cleanup(func() { _ = p.Close() })
			producers[o.login()] = p
		}
		_, err := producers[o.login()].Send(ctx, client.Message{Topic: o.topic, Body: []byte(o.body)})
		return err
	}
	return a
}
