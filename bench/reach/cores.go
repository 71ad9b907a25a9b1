//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strconv"

	"github.com/apogee/apogee/bench/rig"
	"github.com/apogee/apogee/internal/bench"
)

// cores compares one core with two. The generator shares them, since the machine may have no third.
func (t *trial) cores(ctx context.Context) (err error) {
	t.stage = full
	if err := t.warm(ctx); err != nil {
		return err
	}
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	defer func() { err = errors.Join(err, pin("1", os.Getpid())) }()
	for _, load := range []struct {
		title string
		shape func(*bench.Options)
	}{
		{"16 pipelined connections, 128 B", func(o *bench.Options) { o.Connections = 16 }},
		{"16 pipelined connections, 1 KiB", func(o *bench.Options) { o.BodyBytes, o.Connections = 1024, 16 }},
		{"256 connections with one send in flight", func(o *bench.Options) { o.BodyBytes, o.Connections, o.InFlight = 1024, 256, 1 }},
		{"pulling", func(o *bench.Options) {
			o.Load, o.BodyBytes, o.Count, o.Passes = bench.Pull, 1024, t.Scaled(300_000, 1000), 3
		}},
	} {
		rates := map[string][]float64{}
		for range t.Windows {
			for _, cores := range []string{"0", "0,1"} {
				o := t.options()
				load.shape(&o)
				if err := errors.Join(pin(cores, os.Getpid()), pin(cores, t.server.Processes[0])); err != nil {
					return err
				}
				result, err := t.run(ctx, o)
				if err != nil {
					return err
				}
				logWindow("cores "+cores+", "+load.title, result)
				rates[cores] = append(rates[cores], result.Rate)
			}
		}
		t.recordRate("Two cores against one: "+load.title, rig.Median(rates["0,1"]), rig.Median(rates["0"]), 1.8)
	}
	return nil
}

func pin(cores string, pid int) error {
	if output, err := exec.Command("taskset", "--all-tasks", "--cpu-list", "--pid", cores, strconv.Itoa(pid)).CombinedOutput(); err != nil {
		return fmt.Errorf("taskset: %w: %s", err, output)
	}
	return nil
}
