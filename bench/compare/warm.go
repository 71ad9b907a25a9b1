//go:build linux

package main

import (
	"context"
	"slices"
	"time"

	"github.com/apogee/apogee/internal/bench"
)

const (
	warmUpRound = time.Second
	// A JVM on one core compiles in bursts, with lulls that would pass for a level rate.
	coldWarmUp = 45 * time.Second
	// rowWarmUp bounds the warming of a warm JVM for another load.
	rowWarmUp     = 8 * time.Second
	warmUpBacklog = 30_000
)

// warm brings the server to the state of one that has been running the row's load.
func (t *trial) warm(ctx context.Context, r row) error {
	cold := t.cold
	t.cold = false
	o := t.warmUpOptions(r)
	if !t.side.ours() {
		return t.warmJVM(ctx, r, o, cold)
	}
	if cold {
		if _, err := t.apply(ctx, r, t.WarmUp(), "filling"); err != nil {
			return err
		}
	}
	_, err := t.apply(ctx, r, o, "warm-up")
	return err
}

// warmUpOptions describe a short round that runs the same code as the row, on less disk.
func (t *trial) warmUpOptions(r row) bench.Options {
	round := min(warmUpRound, t.Window)
	o := t.options(r, round)
	o.BodyBytes = min(o.BodyBytes, 128)
	if r.sized {
		o.Duration, o.Count = round, min(o.Count, warmUpBacklog)
	}
	if o.Load == bench.TimerBurst {
		o.Load = bench.Timer // which need not reach its count
	}
	return o
}

// warmJVM repeats a round until it has stopped getting cheaper.
func (t *trial) warmJVM(ctx context.Context, r row, o bench.Options, cold bool) error {
	least, most := time.Duration(0), min(rowWarmUp, t.warmUp)
	if cold {
		least, most = coldWarmUp, t.warmUp
	}
	var costs []float64
	for began := time.Now(); ; {
		result, err := t.apply(ctx, r, o, "warm-up")
		if err != nil || !cold && (r.load == bench.TimerBurst || r.load == bench.TimerLone) { // their figures are not costs
			return err
		}
		costs = append(costs, result.Server.MicrosPerMessage)
		if spent := time.Since(began); spent >= least && level(costs) {
			return nil
		} else if len(costs) > levelRounds && spent >= most || spent >= t.warmUp || !t.hasRoom(t.options(r, t.Window)) {
			t.note(r, "warming stopped after %v, before the cost of a message was seen to be level", spent.Round(time.Second))
			return nil
		}
	}
}

const levelRounds = 3

// level reports whether none of the last levelRounds costs beat the best before them by 3%.
func level(costs []float64) bool {
	recent := len(costs) - levelRounds
	return recent > 0 && slices.Min(costs[recent:]) > 0.97*slices.Min(costs[:recent])
}
