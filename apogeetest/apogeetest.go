// Package apogeetest runs a real Apogee broker inside a test, with a clock that the test can move on.
//
//	func TestUnpaidOrdersAreCancelled(t *testing.T) {
//		broker := apogeetest.Start(t)
//		shop := startShop(t, broker.Config())
//		shop.Place("order-1")
//		broker.Advance(30 * time.Minute)
//		...
//	}
//
// It listens on loopback, so any RocketMQ client can use it, in this process or another. Its files
// are in memory.
package apogeetest

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/apogee/apogee/client"
	"github.com/apogee/apogee/internal/clock"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/remote"
	"github.com/apogee/apogee/internal/server"
	"github.com/apogee/apogee/internal/wire"
)

const (
	// patience bounds each wait. Only a failing test waits that long.
	patience     = 30 * time.Second
	poll         = 200 * time.Microsecond
	segmentBytes = 1 << 20
)

// A Broker is a name server and a broker with their default settings. Its methods fail the test if
// they cannot do what they say, so call them from the test's own goroutine.
type Broker struct {
	// NameServer is the address for RocketMQ's classic clients, and GRPC the one for its 5.x SDKs.
	NameServer, GRPC string
	// HTTP is the address of the console and the HTTP API.
	HTTP string

	t      reporter
	clock  clock.Skipping
	config server.Config
	server *server.Server
}

// Start returns a broker that is ready, on free ports. It stops when the test ends, after whatever
// is registered with t.Cleanup later. Its warnings go to the test's log.
func Start(t testing.TB) *Broker {
	t.Helper()
	b := start(t, t.Output())
	t.Cleanup(b.Close)
	return b
}

// MustStart is Start for an example or a TestMain. Close the broker after use. It panics where it
// would fail a test, and its warnings go to standard error.
func MustStart() *Broker { return start(panicker{}, os.Stderr) }

type reporter interface {
	Helper()
	Fatalf(format string, args ...any)
}

type panicker struct{}

func (panicker) Helper()                           {}
func (panicker) Fatalf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }

func start(t reporter, log io.Writer) *Broker {
	t.Helper()
	b := &Broker{t: t, config: server.DefaultConfig()}
	c := &b.config
	c.NamesrvPort, c.BrokerPort, c.GRPCPort, c.HTTPPort = 0, 0, 0, 0
	c.FS, c.DataDir, c.SegmentBytes = vfs.NewMem(), "data", segmentBytes
	// Clients know nothing of a skip, so they must not seem to have been silent through it.
	c.Clock, c.ClientClock = &b.clock, clock.Real
	c.Log = slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelWarn}))
	b.start()
	b.NameServer, b.GRPC, b.HTTP = b.server.Namesrv, b.server.GRPC, b.server.HTTP
	port := func(address string) int { return int(netip.MustParseAddrPort(address).Port()) }
	c.NamesrvPort, c.BrokerPort, c.GRPCPort, c.HTTPPort = port(b.NameServer), port(b.server.Broker), port(b.GRPC), port(b.HTTP)
	return b
}

func (b *Broker) start() {
	b.t.Helper()
	var err error
	if b.server, err = server.Start(b.config); err != nil {
		b.t.Fatalf("apogeetest: cannot start: %v", err)
	}
}

// Close stops the broker.
func (b *Broker) Close() {
	if running := b.server; running != nil {
		b.server = nil
		if err := running.Close(); err != nil {
			b.t.Fatalf("apogeetest: the broker failed: %v", err)
		}
	}
}

// Restart stops the broker and starts it again, with the same addresses, data and time.
func (b *Broker) Restart() {
	b.t.Helper()
	b.Close()
	b.start()
}

// Config returns what the package client needs to reach the broker, and to log to the test.
func (b *Broker) Config() client.Config {
	return client.Config{NameServers: b.NameServer, Logger: b.config.Log}
}

// CreateTopic creates a topic, or changes its number of queues. Without it, a topic gets 4 when
// it is first used.
func (b *Broker) CreateTopic(name string, queues int) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	pool, count := remote.NewPool(new(net.Dialer).DialContext), strconv.Itoa(queues)
	defer pool.Close()
	fields := []string{"topic", name, "readQueueNums", count, "writeQueueNums", count, "perm", strconv.Itoa(int(message.PermRead | message.PermWrite))}
	if _, err := pool.Call(ctx, b.server.Broker, remote.Request{Code: wire.UpdateTopic, Fields: fields}); err != nil {
		b.t.Fatalf("apogeetest: cannot create %s: %v", name, err)
	}
}

// Now returns the broker's time, which runs like the real one from wherever it has been moved to.
// Count a message's DeliverAt from it.
func (b *Broker) Now() time.Time { return b.clock.Now() }

// Advance moves the broker's time on, and returns once the delayed messages and retries that have
// fallen due can be consumed. Leases, transaction checks and retention go by that time too.
// Connections, memberships and queue locks do not.
func (b *Broker) Advance(d time.Duration) {
	b.t.Helper()
	if d < 0 {
		b.t.Fatalf("apogeetest: time cannot be advanced by %s", d)
	}
	b.clock.Skip(d)
	now := b.Now().UnixMilli()
	b.awaitTimers("the messages that are due have not been delivered", func(next int64) bool { return next > now })
}

// AdvanceToNextTimer waits until there is a delayed message or a retry, advances to the first that
// there is, and returns how far that was. Call it once for each step of a retry ladder.
func (b *Broker) AdvanceToNextTimer() time.Duration {
	b.t.Helper()
	next := b.awaitTimers("no delayed message or retry is pending", func(next int64) bool { return next != clock.Never })
	d := max(time.UnixMilli(next).Sub(b.Now()), 0)
	b.Advance(d)
	return d
}

func (b *Broker) awaitTimers(otherwise string, done func(next int64) bool) int64 {
	b.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(poll) {
		if next, err := b.server.NextTimer(); err != nil {
			b.t.Fatalf("apogeetest: %v", err)
		} else if done(next) {
			return next
		} else if time.Now().After(deadline) {
			b.t.Fatalf("apogeetest: after %s, %s", patience, otherwise)
		}
	}
}
