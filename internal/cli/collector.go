package cli

import (
	"context"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// The heap is mostly buffers, which cost the collector little, so it can afford to run sooner.
	usualGCPercent = 50
	// gRPC makes garbage for each call. When that has a small heap collected more than busyCycles
	// times a second, it may grow to busyHeapBytes.
	busyCycles, busyHeapBytes = 4, 48 << 20
)

// paceCollector sets the collector's percentage each second, until ctx ends.
func paceCollector(ctx context.Context) {
	ticks := time.NewTicker(time.Second)
	defer ticks.Stop()
	samples := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/heap/live:bytes"}}
	for before, set := uint64(0), 0; ctx.Err() == nil; {
		metrics.Read(samples)
		allocated := samples[0].Value.Uint64()
		if percent := gcPercent(allocated-before, samples[1].Value.Uint64()); percent != set {
			debug.SetGCPercent(percent)
			set = percent
		}
		before = allocated
		select {
		case <-ticks.C:
		case <-ctx.Done():
		}
	}
}

// gcPercent takes the bytes allocated in the last second, and those that are live.
func gcPercent(allocated, live uint64) int {
	live = max(live, 8<<20)
	if allocated < busyCycles*live*usualGCPercent/100 {
		return usualGCPercent
	}
	return max(usualGCPercent, int(busyHeapBytes*100/live)-100)
}
