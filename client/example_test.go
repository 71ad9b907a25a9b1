package client_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/apogee/apogee/apogeetest"
	"github.com/apogee/apogee/client"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	broker := apogeetest.MustStart() // or: config := client.Config{NameServers: "127.0.0.1:9876"}
	defer broker.Close()
	ctx, config, handled := context.Background(), broker.Config(), make(chan string)

	producer, err := client.NewProducer(config, client.ProducerOptions{})
	check(err)
	defer func() { check(producer.Close()) }()
	_, err = producer.Send(ctx, client.Message{Topic: "orders", Tag: "paid", Body: []byte("order 1")})
	check(err)

	options := client.ConsumerOptions{Group: "billing", Subscriptions: []client.Subscription{{Topic: "orders", Tags: "paid"}}}
	consumer, err := client.NewConsumer(ctx, config, options, func(_ context.Context, d *client.Delivery) error {
		handled <- string(d.Body)
		return nil // an error would bring it again
	})
	check(err)
	defer func() { check(consumer.Close()) }()
	fmt.Println(<-handled)
	// Output: order 1
}

// Messages with one OrderKey are stored in the order in which they were accepted.
func ExampleProducer_SendAsync() {
	broker := apogeetest.MustStart()
	defer broker.Close()
	ctx, steps := context.Background(), []string{"placed", "paid", "shipped"}
	producer, err := client.NewProducer(broker.Config(), client.ProducerOptions{})
	check(err)

	offsets := make([]int64, len(steps))
	for i, step := range steps {
		check(producer.SendAsync(ctx, client.Message{Topic: "orders", OrderKey: "order-1", Body: []byte(step)}, func(r client.Receipt, err error) {
			check(err)
			offsets[i] = r.Offset
		}))
	}
	check(producer.Close()) // which waits for the outcomes
	fmt.Println(offsets)
	// Output: [0 1 2]
}

func ExampleProducer_Transact() {
	broker := apogeetest.MustStart()
	defer broker.Close()
	ctx, database := context.Background(), map[string]bool{}
	producer, err := client.NewProducer(broker.Config(), client.ProducerOptions{
		Group: "shop",
		// The broker asks if an outcome never reached it, as after a crash.
		Check: func(_ context.Context, d *client.Delivery) (client.Outcome, error) {
			if database[string(d.Body)] {
				return client.Commit, nil
			}
			return client.Rollback, nil
		},
	})
	check(err)
	defer func() { check(producer.Close()) }()

	_, err = producer.Transact(ctx, client.Message{Topic: "orders", Body: []byte("order 1")}, func(context.Context, string) (client.Outcome, error) {
		database["order 1"] = true
		return client.Commit, nil
	})
	fmt.Println(err)
	// Output: <nil>
}

func ExampleProducer_Recall() {
	broker := apogeetest.MustStart()
	defer broker.Close()
	ctx := context.Background()
	producer, err := client.NewProducer(broker.Config(), client.ProducerOptions{})
	check(err)
	defer func() { check(producer.Close()) }()

	receipt, err := producer.Send(ctx, client.Message{Topic: "timeouts", Body: []byte("order 1"), Delay: 30 * time.Minute})
	check(err)
	fmt.Println(producer.Recall(ctx, receipt.RecallHandle))
	// Output: <nil>
}

func ExampleReader() {
	broker := apogeetest.MustStart()
	defer broker.Close()
	ctx := context.Background()
	producer, err := client.NewProducer(broker.Config(), client.ProducerOptions{})
	check(err)
	defer func() { check(producer.Close()) }()
	_, err = producer.SendBatch(ctx, []client.Message{{Topic: "orders", Body: []byte("first")}, {Topic: "orders", Body: []byte("last")}})
	check(err)

	reader, err := client.NewReader(ctx, broker.Config(), client.ReaderOptions{Group: "archive", Subscriptions: []client.Subscription{{Topic: "orders"}}})
	check(err)
	defer func() { check(reader.Close()) }()
	for d, err := range reader.All(ctx) {
		check(err)
		if fmt.Println(d.Offset, string(d.Body)); string(d.Body) == "last" {
			break
		}
	}
	check(reader.Commit(ctx))
	// Output:
	// 0 first
	// 1 last
}

func ExampleIdempotent() {
	payment := func(d *client.Delivery) string { return string(d.Body) }
	charge := client.Idempotent(new(client.MemoryLedger), time.Minute, payment, func(_ context.Context, d *client.Delivery) error {
		fmt.Println("charging", payment(d))
		return nil
	})
	for _, body := range []string{"payment-1", "payment-2", "payment-1"} {
		check(charge(context.Background(), &client.Delivery{Body: []byte(body)}))
	}
	// Output:
	// charging payment-1
	// charging payment-2
}
