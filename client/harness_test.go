package client_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/apogee/apogee/client"
	"github.com/apogee/apogee/internal/remote"
	"github.com/apogee/apogee/internal/server"
	"github.com/apogee/apogee/internal/sim/memnet"
	"github.com/apogee/apogee/internal/wire"
)

var ctx = context.Background()

// A world is a real broker on a network in memory, in a bubble whose time passes as fast as it
// can. A goroutine that is left over fails the test.
type world struct {
	*testing.T
	network  *memnet.Network
	settings server.Config
	disk     *vfs.MemFS
	process  *memnet.Process
	server   *server.Server
	hosts    byte
	log      lockedText
}

type lockedText struct {
	mu sync.Mutex
	strings.Builder
}

func (l *lockedText) Write(b []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.Builder.Write(b)
}

var brokerIP = netip.MustParseAddr("10.0.0.1")

func inWorld(t *testing.T, story func(w *world), options ...func(*server.Config)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, network: memnet.New(), settings: server.DefaultConfig(), disk: vfs.NewCrashableMem()}
		c := &w.settings
		c.Host, c.Insecure, c.DataDir, c.SegmentBytes, c.Log = brokerIP.String(), true, "data", 1<<20, slog.New(slog.DiscardHandler)
		for _, option := range options {
			option(c)
		}
		w.start()
		t.Cleanup(func() {
			if w.kill(); t.Failed() {
				t.Log(w.log.String())
			}
			time.Sleep(time.Minute) // for the broker's timers
		})
		story(w)
	})
}

func (w *world) start() {
	w.process = w.network.Process(brokerIP)
	w.settings.FS, w.settings.Listen, w.settings.Dial = w.disk, w.process.Listen, w.process.Dial
	var err error
	w.server, err = server.Start(w.settings)
	w.must(err)
}

// kill cuts the broker's power.
func (w *world) kill() {
	if w.server != nil {
		w.process.Kill()
		w.disk = w.disk.CrashClone(vfs.CrashCloneCfg{})
		go w.server.Halt() //nolint:errcheck // it is dead, so its outcome means nothing
		w.server = nil
	}
}

// host returns the config of a client on a machine of its own, which knows the broker as "mq".
func (w *world) host() (client.Config, netip.Addr) {
	w.hosts++
	ip := netip.AddrFrom4([4]byte{10, 0, 1, w.hosts})
	process := w.network.Process(ip)
	return client.Config{
		NameServers: "mq", Logger: slog.New(slog.NewTextHandler(&w.log, nil)),
		Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
			return process.Dial(ctx, network, strings.Replace(address, "mq:", "10.0.0.1:", 1))
		},
	}, ip
}

func (w *world) config() client.Config {
	config, _ := w.host()
	return config
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) want(what string, got, want any) {
	w.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		w.Fatalf("%s is %.500s, want %.500s", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

func (w *world) wantError(err, kind error, saying string) {
	w.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), saying) {
		w.Fatalf("got error %v, want %q that says %q", err, kind, saying)
	}
}

func (w *world) logged(text string) bool {
	w.log.mu.Lock()
	defer w.log.mu.Unlock()
	return strings.Contains(w.log.String(), text)
}

func (w *world) admin(code wire.Code, fields ...string) *wire.Command {
	w.Helper()
	pool := remote.NewPool(w.config().Dial)
	defer pool.Close()
	reply, err := pool.Call(ctx, "mq:10911", remote.Request{Code: code, Fields: fields})
	w.must(err)
	return reply
}

func (w *world) createTopic(name string, queues int, more ...string) {
	w.Helper()
	w.admin(wire.UpdateTopic, append([]string{"topic", name, "readQueueNums", fmt.Sprint(queues), "writeQueueNums", fmt.Sprint(queues), "perm", "6"}, more...)...)
}

// committed returns the offset of the group "billing" in a queue of "orders".
func (w *world) committed(queue int) string {
	w.Helper()
	return string(w.admin(wire.QueryConsumerOffset, "consumerGroup", "billing", "topic", "orders", "queueId", fmt.Sprint(queue)).Field("offset"))
}

func (w *world) producerOn(config client.Config, options client.ProducerOptions) *client.Producer {
	w.Helper()
	p, err := client.NewProducer(config, options)
	w.must(err)
	w.Cleanup(func() { _ = p.Close() })
	return p
}

func (w *world) producer() *client.Producer {
	return w.producerOn(w.config(), client.ProducerOptions{})
}

func order(body string) client.Message { return client.Message{Topic: "orders", Body: []byte(body)} }

// send sends one message for each word.
func (w *world) send(p *client.Producer, words string) {
	w.Helper()
	for body := range strings.FieldsSeq(words) {
		_, err := p.Send(ctx, order(body))
		w.must(err)
	}
}

var orders = []client.Subscription{{Topic: "orders"}}

// consumerOn reads "orders" as "billing", unless told otherwise.
func (w *world) consumerOn(config client.Config, o client.ConsumerOptions, h client.Handler) *client.Consumer {
	w.Helper()
	if o.Subscriptions == nil {
		o.Subscriptions = orders
	}
	if o.Group == "" {
		o.Group = "billing"
	}
	c, err := client.NewConsumer(ctx, config, o, h)
	w.must(err)
	w.Cleanup(func() { _ = c.Close() })
	return c
}

func (w *world) consumer(o client.ConsumerOptions, h client.Handler) *client.Consumer {
	w.Helper()
	return w.consumerOn(w.config(), o, h)
}

func (w *world) reader(o client.ReaderOptions) *client.Reader {
	w.Helper()
	if o.Subscriptions == nil {
		o.Subscriptions = orders
	}
	r, err := client.NewReader(ctx, w.config(), o)
	w.must(err)
	w.Cleanup(func() { _ = r.Close() })
	return r
}

// read returns what comes until nothing has for a second.
func read(r *client.Reader) (all []*client.Delivery) {
	for {
		brief, cancel := context.WithTimeout(ctx, time.Second)
		d, _ := r.Next(brief)
		if cancel(); d == nil {
			return all
		}
		all = append(all, d)
	}
}

func bodies(all []*client.Delivery) string {
	var words []string
	for _, d := range all {
		words = append(words, string(d.Body))
	}
	return strings.Join(words, " ")
}

func (w *world) stored(topic string) []*client.Delivery {
	w.Helper()
	r := w.reader(client.ReaderOptions{Start: client.First(), Subscriptions: []client.Subscription{{Topic: topic}}})
	defer func() { w.must(r.Close()) }()
	return read(r)
}

// An inbox notes deliveries by their bodies, with the attempt if it is not the first: "a b#2".
type inbox struct {
	mu    sync.Mutex
	words []string
}

func (in *inbox) handle(_ context.Context, d *client.Delivery) error {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.words = append(in.words, strings.TrimSuffix(fmt.Sprintf("%s#%d", d.Body, d.Attempt), "#1"))
	return nil
}

// after waits, and returns what has come since it was last called.
func (in *inbox) after(d time.Duration) []string {
	time.Sleep(d)
	in.mu.Lock()
	defer in.mu.Unlock()
	words := in.words
	in.words = nil
	return words
}

func sorted(words []string) []string { return slices.Sorted(slices.Values(words)) }

func took(f func()) time.Duration {
	began := time.Now()
	f()
	return time.Since(began).Round(100 * time.Millisecond)
}
