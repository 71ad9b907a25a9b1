package bench

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/apogee/apogee/internal/wire"
)

// A conn is a connection to a server. One goroutine may read it while another writes.
type conn struct {
	socket   net.Conn
	detach   func() bool
	patience time.Duration // the longest wait in one read or write
	out      []byte        // frames that flush will write
	in       *wire.Reader
	readAt   time.Duration // when the latest bytes arrived
	// beforeRead, if set, runs once all the replies at hand are used up. Writing only then
	// answers a burst of replies with one system call.
	beforeRead func() error

	credentials wire.Credentials
	signer      *signer // nil without credentials
}

// dial returns a connection that closes when ctx ends.
func (t *topic) dial(ctx context.Context, address string, as wire.Credentials) (*conn, error) {
	socket, err := (&net.Dialer{Timeout: t.timeout}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w; check that the server is running and that this machine can reach that address", err)
	}
	c := &conn{socket: socket, patience: t.timeout, credentials: as, signer: newSigner(as)}
	if t.access.TLS != nil {
		secured := tls.Client(socket, t.access.TLS)
		_ = socket.SetDeadline(time.Now().Add(t.timeout))
		if err := secured.HandshakeContext(ctx); err != nil {
			_ = socket.Close()
			return nil, fmt.Errorf("no TLS with %s: %w; check the server's certificate", address, err)
		}
		c.socket = secured
	}
	c.in = wire.NewReader(c, nil)
	c.detach = context.AfterFunc(ctx, func() { _ = socket.Close() })
	return c, nil
}

func (c *conn) close() {
	c.detach()
	_ = c.socket.Close()
}

// Read is the source of c.in.
func (c *conn) Read(p []byte) (int, error) {
	if c.beforeRead != nil {
		if err := c.beforeRead(); err != nil {
			return 0, err
		}
	}
	_ = c.socket.SetReadDeadline(time.Now().Add(c.patience)) // a closed socket fails the read too
	n, err := c.socket.Read(p)
	c.readAt = now()
	return n, err
}

func (c *conn) flush() error {
	if len(c.out) == 0 {
		return nil
	}
	_ = c.socket.SetWriteDeadline(time.Now().Add(c.patience))
	_, err := c.socket.Write(c.out)
	c.out = c.out[:0]
	return err
}

// reply returns the next response, which is valid until the following call. It skips the
// server's own requests, which are notices that a group has changed.
func (c *conn) reply() (*wire.Command, error) {
	for {
		if command, err := c.in.Next(); err != nil || command.IsResponse() {
			return command, err
		}
	}
}

// queue adds a request. Fields are names and values in turn.
func (c *conn) queue(code wire.Code, opaque int, body []byte, fields ...string) {
	fields = c.credentials.Sign(fields, body)
	e := wire.Encoder{B: c.out}
	e.Begin(wire.Header{Code: code, Opaque: int32(opaque), Version: wire.Version}, "")
	for i := 0; i < len(fields); i += 2 {
		e.String(fields[i], fields[i+1])
	}
	e.EndWithBody(body)
	c.out = e.B
}

// call makes a request on an otherwise idle connection, and demands success.
func (c *conn) call(code wire.Code, body []byte, fields ...string) (*wire.Command, error) {
	c.queue(code, 0, body, fields...)
	return c.await(code)
}

// await writes what is queued, and demands that the next reply has succeeded or has an excused code.
func (c *conn) await(code wire.Code, excused ...wire.Code) (reply *wire.Command, err error) {
	if err = c.flush(); err == nil {
		reply, err = c.reply()
	}
	if err != nil {
		return nil, fmt.Errorf("%s did not answer request %d: %w; check that it is a RocketMQ-compatible server, or raise --timeout",
			c.socket.RemoteAddr(), code, err)
	}
	if reply.Code != wire.Success && !slices.Contains(excused, reply.Code) {
		return nil, fmt.Errorf("%s refused request %d with code %d: %s", c.socket.RemoteAddr(), code, reply.Code, reply.Remark)
	}
	return reply, nil
}

func strayReply(reply *wire.Command) error {
	return fmt.Errorf("a reply has opaque %d, which no request awaits", reply.Opaque)
}
