//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math"
	"time"

	"github.com/apogee/apogee/bench/rig"
)

const (
	roundMessages, backlogMessages = 100_000, 500_000
	backlogTopic                   = "backlog"
	diskBytes                      = 9e9
)

// A trial measures one client in one row, with a new broker and a new process.
type trial struct {
	*config
	figures
	server *rig.Server
	worker *rig.Worker
	count  int // of a round's messages
	rounds int
}

func (t *trial) run(ctx context.Context, dir string) (err error) {
	if t.server, err = t.StartApogee(ctx, dir, rig.Shape{}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, t.server.Stop()) }()
	if t.count = t.Scaled(roundMessages, senders); t.row == consumeRow {
		t.count = t.Scaled(backlogMessages, 1)
		if err := fill(ctx, t.server.NameServer, backlogTopic, t.count); err != nil {
			return err
		}
	}
	if t.worker, err = rig.StartWorker(ctx, workerCommand(t.client, t.server.NameServer, dir)); err != nil {
		return err
	}
	defer t.worker.Stop()
	if err := t.warm(ctx); err != nil {
		return err
	}
	for range t.Windows {
		w, err := t.round(ctx, "window")
		if err != nil {
			return err
		}
		t.windows = append(t.windows, w)
	}
	return nil
}

// warm gives a Go client one round. Java goes on until three in a row fail to cut its cost by 3%.
func (t *trial) warm(ctx context.Context) error {
	best, flat := math.Inf(1), 0
	for began := time.Now(); ; {
		w, err := t.round(ctx, "warm-up")
		if err != nil || t.client == ours || t.client == stockGo {
			return err
		}
		if flat++; w.micros < 0.97*best {
			best, flat = w.micros, 0
		}
		level, took := flat >= 3, time.Since(began)
		if level && took >= t.warmUp/3 || took >= t.warmUp || rig.DiskUse(t.server.Dir) > diskBytes {
			t.cold = !level
			return nil
		}
	}
}

// round times one order, and then checks what came of it.
func (t *trial) round(ctx context.Context, purpose string) (w window, err error) {
	t.rounds++
	name := fmt.Sprint("round-", t.rounds)
	if t.row == consumeRow {
		name = backlogTopic
	}
	began, used := time.Now(), t.worker.Processes.CPU()
	if err := t.worker.Do(t.row, name, t.count); err != nil {
		return w, err
	}
	w.micros, w.rate = (t.worker.Processes.CPU()-used).Seconds()*1e6/float64(t.count), float64(t.count)/time.Since(began).Seconds()
	log.Printf("%s, %s, %s: %.2f µs each at %.0f/s", t.client, t.row, purpose, w.micros, w.rate)
	if t.row == consumeRow {
		return w, t.worker.Do("leave", name, t.count)
	}
	return w, readBack(ctx, t.server.NameServer, name, t.count, false)
}
