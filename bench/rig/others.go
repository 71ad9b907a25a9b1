//go:build linux

package rig

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"hash/crc32"
	"log"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// The brokers that are measured only for context. None is a dependency of any module.
const (
	natsServer = "github.com/nats-io/nats-server/v2@v2.15.3"
	natsTool   = "github.com/nats-io/natscli/nats@v0.5.0"
)

//go:embed kafka.pom.xml
var kafkaPOM []byte

// StartNATS starts NATS with JetStream and its defaults. Its tool is the nats command.
func (c *Config) StartNATS(ctx context.Context, parent string) (*Server, error) {
	dir, err := cached("nats", []byte(natsServer+natsTool), func(dir string) error {
		_, noServer := Output(ctx, "env", "GOBIN="+dir, "go", "install", natsServer)
		_, noTool := Output(ctx, "env", "GOBIN="+dir, "go", "install", natsTool)
		return errors.Join(noServer, noTool)
	})
	if err != nil {
		return nil, err
	}
	s := &Server{}
	s.run = func(ctx context.Context) error {
		s.Tool = []string{filepath.Join(dir, "nats"), "--no-context", "--server", "nats://" + s.NameServer}
		return s.listen(ctx, filepath.Join(dir, "nats-server"), "--jetstream", "--store_dir", s.Dir, "--addr", "127.0.0.1", "--port", strconv.Itoa(c.port))
	}
	return s.start(ctx, c, parent, Shape{})
}

// StartKafka starts one Kafka node that is also its own controller. Its tool is a JVM that wants a class.
func (c *Config) StartKafka(ctx context.Context, parent string) (*Server, error) {
	dir, err := cached("kafka", kafkaPOM, func(dir string) error {
		pom := filepath.Join(dir, "pom.xml")
		if err := os.WriteFile(pom, kafkaPOM, 0o600); err != nil {
			return err
		}
		_, err := Output(ctx, "mvn", "-B", "-q", "-f", pom, "dependency:copy-dependencies", "-DincludeScope=runtime", "-DoutputDirectory=lib")
		return err
	})
	if err != nil {
		return nil, err
	}
	s := &Server{}
	s.run = func(ctx context.Context) error {
		s.Tool = append(strings.Fields("java -Xmx4g "+jvmFlags), "-cp", filepath.Join(dir, "lib", "*"))
		controller, settings := loopback(c.port+brokerPort), filepath.Join(s.Dir, "server.properties")
		err := errors.Join(os.MkdirAll(s.Dir, 0o750), os.WriteFile(settings, []byte(strings.Join([]string{
			"process.roles=broker,controller", "node.id=1", "controller.quorum.voters=1@" + controller, "controller.listener.names=CONTROLLER",
			"listeners=PLAINTEXT://" + s.NameServer + ",CONTROLLER://" + controller, "log.dirs=" + filepath.Join(s.Dir, "log"),
		}, "\n")), 0o600))
		if err == nil {
			_, err = s.Use(ctx, "kafka.tools.StorageTool", "format", "--cluster-id", "YXBvZ2VlLWJlbmNoLWthZg", "--config", settings)
		}
		if err != nil {
			return err
		}
		return s.listen(ctx, append(s.Tool, "kafka.Kafka", settings)...)
	}
	return s.start(ctx, c, parent, Shape{})
}

// Use runs the server's own tool, and returns what that printed.
func (s *Server) Use(ctx context.Context, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, OrderTimeout)
	defer cancel()
	return Output(ctx, s.Tool[0], append(s.Tool[1:len(s.Tool):len(s.Tool)], args...)...)
}

// Output runs a command to its end, and returns what it printed.
func Output(ctx context.Context, name string, args ...string) (string, error) {
	output, err := exec.CommandContext(ctx, name, args...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s %s: %w\n%s", name, strings.Join(args, " "), err, output)
	}
	return string(output), nil
}

// listen starts a server, and returns once its port is open.
func (s *Server) listen(ctx context.Context, command ...string) error {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	began := time.Now()
	if err := s.spawn(Pinned(command...), abort); err != nil {
		return err
	}
	return await(ctx, "the server's port to open", func() bool {
		conn, err := net.Dial("tcp", s.NameServer)
		if err == nil {
			s.StartUp = time.Since(began)
			conn.Close()
		}
		return err == nil
	})
}

// cached returns the directory that fill made for a recipe, in the user's cache. It appears whole or not at all.
func cached(name string, recipe []byte, fill func(dir string) error) (string, error) {
	root, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(root, "apogee", fmt.Sprintf("%s-%x", name, crc32.ChecksumIEEE(recipe)))
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	log.Printf("Fetching %s into %s", name, dir)
	staging := fmt.Sprint(dir, ".", os.Getpid())
	if err = os.MkdirAll(staging, 0o750); err == nil {
		err = fill(staging)
	}
	if err == nil {
		err = os.Rename(staging, dir)
	}
	return dir, errors.Join(err, os.RemoveAll(staging))
}
