package main

import (
	"context"
	"errors"
	"testing"
	"time"

	"go.opentelemetry.io/otel/codes"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/apogee/apogee/apogeetest"
	"github.com/apogee/apogee/client"
)

func TestATraceFollowsAMessageThroughARetry(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	broker, exporter := apogeetest.Start(t), tracetest.NewInMemoryExporter()
	provider, config := sdk.NewTracerProvider(sdk.WithSyncer(exporter)), broker.Config()
	config.Hooks = Hooks(provider)

	producer, err := client.NewProducer(config, client.ProducerOptions{})
	must(err)
	ctx, checkout := provider.Tracer("test").Start(t.Context(), "checkout")
	_, err = producer.Send(ctx, client.Message{Topic: "orders", Body: []byte("order-1")})
	must(errors.Join(err, producer.Close()))

	handled := make(chan trace.SpanContext, 1)
	options := client.ConsumerOptions{Group: "billing", Subscriptions: []client.Subscription{{Topic: "orders"}}}
	consumer, err := client.NewConsumer(t.Context(), config, options, func(ctx context.Context, d *client.Delivery) error {
		if d.Attempt == 1 {
			return errors.New("not yet")
		}
		handled <- trace.SpanContextFromContext(ctx)
		return nil
	})
	must(err)
	t.Cleanup(func() { must(consumer.Close()) })
	broker.AdvanceToNextTimer()
	var inHandler trace.SpanContext
	select {
	case inHandler = <-handled:
	case <-time.After(30 * time.Second):
		t.Fatal("the retry has not come")
	}
	must(consumer.Close())

	spans := exporter.GetSpans()
	if len(spans) != 3 {
		t.Fatalf("there are %d spans, want a send and two deliveries", len(spans))
	}
	for i, want := range []struct {
		name   string
		kind   trace.SpanKind
		parent trace.SpanContext
		status codes.Code
	}{
		{"send orders", trace.SpanKindProducer, checkout.SpanContext(), codes.Unset},
		{"process orders", trace.SpanKindConsumer, spans[0].SpanContext, codes.Error},
		{"process orders", trace.SpanKindConsumer, spans[0].SpanContext, codes.Unset},
	} {
		if s := spans[i]; s.Name != want.name || s.SpanKind != want.kind || !s.Parent.WithRemote(false).Equal(want.parent) || s.Status.Code != want.status {
			t.Errorf("span %d is %+v, want %+v", i, s, want)
		}
	}
	if !inHandler.Equal(spans[2].SpanContext) {
		t.Error("the handler's context does not have the delivery's span")
	}
}
