// Order sends the steps of three orders interleaved, and consumes each order's steps in turn.
package main

import (
	"fmt"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"

	"github.com/apogee/apogee/examples/internal/demo"
)

func main() {
	topic := demo.Name("orders")
	orders, steps := []string{"order-1", "order-2", "order-3"}, []string{"created", "paid", "shipped"}

	p := demo.Producer(producer.WithQueueSelector(producer.NewHashQueueSelector()))
	defer demo.Close(p)
	for _, step := range steps {
		for _, order := range orders {
			demo.Send(p, primitive.NewMessage(topic, []byte(step)).WithShardingKey(order))
		}
	}

	inbox := demo.Subscribe(topic, demo.All, consumer.WithConsumerOrder(true))
	defer demo.Close(inbox)
	seen := map[string][]string{}
	for range len(orders) * len(steps) {
		m := inbox.Next()
		seen[m.GetShardingKey()] = append(seen[m.GetShardingKey()], string(m.Body))
	}
	for _, order := range orders {
		fmt.Println(order, seen[order])
	}
}
