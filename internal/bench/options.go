package bench

import (
	"fmt"
	"net"
	"time"

	"github.com/apogee/apogee/internal/message"
)

// A Load is a kind of traffic.
type Load string

// The loads.
const (
	// Send keeps a fixed number of sends in flight, and times them.
	Send Load = "send"
	// Pull builds a backlog as Send does, and times its draining.
	Pull Load = "pull"
	// Latency sends at a fixed rate to waiting consumers, and times each message from when it
	// was due to be sent until it is received.
	Latency Load = "latency"
)

// Options describe a run. Start from [Defaults].
type Options struct {
	NameServer  string
	Broker      string // a broker name; empty means the first that has a master
	Load        Load
	Queues      int
	Connections int // for producers, and as many for consumers, up to one a queue
	InFlight    int // requests on each connection; Latency has no limit
	BodyBytes   int
	Batch       int // messages in a request
	Rate        int // messages a second, for Latency

	// Sending stops at whichever of these comes first.
	Duration time.Duration
	Count    int
	// Timeout is how long the server may keep silent.
	Timeout time.Duration

	// ServerCPU, if set, reads the CPU time that the server has used so far.
	ServerCPU func() time.Duration
}

// Defaults returns a short pipelined run against a local server.
func Defaults() Options {
	return Options{
		NameServer: "127.0.0.1:9876", Load: Send, Queues: 16, Connections: 4, InFlight: 256,
		BodyBytes: 1024, Batch: 1, Rate: 10_000, Duration: 5 * time.Second, Count: 5_000_000, Timeout: 10 * time.Second,
	}
}

const (
	maxCount = 1_000_000_000 // keeps every opaque at ten digits
	// A sender does not read while it writes, so the replies that it is owed must fit in the
	// sockets' buffers.
	maxInFlight         = 4096
	maxMessagesInFlight = 32_768
)

// check names a faulty option by its flag.
func (o *Options) check() error {
	if _, port, err := net.SplitHostPort(o.NameServer); err != nil || port == "" {
		return fmt.Errorf("--namesrv is %q; give one address as host:port, such as 127.0.0.1:9876", o.NameServer)
	}
	if loads[o.Load] == nil {
		return fmt.Errorf("there is no load named %q; use %s, %s or %s", o.Load, Send, Pull, Latency)
	}
	for _, n := range []struct {
		flag         string
		value, limit int
	}{
		{"queues", o.Queues, 1024},
		{"connections", o.Connections, 10_000},
		{"in-flight", o.InFlight, maxInFlight},
		{"size", o.BodyBytes, message.MaxBodyBytes},
		{"batch", o.Batch, 1024},
		{"rate", o.Rate, 10_000_000},
		{"count", o.Count, maxCount},
	} {
		if n.value < 1 || n.value > n.limit {
			return fmt.Errorf("--%s is %d; use 1 to %d", n.flag, n.value, n.limit)
		}
	}
	switch {
	case o.Duration <= 0:
		return fmt.Errorf("--duration is %v; use a positive time, such as 5s", o.Duration)
	case o.Timeout <= 0:
		return fmt.Errorf("--timeout is %v; use a positive time, such as 10s", o.Timeout)
	case o.Count < o.Batch:
		return fmt.Errorf("--count %d is less than one batch of %d; raise it or lower --batch", o.Count, o.Batch)
	case o.Batch > 1 && o.Batch*batchItemBytes(o.BodyBytes) > message.MaxBodyBytes:
		return fmt.Errorf("a batch of %d messages of %d bytes exceeds the limit of 4 MiB; lower --batch or --size", o.Batch, o.BodyBytes)
	case o.Load != Latency && o.InFlight*o.Batch > maxMessagesInFlight:
		return fmt.Errorf("--in-flight %d with --batch %d puts over %d messages in flight on a connection; lower either, and add --connections",
			o.InFlight, o.Batch, maxMessagesInFlight)
	}
	return nil
}

// requests returns the most send requests that the run may make.
func (o *Options) requests() int {
	limit := o.Count / o.Batch
	if o.Load == Latency {
		scheduled := o.Duration.Seconds() * float64(o.Rate) / float64(o.Batch)
		return max(1, int(min(scheduled, float64(limit))))
	}
	return limit
}
