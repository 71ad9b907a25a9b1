// Package demo is the set-up that the examples share. The clients that it returns are the stock ones.
package demo

import (
	"cmp"
	"context"
	"crypto/rand"
	"log"
	"os"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/apache/rocketmq-client-go/v2/rlog"
)

func init() {
	rlog.SetLogLevel("fatal")
	log.SetFlags(0)
}

func address() string { return cmp.Or(os.Getenv("NAMESRV_ADDR"), "127.0.0.1:9876") }

// NameServer is where clients look for brokers.
func NameServer() primitive.NsResolver {
	return primitive.NewPassthroughResolver([]string{address()})
}

// Name returns a new name for a topic or a group, so that one run does not see another's messages.
func Name(prefix string) string { return prefix + "-" + rand.Text()[:6] }

// Producer returns a started producer.
func Producer(options ...producer.Option) rocketmq.Producer {
	p, err := rocketmq.NewProducer(append(options,
		producer.WithNsResolver(NameServer()), producer.WithInstanceName(Name("producer")))...)
	Check(err)
	Check(p.Start())
	return p
}

// Send sends a message and waits until it is stored.
func Send(p rocketmq.Producer, m *primitive.Message) *primitive.SendResult {
	result, err := p.SendSync(context.Background(), m)
	Check(err)
	return result
}

// All selects every message of a topic.
var All = consumer.MessageSelector{Type: consumer.TAG, Expression: "*"}

// Consume starts a push consumer that calls handle for each message.
func Consume(group, topic string, selector consumer.MessageSelector,
	handle func(*primitive.MessageExt) consumer.ConsumeResult, options ...consumer.Option) rocketmq.PushConsumer {
	c, err := rocketmq.NewPushConsumer(append(options,
		consumer.WithNsResolver(NameServer()), consumer.WithGroupName(group), consumer.WithInstance(Name("consumer")))...)
	Check(err)
	Check(c.Subscribe(topic, selector, func(_ context.Context, batch ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		return handle(batch[0]), nil // a batch has one message unless the options ask for more
	}))
	Check(c.Start())
	return c
}

// An Inbox is a push consumer that hands its messages to the main goroutine.
type Inbox struct {
	rocketmq.PushConsumer
	messages chan *primitive.MessageExt
}

// Subscribe starts an inbox in a new group.
func Subscribe(topic string, selector consumer.MessageSelector, options ...consumer.Option) *Inbox {
	messages := make(chan *primitive.MessageExt)
	return &Inbox{Consume(Name("group"), topic, selector, func(m *primitive.MessageExt) consumer.ConsumeResult {
		messages <- m
		return consumer.ConsumeSuccess
	}, options...), messages}
}

// Next waits for a message.
func (in *Inbox) Next() *primitive.MessageExt {
	select {
	case m := <-in.messages:
		return m
	case <-time.After(time.Minute):
		log.Fatal("no message came within a minute")
		return nil
	}
}

// Close shuts a client down.
func Close(client interface{ Shutdown() error }) { Check(client.Shutdown()) }

// Check ends the program on an error.
func Check(err error) {
	if err != nil {
		log.Fatalf("%v\nIs Apogee running at %s? NAMESRV_ADDR names another address.", err, address())
	}
}
