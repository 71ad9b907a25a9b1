//go:build linux

package main

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"

	"github.com/apogee/apogee/bench/rig"
	"github.com/apogee/apogee/compat/internal/harness"
	"github.com/apogee/apogee/compat/internal/jvm"
)

const orderTimeout = 2 * time.Minute

// A process is a running worker: this program again, or Worker.java.
type process struct {
	cmd     *exec.Cmd
	orders  io.Writer
	answers *bufio.Scanner
	unwatch func() bool
}

func workerCommand(client, javaSource, dir, nameServer string) (*exec.Cmd, error) {
	if client == ours || client == stockGo {
		self, err := os.Executable()
		cmd := harness.Command(self, "worker", client, nameServer)
		cmd.Env = append(os.Environ(), "GOGC="+cmp.Or(os.Getenv("GOGC"), "400")) // Java has a roomy heap too
		return cmd, err
	}
	home, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	classpath, err := jvm.Classpath("5.5.1", javaSource)
	// The first three outrank the small heap and the quick compiler that tests get.
	return jvm.Command(home, nameServer, "-Xms1g", "-Xmx1g", "-XX:TieredStopAtLevel=4", "-XX:+UseTransparentHugePages",
		"-Drocketmq.log.level=WARN", "-Drocketmq.serialize.type=ROCKETMQ", "-Dio.netty.leakDetection.level=disabled",
		"-cp", classpath, "Worker", nameServer, strconv.FormatBool(client == javaBatch)), err
}

func startWorker(ctx context.Context, client, javaSource, dir, nameServer string) (*process, error) {
	cmd, err := workerCommand(client, javaSource, dir, nameServer)
	if err != nil {
		return nil, err
	}
	cmd.Stderr = os.Stderr
	orders, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	answers, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	} else if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &process{cmd: cmd, orders: orders, answers: bufio.NewScanner(answers)}
	p.unwatch = context.AfterFunc(ctx, p.kill)
	return p, nil
}

func (p *process) cpu() time.Duration { return rig.Processes{p.cmd.Process.Pid}.CPU() }

// do returns once the worker has carried out an order.
func (p *process) do(order, name string, count int) error {
	defer time.AfterFunc(orderTimeout, p.kill).Stop()
	if _, err := fmt.Fprintln(p.orders, order, name, count); err == nil {
		for p.answers.Scan() {
			if p.answers.Text() == "done" {
				return nil
			}
			log.Print(p.answers.Text())
		}
	}
	return fmt.Errorf("the client failed, was interrupted or took over %s at %q", orderTimeout, order)
}

func (p *process) kill() { _ = p.cmd.Process.Kill() } // it may have ended already

func (p *process) stop() {
	p.unwatch()
	p.kill()
	_ = p.cmd.Wait() // a failure has been told by do
}
