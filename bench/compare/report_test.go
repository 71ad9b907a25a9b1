//go:build linux

package main

import (
	"encoding/xml"
	"slices"
	"strings"
	"testing"
)

func someFigures() *figures {
	all := newFigures()
	all.samples = map[key][]float64{
		{apogee, "pipelined-1k", "", rate}:           {900_000, 210_000, 100_000},
		{apogee, "pipelined-1k", "", serverCPU}:      {3},
		{rocketMQ, "pipelined-1k", "", rate}:         {30_000},
		{rocketMQ, "pipelined-1k", "", serverCPU}:    {30},
		{apogee, "pipelined-128", "", rate}:          {300_000},
		{apogee, "pipelined-128", "", serverCPU}:     {3},
		{rocketMQ, "pipelined-128", "", rate}:        {3000},
		{rocketMQ, "pipelined-128", "", serverCPU}:   {4.5},
		{apogee, "batch", "", serverCPU}:             {2},
		{rocketMQ, "batch", "", serverCPU}:           {7},
		{apogee, "sdk", receiving, serverCPU}:        {40},
		{proxyRocketMQ, "sdk", receiving, serverCPU}: {20},
		{apogee, "connections", "", rate}:            {50_000},
		{apogee, memoryRow, "", idleMemory}:          {10},
		{apogee, memoryRow, "", peakMemory}:          {40, 80, 50},
		{apogee, "pipelined-1k-fresh", "", rate}:     {60_000},
		{rocketMQ, "pipelined-1k-fresh", "", rate}:   {6000},
		{apogee, "context-nats", "", serverCPU}:      {3},
		{nats, "context-nats", "", serverCPU}:        {6.9},
	}
	return all
}

func TestReportRanksAndJudges(t *testing.T) {
	text := report(&config{rows: rows}, someFigures(), "")
	rest := text
	for _, want := range []string{ // in this order
		"| 0.50x | 4x in CPU | **no** |",
		"| 1.50x | 10x in rate (100.00x) | **no** |", // a rate does not excuse the CPU
		"| 3.50x | 4x in CPU | **no** |",
		"| 210,000/s (3.00 µs) | 30,000/s (30.00 µs) | 10.00x | 7x in rate (7.00x) | yes |", // the median
		"| – | – | 3x in rate | – |",                                                        // no verdict without the peer
		"| 10.00x | – | – |",                                                                // no goal, no verdict
		"| 10 MB | – | – | at most 30 MB | yes |",                                           // a limit needs no peer
		"| 80 MB | – | – | at most 75 MB | **no** |",                                        // a peak is the highest
		"| NATS JetStream: 0/s (6.90 µs) | 2.30x | 2x in CPU | yes |",
	} {
		var found bool
		if _, rest, found = strings.Cut(rest, want); !found {
			t.Fatalf("%q is missing or out of order in:\n%s", want, text)
		}
	}
}

func TestChartHasABarForEachKnownRatio(t *testing.T) {
	var svg struct {
		Bars []struct {
			Width float64 `xml:"width,attr"`
			Fill  string  `xml:"fill,attr"`
		} `xml:"rect"`
	}
	drawing := chart(someFigures().lines(rows))
	if err := xml.Unmarshal([]byte(drawing), &svg); err != nil || strings.Contains(drawing, "%!") {
		t.Fatalf("got %v from:\n%s", err, drawing)
	}
	var colours []string
	for _, bar := range svg.Bars {
		if colours = append(colours, bar.Fill); bar.Width <= 0 {
			t.Errorf("a bar is %g wide", bar.Width)
		}
	}
	if want := []string{belowColour, belowColour, aboveColour, aboveColour}; !slices.Equal(colours, want) {
		t.Errorf("the bars are %v, want %v", colours, want)
	}
}

func TestChoosingRows(t *testing.T) {
	c, err := parseFlags([]string{"--rows", "context-*,batch"})
	if err != nil || len(c.rows) != 3 {
		t.Errorf("got %v and %v", c, err)
	}
	if c, err := parseFlags(nil); err != nil || slices.ContainsFunc(c.rows, func(r row) bool { return r.extra }) {
		t.Errorf("by default, got %v and %v", c, err)
	}
	if _, err := parseFlags([]string{"--rows", "x*"}); err == nil || !strings.Contains(err.Error(), `no row named "x*"`) {
		t.Errorf("got %v", err)
	}
}
