// Package sdksuite runs scenarios that are written in another language, for one of RocketMQ 5's SDKs.
//
// A suite has three directories of them: features, outage and tls. One process runs a directory's
// scenarios, all at once. It finds its server in COMPAT_ENDPOINT, and asks for what an SDK cannot
// do by posting a [request] to COMPAT_CONTROL.
package sdksuite

import (
	"bytes"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apogee/apogee/compat/internal/harness"
)

// limit ends a process that hangs, with its output. Each wait within a scenario ends sooner.
const limit = 4 * harness.Patience

// A Runner returns the command that runs one directory of scenarios. Its Env holds only what the
// language needs.
type Runner func(t *testing.T, directory string) *exec.Cmd

// A stage is what some scenarios run against.
type stage struct {
	endpoint, namesrv, broker string
	certificate               string // the file that clients are to trust
	outage                    func()
}

// Features runs the scenarios that leave their server alone.
func (r Runner) Features(t *testing.T) {
	s := harness.Own(t, harness.Options{GRPC: true})
	r.run(t, "features", stage{endpoint: s.GRPC, namesrv: s.Namesrv, broker: s.Broker})
}

// Restart runs the outage scenario, in which the only broker is killed and started again.
func (r Runner) Restart(t *testing.T) {
	harness.ApogeeOnly(t, "delivers again what was acknowledged just before a crash")
	s := harness.Own(t, harness.Options{GRPC: true})
	r.run(t, "outage", stage{endpoint: s.GRPC, outage: func() {
		must(t, s.Kill())
		must(t, s.Start())
	}})
}

// Failover runs the outage scenario, in which one of three nodes is killed for good. It led a
// broker group, and clients have dialled another.
func (r Runner) Failover(t *testing.T) {
	c := harness.NewCluster(t)
	t.Parallel()
	nodes := c.Trio()
	c.AwaitSettled(3, 3)
	r.run(t, "outage", stage{endpoint: nodes[0].GRPC(), outage: nodes[1].Kill})
}

// FailoverOfTheDialledNode is [Runner.Failover] for an SDK that takes a list of addresses, and
// tries them in sorted order.
func (r Runner) FailoverOfTheDialledNode(t *testing.T) {
	c := harness.NewCluster(t)
	t.Parallel()
	nodes := c.Trio()
	c.AwaitSettled(3, 3)
	slices.SortFunc(nodes, func(a, b *harness.Node) int { return strings.Compare(a.GRPC(), b.GRPC()) })
	r.run(t, "outage", stage{endpoint: nodes[0].GRPC() + ";" + nodes[1].GRPC() + ";" + nodes[2].GRPC(), outage: nodes[0].Kill})
}

// TLS runs scenarios against a server that has been given a certificate.
func (r Runner) TLS(t *testing.T) {
	c := harness.NewCluster(t)
	t.Parallel()
	certificate, key := WriteCertificate(t)
	n := c.NewNode()
	n.Launch("serve", "--tls-cert", certificate, "--tls-key", key)
	n.AwaitHealthy()
	r.run(t, "tls", stage{endpoint: n.GRPC(), certificate: certificate})
}

func (r Runner) run(t *testing.T, directory string, s stage) {
	requests, over := make(chan request), make(chan struct{})
	control := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, post *http.Request) {
		q := request{done: make(chan struct{})}
		if err := json.NewDecoder(post.Body).Decode(&q); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		select {
		case requests <- q:
		case <-over:
		}
		select {
		case <-q.done:
		case <-over:
			http.Error(w, "the test has ended", http.StatusGone)
		}
	}))
	defer control.Close()
	defer close(over)

	cmd := r(t, directory)
	cmd.Env = append(cmd.Env, "COMPAT_ENDPOINT="+s.endpoint, "COMPAT_CONTROL="+control.Listener.Addr().String(),
		"COMPAT_SERVER="+harness.Kind(), "COMPAT_SCENARIO="+os.Getenv("COMPAT_SCENARIO"))
	if s.certificate != "" {
		cmd.Env = append(cmd.Env, "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH="+s.certificate)
	}
	t.Log("\n" + supervise(t, cmd, requests, s))
}

// Output runs a program of an SDK's, and returns all that it prints. It fails the test if the
// program fails.
func Output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	return supervise(t, cmd, nil, stage{})
}

// supervise does what the process asks on the test's goroutine, as the harness requires.
func supervise(t *testing.T, cmd *exec.Cmd, requests <-chan request, s stage) string {
	t.Helper()
	var out bytes.Buffer
	cmd.Stdout, cmd.Stderr = &out, &out
	// The SDKs keep their logs under the home directory. Nothing else is inherited, so that no
	// proxy comes between them and loopback.
	cmd.Env = append(cmd.Env, "HOME="+t.ArtifactDir(), "PATH="+os.Getenv("PATH"))
	must(t, cmd.Start())
	defer func() { _ = cmd.Process.Kill() }()
	defer time.AfterFunc(limit, func() { _ = cmd.Process.Kill() }).Stop()
	exit := make(chan error, 1)
	go func() { exit <- cmd.Wait() }()
	for {
		select {
		case q := <-requests:
			s.serve(t, q)
			close(q.done)
		case err := <-exit:
			if err != nil {
				t.Fatalf("%s: %v (it is killed after %v; -artifacts keeps the SDK's log)\n%s", cmd, err, limit, &out)
			}
			return out.String()
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
