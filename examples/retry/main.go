// Retry fails a message until it becomes a dead letter, and then reads that.
package main

import (
	"fmt"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/apogee/apogee/examples/internal/demo"
)

func main() {
	topic, group := demo.Name("jobs"), demo.Name("workers")
	p := demo.Producer()
	defer demo.Close(p)
	demo.Send(p, primitive.NewMessage(topic, []byte("a job that fails")))
	start := time.Now()

	worker := demo.Consume(group, topic, demo.All, func(m *primitive.MessageExt) consumer.ConsumeResult {
		fmt.Printf("try %d at %.0f s\n", m.ReconsumeTimes+1, time.Since(start).Seconds())
		return consumer.ConsumeRetryLater
	}, consumer.WithMaxReconsumeTimes(1))
	defer demo.Close(worker)

	deadLetters := demo.Subscribe("%DLQ%"+group, demo.All)
	defer demo.Close(deadLetters)
	fmt.Printf("dead letter: %s\n", deadLetters.Next().Body)
}
