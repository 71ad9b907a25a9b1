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

// Ports, counted from --port. A broker also takes the one 2 below its own and the next, and
// RocketMQ's proxy the one after its own. Each further copy of a broker has them all again.
const (
	nameServerPort = 0
	brokerPort     = 3
	grpcPort       = 5
	httpPort       = 6
	copyPorts      = 7
	portsUsed      = 3 * copyPorts
)

const startLimit = 3 * time.Minute

// serverCore is where servers run. The scripts keep the generator on another.
const serverCore = "0"

const jvmFlags = "-XX:+UseSerialGC -XX:+UseTransparentHugePages"

// Pinned returns a command that runs where servers do.
func Pinned(command ...string) *exec.Cmd {
	return exec.Command("taskset", append([]string{"-c", serverCore}, command...)...)
}

// A Server is a running name server and broker group, with a data directory of their own. For NATS
// and Kafka, NameServer is the address that clients start from.
type Server struct {
	Dir, NameServer, GRPC, HTTP string
	StartUp                     time.Duration // until the first accepted send
	Processes                   Processes
	Access                      bench.Access
	Tool                        []string // the command of NATS's or Kafka's own tool
	brokersHTTP                 []string
	kills                       []func() error
	run                         func(context.Context) error
}

// A Shape is how a server differs from one broker with its defaults.
type Shape struct {
	ThreeCopies bool // Apogee's are voters; RocketMQ's, a SYNC_MASTER and two slaves
	SyncFlush   bool // which Apogee always has
	Proxy       bool // likewise
	Credentials bool // only users are let in; for one copy
	TLS         bool // likewise
}

// StartApogee starts Apogee with a new directory under parent.
func (c *Config) StartApogee(ctx context.Context, parent string, shape Shape) (*Server, error) {
	s := &Server{}
	s.run = func(ctx context.Context) error { return s.startApogee(ctx, c, shape) }
	return s.start(ctx, c, parent, shape)
}

// StartRocketMQ starts RocketMQ through its script, with a new directory under parent.
func (c *Config) StartRocketMQ(ctx context.Context, parent, script string, shape Shape) (*Server, error) {
	s := &Server{}
	s.run = func(ctx context.Context) error { return s.startRocketMQ(ctx, c, script, shape) }
	return s.start(ctx, c, parent, shape)
}

func (s *Server) start(ctx context.Context, c *Config, parent string, shape Shape) (*Server, error) {
	// Load must never reach some other server that happens to hold the port.
	for port := c.port; port < c.port+portsUsed; port++ {
		listener, err := net.Listen("tcp", loopback(port))
		if err != nil {
			return nil, fmt.Errorf("%w; choose another --port", err)
		}
		_ = listener.Close()
	}
	s.Dir, s.NameServer, s.GRPC = filepath.Join(parent, "server"), loopback(c.port+nameServerPort), loopback(c.port+grpcPort)
	s.HTTP = loopback(c.port + httpPort)
	err := s.secure(shape)
	if err == nil {
		err = s.run(ctx)
	}
	if err == nil && shape.Credentials {
		err = bench.Enrol(ctx, s.NameServer, s.Access, startLimit)
	}
	if err != nil {
		return nil, errors.Join(err, s.Stop())
	}
	return s, nil
}

// Crash kills the server with SIGKILL and starts it again on the same data.
func (s *Server) Crash(ctx context.Context) error {
	if err := s.kill(); err != nil {
		return err
	}
	return s.run(ctx)
}

// Stop kills the server, since its data is not wanted, and removes that.
func (s *Server) Stop() error { return errors.Join(s.kill(), os.RemoveAll(s.Dir)) }

func (s *Server) kill() (err error) {
	for _, kill := range s.kills {
		err = errors.Join(err, kill())
	}
	s.kills, s.Processes = nil, nil
	return err
}

func (s *Server) startApogee(ctx context.Context, c *Config, shape Shape) error {
	port := func(nth, n int) string { return strconv.Itoa(c.port + nth*copyPorts + n) }
	broker := func(command string, nth int, more ...string) []string {
		s.brokersHTTP = append(s.brokersHTTP[:nth], "127.0.0.1:"+port(nth, httpPort))
		return append([]string{
			command, "--data-dir", filepath.Join(s.Dir, strconv.Itoa(nth)),
			"--broker-port", port(nth, brokerPort), "--grpc-port", port(nth, grpcPort), "--http-port", port(nth, httpPort),
		}, more...)
	}
	commands := [][]string{broker("serve", 0, "--namesrv-port", port(0, nameServerPort))}
	if shape.TLS {
		commands[0] = append(commands[0], "--tls", "required", "--tls-cert", s.certificateFile(), "--tls-key", s.keyFile())
	}
	if shape.ThreeCopies {
		commands = [][]string{{"namesrv", "--namesrv-port", port(0, nameServerPort), "--http-port", port(1, nameServerPort)}}
		peers := fmt.Sprintf("127.0.0.1:%s,127.0.0.1:%s,127.0.0.1:%s", port(0, brokerPort), port(1, brokerPort), port(2, brokerPort))
		for nth := range 3 {
			commands = append(commands, broker("broker", nth, "--namesrv-addr", s.NameServer, "--peers", peers))
		}
	}
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	began := time.Now()
	for _, args := range commands {
		cmd := Pinned(append([]string{c.apogee}, args...)...)
		cmd.Env = append(os.Environ(), "APOGEE_ADMIN_PASSWORD="+s.Access.Admin.SecretKey)
		if err := s.spawn(cmd, abort); err != nil {
			return err
		}
	}
	return s.awaitSend(ctx, began)
}

// spawn starts one of the server's processes.
func (s *Server) spawn(cmd *exec.Cmd, abort func(error)) error {
	ended, err := launch(cmd, true, abort)
	if err != nil {
		return err
	}
	s.Processes, s.kills = append(s.Processes, cmd.Process.Pid), append(s.kills, func() error {
		_ = cmd.Process.Kill() // it may have ended already
		if failure := <-ended; cmd.ProcessState.Exited() {
			return failure
		}
		return nil
	})
	return nil
}

func (s *Server) awaitSend(ctx context.Context, began time.Time) error {
	err := bench.FirstSend(ctx, s.NameServer, s.Access, startLimit)
	s.StartUp = time.Since(began)
	return err
}

func (s *Server) startRocketMQ(ctx context.Context, c *Config, script string, shape Shape) error {
	// The first use downloads RocketMQ, which is no part of starting it.
	if output, err := exec.CommandContext(ctx, script, "classpath").CombinedOutput(); err != nil {
		return fmt.Errorf("cannot fetch RocketMQ, which takes a JDK and Maven: %w\n%s", err, output)
	}
	roles, began := []string{"ASYNC_MASTER"}, time.Now()
	if shape.ThreeCopies {
		roles = []string{"SYNC_MASTER", "SLAVE", "SLAVE"}
	}
	for nth, role := range roles {
		settings := []string{
			"brokerRole=" + role, fmt.Sprint("brokerId=", nth), "useEpollNativeSelector=true",
			"serverSelectorThreads=1", "serverNettyWorkerGroupEnable=false", "waitTimeMillsInSendQueue=5000",
			"waitTimeMillsInTransactionQueue=30000", // a commit that is shed as stale would count as lost
			"transactionCheckInterval=3600000",      // or it would sweep one row's half messages during another
			"enablePropertyFilter=true",
			"maxTransferCountOnMessageInMemory=1024", "maxTransferBytesOnMessageInMemory=1048576", // as much as the clients ask for
			"cleanResourceInterval=2000", "deleteWhen=" + everyHour, // for Trim
			"cleanFileForciblyEnable=false", // or, on a disk that is 85% full, it would delete a backlog before its check
		}
		flags := jvmFlags
		if shape.TLS { // it also takes cleartext, in which its broker registers
			flags += " -Dtls.test.mode.enable=false -Dtls.server.certPath=" + s.certificateFile() + " -Dtls.server.keyPath=" + s.keyFile()
		}
		if shape.Credentials {
			settings = append(settings, s.aclSettings()...)
		}
		variables := append(os.Environ(), "CPUS="+serverCore, "HEAP=4g", "JAVA_OPTS="+flags,
			fmt.Sprint("NAMESRV_PORT=", c.port+nameServerPort), fmt.Sprint("BROKER_PORT=", c.port+nth*copyPorts+brokerPort))
		if shape.SyncFlush {
			settings = append(settings, "flushDiskType=SYNC_FLUSH")
		}
		if shape.ThreeCopies { // by default a SYNC_MASTER waits for no slave
			settings = append(settings, "totalReplicas=3", "inSyncReplicas=2")
		}
		if nth > 0 {
			variables = append(variables, "SERVERS=broker")
		} else if shape.Proxy {
			variables = append(variables, fmt.Sprint("GRPC_PORT=", c.port+grpcPort))
		}
		dir := filepath.Join(s.Dir, strconv.Itoa(nth))
		cmd := exec.Command(script, append([]string{"start", dir}, settings...)...)
		cmd.Env = variables
		if err := s.runScript(ctx, cmd, dir, began, nth == len(roles)-1); err != nil {
			return err
		}
	}
	return nil
}

const everyHour = "00;01;02;03;04;05;06;07;08;09;10;11;12;13;14;15;16;17;18;19;20;21;22;23"

// Trim has RocketMQ delete all but the end of its log, so that one warm JVM can take any amount of load.
func (s *Server) Trim(ctx context.Context) error {
	o := bench.Defaults()
	o.NameServer, o.Access = s.NameServer, s.Access
	if err := bench.Reconfigure(ctx, o, "fileReservedTime=0"); err != nil {
		return err
	}
	err := await(ctx, "RocketMQ to delete its old log", func() bool {
		files, _ := os.ReadDir(filepath.Join(s.Dir, "0", "store", "commitlog"))
		return len(files) <= 2 // the one in use and the next
	})
	return errors.Join(err, bench.Reconfigure(ctx, o, "fileReservedTime=72"))
}

func await(ctx context.Context, what string, done func() bool) error {
	ctx, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	for !done() {
		select {
		case <-time.After(20 * time.Millisecond):
		case <-ctx.Done():
			return fmt.Errorf("gave up waiting for %s: %w", what, context.Cause(ctx))
		}
	}
	return nil
}

// runScript starts those of RocketMQ's servers that share a directory. With the last, a send must get through.
func (s *Server) runScript(ctx context.Context, cmd *exec.Cmd, dir string, began time.Time, last bool) error {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	ended, err := launch(cmd, false, abort)
	if err != nil {
		return err
	}
	s.kills = append(s.kills, func() error {
		stop := exec.Command(cmd.Path, "stop", dir, "KILL")
		stop.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		if output, err := stop.CombinedOutput(); err != nil {
			return fmt.Errorf("cannot stop RocketMQ; end processes %v by hand: %w\n%s", s.Processes, err, output)
		}
		return nil
	})
	// The script may be about to start a JVM.
	defer context.AfterFunc(ctx, func() { _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) })()
	if last {
		if err = s.awaitSend(ctx, began); err != nil {
			abort(err)
		}
	}
	if err = errors.Join(err, <-ended); err != nil {
		return err
	}
	files, err := filepath.Glob(filepath.Join(dir, "*.pid"))
	for _, name := range files {
		text, err := os.ReadFile(name)
		if err != nil {
			return err
		}
		pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		s.Processes = append(s.Processes, pid)
	}
	return err
}

// launch starts cmd, which is a server itself or else a script that leaves one running. Unless it
// could not start, ended will yield how it ended. A failure is also told to abort.
func launch(cmd *exec.Cmd, isServer bool, abort func(error)) (ended <-chan error, err error) {
	var output bytes.Buffer
	cmd.Stdout, cmd.Stderr = &output, &output
	// In a group of its own it misses Ctrl-C, and so outlives the clean-up that needs it.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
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
	return result, nil
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }
