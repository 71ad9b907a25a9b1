//go:build linux

package main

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

// A server is a running name server and broker, with a data directory of their own.
type server struct {
	dir, nameServer string
	startUp         time.Duration // until the first accepted send
	processes       processes
	kill            func() error
}

func start(ctx context.Context, c *config, s side, parent string) (_ *server, err error) {
	// Load must never reach some other server that happens to hold the port.
	for port := c.port; port < c.port+portsUsed; port++ {
		listener, err := net.Listen("tcp", loopback(port))
		if err != nil {
			return nil, fmt.Errorf("%w; choose another --port", err)
		}
		_ = listener.Close()
	}
	running := &server{dir: filepath.Join(parent, "server"), nameServer: loopback(c.port + nameServerPort), kill: func() error { return nil }}
	if s == apogee {
		err = running.startApogee(ctx, c)
	} else {
		err = running.startRocketMQ(ctx, c, s)
	}
	if err != nil {
		return nil, errors.Join(err, running.stop())
	}
	return running, nil
}

// stop kills the server, since its data is not wanted, and removes that.
func (s *server) stop() error { return errors.Join(s.kill(), os.RemoveAll(s.dir)) }

func (s *server) startApogee(ctx context.Context, c *config) error {
	port := func(n int) string { return strconv.Itoa(c.port + n) }
	cmd := exec.Command("taskset", "-c", serverCore, c.apogee, "serve", "--data-dir", s.dir,
		"--namesrv-port", port(nameServerPort), "--broker-port", port(brokerPort),
		"--grpc-port", port(grpcPort), "--http-port", port(httpPort))
	ended, err := s.launch(ctx, cmd, true)
	if ended != nil {
		s.processes = processes{cmd.Process.Pid}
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

func (s *server) startRocketMQ(ctx context.Context, c *config, flush side) error {
	// The first use downloads RocketMQ, which is no part of starting it.
	if output, err := exec.CommandContext(ctx, c.rocketMQ, "classpath").CombinedOutput(); err != nil {
		return fmt.Errorf("cannot fetch RocketMQ, which takes a JDK and Maven: %w\n%s", err, output)
	}
	flushType := "ASYNC_FLUSH"
	if flush == syncRocketMQ {
		flushType = "SYNC_FLUSH"
	}
	cmd := exec.Command(c.rocketMQ, "start", s.dir, "flushDiskType="+flushType, "useEpollNativeSelector=true",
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
		stop := exec.Command(c.rocketMQ, "stop", s.dir, "KILL")
		stop.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		if output, err := stop.CombinedOutput(); err != nil {
			return fmt.Errorf("cannot stop RocketMQ; end processes %v by hand: %w\n%s", s.processes, err, output)
		}
		return nil
	}
	if err != nil {
		return err
	}
	for _, name := range []string{"namesrv.pid", "broker.pid"} {
		text, err := os.ReadFile(filepath.Join(s.dir, name))
		if err != nil {
			return err
		}
		pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		s.processes = append(s.processes, pid)
	}
	return nil
}

// launch starts cmd, which is the server itself or else a script that leaves it running, and
// times the first accepted send. Unless cmd could not start, ended will yield how it ended.
func (s *server) launch(ctx context.Context, cmd *exec.Cmd, isServer bool) (ended <-chan error, err error) {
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
	err = bench.FirstSend(ctx, s.nameServer, startLimit)
	s.startUp = time.Since(began)
	return result, err
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }
