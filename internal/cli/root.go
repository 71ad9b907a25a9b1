// Package cli is the apogee command.
package cli

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"
)

// Run executes a command line and returns the exit status. The command stops when ctx ends.
func Run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	root := rootCommand()
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	if err := root.ExecuteContext(ctx); err != nil {
		_, _ = fmt.Fprintln(stderr, "apogee:", withTLSCure(err))
		return 1
	}
	return 0
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "apogee",
		Short:         "Apogee is a RocketMQ name server and broker in one binary",
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetFlagErrorFunc(func(c *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, c.CommandPath())
	})
	root.AddCommand(serveCommand(serve), namesrvCommand(serve), brokerCommand(serve), produceCommand(), consumeCommand(),
		topicCommand(), groupCommand(), messageCommand(), dlqCommand(), timerCommand(), transactionCommand(),
		userCommand(), clusterCommand(), checkCommand(), backupCommand(), benchCommand(), versionCommand())
	return root
}
