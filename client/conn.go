package client

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apogee/apogee/internal/wire"
)

const (
	// An answer that is this late may be waiting on a broker that has been replaced.
	overdue = 400 * time.Millisecond
	// A body up to this size is copied behind its header, so that the two are one write.
	smallBodyBytes = 16 << 10
)

type request struct {
	code   wire.Code
	fields []string // names and values in turn
	body   []byte
	oneWay bool
	held   time.Duration // for which the server may rightly keep silent
}

// A conn carries any number of requests at once, in both directions. It owns its reader goroutine.
type conn struct {
	address string
	config  *Config
	socket  net.Conn
	heard   atomic.Int64 // counts frames
	ended   chan struct{}
	// probe is how to tell whether the server that holds its pulls is alive.
	probe atomic.Pointer[call]

	writing turn // guards out, and is held for a whole frame
	out     wire.Encoder

	mu      sync.Mutex
	opaque  int32
	waiting map[int32]chan *wire.Command
	cause   error // of its end
}

func newConn(address string, config *Config, socket net.Conn) *conn {
	return &conn{
		address: address, config: config, socket: socket,
		ended: make(chan struct{}), writing: newTurn(), waiting: map[int32]chan *wire.Command{},
	}
}

// read returns when the connection ends. serve is given the server's requests, and must not block.
func (c *conn) read(serve func(*wire.Command)) {
	reader := wire.NewReader(c.socket, nil)
	defer reader.Release()
	for {
		command, err := reader.Next()
		if err != nil {
			c.end(err)
			return
		}
		if c.heard.Add(1); !command.IsResponse() {
			serve(command.Clone())
		} else if answer := c.forget(command.Opaque); answer != nil {
			answer <- command.Clone()
		}
	}
}

func (c *conn) forget(opaque int32) chan *wire.Command {
	c.mu.Lock()
	defer c.mu.Unlock()
	answer := c.waiting[opaque]
	delete(c.waiting, opaque)
	return answer
}

func (c *conn) isAwaited() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.waiting) > 0
}

func (c *conn) end(cause error) {
	c.mu.Lock()
	first := c.cause == nil
	if first {
		c.cause = unavailable("the connection to %s ended: %w", c.address, cause)
		close(c.ended)
	}
	c.mu.Unlock()
	if first {
		_ = c.socket.Close()
	}
}

var (
	errSilent   = errors.New("the server has fallen silent")
	errReplaced = errors.New("another broker has taken its place")
)

// call returns the answer, and also an error unless its code is success. While it is overdue,
// replaced, if set, is asked whether to give the server up.
func (c *conn) call(ctx context.Context, r *request, replaced func() bool) (*wire.Command, error) {
	header, answer, heard := wire.Header{Code: r.code}, make(chan *wire.Command, 1), c.heard.Load()
	c.mu.Lock()
	c.opaque++
	if header.Opaque = c.opaque; r.oneWay {
		header.Flag = wire.FlagOneWay
	} else {
		c.waiting[header.Opaque] = answer
	}
	c.mu.Unlock()
	defer c.forget(header.Opaque)
	if err := c.write(ctx, header, r); err != nil || r.oneWay {
		return nil, err
	}
	late, wasLate := time.NewTimer(r.held+overdue), false
	defer late.Stop()
	for {
		select {
		case reply := <-answer:
			return reply, c.refusalIn(reply)
		case <-late.C:
			if wasLate = true; replaced != nil && replaced() && len(answer) == 0 && c.heard.Load() == heard {
				c.end(errReplaced)
			}
			heard = c.heard.Load()
			late.Reset(overdue)
		case <-c.ended:
			if len(answer) == 0 {
				return nil, c.cause
			}
		case <-ctx.Done():
			if len(answer) > 0 {
				continue
			} else if wasLate && c.heard.Load() == heard && errors.Is(ctx.Err(), context.DeadlineExceeded) {
				c.end(errSilent)
			}
			return nil, unavailable("%s did not answer: %w", c.address, ctx.Err())
		}
	}
}

func (c *conn) refusalIn(reply *wire.Command) error {
	if reply.Code == wire.Success {
		return nil
	}
	if reply.Code == wire.GoAway {
		c.end(errors.New("the server is stopping"))
	}
	return &ServerError{c.address, int(reply.Code), string(reply.Remark)}
}

func (c *conn) write(ctx context.Context, header wire.Header, r *request) error {
	fields := wire.Credentials{AccessKey: c.config.AccessKey, SecretKey: c.config.SecretKey, SecurityToken: c.config.SecurityToken}.Sign(r.fields, r.body)
	select {
	case c.writing <- struct{}{}:
		defer c.writing.Unlock()
	case <-ctx.Done():
	}
	if ctx.Err() != nil {
		return unavailable("%s was not asked in time: %w", c.address, ctx.Err())
	}
	header.Version, header.Language, header.Format = wire.Version, wire.Go, wire.Binary
	c.out.B = c.out.B[:0]
	c.out.Begin(header, "")
	for i := 0; i < len(fields); i += 2 {
		if fields[i+1] != "" {
			c.out.String(fields[i], fields[i+1])
		}
	}
	// Half a frame would ruin the connection for everyone, so a caller's haste does not cut a write short.
	deadline, _ := ctx.Deadline()
	if least := time.Now().Add(overdue); deadline.Before(least) {
		deadline = least
	}
	err := c.socket.SetWriteDeadline(deadline)
	if err == nil && len(r.body) <= smallBodyBytes {
		c.out.EndWithBody(r.body)
		_, err = c.socket.Write(c.out.B)
	} else if err == nil {
		c.out.End(len(r.body))
		_, err = (&net.Buffers{c.out.B, r.body}).WriteTo(c.socket)
	}
	if err != nil {
		c.end(err)
		return c.cause
	}
	return nil
}
