// Transaction commits one message, rolls one back, and leaves one for the broker to ask about.
package main

import (
	"context"
	"fmt"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"

	"github.com/apogee/apogee/examples/internal/demo"
)

// payments stands for the program's own database.
type payments struct{}

// ExecuteLocalTransaction runs once the broker has stored the message, hidden from consumers.
func (payments) ExecuteLocalTransaction(m *primitive.Message) primitive.LocalTransactionState {
	switch string(m.Body) {
	case "paid":
		return primitive.CommitMessageState
	case "declined":
		return primitive.RollbackMessageState
	}
	return primitive.UnkonwnState
}

// CheckLocalTransaction answers the broker about a message that is still undecided.
func (payments) CheckLocalTransaction(m *primitive.MessageExt) primitive.LocalTransactionState {
	fmt.Printf("the broker asks about: %s\n", m.Body)
	return primitive.CommitMessageState
}

func main() {
	topic := demo.Name("payments")
	p, err := rocketmq.NewTransactionProducer(payments{},
		producer.WithNsResolver(demo.NameServer()), producer.WithGroupName(demo.Name("cashiers")))
	demo.Check(err)
	demo.Check(p.Start())
	defer demo.Close(p)
	inbox := demo.Subscribe(topic, demo.All)
	defer demo.Close(inbox)

	for _, body := range []string{"declined", "paid", "slow"} {
		_, err := p.SendMessageInTransaction(context.Background(), primitive.NewMessage(topic, []byte(body)))
		demo.Check(err)
	}
	for range 2 {
		fmt.Printf("received: %s\n", inbox.Next().Body)
	}
}
