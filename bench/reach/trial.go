//go:build linux

package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/apogee/apogee/bench/rig"
	"github.com/apogee/apogee/internal/bench"
)

const restartGoal = 2 * time.Second

// A trial is the run so far, and the server of its present part.
type trial struct {
	*config
	table
	server *rig.Server
}

// size scales a full count for a stage, in whole units.
func (t *trial) size(s stage, count, unit int) int {
	if s == tenth {
		count /= 10
	}
	return t.Scaled(count, unit)
}

// options describe one window of pipelined 128 B sends.
func (t *trial) options() bench.Options {
	o := bench.Defaults()
	o.NameServer, o.BodyBytes, o.Duration, o.Timeout = t.server.NameServer, 128, t.Window, 30*time.Second
	o.ServerCPU = t.server.Processes.CPU
	return o
}

// run applies a load to a topic of its own, and tolerates no refusal.
func (t *trial) run(ctx context.Context, o bench.Options) (*bench.Result, error) {
	o.NameServer = t.server.NameServer
	result, err := bench.Run(ctx, o)
	if err == nil && len(result.Errors) > 0 {
		err = fmt.Errorf("the %s load had errors: %+v; check the free disk under --dir", o.Load, result.Errors)
	}
	return result, err
}

func (t *trial) warm(ctx context.Context) error {
	_, err := t.run(ctx, t.WarmUp())
	return err
}

// sendRate times one window of sends to a single topic.
func (t *trial) sendRate(ctx context.Context) (float64, error) {
	result, err := t.run(ctx, t.options())
	if err != nil {
		return 0, err
	}
	logWindow("one topic", result)
	return result.Rate, nil
}

func logWindow(target string, r *bench.Result) {
	log.Printf("Sends to %s: %.0f/s, server %.2f µs each and %.0f%% busy, generator %.0f%%",
		target, r.Rate, r.Server.MicrosPerMessage, 100*r.Server.Cores, 100*r.Generator.Cores)
}

// crash times a restart after SIGKILL, up to an accepted send and then the end of pull.
func (t *trial) crash(ctx context.Context, title string, pull func() error) error {
	if err := t.server.Crash(ctx); err != nil {
		return err
	}
	start := time.Now()
	if err := pull(); err != nil {
		return fmt.Errorf("after a restart: %w", err)
	}
	t.recordTime(title, t.server.StartUp+time.Since(start), restartGoal)
	return nil
}

func (t *trial) recordTime(title string, took, limit time.Duration) {
	text := func(d time.Duration) string { return rig.Thousands(d.Seconds()*1000) + " ms" }
	t.record(title, text(took), "at most "+text(limit), took <= limit)
}

func (t *trial) recordMemory(title string, bytes, limitMiB float64) {
	mib := bytes / (1 << 20)
	t.record(title, rig.Thousands(mib)+" MiB", fmt.Sprintf("under %g MiB", limitMiB), mib < limitMiB)
}

func (t *trial) recordRate(title string, rate, base, least float64) {
	t.record(title, fmt.Sprintf("%.2fx (%s/s against %s/s)", rate/base, rig.Thousands(rate), rig.Thousands(base)),
		fmt.Sprintf("at least %gx", least), rate >= least*base)
}
