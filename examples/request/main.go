// Request asks a consumer a question and waits for its answer, both inside a namespace.
package main

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"

	"github.com/apogee/apogee/examples/internal/demo"
)

func main() {
	topic := demo.Name("shout")

	replier := demo.Producer() // without the namespace, which the reply topic does not have
	defer demo.Close(replier)
	responder := demo.Consume(demo.Name("shouters"), topic, demo.All, func(request *primitive.MessageExt) consumer.ConsumeResult {
		reply, err := consumer.CreateReplyMessage(request, nil)
		demo.Check(err)
		reply.Body = bytes.ToUpper(request.Body) // this client drops a body given to CreateReplyMessage
		demo.Send(replier, reply)
		return consumer.ConsumeSuccess
	}, consumer.WithNamespace("staging"))
	defer demo.Close(responder)

	requester := demo.Producer(producer.WithNamespace("staging"))
	defer demo.Close(requester)
	fmt.Println("request: anyone there?")
	reply, err := requester.Request(context.Background(), 30*time.Second, primitive.NewMessage(topic, []byte("anyone there?")))
	demo.Check(err)
	fmt.Printf("reply: %s\n", reply.Body)
}
