package datadir_test

import (
	"bytes"
	"encoding/json"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/apogee/apogee/internal/cli"
	"github.com/apogee/apogee/internal/clock"
	"github.com/apogee/apogee/internal/datadir"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/server"
	"github.com/apogee/apogee/internal/wire"
	"github.com/apogee/apogee/internal/wire/wiretest"
)

type fields = wiretest.Fields

// A broker is a real server on a fake clock, with one client.
type broker struct {
	*wiretest.Client
	t      *testing.T
	server *server.Server
	clock  *clock.Fake
}

func config(dir string) server.Config {
	c := server.DefaultConfig()
	c.NamesrvPort, c.BrokerPort, c.GRPCPort, c.HTTPPort = 0, 0, 0, 0
	c.DataDir, c.SegmentBytes, c.Log = dir, 8<<10, slog.New(slog.DiscardHandler)
	return c
}

func serve(t *testing.T, dir string, now time.Time) *broker {
	t.Helper()
	b, c := &broker{t: t, clock: clock.NewFake(now)}, config(dir)
	c.Clock = b.clock
	var err error
	b.server, err = server.Start(c)
	must(t, err)
	b.Client = wiretest.Dial(t, b.server.Broker)
	t.Cleanup(b.stop)
	return b
}

func (b *broker) stop() {
	if b.server != nil {
		_ = b.Socket.Close()
		must(b.t, b.server.Close())
		b.server = nil
	}
}

// advance moves the clock, and connects again in case that has made the connection look idle.
func (b *broker) advance(d time.Duration) {
	_ = b.Socket.Close()
	b.clock.Advance(d)
	b.Client = wiretest.Dial(b.t, b.server.Broker)
}

func (b *broker) putTopic(name string, queues int, retention string) {
	b.Call(wire.UpdateTopic, fields{"topic": name, "readQueueNums": queues, "writeQueueNums": queues, "perm": 6, "attributes": "+reserve.time=" + retention}, nil).OK()
}

func sendFields(topic string, queue int, pairs ...string) fields {
	var p message.Properties
	for i := 0; i < len(pairs); i += 2 {
		p = p.Append(pairs[i], pairs[i+1])
	}
	return fields{"a": "producers", "b": topic, "c": message.TemplateTopic, "d": 4, "e": queue, "f": 0, "g": 1_700_000_000_000, "h": 0, "i": string(p)}
}

func (b *broker) send(topic string, queue int, body string, pairs ...string) (queueOffset, logOffset int64) {
	b.t.Helper()
	reply := b.Call(wire.SendMessageV2, sendFields(topic, queue, pairs...), body).OK()
	id := reply.Fields["msgId"]
	logOffset, err := strconv.ParseInt(id[len(id)-16:], 16, 64)
	must(b.t, err)
	return reply.Int("queueOffset"), logOffset
}

func (b *broker) ask(code wire.Code, group, topic string, queue int) int64 {
	b.t.Helper()
	return b.Call(code, fields{"consumerGroup": group, "topic": topic, "queueId": queue}, nil).OK().Int("offset")
}

// read returns every message of a queue, or none if its topic does not exist.
func (b *broker) read(topic string, queue int) (all []wire.Record) {
	b.t.Helper()
	for offset, end := b.ask(wire.GetMinOffset, "", topic, queue), b.ask(wire.GetMaxOffset, "", topic, queue); offset < end; {
		reply := b.Call(wire.PullMessage, fields{
			"consumerGroup": "TOOLS_CONSUMER", "topic": topic, "queueId": queue, "queueOffset": offset, "maxMsgNums": 32,
			"sysFlag": wire.PullHasExpression, "subscription": "*", "commitOffset": -1,
		}, nil)
		if reply.Code != wire.PullRetryImmediately && reply.Code != wire.PullNotFound {
			all = append(all, b.records(reply.OK())...)
		}
		if reply.Int("nextBeginOffset") <= offset {
			b.t.Fatalf("reading %s/%d is stuck at %d of %d", topic, queue, offset, end)
		}
		offset = reply.Int("nextBeginOffset")
	}
	return all
}

func (b *broker) records(reply *wiretest.Reply) (all []wire.Record) {
	for body := reply.Body; len(body) > 0; {
		var r wire.Record
		var err error
		body, err = r.Decode(body)
		must(b.t, err)
		all = append(all, r)
	}
	return all
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func want[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is %v, want %v", what, got, want)
	}
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(wiretest.Patience); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// apogee runs a command, which must end with a status and print each phrase.
func apogee(t *testing.T, status int, args []string, phrases ...string) {
	t.Helper()
	var out bytes.Buffer
	if got := cli.Run(t.Context(), args, &out, &out); got != status {
		t.Fatalf("%v: status %d, want %d: %s", args, got, status, &out)
	}
	for _, phrase := range phrases {
		if !strings.Contains(out.String(), phrase) {
			t.Fatalf("%v does not say %q: %s", args, phrase, &out)
		}
	}
}

func check(t *testing.T, dir string, flags ...string) (r datadir.Report) {
	t.Helper()
	var out, errs bytes.Buffer
	status := cli.Run(t.Context(), append([]string{"check", "--json", "--data-dir", dir}, flags...), &out, &errs)
	if err := json.Unmarshal(out.Bytes(), &r); err != nil {
		t.Fatalf("no report: %s", &errs)
	}
	want(t, "whether check failed", status != 0, len(r.Damage) > 0 && !r.Repaired)
	return r
}

// contents returns every file under dir, but for its lock.
func contents(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	must(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, e fs.DirEntry, err error) error {
		if err == nil && !e.IsDir() && name != "lock" {
			var b []byte
			b, err = os.ReadFile(filepath.Join(dir, name))
			files[name] = string(b)
		}
		return err
	}))
	return files
}

func wantUnchanged(t *testing.T, dir string, before map[string]string) {
	t.Helper()
	want(t, "whether the directory is as it was", maps.Equal(contents(t, dir), before), true)
}

func glob(dir, pattern string) []string {
	names, _ := fs.Glob(os.DirFS(dir), pattern) // the patterns are valid
	return names
}
