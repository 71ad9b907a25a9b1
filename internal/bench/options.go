package bench

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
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
	// Filtered is Pull for a group whose tag matches one message in ten. Only matches count.
	Filtered Load = "filtered"
	// Transaction is Send with half messages, each committed once it is acknowledged.
	Transaction Load = "transaction"
	// Timer is Send with timers that come due after the window.
	Timer Load = "timer"
	// TimerBurst sends timers that are all due within one second, and times their firing.
	TimerBurst Load = "timer-burst"
	// TimerLone sends one timer at a time to waiting consumers, and times its lateness.
	TimerLone Load = "timer-lone"
	// TimerMemory sends timers for the far future, and weighs the server before and after.
	TimerMemory Load = "timer-memory"
	// LookUp builds a backlog as Send does, and times queries for random keys.
	LookUp Load = "look-up"
	// Pop builds a backlog as Send does, and times its popping, with an acknowledgement for each message.
	Pop Load = "pop"
	// Retry builds and reads a backlog, then times sending each message back and receiving it again.
	Retry Load = "retry"
)

// Loads lists every load by name.
func Loads() (names []string) {
	for load := range loads {
		names = append(names, string(load))
	}
	slices.Sort(names)
	return names
}

// holds reports whether the broker keeps the load's messages out of their queues at first.
func (l Load) holds() bool { return l == Transaction || l.sendsTimers() }

func (l Load) sendsTimers() bool {
	return l == Timer || l == TimerBurst || l == TimerLone || l == TimerMemory
}

// Options describe a run. Start from [Defaults].
type Options struct {
	NameServer  string
	Access      Access
	Broker      string // a broker name; empty means the first that has a master
	Load        Load
	Queues      int
	Connections int // for producers, and as many for consumers, up to one a queue
	InFlight    int // requests on each connection; Latency has no limit
	BodyBytes   int
	Batch       int // messages in a request
	Rate        int // messages a second, for Latency

	Mixed      bool // bodies take eleven sizes in turn, halving from BodyBytes
	Properties int  // how many of the user's own each message has
	Groups     int  // that each get every message, for Send, Pull, Filtered and Latency
	SQL        bool // Filtered selects by an SQL92 expression on properties, not by tag

	Passes     int           // readings of the backlog, for Pull and Filtered; the median is reported
	Queries    int           // for LookUp, after the first
	Spread     time.Duration // between the first and the last due time, for TimerMemory
	AllowEarly bool          // report early timers as errors, without failing the check

	// Sending stops at whichever of these comes first.
	Duration time.Duration
	Count    int
	// Timeout is how long the server may keep silent.
	Timeout time.Duration

	// ServerCPU, if set, reads the CPU time that the server has used so far.
	ServerCPU func() time.Duration
	// ServerMemory, if set, reads the server's anonymous memory in bytes, for TimerMemory.
	ServerMemory func() float64
	// AroundWindow, if set, runs last before each timed part, and what it returns runs first after it.
	AroundWindow func() (after func())
}

// Defaults returns a short pipelined run against a local server.
func Defaults() Options {
	return Options{
		NameServer: "127.0.0.1:9876", Load: Send, Queues: 16, Connections: 4, InFlight: 256,
		BodyBytes: 1024, Batch: 1, Rate: 10_000, Duration: 5 * time.Second, Count: 5_000_000, Timeout: 10 * time.Second,
		Groups: 1, Passes: 1, Queries: 2000, Spread: 30 * 24 * time.Hour,
	}
}

// DefaultsFor returns [Defaults] with the count, duration and body size that suit a load.
func DefaultsFor(load Load) Options {
	o := Defaults()
	switch o.Load = load; load {
	case Pull, Filtered:
		o.Count, o.Duration = 1_000_000, 5*time.Minute
	case Pop, Retry:
		o.Count, o.Duration = 40_000, time.Minute
	case TimerBurst:
		o.Count, o.Duration = 200_000, 20*time.Second
	case TimerLone:
		o.Count, o.Duration = 400, 15*time.Second
	case TimerMemory, LookUp:
		o.Count, o.Duration, o.BodyBytes = 10_000_000, 15*time.Minute, 128
	default:
	}
	return o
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
		return fmt.Errorf("there is no load named %q; use one of %s", o.Load, strings.Join(Loads(), ", "))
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
		{"groups", o.Groups, 1000},
		{"passes", o.Passes, 1000},
		{"queries", o.Queries, maxCount},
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
	case o.Spread < 0:
		return fmt.Errorf("--spread is %v; use a positive time, such as 48h", o.Spread)
	case o.Batch > 1 && o.Load.holds():
		return fmt.Errorf("a batch cannot hold timers or half messages; run the %s load without --batch", o.Load)
	case o.Batch > 1 && o.Load == Retry:
		return fmt.Errorf("the %s load follows each message on its own; run it without --batch", o.Load)
	case o.Mixed && (o.Batch > 1 || o.Load == Filtered):
		return errors.New("mixed sizes go with neither batches nor a filter; drop one of them")
	case o.Groups > 1 && !slices.Contains([]Load{Send, Pull, Filtered, Latency}, o.Load):
		return fmt.Errorf("the %s load has one group; run it without more", o.Load)
	case o.Load == Transaction && o.Access.User.AccessKey != "":
		return fmt.Errorf("the %s load does not sign its commits; run it without credentials", o.Load)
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

// MeanBodyBytes is BodyBytes, unless sizes are mixed.
func (o *Options) MeanBodyBytes() int {
	if o.Mixed {
		return 2 * o.BodyBytes / mixedSizes
	}
	return o.BodyBytes
}
