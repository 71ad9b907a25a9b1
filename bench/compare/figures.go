//go:build linux

package main

import (
	"slices"

	"github.com/apogee/apogee/bench/rig"
)

// A metric is a kind of figure.
type metric string

const (
	rate        metric = "rate"
	serverCPU   metric = "CPU"
	p99         metric = "p99"
	worst       metric = "worst"
	idleMemory  metric = "idle memory"
	peakMemory  metric = "peak memory"
	startUp     metric = "start"
	burstEnd    metric = "end of burst"
	firstQuery  metric = "first query"
	addedMemory metric = "added memory"

	messages  metric = "messages"
	clientCPU metric = "client"   // as a share of its core
	compiling metric = "compiler" // as a share of the server's CPU
)

// figures are a run's samples, and remarks on them.
type figures struct {
	samples map[key][]float64
	limits  map[string]string // by row: what a bare socket and disk can do
	notes   []string
}

type key struct {
	side      side
	row, part string
	metric    metric
}

func newFigures() *figures {
	return &figures{samples: map[key][]float64{}, limits: map[string]string{}}
}

func (f *figures) add(k key, value float64) { f.samples[k] = append(f.samples[k], value) }

// get returns the median, or for a peak the highest, or 0 if nothing was measured.
func (f *figures) get(k key) float64 {
	switch {
	case len(f.samples[k]) == 0:
		return 0
	case k.metric == peakMemory || k.metric == worst:
		return slices.Max(f.samples[k])
	default:
		return rig.Median(f.samples[k])
	}
}

// forget drops the samples of a cell that failed.
func (f *figures) forget(s side, row string) {
	for k := range f.samples {
		if k.side == s && k.row == row {
			delete(f.samples, k)
		}
	}
}
