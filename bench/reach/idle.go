//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/apogee/apogee/bench/rig"
	"github.com/apogee/apogee/internal/bench"
)

const (
	idleConnections = 10_000
	groupMembers    = 8 // of a topic with 16 queues, so each holds two pulls
	// idleSettle lets the server store the newcomers' groups and offsets.
	idleSettle = 6 * time.Second
)

func (t *trial) idle(ctx context.Context) (err error) {
	o := t.options()
	o.Connections = groupMembers
	crowd, err := bench.NewCrowd(ctx, o)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, crowd.Leave()) }()
	for _, t.stage = range stages {
		connections := t.size(t.stage, idleConnections, groupMembers)
		if err := crowd.Grow(connections, bench.IdleCycle); err != nil {
			return err
		}
		if err := sleep(ctx, idleSettle); err != nil {
			return err
		}
		if err := t.watchIdle(ctx, crowd, connections); err != nil {
			return err
		}
	}
	return nil
}

func (t *trial) watchIdle(ctx context.Context, crowd *bench.Crowd, connections int) error {
	server := t.server.Processes
	_, before, err := server.DiskBytes()
	if err != nil {
		return err
	}
	pulls, cpu, start := crowd.Pulls(), server.CPU(), time.Now()
	peak := server.PeakMB(func() { err = sleep(ctx, bench.IdleCycle) })
	if err != nil {
		return err
	}
	share := 100 * (server.CPU() - cpu).Seconds() / time.Since(start).Seconds()
	_, after, err := server.DiskBytes()
	if err != nil {
		return err
	}
	t.record("Idle: connections", fmt.Sprintf("%s (%s pulls renewed in %v)",
		rig.Thousands(float64(connections)), rig.Thousands(float64(crowd.Pulls()-pulls)), bench.IdleCycle), "", false)
	t.recordMemory("Idle: peak anonymous memory", peak*1e6, 300)
	t.record("Idle: share of a core", fmt.Sprintf("%.2f%%", share), "under 2%", share < 2)
	t.record("Idle: written to disk", rig.Thousands(after-before)+" B", "0 B", after == before)
	return nil
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
