package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/apogee/apogee/internal/version"
)

func versionCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "version", Short: "Print this binary's version, commit and Go version", Args: cobra.NoArgs,
		Example: "  apogee version --json",
	}
	asJSON := command.Flags().Bool("json", false, "print JSON")
	command.RunE = func(command *cobra.Command, _ []string) error {
		b := version.Current()
		if *asJSON {
			return printJSON(command.OutOrStdout(), b)
		}
		fmt.Fprintf(command.OutOrStdout(), "apogee %s (commit %s, %s, %s)\n", b.Version, b.Commit, b.Go, b.Platform)
		return nil
	}
	return command
}
