// Package peer is the port on which the copies of a broker group talk: Raft's frames, clients'
// tunnelled connections, and files. It lies one above the broker's, like RocketMQ's own for slaves.
//
// A connection starts with a greeting and its answer, and is then a plain stream:
//
//	"APGP" | length (2, little-endian) | Hello as JSON
//	length (2) | why it is refused, or nothing
package peer

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/apogee/apogee/internal/remote"
)

// PortOffset is how far above the broker's port the peer port is.
const PortOffset = 1

const (
	magic        = "APGP"
	helloTimeout = 3 * time.Second
	// maxConnections bounds those that the server holds: all but tunnels that it has handed over.
	maxConnections = 4096
	acceptBackoff  = 50 * time.Millisecond
)

// A Purpose is what a connection is for.
type Purpose string

// The purposes.
const (
	Raft   Purpose = "raft"
	Tunnel Purpose = "tunnel"
	File   Purpose = "file"
	Calls  Purpose = "calls" // of gRPC clients, passed on
)

// A Hello opens a connection.
type Hello struct {
	Purpose Purpose `json:"purpose"`
	Group   string  `json:"group"`
	From    string  `json:"from"` // the caller's broker address

	Client string `json:"client,omitempty"` // of a tunnel
	ByNode bool   `json:"byNode,omitempty"` // that client has proved to be a node
	File   string `json:"file,omitempty"`
	Bytes  int64  `json:"bytes,omitempty"` // of the file
}

// Open connects to the peer port of the broker at an address.
func Open(ctx context.Context, dial remote.Dialer, broker string, hello Hello) (net.Conn, error) {
	host, port, err := net.SplitHostPort(broker)
	number, _ := strconv.Atoi(port)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, helloTimeout)
	defer cancel()
	conn, err := dial(ctx, "tcp", net.JoinHostPort(host, strconv.Itoa(number+PortOffset)))
	if err != nil {
		return nil, err
	}
	keep := context.AfterFunc(ctx, func() { _ = conn.Close() })
	text, _ := json.Marshal(hello) // text and numbers cannot fail
	if _, err = conn.Write(appendSized([]byte(magic), text)); err == nil {
		text, err = readSized(conn)
	}
	switch {
	case !keep():
		return nil, fmt.Errorf("%s does not answer on its peer port: %w", broker, ctx.Err())
	case err == nil && len(text) == 0:
		return conn, nil
	case err == nil:
		err = fmt.Errorf("%s says: %s", broker, text)
	}
	_ = conn.Close()
	return nil, err
}

func appendSized(b, text []byte) []byte {
	text = text[:min(len(text), math.MaxUint16)]
	return append(binary.LittleEndian.AppendUint16(b, uint16(len(text))), text...)
}

func readSized(r io.Reader) ([]byte, error) {
	var size [2]byte
	if _, err := io.ReadFull(r, size[:]); err != nil {
		return nil, err
	}
	text := make([]byte, binary.LittleEndian.Uint16(size[:]))
	_, err := io.ReadFull(r, text)
	return text, err
}

// A Handler refuses a connection, or returns what serves it. ctx ends when the caller stops
// waiting for the answer. serve reports whether it has handed the connection on; if not, it is closed.
type Handler func(ctx context.Context, hello Hello) (serve func(net.Conn) (handedOn bool), err error)

// A Server accepts peers' connections. Close it after use.
type Server struct {
	listener net.Listener
	stop     context.CancelFunc
	running  sync.WaitGroup
}

// Serve serves a listener in the background.
func Serve(listener net.Listener, handle Handler) *Server {
	ctx, stop := context.WithCancel(context.Background())
	s, slots := &Server{listener: listener, stop: stop}, make(chan struct{}, maxConnections)
	s.running.Go(func() {
		for {
			conn, err := listener.Accept()
			if errors.Is(err, net.ErrClosed) {
				return
			} else if err != nil {
				time.Sleep(acceptBackoff)
				continue
			}
			select {
			case slots <- struct{}{}:
				s.running.Go(func() {
					defer func() { <-slots }()
					defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
					if !greet(ctx, conn, handle) {
						_ = conn.Close()
					}
				})
			default:
				_ = conn.Close()
			}
		}
	})
	return s
}

func greet(ctx context.Context, conn net.Conn, handle Handler) (handedOn bool) {
	ctx, cancel := context.WithTimeout(ctx, helloTimeout)
	defer cancel()
	_ = conn.SetDeadline(time.Now().Add(helloTimeout)) // a closed connection fails the read too
	var (
		start [len(magic)]byte
		hello Hello
	)
	if _, err := io.ReadFull(conn, start[:]); err != nil || string(start[:]) != magic {
		return false
	}
	if text, err := readSized(conn); err != nil || json.Unmarshal(text, &hello) != nil {
		return false
	}
	serve, err := handle(ctx, hello)
	if err != nil {
		_, _ = conn.Write(appendSized(nil, []byte(err.Error())))
		return false
	}
	if _, err := conn.Write(appendSized(nil, nil)); err != nil {
		_ = conn.Close() // serve fails at once, and lets go of what it holds
	}
	_ = conn.SetDeadline(time.Time{})
	return serve(conn)
}

// Close ends every connection that has not been handed on.
func (s *Server) Close() {
	_ = s.listener.Close()
	s.stop()
	s.running.Wait()
}
