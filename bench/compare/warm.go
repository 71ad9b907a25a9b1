//go:build linux

package main

import (
	"context"
	"time"

	"github.com/apogee/apogee/bench/rig"
	"github.com/apogee/apogee/internal/bench"
)

// A JVM is warm once its compilers have taken under quietCompilers of its CPU in quietRounds in a row.
const (
	quietCompilers = 0.05
	quietRounds    = 3
)

// warm brings the server, and any client, to the state of one that has been running the row's load.
func (t *trial) warm(ctx context.Context, round func() error) error {
	t.warming = true
	defer func() { t.warming, t.cold = false, false }()
	least, most := time.Duration(0), t.warmUp/4
	if t.cold && t.side.ours() {
		if _, err := bench.Run(ctx, t.aim(t.WarmUp())); err != nil {
			return err
		}
	} else if t.cold { // a JVM on one core compiles in bursts, with lulls that would pass for the end
		least, most = t.warmUp*2/3, t.warmUp
	}
	if t.row.slow {
		least, most = 3*least, 3*most
	}
	for began, quiet := time.Now(), 0; ; {
		server, client := watchCompilers(t.running.Processes), watchCompilers(t.clients)
		if err := round(); err != nil || t.running.Processes.Compiling()+t.clients.Compiling() == 0 { // with no JVM, one round will do
			return err
		}
		if quiet++; max(server(), client()) > quietCompilers {
			quiet = 0
		}
		if spent := time.Since(began); spent >= most || spent >= least && quiet >= quietRounds {
			return nil
		}
	}
}

// watchCompilers returns what reads the compilers' share of the CPU that the processes use from now on.
func watchCompilers(p rig.Processes) (share func() float64) {
	compiled, used := p.Compiling(), p.CPU()
	return func() float64 { return float64(p.Compiling()-compiled) / float64(max(1, p.CPU()-used)) }
}
