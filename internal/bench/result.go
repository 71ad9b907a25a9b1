package bench

import (
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"
	"text/tabwriter"
	"time"
)

// A Result is what a run measured. Counts, rates and CPU are those of the timed window, which
// leaves out setting up, building a backlog and reading back.
type Result struct {
	Load        Load   `json:"load"`
	Broker      string `json:"broker"`
	Queues      int    `json:"queues"`
	Connections int    `json:"connections"`
	InFlight    int    `json:"in_flight,omitempty"`
	TargetRate  int    `json:"target_rate,omitempty"`
	BodyBytes   int    `json:"body_bytes"`
	Batch       int    `json:"batch"`

	Messages  int64         `json:"messages"`
	Seconds   float64       `json:"seconds"`
	Rate      float64       `json:"messages_per_second"`
	Latencies []Percentiles `json:"latencies"` // the load's main one comes first
	Generator CPU           `json:"generator_cpu"`
	Server    CPU           `json:"server_cpu,omitzero"` // only with Options.ServerCPU
	// BurstMillis is how long after the end of their second the last of TimerBurst's timers was readable.
	BurstMillis float64 `json:"burst_late_ms,omitempty"`
	// FirstQueryMillis is the latency of LookUp's first query, which the percentiles leave out.
	FirstQueryMillis float64 `json:"first_query_ms,omitempty"`
	// AddedMiB is the growth of the server in TimerMemory, with Options.ServerMemory.
	AddedMiB *float64 `json:"added_mib,omitempty"`

	Errors []Fault `json:"errors"`
	Check  Check   `json:"check"`
}

// What latencies are measured between.
const (
	SendToAck     = "send to acknowledgement"
	PullToReply   = "pull to reply"
	DueToReceipt  = "due to receipt"
	DueToReadable = "due to readable"
	PopToReply    = "pop to reply"
	SendBackToAck = "send-back to acknowledgement"
	QueryToReply  = "query to reply"
	DueToAck      = "due to acknowledgement"
	DueToWrite    = "due to write" // the generator's own lateness, which receipt and acknowledgement include
)

// Percentiles sum up one latency, in milliseconds.
type Percentiles struct {
	Of   string  `json:"of"`
	P50  float64 `json:"p50_ms"`
	P90  float64 `json:"p90_ms"`
	P99  float64 `json:"p99_ms"`
	P999 float64 `json:"p99_9_ms"`
	Max  float64 `json:"max_ms"`
}

// CPU is user plus system time.
type CPU struct {
	Cores            float64 `json:"cores"` // how many were busy, on average
	MicrosPerMessage float64 `json:"us_per_message"`
}

// A Fault counts the messages, or the pulls, that failed for one cause.
type Fault struct {
	Cause   string `json:"cause"`
	Count   int64  `json:"count"`
	Example string `json:"example"`
}

// A Check compares the messages that were sent with those that were read back.
type Check struct {
	Acknowledged int64 `json:"acknowledged"`
	Received     int64 `json:"received"`   // distinct for each group, so with any that were stored but not acknowledged
	Lost         int64 `json:"lost"`       // acknowledged and not found
	Moved        int64 `json:"moved"`      // found at another queue or offset than was acknowledged
	Duplicated   int64 `json:"duplicated"` // found again
	Corrupted    int64 `json:"corrupted"`  // with a wrong body, key, tag, topic or stated position
	Unsent       int64 `json:"unsent"`     // found and never sent
	Unwanted     int64 `json:"unwanted"`   // delivered though filtered out, or not due for an hour
	Early        int64 `json:"early"`      // timers that were readable before they were due
	Unfound      int64 `json:"unfound"`    // keys for which a query did not return their message
}

func (c Check) sound() bool { return c == Check{Acknowledged: c.Acknowledged, Received: c.Received} }

func (c Check) err() error {
	if !c.sound() {
		return fmt.Errorf("the check failed: of %d acknowledged messages, %d lost, %d moved, %d duplicated, %d corrupted, %d early, "+
			"%d delivered unwanted and %d not found by key, and %d found that were never sent",
			c.Acknowledged, c.Lost, c.Moved, c.Duplicated, c.Corrupted, c.Early, c.Unwanted, c.Unfound, c.Unsent)
	}
	if c.Acknowledged == 0 {
		return errors.New("the server acknowledged no message; the errors in the report say why")
	}
	return nil
}

// ClientBound reports whether the generator was so busy that it may have set the pace.
func (r *Result) ClientBound() bool { return r.Generator.Cores > 0.9*float64(runtime.GOMAXPROCS(0)) }

func (r *Result) describe(o *Options, broker string) {
	r.Load, r.Broker, r.Queues, r.Connections, r.BodyBytes, r.Batch = o.Load, broker, o.Queues, o.Connections, o.BodyBytes, o.Batch
	switch o.Load {
	case Latency:
		r.TargetRate = o.Rate
	case TimerLone, LookUp:
		r.Connections, r.InFlight = 1, 1
	case Pop:
		r.InFlight = popWindow
	default:
		r.InFlight = o.InFlight
	}
}

func (r *Result) setWindow(messages int64, elapsed, generator, server time.Duration) {
	cpu := func(used time.Duration) CPU {
		return CPU{Cores: used.Seconds() / elapsed.Seconds(), MicrosPerMessage: used.Seconds() * 1e6 / float64(max(messages, 1))}
	}
	r.Messages, r.Seconds, r.Rate = messages, elapsed.Seconds(), float64(messages)/elapsed.Seconds()
	r.Generator, r.Server = cpu(generator), cpu(server)
}

func (r *Result) addLatency(of string, parts ...histogram) {
	p := percentiles(parts...)
	p.Of = of
	r.Latencies = append(r.Latencies, p)
}

func (r *Result) addMainLatency(of string, parts ...histogram) {
	others := r.Latencies
	r.Latencies = nil
	r.addLatency(of, parts...)
	r.Latencies = append(r.Latencies, others...)
}

// WriteTable writes the result for a person to read.
func (r *Result) WriteTable(out io.Writer) error {
	var b strings.Builder
	pace := fmt.Sprintf("%d in flight on each", r.InFlight)
	if r.Load == Latency {
		pace = fmt.Sprintf("%d messages/s in all", r.TargetRate)
	}
	fmt.Fprintf(&b, "Load\t%s on %s: %d queues, %d connections, %s, %d B bodies, %d to a send\n",
		r.Load, r.Broker, r.Queues, r.Connections, pace, r.BodyBytes, r.Batch)
	fmt.Fprintf(&b, "Rate\t%.0f messages/s, %.1f MB/s of bodies (%d in %.2f s)\n", r.Rate, r.Rate*float64(r.BodyBytes)/1e6, r.Messages, r.Seconds)
	fmt.Fprintf(&b, "Generator\t%.0f%% of a core, %.2f µs a message", 100*r.Generator.Cores, r.Generator.MicrosPerMessage)
	if r.ClientBound() {
		b.WriteString("; it may be the limit, so give it more cores")
	}
	switch {
	case r.Load == TimerBurst:
		fmt.Fprintf(&b, "\nBurst\tall readable %.0f ms after the end of the second in which they were due", r.BurstMillis)
	case r.Load == LookUp:
		fmt.Fprintf(&b, "\nFirst query\t%.3f ms", r.FirstQueryMillis)
	case r.AddedMiB != nil:
		fmt.Fprintf(&b, "\nServer\tgrew by %.1f MiB of anonymous memory", *r.AddedMiB)
	}
	if len(r.Errors) == 0 {
		b.WriteString("\nErrors\tnone")
	}
	for _, f := range r.Errors {
		fmt.Fprintf(&b, "\nErrors\t%d: %s (%.200q)", f.Count, f.Cause, f.Example)
	}
	if r.Check.err() == nil {
		fmt.Fprintf(&b, "\nCheck\tpassed: %d messages were acknowledged, and the %d to be delivered were read back once, in place and intact\n",
			r.Check.Acknowledged, r.Check.Received)
	} else {
		b.WriteString("\nCheck\tFAILED\n")
	}
	b.WriteString("\nLatency, ms\tp50\tp90\tp99\tp99.9\tmax\n")
	for _, p := range r.Latencies {
		fmt.Fprintf(&b, "%s\t%.3f\t%.3f\t%.3f\t%.3f\t%.3f\n", p.Of, p.P50, p.P90, p.P99, p.P999, p.Max)
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	if _, err := io.WriteString(table, b.String()); err != nil {
		return err
	}
	return table.Flush()
}
