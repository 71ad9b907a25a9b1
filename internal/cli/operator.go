package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/apogee/apogee/internal/cluster/control"
)

// An action is what an operator's command does. It returns what --json prints, and how to say that to people.
type action func(ctx context.Context, o *control.Operator, args []string) (result any, show func(io.Writer), err error)

// operatorCommand adds the flags that every command has which acts on a running cluster.
func operatorCommand(command *cobra.Command, groupHelp string, act action) *cobra.Command {
	f := command.Flags()
	connectionFlags(f)
	group := f.StringP("broker-name", "b", "", groupHelp)
	timeout := f.Duration("timeout", 10*time.Minute, "how long to wait for the outcome")
	asJSON := f.Bool("json", false, "print the outcome as JSON")
	command.RunE = func(command *cobra.Command, args []string) error {
		addresses, err := nameServersOf(f)
		if err != nil {
			return err
		}
		pool, err := poolOf(f)
		if err != nil {
			return err
		}
		defer pool.Close()
		ctx, cancel := context.WithTimeout(command.Context(), *timeout)
		defer cancel()
		began := time.Now()
		result, show, err := act(ctx, &control.Operator{
			Groups: control.Groups{Pool: pool, NameServers: addresses}, Group: *group,
			Progress: func(text string) {
				if time.Since(began) > time.Second {
					fmt.Fprintln(command.ErrOrStderr(), text)
				}
			},
		}, args)
		if err != nil {
			return err
		} else if *asJSON {
			return printJSON(command.OutOrStdout(), result)
		}
		show(command.OutOrStdout())
		return nil
	}
	return command
}

func printJSON(out io.Writer, v any) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(v)
}

// say returns a result that is one line.
func say(format string, args ...any) func(io.Writer) {
	return func(out io.Writer) { fmt.Fprintf(out, format+"\n", args...) }
}
