package recipe

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/apogee/apogee/compat/internal/harness"
)

// A Server is the one long-running command of a machine.
type Server struct {
	site             *Site
	machine, command string

	process *os.Process
	exited  chan struct{}
	exit    error
}

// Start runs a server on a machine that has none running.
func (s *Site) Start(machine, command string) *Server {
	s.t.Helper()
	if old := s.servers[machine]; old != nil && old.running() {
		s.t.Fatalf("%s still runs %s", machine, old.command)
	}
	log, err := os.OpenFile(s.Path(machine, "server.log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	s.must(err)
	defer func() { _ = log.Close() }()
	cmd := s.command(machine, command)
	cmd.Stdout, cmd.Stderr = log, log
	s.must(cmd.Start())
	server := &Server{site: s, machine: machine, command: command, process: cmd.Process, exited: make(chan struct{})}
	go func() {
		server.exit = cmd.Wait()
		close(server.exited)
	}()
	s.servers[machine] = server
	return server
}

// On returns the server that was last started on a machine.
func (s *Site) On(machine string) *Server {
	s.t.Helper()
	if s.servers[machine] == nil {
		s.t.Fatalf("the recipe has started nothing on %s", machine)
	}
	return s.servers[machine]
}

// AwaitHealthy waits for /healthz of each server that runs.
func (s *Site) AwaitHealthy() {
	s.t.Helper()
	client := http.Client{Timeout: time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	for machine, server := range s.servers {
		port := 9875
		if server.process == nil {
			continue
		} else if strings.HasPrefix(server.command, "apogee namesrv") {
			port = 9874
		}
		harness.Await(s.t, harness.Patience, func() error {
			if !server.running() {
				s.t.Fatalf("%s on %s has exited: %v", server.command, machine, server.exit)
			}
			response, err := client.Get(fmt.Sprintf("http://%s:%d/healthz", s.Real(machine), port))
			if err != nil {
				return err
			} else if _ = response.Body.Close(); response.StatusCode != http.StatusOK {
				return fmt.Errorf("%s answers %s", machine, response.Status)
			}
			return nil
		})
	}
}

func (v *Server) running() bool {
	select {
	case <-v.exited:
		return false
	default:
		return true
	}
}

// Log returns all that the machine's servers have printed.
func (v *Server) Log() string {
	text, _ := os.ReadFile(v.site.Path(v.machine, "server.log")) // Start has made it
	return string(text)
}

// Restart runs the same command again, once the server has been stopped or killed.
func (v *Server) Restart() { v.site.t.Helper(); v.site.Start(v.machine, v.command) }

// Kill sends SIGKILL and waits for the exit.
func (v *Server) Kill() {
	v.site.t.Helper()
	v.site.must(v.process.Kill())
	<-v.exited
	v.process = nil
}

// Stop sends SIGTERM and waits for a clean exit.
func (v *Server) Stop() {
	v.site.t.Helper()
	v.site.must(v.process.Signal(syscall.SIGTERM))
	select {
	case <-v.exited:
		v.process = nil
		v.site.must(v.exit)
	case <-time.After(harness.Patience):
		v.site.t.Fatalf("%s still runs %v after SIGTERM", v.machine, harness.Patience)
	}
}

func (v *Server) end() {
	if v.process != nil {
		_ = v.process.Kill() // it may have exited
		<-v.exited
	}
}
