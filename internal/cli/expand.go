package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/apogee/apogee/internal/broker/growth"
	"github.com/apogee/apogee/internal/cluster/control"
)

func expandCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "expand TOPIC --queues N", Short: "Add queues to a topic without reordering any key", Args: oneArgument("topic"),
		Long: `Add queues to a topic without reordering any key or stopping its producers.

N is the new total over all broker groups, and a multiple of the present one. The queues go at the
end of the topic's route: to its last group, or to a group whose name sorts after that one.`,
		Example: `  apogee topic expand orders --queues 24
  apogee topic expand orders --queues 8 --broker-name broker-b`,
	}
	queues := command.Flags().Int("queues", 0, "the new total of write queues")
	force := command.Flags().Bool("force", false, "go ahead though it reorders the keys of an ordered group")
	return operatorCommand(command, "the group that gets the queues (default: the topic's last)", func(ctx context.Context, o *control.Operator, args []string) (any, func(io.Writer), error) {
		if *queues <= 0 {
			return nil, nil, errors.New("--queues is missing; give the new total, a multiple of the present one")
		}
		e, err := o.Expand(ctx, args[0], *queues, *force)
		order := "Each key keeps its order."
		if !e.KeepsOrder {
			order = "Keys move between queues, so their order is not kept."
		}
		return e, say("%s had %s, and now has %s. %s", args[0], shares(e.Before), shares(e.After), order), err
	})
}

func shares(all []growth.Share) string {
	var parts []string
	for _, s := range all {
		parts = append(parts, fmt.Sprintf("%d on %s", s.Queues, printable(s.Broker)))
	}
	return strings.Join(parts, " + ")
}
