//go:build linux

package main

import (
	"context"
	"slices"

	"github.com/apogee/apogee/internal/bench"
)

// A row is something to measure, and the goals that it is held to. A cell is a row on one side.
type row struct {
	name  string
	drive driver // nil if the row is about the process itself
	goals []goal

	once    bool // its one round is the figure, or takes its own median
	fresh   bool // measured on a new server, with no warming
	weighed bool // counts towards peak memory
	slow    bool // its JVMs take three times as long to warm
	extra   bool // runs only when named
}

// A driver readies the running server for a row, and returns what applies its load once and checks it.
type driver func(ctx context.Context, t *trial) (round func() error, err error)

const (
	memoryRow = "memory"
	startRow  = "start"
)

type options = bench.Options

// rows are in the order of measuring. Those that leave a server larger or busier come late.
var rows = []row{
	{name: "pipelined-1k-fresh", drive: generate(bench.Send), fresh: true, goals: []goal{
		{title: "Pipelined sends on a server that has just started", metric: rate, peer: rocketMQ},
	}},
	pipelined,
	{name: "pipelined-128", drive: generate(bench.Send, size(128, 256)), weighed: true, goals: []goal{cost("Pipelined sends, 128 B").times(10, rate)}},
	{name: "connections", drive: generate(bench.Send, connections(64, 1)), weighed: true, goals: []goal{
		cost("64 connections, one send in flight on each").times(2, rate),
		cost("64 connections; RocketMQ's fsync on").against(syncRocketMQ).times(3, rate),
	}},
	{name: "connections-1", drive: generate(bench.Send, connections(1, 1)), weighed: true, goals: []goal{
		cost("One connection, one send in flight"),
		cost("One connection; RocketMQ's fsync on").against(syncRocketMQ),
	}},
	{name: "batch", drive: generate(bench.Send, inBatches), weighed: true, goals: []goal{cost("Batches of 32").times(4, serverCPU)}},
	{name: "pull", drive: generate(bench.Pull), once: true, weighed: true, goals: []goal{cost("Pulling a cached backlog")}},
	{name: "pull-128", drive: generate(bench.Pull, size(128, 256), count(400_000)), once: true, goals: []goal{cost("Pulling, 128 B")}},
	{name: "filtered", drive: generate(bench.Filtered, count(500_000), morePasses), once: true, weighed: true, goals: []goal{
		cost("Pulling by a tag that matches 10%, for each match").times(3, serverCPU),
	}},
	{name: "latency", drive: generate(bench.Latency), weighed: true, goals: []goal{
		cost("Send and receipt at 10,000/s"),
		{title: "Send to receipt at 10,000/s", metric: p99, peer: rocketMQ, ratio: 2},
	}},
	{name: "timer", drive: generate(bench.Timer), weighed: true, goals: []goal{cost("Timer sends").times(3, serverCPU)}},
	{name: "timer-burst", drive: generate(bench.TimerBurst), once: true, weighed: true, goals: []goal{
		{title: "200,000 timers in one second: the last, after that second", metric: burstEnd, peer: rocketMQ, limit: 1000},
		{title: "The same: each after its own due time", metric: p99, peer: rocketMQ},
	}},
	{name: "timer-lone", drive: generate(bench.TimerLone), once: true, goals: []goal{
		{title: "Lateness of a lone timer", metric: p99, peer: rocketMQ, limit: 10},
	}},
	{name: "transaction", drive: generate(bench.Transaction), weighed: true, goals: []goal{cost("Transactional send and commit").times(3, serverCPU)}},

	{name: "pull-cold", drive: generateCold(bench.Pull, count(300_000)), once: true, goals: []goal{cost("Pulling a backlog from disk")}},
	{name: "filtered-sql", drive: generate(bench.Filtered, count(200_000), func(o *options) { o.SQL = true }), once: true, goals: []goal{
		cost("Pulling by SQL92 that matches 10%, for each match"),
	}},
	{name: "mixed", drive: generate(bench.Send, mixed), goals: []goal{cost("Sends of 16 B to 16 KiB with 20 properties")}},
	{name: "pull-mixed", drive: generate(bench.Pull, mixed, count(100_000)), once: true, goals: []goal{cost("Pulling 16 B to 16 KiB with 20 properties")}},
	{name: "fan-out", drive: generate(bench.Latency, func(o *options) { o.Groups, o.Rate = 20, 500 }), goals: []goal{
		cost("500 sends a second to 20 waiting groups, for each send"),
	}},
	{name: "retry", drive: generate(bench.Retry), goals: []goal{cost("Sending back and receiving again")}},
	{name: "pop", drive: generate(bench.Pop), goals: []goal{cost("POP and acknowledgement")}},
	{name: "look-up", drive: generate(bench.LookUp, inBatches, count(1_000_000), func(o *options) { o.Queries = 20_000 }), once: true, goals: []goal{
		cost("Query by key among a million, for each query"),
		{title: "Query by key among a million", metric: p99, peer: rocketMQ, limit: 5},
	}},
	{name: "pipelined-64k", drive: generate(bench.Send, size(64<<10, 16)), goals: []goal{cost("Pipelined sends, 64 KiB")}},
	{name: "pull-64k", drive: generate(bench.Pull, size(64<<10, 16), count(16_000)), once: true, goals: []goal{cost("Pulling, 64 KiB")}},
	{name: "pipelined-4m", drive: generate(bench.Send, size(4<<20, 2)), goals: []goal{cost("Pipelined sends, 4 MiB")}},
	{name: "pull-4m", drive: generate(bench.Pull, size(4<<20, 2), count(256)), once: true, goals: []goal{cost("Pulling, 4 MiB")}},
	{name: "connections-1000", drive: generate(bench.Send, connections(1000, 1)), goals: []goal{cost("1,000 connections, one send in flight on each")}},

	{name: "java-send", drive: sendWith("java", "async"), goals: []goal{cost("Java client: sends, 1,024 in flight")}},
	{name: "java-ordered", drive: sendWith("java", "ordered"), goals: []goal{cost("Java client: ordered sends from 64 threads")}},
	{name: "java-push", drive: readWith("java", "consume"), goals: []goal{cost("Java client: push consumer")}},
	{name: "java-pull", drive: readWith("java", "pull"), goals: []goal{cost("Java client: lite pull consumer")}},
	{name: "go-send", drive: sendWith("go", "async"), goals: []goal{cost("Stock Go client: sends, 1,024 in flight")}},
	{name: "go-push", drive: readWith("go", "consume"), goals: []goal{cost("Stock Go client: push consumer")}},
	{name: "go-pull", drive: readWith("go", "pull"), goals: []goal{cost("Stock Go client: pull consumer")}},
	{name: "own-send", drive: sendWith(ownClient, "async"), goals: []goal{cost("Apogee's client: sends, 1,024 in flight")}},
	{name: "own-push", drive: readWith(ownClient, "consume"), goals: []goal{cost("Apogee's client: consumer")}},
	{name: "own-pull", drive: readWith(ownClient, "pull"), goals: []goal{cost("Apogee's client: reader")}},

	{name: "sdk", drive: sdkTraffic(false), slow: true, goals: []goal{
		cost("gRPC SDK: send").of(sending).against(proxyRocketMQ).times(4, serverCPU),
		cost("gRPC SDK: receive and acknowledge").of(receiving).against(proxyRocketMQ).times(4, serverCPU),
	}},
	{name: "sdk-fifo", drive: sdkTraffic(true), goals: []goal{
		cost("gRPC SDK: FIFO send").of(sending).against(proxyRocketMQ),
		cost("gRPC SDK: FIFO receive and acknowledge").of(receiving).against(proxyRocketMQ),
	}},
	{name: "sdk-lapse", drive: sdkLapse, once: true, goals: []goal{
		{title: "From a lease's end to a waiting receiver, at worst", metric: worst, peer: proxyRocketMQ, limit: 50},
	}},
	{name: "topics", drive: overTopics(2000), goals: []goal{cost("Pipelined sends over 2,000 topics")}},

	{name: "pipelined-credentials", drive: generate(bench.Send), goals: []goal{
		cost("Pipelined sends with credentials").against(closedRocketMQ).times(5, rate),
	}},
	{name: "pipelined-tls", drive: generate(bench.Send), goals: []goal{
		cost("Pipelined sends with credentials and TLS").against(tlsRocketMQ).times(5, rate),
	}},
	{name: "copies-pipelined", drive: generate(bench.Send), goals: []goal{cost("Three copies: pipelined sends").against(threeRocketMQ)}},
	{name: "copies-connections", drive: generate(bench.Send, connections(64, 1)), goals: []goal{
		cost("Three copies: 64 connections").against(threeRocketMQ),
	}},

	{name: memoryRow, goals: []goal{
		{title: "Anonymous memory, idle", metric: idleMemory, peer: rocketMQ, limit: 30},
		{title: "Anonymous memory, peak under load", metric: peakMemory, peer: rocketMQ, limit: 75},
	}},
	{name: startRow, goals: []goal{{title: "Start to first accepted send", metric: startUp, peer: rocketMQ, limit: 100}}},

	{name: "context-nats", extra: true, drive: besideOurs(natsPublishes), goals: []goal{cost("Pipelined sends").against(nats)}},
	{name: "context-kafka", extra: true, drive: besideOurs(kafkaProduces), goals: []goal{cost("Pipelined sends").against(kafka)}},
	{name: "alone-timers", extra: true, drive: generate(bench.TimerMemory), once: true, fresh: true, goals: []goal{
		{title: "Memory added by 10 million pending timers", metric: addedMemory, limit: 50},
	}},
	{name: "alone-look-up", extra: true, drive: generate(bench.LookUp, inBatches), once: true, fresh: true, goals: []goal{
		{title: "Query by key among 10 million messages", metric: p99, limit: 5},
		{title: "The same: the first query", metric: firstQuery},
	}},
	{name: "alone-leases", extra: true, drive: sdkLeases, once: true, fresh: true, goals: []goal{
		{title: "Anonymous memory with a million leases", metric: peakMemory, limit: 150},
	}},
}

var pipelined = row{name: "pipelined-1k", drive: generate(bench.Send), weighed: true, goals: []goal{cost("Pipelined sends").times(7, rate)}}

func size(bodyBytes, inFlight int) func(*options) {
	return func(o *options) { o.BodyBytes, o.InFlight = bodyBytes, inFlight }
}

func connections(n, inFlight int) func(*options) {
	return func(o *options) { o.Connections, o.InFlight = n, inFlight }
}

func count(n int) func(*options) { return func(o *options) { o.Count = n } }

func inBatches(o *options) { o.Batch, o.InFlight = 32, 8 }

func mixed(o *options) { o.Mixed, o.BodyBytes, o.Properties = true, 16<<10, 20 }

// morePasses steadies the median of passes that each return a tenth of the backlog.
func morePasses(o *options) { o.Passes *= 5 }

// concerns reports whether the row needs figures from s.
func (r row) concerns(s side) bool {
	return slices.ContainsFunc(r.goals, func(g goal) bool { return g.peer == s || g.peer.rival() == s })
}
