package console

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apogee/apogee/client"
	"github.com/apogee/apogee/compat/internal/harness"
)

// A site is a node's HTTP port.
type site struct {
	t       *testing.T
	address string
}

// api takes a request such as "PUT /topics/orders". Any goroutine may call it.
func (s site) api(request, body string) string {
	s.t.Helper()
	method, path, _ := strings.Cut(request, " ")
	r, err := http.NewRequestWithContext(s.t.Context(), method, s.address+"/api/v1"+path, strings.NewReader(body))
	var response *http.Response
	if err == nil {
		response, err = http.DefaultClient.Do(r)
	}
	if err != nil {
		s.t.Errorf("%s: %v", request, err)
		return ""
	}
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode >= 300 {
		s.t.Errorf("%s: %s %s (%v)", request, response.Status, text, err)
	}
	return string(text)
}

func (s site) await(request, text string) {
	s.t.Helper()
	harness.Await(s.t, harness.Patience, func() error {
		if answer := s.api(request, ""); !strings.Contains(answer, text) {
			return fmt.Errorf("%s does not have %s: %s", request, text, answer)
		}
		return nil
	})
}

// A shop is three nodes in use, with these groups on the topic orders:
//
//	billing        keeps up, but has made dead letters of the first six orders
//	notifications  wants only the tag "shipped"
//	shipping       reads in order, and is stuck on order-1007
//	analytics      is offline
type shop struct {
	site
	config   client.Config
	producer *client.Producer
	groups   []harness.Group
}

func openShop(t *testing.T) *shop {
	c := harness.NewCluster(t)
	t.Parallel()
	nodes := c.Trio()
	s := &shop{site: site{t, "http://" + nodes[0].HTTP()}, groups: c.AwaitSettled(3, 3)}
	s.config = client.Config{NameServers: c.Namesrv(), Logger: slog.New(slog.DiscardHandler)}
	for _, name := range []string{"orders", "payments", "reminders", "page-views"} {
		s.api("PUT /topics/"+name, `{"queues":2}`)
	}
	var err error
	s.producer, err = client.NewProducer(s.config, client.ProducerOptions{Group: "checkout", Timeout: harness.Patience,
		Check: func(context.Context, *client.Delivery) (client.Outcome, error) { return client.Unknown, nil }})
	s.must(err)
	t.Cleanup(func() { _ = s.producer.Close() })

	s.consume(client.ConsumerOptions{Group: "billing"}, client.Subscription{Topic: "orders"}, failingOnce(func(d *client.Delivery) bool { return d.OrderKey() < "order-1006" }))
	s.consume(client.ConsumerOptions{Group: "notifications"}, client.Subscription{Topic: "orders", Tags: "shipped"}, succeed)
	s.consume(client.ConsumerOptions{Group: "shipping", Ordered: true}, client.Subscription{Topic: "orders"}, func(_ context.Context, d *client.Delivery) error {
		if d.OrderKey() == "order-1007" {
			return errors.New("the carrier does not know that postcode")
		}
		return nil
	})
	s.addOffline("analytics", "orders")
	for i := range 40 {
		s.send(order("orders", i))
	}
	for i, delay := range []time.Duration{30 * time.Minute, 2 * time.Hour, 24 * time.Hour} {
		reminder := order("reminders", 100+i)
		reminder.Delay = delay
		s.send(reminder)
		s.leaveUndecided(order("payments", 200+i))
	}
	s.await("GET /groups/billing", `"deadLetters":6`)
	return s
}

func order(topic string, i int) client.Message {
	key, region, amount := fmt.Sprint("order-", 1000+i), []string{"eu", "us", "cn"}[i%3], 20+i*37%400
	return client.Message{
		Topic: topic, Tag: []string{"paid", "shipped"}[i%2], Keys: []string{key}, OrderKey: key, Properties: map[string]string{"region": region, "amount": fmt.Sprint(amount)},
		Body: fmt.Appendf(nil, `{"order":%q,"customer":%q,"amount":%d,"region":%q}`, key, []string{"Ines Duarte", "Sam Okafor", "王小明"}[i%3], amount, region),
	}
}

func succeed(context.Context, *client.Delivery) error { return nil }

// failingOnce makes dead letters that succeed when they are redriven.
func failingOnce(fails func(*client.Delivery) bool) client.Handler {
	var seen sync.Map
	return func(_ context.Context, d *client.Delivery) error {
		if _, again := seen.LoadOrStore(d.ID(), true); !again && fails(d) {
			return client.ErrDeadLetter
		}
		return nil
	}
}

func (s *shop) must(err error) {
	if s.t.Helper(); err != nil {
		s.t.Fatal(err)
	}
}

func (s *shop) consume(o client.ConsumerOptions, subscription client.Subscription, handler client.Handler) {
	o.Subscriptions, o.Start = []client.Subscription{subscription}, client.First()
	consumer, err := client.NewConsumer(s.t.Context(), s.config, o, handler)
	s.must(err)
	s.t.Cleanup(func() { _ = consumer.Close() })
}

func (s *shop) addOffline(group, topic string) {
	s.api("PUT /groups/"+group, "")
	s.api("POST /groups/"+group+"/reset", fmt.Sprintf(`{"topic":%q,"to":"first"}`, topic))
}

func (s *shop) send(m client.Message) {
	_, err := s.producer.Send(s.t.Context(), m)
	s.must(err)
}

func (s *shop) leaveUndecided(m client.Message) {
	_, err := s.producer.Transact(s.t.Context(), m, func(context.Context, string) (client.Outcome, error) { return client.Unknown, nil })
	s.must(err)
}

// addTenants makes more than a page of topics.
func (s *shop) addTenants() {
	var creating sync.WaitGroup
	for i := range 60 {
		creating.Go(func() {
			s.api(fmt.Sprintf("PUT /topics/tenant-%02d?brokers=%s", i, s.groups[i%3].Name), `{"queues":1}`)
		})
	}
	creating.Wait()
}
