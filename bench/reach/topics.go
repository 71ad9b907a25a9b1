//go:build linux

package main

import (
	"context"
	"fmt"
	"time"

	"github.com/apogee/apogee/bench/rig"
	"github.com/apogee/apogee/internal/bench"
)

const (
	topicCount    = 50_000
	queuesOfTopic = 4
	clientTimeout = 3 * time.Second
)

func (t *trial) topics(ctx context.Context) error {
	o := t.options()
	o.Queues = queuesOfTopic
	fleet, err := bench.NewFleet(ctx, o)
	if err != nil {
		return err
	}
	var creating time.Duration // from the first topic on
	for _, t.stage = range stages {
		count, start := t.size(t.stage, topicCount, 1), time.Now()
		if err := fleet.Grow(ctx, count); err != nil {
			return err
		}
		creating += time.Since(start)
		t.record("Topics / queues", rig.Thousands(float64(count))+" / "+rig.Thousands(float64(count*queuesOfTopic)), "", false)
		t.recordTime("Topics: creating all", creating, time.Minute)

		nameServer, broker, err := fleet.List(ctx)
		if err != nil {
			return err
		}
		t.recordTime("Topics: listing on the name server", nameServer, clientTimeout)
		t.recordTime("Topics: listing on the broker", broker, clientTimeout)

		if err := t.spread(ctx, fleet, count*queuesOfTopic); err != nil {
			return err
		}
		t.record("Topics: anonymous memory", fmt.Sprintf("%.0f MiB", t.server.Processes.AnonymousBytes()/(1<<20)), "", false)
		if err := t.crash(ctx, "Topics: restart after kill -9", func() error { return fleet.Check(ctx) }); err != nil {
			return err
		}
		if _, _, err := fleet.List(ctx); err != nil {
			return fmt.Errorf("after a restart: %w", err)
		}
	}
	return nil
}

// spread alternates windows of sends to one topic and to all. A send to every queue comes first,
// so that no window pays for a queue's first use, and last, so that a restart has each to recover.
func (t *trial) spread(ctx context.Context, fleet *bench.Fleet, queues int) (err error) {
	sweep := t.options()
	sweep.Count, sweep.Duration = queues, time.Hour
	if err := t.warm(ctx); err != nil {
		return err
	}
	if _, err := fleet.Send(ctx, sweep); err != nil {
		return err
	}
	few, all := make([]float64, t.Windows), make([]float64, t.Windows)
	for i := range t.Windows {
		if few[i], err = t.sendRate(ctx); err != nil {
			return err
		}
		result, err := fleet.Send(ctx, t.options())
		if err == nil {
			err = fleet.Check(ctx)
		}
		if err != nil {
			return err
		}
		logWindow("all topics", result)
		all[i] = result.Rate
	}
	t.recordRate("Topics: send rate over all queues against one topic's", rig.Median(all), rig.Median(few), 0.5)
	_, err = fleet.Send(ctx, sweep)
	return err
}
