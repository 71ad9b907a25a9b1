package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"text/tabwriter"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/spf13/cobra"

	"github.com/apogee/apogee/internal/clock"
	"github.com/apogee/apogee/internal/cluster"
	"github.com/apogee/apogee/internal/cluster/control"
	"github.com/apogee/apogee/internal/datadir"
	"github.com/apogee/apogee/internal/store"
)

const onlyGroup = "act on this broker group only"

func clusterCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "cluster",
		Short: "See and change which nodes have copies of each broker group",
		Long: `See and change which nodes have copies of each broker group. docs/clusters.md has recipes.

A NODE is as status lists it. Its host alone will do if no other copy of the group is there.`,
	}
	return withSubcommands(command, statusCommand(), addCommand(), removeCommand(), transferCommand(), promoteCommand(), localCommand())
}

func statusCommand() *cobra.Command {
	return operatorCommand(&cobra.Command{
		Use: "status", Short: "List every copy with its role and its lag", Args: cobra.NoArgs,
		Example: "  apogee cluster status -n 10.0.0.1:9876",
	}, onlyGroup, func(ctx context.Context, o *control.Operator, _ []string) (any, func(io.Writer), error) {
		groups, err := o.Status(ctx)
		return append([]control.GroupStatus{}, groups...), func(out io.Writer) { printStatus(out, groups) }, err
	})
}

func printStatus(out io.Writer, groups []control.GroupStatus) {
	if len(groups) == 0 {
		fmt.Fprintln(out, "No broker is registered. One that is waiting says why in its log.")
		return
	}
	table, problems := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0), ""
	fmt.Fprintln(table, "GROUP\tID\tNODE\tADDRESS\tROLE\tSTATE\tTERM\tLAST ENTRY\tLAG")
	for _, g := range groups {
		for _, c := range g.Copies {
			role, figures := c.Role, fmt.Sprintf("%d\t%d\t%d", c.Term, c.Entry, c.Lag)
			if c.Home {
				role += " (home)"
			}
			if c.Entry == 0 {
				figures = "-\t-\t-"
			}
			fmt.Fprintf(table, "%s\t%d\t%s\t%s\t%s\t%s\t%s\n", printable(g.Name), c.ID, printable(c.Node), printable(c.Address), role, c.State, figures)
			if c.Problem != "" {
				problems += fmt.Sprintf("\n%s: %s\n", printable(c.Address), printable(c.Problem))
			}
		}
	}
	_ = table.Flush() // nothing can be done about a closed terminal
	fmt.Fprint(out, problems)
}

type change struct {
	Node   string   `json:"node"`
	Groups []string `json:"groups"`
	Forced bool     `json:"forced,omitempty"`
}

func addCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "add NODE", Short: "Give a node a vote, or let a removed one back", Args: oneArgument("node"),
		Long: `Give a node a vote, or let a removed one back. Start the node first: it joins as a slave and
copies the data. It gets its vote once it has caught up. Three voters fail over by themselves.`,
		Example: "  apogee cluster add 10.0.0.4",
	}
	asSlave := command.Flags().Bool("slave", false, "let a removed node back with no vote")
	return operatorCommand(command, onlyGroup, func(ctx context.Context, o *control.Operator, args []string) (any, func(io.Writer), error) {
		groups, err := o.Add(ctx, args[0], *asSlave)
		return change{Node: args[0], Groups: groups}, say("%s is added to %s.", args[0], strings.Join(groups, ", ")), err
	})
}

func removeCommand() *cobra.Command {
	return operatorCommand(&cobra.Command{
		Use: "remove NODE", Short: "Take a node out of its groups", Args: oneArgument("node"),
		Long: `Take a node out of its groups, whether it is running or lost. A leader hands over first.
Its files are left as they are, and it stays out until it is added again.`,
		Example: "  apogee cluster remove 10.0.0.3",
	}, onlyGroup, func(ctx context.Context, o *control.Operator, args []string) (any, func(io.Writer), error) {
		groups, err := o.Remove(ctx, args[0])
		return change{Node: args[0], Groups: groups}, say("%s is removed from %s. If it runs, stop it.", args[0], strings.Join(groups, ", ")), err
	})
}

func transferCommand() *cobra.Command {
	return operatorCommand(&cobra.Command{
		Use: "transfer NODE", Short: "Move a group's leadership, failing no request", Args: oneArgument("node"),
		Long: `Move a group's leadership, failing no request. A voter becomes the group's home, to which the
leadership returns after a failure. A slave changes places with its master.`,
		Example: "  apogee cluster transfer 10.0.0.2 --broker-name broker-a",
	}, "the broker group, if the node has several", func(ctx context.Context, o *control.Operator, args []string) (any, func(io.Writer), error) {
		group, err := o.Transfer(ctx, args[0])
		return change{Node: args[0], Groups: []string{group}}, say("%s leads %s.", args[0], group), err
	})
}

func promoteCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "promote NODE", Short: "Make a slave the master", Args: cobra.MaximumNArgs(1),
		Long: `Make a slave the master. If the master is running, the two change places and nothing is lost.
If it is not, the slave takes over with all that it has. The old master comes back as a slave, and
saves any message that only it had in a file named abandoned-N.jsonl.

With --data-dir and no NODE, a stopped copy or a backup of one is made able to run by itself.`,
		Example: `  apogee cluster promote 10.0.0.2:10911
  apogee cluster promote --data-dir /mnt/backups/monday`,
	}
	force := command.Flags().Bool("force", false, "go ahead though another copy has, or may have, more of the log")
	dir := command.Flags().String("data-dir", "", "the data of a copy that is not running")
	return operatorCommand(command, "the broker group, if the node has several", func(ctx context.Context, o *control.Operator, args []string) (any, func(io.Writer), error) {
		if (*dir == "") == (len(args) == 0) {
			return nil, nil, errors.New("name either a running node or a --data-dir; see apogee cluster promote --help")
		} else if *dir != "" {
			return change{Node: *dir, Forced: true}, say("%s can now run by itself. Its old group would follow it, so keep them apart unless that is meant.", *dir), standAlone(*dir)
		}
		group, forced, err := o.Promote(ctx, args[0], cluster.Promotion{Force: *force})
		outcome := "Nothing was lost."
		if forced {
			outcome = "Clients find it within 30 s. When the old master starts again, it follows, and saves any message that only it had."
		}
		return change{args[0], []string{group}, forced}, say("%s leads %s. %s", args[0], group, outcome), err
	})
}

func standAlone(path string) error {
	dir := datadir.Dir{FS: vfs.Default, Path: path}
	if err := dir.MustExist(); err != nil {
		return err
	}
	for _, group := range dir.Groups() {
		if err := cluster.StandAlone(store.Options{FS: group.FS, Dir: group.Path, Clock: clock.Real, Log: slog.Default()}); err != nil {
			return err
		}
	}
	return nil
}
