package harness

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"time"
)

var apogeeBinary = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("COMPAT_APOGEE"); path != "" {
		return path, nil
	}
	path := filepath.Join(scratch, "apogee")
	build := exec.Command("go", "build", "-o", path, "./cmd/apogee")
	build.Dir = repoRoot()
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("go build: %w\n%s", err, out)
	}
	return path, nil
})

// apogee runs one process of the binary.
type apogee struct {
	dir  string
	args []string
	env  []string // besides the test's own
	http string   // host:port of /healthz

	running *os.Process // nil while stopped
	exit    chan error
}

func (a *apogee) logFile() string { return filepath.Join(a.dir, "apogee.log") }

func serveArgs(dir string, ports *portBlock, opts Options) []string {
	args := []string{
		"serve", "--data-dir", cmp.Or(opts.DataDir, filepath.Join(dir, "data")),
		"--namesrv-port", strconv.Itoa(ports.namesrv()),
		"--broker-port", strconv.Itoa(ports.broker()),
		"--grpc-port", strconv.Itoa(ports.grpc()),
		"--http-port", strconv.Itoa(ports.http()),
	}
	if opts.AsyncFlush {
		args = append(args, "--flush", "async")
	}
	if opts.NoAutoCreate {
		args = append(args, "--auto-create-topics=false")
	}
	if opts.DelayLevels != "" {
		args = append(args, "--message-delay-level", opts.DelayLevels)
	}
	if opts.Advertise != "" {
		args = append(args, "--advertise", opts.Advertise)
	}
	return args
}

func (a *apogee) Start() error {
	if err := a.launch(); err != nil {
		return err
	}
	return a.awaitHealthy()
}

func (a *apogee) launch() error {
	if a.running != nil {
		return errors.New("already running")
	}
	binary, err := apogeeBinary()
	if err != nil {
		return err
	}
	log, err := os.OpenFile(a.logFile(), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()

	cmd := Command(binary, a.args...)
	cmd.Stdout, cmd.Stderr, cmd.Env = log, log, append(os.Environ(), a.env...)
	if err := cmd.Start(); err != nil {
		return err
	}
	exit := make(chan error, 1)
	go func() { exit <- cmd.Wait() }()
	a.running, a.exit = cmd.Process, exit
	return nil
}

func (a *apogee) awaitHealthy() error {
	if !poll(Patience, func() bool { return len(a.exit) > 0 || a.healthy() }) {
		return errors.Join(fmt.Errorf("not healthy after %v", Patience), a.Kill())
	}
	return a.checkAlive()
}

func (a *apogee) healthy() bool {
	client := http.Client{Timeout: time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	resp, err := client.Get("http://" + a.http + "/healthz")
	if err != nil {
		return false
	}
	_ = resp.Body.Close()
	return resp.StatusCode == http.StatusOK
}

func (a *apogee) checkAlive() error {
	select {
	case err := <-a.exit:
		a.running = nil
		return errors.Join(errors.New("exited unasked"), err)
	default:
		return nil
	}
}

func (a *apogee) Stop() error {
	if a.running == nil {
		return nil
	}
	if err := a.signal(syscall.SIGTERM); err != nil {
		return err
	}
	return a.awaitExit()
}

func (a *apogee) awaitExit() error {
	select {
	case err := <-a.exit:
		a.running = nil
		return err
	case <-time.After(Patience):
		return errors.Join(fmt.Errorf("still running %v after SIGTERM", Patience), a.Kill())
	}
}

func (a *apogee) Kill() error {
	if err := a.signal(syscall.SIGKILL); err != nil {
		return err
	}
	err := <-a.exit
	a.running = nil
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && !exit.Exited() {
		return nil
	}
	return errors.Join(errors.New("exited before it was killed"), err)
}

func (a *apogee) signal(sig os.Signal) error {
	if a.running == nil {
		return errors.New("not running")
	}
	if err := a.checkAlive(); err != nil {
		return err
	}
	return a.running.Signal(sig)
}
