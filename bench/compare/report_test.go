//go:build linux

package main

import (
	"strings"
	"testing"
)

func TestReportJudgesEachKindOfGoal(t *testing.T) {
	ours := &figures{samples: map[key][]float64{
		{"pipelined-1k", rate}:        {900_000, 210_000, 100_000},
		{"batch", serverCPU}:          {2},
		{"connections", rate}:         {50_000},
		{memoryRow, idleMemory}:       {10},
		{memoryRow, peakMemory}:       {40, 80, 50},
		{"pipelined-1k-fresh", rate}:  {60_000},
		{"timer-burst", burstEnd}:     {1200},
		{"timer-memory", addedMemory}: {12},
	}}
	theirs := &figures{samples: map[key][]float64{{"pipelined-1k", rate}: {30_000}, {"pipelined-1k-fresh", rate}: {6000}, {"batch", serverCPU}: {7}}}
	text := report(&config{rows: rows}, map[side]*figures{apogee: ours, asyncRocketMQ: theirs}, "")
	for _, want := range []string{
		"| 210,000/s (0.00 µs) | 30,000/s (0.00 µs), fsync off | 7.00x | 7x in messages/s | yes |", // the median
		"| 3.50x | 4x in CPU | **no** |",             // less is better
		"| – | – | 3x in messages/s | – |",           // no verdict without the peer
		"| 10 MB | – | – | at most 30 MB | yes |",    // a limit needs no peer
		"| 80 MB | – | – | at most 75 MB | **no** |", // a peak is the highest
		"| – | – | – | at most 100 ms | – |",
		"| 10.00x | – | – |", // no goal, no verdict
		"| 1,200 ms | – | – | at most 1,000 ms | **no** |",
		"| 12 MiB | – | – | at most 50 MiB | yes |",
	} {
		if !strings.Contains(text, want) {
			t.Errorf("%q is missing from:\n%s", want, text)
		}
	}
}

func TestLevel(t *testing.T) {
	if level([]float64{90, 60, 45, 40, 36}) || level([]float64{30, 30, 30}) {
		t.Error("costs that are falling, or too few, passed for level")
	}
	if !level([]float64{90, 31, 35, 30.5, 33}) {
		t.Error("costs that only wobble did not pass for level")
	}
}
