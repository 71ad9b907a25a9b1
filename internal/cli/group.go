package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"github.com/spf13/cobra"

	"github.com/apogee/apogee/internal/broker/admin"
	"github.com/apogee/apogee/internal/operate"
)

func groupCommand() *cobra.Command {
	return withSubcommands(&cobra.Command{Use: "group", Short: "See, explain and move consumer groups, across the cluster"},
		groupListCommand(), groupShowCommand(), explainCommand(), resetCommand(), groupDeleteCommand(),
		groupChangeCommand(http.MethodPut, &cobra.Command{
			Use: "create GROUP", Short: "Create a group, or bring it to these settings", Example: "  apogee group create billing --fifo --max-attempts 5",
		}),
		groupChangeCommand(http.MethodPatch, &cobra.Command{
			Use: "update GROUP", Short: "Change only the settings that are given", Example: "  apogee group update billing --paused\n  apogee group update billing --paused=false",
		}))
}

const groupHead = "GROUP,MEMBERS,TOPICS,LAG,BEHIND BY,OUT/S,DEAD LETTERS"

func groupCells(g admin.GroupRow) []any {
	return []any{g.Name, g.Members, g.Topics, g.Lag, age(g.Oldest), g.RateOut, g.DeadLetters}
}

func groupListCommand() *cobra.Command {
	return listCommand(&cobra.Command{
		Use: "list [TEXT]", Short: "List the groups with their lag, online or not", Example: "  apogee group list\n  apogee group list --json | jq 'select(.lag > 1000)'",
	}, groupHead, "No group was found.", func(l *listing, query url.Values) (string, operate.Reach, error) {
		page, err := call[operate.Groups](l.session, get(query, "groups"))
		for _, g := range page.Groups {
			err = cmp.Or(err, l.add(g, groupCells(g)...))
		}
		return page.Next, page.Reach, err
	})
}

func showGroup(s *session, r request, withQueues bool) error {
	g, err := call[operate.Group](s, r)
	if err != nil {
		return err
	}
	return s.show(g, g.Reach, func(out io.Writer) {
		summary := newTable(out, groupHead+",PAUSED,FIFO,MAX ATTEMPTS,ATTRIBUTES")
		summary.row(append(groupCells(g.GroupRow), g.Settings.Paused, g.Settings.FIFO, g.Settings.MaxAttempts, g.Settings.Attributes)...)
		if summary.flush(); withQueues {
			section(out, "CLIENT,ADDRESS,LANGUAGE,STYLE,SUBSCRIPTIONS", g.Clients, func(c admin.Client) []any { return []any{c.ID, c.Address, c.Language, c.Style, c.Subscriptions} })
			section(out, "TOPIC,BROKER,QUEUE,COMMITTED,END,LAG,BEHIND BY,CLIENT", g.Queues, func(p admin.Place) []any {
				return []any{p.Topic, p.Broker, p.Queue, p.Committed, p.End, p.Lag, age(p.Oldest), p.Client}
			})
		}
	})
}

func groupShowCommand() *cobra.Command {
	command := named("group", &cobra.Command{
		Use: "show GROUP", Aliases: []string{"lag"}, Short: "Show a group's members, and its lag in each queue", Example: "  apogee group show billing --topic orders",
	})
	topic := topicFlag(command, "only this topic's queues")
	return apiCommand(command, func(s *session, args []string) error {
		return showGroup(s, get(url.Values{"topic": {*topic}}, "groups", args[0]), true)
	})
}

func explainCommand() *cobra.Command {
	command := named("group", &cobra.Command{Use: "explain GROUP", Short: "Say why a group is stuck", Example: "  apogee group explain billing"})
	topic := topicFlag(command, "only in this topic")
	return apiCommand(command, func(s *session, args []string) error {
		e, err := call[operate.Explanation](s, get(url.Values{"topic": {*topic}}, "groups", args[0], "explanation"))
		if err != nil {
			return err
		}
		return s.show(e, e.Reach, func(out io.Writer) {
			if len(e.Findings) == 0 && len(e.Unreachable) == 0 {
				fmt.Fprintf(out, "%s is keeping up.\n", printable(args[0]))
			}
			for _, f := range e.Findings {
				if fmt.Fprint(out, f.Cause); !f.Since.IsZero() {
					fmt.Fprintf(out, ", for %s", age(f.Since))
				}
				if fmt.Fprintf(out, ": %s\n", printable(f.Text)); f.Message != nil {
					fmt.Fprintf(out, "  See it with: apogee message show %s\n", printable(refOf(f.Message.Ref)))
				}
			}
		})
	})
}

func groupChangeCommand(method string, command *cobra.Command) *cobra.Command {
	f := command.Flags()
	paused, fifo := f.Bool("paused", false, "give it no messages"), f.Bool("fifo", false, "for RocketMQ 5's SDKs: keep each message group in order")
	attempts := f.Int("max-attempts", 0, "for RocketMQ 5's SDKs: deliveries before a message is a dead letter (a new group: 17)")
	attributes := attributesFlag(command, "lite.bind.topic=chats")
	return apiCommand(named("group", command), func(s *session, args []string) (err error) {
		change := admin.GroupChange{Paused: ifGiven(command, "paused", paused), FIFO: ifGiven(command, "fifo", fifo), MaxAttempts: ifGiven(command, "max-attempts", attempts)}
		if change.Attributes, err = attributes(); err != nil {
			return err
		}
		return showGroup(s, request{method, []string{"groups", args[0]}, nil, change}, false)
	})
}

func groupDeleteCommand() *cobra.Command {
	return apiCommand(destructive(named("group", &cobra.Command{
		Use: "delete GROUP", Short: "Delete a group that has no member, with its offsets, retries and dead letters", Example: "  apogee group delete trial",
	})), func(s *session, args []string) error {
		g, err := call[operate.Group](s, get(nil, "groups", args[0]))
		if err = cmp.Or(err, lacking(g.Reach)); err == nil && g.Members == 0 { // or it is refused anyway
			err = s.confirm("Delete %s at %s, with its offsets, its retries and %s? It has yet to get %s.", g.Name, s.servers[0], counted(g.DeadLetters, "dead letter"), counted(g.Lag, "message"))
		} else if err == nil {
			err = fmt.Errorf("%s still has %s; stop them first", printable(g.Name), counted(g.Members, "member"))
		}
		if err != nil {
			return err
		}
		return s.delete("groups", g.Name)
	})
}

func resetCommand() *cobra.Command {
	command := named("group", &cobra.Command{
		Use: "reset GROUP --topic TOPIC --to PLACE", Short: "Move a group to another place in a topic, online or not",
		Example: `  apogee group reset billing --topic orders --to 2h --dry-run
  apogee group reset billing --topic orders --to 2027-03-01T09:00:00+08:00
  apogee group reset billing --topic orders --queue 3 --to 1042`,
	})
	f, topic := command.Flags(), topicFlag(command, "the topic")
	var reset operate.Reset
	f.StringVar(&reset.To, "to", "", "first, last, a time, an age such as 15m, or with --queue an offset")
	f.StringVarP(&reset.Broker, "broker-name", "b", "", "only on this broker group")
	queue, dryRun := f.Int("queue", 0, "only in this queue"), f.Bool("dry-run", false, "show what it would do")
	return apiCommand(destructive(command), func(s *session, args []string) error {
		if reset.Topic, reset.Queue, reset.DryRun = *topic, ifGiven(command, "queue", queue), true; *topic == "" || reset.To == "" {
			return errors.New("give --topic and --to; see apogee group reset --help")
		}
		r := request{http.MethodPost, []string{"groups", args[0], "reset"}, nil, &reset}
		outcome, err := call[operate.ResetOutcome](s, r)
		if err == nil && !*dryRun {
			if err = s.confirm("Reset %s at %s? It would get %s again, and skip %d.", args[0], s.servers[0], counted(outcome.Repeated, "message"), outcome.Skipped); err == nil {
				reset.DryRun = false
				outcome, err = call[operate.ResetOutcome](s, r)
			}
		}
		if err != nil {
			return err
		}
		return s.show(outcome, operate.Reach{}, func(out io.Writer) {
			words := "%s gets %s again, and skips %d.\n"
			if outcome.DryRun {
				words = "%s would get %s again, and skip %d. Nothing was changed.\n"
			}
			fmt.Fprintf(out, words, printable(args[0]), counted(outcome.Repeated, "message"), outcome.Skipped)
			section(out, "BROKER,QUEUE,FROM,TO", outcome.Queues, func(m admin.Moved) []any { return []any{m.Broker, m.Queue, m.From, m.To} })
		})
	})
}
