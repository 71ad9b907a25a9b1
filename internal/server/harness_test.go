package server_test

import (
	"bytes"
	"io"
	"log/slog"
	"maps"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/apogee/apogee/internal/clock"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/server"
	"github.com/apogee/apogee/internal/wire"
	"github.com/apogee/apogee/internal/wire/wiretest"
)

type fields = wiretest.Fields

// A broker is a whole server on real sockets, a fake clock and a disk whose power can be cut.
type broker struct {
	*server.Server
	t       *testing.T
	config  server.Config
	disk    *vfs.MemFS
	clock   *clock.Fake
	clients []*client
}

func testConfig(t *testing.T) server.Config {
	c := server.DefaultConfig()
	c.NamesrvPort, c.BrokerPort, c.GRPCPort, c.HTTPPort = 0, 0, 0, 0
	c.DataDir, c.FS, c.SegmentBytes = "data", vfs.NewCrashableMem(), 64<<10
	c.Log = slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	return c
}

func start(t *testing.T, options ...func(*server.Config)) *broker {
	t.Parallel()
	return startAlone(t, options...)
}

func startAlone(t *testing.T, options ...func(*server.Config)) *broker {
	b := &broker{t: t, config: testConfig(t), clock: clock.NewFake(time.Date(2027, 3, 1, 12, 0, 0, 0, time.UTC))}
	b.disk, b.config.Clock = b.config.FS.(*vfs.MemFS), b.clock
	for _, option := range options {
		option(&b.config)
	}
	b.open()
	t.Cleanup(b.stop)
	return b
}

func (b *broker) open() {
	b.t.Helper()
	var err error
	if b.Server, err = server.Start(b.config); err != nil {
		b.t.Fatal(err)
	}
}

// stop has each client hang up when the server does, which would otherwise wait a moment for that.
func (b *broker) stop() {
	for _, c := range b.clients {
		go func() {
			_, _ = io.Copy(io.Discard, c.Socket)
			_ = c.Socket.Close()
		}()
	}
	b.clients = nil
	b.shutDown()
}

func (b *broker) shutDown() {
	if b.Server != nil {
		if err := b.Close(); err != nil {
			b.t.Error(err)
		}
		b.Server = nil
	}
}

// cutPower restarts the server on what had been synced.
func (b *broker) cutPower() {
	b.t.Helper()
	b.disk = b.disk.CrashClone(vfs.CrashCloneCfg{})
	b.stop()
	b.config.FS = b.disk
	b.open()
}

func (b *broker) now() int64 { return b.clock.Now().UnixMilli() }

func (b *broker) route(topic string) *wiretest.Reply {
	b.t.Helper()
	names := wiretest.Dial(b.t, b.Namesrv)
	defer func() { _ = names.Socket.Close() }()
	return names.Call(wire.GetRoute, fields{"topic": topic}, nil)
}

// A client speaks to the broker as the Java client does.
type client struct {
	*wiretest.Client
	t *testing.T
}

func (b *broker) dial() *client {
	b.clients = append(b.clients, &client{wiretest.Dial(b.t, b.Broker), b.t})
	return b.clients[len(b.clients)-1]
}

func with(base, changes fields) fields {
	maps.Copy(base, changes)
	return base
}

func properties(pairs ...string) (p message.Properties) {
	for i := 0; i < len(pairs); i += 2 {
		p = p.Append(pairs[i], pairs[i+1])
	}
	return p
}

func sendFields(topic string, queue int, pairs ...string) fields {
	return fields{
		"a": "producers", "b": topic, "c": message.TemplateTopic, "d": 4, "e": queue,
		"f": 0, "g": 1_700_000_000_000, "h": 0, "i": string(properties(pairs...)),
	}
}

func (c *client) send(topic string, queue int, body string, pairs ...string) *wiretest.Reply {
	c.t.Helper()
	return c.Call(wire.SendMessageV2, sendFields(topic, queue, pairs...), body)
}

func (c *client) createTopic(name string, queues int) {
	c.t.Helper()
	c.Call(wire.UpdateTopic, topicFields(name, queues), nil).OK()
}

func topicFields(name string, queues int) fields {
	return fields{"topic": name, "readQueueNums": queues, "writeQueueNums": queues, "perm": 6}
}

func pullFields(group, topic string, queue int, offset int64) fields {
	return fields{
		"consumerGroup": group, "topic": topic, "queueId": queue, "queueOffset": offset, "maxMsgNums": 32,
		"sysFlag": wire.PullHasExpression, "subscription": "*", "suspendTimeoutMillis": 15000, "commitOffset": -1,
	}
}

func (c *client) pull(topic string, queue int, offset int64, changes fields) *wiretest.Reply {
	c.t.Helper()
	return c.Call(wire.PullMessage, with(pullFields("readers", topic, queue, offset), changes), nil)
}

// readAll returns every message of a queue.
func (c *client) readAll(topic string, queue int) (all []wire.Record) {
	c.t.Helper()
	for offset := int64(0); ; {
		reply := c.pull(topic, queue, offset, nil)
		if reply.Code == wire.PullNotFound {
			return all
		}
		all, offset = append(all, recordsOf(c.t, reply.OK())...), reply.Int("nextBeginOffset")
	}
}

func recordsOf(t *testing.T, reply *wiretest.Reply) (records []wire.Record) {
	t.Helper()
	for body := reply.Body; len(body) > 0; {
		var r wire.Record
		var err error
		if body, err = r.Decode(body); err != nil {
			t.Fatal(err)
		}
		records = append(records, r)
	}
	return records
}

// wantBodies checks the bodies, joined by spaces.
func wantBodies(t *testing.T, records []wire.Record, want string) {
	t.Helper()
	var bodies [][]byte
	for _, r := range records {
		bodies = append(bodies, r.Body)
	}
	if got := bytes.Join(bodies, []byte(" ")); string(got) != want {
		t.Fatalf("got bodies %.300q, want %.300q", got, want)
	}
}

func want[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is %v, want %v", what, got, want)
	}
}

func queueFields(group, topic string, queue int) fields {
	return fields{"consumerGroup": group, "topic": topic, "queueId": queue}
}

func (c *client) commit(group, topic string, queue int, offset int64) {
	c.t.Helper()
	c.Call(wire.UpdateConsumerOffset, with(queueFields(group, topic, queue), fields{"commitOffset": offset}), nil).OK()
}

const noOffset = -1

func (c *client) offset(group, topic string, queue int) int64 {
	c.t.Helper()
	reply := c.Call(wire.QueryConsumerOffset, queueFields(group, topic, queue), nil)
	if reply.Code == wire.QueryNotFound {
		return noOffset
	}
	return reply.OK().Int("offset")
}

func (c *client) end(topic string, queue int) int64 {
	c.t.Helper()
	return c.Call(wire.GetMaxOffset, queueFields("", topic, queue), nil).OK().Int("offset")
}

func pushConsumer(group, topic, expression string) wire.ConsumerData {
	return wire.ConsumerData{
		Group: group, Style: "CONSUME_PASSIVELY", Model: wire.Clustering, From: "CONSUME_FROM_LAST_OFFSET",
		Subscriptions: []wire.Subscription{{Topic: topic, Expression: expression, Language: "TAG", Version: 1}},
	}
}

func (c *client) heartbeat(id string, consumers ...wire.ConsumerData) {
	c.t.Helper()
	body := wire.HeartbeatBody{ClientID: id, Consumers: consumers, Producers: []wire.ProducerData{{Group: "producers"}}}
	c.Call(wire.Heartbeat, nil, body).OK()
}

func (c *client) members(group string) []string {
	c.t.Helper()
	var list wire.ConsumerList
	if reply := c.Call(wire.GetConsumerList, fields{"consumerGroup": group}, nil); reply.Code != wire.SystemError {
		reply.OK().JSON(&list)
	}
	return list.IDs
}

// settle returns once the broker has taken every earlier request of this connection.
func (c *client) settle() { c.end("any", 0) }

// await returns the messages of a queue from an offset on, as soon as there is one.
func (c *client) await(topic string, queue int, offset int64) []wire.Record {
	c.t.Helper()
	return recordsOf(c.t, c.pull(topic, queue, offset, fields{"sysFlag": mayWait}).OK())
}

// skip restarts the server after a long time, in which no connection would have stayed open.
func (b *broker) skip(d time.Duration) *client {
	b.t.Helper()
	b.stop()
	b.clock.Advance(d)
	b.open()
	return b.dial()
}

// eventually polls for what happens in the background and has no signal.
func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(wiretest.Patience); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (c *client) byKey(topic, key string) []wire.Record {
	c.t.Helper()
	reply := c.Call(wire.QueryMessage, fields{"topic": topic, "key": key, "maxNum": 64, "beginTimestamp": 0, "endTimestamp": int64(1) << 62}, nil)
	if reply.Code != wire.QueryNotFound {
		reply.OK()
	}
	return recordsOf(c.t, reply)
}

// hangUp closes the connection, and returns once the broker has noticed.
func (c *client) hangUp(b *broker) {
	c.t.Helper()
	c.heartbeat("leaving", wire.ConsumerData{Group: "witness"})
	_ = c.Socket.Close()
	watcher := b.dial()
	eventually(c.t, "the broker notices", func() bool { return len(watcher.members("witness")) == 0 })
}
