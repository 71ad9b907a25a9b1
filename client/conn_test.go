package client_test

import (
	"context"
	"crypto/hmac"
	"crypto/sha1"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"net"
	"net/http/httptest"
	"net/netip"
	"testing"
	"time"

	"github.com/apogee/apogee/client"
	"github.com/apogee/apogee/internal/wire"
)

func TestRequestsAreSignedAndSentOverTLS(t *testing.T) {
	web := httptest.NewTLSServer(nil) // for its certificate
	web.Close()
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: web.TLS.Certificates})
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	requests := make(chan *wire.Command, 1)
	go func() {
		for socket, err := listener.Accept(); err == nil; socket, err = listener.Accept() {
			if request, err := wire.NewReader(socket, nil).Next(); err == nil {
				var e wire.Encoder
				e.Begin(request.Response(wire.NoPermission), "who are you?")
				e.End(0)
				_, _ = socket.Write(e.B)
				requests <- request
			}
			_ = socket.Close()
		}
	}()
	send := func(secure *tls.Config) error {
		config := client.Config{NameServers: listener.Addr().String(), TLS: secure, AccessKey: "shop", SecretKey: "secret", SecurityToken: "token"}
		p, err := client.NewProducer(config, client.ProducerOptions{Timeout: 300 * time.Millisecond})
		if err == nil {
			defer func() { _ = p.Close() }()
			_, err = p.Send(ctx, order("x"))
		}
		return err
	}
	w := &world{T: t}
	w.wantError(send(&tls.Config{}), client.ErrUnavailable, "certificate")
	trusted := x509.NewCertPool()
	trusted.AddCert(web.Certificate())
	w.wantError(send(&tls.Config{RootCAs: trusted}), client.ErrDenied, "who are you?")
	mac := hmac.New(sha1.New, []byte("secret"))
	mac.Write([]byte("shop" + "token" + "orders"))
	w.want("the signature", string((<-requests).Field("Signature")), base64.StdEncoding.EncodeToString(mac.Sum(nil)))
}

func TestANameServerThatIsDownOrSilentIsPassedOver(t *testing.T) {
	inWorld(t, func(w *world) {
		config := w.config()
		dial := config.Dial
		config.NameServers, config.Dial = "10.0.0.1:1; silent, mq", func(ctx context.Context, network, address string) (net.Conn, error) {
			if address == "silent:9876" {
				<-ctx.Done()
			}
			return dial(ctx, network, address)
		}
		p := w.producerOn(config, client.ProducerOptions{})
		w.send(p, "a")
		time.Sleep(time.Hour)
		w.want("the time that a later send takes", took(func() { w.send(p, "b") }), "0s")
	})
}

func TestASilentNameServerIsPassedOverHoweverHastyTheCallers(t *testing.T) {
	inWorld(t, func(w *world) {
		silent, err := w.network.Process(netip.MustParseAddr("10.0.0.9")).Listen("tcp", "10.0.0.9:9876")
		w.must(err)
		defer silent.Close()
		config := w.config()
		config.NameServers = "10.0.0.9;mq"
		p := w.producerOn(config, client.ProducerOptions{Timeout: time.Second})
		_, err = p.Send(ctx, order("a"))
		w.wantError(err, client.ErrUnavailable, "")
		w.send(p, "b")
	})
}
