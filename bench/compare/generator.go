//go:build linux

package main

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/apogee/apogee/internal/bench"
)

const (
	windowDiskBytes = 2e9 // the most that a timed window may write
	overheadBytes   = 400 // about what a message takes beyond its body, in a request or in a log

	warmUpBodyBytes, warmUpBacklog, warmUpQueries = 128, 30_000, 5000
)

// generate drives one of the generator's loads, with changes to its defaults.
func generate(load bench.Load, changes ...func(*options)) driver {
	return func(ctx context.Context, t *trial) (func() error, error) {
		return func() error { return t.apply(ctx, t.options(ctx, load, changes), false) }, nil
	}
}

// generateCold evicts the server's data before each timed part.
func generateCold(load bench.Load, changes ...func(*options)) driver {
	return func(ctx context.Context, t *trial) (func() error, error) {
		return func() error {
			o := t.options(ctx, load, changes)
			if t.warming {
				return t.apply(ctx, o, false)
			}
			var notChilled error
			o.AroundWindow = func() func() {
				notChilled = cmp.Or(notChilled, t.running.Chill())
				return t.profileWindow(ctx, "")
			}
			before, _, noBefore := t.running.Processes.DiskBytes()
			failure := t.apply(ctx, o, true)
			after, _, noAfter := t.running.Processes.DiskBytes()
			t.note("it read %.1f times the bodies' bytes from disk", (after-before)/float64(o.Passes*o.Count*o.BodyBytes))
			return cmp.Or(failure, notChilled, noBefore, noAfter)
		}, nil
	}
}

// overTopics spreads the pipelined load over many topics of 4 queues.
func overTopics(topics int) driver {
	return func(ctx context.Context, t *trial) (func() error, error) {
		o := t.options(ctx, bench.Send, nil)
		o.Queues = 4
		fleet, err := bench.NewFleet(ctx, o)
		if err == nil {
			err = fleet.GrowAtOnce(ctx, t.Scaled(topics, 1))
		}
		return func() error {
			result, err := fleet.Send(ctx, t.options(ctx, bench.Send, nil))
			if err != nil {
				return err
			}
			t.recordResult(result)
			return fleet.Check(ctx)
		}, err
	}
}

// aim points options at the running server.
func (t *trial) aim(o options) options {
	o.NameServer, o.Access = t.running.NameServer, t.running.Access
	o.ServerCPU, o.ServerMemory = t.running.Processes.CPU, t.running.Processes.AnonymousBytes
	o.Timeout = 30 * time.Second // a cold JVM that shares one core with its compiler can stall
	return o
}

// options describe the next round. One that warms runs the same code as a timed one, on less disk.
func (t *trial) options(ctx context.Context, load bench.Load, changes []func(*options)) options {
	o := t.aim(bench.DefaultsFor(load))
	o.Passes, o.AroundWindow = t.Windows, func() func() { return t.profileWindow(ctx, "") }
	o.AllowEarly = !t.side.ours() && load == bench.TimerLone // RocketMQ promises only the second
	if load == bench.TimerBurst && t.side.ours() {
		o.Duration /= 4 // RocketMQ needs the rest to accept the burst
	}
	for _, change := range changes {
		change(&o)
	}
	window := t.Window
	if t.warming {
		window = min(window, time.Second)
		o.BodyBytes, o.Queries = min(o.BodyBytes, warmUpBodyBytes), warmUpQueries
		if load == bench.TimerBurst {
			o.Load = bench.Timer // which need not reach its count
		}
	}
	if slices.Contains([]bench.Load{bench.Send, bench.Latency, bench.Timer, bench.Transaction}, load) {
		o.Duration, o.Count = window, min(o.Count, windowDiskBytes/footprint(o))
		return o
	}
	if t.warming {
		o.Duration, o.Count = window, warmUpBacklog
	}
	o.Count, o.Queries = t.Scaled(o.Count, o.Batch), t.Scaled(o.Queries, 1)
	return o
}

// footprint is the disk that one message takes. A held one is stored again when it is released.
func footprint(o options) int {
	if o.Load == bench.Timer || o.Load == bench.Transaction {
		return 2 * (o.BodyBytes + overheadBytes)
	}
	return o.MeanBodyBytes() + overheadBytes
}

// apply runs a load once, with its check, and watches the server's memory meanwhile.
func (t *trial) apply(ctx context.Context, o options, fromDisk bool) (err error) {
	var result *bench.Result
	peak := t.running.Processes.PeakMB(func() { result, err = bench.Run(ctx, o) })
	if err != nil {
		return err
	}
	t.recordResult(result)
	if t.row.weighed {
		t.all.add(key{t.side, memoryRow, "", peakMemory}, peak)
	}
	if t.row.once && o.Load != bench.TimerLone && result.Check.Acknowledged < int64(o.Count) {
		t.note("only %d of %d messages were accepted", result.Check.Acknowledged, o.Count)
	}
	if t.side == apogee && !t.warming && !t.row.fresh && t.all.limits[t.row.name] == "" {
		t.all.limits[t.row.name], err = t.bareLimits(ctx, o, fromDisk)
	}
	return err
}

func (t *trial) recordResult(result *bench.Result) {
	const least = 0.001 // a figure of 0 would read as not measured
	t.recordTraffic("", result.Rate, result.Server.MicrosPerMessage, result.Generator.Cores)
	t.record("", messages, float64(result.Messages))
	t.record("", p99, max(result.Latencies[0].P99, least))
	t.record("", burstEnd, max(result.BurstMillis, least))
	t.record("", firstQuery, result.FirstQueryMillis)
	if result.AddedMiB != nil {
		t.record("", addedMemory, max(*result.AddedMiB, least))
	}
	for _, fault := range result.Errors {
		t.note("a window had %d errors: %s (%.100q)", fault.Count, fault.Cause, fault.Example)
	}
}
