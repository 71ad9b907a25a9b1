package secure

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apogee/apogee/compat/internal/harness"
	"github.com/apogee/apogee/compat/internal/jvm"
	"github.com/apogee/apogee/compat/internal/sdksuite"
)

// An order is something for a client to do. A process reads it as a line of these words, and answers
// "done", or "failed" and the error. It prints "got BODY" for each message that it consumes.
type order struct {
	verb, address      string
	tls                bool
	user, password     string
	topic, group, body string
}

// An app is one kind of client. It serves all settings at once, which saves starting JVMs.
type app struct {
	name string
	kind kind
	obey func(order) error
	got  sync.Map // of bodies, which begin with their topic
}

type kind int

const (
	goClient kind = iota
	classicJava
	springStarter
	grpcSDK
)

func (a *app) receive(body []byte) { a.got.Store(string(body), true) }

func (a *app) has(body string) error {
	if _, found := a.got.Load(body); !found {
		return fmt.Errorf("%s has not got %s", a.name, body)
	}
	return nil
}

func startApps(t *testing.T, namesrv, certificate string) []*app {
	java := func(profile, dir string) *exec.Cmd {
		classpath, err := jvm.Classpath(profile, "line", dir)
		must(t, err)
		return jvm.Command(t.TempDir(), namesrv, "-cp", classpath, "App")
	}
	trusting := func(cmd *exec.Cmd) *exec.Cmd {
		cmd.Env = append(cmd.Env, "HOME="+t.TempDir(), "PATH="+os.Getenv("PATH"), "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH="+certificate)
		return cmd
	}
	return []*app{
		startProcess(t, "java-4.9.8", classicJava, java("4.9.8", "classic")),
		startProcess(t, "java-5.5.1", classicJava, java("5.5.1", "classic")),
		startProcess(t, "spring", springStarter, java("spring", "spring")),
		startProcess(t, "java-sdk", grpcSDK, java("sdk", "sdk")),
		startProcess(t, "python", grpcSDK, trusting(sdksuite.Python(t, "app.py"))),
		startProcess(t, "node", grpcSDK, trusting(sdksuite.Node(t, "app.js"))),
		stockGo(t),
		ownClient(t, certificate),
	}
}

func startProcess(t *testing.T, name string, k kind, cmd *exec.Cmd) *app {
	in, err := cmd.StdinPipe()
	must(t, err)
	out, err := cmd.StdoutPipe()
	must(t, err)
	cmd.Stderr = t.Output()
	must(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	a, answers := &app{name: name, kind: k}, make(chan error, 1)
	go func() {
		defer close(answers)
		for lines := bufio.NewScanner(out); lines.Scan(); {
			switch word, rest, _ := strings.Cut(lines.Text(), " "); word {
			case "got":
				a.receive([]byte(rest))
			case "done":
				answers <- nil
			case "failed":
				answers <- errors.New(rest)
			}
		}
	}()
	var turn sync.Mutex
	a.obey = func(o order) error {
		turn.Lock()
		defer turn.Unlock()
		defer time.AfterFunc(2*harness.Patience, func() { _ = cmd.Process.Kill() }).Stop()
		_, _ = fmt.Fprintln(in, o.verb, o.address, o.tls, o.user, o.password, o.topic, o.group, o.body) // its end shows below
		if err, running := <-answers; running {
			return err
		}
		return fmt.Errorf("%s has ended, or hung and was killed", name)
	}
	return a
}
