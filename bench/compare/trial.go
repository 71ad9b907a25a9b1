//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"strings"
	"time"

	"github.com/apogee/apogee/bench/rig"
)

const settleTime = 2 * time.Second // before a server counts as idle

// A trial measures one side, on one server for as long as that lasts.
type trial struct {
	*config
	all     *figures
	side    side
	parent  string
	running *rig.Server
	used    bool // the running server has had load
	cold    bool // it has not been warmed
	workers map[string]*rig.Worker

	row      row
	clients  rig.Processes // of the workers that it uses
	warming  bool
	profiles int // taken of it
}

// measure goes on after a cell has failed, unless the server cannot be started.
func measure(ctx context.Context, c *config, all *figures, s side, dir string) (failures error) {
	chosen := slices.DeleteFunc(slices.Clone(c.rows), func(r row) bool { return !r.concerns(s) })
	if len(chosen) == 0 {
		return nil
	}
	has := func(name string) bool { return slices.ContainsFunc(chosen, func(r row) bool { return r.name == name }) }
	if has(memoryRow) && !slices.ContainsFunc(chosen, func(r row) bool { return r.weighed }) {
		chosen = slices.Insert(chosen, 0, pipelined) // a peak needs some load
	}
	t := &trial{config: c, all: all, side: s, parent: dir, workers: map[string]*rig.Worker{}}
	defer func() { failures = errors.Join(failures, t.stop()) }()
	starts := 1
	if s == apogee && has(startRow) {
		starts = c.Windows
	}
	for range starts {
		if err := t.restart(ctx); err != nil {
			return t.fail("its start", err)
		}
		all.add(key{s, startRow, "", startUp}, t.running.StartUp.Seconds()*1000)
	}
	if has(memoryRow) {
		time.Sleep(settleTime)
		all.add(key{s, memoryRow, "", idleMemory}, t.running.Processes.AnonymousMB())
	}
	for _, t.row = range chosen {
		if t.row.drive == nil {
			continue
		}
		t.profiles = 0
		began := time.Now()
		err := t.measureCell(ctx)
		if err == nil {
			t.announce(time.Since(began))
			continue
		}
		if all.forget(s, t.row.name); ctx.Err() != nil {
			break
		}
		// What the failure left behind must not count against the next cell.
		failures = errors.Join(failures, t.fail(t.row.name, errors.Join(err, t.stop())))
	}
	return failures
}

func (t *trial) fail(what string, err error) error {
	log.Printf("%s: %s FAILED: %v", t.side, what, err)
	cause, _, _ := strings.Cut(err.Error(), "\n")
	t.all.notes = append(t.all.notes, fmt.Sprintf("**%s, %s failed:** %s", t.side, what, cause))
	return fmt.Errorf("%s, %s: %w", t.side, what, err)
}

// announce prints the lines that a cell has added to.
func (t *trial) announce(took time.Duration) {
	for _, l := range t.all.lines([]row{t.row}) {
		if l.peer == t.side || l.peer.rival() == t.side {
			log.Printf("== %s, in %v: %s", t.side, took.Round(time.Second), strings.Join(l.cells(), " | "))
		}
	}
}

func (t *trial) stop() error {
	t.stopWorkers()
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
	if t.running, err = t.side.start(ctx, t.config, t.parent); err != nil {
		return err
	}
	t.used, t.cold = false, true
	log.Printf("%s: serving %v after a fresh start", t.side, t.running.StartUp.Round(time.Millisecond))
	return nil
}

// makeRoom leaves a server running that suits the next window, and reports whether it lost its messages.
// Deleting a topic frees no disk at once. Apogee is quick to replace, and RocketMQ is not.
func (t *trial) makeRoom(ctx context.Context) (emptied bool, err error) {
	switch {
	case t.running == nil || t.row.fresh && t.used:
	case float64(rig.DiskUse(t.running.Dir)/t.side.copies()) <= t.diskGB*1e9:
		return false, nil
	case t.side.product == rocketMQProduct && !t.side.ThreeCopies:
		log.Printf("%s: deleting its old log", t.side)
		return true, t.running.Trim(ctx)
	}
	return true, t.restart(ctx)
}

func (t *trial) measureCell(ctx context.Context) error {
	windows := t.Windows
	if t.row.once || t.row.fresh && !t.side.ours() { // RocketMQ is slow to start
		windows = 1
	}
	var round func() error
	for range windows {
		emptied, err := t.makeRoom(ctx)
		if err == nil && (emptied || round == nil) {
			t.used, t.clients = true, nil
			if round, err = t.row.drive(ctx, t); err == nil && !t.row.fresh {
				err = t.warm(ctx, round)
			}
		}
		if err != nil {
			return err
		}
		share := watchCompilers(t.running.Processes)
		if err := round(); err != nil {
			return err
		}
		t.record("", compiling, share())
	}
	if share := t.all.get(key{t.side, t.row.name, "", compiling}); share > quietCompilers && !t.row.fresh {
		t.note("its compilers still took %.0f%% of its CPU, so the ratio may be high", 100*share)
	}
	return nil
}

// record keeps a figure of the present cell, unless that is being warmed.
func (t *trial) record(part string, m metric, value float64) {
	if !t.warming {
		t.all.add(key{t.side, t.row.name, part, m}, value)
	}
}

// recordTraffic takes the server's CPU for a message, and the client's share of its core.
func (t *trial) recordTraffic(part string, perSecond, micros, clientShare float64) {
	t.record(part, rate, perSecond)
	t.record(part, serverCPU, micros)
	t.record(part, clientCPU, clientShare)
	purpose := "window"
	if t.warming {
		purpose = "warm-up"
	}
	log.Printf("%s: %s, %s: %.0f/s, server %.2f µs each and %.0f%% busy, client %.0f%%",
		t.side, strings.TrimSpace(t.row.name+" "+part), purpose, perSecond, micros, perSecond*micros/1e4, 100*clientShare)
}

// timed records work that moves count messages through another process, whose CPU time clientCPU reads.
func (t *trial) timed(ctx context.Context, part string, count int, clientCPU func() time.Duration, work func() error) error {
	defer t.profileWindow(ctx, part)()
	server, client, began := t.running.Processes.CPU(), clientCPU(), time.Now()
	if err := work(); err != nil {
		return err
	}
	seconds := time.Since(began).Seconds()
	server, client = t.running.Processes.CPU()-server, clientCPU()-client
	t.recordTraffic(part, float64(count)/seconds, server.Seconds()*1e6/float64(count), client.Seconds()/seconds)
	return nil
}

func (t *trial) note(format string, args ...any) {
	if note := fmt.Sprintf("%s, %s: %s.", t.side, t.row.name, fmt.Sprintf(format, args...)); !t.warming && !slices.Contains(t.all.notes, note) {
		t.all.notes = append(t.all.notes, note)
	}
}
