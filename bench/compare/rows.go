//go:build linux

package main

import (
	"slices"
	"time"

	"github.com/apogee/apogee/internal/bench"
)

// A side is a server with its settings.
type side string

const (
	apogee        side = "Apogee"
	asyncRocketMQ side = "RocketMQ, fsync off"
	syncRocketMQ  side = "RocketMQ, fsync on"
)

// A row is something to measure, and the goals that it is held to.
type row struct {
	name  string
	load  func(*bench.Options) // changes the defaults; nil if the row is about the process itself
	goals []goal
}

// A goal is a line of the table. It asks for a ratio to the peer, or else sets a limit.
type goal struct {
	title  string
	metric metric
	peer   side
	ratio  float64
	limit  float64
}

// A metric is a kind of figure.
type metric string

const (
	rate       metric = "messages/s"
	serverCPU  metric = "CPU"
	p99        metric = "p99"
	idleMemory metric = "idle memory"
	peakMemory metric = "peak memory"
	startUp    metric = "start"

	generatorCPU metric = "generator"
)

const (
	memoryRow = "memory"
	startRow  = "start"
)

var rows = []row{
	{"pipelined-1k", func(*bench.Options) {}, []goal{
		{title: "Pipelined sends, 1 KiB", metric: rate, peer: asyncRocketMQ, ratio: 7},
	}},
	{"pipelined-128", func(o *bench.Options) { o.BodyBytes = 128 }, []goal{
		{title: "Pipelined sends, 128 B", metric: rate, peer: asyncRocketMQ, ratio: 10},
	}},
	{"connections", func(o *bench.Options) { o.Connections, o.InFlight = 64, 1 }, []goal{
		{title: "64 connections, one send in flight on each", metric: rate, peer: syncRocketMQ, ratio: 3},
		{title: "64 connections, the further aim", metric: rate, peer: asyncRocketMQ, ratio: 2},
	}},
	{"batch", func(o *bench.Options) { o.Batch, o.InFlight = 32, 8 }, []goal{
		{title: "Batches of 32", metric: serverCPU, peer: asyncRocketMQ, ratio: 4},
	}},
	{"pull", pullBacklog, []goal{
		{title: "Pulling a backlog", metric: serverCPU, peer: asyncRocketMQ, ratio: 2},
	}},
	{"latency", func(o *bench.Options) { o.Load, o.Rate = bench.Latency, 10_000 }, []goal{
		{title: "Send to receipt at 10,000/s", metric: p99, peer: asyncRocketMQ, ratio: 2},
	}},
	{memoryRow, nil, []goal{
		{title: "Anonymous memory, idle", metric: idleMemory, peer: asyncRocketMQ, limit: 30},
		{title: "Anonymous memory, peak under load", metric: peakMemory, peer: asyncRocketMQ, limit: 75},
	}},
	{startRow, nil, []goal{
		{title: "Start to first accepted send", metric: startUp, peer: asyncRocketMQ, limit: 100},
	}},
}

// pullBacklog gives every server the same backlog, however long it takes to accept it.
func pullBacklog(o *bench.Options) {
	const messagesPerSecondOfWindow = 100_000
	o.Load, o.Count, o.Duration = bench.Pull, int(o.Duration.Seconds()*messagesPerSecondOfWindow), time.Minute+20*o.Duration
}

func rowNames() (names []string) {
	for _, r := range rows {
		names = append(names, r.name)
	}
	return names
}

// concerns reports whether the row needs figures from s.
func (r row) concerns(s side) bool {
	return s == apogee || slices.ContainsFunc(r.goals, func(g goal) bool { return g.peer == s })
}

// judge returns how many times better Apogee's figure is, and whether the goal is met. A figure
// of 0 was not measured; the ratio is then 0, and known is false if the goal needed it.
func (g goal) judge(ours, theirs float64) (ratio float64, met, known bool) {
	if ours > 0 && theirs > 0 {
		if ratio = theirs / ours; g.metric == rate {
			ratio = ours / theirs
		}
	}
	if g.limit > 0 {
		return ratio, ours > 0 && ours <= g.limit, ours > 0
	}
	return ratio, ratio >= g.ratio, ratio > 0
}
