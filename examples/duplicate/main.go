// Duplicate sends one message again, first on purpose and then after its connection has closed,
// which is how a retry after a lost reply looks to the broker.
package main

import (
	"fmt"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/apogee/apogee/examples/internal/demo"
)

func main() {
	m := primitive.NewMessage(demo.Name("invoices"), []byte("invoice 17")) // keeps the id of its first send

	p := demo.Producer()
	first, second := demo.Send(p, m), demo.Send(p, m)
	fmt.Println("sent again on purpose:", compare(first, second))
	demo.Close(p)
	time.Sleep(time.Second) // for the broker to see the connection close

	p = demo.Producer()
	defer demo.Close(p)
	fmt.Println("sent again after a closed connection:", compare(second, demo.Send(p, m)))
}

func compare(before, now *primitive.SendResult) string {
	if before.OffsetMsgID == now.OffsetMsgID {
		return "stored once"
	}
	return "stored twice"
}
