package grpc

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/apogee/apogee/internal/transport"
)

const (
	tlsHandshake    = 0x16 // the first byte of one; HTTP/2 starts with a P
	certificateLife = 10 * 365 * 24 * time.Hour
	acceptBackoff   = 50 * time.Millisecond
)

// eitherWay takes TLS and cleartext on one port, since SDKs differ in their defaults.
type eitherWay struct {
	credentials.TransportCredentials // cleartext
	tls                              credentials.TransportCredentials
}

func newEitherWay(given *tls.Certificate) eitherWay {
	certificate := sync.OnceValues(func() (*tls.Certificate, error) {
		if given != nil {
			return given, nil
		}
		return selfSigned()
	})
	return eitherWay{insecure.NewCredentials(), credentials.NewTLS(&tls.Config{
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return certificate() },
	})}
}

func (c eitherWay) ServerHandshake(conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	peeked := &peekedConn{Conn: conn, first: make([]byte, 1)}
	if _, err := io.ReadFull(conn, peeked.first); err != nil {
		return nil, nil, err
	} else if peeked.first[0] == tlsHandshake {
		return c.tls.ServerHandshake(peeked)
	}
	return c.TransportCredentials.ServerHandshake(peeked)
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

// selfSigned suits the SDKs that use TLS by default, which verify nothing.
func selfSigned() (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "Apogee"}, DNSNames: []string{"localhost"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback},
		NotBefore: time.Now().Add(-24 * time.Hour), NotAfter: time.Now().Add(certificateLife),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, err
}

// A limited listener closes the connections that it has no slot for.
type limited struct {
	net.Listener
	slots chan struct{}
}

func (l *limited) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		select {
		case l.slots <- struct{}{}:
			return &slotConn{transport.Quick(conn), sync.OnceFunc(func() { <-l.slots })}, nil
		default:
			_ = conn.Close()
		}
	}
}

type slotConn struct {
	net.Conn
	release func()
}

func (c *slotConn) Close() error {
	c.release()
	return c.Conn.Close()
}

func acceptFirst(listener net.Listener) (net.Conn, error) {
	for {
		if conn, err := listener.Accept(); err == nil || errors.Is(err, net.ErrClosed) {
			return conn, err
		}
		time.Sleep(acceptBackoff)
	}
}

// A resumed listener first gives a connection that has been accepted already.
type resumed struct {
	net.Listener
	first net.Conn
}

func (l *resumed) Accept() (conn net.Conn, err error) {
	if conn, l.first = l.first, nil; conn != nil {
		return conn, nil
	}
	return l.Listener.Accept()
}

// handedConns is a listener for connections that were accepted elsewhere.
type handedConns struct {
	conns   chan net.Conn
	closed  chan struct{}
	closing sync.Once
}

func (l *handedConns) Addr() net.Addr { return &net.TCPAddr{} }

func (l *handedConns) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *handedConns) Close() error {
	l.closing.Do(func() { close(l.closed) })
	return nil
}

// Adopt serves a connection on which another node's edge calls this one's leaders.
func (e *Edge) Adopt(conn net.Conn) {
	select {
	case e.adopted.conns <- transport.Quick(conn):
	case <-e.adopted.closed:
		_ = conn.Close()
	}
}
