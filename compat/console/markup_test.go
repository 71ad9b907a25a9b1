package console

import (
	"encoding/json"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/apogee/apogee/client"
	"github.com/apogee/apogee/internal/remote"
	"github.com/apogee/apogee/internal/wire"
)

// markup would make an element from inside text, an attribute or a pre. With no space, it can be a key.
const markup = `"'></pre><x-injected/onclick=alert(1)>&amp;`

// addMarkup puts it wherever a user's text can be: in a message of the topic odd that is a dead letter
// of odd-letters and is waiting for odd-members, in a timer and a transaction, and in the
// attributes, the ids and the filters of odd-members.
func (s *shop) addMarkup() {
	attributes, err := json.Marshal(map[string]string{markup: markup})
	s.must(err)
	s.api("PUT /topics/odd", `{"queues":1}`)
	s.api("PUT /groups/odd-members", fmt.Sprintf(`{"attributes":%s}`, attributes))
	s.addOffline("odd-members", "odd")
	s.consume(client.ConsumerOptions{Group: "odd-letters"}, client.Subscription{Topic: "odd"}, failingOnce(func(d *client.Delivery) bool { return d.OrderKey() != "" }))
	m := client.Message{Topic: "odd", Body: []byte(markup), Tag: markup, Keys: []string{markup}, OrderKey: markup, Properties: map[string]string{markup: markup}}
	s.send(m)
	s.leaveUndecided(m)
	m.Delay = time.Hour
	s.send(m)

	// No stock client would take such an id. These two disagree, and read nothing.
	for i, filter := range []string{markup, "other"} {
		pool := remote.NewPool(new(net.Dialer).DialContext)
		s.t.Cleanup(pool.Close)
		member := wire.ConsumerData{Group: "odd-members", Style: "CONSUME_PASSIVELY", Model: wire.Clustering, From: "CONSUME_FROM_FIRST_OFFSET",
			Subscriptions: []wire.Subscription{{Topic: "odd", Expression: filter, Language: "TAG", Version: 1}}}
		s.keepAlive(pool, wire.HeartbeatBody{ClientID: fmt.Sprint(markup, i), Consumers: []wire.ConsumerData{member}})
	}
	s.await("GET /groups/odd-letters", `"deadLetters":1`)
}

// keepAlive repeats a heartbeat, as a client would. The scenarios notice if those fail.
func (s *shop) keepAlive(pool *remote.Pool, heartbeat wire.HeartbeatBody) {
	var beating sync.WaitGroup
	s.t.Cleanup(beating.Wait)
	beating.Go(func() {
		for ctx := s.t.Context(); ctx.Err() == nil; {
			for _, g := range s.groups {
				_, _ = pool.Call(ctx, g.Leader().Address, remote.Request{Code: wire.Heartbeat, Body: heartbeat})
			}
			select {
			case <-ctx.Done():
			case <-time.After(5 * time.Second):
			}
		}
	})
}
