package cli

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/apogee/apogee/internal/server"
)

const (
	localNodes  = 3
	localStride = 100 // between two nodes' ports
	// A node that is killed stays away long enough to see the others take over.
	localRestart = 10 * time.Second
	localStop    = 10 * time.Second
)

func localCommand() *cobra.Command {
	base := server.DefaultConfig()
	command := &cobra.Command{
		Use: "local", Short: "Run a cluster of three nodes on this machine, to try", Args: cobra.NoArgs,
		Long: `Run a cluster of three nodes on this machine, to try: three name servers, and three broker groups
that are each copied to all. Each node is a process. Kill one, and it is started again after 10 s.
With APOGEE_ADMIN_PASSWORD, it lets in only users.`,
		Example: "  apogee cluster local --port-shift 1000",
	}
	f := command.Flags()
	f.StringVar(&base.DataDir, "data-dir", "./apogee-cluster", "directory for the nodes' data")
	shift := f.Int("port-shift", 0, "added to every port; the nodes' name servers are otherwise on 9876, 9976 and 10076")
	command.RunE = func(command *cobra.Command, _ []string) error {
		l := localCluster{Config: base, shift: *shift, out: command.OutOrStdout()}
		return l.run(command.Context())
	}
	return command
}

type localCluster struct {
	server.Config
	shift       int
	environment []string
	// listening tells a node's health from that of another program on its port.
	listening [localNodes]firstWrite

	mu  sync.Mutex
	out io.Writer
}

// A firstWrite notes that a node has printed its banner.
type firstWrite struct{ atomic.Bool }

func (w *firstWrite) Write(p []byte) (int, error) {
	w.Store(true)
	return len(p), nil
}

func (l *localCluster) port(base, node int) string {
	return strconv.Itoa(base + l.shift + node*localStride)
}

func (l *localCluster) printf(format string, args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	fmt.Fprintf(l.out, format, args...)
}

func (l *localCluster) run(ctx context.Context) error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	l.environment = os.Environ()
	if os.Getenv("APOGEE_ADMIN_PASSWORD") != "" && os.Getenv("APOGEE_CLUSTER_SECRET") == "" { // these are all the nodes, so nobody else needs it
		l.environment = append(l.environment, "APOGEE_CLUSTER_SECRET="+rand.Text())
	}
	var peers []string
	for node := range localNodes {
		peers = append(peers, "127.0.0.1:"+l.port(l.NamesrvPort, node))
	}
	nodes, ctx := errgroup.WithContext(ctx)
	for node := range localNodes {
		nodes.Go(func() error {
			return l.keepRunning(ctx, node, program, "serve", "--peers", strings.Join(peers, ","), "--host", "127.0.0.1",
				"--data-dir", filepath.Join(l.DataDir, fmt.Sprintf("node%d", node+1)),
				"--namesrv-port", l.port(l.NamesrvPort, node), "--broker-port", l.port(l.BrokerPort, node),
				"--grpc-port", l.port(l.GRPCPort, node), "--http-port", l.port(l.HTTPPort, node))
		})
	}
	for node := 0; node < localNodes && ctx.Err() == nil; {
		if l.listening[node].Load() && healthy(ctx, "127.0.0.1:"+l.port(l.HTTPPort, node)) {
			node++
		} else {
			time.Sleep(100 * time.Millisecond)
		}
	}
	if ctx.Err() == nil {
		l.printf("\nThe cluster is ready.\n  name servers  %s   <- give this to RocketMQ clients\n  see it with   apogee cluster status -n %s\n\n",
			strings.Join(peers, ";"), strings.Join(peers, ","))
	}
	return nodes.Wait()
}

func healthy(ctx context.Context, address string) bool {
	request, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+"/healthz", nil) // the URL is sound
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK
}

// keepRunning gives up on a node only if it fails by itself.
func (l *localCluster) keepRunning(ctx context.Context, node int, program string, args ...string) error {
	for {
		process := exec.CommandContext(ctx, program, args...)
		process.Cancel, process.WaitDelay = func() error { return process.Process.Signal(syscall.SIGTERM) }, localStop
		process.Env, process.Stdout, process.SysProcAttr = l.environment, &l.listening[node], endsWithParent()
		log, err := process.StderrPipe()
		if err == nil {
			err = process.Start()
		}
		if err != nil {
			return errors.Join(err, ctx.Err())
		}
		l.printf("node%d | process %d: apogee %s\n", node+1, process.Process.Pid, strings.Join(args, " "))
		for lines := bufio.NewScanner(log); lines.Scan(); {
			if !strings.Contains(lines.Text(), " level=INFO ") || strings.Contains(lines.Text(), " msg=leading ") {
				l.printf("node%d | %s\n", node+1, lines.Text())
			}
		}
		if err := process.Wait(); ctx.Err() == nil && process.ProcessState.ExitCode() > 0 {
			return fmt.Errorf("node%d has failed (%w), and says why above; if a port is in use, move them all with --port-shift", node+1, err)
		} else if ctx.Err() == nil {
			l.printf("node%d | stopped; it starts again in %s\n", node+1, localRestart)
		}
		select {
		case <-time.After(localRestart):
		case <-ctx.Done():
			return nil
		}
	}
}
