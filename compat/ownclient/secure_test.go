package ownclient

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/apogee/apogee/client"
	"github.com/apogee/apogee/compat/internal/harness"
	"github.com/apogee/apogee/internal/remote"
	"github.com/apogee/apogee/internal/wire"
)

func TestCredentialsOverTLS(t *testing.T) {
	s := newScenario(t, "")
	certificate, key, trusted := s.certificate()
	s.server = harness.Own(t, harness.Options{
		DelayLevels: "1s 1s 1s",
		Flags:       []string{"--tls", "required", "--tls-cert", certificate, "--tls-key", key},
		Env:         []string{"APOGEE_ADMIN_PASSWORD=root-secret"},
		JavaFlags:   []string{"-Dtls.test.mode.enable=false", "-Dtls.server.certPath=" + certificate, "-Dtls.server.keyPath=" + key},
		BrokerConf: []string{
			"authenticationEnabled=true", "authenticationMetadataProvider=org.apache.rocketmq.auth.authentication.provider.LocalAuthenticationMetadataProvider",
			"authorizationEnabled=true", "authorizationMetadataProvider=org.apache.rocketmq.auth.authorization.provider.LocalAuthorizationMetadataProvider",
			`initAuthenticationUser={"username":"admin","password":"root-secret"}`,
		},
	})
	s.config.TLS = &tls.Config{RootCAs: trusted}
	s.asRoot(3001, "username", "shop", `{"username":"shop","password":"open-sesame","userType":"Normal"}`)
	s.asRoot(3006, "subject", "User:shop", fmt.Sprintf(`{"subject":"User:shop","policies":[{"entries":[
		{"resource":"Topic:%s","actions":["Pub","Sub"],"decision":"Allow"},
		{"resource":"Group:%s*","actions":["Sub"],"decision":"Allow"}]}]}`, s.topic, s.group))
	s.config.NameServers = s.server.Namesrv
	s.config.AccessKey, s.config.SecretKey = "shop", "open-sesame"

	s.sendWords("once")
	p := s.producer(client.ProducerOptions{Group: s.group, Check: func(context.Context, *client.Delivery) (client.Outcome, error) { return client.Commit, nil }})
	half := s.message("订单")
	half.Properties = map[string]string{"city": "Zürich"}
	_, err := p.SendBatch(s.ctx(), []client.Message{s.message("a"), s.message("b")})
	s.must(err)
	_, err = p.Transact(s.ctx(), half, func(context.Context, string) (client.Outcome, error) { return client.Unknown, nil })
	s.must(err)
	concurrent, ordered := new(inbox), new(inbox)
	s.consumer(client.ConsumerOptions{Start: client.First()}, failing(concurrent))
	s.consumer(client.ConsumerOptions{Start: client.First(), Group: s.group + "-ordered", Ordered: true}, ordered.handle)
	s.awaitWords(concurrent, "once once#2 a b 订单")
	s.awaitWords(ordered, "once a b 订单")
	r := s.reader(client.ReaderOptions{Group: s.group + "-reader", Start: client.First()})
	s.next(r, 4)
	s.awaitCaughtUp(r)
	for _, to := range []client.Position{client.First(), client.AtTime(time.Now()), client.Last()} {
		s.must(r.Seek(s.ctx(), r.Assigned()[0], to))
	}
	s.must(r.Commit(s.ctx()))
	_, err = p.Send(s.ctx(), client.Message{Topic: "another", Body: []byte("refused")})
	s.wantError(err, client.ErrDenied)

	good := s.config
	for _, keys := range [][2]string{{"shop", "wrong"}, {"stranger", "open-sesame"}, {}} {
		s.config.AccessKey, s.config.SecretKey = keys[0], keys[1]
		_, err = s.producer(client.ProducerOptions{}).Send(s.ctx(), s.message("refused"))
		s.wantError(err, client.ErrDenied)
		_, err = client.NewConsumer(s.ctx(), s.config, client.ConsumerOptions{Group: s.group, Subscriptions: s.everything()}, ordered.handle)
		s.wantError(err, client.ErrDenied)
	}
	s.config = good
	s.config.TLS = &tls.Config{RootCAs: x509.NewCertPool()}
	_, err = s.producer(client.ProducerOptions{Timeout: 2 * time.Second}).Send(s.ctx(), s.message("refused"))
	s.wantError(err, client.ErrUnavailable)
}

// asRoot creates a user or its permissions, which mqadmin could do only with a file of credentials.
func (s *scenario) asRoot(code wire.Code, field, value, body string) {
	s.Helper()
	pool := remote.NewPool((&tls.Dialer{Config: s.config.TLS}).DialContext)
	defer pool.Close()
	fields := wire.Credentials{AccessKey: "admin", SecretKey: "root-secret"}.Sign([]string{field, value}, []byte(body))
	_, err := pool.Call(s.ctx(), s.server.Broker, remote.Request{Code: code, Fields: fields, Body: []byte(body)})
	s.must(err)
}

// certificate returns the files of one for loopback and of its key, and a pool that trusts it.
func (s *scenario) certificate() (certificateFile, keyFile string, trusted *x509.CertPool) {
	web := httptest.NewTLSServer(nil)
	web.Close()
	key, err := x509.MarshalPKCS8PrivateKey(web.TLS.Certificates[0].PrivateKey)
	s.must(err)
	write := func(kind string, der []byte) string {
		file := filepath.Join(s.TempDir(), "tls.pem")
		s.must(os.WriteFile(file, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
		return file
	}
	trusted = x509.NewCertPool()
	trusted.AddCert(web.Certificate())
	return write("CERTIFICATE", web.Certificate().Raw), write("PRIVATE KEY", key), trusted
}
