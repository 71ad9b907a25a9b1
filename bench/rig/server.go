//go:build linux

package rig

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/apogee/apogee/internal/bench"
)

// Ports, counted from --port. A broker also takes the one 2 below its own, and RocketMQ's the next.
const (
	nameServerPort = 0
	brokerPort     = 3
	grpcPort       = 5
	httpPort       = 6
	portsUsed      = 7
)

const startLimit = 3 * time.Minute

// serverCore is where servers run. The scripts keep the generator on another.
const serverCore = "0"

// A Server is a running name server and broker, with a data directory of their own.
type Server struct {
	Dir, NameServer string
	StartUp         time.Duration // until the first accepted send
	Processes       Processes
	kill            func() error
	run             func(context.Context) error
}

// StartApogee starts Apogee with its default settings and a new directory under parent.
func (c *Config) StartApogee(ctx context.Context, parent string) (*Server, error) {
	s := &Server{}
	s.run = func(ctx context.Context) error { return s.startApogee(ctx, c) }
	return s.start(ctx, c, parent)
}

// StartRocketMQ starts RocketMQ through its script, with a new directory under parent.
func (c *Config) StartRocketMQ(ctx context.Context, parent, script string, syncFlush bool) (*Server, error) {
	s := &Server{}
	s.run = func(ctx context.Context) error { return s.startRocketMQ(ctx, c, script, syncFlush) }
	return s.start(ctx, c, parent)
}

func (s *Server) start(ctx context.Context, c *Config, parent string) (*Server, error) {
	// Load must never reach some other server that happens to hold the port.
	for port := c.port; port < c.port+portsUsed; port++ {
		listener, err := net.Listen("tcp", loopback(port))
		if err != nil {
			return nil, fmt.Errorf("%w; choose another --port", err)
		}
		_ = listener.Close()
	}
	s.Dir, s.NameServer, s.kill = filepath.Join(parent, "server"), loopback(c.port+nameServerPort), func() error { return nil }
	if err := s.run(ctx); err != nil {
		return nil, errors.Join(err, s.Stop())
	}
	return s, nil
}

// Crash kills the server with SIGKILL and starts it again on the same data.
func (s *Server) Crash(ctx context.Context) error {
	if err := s.kill(); err != nil {
		return err
	}
	s.Processes = nil
	return s.run(ctx)
}

// Stop kills the server, since its data is not wanted, and removes that.
func (s *Server) Stop() error { return errors.Join(s.kill(), os.RemoveAll(s.Dir)) }

func (s *Server) startApogee(ctx context.Context, c *Config) error {
	port := func(n int) string { return strconv.Itoa(c.port + n) }
	cmd := exec.Command("taskset", "-c", serverCore, c.apogee, "serve", "--data-dir", s.Dir,
		"--namesrv-port", port(nameServerPort), "--broker-port", port(brokerPort),
		"--grpc-port", port(grpcPort), "--http-port", port(httpPort))
	ended, err := s.launch(ctx, cmd, true)
	if ended != nil {
		s.Processes = Processes{cmd.Process.Pid}
		s.kill = func() error {
			_ = cmd.Process.Kill() // it may have ended already
			if failure := <-ended; cmd.ProcessState.Exited() {
				return failure
			}
			return nil
		}
	}
	return err
}

func (s *Server) startRocketMQ(ctx context.Context, c *Config, script string, syncFlush bool) error {
	// The first use downloads RocketMQ, which is no part of starting it.
	if output, err := exec.CommandContext(ctx, script, "classpath").CombinedOutput(); err != nil {
		return fmt.Errorf("cannot fetch RocketMQ, which takes a JDK and Maven: %w\n%s", err, output)
	}
	flushType := "ASYNC_FLUSH"
	if syncFlush {
		flushType = "SYNC_FLUSH"
	}
	cmd := exec.Command(script, "start", s.Dir, "flushDiskType="+flushType, "useEpollNativeSelector=true",
		"serverSelectorThreads=1", "serverNettyWorkerGroupEnable=false", "waitTimeMillsInSendQueue=5000",
		"waitTimeMillsInTransactionQueue=30000") // a commit that is shed as stale would count as lost
	cmd.Env = append(os.Environ(), "CPUS="+serverCore, "HEAP=4g", "JAVA_OPTS=-XX:+UseSerialGC -XX:+UseTransparentHugePages",
		fmt.Sprint("NAMESRV_PORT=", c.port+nameServerPort), fmt.Sprint("BROKER_PORT=", c.port+brokerPort))
	ended, err := s.launch(ctx, cmd, false)
	if ended == nil {
		return err
	}
	if err != nil {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // the script may be about to start a JVM
	}
	if failure := <-ended; cmd.ProcessState.Exited() {
		err = errors.Join(err, failure)
	}
	s.kill = func() error {
		stop := exec.Command(script, "stop", s.Dir, "KILL")
		stop.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		if output, err := stop.CombinedOutput(); err != nil {
			return fmt.Errorf("cannot stop RocketMQ; end processes %v by hand: %w\n%s", s.Processes, err, output)
		}
		return nil
	}
	if err != nil {
		return err
	}
	for _, name := range []string{"namesrv.pid", "broker.pid"} {
		text, err := os.ReadFile(filepath.Join(s.Dir, name))
		if err != nil {
			return err
		}
		pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		s.Processes = append(s.Processes, pid)
	}
	return nil
}

// launch starts cmd, which is the server itself or else a script that leaves it running, and
// times the first accepted send. Unless cmd could not start, ended will yield how it ended.
func (s *Server) launch(ctx context.Context, cmd *exec.Cmd, isServer bool) (ended <-chan error, err error) {
	var output bytes.Buffer
	cmd.Stdout, cmd.Stderr = &output, &output
	// In a group of its own it misses Ctrl-C, and so outlives the clean-up that needs it.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)

	began := time.Now()
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	result := make(chan error, 1)
	go func() {
		var failure error
		if err := cmd.Wait(); err != nil || isServer {
			failure = fmt.Errorf("the server ended (%v) after printing:\n%s", cmd.ProcessState, &output)
			abort(errors.New("the server did not start"))
		}
		result <- failure
		close(result)
	}()
	err = bench.FirstSend(ctx, s.NameServer, startLimit)
	s.StartUp = time.Since(began)
	return result, err
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }
