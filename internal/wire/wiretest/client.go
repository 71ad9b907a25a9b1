// Package wiretest is a raw remoting client for tests. Any fault fails the test at once, so use
// a client only from its test's own goroutine.
package wiretest

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/apogee/apogee/internal/wire"
)

// Patience bounds each wait. Only a failing test waits that long.
const Patience = 30 * time.Second

// Fields are a request's header fields. Values are written as fmt.Sprint would.
type Fields map[string]any

// A Client is one connection.
type Client struct {
	// Header is the pattern of each request: set its Language, Format, Version or Flag.
	Header wire.Header
	// Socket is the connection itself, to close or to write bytes that are no frame.
	Socket net.Conn
	// As, if set, signs each request.
	As wire.Credentials

	t       testing.TB
	reader  *wire.Reader
	opaque  int32
	arrived []*Reply // read and not yet awaited
}

// Dial connects as a current Java client would, until the test ends.
func Dial(t testing.TB, address string) *Client {
	t.Helper()
	socket, err := (&net.Dialer{Timeout: Patience}).DialContext(t.Context(), "tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	return NewClient(t, socket)
}

// NewClient speaks over a connection, which it closes when the test ends.
func NewClient(t testing.TB, socket net.Conn) *Client {
	t.Cleanup(func() { _ = socket.Close() })
	return &Client{Header: wire.Header{Version: wire.Version}, Socket: socket, t: t, reader: wire.NewReader(socket, nil)}
}

// Call sends a request and returns its response.
func (c *Client) Call(code wire.Code, fields Fields, body any) *Reply {
	c.t.Helper()
	return c.Await(c.Send(code, fields, body))
}

// Send sends a request and returns its opaque. A body that is nil, bytes or a string goes as it
// is, and any other as JSON.
func (c *Client) Send(code wire.Code, fields Fields, body any) (opaque int32) {
	c.t.Helper()
	frame, opaque := c.Encode(code, fields, body)
	c.Write(frame)
	return opaque
}

// Encode returns the frame that Send would write.
func (c *Client) Encode(code wire.Code, fields Fields, body any) (frame []byte, opaque int32) {
	c.t.Helper()
	c.opaque++
	header := c.Header
	header.Code, header.Opaque = code, c.opaque
	var text []byte
	switch body := body.(type) {
	case nil:
	case []byte:
		text = body
	case string:
		text = []byte(body)
	default:
		var err error
		if text, err = wire.MarshalBody(body); err != nil {
			c.t.Fatal(err)
		}
	}
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		pairs = append(pairs, name, fmt.Sprint(fields[name]))
	}
	var e wire.Encoder
	e.Begin(header, "")
	for pairs = c.As.Sign(pairs, text); len(pairs) > 0; pairs = pairs[2:] {
		e.String(pairs[0], pairs[1])
	}
	e.EndWithBody(text)
	return e.B, c.opaque
}

// Answer responds to a request of the server's.
func (c *Client) Answer(request *Reply, code wire.Code, remark, body string) {
	c.t.Helper()
	var e wire.Encoder
	e.Begin(request.Response(code), remark)
	e.EndWithBody([]byte(body))
	c.Write(e.B)
}

// Write sends bytes as they are.
func (c *Client) Write(b []byte) {
	c.t.Helper()
	_ = c.Socket.SetWriteDeadline(time.Now().Add(Patience))
	if _, err := c.Socket.Write(b); err != nil {
		c.t.Fatalf("writing to the server: %v", err)
	}
}

// Await returns the response to a request. Whatever arrives before it is kept for later calls.
func (c *Client) Await(opaque int32) *Reply {
	c.t.Helper()
	return c.await(fmt.Sprint("the response to request ", opaque), func(r *Reply) bool { return r.IsResponse() && r.Opaque == opaque })
}

// AwaitRequest returns the next request with this code that the server sent.
func (c *Client) AwaitRequest(code wire.Code) *Reply {
	c.t.Helper()
	return c.await(fmt.Sprint("a request with code ", code), func(r *Reply) bool { return !r.IsResponse() && r.Code == code })
}

// Unclaimed returns what has arrived ahead of something awaited and has not been awaited itself.
func (c *Client) Unclaimed() []*Reply { return slices.Clone(c.arrived) }

// AwaitClose returns once the server has ended the connection.
func (c *Client) AwaitClose() {
	c.t.Helper()
	for {
		if err := c.read(); errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, wire.ErrMalformed) {
			c.t.Fatalf("waiting for the server to close the connection: %v", err)
		} else if err != nil {
			return
		}
	}
}

func (c *Client) await(what string, wanted func(*Reply) bool) *Reply {
	c.t.Helper()
	for i := 0; ; i++ {
		if i == len(c.arrived) {
			if err := c.read(); err != nil {
				c.t.Fatalf("waiting for %s: %v", what, err)
			}
		}
		if reply := c.arrived[i]; wanted(reply) {
			c.arrived = slices.Delete(c.arrived, i, i+1)
			return reply
		}
	}
}

func (c *Client) read() error {
	_ = c.Socket.SetReadDeadline(time.Now().Add(Patience))
	command, err := c.reader.Next()
	if err != nil {
		return err
	}
	reply := &Reply{Header: command.Header, Remark: string(command.Remark), Fields: map[string]string{}, Body: bytes.Clone(command.Body), t: c.t}
	for _, f := range command.Fields {
		reply.Fields[string(f.Name)] = string(f.Value)
	}
	c.arrived = append(c.arrived, reply)
	return nil
}
