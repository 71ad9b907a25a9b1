// Hello sends a message and consumes it, with the stock RocketMQ client.
package main

import (
	"context"
	"fmt"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"

	"github.com/apogee/apogee/examples/internal/demo"
)

func main() {
	topic := demo.Name("hello") // the first send creates it

	p, err := rocketmq.NewProducer(producer.WithNsResolver(demo.NameServer()))
	demo.Check(err)
	demo.Check(p.Start())
	defer demo.Close(p)
	_, err = p.SendSync(context.Background(), primitive.NewMessage(topic, []byte("Hello, Apogee")))
	demo.Check(err)
	fmt.Println("sent: Hello, Apogee")

	received := make(chan []byte)
	c, err := rocketmq.NewPushConsumer(consumer.WithNsResolver(demo.NameServer()), consumer.WithGroupName(demo.Name("greeters")))
	demo.Check(err)
	demo.Check(c.Subscribe(topic, demo.All, func(_ context.Context, batch ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		received <- batch[0].Body
		return consumer.ConsumeSuccess, nil
	}))
	demo.Check(c.Start())
	defer demo.Close(c)
	fmt.Printf("received: %s\n", <-received)
}
