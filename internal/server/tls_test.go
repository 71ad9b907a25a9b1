package server_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/apogee/apogee/internal/door/grpc/pb"
	"github.com/apogee/apogee/internal/server"
	"github.com/apogee/apogee/internal/wire"
	"github.com/apogee/apogee/internal/wire/wiretest"
)

// certify writes a certificate that is its own authority, with its key, to a file.
func (w *world) certify(path, name string) (tls.Certificate, *x509.CertPool) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	w.must(err)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}, DNSNames: []string{"mq"}, NotBefore: time.Now(), NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	w.must(err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	w.must(err)
	text := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})...)
	w.must(os.WriteFile(path, text, 0o600))
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(text)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, pool
}

func (m *machine) dialTLS(port int, config *tls.Config) *client {
	return &client{wiretest.NewClient(m.t, tls.Client(m.world.dial(m.at(port)).Socket, config)), m.t}
}

// wantTLS uses every port.
func (m *machine) wantTLS(config *tls.Config) {
	m.t.Helper()
	large := strings.Repeat("x", 1<<20)
	c := m.dialTLS(10911, config)
	offset := c.send("orders", 0, large).OK().Int("queueOffset")
	wantBodies(m.t, c.await("orders", 0, offset), large)
	m.dialTLS(10909, config).end("orders", 0)
	m.dialTLS(9876, config).Call(wire.GetRoute, fields{"topic": "orders"}, nil).OK()
	m.sdk(grpc.WithTransportCredentials(credentials.NewTLS(config))).send("x")
	web := &http.Client{Transport: &http.Transport{DialContext: m.outside.Dial, TLSClientConfig: config, DisableKeepAlives: true}}
	response, err := web.Post("https://"+m.HTTP+"/api/v1/topics/orders/messages", "", strings.NewReader("x"))
	m.must(err)
	_ = response.Body.Close()
	want(m.t, "a send over HTTPS", response.StatusCode, 200)
}

func TestEveryPortTakesTLSAndCanRequireIt(t *testing.T) {
	inWorld(t, func(w *world) {
		m := w.machine(server.Serve).start()
		m.wantTLS(&tls.Config{InsecureSkipVerify: true})
		m.dial().send("orders", 0, "x").OK()
		m.kill()

		m.config.TLS = "required"
		m.start().wantTLS(&tls.Config{InsecureSkipVerify: true})
		for _, port := range []int{9876, 10909, 10911} {
			want(w.t, "cleartext", strings.Contains(w.dial(m.at(port)).send("orders", 0, "x").Remark, "requires TLS"), true)
		}
		s := m.sdk()
		s.wantCode(s.submit(s.message("x")).GetStatus(), pb.Code_UNAUTHORIZED, "requires TLS")
		m.browser().api("GET /topics").says(403, "https")
		m.browser().call("GET /healthz", "").says(200)
	})
}

func TestCertificatesAreCheckedAndReadAgain(t *testing.T) {
	own, clients := filepath.Join(t.TempDir(), "own.pem"), filepath.Join(t.TempDir(), "clients.pem")
	inWorld(t, func(w *world) {
		_, trusted := w.certify(own, "first")
		badge, _ := w.certify(clients, "client")
		m := w.machine(server.Serve, func(c *server.Config) { c.TLSCert, c.TLSKey, c.TLSClientCA = own, own, clients }).start()
		config := func(badges ...tls.Certificate) *tls.Config {
			return &tls.Config{RootCAs: trusted, ServerName: "mq", Certificates: badges}
		}
		refused := func(config *tls.Config) {
			w.t.Helper()
			for _, port := range []int{9876, 10911, 8081, 9875} {
				var conn net.Conn = tls.Client(w.dial(m.at(port)).Socket, config)
				if _, err := io.ReadFull(conn, make([]byte, 1)); err == nil || !strings.Contains(err.Error(), "tls:") {
					w.t.Errorf("port %d: %v", port, err)
				}
			}
		}
		m.wantTLS(config(badge))
		refused(config())

		w.must(os.WriteFile(own, []byte("half written"), 0o600))
		time.Sleep(time.Second)
		m.wantTLS(config(badge))
		_, trusted = w.certify(own, "second")
		newBadge, _ := w.certify(clients, "client")
		time.Sleep(time.Second)
		m.wantTLS(config(newBadge))
		refused(config(badge))
	})
}
