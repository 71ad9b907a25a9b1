package transport

import (
	"bytes"
	"encoding/binary"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/apogee/apogee/internal/wire"
	"github.com/apogee/apogee/internal/wire/wiretest"
)

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(wiretest.Patience); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (f *fixture) wantLogged(phrase string) {
	f.t.Helper()
	if f.shutDown(); !strings.Contains(f.logs.String(), phrase) {
		f.t.Errorf("the log lacks %q:\n%s", phrase, &f.logs)
	}
}

// claim sends enough of a frame of this size to be given memory for it all.
func claim(c *wiretest.Client, size int) {
	start := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, uint32(size-4)), 2)
	go func() { _, _ = c.Socket.Write(append(start, make([]byte, 64<<10)...)) }()
}

func TestHugeClaimsDelayNoSend(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fixture) {
		for range 8 {
			claim(f.pipe(), wire.MaxFrameBytes)
		}
		synctest.Wait()
		start := time.Now()
		if f.pipe().Call(post, nil, make([]byte, 4<<20)).OK(); time.Since(start) > 0 {
			t.Errorf("a send waited %v", time.Since(start))
		}
	})
}

func TestOnlyThoseWhoStallWhileOthersWaitLoseTheirFrames(t *testing.T) {
	const size = 4 << 20
	synctest.Test(t, func(t *testing.T) {
		f := setUpWith(t, Limits{Connections: 10, FrameBytes: 4 * size, HeldBytes: 1 << 30})
		steady, trickling, deaf := f.pipe(), f.pipe(), f.pipe()
		frame, opaque := steady.Encode(post, nil, make([]byte, size-100))
		steady.Write(frame[:minFrameProgress])
		claim(trickling, size)
		deaf.Send(echo, nil, make([]byte, size-100))
		time.Sleep(time.Minute)
		f.wantClosed(0)

		waiting := []*wiretest.Client{f.pipe(), f.pipe()}
		for _, c := range waiting {
			flood(c, 1, echo, make([]byte, size-100))
		}
		if f.wantClosed(0); f.served.Load() != 1 {
			t.Fatal("a large frame was read beyond the budget")
		}
		for i := 1; i <= 3; i++ {
			steady.Write(frame[i*minFrameProgress:][:minFrameProgress])
			_, _ = trickling.Socket.Write(make([]byte, 1000))
			time.Sleep(stallTimeout / 2)
		}
		f.wantClosed(2)
		for _, c := range waiting {
			c.Await(1).OK()
		}
		steady.Write(frame[4*minFrameProgress:])
		steady.Await(opaque).OK()
	})
}

func TestStalledFramesGiveWayOverTCP(t *testing.T) {
	f := setUpWith(t, Limits{Connections: 100, HeldBytes: 1 << 30})
	address := f.listen()
	for range 3 {
		claim(wiretest.Dial(t, address), 4<<20)
	}
	eventually(t, "the budget is gone", func() bool { return f.sendFrames.wanted() || f.closed.Load() > 0 })
	wiretest.Dial(t, address).Call(post, nil, make([]byte, 4<<20)).OK()
	f.wantLogged("stalled with a large frame")
}

func TestClientsThatNeverReadAreBoundedTogether(t *testing.T) {
	const limit = 8 << 20
	synctest.Test(t, func(t *testing.T) {
		f := setUpWith(t, Limits{Connections: 100, FrameBytes: 1 << 30, HeldBytes: limit})
		reading, sending := f.pipe(), f.pipe()
		held := sending.Send(hold, nil, make([]byte, 2<<20)) // it waits for us, not we for it
		for range 50 {
			flood(f.pipe(), 2, echo, make([]byte, 1<<20))
			if synctest.Wait(); f.held.Load() > 2*limit {
				t.Fatalf("%d bytes are held, with a limit of %d", f.held.Load(), limit)
			}
			reading.Call(echo, nil, nil).OK()
		}
		if time.Sleep(2 * stallTimeout); f.held.Load() > limit || f.held.Load() < limit-2<<20 {
			t.Errorf("%d bytes are held, want just within %d", f.held.Load(), limit)
		}
		reading.Call(large, nil, nil).OK()
		f.openGate()
		sending.Await(held).OK()
	})
}

func TestBurstOfWorkClosesNoClientThatReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := setUpWith(t, Limits{Connections: 10, HeldBytes: 1 << 20})
		reading := f.pipe()
		opaque := reading.Send(echo, nil, make([]byte, 60<<10))
		synctest.Wait()
		f.pipe().Send(hold, nil, make([]byte, 4<<20))
		time.Sleep(stallTimeout / 2)
		reading.Await(opaque).OK()
		f.wantClosed(0)
	})
}

func TestClientsThatNeverReadOverTCP(t *testing.T) {
	const limit, clients = 8 << 20, 8
	f := setUpWith(t, Limits{Connections: 100, HeldBytes: limit})
	address := f.listen()
	for range clients {
		flood(wiretest.Dial(t, address), 20, large, nil)
	}
	eventually(t, "enough are closed", func() bool { return f.closed.Load() > 0 && f.held.Load() <= limit })
	wiretest.Dial(t, address).Call(echo, nil, nil).OK()
	f.wantLogged("behind with reading")
}

func TestFloodingReaderYields(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	f := setUp(t)
	c := wiretest.Dial(t, f.listen())
	c.Header.Flag, c.Header.Format = wire.FlagOneWay, wire.Binary
	frame, _ := c.Encode(post, nil, nil)
	const requests = 100_000
	go func() { _, _ = c.Socket.Write(bytes.Repeat(frame, requests)) }()
	var turns []int64 // requests served each time that this goroutine stood ready
	for deadline := time.Now().Add(wiretest.Patience); f.served.Load() < requests && time.Now().Before(deadline); {
		before := f.served.Load()
		if runtime.Gosched(); f.served.Load() > before {
			turns = append(turns, f.served.Load()-before)
		}
	}
	if slices.Sort(turns); len(turns) == 0 || turns[len(turns)/2] > 2*requestsPerTurn {
		t.Errorf("the reader's turns were of %v requests, want about %d", turns, requestsPerTurn)
	}
}

func TestConnectionsBeyondTheLimitAreToldWhy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := setUpWith(t, Limits{Connections: 1, HeldBytes: 1 << 30})
		first, second := f.pipe(), f.pipe()
		second.Call(echo, nil, nil).Want(wire.CodeOf(f.errCrowded()), "limit of 1 connections", "ulimit -n")
		second.AwaitClose()
		synctest.Wait()
		for range 2 * maxTurnedAway {
			f.pipe()
		}
		count := func() (n int) {
			synctest.Wait()
			f.eachConn(func(*Conn) { n++ })
			return n
		}
		if n := count(); n != 1+maxTurnedAway {
			t.Errorf("%d connections are open, want %d", n, 1+maxTurnedAway)
		}
		first.Call(echo, nil, nil).OK()
		_ = first.Socket.Close()
		if time.Sleep(turnAwayTimeout); count() != 0 {
			t.Errorf("%d silent connections remain", count())
		}
		f.pipe().Call(echo, nil, nil).OK()
		f.wantLogged("refusing connections")
	})
}

func TestPanicClosesOnlyItsConnection(t *testing.T) {
	for _, code := range []wire.Code{panics, panicsLater} {
		f := setUp(t)
		address := f.listen()
		good, bad := wiretest.Dial(t, address), wiretest.Dial(t, address)
		bad.Send(code, nil, make([]byte, 1<<20))
		bad.AwaitClose()
		eventually(t, "its session closes", func() bool { return f.closed.Load() == 1 })
		if good.Call(echo, nil, nil).OK(); f.held.Load() != 0 {
			t.Errorf("%d bytes are still held", f.held.Load())
		}
		f.wantLogged("panic: planted")
	}
}
