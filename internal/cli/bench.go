package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/apogee/apogee/internal/bench"
	"github.com/apogee/apogee/internal/bench/proc"
)

func benchCommand() *cobra.Command {
	options, asJSON, serverPID := bench.Defaults(), false, 0
	command := &cobra.Command{
		Use:   "bench [load]",
		Short: "Measure any RocketMQ-compatible server, and check what it stored",
		Long: `Bench creates a topic of its own, loads it with the requests of the stock Java client, reads
every message back, and removes the topic.

  send          keep a fixed number of sends in flight (the default)
  pull          build a backlog of 1,000,000 in the same way, then time its draining
  filtered      the same for a tag that matches 10%; only matches count
  latency       send at a fixed rate to waiting consumers, and time each message from when it was
                due until it is received, so that a stall counts against all that it held up
  transaction   send half messages, commit each, and stop the clock when all are readable
  timer         send timers that come due after --duration, and time their acceptance
  timer-burst   send 200,000 timers due within one second after --duration (20s), and time their firing
  timer-lone    send 400 timers, one at a time, to waiting consumers, and time their lateness
  timer-memory  send 10,000,000 timers of 128 B for the far future, and weigh --server-pid
  look-up       send 10,000,000 messages of 128 B, then time queries for random keys
  pop           build a backlog of 40,000, then time popping it and acknowledging each message
  retry         time sending each of 40,000 messages back and receiving it again, a second later

Sending stops after --duration or --count, whichever comes first. The messages take real disk
space on the broker, until its retention frees it.

The exit status is not 0 if an acknowledged message is lost, moved, duplicated, corrupted, early
or not found by its key, if one appears that should not, or if none was acknowledged. Refused sends
are only counted. Timers are judged by this machine's clock.`,
		Example: `  apogee bench                                    # pipelined 1 KiB sends to a local server
  apogee bench --connections 64 --in-flight 1     # like 64 producers that send synchronously
  apogee bench --batch 32 --in-flight 8 --size 128
  apogee bench pull --count 500000 --duration 1m
  apogee bench timer-memory --count 1000000 --server-pid 4242
  apogee bench latency --rate 10000 -n 127.0.0.1:19876 --json`,
		Args:      cobra.MaximumNArgs(1),
		ValidArgs: bench.Loads(),
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) > 0 {
				options.Load = bench.Load(args[0])
			}
			if err := fitToLoad(&options, command); err != nil {
				return err
			}
			if serverPID != 0 {
				options.ServerMemory = func() float64 { return proc.AnonymousBytes(serverPID) }
				if options.ServerMemory() == 0 {
					return fmt.Errorf("cannot read the memory of process %d; give the id of a server on this Linux machine", serverPID)
				}
			}
			secure, err := tlsOf(command.Flags())
			if err != nil {
				return err
			}
			options.Access = bench.Access{TLS: secure, User: credentials(), Admin: credentials()}
			result, err := bench.Run(command.Context(), options)
			switch {
			case result == nil:
				return err
			case asJSON:
				return errors.Join(err, json.NewEncoder(command.OutOrStdout()).Encode(result))
			default:
				return errors.Join(err, result.WriteTable(command.OutOrStdout()))
			}
		},
	}
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringVarP(&options.NameServer, "namesrv", "n", options.NameServer, "the name server, as host:port")
	flags.StringVar(&options.Broker, "broker", "", "the name of the broker to load (default: the first)")
	flags.IntVar(&options.Queues, "queues", options.Queues, "queues in the topic")
	flags.IntVar(&options.Connections, "connections", options.Connections, "producer connections; consumers get as many, up to one a queue")
	flags.IntVar(&options.InFlight, "in-flight", options.InFlight, "unanswered sends on each connection")
	flags.IntVar(&options.BodyBytes, "size", options.BodyBytes, "bytes in a message's body")
	flags.IntVar(&options.Batch, "batch", options.Batch, "messages in a send")
	flags.IntVar(&options.Rate, "rate", options.Rate, "messages a second, for the latency load")
	flags.DurationVar(&options.Duration, "duration", options.Duration, "the longest time to send for")
	flags.IntVar(&options.Count, "count", options.Count, "the most messages to send; the check takes 8 bytes of memory for each send")
	flags.DurationVar(&options.Timeout, "timeout", options.Timeout, "how long the server may keep silent")
	flags.IntVar(&options.Passes, "passes", options.Passes, "times to drain the backlog, of which the median is shown")
	flags.IntVar(&options.Queries, "queries", options.Queries, "keys to look up after the first")
	flags.DurationVar(&options.Spread, "spread", options.Spread, "the span of timer-memory's due times; RocketMQ allows under 71h")
	flags.IntVar(&serverPID, "server-pid", 0, "the local server process that timer-memory weighs")
	flags.BoolVar(&options.AllowEarly, "allow-early", false, "count early timers as errors, without failing")
	flags.BoolVar(&asJSON, "json", false, "print the result as JSON")
	tlsFlags(flags)
	return command
}

// loadsOfFlag lists the flags that only some loads heed.
var loadsOfFlag = map[string][]bench.Load{
	"rate":        {bench.Latency},
	"passes":      {bench.Pull, bench.Filtered},
	"queries":     {bench.LookUp},
	"spread":      {bench.TimerMemory},
	"server-pid":  {bench.TimerMemory},
	"allow-early": {bench.Timer, bench.TimerBurst, bench.TimerLone},
}

// fitToLoad refuses flags that the load would ignore, and gives the unset ones its defaults.
func fitToLoad(o *bench.Options, command *cobra.Command) error {
	given := command.Flags().Changed
	for flag, loads := range loadsOfFlag {
		if given(flag) && !slices.Contains(loads, o.Load) {
			return fmt.Errorf("--%s does not apply to the %s load; drop it, or run: %s %s", flag, o.Load, command.CommandPath(), loads[0])
		}
	}
	if given("in-flight") && (o.Load == bench.Latency || o.Load == bench.TimerLone) {
		return fmt.Errorf("the %s load sets its own pace, so --in-flight does not apply; drop it", o.Load)
	}
	suited := bench.DefaultsFor(o.Load)
	if !given("count") {
		o.Count = suited.Count
	}
	if !given("duration") {
		o.Duration = suited.Duration
	}
	if !given("size") {
		o.BodyBytes = suited.BodyBytes
	}
	return nil
}
