package cli

import (
	"fmt"

	"github.com/spf13/cobra"
)

// withSubcommands has a misspelt subcommand fail. Below the root, Cobra would print help and exit with 0.
func withSubcommands(command *cobra.Command, subcommands ...*cobra.Command) *cobra.Command {
	command.AddCommand(subcommands...)
	command.SuggestionsMinimumDistance = 2
	command.RunE = func(command *cobra.Command, args []string) error {
		if len(args) == 0 {
			return command.Help()
		} else if near := command.SuggestionsFor(args[0]); len(near) > 0 {
			return fmt.Errorf("%s has no command %q; did you mean %s?", command.CommandPath(), args[0], near[0])
		}
		return fmt.Errorf("%s has no command %q; see %[1]s --help", command.CommandPath(), args[0])
	}
	return command
}

func oneArgument(what string) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		if len(args) != 1 {
			return fmt.Errorf("name one %s; see %s --help", what, command.CommandPath())
		}
		return nil
	}
}
