//go:build linux

package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
)

// A generator is a running Load.java.
type generator struct {
	cmd     *exec.Cmd
	orders  io.WriteCloser
	answers *bufio.Reader
}

func startGenerator(ctx context.Context, classpath, home, endpoint string) (*generator, error) {
	cmd := exec.CommandContext(ctx, "java", "-Xmx2g", "-XX:+UseSerialGC", "-Duser.home="+home, "-cp", classpath, "Load", endpoint)
	cmd.Stderr = os.Stderr
	orders, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	answers, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	return &generator{cmd, orders, bufio.NewReader(answers)}, cmd.Start()
}

// do returns once the generator has carried out an order.
func (g *generator) do(order ...any) (numbers []float64, err error) {
	var line string
	if _, err = fmt.Fprintln(g.orders, order...); err == nil {
		line, err = g.answers.ReadString('\n')
	}
	if err != nil {
		return nil, fmt.Errorf("the generator failed at %v: %w", order, err)
	}
	for word := range strings.FieldsSeq(line) {
		n, err := strconv.ParseFloat(word, 64)
		if err != nil {
			return nil, fmt.Errorf("the generator printed %q", line)
		}
		numbers = append(numbers, n)
	}
	return numbers, nil
}

func (g *generator) stop() {
	_ = g.orders.Close()
	_ = g.cmd.Wait() // a failure has been told by do
}
