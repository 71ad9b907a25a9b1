package transport

import (
	"fmt"
	"sync"

	"github.com/apogee/apogee/internal/buffer"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/wire"
)

// A Frame is an outgoing frame in the making. Add its fields, then call exactly one of the
// methods that finish it. Those named Send may block while the client is slow to read.
type Frame struct {
	wire.Encoder
	conn     *Conn
	request  wire.Header
	unwanted bool // the request was one-way
}

const maxPooledFrameBytes = 64 << 10

var frames = sync.Pool{New: func() any { return new(Frame) }}

func (c *Conn) begin(header wire.Header, remark string, request wire.Header) *Frame {
	f, _ := frames.Get().(*Frame)
	f.conn, f.request, f.unwanted, f.B = c, request, !request.WantsReply(), f.B[:0]
	f.Begin(header, remark)
	return f
}

// Reply starts the response to a request. That to a one-way request is dropped.
func (c *Conn) Reply(request wire.Header, code wire.Code) *Frame {
	return c.begin(request.Response(code), "", request)
}

// Refuse starts the response that tells the client about err.
func (c *Conn) Refuse(request wire.Header, err error) *Frame {
	if refusal.KindOf(err) == refusal.Internal {
		c.server.log.Error("a request failed", "code", request.Code, "client", c.Remote(), "error", err)
	}
	return c.RefuseAs(request, wire.CodeOf(err), err)
}

// RefuseAs is Refuse where clients expect another code than the usual one for err.
func (c *Conn) RefuseAs(request wire.Header, code wire.Code, err error) *Frame {
	return c.begin(request.Response(code), err.Error(), request)
}

// Unsupported answers a request that no handler knows.
func (c *Conn) Unsupported(request wire.Header) {
	c.Refuse(request, wire.Unsupported(request.Code)).Send()
}

// Notify starts a one-way request to the client.
func (c *Conn) Notify(code wire.Code) *Frame {
	return c.begin(wire.Header{Code: code, Version: wire.Version, Flag: wire.FlagOneWay}, "", wire.Header{})
}

// Forward starts a frame with the code, remark and fields of one from another server: its answer
// to a request, or with the zero request, a request of its own.
func (c *Conn) Forward(request wire.Header, from *wire.Command) *Frame {
	header := from.Header
	if from.IsResponse() {
		header.Opaque = request.Opaque
	}
	f := c.begin(header, string(from.Remark), request)
	f.Fields(from.Fields)
	return f
}

// Send sends the frame without a body.
func (f *Frame) Send() { f.SendBuffer(nil) }

// SendJSON sends the frame with v as its body.
func (f *Frame) SendJSON(v any) {
	body, err := wire.MarshalBody(v)
	if err != nil {
		f.replaceWith(err)
		return
	}
	f.SendBuffer(&buffer.Buffer{B: body})
}

// SendBuffer sends the frame with a body, which it releases.
func (f *Frame) SendBuffer(body *buffer.Buffer) { f.sendBuffer(body, false) }

// SendWithNext is SendBuffer for a reply made within Serve, to a kind of request that never blocks
// there. Such replies share a write.
func (f *Frame) SendWithNext(body *buffer.Buffer) { f.sendBuffer(body, true) }

func (f *Frame) sendBuffer(body *buffer.Buffer, withNext bool) {
	bodyBytes := 0
	if body != nil {
		bodyBytes = len(body.B)
	}
	f.End(bodyBytes)
	if size := len(f.B) + bodyBytes; size > wire.MaxFrameBytes {
		f.replaceWith(fmt.Errorf("the answer takes %d bytes and clients accept %d; ask for less at a time", size, wire.MaxFrameBytes))
		return
	}
	switch {
	case f.unwanted:
	case withNext:
		f.conn.sendWithNext(f.request.Code, f.B, body)
	default:
		f.conn.send(f.B, body)
	}
	f.release()
}

// Offer queues a frame from Notify or Ask with its body, unless the client is behind with its reading or
// gone, and reports whether it did. It never blocks.
func (f *Frame) Offer(body []byte) bool {
	defer f.release()
	if f.conn.held.Load() >= 2*maxHeldBytes || f.conn.reading.Err() != nil {
		return false
	}
	f.EndWithBody(body)
	f.conn.post(f.B, 0)
	return true
}

// Post queues the frame without a body and ends a hold, which may be 0. It never blocks, so it
// is the way to answer from a goroutine that serves other connections too.
func (f *Frame) Post(ended Hold) { f.PostBody(nil, ended) }

// PostBody is Post with a body no larger than the request's.
func (f *Frame) PostBody(body []byte, ended Hold) {
	if f.EndWithBody(body); f.unwanted {
		f.conn.Release(ended)
	} else {
		f.conn.post(f.B, ended)
	}
	f.release()
}

func (f *Frame) replaceWith(err error) {
	f.conn.Refuse(f.request, err).Send()
	f.release()
}

func (f *Frame) release() {
	if f.conn = nil; cap(f.B) <= maxPooledFrameBytes {
		frames.Put(f)
	}
}
