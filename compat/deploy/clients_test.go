//go:build linux

package deploy

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"

	"github.com/apogee/apogee/compat/internal/harness"
)

const topic = "orders"

// pause keeps a poll that starts a process from taking the machine.
func pause() { time.Sleep(200 * time.Millisecond) }

func (s site) resolver() primitive.NsResolver {
	return primitive.NewPassthroughResolver(strings.Split(s.nameServers(), ";"))
}

func (s site) admin() primitive.Credentials {
	return primitive.Credentials{AccessKey: "admin", SecretKey: s.Variable("APOGEE_ADMIN_PASSWORD")}
}

// A sender is a stock Go producer. It keeps its route for 30 s, so a test that need not wait for that makes another.
type sender struct {
	site
	client rocketmq.Producer
}

func (s site) newSender() sender {
	s.t.Helper()
	p, err := rocketmq.NewProducer(producer.WithNsResolver(s.resolver()), producer.WithCredentials(s.admin()), producer.WithGroupName("shop"),
		producer.WithInstanceName(rand.Text()), producer.WithSendMsgTimeout(20*time.Second))
	must(s.t, err)
	must(s.t, p.Start())
	s.t.Cleanup(func() { _ = p.Shutdown() })
	return sender{s, p}
}

func (p sender) try(body string) (primitive.SendStatus, error) {
	result, err := p.client.SendSync(context.Background(), primitive.NewMessage(topic, []byte(body)))
	if err != nil {
		return primitive.SendUnknownError, err
	}
	return result.Status, nil
}

// send returns the bodies of that many new messages, each answered with the status.
func (p sender) send(count int, want primitive.SendStatus) (bodies []string) {
	p.t.Helper()
	for range count {
		body := rand.Text()
		if status, err := p.try(body); err != nil || status != want {
			p.t.Fatalf("a send ended with status %d, not %d: %v", status, want, err)
		}
		bodies = append(bodies, body)
	}
	return bodies
}

// during sends all the while that act runs, and returns the bodies that were answered SEND_OK and how the other sends ended.
func (p sender) during(act func()) (acknowledged []string, failures []error) {
	p.t.Helper()
	acknowledged = p.send(20, primitive.SendOK)
	ctx, stop := context.WithCancel(p.t.Context())
	var sending sync.WaitGroup
	sending.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
			body := rand.Text()
			if status, err := p.try(body); status == primitive.SendOK {
				acknowledged = append(acknowledged, body)
			} else {
				failures = append(failures, fmt.Errorf("status %d: %w", status, err))
			}
		}
	})
	func() {
		defer sending.Wait()
		defer stop()
		act()
	}()
	return acknowledged, failures
}

// unfailing is [sender.during] for an act that must fail no send.
func (p sender) unfailing(act func()) []string {
	p.t.Helper()
	acknowledged, failures := p.during(act)
	if len(failures) > 0 {
		p.t.Fatalf("%d sends failed, the first with %v", len(failures), failures[0])
	}
	return acknowledged
}

// An inbox is a stock Go push consumer, with what it has received.
type inbox struct {
	site
	client rocketmq.PushConsumer

	mu       sync.Mutex
	servedBy map[string]string // each body's machine
}

func (s site) consume(group string) *inbox {
	s.t.Helper()
	c, err := rocketmq.NewPushConsumer(consumer.WithNsResolver(s.resolver()), consumer.WithCredentials(s.admin()), consumer.WithGroupName(group),
		consumer.WithInstance(rand.Text()), consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset))
	must(s.t, err)
	in := &inbox{site: s, client: c, servedBy: map[string]string{}}
	must(s.t, c.Subscribe(topic, consumer.MessageSelector{}, func(_ context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		in.mu.Lock()
		defer in.mu.Unlock()
		for _, m := range messages {
			// A record names the copy that has read it from disk.
			in.servedBy[nameOf(string(m.Body))], _, _ = strings.Cut(s.InDocs(m.StoreHost), ":")
		}
		return consumer.ConsumeSuccess, nil
	}))
	must(s.t, c.Start())
	s.t.Cleanup(func() { _ = c.Shutdown() })
	return in
}

// nameOf is as much of a random body as tells it from others.
func nameOf(body string) string { return body[:min(len(body), 26)] }

// await waits for the messages, and returns the machine that served each.
func (in *inbox) await(bodies []string) (machines []string) {
	in.t.Helper()
	harness.Await(in.t, harness.Patience, func() error {
		in.mu.Lock()
		defer in.mu.Unlock()
		machines = nil
		for _, body := range bodies {
			if machine, ok := in.servedBy[nameOf(body)]; ok {
				machines = append(machines, machine)
			}
		}
		if len(machines) < len(bodies) {
			return fmt.Errorf("%d of %d acknowledged messages have arrived", len(machines), len(bodies))
		}
		return nil
	})
	return machines
}

// wantStored has a new group read the messages, and returns the machines that served them.
func (s site) wantStored(bodies ...[]string) string {
	s.t.Helper()
	in := s.consume(rand.Text())
	defer func() { _ = in.client.Shutdown() }()
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(in.await(slices.Concat(bodies...))))), " ")
}

// wantStoredOn is [site.wantStored] for messages that must come from these machines' own disks.
func (s site) wantStoredOn(machines string, bodies ...[]string) {
	s.t.Helper()
	if got := s.wantStored(bodies...); got != machines {
		s.t.Fatalf("the messages came from %s, not %s", got, machines)
	}
}
