package transport

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/apogee/apogee/internal/buffer"
	"github.com/apogee/apogee/internal/clock"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/wire"
	"github.com/apogee/apogee/internal/wire/wiretest"
)

// The requests of the door under test.
const (
	echo     wire.Code = iota + 1 // answers with the body, at once
	echoSlow                      // the same, from a goroutine
	post                          // answers without blocking
	hold                          // answers once the gate opens
	notify                        // sends the client a request, then answers
	refuse
	fail
	oversized
	unencodable
	abort
	sparse // answers with a few bytes in a large buffer
	large  // answers with 1 MiB
	panics
	panicsLater
	unknown
)

// A fixture is a server and its door. Most tests run it over pipes in a synctest bubble, where
// Wait returns once everything has blocked, and a leaked goroutine fails the test.
type fixture struct {
	*Server
	t     *testing.T
	clock *clock.Fake
	logs  bytes.Buffer // read it only after shutDown

	gate           chan struct{}
	openGate       func()
	served, closed atomic.Int64
	writes         atomic.Int64
}

func setUp(t *testing.T) *fixture { return setUpWith(t, DefaultLimits) }

func (f *fixture) open(c *Conn) Session { return session{f, c} }

func setUpWith(t *testing.T, limits Limits) *fixture {
	f := &fixture{t: t, clock: clock.NewFake(time.Unix(1e9, 0)), gate: make(chan struct{})}
	f.openGate = sync.OnceFunc(func() { close(f.gate) })
	f.Server = NewServer(limits, f.clock, slog.New(slog.NewTextHandler(&f.logs, nil)))
	t.Cleanup(f.shutDown)
	return f
}

func (f *fixture) shutDown() {
	f.openGate()
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	f.Shutdown(ctx)
	sends, huge := f.limits.lanes()
	if len(f.conns) != 0 || f.held.Load() != 0 || !f.sendFrames.TryAcquire(sends) || !f.hugeFrames.TryAcquire(huge) {
		f.t.Fatalf("after Shutdown, %d connections remain or part of a budget is held", len(f.conns))
	}
	f.sendFrames.Release(sends)
	f.hugeFrames.Release(huge)
}

func inBubble(t *testing.T, test func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) { test(t, setUp(t)) })
}

type session struct {
	f    *fixture
	conn *Conn
}

func (s session) Close() { s.f.closed.Add(1) }

func (s session) Serve(request *wire.Command) {
	s.f.served.Add(1)
	c, header, body := s.conn, request.Header, &buffer.Buffer{B: bytes.Clone(request.Body)}
	switch request.Code {
	case echo:
		c.Reply(header, wire.Success).SendBuffer(body)
	case echoSlow:
		c.Go(len(body.B), func() { c.Reply(header, wire.Success).SendBuffer(body) })
	case post:
		c.Reply(header, wire.Success).Post(c.Hold(0))
	case hold:
		held := c.Hold(len(body.B))
		go func() {
			<-s.f.gate
			c.Reply(header, wire.Success).Post(held)
		}()
	case notify:
		c.Notify(wire.NotifyMembersChanged).Post(0)
		c.Reply(header, wire.Success).SendJSON([]string{c.Local().String(), c.Remote().String()})
	case refuse:
		c.Refuse(header, refusal.NoTopic.Errorf("no such topic")).Send()
	case fail:
		c.Refuse(header, errors.New("the disk broke")).Send()
	case oversized:
		c.Reply(header, wire.Success).SendBuffer(&buffer.Buffer{B: make([]byte, wire.MaxFrameBytes)})
	case unencodable:
		c.Reply(header, wire.Success).SendJSON(func() {})
	case abort:
		c.Abort(errors.New("no safe answer"))
	case sparse:
		c.Reply(header, wire.Success).SendWithNext(&buffer.Buffer{B: make([]byte, 10, 64<<10)})
	case large:
		c.Go(0, func() { c.Reply(header, wire.Success).SendBuffer(&buffer.Buffer{B: make([]byte, 1<<20)}) })
	case panics:
		c.Hold(1 << 20)
		panic("planted")
	case panicsLater:
		c.Go(1<<20, func() { panic("planted") })
	default:
		c.Unsupported(header)
	}
}

type countedSocket struct {
	net.Conn
	writes *atomic.Int64
}

func (s countedSocket) Write(b []byte) (int, error) {
	if len(b) == 0 {
		return 0, nil // a pipe would block, which no socket does
	}
	s.writes.Add(1)
	return s.Conn.Write(b)
}

// pipe connects a client with no buffer between it and the server.
func (f *fixture) pipe() *wiretest.Client {
	near, far := net.Pipe()
	f.Adopt(countedSocket{far, &f.writes}, Relay{}, f.open)
	return wiretest.NewClient(f.t, near)
}

func (f *fixture) listen() (address string) {
	listener, err := new(net.ListenConfig).Listen(f.t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		f.t.Fatal(err)
	}
	f.Accept(listener, f.open)
	return listener.Addr().String()
}

// flood writes n requests from another goroutine, and returns their opaques.
func flood(c *wiretest.Client, n int, code wire.Code, body []byte) (opaques []int32) {
	var stream []byte
	for range n {
		frame, opaque := c.Encode(code, nil, body)
		stream, opaques = append(stream, frame...), append(opaques, opaque)
	}
	go func() { _, _ = c.Socket.Write(stream) }()
	return opaques
}

func (f *fixture) wantClosed(want int64) {
	f.t.Helper()
	if synctest.Wait(); f.closed.Load() != want {
		f.t.Fatalf("%d sessions have closed, want %d", f.closed.Load(), want)
	}
}

func TestRefusalsKeepTheConnection(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fixture) {
		c := f.pipe()
		for _, c.Header.Format = range []wire.Format{wire.JSON, wire.Binary} {
			c.Call(unknown, nil, nil).Want(wire.NotSupported, fmt.Sprint("code ", unknown))
			c.Call(refuse, nil, nil).Want(wire.TopicNotExist, "no such topic")
			c.Call(fail, nil, nil).Want(wire.SystemError, "the disk broke")
			c.Call(oversized, nil, nil).Want(wire.SystemError, "ask for less")
			if got := c.Call(unencodable, nil, nil).Want(wire.SystemError).Format; got != c.Header.Format {
				t.Errorf("a request in format %d was answered in %d", c.Header.Format, got)
			}
		}
		if f.shutDown(); !strings.Contains(f.logs.String(), "the disk broke") || strings.Contains(f.logs.String(), "no such topic") {
			t.Errorf("want failures logged and refusals not, got:\n%s", &f.logs)
		}
	})
}

func TestOneWayRequestsAndResponsesGetNoAnswer(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fixture) {
		c := f.pipe()
		codes := []wire.Code{echo, echoSlow, post, fail, oversized, unknown}
		for _, c.Header.Flag = range []int32{wire.FlagOneWay, wire.FlagResponse} {
			for _, code := range codes {
				c.Send(code, nil, nil)
			}
		}
		if synctest.Wait(); f.writes.Load() != 0 || f.served.Load() != int64(len(codes)) {
			t.Errorf("served %d requests with %d writes, want %d with none", f.served.Load(), f.writes.Load(), len(codes))
		}
		f.Shutdown(context.Background()) // returns only if the one-way request ended its hold
	})
}

func TestRepliesCoalesce(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fixture) {
		c := f.pipe()
		opaques := flood(c, 500, post, nil)
		synctest.Wait() // the first write is stuck, and the other replies wait behind it
		for _, opaque := range opaques {
			if c.Await(opaque).OK(); len(c.Unclaimed()) > 0 {
				t.Fatalf("the reply to %d was overtaken", opaque)
			}
		}
		if writes := f.writes.Load(); writes > 2 {
			t.Errorf("500 replies took %d writes, want at most 2", writes)
		}
	})
}

func TestClientThatNeverReadsIsPaused(t *testing.T) {
	for name, tc := range map[string]struct {
		code            wire.Code
		bodyBytes, each int // each is the least that one request holds
	}{
		"answered at once":     {echo, 100 << 10, 100 << 10},
		"answered later":       {echoSlow, 100 << 10, 100 << 10},
		"tiny, posted":         {post, 0, 80},
		"mostly empty buffers": {sparse, 0, 64 << 10},
		"held":                 {hold, 1 << 20, 1 << 20},
		"small, held":          {hold, 1 << 10, 1<<10 + requestOverhead},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, f *fixture) {
				c, limit := f.pipe(), maxHeldBytes/tc.each+1
				opaques := flood(c, limit+10, tc.code, make([]byte, tc.bodyBytes))
				if synctest.Wait(); f.served.Load() > int64(limit) {
					t.Fatalf("took %d requests from a client that reads nothing, want at most %d", f.served.Load(), limit)
				}
				f.pipe().Call(echo, nil, nil).OK()
				f.openGate()
				replies := wire.NewReader(c.Socket, nil)
				answered := map[int32]bool{}
				for range opaques {
					reply, err := replies.Next()
					if err != nil || answered[reply.Opaque] {
						t.Fatalf("after %d replies came a repeat or the error %v", len(answered), err)
					}
					answered[reply.Opaque] = true
				}
				synctest.Wait()
				f.eachConn(func(c *Conn) {
					if held := c.held.Load(); held != 0 {
						t.Errorf("with everything answered, a connection holds %d bytes", held)
					}
				})
			})
		})
	}
}

func TestHeldRequestDelaysNoOther(t *testing.T) {
	inBubble(t, func(_ *testing.T, f *fixture) {
		c := f.pipe()
		held := c.Send(hold, nil, nil)
		c.Call(echo, nil, nil).OK()
		f.openGate()
		c.Await(held).OK()
	})
}

func TestIdleConnectionsExpire(t *testing.T) {
	inBubble(t, func(_ *testing.T, f *fixture) {
		silent, trickling, deaf, busy := f.pipe(), f.pipe(), f.pipe(), f.pipe()
		deaf.Send(echo, nil, nil)
		frame, _ := trickling.Encode(echo, nil, nil)
		for i := range idleTimeout / sweepInterval {
			trickling.Write(frame[i : i+1])
			busy.Call(echo, nil, nil).OK()
			synctest.Wait()
			f.clock.Advance(sweepInterval)
		}
		f.wantClosed(0)
		f.clock.Advance(sweepInterval)
		f.wantClosed(3)
		silent.AwaitClose()
		busy.Call(echo, nil, nil).OK()
	})
}

func TestMalformedFrameClosesOnlyItsConnection(t *testing.T) {
	f := setUp(t)
	address := f.listen()
	good, bad := wiretest.Dial(t, address), wiretest.Dial(t, address)
	good.Call(echo, nil, nil).OK()
	before, opaque := bad.Encode(post, nil, nil)
	after, _ := bad.Encode(post, nil, nil)
	bad.Write(bytes.Join([][]byte{before, []byte("GET / HTTP/1.1\r\n\r\n"), after}, nil))
	bad.Await(opaque).OK()
	bad.AwaitClose()
	good.Call(echo, nil, nil).OK()
	if f.shutDown(); f.served.Load() != 3 || !strings.Contains(f.logs.String(), "malformed frame") {
		t.Errorf("served %d requests, want 3, and logged:\n%s", f.served.Load(), &f.logs)
	}
}

func TestAbortClosesWithoutAnAnswer(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fixture) {
		c := f.pipe()
		c.Send(abort, nil, nil)
		c.AwaitClose()
		if f.shutDown(); len(c.Unclaimed()) > 0 || !strings.Contains(f.logs.String(), "no safe answer") {
			t.Errorf("got %d answers, and logged:\n%s", len(c.Unclaimed()), &f.logs)
		}
	})
}

func TestShutdownAnswersHeldRequests(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fixture) {
		c, idle := f.pipe(), f.pipe()
		held := c.Send(hold, nil, nil)
		var done atomic.Bool
		go func() {
			f.Shutdown(context.Background())
			done.Store(true)
		}()
		idle.AwaitClose()
		f.pipe().AwaitClose()
		if f.wantClosed(2); done.Load() {
			t.Fatal("Shutdown returned with a request unanswered")
		}
		f.openGate()
		c.Await(held).OK()
		c.AwaitClose()
		if f.wantClosed(2); !done.Load() {
			t.Error("Shutdown has not returned")
		}
	})
}

func TestShutdownGivesUpWhenItsContextEnds(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fixture) {
		f.pipe().Send(hold, nil, nil)
		f.pipe().Send(echo, nil, nil) // and never reads
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		start := time.Now()
		if f.Shutdown(ctx); time.Since(start) != time.Minute {
			t.Errorf("Shutdown took %v, want its context's minute", time.Since(start))
		}
		f.wantClosed(2)
	})
}

func TestMixedRepliesOverTCP(t *testing.T) {
	f := setUp(t)
	c := wiretest.Dial(t, f.listen())
	var addresses []string
	c.Call(notify, nil, nil).OK().JSON(&addresses)
	if got, want := fmt.Sprint(addresses), fmt.Sprint([]net.Addr{c.Socket.RemoteAddr(), c.Socket.LocalAddr()}); got != want {
		t.Errorf("the server sees the addresses %s, want %s", got, want)
	}
	if !c.AwaitRequest(wire.NotifyMembersChanged).IsOneWay() {
		t.Error("a notification asks for an answer")
	}

	var stream []byte
	want := map[int32][]byte{}
	for i := range 600 {
		code, body := []wire.Code{echo, echoSlow, post}[i%3], bytes.Repeat([]byte{byte(i)}, 1<<(i%19))
		frame, opaque := c.Encode(code, nil, body)
		if stream, want[opaque] = append(stream, frame...), body; code == post {
			want[opaque] = nil
		}
	}
	go func() { _, _ = c.Socket.Write(stream) }()
	for opaque, body := range want {
		if got := c.Await(opaque).OK().Body; !bytes.Equal(got, body) {
			t.Fatalf("request %d got %d bytes that are not its own %d", opaque, len(got), len(body))
		}
	}
}
