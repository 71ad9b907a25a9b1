package relay

import (
	"cmp"
	"context"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/apogee/apogee/internal/buffer"
	"github.com/apogee/apogee/internal/transport"
	"github.com/apogee/apogee/internal/wire"
)

const (
	redialPause = 25 * time.Millisecond
	// A leader that hands over answers what it has taken, and closes. This is the wait for that.
	lastRepliesTimeout = 250 * time.Millisecond
	// maxAttempts stops a request that ends every tunnel from being sent for ever.
	maxAttempts = 4
	// Pulls wait for long, so up to this many do not count towards their connection's bound.
	maxFreePulls = 32 << 10
	writeBytes   = 256 << 10
)

// A backlog is the requests that a leader has yet to answer. They are kept, so that each new
// leader gets them again, in order. It takes a repeated send for what it is.
type backlog struct {
	waiting map[int32]*passed // by their opaque in the tunnel
	count   int64
	pumping bool

	socket    net.Conn  // of the tunnel, while it is open
	unsent    []*passed // in it
	wake      chan struct{}
	downSince time.Time // when a tunnel was last open, or first wanted
}

// A passed request is one of a backlog.
type passed struct {
	*wire.Command
	number   int64
	hold     transport.Hold
	attempts int
}

func (p *passed) isPull() bool { return p.Code == wire.PullMessage || p.Code == wire.LitePullMessage }

// Unless they say otherwise, the methods below need f.mu.

func (f *front) pass(request *wire.Command) {
	f.count++
	p := &passed{Command: request.Clone(), number: f.count}
	if !p.isPull() || len(f.waiting) >= maxFreePulls || p.Size() > 1<<10 {
		p.hold = f.conn.Hold(p.Size())
	}
	if f.waiting == nil {
		f.waiting = map[int32]*passed{}
	}
	if f.waiting[int32(p.number)] = p; f.socket != nil {
		f.unsent = append(f.unsent, p)
		signal(f.wake)
	}
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (f *front) inOrder() []*passed {
	return slices.SortedFunc(maps.Values(f.waiting), func(a, b *passed) int { return cmp.Compare(a.number, b.number) })
}

func (f *front) outOfPatience() bool {
	since := f.downSince
	if f.route.Leader == "" && (since.IsZero() || f.route.since.Before(since)) {
		since = f.route.since
	}
	return f.socket == nil && !since.IsZero() && time.Since(since) >= Patience
}

// serveHere gives a waiting request to this copy's own door if that is able, or else refuses it.
func (f *front) serveHere(p *passed, able bool) {
	delete(f.waiting, int32(p.number))
	defer f.conn.Release(p.hold)
	if f.door == nil || !able {
		f.refuse(p.Command)
	} else {
		f.local.ServeAside(p.Command)
	}
}

// windDown bounds the wait for the backlog of a connection that is ending. Pulls go to this copy's
// door, to be answered at once: the client is still there if it is the server that stops.
func (f *front) windDown() {
	pulled := false
	for _, p := range f.waiting {
		if p.isPull() {
			pulled = true
			f.serveHere(p, true)
		}
	}
	if pulled && f.door != nil {
		f.local.Finish()
	}
	if f.socket != nil && len(f.waiting) == 0 {
		_ = f.socket.Close()
	} else if f.socket != nil {
		_ = f.socket.SetDeadline(time.Now().Add(Patience))
	}
}

// needsPump reports whether there are requests to see to, or a leader that should know the client.
func (f *front) needsPump() bool {
	select {
	case <-f.conn.Ending():
		return len(f.waiting) > 0
	default:
	}
	return len(f.waiting) > 0 || !f.closing && f.route.Leader != "" && (f.presence != nil || !f.downSince.IsZero())
}

func (f *front) startPump() {
	if !f.pumping && f.needsPump() {
		f.pumping = true
		f.conn.Go(0, f.pump)
	}
}

// pump sees to the backlog, through one tunnel after another. It takes f.mu itself.
func (f *front) pump() {
	defer f.endPump()
	for {
		r := f.relay.await(f.conn.Ending())
		if r == nil { // the connection is ending, so a pause is not waited out for long
			ctx, cancel := context.WithTimeout(context.Background(), Patience)
			r = f.relay.await(ctx.Done())
			cancel()
		}
		if !f.settle(r) {
			return
		}
		if r.Leader != "" {
			ctx, cancel := context.WithTimeout(r.ctx, Patience)
			socket, err := f.relay.dial(ctx, r.Leader, f.conn)
			if cancel(); err == nil {
				f.converse(r, socket)
			}
		}
		select {
		case <-r.ctx.Done():
		case <-time.After(redialPause):
		}
	}
}

// settle serves here what cannot or need not go to another copy, and reports whether any work is left.
func (f *front) settle(r *route) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.bind(); r != nil && f.route != r {
		return true
	}
	if f.downSince.IsZero() {
		f.downSince = time.Now()
	}
	if r == nil || r.leads() || r.Door == nil || f.outOfPatience() {
		for _, p := range f.inOrder() {
			f.serveHere(p, r != nil)
		}
	}
	if r == nil || r.leads() {
		f.downSince = time.Time{}
	}
	return r != nil && f.needsPump()
}

func (f *front) endPump() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.pumping = false
	if f.startPump(); f.isDone() { // a request may have come since the last look
		f.finish()
	}
}

// converse uses a tunnel until it or its route ends. It takes f.mu itself.
func (f *front) converse(r *route, socket net.Conn) {
	ctx, end := context.WithCancel(r.ctx)
	presence := f.connected(socket)
	var writing sync.WaitGroup
	writing.Go(func() {
		f.write(ctx, socket, presence)
		_ = socket.SetReadDeadline(time.Now().Add(lastRepliesTimeout))
	})
	defer context.AfterFunc(r.ctx, func() { _ = socket.SetWriteDeadline(time.Unix(1, 0)) })()
	reader := wire.NewReader(socket, nil)
	defer func() {
		reader.Release()
		end()
		_ = socket.Close()
		writing.Wait()
		f.mu.Lock()
		defer f.mu.Unlock()
		f.socket, f.unsent, f.downSince = nil, nil, time.Now()
	}()
	for {
		frame, err := reader.Next()
		if err != nil {
			return
		}
		if frame.IsResponse() || frame.IsOneWay() {
			f.forward(frame)
		} else {
			f.ask(socket, frame)
		}
	}
}

// connected readies the backlog for a new tunnel, and returns what must go before it.
func (f *front) connected(socket net.Conn) []*wire.Command {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, p := range f.inOrder() {
		if p.attempts < maxAttempts {
			f.unsent = append(f.unsent, p)
		} else {
			f.serveHere(p, false)
		}
	}
	if f.socket, f.wake = socket, make(chan struct{}, 1); f.closing {
		f.windDown()
	}
	return slices.Clone(f.presence)
}

func (f *front) write(ctx context.Context, socket net.Conn, presence []*wire.Command) {
	var e wire.Encoder
	add := func(header wire.Header, request *wire.Command) {
		e.Begin(header, string(request.Remark))
		e.Fields(request.Fields)
		e.EndWithBody(request.Body)
	}
	for _, request := range presence {
		add(request.Header, request)
	}
	for ctx.Err() == nil {
		f.mu.Lock()
		n, wake := 0, f.wake
		for ; n < len(f.unsent) && len(e.B) < writeBytes; n++ {
			p := f.unsent[n]
			header := p.Header
			if !header.IsResponse() {
				header.Opaque, header.Flag = int32(p.number), header.Flag|wire.FlagAcknowledge
			}
			add(header, p.Command)
			p.attempts, f.unsent[n] = p.attempts+1, nil
		}
		f.unsent = f.unsent[n:]
		f.mu.Unlock()
		if len(e.B) == 0 {
			e.B = nil // most tunnels are idle
			select {
			case <-wake:
			case <-ctx.Done():
			}
		} else if _, err := socket.Write(e.B); err != nil {
			return
		}
		e.B = e.B[:0]
	}
}

// ask puts the leader's question to the client, and sends the answer back if the tunnel is still open.
// It takes f.mu itself.
func (f *front) ask(socket net.Conn, frame *wire.Command) {
	opaque := frame.Opaque
	question, forget := f.conn.Ask(frame.Code, func(answer *wire.Command) {
		answer = answer.Clone()
		answer.Opaque = opaque
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.socket == socket {
			f.unsent = append(f.unsent, &passed{Command: answer})
			signal(f.wake)
		}
	})
	time.AfterFunc(wire.ClientPatience, forget)
	question.Fields(frame.Fields)
	question.Offer(frame.Body)
}

// forward gives the client a frame from the leader. It takes f.mu itself.
func (f *front) forward(frame *wire.Command) {
	if !frame.IsResponse() {
		f.conn.Forward(wire.Header{}, frame).Offer(frame.Body)
		return
	}
	f.mu.Lock()
	p := f.waiting[frame.Opaque]
	if delete(f.waiting, frame.Opaque); f.closing && len(f.waiting) == 0 {
		_ = f.socket.Close()
	}
	f.mu.Unlock()
	switch {
	case p == nil:
	case len(frame.Body) == 0:
		f.conn.Forward(p.Header, frame).Post(p.hold)
	default:
		body := buffer.Get(len(frame.Body))
		body.B = append(body.B, frame.Body...)
		f.conn.Forward(p.Header, frame).SendBuffer(body)
		f.conn.Release(p.hold)
	}
}
