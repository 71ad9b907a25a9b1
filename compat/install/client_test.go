//go:build linux

package install

import (
	"context"
	"crypto/rand"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"

	"github.com/apogee/apogee/compat/internal/harness"
)

const topic, body = "installed", "Hello, Apogee"

func asAdmin(password string) primitive.Credentials {
	if password == "" {
		return primitive.Credentials{}
	}
	return primitive.Credentials{AccessKey: "admin", SecretKey: password}
}

// send sends one message with the stock Go client.
func send(t *testing.T, nameServers []string, password string) {
	t.Helper()
	p, err := rocketmq.NewProducer(producer.WithNsResolver(primitive.NewPassthroughResolver(nameServers)),
		producer.WithCredentials(asAdmin(password)), producer.WithInstanceName(rand.Text()), producer.WithSendMsgTimeout(harness.Promptly))
	must(t, err)
	must(t, p.Start())
	defer func() { must(t, p.Shutdown()) }()
	result, err := p.SendSync(t.Context(), primitive.NewMessage(topic, []byte(body)))
	if must(t, err); result.Status != primitive.SendOK {
		t.Fatalf("the send ended in %v", result)
	}
}

// receive waits for that message.
func receive(t *testing.T, nameServers []string, password string) {
	t.Helper()
	c, err := rocketmq.NewPushConsumer(consumer.WithNsResolver(primitive.NewPassthroughResolver(nameServers)),
		consumer.WithCredentials(asAdmin(password)), consumer.WithInstance(rand.Text()),
		consumer.WithGroupName("readers"), consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset))
	must(t, err)
	received := make(chan string, 1)
	must(t, c.Subscribe(topic, consumer.MessageSelector{}, func(_ context.Context, batch ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		select {
		case received <- string(batch[0].Body):
		default:
		}
		return consumer.ConsumeSuccess, nil
	}))
	must(t, c.Start())
	defer func() { must(t, c.Shutdown()) }()
	select {
	case got := <-received:
		if got != body {
			t.Errorf("received %q, want %q", got, body)
		}
	case <-time.After(harness.Patience):
		t.Errorf("no message came in %v", harness.Patience)
	}
}
