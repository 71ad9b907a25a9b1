package harness

import (
	"fmt"
	"os"
	"strings"
)

// Options are the ways in which a server differs from its defaults.
type Options struct {
	AsyncFlush   bool
	GRPC         bool // RocketMQ runs its proxy; Apogee always serves gRPC
	NoAutoCreate bool
	DelayLevels  string // as in messageDelayLevel; empty for the default
	Advertise    string // the broker's host:port in routes; Apogee only
	DataDir      string // empty for a temporary one; Apogee only

	Flags, Env []string // more of each; Apogee only

	BrokerConf []string // more key=value pairs; RocketMQ only
	JavaFlags  []string // for both JVMs, with no spaces; RocketMQ only
}

// A Server is a name server and a broker that keep their addresses and data across restarts.
type Server struct {
	Namesrv, Broker, GRPC string // host:port, on loopback
	HTTP                  string // likewise; Apogee only

	process
	ports *portBlock
}

// A process is one kind of server.
type process interface {
	// Start returns once clients can be served.
	Start() error
	// Stop sends SIGTERM and waits for a clean exit. It does nothing to a stopped server.
	Stop() error
	// Kill sends SIGKILL and waits for the exit.
	Kill() error

	logFile() string
}

func launch(opts Options) (*Server, error) {
	dir, err := os.MkdirTemp(scratch, "server-")
	if err != nil {
		return nil, err
	}
	ports, err := reservePorts(1)
	if err != nil {
		return nil, err
	}
	s := &Server{Namesrv: loopback(ports.namesrv()), Broker: loopback(ports.broker()), GRPC: loopback(ports.grpc()), HTTP: loopback(ports.http()), ports: ports}
	if Kind() == Apogee {
		s.process = &apogee{dir: dir, args: append(serveArgs(dir, ports, opts), opts.Flags...), env: opts.Env, http: s.HTTP}
	} else {
		s.process = &rocketMQ{dir: dir, ports: ports, opts: opts}
	}
	if err := s.Start(); err != nil {
		ports.release()
		return nil, fmt.Errorf("start %s: %w\n%s", Kind(), err, s.logTail())
	}
	return s, nil
}

func (s *Server) close() error {
	defer s.ports.release()
	if err := s.Stop(); err != nil {
		return fmt.Errorf("stop %s: %w\n%s", Kind(), err, s.logTail())
	}
	return nil
}

func (s *Server) logTail() string { return logTail(s.logFile()) }

func logTail(file string) string {
	text, err := os.ReadFile(file)
	if err != nil {
		return "the server left no log"
	}
	lines := strings.SplitAfter(string(text), "\n")
	return "the server's log ends:\n" + strings.Join(lines[max(0, len(lines)-40):], "")
}
