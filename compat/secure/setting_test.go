package secure

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/apogee/apogee/compat/internal/harness"
	"github.com/apogee/apogee/internal/remote"
	"github.com/apogee/apogee/internal/wire"
)

const adminPassword, password = "the-administrator's", "open-sesame"

// A setting is a closed server or cluster.
type setting struct {
	name    string
	tls     bool        // is required
	trusted *tls.Config // for the test's own calls
	namesrv string
	entry   *harness.Node // for gRPC and HTTP
	leader  *harness.Node // of the broker group that has the topics; in a cluster it is killed
	broker  string        // that group's address on it
}

func startSettings(t *testing.T, certificate, key string) []*setting {
	t.Setenv("APOGEE_ADMIN_PASSWORD", adminPassword)
	trusted := trust(t, certificate)
	flags := []string{"--message-delay-level", "1s 1s 1s", "--tls-cert", certificate, "--tls-key", key, "--tls"}
	single := func(name, mode string) *setting {
		n := harness.NewCluster(t).NewNode()
		n.Launch("serve", append(flags, mode)...)
		n.AwaitHealthy()
		return &setting{name, mode == "required", trusted, n.Namesrv(), n, n, n.Broker()}
	}
	all := []*setting{single("cleartext", "optional"), single("tls", "required")}

	t.Setenv("APOGEE_CLUSTER_SECRET", "known-to-the-three-nodes")
	c := harness.NewCluster(t)
	c.RunFlags = []string{"--tls-ca", certificate}
	nodes := c.Trio(append(flags, "required")...)
	for _, g := range c.AwaitSettled(3, 3) {
		if c.NodeOf(g.Leader()) == nodes[1] {
			all = append(all, &setting{"failover", true, trusted, c.Namesrv(), nodes[0], nodes[1], g.Leader().Address})
			return all
		}
	}
	t.Fatal("the second node leads no broker group")
	return nil
}

func (s *setting) isCluster() bool { return s.leader != s.entry }

func trust(t *testing.T, certificate string) *tls.Config {
	text, err := os.ReadFile(certificate)
	must(t, err)
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM(text)
	return config
}

// createTopic puts it on one broker group, so that no client can get round that group's failover.
func (s *setting) createTopic(t *testing.T, name string) {
	pool := remote.NewPool((&tls.Dialer{Config: s.trusted}).DialContext)
	defer pool.Close()
	fields := wire.Credentials{AccessKey: "admin", SecretKey: adminPassword}.Sign([]string{
		"topic", name, "defaultTopic", "TBW102", "readQueueNums", "2", "writeQueueNums", "2", "perm", "6", "topicFilterType", "SINGLE_TAG", "order", "false",
	}, nil)
	_, err := pool.Call(t.Context(), s.broker, remote.Request{Code: wire.UpdateTopic, Fields: fields})
	must(t, err)
}

// putUser creates one or changes it.
func (s *setting) putUser(t *testing.T, name, format string, args ...any) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPut, "https://"+s.entry.HTTP()+"/api/v1/users/"+name, strings.NewReader(fmt.Sprintf(format, args...)))
	must(t, err)
	request.SetBasicAuth("admin", adminPassword)
	request.Header.Set("Content-Type", "application/json")
	response, err := (&http.Transport{TLSClientConfig: s.trusted.Clone(), DisableKeepAlives: true}).RoundTrip(request)
	must(t, err)
	defer func() { _ = response.Body.Close() }()
	if body, _ := io.ReadAll(response.Body); response.StatusCode >= 300 {
		t.Fatalf("put the user %s: %s: %s", name, response.Status, body)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
