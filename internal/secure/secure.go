// Package secure is TLS for every port. Clients' connections may share a port with cleartext. Between
// nodes, both ends prove that they have the cluster's secret.
package secure

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/apogee/apogee/internal/refusal"
)

// A Channel is how a connection is protected.
type Channel uint8

// The channels.
const (
	Clear Channel = iota
	TLS
	Node // the other end is a node of this cluster
)

// Options are a node's settings.
type Options struct {
	// The certificate, its key and the authorities of clients' certificates, as PEM files. With no
	// certificate, the node signs one itself. With authorities, TLS is required.
	CertFile, KeyFile, ClientCAFile string
	Required                        bool
	// Secret is the cluster's. Without one, a node can prove itself only to itself.
	Secret string
	// SecretAlso, if set, is another with which peers may prove themselves while the secret is changed.
	SecretAlso string
	Log        *slog.Logger
}

// Ports is what all of a node's ports have in common.
type Ports struct {
	required bool
	files    *files
	node     func() (*tls.Config, error)
}

// Open reads the files. It makes no key until one is needed.
func Open(o Options) (*Ports, error) {
	p := &Ports{required: o.Required || o.ClientCAFile != "", files: &files{Options: o}}
	p.node = sync.OnceValues(func() (*tls.Config, error) { return nodeConfig(o.Secret, o.SecretAlso) })
	return p, p.files.load()
}

// Required reports whether cleartext is refused.
func (p *Ports) Required() bool { return p.required }

// ErrCleartext is what a door answers on a channel that Check refuses.
var ErrCleartext = refusal.Unauthenticated.Errorf("this server requires TLS; turn it on in the client")

// Check refuses a channel that clients may not use.
func (p *Ports) Check(c Channel) error {
	if p.required && c == Clear {
		return ErrCleartext
	}
	return nil
}

const (
	handshakeRecord  = 0x16 // the first byte of TLS; a frame's is 0 or 1, and HTTP's a letter
	handshakeTimeout = 10 * time.Second
)

// Accept waits for a connection's first byte, and if that begins a handshake completes it. It returns
// what to read and write from then on. protocols are those for ALPN.
func (p *Ports) Accept(ctx context.Context, conn net.Conn, protocols ...string) (net.Conn, Channel, error) {
	peeked := &peekedConn{Conn: conn, first: make([]byte, 1)}
	if _, err := io.ReadFull(conn, peeked.first); err != nil || peeked.first[0] != handshakeRecord {
		return peeked, Clear, err
	}
	channel, under := TLS, &batched{Conn: peeked}
	server := tls.Server(under, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if slices.Contains(hello.SupportedProtos, nodeProtocol) {
			channel = Node
			return p.node()
		}
		return p.files.config(protocols)
	}})
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	if err := server.HandshakeContext(ctx); err != nil {
		return nil, Clear, &HandshakeError{err}
	}
	return &Conn{Conn: server, under: under}, channel, nil
}

// A HandshakeError is a failure of TLS itself.
type HandshakeError struct{ cause error }

func (e *HandshakeError) Error() string { return "the TLS handshake failed: " + e.cause.Error() }
func (e *HandshakeError) Unwrap() error { return e.cause }

// IsHandshake reports whether err is one.
func IsHandshake(err error) bool {
	_, is := errors.AsType[*HandshakeError](err)
	return is
}

type peekedConn struct {
	net.Conn
	first []byte
}

func (c *peekedConn) Read(b []byte) (int, error) {
	if n := copy(b, c.first); n > 0 {
		c.first = nil
		return n, nil
	}
	return c.Conn.Read(b)
}
