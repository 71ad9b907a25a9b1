// Package remote makes remoting requests of other servers: Apogee's or RocketMQ's.
package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/apogee/apogee/internal/wire"
)

// maxIdle bounds the unused connections that a pool keeps to one address.
const maxIdle = 2

// A Dialer opens a TCP connection. Tests replace the network with it.
type Dialer func(ctx context.Context, network, address string) (net.Conn, error)

// A Request is what to ask.
type Request struct {
	Code   wire.Code
	Fields []string // names and values in turn
	Body   any      // bytes as they are, anything else as JSON
}

// A Refusal is an answer other than success.
type Refusal struct { //nolint:errname // a refusal is the project's word for this kind of error
	Address string
	Code    wire.Code
	Remark  string
}

func (r *Refusal) Error() string { return fmt.Sprintf("%s says: %s", r.Address, r.Remark) }

// Refused reports whether err is a refusal with the given code.
func Refused(err error, code wire.Code) bool {
	r, ok := errors.AsType[*Refusal](err)
	return ok && r.Code == code
}

// A Conn makes one request at a time. After an error other than a [Refusal], close it.
type Conn struct {
	address string
	socket  net.Conn
	reader  *wire.Reader
	opaque  int32
	as      wire.Credentials
}

// Dial connects to a server.
func Dial(ctx context.Context, dial Dialer, address string) (*Conn, error) {
	socket, err := dial(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	return &Conn{address: address, socket: socket, reader: wire.NewReader(socket, nil)}, nil
}

// Call returns the answer, which is the caller's to keep.
func (c *Conn) Call(ctx context.Context, r Request) (*wire.Command, error) {
	if ctx.Err() != nil { // the deadline below would race with the write
		return nil, fmt.Errorf("%s was not asked: %w", c.address, ctx.Err())
	}
	body, raw := r.Body.([]byte)
	if !raw && r.Body != nil {
		var err error
		if body, err = wire.MarshalBody(r.Body); err != nil {
			return nil, err
		}
	}
	var e wire.Encoder
	c.opaque++
	e.Begin(wire.Header{Code: r.Code, Opaque: c.opaque, Version: wire.Version}, "")
	for fields := c.as.Sign(r.Fields, body); len(fields) > 0; fields = fields[2:] {
		e.String(fields[0], fields[1])
	}
	e.EndWithBody(body)

	defer context.AfterFunc(ctx, func() { _ = c.socket.SetDeadline(time.Unix(1, 0)) })()
	var reply *wire.Command
	_, err := c.socket.Write(e.B)
	for err == nil && (reply == nil || !reply.IsResponse() || reply.Opaque != c.opaque) {
		reply, err = c.reader.Next()
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("%s did not answer: %w", c.address, cmp.Or(ctx.Err(), err))
	case reply.Code != wire.Success:
		return nil, &Refusal{c.address, reply.Code, string(reply.Remark)}
	}
	return reply.Clone(), nil
}

// Close ends the connection.
func (c *Conn) Close() {
	_ = c.socket.Close()
	c.reader.Release()
}

// A Pool calls any server, from any goroutine. Close it after use.
type Pool struct {
	// Credentials, if set before the first call, sign every request.
	Credentials wire.Credentials

	dial Dialer

	mu   sync.Mutex
	idle map[string][]*Conn // nil once closed
}

// NewPool returns a pool with no connections yet.
func NewPool(dial Dialer) *Pool { return &Pool{dial: dial, idle: map[string][]*Conn{}} }

// Call makes a request that is safe to repeat: a kept connection may turn out to have ended.
func (p *Pool) Call(ctx context.Context, address string, r Request) (reply *wire.Command, err error) {
	for {
		c := p.take(address)
		fresh := c == nil
		if fresh {
			if c, err = Dial(ctx, p.dial, address); err != nil {
				return nil, err
			}
			c.as = p.Credentials
		}
		reply, err = c.Call(ctx, r)
		_, refused := errors.AsType[*Refusal](err)
		answered := err == nil || refused
		if !answered || ctx.Err() != nil || !p.keep(c) {
			c.Close()
		}
		if answered || fresh || ctx.Err() != nil {
			return reply, err
		}
	}
}

// Ask is Call for an answer that is a JSON body.
func Ask[T any](ctx context.Context, p *Pool, address string, r Request) (answer T, err error) {
	reply, err := p.Call(ctx, address, r)
	if err == nil {
		err = wire.UnmarshalBody(reply.Body, &answer)
	}
	return answer, err
}

func (p *Pool) take(address string) *Conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	idle := p.idle[address]
	if len(idle) == 0 {
		return nil
	}
	if p.idle[address] = idle[1:]; len(idle) == 1 {
		delete(p.idle, address)
	}
	return idle[0]
}

func (p *Pool) keep(c *Conn) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.idle == nil || len(p.idle[c.address]) >= maxIdle {
		return false
	}
	p.idle[c.address] = append(p.idle[c.address], c)
	return true
}

// Close closes the connections that are kept.
func (p *Pool) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, idle := range p.idle {
		for _, c := range idle {
			c.Close()
		}
	}
	p.idle = nil
}
