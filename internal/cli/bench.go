package cli

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/apogee/apogee/internal/bench"
)

func benchCommand() *cobra.Command {
	options, asJSON := bench.Defaults(), false
	command := &cobra.Command{
		Use:   "bench [send|pull|latency]",
		Short: "Measure any RocketMQ-compatible server, and check what it stored",
		Long: `Bench creates a topic of its own, loads it with the requests of the stock Java client, reads
every message back, and removes the topic.

  send     keep a fixed number of sends in flight (the default)
  pull     build a backlog in the same way, then time its draining, 32 messages to a pull
  latency  send at a fixed rate to waiting consumers, and time each message from when it was
           due until it is received, so that a stall counts against all that it held up

Sending stops after --duration or --count, whichever comes first. The messages take real disk
space on the broker, until its retention frees it.

The exit status is not 0 if an acknowledged message is lost, moved, duplicated or corrupted, if
one appears that was never sent, or if none was acknowledged. Refused sends are only counted.`,
		Example: `  apogee bench                                    # pipelined 1 KiB sends to a local server
  apogee bench --connections 64 --in-flight 1     # like 64 producers that send synchronously
  apogee bench --batch 32 --in-flight 8 --size 128
  apogee bench pull --count 500000 --duration 1m
  apogee bench latency --rate 10000 -n 127.0.0.1:19876 --json`,
		Args:      cobra.MaximumNArgs(1),
		ValidArgs: []string{string(bench.Send), string(bench.Pull), string(bench.Latency)},
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) > 0 {
				options.Load = bench.Load(args[0])
			}
			if paced := options.Load == bench.Latency; paced && command.Flags().Changed("in-flight") {
				return errors.New("the latency load never waits for replies, so --in-flight does not apply; set --rate")
			} else if !paced && command.Flags().Changed("rate") {
				return fmt.Errorf("--rate applies only to the latency load; run: %s latency --rate %d", command.CommandPath(), options.Rate)
			}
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
	flags.BoolVar(&asJSON, "json", false, "print the result as JSON")
	return command
}
