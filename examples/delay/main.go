// Delay sends three messages that are held back in different ways, and prints when each arrives.
package main

import (
	"fmt"
	"strconv"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/apogee/apogee/examples/internal/demo"
)

func main() {
	topic := demo.Name("reminders")
	inbox := demo.Subscribe(topic, demo.All)
	defer demo.Close(inbox)
	p := demo.Producer()
	defer demo.Close(p)
	start := time.Now()

	demo.Send(p, primitive.NewMessage(topic, []byte("at level 1")).WithDelayTimeLevel(1))

	after := primitive.NewMessage(topic, []byte("after 2000 ms"))
	after.WithProperty("TIMER_DELAY_MS", "2000")
	demo.Send(p, after)

	at := primitive.NewMessage(topic, []byte("at a time 3 s ahead"))
	at.WithProperty("TIMER_DELIVER_MS", strconv.FormatInt(time.Now().Add(3*time.Second).UnixMilli(), 10))
	demo.Send(p, at)

	for range 3 {
		m := inbox.Next()
		fmt.Printf("%.1f s: %s\n", time.Since(start).Seconds(), m.Body)
	}
}
