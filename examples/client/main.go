// Client sends a message and consumes it, with Apogee's own client.
package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"os"

	"github.com/apogee/apogee/client"
)

func main() {
	if err := run(context.Background(), cmp.Or(os.Getenv("NAMESRV_ADDR"), "127.0.0.1:9876")); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, nameServers string) error {
	config := client.Config{NameServers: nameServers} // such as "127.0.0.1:9876"

	producer, err := client.NewProducer(config, client.ProducerOptions{})
	if err != nil {
		return err
	}
	defer func() { _ = producer.Close() }()
	_, err = producer.Send(ctx, client.Message{Topic: "orders", Tag: "paid", Body: []byte("order 1")})
	if err != nil {
		return err
	}

	running, stop := context.WithCancel(ctx)
	defer stop()
	options := client.ConsumerOptions{Group: "billing", Subscriptions: []client.Subscription{{Topic: "orders", Tags: "paid"}}}
	consumer, err := client.NewConsumer(ctx, config, options, func(_ context.Context, d *client.Delivery) error {
		fmt.Printf("received: %s\n", d.Body)
		stop()     // a service would run until SIGTERM
		return nil // an error or a panic brings the message again
	})
	if err != nil {
		return err
	}
	<-running.Done()
	return consumer.Close()
}
