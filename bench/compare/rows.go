//go:build linux

package main

import (
	"slices"

	"github.com/apogee/apogee/bench/rig"
	"github.com/apogee/apogee/internal/bench"
)

// A side is a server with its settings.
type side string

const (
	apogee         side = "Apogee"
	asyncRocketMQ  side = "RocketMQ, fsync off"
	syncRocketMQ   side = "RocketMQ, fsync on"
	threeApogee    side = "Apogee, three copies"
	threeRocketMQ  side = "RocketMQ, three copies, fsync off"
	closedApogee   side = "Apogee, credentials"
	closedRocketMQ side = "RocketMQ, credentials, fsync off"
	tlsApogee      side = "Apogee, credentials and TLS"
	tlsRocketMQ    side = "RocketMQ, credentials and TLS, fsync off"
)

var sides = []side{apogee, threeApogee, closedApogee, tlsApogee, asyncRocketMQ, syncRocketMQ, threeRocketMQ, closedRocketMQ, tlsRocketMQ}

func (s side) ours() bool {
	return s == apogee || s == threeApogee || s == closedApogee || s == tlsApogee
}

func (s side) shape() rig.Shape {
	tls := s == tlsApogee || s == tlsRocketMQ
	return rig.Shape{ThreeCopies: s.copies() == 3, SyncFlush: s == syncRocketMQ, TLS: tls, Credentials: tls || s == closedApogee || s == closedRocketMQ}
}

func (s side) copies() int {
	if s == threeApogee || s == threeRocketMQ {
		return 3
	}
	return 1
}

// A row is something to measure, and the goals that it is held to.
type row struct {
	name string
	load bench.Load                 // empty if the row is about the process itself
	tune func(*bench.Options, side) // changes the load's defaults
	// sized rows send their load's own count, once. The others fill several timed windows.
	sized bool
	fresh bool // measured on a new server, with no warming
	goals []goal
}

// A goal is a line of the table. It asks for a ratio to the peer, or sets a limit, or neither.
type goal struct {
	title  string
	metric metric
	peer   side // empty if only Apogee is measured
	ratio  float64
	limit  float64
}

// A metric is a kind of figure.
type metric string

const (
	rate        metric = "messages/s"
	serverCPU   metric = "CPU"
	p99         metric = "p99"
	idleMemory  metric = "idle memory"
	peakMemory  metric = "peak memory"
	startUp     metric = "start"
	burstEnd    metric = "end of burst"
	firstQuery  metric = "first query"
	addedMemory metric = "added memory"

	messages     metric = "messages"
	generatorCPU metric = "generator"
)

const (
	memoryRow = "memory"
	startRow  = "start"
)

var rows = []row{
	{name: "pipelined-1k-fresh", load: bench.Send, fresh: true, goals: []goal{
		{title: "Pipelined sends, 1 KiB, on a fresh server", metric: rate, peer: asyncRocketMQ},
	}},
	pipelined,
	{name: "pipelined-128", load: bench.Send, tune: func(o *bench.Options, _ side) { o.BodyBytes = 128 }, goals: []goal{
		{title: "Pipelined sends, 128 B", metric: rate, peer: asyncRocketMQ, ratio: 10},
	}},
	{name: "pipelined-credentials", load: bench.Send, goals: []goal{
		{title: "Pipelined sends, 1 KiB, with credentials", metric: rate, peer: closedRocketMQ, ratio: 5},
	}},
	{name: "pipelined-tls", load: bench.Send, goals: []goal{
		{title: "The same, over TLS", metric: rate, peer: tlsRocketMQ, ratio: 5},
	}},
	{name: "connections", load: bench.Send, tune: oneAtATime, goals: []goal{
		{title: "64 connections, one send in flight on each", metric: rate, peer: syncRocketMQ, ratio: 3},
		{title: "64 connections, the further aim", metric: rate, peer: asyncRocketMQ, ratio: 2},
	}},
	{name: "batch", load: bench.Send, tune: inBatches, goals: []goal{
		{title: "Batches of 32", metric: serverCPU, peer: asyncRocketMQ, ratio: 4},
	}},
	{name: "pull", load: bench.Pull, sized: true, goals: []goal{
		{title: "Pulling a backlog", metric: serverCPU, peer: asyncRocketMQ, ratio: 2},
	}},
	{name: "latency", load: bench.Latency, goals: []goal{
		{title: "Send to receipt at 10,000/s", metric: p99, peer: asyncRocketMQ, ratio: 2},
	}},
	{name: "timer", load: bench.Timer, goals: []goal{
		{title: "Timer sends", metric: serverCPU, peer: asyncRocketMQ, ratio: 3},
	}},
	{name: "timer-burst", load: bench.TimerBurst, sized: true, tune: soonerForApogee, goals: []goal{
		{title: "200,000 timers in one second: the last, after that second", metric: burstEnd, peer: asyncRocketMQ, limit: 1000},
		{title: "The same: each after its own due time", metric: p99, peer: asyncRocketMQ},
	}},
	{name: "timer-lone", load: bench.TimerLone, sized: true, goals: []goal{
		{title: "Lateness of a lone timer", metric: p99, peer: asyncRocketMQ, limit: 10},
	}},
	{name: "transaction", load: bench.Transaction, goals: []goal{
		{title: "Transactional send and commit", metric: serverCPU, peer: asyncRocketMQ, ratio: 3},
	}},
	// A pass returns a tenth as much as one of pull, so more are needed for a steady median.
	{name: "filtered", load: bench.Filtered, sized: true, tune: func(o *bench.Options, _ side) { o.Passes *= 5 }, goals: []goal{
		{title: "Pulling by a tag that matches 10%, for each match", metric: serverCPU, peer: asyncRocketMQ, ratio: 3},
	}},
	{name: "copies-pipelined", load: bench.Send, goals: []goal{
		{title: "Three copies on the one core: pipelined sends, 1 KiB", metric: serverCPU, peer: threeRocketMQ, ratio: 2},
	}},
	{name: "copies-connections", load: bench.Send, tune: oneAtATime, goals: []goal{
		{title: "The same: 64 connections, one send in flight on each", metric: serverCPU, peer: threeRocketMQ, ratio: 2},
	}},
	{name: "timer-memory", load: bench.TimerMemory, sized: true, fresh: true, goals: []goal{
		{title: "Memory added by 10 million pending timers", metric: addedMemory, limit: 50},
	}},
	{name: "look-up", load: bench.LookUp, sized: true, fresh: true, tune: inBatches, goals: []goal{
		{title: "Query by key among 10 million messages", metric: p99, limit: 5},
		{title: "The same: the first query", metric: firstQuery},
	}},
	{name: memoryRow, goals: []goal{
		{title: "Anonymous memory, idle", metric: idleMemory, peer: asyncRocketMQ, limit: 30},
		{title: "Anonymous memory, peak under load", metric: peakMemory, peer: asyncRocketMQ, limit: 75},
	}},
	{name: startRow, goals: []goal{
		{title: "Start to first accepted send", metric: startUp, peer: asyncRocketMQ, limit: 100},
	}},
}

var pipelined = row{name: "pipelined-1k", load: bench.Send, goals: []goal{
	{title: "Pipelined sends, 1 KiB", metric: rate, peer: asyncRocketMQ, ratio: 7},
}}

func oneAtATime(o *bench.Options, _ side) { o.Connections, o.InFlight = 64, 1 }

func inBatches(o *bench.Options, _ side) { o.Batch, o.InFlight = 32, 8 }

// soonerForApogee spares Apogee the wait that RocketMQ needs to accept a burst.
func soonerForApogee(o *bench.Options, s side) {
	if s == apogee {
		o.Duration /= 4
	}
}

func rowNames() (names []string) {
	for _, r := range rows {
		names = append(names, r.name)
	}
	return names
}

func (r row) ourSide() side {
	switch r.goals[0].peer {
	case threeRocketMQ:
		return threeApogee
	case closedRocketMQ:
		return closedApogee
	case tlsRocketMQ:
		return tlsApogee
	default:
		return apogee
	}
}

// concerns reports whether the row needs figures from s.
func (r row) concerns(s side) bool {
	return s == r.ourSide() || slices.ContainsFunc(r.goals, func(g goal) bool { return g.peer == s })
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
	known = ratio > 0 && g.ratio > 0
	return ratio, known && ratio >= g.ratio, known
}
