// Filter reads one topic twice: by tag, and by a condition on properties.
package main

import (
	"fmt"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/apogee/apogee/examples/internal/demo"
)

func main() {
	topic := demo.Name("sales")
	p := demo.Producer()
	defer demo.Close(p)
	for _, sale := range []struct{ item, tag, price string }{
		{"pencil", "office", "1.50"}, {"novel", "books", "12.00"}, {"desk", "office", "240.00"},
	} {
		m := primitive.NewMessage(topic, []byte(sale.item)).WithTag(sale.tag)
		m.WithProperty("price", sale.price)
		demo.Send(p, m)
	}

	for _, selector := range []consumer.MessageSelector{
		{Type: consumer.TAG, Expression: "books || music"},
		{Type: consumer.SQL92, Expression: "TAGS = 'office' AND price > 100.0"},
	} {
		inbox := demo.Subscribe(topic, selector)
		fmt.Printf("%s: %s\n", selector.Expression, inbox.Next().Body)
		demo.Close(inbox)
	}
}
