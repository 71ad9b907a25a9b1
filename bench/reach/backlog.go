//go:build linux

package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"slices"
	"sync"
	"time"

	"github.com/apogee/apogee/bench/rig"
	"github.com/apogee/apogee/internal/bench"
)

const (
	backlogMessages = 100_000_000
	backlogBatch    = 128
	// topUp is sent just before the kill, so that the server has had no lull to checkpoint in.
	topUp        = backlogMessages / 100
	liveRate     = 5000
	samplePlaces = 50
)

func (t *trial) backlog(ctx context.Context) error {
	if err := t.warm(ctx); err != nil {
		return err
	}
	empty, err := t.medianSendRate(ctx)
	if err != nil {
		return err
	}
	o := t.options()
	o.Batch, o.InFlight, o.Duration, o.Count = backlogBatch, 8, time.Hour, t.size(full, backlogMessages+topUp, backlogBatch)
	b, err := bench.NewBacklog(ctx, o)
	if err != nil {
		return err
	}
	for _, t.stage = range stages {
		filling := t.server.Processes.PeakMB(func() { err = t.fill(ctx, b, empty) })
		if err != nil {
			return err
		}
		err = t.crash(ctx, "Backlog: restart after kill -9", func() error {
			_, err := b.Sample(ctx, 1)
			return err
		})
		if err != nil {
			return err
		}
		reading := t.server.Processes.PeakMB(func() { err = t.readCold(ctx, b) })
		if err != nil {
			return err
		}
		t.recordMemory("Backlog: peak anonymous memory", max(filling, reading)*1e6, 256)
		checked, err := b.Sample(ctx, samplePlaces)
		if err != nil {
			return err
		}
		t.record("Backlog: messages sampled, all intact", rig.Thousands(float64(checked)), "", false)
	}
	return nil
}

func (t *trial) fill(ctx context.Context, b *bench.Backlog, emptyRate float64) error {
	size := t.size(t.stage, backlogMessages, backlogBatch)
	filled, err := b.Grow(ctx, size)
	if err != nil {
		return err
	}
	t.record("Backlog: unconsumed messages", fmt.Sprintf("%s (filled at %s/s; %.1f GB on disk)",
		rig.Thousands(float64(size)), rig.Thousands(filled), float64(rig.DiskUse(t.server.Dir))/1e9), "", false)
	rate, err := t.medianSendRate(ctx)
	if err != nil {
		return err
	}
	t.recordRate("Backlog: send rate against a nearly empty broker's", rate, emptyRate, 0.9)
	_, err = b.Grow(ctx, t.size(t.stage, backlogMessages+topUp, backlogBatch))
	return err
}

func (t *trial) medianSendRate(ctx context.Context) (_ float64, err error) {
	rates := make([]float64, t.Windows)
	for i := range rates {
		if rates[i], err = t.sendRate(ctx); err != nil {
			return 0, err
		}
	}
	return rig.Median(rates), nil
}

// A reader is one way to read the backlog, and what each of its windows measured.
type reader struct {
	name             string
	limit            int
	p99, rate, bytes []float64
}

// readCold alternates windows of live sends alone and beside each reader. It must follow a
// restart, since pages that the server has mapped cannot be evicted.
func (t *trial) readCold(ctx context.Context, b *bench.Backlog) (err error) {
	alone, readers := make([]float64, t.Windows), []*reader{{name: "paced", limit: t.readRate}, {name: "flat-out"}}
	if err := rig.Evict(t.server.Dir); err != nil {
		return fmt.Errorf("cannot empty the page cache: %w; choose a --dir on a local disk", err)
	}
	for i := range alone {
		if alone[i], err = t.liveP99(ctx, "no"); err != nil {
			return err
		}
		for _, r := range readers {
			if err := t.readBeside(ctx, b, r); err != nil {
				return err
			}
		}
	}
	base := rig.Median(alone)
	for _, r := range readers {
		title := "Backlog: live sends' p99 beside a " + r.name + " cold consumer"
		if len(r.p99) == 0 {
			t.record(title, "none: the backlog ran out", "", false)
			continue
		}
		p99 := rig.Median(r.p99)
		t.record(title, fmt.Sprintf("%.2fx (%.2f ms against %.2f ms; it read %s/s, with %.0f MB/s from disk, in %d windows)",
			p99/base, p99, base, rig.Thousands(rig.Median(r.rate)), rig.Median(r.bytes)/1e6, len(r.p99)), "at most 2x", p99 <= 2*base)
	}
	return nil
}

func (t *trial) readBeside(ctx context.Context, b *bench.Backlog, r *reader) error {
	before, _, err := t.server.Processes.DiskBytes()
	if err != nil {
		return err
	}
	var (
		wg      sync.WaitGroup
		rate    float64
		drained bool
		readErr error
	)
	reading, stop := context.WithCancel(ctx)
	start := time.Now()
	wg.Go(func() { rate, drained, readErr = b.Read(reading, r.limit) })
	p99, liveErr := t.liveP99(ctx, "a "+r.name)
	stop()
	wg.Wait()
	after, _, err := t.server.Processes.DiskBytes()
	if !drained { // or the live sends had part of the window to themselves
		r.p99, r.rate = append(r.p99, p99), append(r.rate, rate)
		r.bytes = append(r.bytes, (after-before)/time.Since(start).Seconds())
	}
	return cmp.Or(liveErr, readErr, err)
}

// liveP99 is in milliseconds, from when a send was due until it was acknowledged.
func (t *trial) liveP99(ctx context.Context, beside string) (float64, error) {
	o := t.options()
	o.Load, o.Rate = bench.Latency, liveRate
	result, err := t.run(ctx, o)
	if err != nil {
		return 0, err
	}
	p99 := func(of string) float64 {
		return result.Latencies[slices.IndexFunc(result.Latencies, func(p bench.Percentiles) bool { return p.Of == of })].P99
	}
	log.Printf("Live sends beside %s consumer: p99 %.2f ms, and %.2f ms for the generator's own lateness; server %.0f%% busy, generator %.0f%%",
		beside, p99(bench.DueToAck), p99(bench.DueToWrite), 100*result.Server.Cores, 100*result.Generator.Cores)
	return p99(bench.DueToAck), nil
}
