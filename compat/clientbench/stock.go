//go:build linux

package main

import (
	"context"
	"fmt"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/apache/rocketmq-client-go/v2/rlog"
)

// Worker.java has these too. A queue's allowance is such that flow control seldom sleeps.
const pullMessages, handlerMessages, queueMessages = 1024, 256, 4096

// stockClient is rocketmq-client-go.
type stockClient struct {
	resolver primitive.NsResolver
	producer rocketmq.Producer
}

func openStock(nameServer string) (subject, error) {
	rlog.SetLogLevel("fatal")
	resolver := primitive.NewPassthroughResolver([]string{nameServer})
	p, err := rocketmq.NewProducer(producer.WithNsResolver(resolver), producer.WithSendMsgTimeout(sendTimeout))
	if err != nil {
		return nil, err
	}
	return &stockClient{resolver, p}, p.Start()
}

func stockMessage(topic string, n int) *primitive.Message {
	return primitive.NewMessage(topic, body).WithTag(tag).WithKeys([]string{key(n)})
}

func failureOf(result *primitive.SendResult, err error) error {
	if err == nil && result.Status != primitive.SendOK {
		return fmt.Errorf("a send has the status %d", result.Status)
	}
	return err
}

func (c *stockClient) send(ctx context.Context, topic string, n int) error {
	return failureOf(c.producer.SendSync(ctx, stockMessage(topic, n)))
}

func (c *stockClient) sendAsync(ctx context.Context, topic string, n int, done func(error)) error {
	return c.producer.SendAsync(ctx, func(_ context.Context, result *primitive.SendResult, err error) {
		done(failureOf(result, err))
	}, stockMessage(topic, n))
}

func (c *stockClient) consumerOptions(group string) []consumer.Option {
	return []consumer.Option{
		consumer.WithNsResolver(c.resolver), consumer.WithGroupName(group), consumer.WithInstance(group),
		consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset), consumer.WithPullBatchSize(pullMessages),
		consumer.WithConsumeMessageBatchMaxSize(handlerMessages), consumer.WithPullThresholdForQueue(queueMessages),
		consumer.WithPullThresholdForTopic(4 * queueMessages), consumer.WithConsumeConcurrentlyMaxSpan(65535),
	}
}

func (c *stockClient) pull(ctx context.Context, topic, group string, t *tally) (func() error, error) {
	puller, err := rocketmq.NewPullConsumer(c.consumerOptions(group)...)
	if err == nil {
		err = puller.Subscribe(topic, consumer.MessageSelector{})
	}
	if err == nil {
		err = puller.Start()
	}
	if err != nil {
		return nil, err
	}
	for t.left.Load() > 0 && ctx.Err() == nil {
		if batch, err := puller.Poll(ctx, time.Second); err == nil { // its only error is that nothing came
			for _, m := range batch.GetMsgList() {
				t.mark(numberIn(m.Body))
			}
			puller.ACK(ctx, batch, consumer.ConsumeSuccess)
		}
	}
	return puller.Shutdown, ctx.Err()
}

func (c *stockClient) consume(_ context.Context, topic, group string, t *tally) (func() error, error) {
	push, err := rocketmq.NewPushConsumer(c.consumerOptions(group)...)
	if err != nil {
		return nil, err
	}
	err = push.Subscribe(topic, consumer.MessageSelector{}, func(_ context.Context, batch ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		for _, m := range batch {
			t.mark(numberIn(m.Body))
		}
		return consumer.ConsumeSuccess, nil
	})
	if err != nil {
		return nil, err
	}
	return push.Shutdown, push.Start()
}
