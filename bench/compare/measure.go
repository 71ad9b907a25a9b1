//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"time"

	"github.com/apogee/apogee/internal/bench"
)

// Deleting a topic frees no disk at once. So a window may write windowDiskBytes, and a server
// with less room than that left is replaced by a fresh one.
const (
	diskBytes       = 10e9
	windowDiskBytes = 2e9
	overheadBytes   = 400 // what a stored message takes beyond its body, rounded up
)

const (
	settleTime = 2 * time.Second // before a server counts as idle

	warmUpRound = time.Second
	// A JVM on one core compiles in bursts, with lulls that would pass for a level rate.
	coldWarmUp = 45 * time.Second
	// rowWarmUp bounds the warming of a warm JVM for another load.
	rowWarmUp = 15 * time.Second
)

// figures are one side's samples, by row and metric, and remarks on them.
type figures struct {
	samples map[key][]float64
	notes   []string
}

type key struct {
	row    string
	metric metric
}

func (f *figures) add(row string, m metric, value float64) {
	f.samples[key{row, m}] = append(f.samples[key{row, m}], value)
}

// get returns the median, or for peak memory the highest, or 0 if nothing was measured.
func (f *figures) get(row string, m metric) float64 {
	if f == nil || len(f.samples[key{row, m}]) == 0 {
		return 0
	}
	sorted := slices.Sorted(slices.Values(f.samples[key{row, m}]))
	if m == peakMemory {
		return sorted[len(sorted)-1]
	}
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// A trial measures one side.
type trial struct {
	*config
	side    side
	parent  string
	running *server
	cold    bool
	figures
}

func measure(ctx context.Context, c *config, s side, dir string) (_ *figures, err error) {
	var loads []row
	starts, memory := 1, false
	for _, r := range c.rows {
		switch {
		case !r.concerns(s):
		case r.name == startRow:
			starts = c.windows
		case r.name == memoryRow:
			memory = true
		default:
			loads = append(loads, r)
		}
	}
	if memory && len(loads) == 0 {
		loads = rows[:1] // a peak needs some load
	}
	if !slices.ContainsFunc(c.rows, func(r row) bool { return r.concerns(s) }) {
		return nil, nil
	}

	t := &trial{config: c, side: s, parent: dir, figures: figures{samples: map[key][]float64{}}}
	defer func() { err = errors.Join(err, t.stop()) }()
	for range starts {
		if err := t.restart(ctx); err != nil {
			return &t.figures, err
		}
	}
	if memory {
		time.Sleep(settleTime)
		t.add(memoryRow, idleMemory, t.running.processes.anonymousMB())
	}
	for _, r := range loads {
		if err := t.measureLoad(ctx, r); err != nil {
			return &t.figures, fmt.Errorf("%s: %w", r.name, err)
		}
	}
	return &t.figures, nil
}

func (t *trial) stop() error {
	running := t.running
	if t.running = nil; running == nil {
		return nil
	}
	return running.stop()
}

func (t *trial) restart(ctx context.Context) (err error) {
	if err := t.stop(); err != nil {
		return err
	}
	if t.running, err = start(ctx, t.config, t.side, t.parent); err != nil {
		return err
	}
	t.cold = true
	t.add(startRow, startUp, t.running.startUp.Seconds()*1000)
	log.Printf("%s: first send accepted %v after a fresh start", t.side, t.running.startUp.Round(time.Millisecond))
	return nil
}

func (t *trial) hasRoom() bool { return diskUse(t.running.dir)+windowDiskBytes <= diskBytes }

func (t *trial) measureLoad(ctx context.Context, r row) error {
	for window := range t.windows {
		if !t.hasRoom() {
			if err := t.restart(ctx); err != nil {
				return err
			}
		}
		if window == 0 || t.cold {
			if err := t.warm(ctx, r); err != nil {
				return err
			}
		}
		result, err := t.apply(ctx, r, t.options(r, t.window), "window")
		if err != nil {
			return err
		}
		t.add(r.name, rate, result.Rate)
		t.add(r.name, serverCPU, result.Server.MicrosPerMessage)
		t.add(r.name, p99, result.Latencies[0].P99)
		t.add(r.name, generatorCPU, result.Generator.Cores)
		for _, fault := range result.Errors {
			t.note(r, "window %d had %d errors: %s (%.100q)", window+1, fault.Count, fault.Cause, fault.Example)
		}
		if result.ClientBound() {
			t.note(r, "the generator's core was full, so it may have set the rate")
		}
	}
	return nil
}

// warm runs a round of the row's load, and repeats it until a JVM has stopped getting cheaper.
func (t *trial) warm(ctx context.Context, r row) error {
	least, most := time.Duration(0), min(rowWarmUp, t.warmUp)
	if t.cold {
		least, most = coldWarmUp, t.warmUp
	}
	t.cold = false
	o := t.options(r, min(warmUpRound, t.window))
	o.BodyBytes = min(o.BodyBytes, 128) // the same code runs, on less disk
	var costs []float64
	for began := time.Now(); ; {
		result, err := t.apply(ctx, r, o, "warm-up")
		if err != nil || t.side == apogee {
			return err
		}
		costs = append(costs, result.Server.MicrosPerMessage)
		if spent := time.Since(began); spent >= least && level(costs) {
			return nil
		} else if spent >= most || !t.hasRoom() {
			t.note(r, "warming stopped after %v, before the cost of a message was seen to be level", spent.Round(time.Second))
			return nil
		}
	}
}

// level reports whether none of the last three costs beat the best before them by 3%.
func level(costs []float64) bool {
	recent := len(costs) - 3
	return recent > 0 && slices.Min(costs[recent:]) > 0.97*slices.Min(costs[:recent])
}

func (t *trial) options(r row, window time.Duration) bench.Options {
	o := bench.Defaults()
	o.NameServer, o.ServerCPU, o.Duration = t.running.nameServer, t.running.processes.cpu, window
	o.Timeout = 30 * time.Second // a cold JVM that shares one core with its compiler can stall
	r.load(&o)
	o.Count = min(o.Count, windowDiskBytes/(o.BodyBytes+overheadBytes))
	return o
}

// apply runs a load once, with its check, and watches the server's memory meanwhile.
func (t *trial) apply(ctx context.Context, r row, o bench.Options, purpose string) (result *bench.Result, err error) {
	peak := t.running.processes.peakMB(func() { result, err = bench.Run(ctx, o) })
	if err != nil {
		return nil, err
	}
	t.add(memoryRow, peakMemory, peak)
	log.Printf("%s: %s, %s: %.0f/s for %.2f s, server %.2f µs each and %.0f%% busy, generator %.2f µs and %.0f%%, p50 %.2f ms, p99 %.2f ms, %.0f MB",
		t.side, r.name, purpose, result.Rate, result.Seconds, result.Server.MicrosPerMessage, 100*result.Server.Cores,
		result.Generator.MicrosPerMessage, 100*result.Generator.Cores, result.Latencies[0].P50, result.Latencies[0].P99, peak)
	return result, nil
}

func (t *trial) note(r row, format string, args ...any) {
	if note := fmt.Sprintf("%s, %s: %s.", t.side, r.name, fmt.Sprintf(format, args...)); !slices.Contains(t.notes, note) {
		t.notes = append(t.notes, note)
	}
}
