//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"time"

	"github.com/apogee/apogee/bench/rig"
	"github.com/apogee/apogee/internal/bench"
)

// Deleting a topic frees no disk at once. So a timed window may write windowDiskBytes, and a
// server without room for the next load is replaced by a fresh one.
const (
	diskBytes       = 10e9
	windowDiskBytes = 2e9
	overheadBytes   = 400 // what a stored message takes beyond its body, rounded up
)

const settleTime = 2 * time.Second // before a server counts as idle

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
	if m == peakMemory {
		return slices.Max(f.samples[key{row, m}])
	}
	return rig.Median(f.samples[key{row, m}])
}

// A trial measures one side.
type trial struct {
	*config
	side    side
	parent  string
	running *rig.Server
	used    bool // the running server has had load
	cold    bool // it has not been warmed
	figures
}

func measure(ctx context.Context, c *config, s side, dir string) (_ *figures, err error) {
	var loads []row
	starts, memory := 1, false
	for _, r := range c.rows {
		switch {
		case !r.concerns(s):
		case r.name == startRow:
			if s == apogee {
				starts = c.Windows
			}
		case r.name == memoryRow:
			memory = true
		default:
			loads = append(loads, r)
		}
	}
	if memory && len(loads) == 0 {
		loads = []row{pipelined} // a peak needs some load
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
		t.add(memoryRow, idleMemory, t.running.Processes.AnonymousMB())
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
	return running.Stop()
}

func (t *trial) restart(ctx context.Context) (err error) {
	if err := t.stop(); err != nil {
		return err
	}
	if shape := t.side.shape(); t.side.ours() {
		t.running, err = t.StartApogee(ctx, t.parent, shape)
	} else {
		t.running, err = t.StartRocketMQ(ctx, t.parent, t.rocketMQ, shape)
	}
	if err != nil {
		return err
	}
	t.used, t.cold = false, true
	if t.side == apogee || t.get(startRow, startUp) == 0 {
		t.add(startRow, startUp, t.running.StartUp.Seconds()*1000)
	}
	log.Printf("%s: first send accepted %v after a fresh start", t.side, t.running.StartUp.Round(time.Millisecond))
	return nil
}

func (t *trial) hasRoom(o bench.Options) bool {
	return rig.DiskUse(t.running.Dir)/int64(t.side.copies())+int64(o.Count*footprint(o)) <= diskBytes
}

// footprint is the disk that one message takes. A held one is stored again when it is released.
func footprint(o bench.Options) int {
	if o.Load == bench.Timer || o.Load == bench.TimerBurst || o.Load == bench.Transaction {
		return 2 * (o.BodyBytes + overheadBytes)
	}
	return o.BodyBytes + overheadBytes
}

func (t *trial) measureLoad(ctx context.Context, r row) error {
	windows := t.Windows
	if r.sized || r.fresh && t.side != apogee { // RocketMQ is slow to start
		windows = 1
	}
	o := t.options(r, t.Window)
	for window := range windows {
		if r.fresh && t.used || !t.hasRoom(o) {
			if err := t.restart(ctx); err != nil {
				return err
			}
		}
		if !r.fresh && (window == 0 || t.cold) {
			if err := t.warm(ctx, r); err != nil {
				return err
			}
		}
		result, err := t.apply(ctx, r, o, "window")
		if err != nil {
			return err
		}
		if r.sized && r.load != bench.TimerLone && result.Check.Acknowledged < int64(o.Count) {
			t.note(r, "only %d of %d messages were accepted", result.Check.Acknowledged, o.Count)
		}
		t.record(r, window, result)
	}
	return nil
}

func (t *trial) record(r row, window int, result *bench.Result) {
	const least = 0.001 // a figure of 0 would read as not measured
	t.add(r.name, messages, float64(result.Messages))
	t.add(r.name, rate, result.Rate)
	t.add(r.name, serverCPU, result.Server.MicrosPerMessage)
	t.add(r.name, p99, max(result.Latencies[0].P99, least))
	t.add(r.name, generatorCPU, result.Generator.Cores)
	t.add(r.name, burstEnd, max(result.BurstMillis, least))
	t.add(r.name, firstQuery, result.FirstQueryMillis)
	if result.AddedMiB != nil {
		t.add(r.name, addedMemory, max(*result.AddedMiB, least))
	}
	for _, fault := range result.Errors {
		t.note(r, "window %d had %d errors: %s (%.100q)", window+1, fault.Count, fault.Cause, fault.Example)
	}
	if result.ClientBound() {
		t.note(r, "the generator's core was full, so it may have set the rate")
	}
}

func (t *trial) options(r row, window time.Duration) bench.Options {
	o := bench.DefaultsFor(r.load)
	o.Timeout = 30 * time.Second // a cold JVM that shares one core with its compiler can stall
	o.Passes = t.Windows
	o.AllowEarly = t.side != apogee && r.load == bench.TimerLone // RocketMQ promises only the second
	if r.tune != nil {
		r.tune(&o, t.side)
	}
	if r.sized {
		o.Count = t.Scaled(o.Count, o.Batch)
	} else {
		o.Duration, o.Count = window, min(o.Count, windowDiskBytes/footprint(o))
	}
	return o
}

// apply runs a load once, with its check, and watches the server's memory meanwhile.
func (t *trial) apply(ctx context.Context, r row, o bench.Options, purpose string) (result *bench.Result, err error) {
	t.used, o.Access = true, t.running.Access
	o.NameServer, o.ServerCPU, o.ServerMemory = t.running.NameServer, t.running.Processes.CPU, t.running.Processes.AnonymousBytes
	peak := t.running.Processes.PeakMB(func() { result, err = bench.Run(ctx, o) })
	if err != nil {
		return nil, err
	}
	if r.concerns(asyncRocketMQ) { // so that both peaks come from the same loads
		t.add(memoryRow, peakMemory, peak)
	}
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
