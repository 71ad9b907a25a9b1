// Tracing follows a message from its producer to its consumer with OpenTelemetry, through the hooks
// of Apogee's own client.
package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/apogee/apogee/client"
)

func main() {
	spans := tracetest.NewInMemoryExporter() // a service would export by OTLP
	address := cmp.Or(os.Getenv("NAMESRV_ADDR"), "127.0.0.1:9876")
	config := client.Config{NameServers: address, Hooks: Hooks(sdk.NewTracerProvider(sdk.WithSyncer(spans)))}
	if err := sendAndConsume(config, "orders-"+rand.Text()[:6]); err != nil {
		log.Fatalf("%v\nIs Apogee running at %s? NAMESRV_ADDR names another address.", err, address)
	}
	for _, span := range spans.GetSpans() {
		fmt.Printf("%s: trace %s, span %s, parent %s\n", span.Name, span.SpanContext.TraceID(), span.SpanContext.SpanID(), span.Parent.SpanID())
	}
}

func sendAndConsume(config client.Config, topic string) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	producer, err := client.NewProducer(config, client.ProducerOptions{})
	if err != nil {
		return err
	}
	_, err = producer.Send(ctx, client.Message{Topic: topic, Body: []byte("order-1")})
	if err = errors.Join(err, producer.Close()); err != nil {
		return err
	}
	waiting, arrived := context.WithCancel(ctx)
	defer arrived()
	options := client.ConsumerOptions{Group: topic, Subscriptions: []client.Subscription{{Topic: topic}}, Start: client.First()}
	consumer, err := client.NewConsumer(ctx, config, options, func(context.Context, *client.Delivery) error {
		arrived() // spans that are started from this handler's context join the trace
		return nil
	})
	if err != nil {
		return err
	}
	<-waiting.Done()
	return errors.Join(ctx.Err(), consumer.Close())
}
