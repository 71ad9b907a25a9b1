package main

import (
	"context"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/apogee/apogee/client"
)

// Hooks give each send a span, and each delivery one that is its child. The W3C trace context
// travels in the message's properties.
func Hooks(provider trace.TracerProvider) client.Hooks {
	tracer, propagator := provider.Tracer("apogee/examples/tracing"), propagation.TraceContext{}
	start := func(ctx context.Context, operation, topic string, kind trace.SpanKind) (context.Context, trace.Span) {
		return tracer.Start(ctx, operation+" "+topic, trace.WithSpanKind(kind), trace.WithAttributes(
			attribute.String("messaging.system", "rocketmq"),
			attribute.String("messaging.operation.name", operation),
			attribute.String("messaging.destination.name", topic),
		))
	}
	return client.Hooks{
		Send: func(ctx context.Context, m *client.Message) func(client.Receipt, error) {
			ctx, span := start(ctx, "send", m.Topic, trace.SpanKindProducer)
			propagator.Inject(ctx, propagation.MapCarrier(m.Properties))
			return func(r client.Receipt, err error) { end(span, r.ID, err) }
		},
		Handle: func(ctx context.Context, d *client.Delivery, next client.Handler) error {
			ctx, span := start(propagator.Extract(ctx, propagation.MapCarrier(d.Properties())), "process", d.Topic, trace.SpanKindConsumer)
			err := next(ctx, d)
			end(span, d.ID(), err)
			return err
		},
	}
}

func end(span trace.Span, messageID string, err error) {
	if messageID != "" {
		span.SetAttributes(attribute.String("messaging.message.id", messageID))
	}
	if err != nil {
		span.SetStatus(codes.Error, err.Error())
	}
	span.End()
}
