package ownclient

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/apogee/apogee/client"
	"github.com/apogee/apogee/compat/internal/harness"
	"github.com/apogee/apogee/internal/remote"
	"github.com/apogee/apogee/internal/wire"
)

// A scenario is a test with a topic and a group of its own.
type scenario struct {
	*testing.T
	server       *harness.Server // nil for a cluster
	config       client.Config
	topic, group string
}

func newScenario(t *testing.T, nameServers string) *scenario {
	id := rand.Text()[:10]
	config := client.Config{NameServers: nameServers, Logger: slog.New(slog.NewTextHandler(t.Output(), nil))}
	return &scenario{T: t, config: config, topic: "topic-" + id, group: "group-" + id}
}

// on creates the topic, unless queues is 0.
func on(t *testing.T, server *harness.Server, queues int) *scenario {
	s := newScenario(t, server.Namesrv)
	if s.server = server; queues > 0 {
		s.createTopic(queues, server.Broker)
	}
	return s
}

func withTopic(t *testing.T, queues int) *scenario { return on(t, harness.Shared(t), queues) }

func (s *scenario) createTopic(queues int, brokers ...string) {
	s.Helper()
	pool, count := remote.NewPool(new(net.Dialer).DialContext), fmt.Sprint(queues)
	defer pool.Close()
	for _, broker := range brokers {
		_, err := pool.Call(s.ctx(), broker, remote.Request{Code: wire.UpdateTopic, Fields: []string{
			"topic", s.topic, "defaultTopic", "TBW102", "readQueueNums", count, "writeQueueNums", count, "perm", "6", "topicFilterType", "SINGLE_TAG", "order", "false",
		}})
		s.must(err)
	}
	s.awaitQueues(queues * len(brokers))
}

// awaitQueues waits until every name server lists that many.
func (s *scenario) awaitQueues(count int) {
	s.Helper()
	config := s.config
	for config.NameServers = range strings.SplitSeq(s.config.NameServers, ";") {
		s.await(func() error {
			r, err := client.NewReader(s.ctx(), config, client.ReaderOptions{Manual: true, Subscriptions: s.everything()})
			if err != nil {
				return err
			}
			queues, err := r.Queues(s.ctx(), s.topic)
			return errors.Join(err, differ("the number of queues", len(queues), count), r.Close())
		})
	}
}

func (s *scenario) ctx() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), harness.Patience)
	s.Cleanup(cancel)
	return ctx
}

func (s *scenario) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func differ(what string, got, want any) error {
	if got, want := fmt.Sprint(got), fmt.Sprint(want); got != want {
		return fmt.Errorf("%s is %.500s, want %.500s", what, got, want)
	}
	return nil
}

func (s *scenario) want(what string, got, want any) { s.Helper(); s.must(differ(what, got, want)) }

func (s *scenario) wantError(err, kind error) {
	s.Helper()
	if !errors.Is(err, kind) {
		s.Fatalf("got error %v, want %q", err, kind)
	}
}

func (s *scenario) await(check func() error) { s.Helper(); harness.Await(s.T, harness.Patience, check) }

func (s *scenario) everything() []client.Subscription { return []client.Subscription{{Topic: s.topic}} }

func (s *scenario) message(body string) client.Message {
	return client.Message{Topic: s.topic, Body: []byte(body)}
}

// producer is patient unless told otherwise, since the machine may be busy.
func (s *scenario) producer(o client.ProducerOptions) *client.Producer {
	s.Helper()
	o.Timeout = cmp.Or(o.Timeout, harness.Patience)
	p, err := client.NewProducer(s.config, o)
	s.must(err)
	s.Cleanup(func() { _ = p.Close() })
	return p
}

func (s *scenario) send(messages ...client.Message) (receipts []client.Receipt) {
	s.Helper()
	p := s.producer(client.ProducerOptions{})
	for _, m := range messages {
		receipt, err := p.Send(s.ctx(), m)
		s.must(err)
		receipts = append(receipts, receipt)
	}
	s.must(p.Close())
	return receipts
}

func (s *scenario) sendWords(words string) []client.Receipt {
	s.Helper()
	var messages []client.Message
	for word := range strings.FieldsSeq(words) {
		messages = append(messages, s.message(word))
	}
	return s.send(messages...)
}

// consumer reads the scenario's topic in its group, unless told otherwise.
func (s *scenario) consumer(o client.ConsumerOptions, h client.Handler) *client.Consumer {
	s.Helper()
	if o.Group = cmp.Or(o.Group, s.group); o.Subscriptions == nil {
		o.Subscriptions = s.everything()
	}
	c, err := client.NewConsumer(s.ctx(), s.config, o, h)
	s.must(err)
	s.Cleanup(func() { _ = c.Close() })
	return c
}

func (s *scenario) reader(o client.ReaderOptions) *client.Reader {
	s.Helper()
	if o.Subscriptions == nil {
		o.Subscriptions = s.everything()
	}
	r, err := client.NewReader(s.ctx(), s.config, o)
	s.must(err)
	s.Cleanup(func() { _ = r.Close() })
	return r
}

func (s *scenario) next(r *client.Reader, count int) (all []*client.Delivery) {
	s.Helper()
	for ctx := s.ctx(); len(all) < count; {
		d, err := r.Next(ctx)
		if err != nil {
			s.Fatalf("after %d of %d messages: %v", len(all), count, err)
		}
		all = append(all, d)
	}
	return all
}

// stored returns a topic's messages, of which there must be just that many.
func (s *scenario) stored(topic string, count int) []*client.Delivery {
	s.Helper()
	r := s.reader(client.ReaderOptions{Start: client.First(), Subscriptions: []client.Subscription{{Topic: topic}}})
	all := s.next(r, count)
	s.awaitCaughtUp(r)
	s.must(r.Close())
	return all
}

func (s *scenario) awaitCaughtUp(r *client.Reader) {
	s.Helper()
	s.await(func() error {
		done, err := r.CaughtUp(s.ctx())
		return cmp.Or(err, differ("having read everything", done, true))
	})
}

func bodies(all []*client.Delivery) string {
	var words []string
	for _, d := range all {
		words = append(words, string(d.Body))
	}
	return strings.Join(words, " ")
}

// An inbox notes deliveries by their bodies, with the attempt if it is not the first: "a b#2".
type inbox struct {
	mu    sync.Mutex
	words []string
}

func (in *inbox) add(word string) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.words = append(in.words, word)
}

func (in *inbox) handle(_ context.Context, d *client.Delivery) error {
	in.add(strings.TrimSuffix(fmt.Sprintf("%s#%d", d.Body, d.Attempt), "#1"))
	return nil
}

func (in *inbox) all() []string {
	in.mu.Lock()
	defer in.mu.Unlock()
	return slices.Clone(in.words)
}

// awaitWords waits for just these, in any order.
func (s *scenario) awaitWords(in *inbox, words string) {
	s.Helper()
	want := slices.Sorted(strings.FieldsSeq(words))
	s.await(func() error { return differ("what has come", slices.Sorted(slices.Values(in.all())), want) })
}
