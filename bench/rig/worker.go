//go:build linux

package rig

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// OrderTimeout is how long a worker may take over one order.
const OrderTimeout = 2 * time.Minute

// A Worker is a process that reads an order from each line of its input, and answers each with a
// line of "done" and any numbers. It ends at any failure, and says why on standard error.
type Worker struct {
	Processes Processes

	cmd     *exec.Cmd
	orders  io.Writer
	answers *bufio.Scanner
	unwatch func() bool
}

// StartWorker starts cmd, which is killed when ctx ends.
func StartWorker(ctx context.Context, cmd *exec.Cmd) (*Worker, error) {
	cmd.Stderr, cmd.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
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
	w := &Worker{Processes: Processes{cmd.Process.Pid}, cmd: cmd, orders: orders, answers: bufio.NewScanner(answers)}
	w.unwatch = context.AfterFunc(ctx, w.kill)
	return w, nil
}

// Do returns once the worker has carried out an order.
func (w *Worker) Do(order ...any) error {
	_, err := w.Ask(order...)
	return err
}

// Ask is Do for an order that is answered with numbers.
func (w *Worker) Ask(order ...any) (numbers []float64, err error) {
	defer time.AfterFunc(OrderTimeout, w.kill).Stop()
	for _, err = fmt.Fprintln(w.orders, order...); err == nil && w.answers.Scan(); {
		answer, done := strings.CutPrefix(w.answers.Text(), "done")
		if !done {
			log.Print(answer)
			continue
		}
		for word := range strings.FieldsSeq(answer) {
			n, err := strconv.ParseFloat(word, 64)
			if err != nil {
				return nil, fmt.Errorf("the worker answered %v with %q", order, answer)
			}
			numbers = append(numbers, n)
		}
		return numbers, nil
	}
	return nil, fmt.Errorf("the worker failed, was interrupted or took over %s at %v; see what it printed", OrderTimeout, order)
}

func (w *Worker) kill() { _ = w.cmd.Process.Kill() } // it may have ended already

// Stop kills the worker and waits for it.
func (w *Worker) Stop() {
	w.unwatch()
	w.kill()
	_ = w.cmd.Wait() // a failure has been told by Ask
}
