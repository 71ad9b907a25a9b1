package cli

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/apogee/apogee/internal/broker/admin"
	"github.com/apogee/apogee/internal/operate"
)

func topicCommand() *cobra.Command {
	return withSubcommands(&cobra.Command{Use: "topic", Short: "See and change topics, across the cluster"},
		topicListCommand(), topicShowCommand(), expandCommand(), topicDeleteCommand(),
		topicChangeCommand(http.MethodPut, &cobra.Command{
			Use: "create TOPIC", Short: "Create a topic on every broker group, or bring it to these settings",
			Example: "  apogee topic create orders --queues 8 --attribute message.type=FIFO",
		}),
		topicChangeCommand(http.MethodPatch, &cobra.Command{
			Use: "update TOPIC", Short: "Change only the settings that are given",
			Example: "  apogee topic update orders --attribute reserve.time=7d\n  apogee topic update orders --writable=false --broker-name broker-b",
		}))
}

// listCommand prints every page of a list of names. page prints one, and returns where the next begins.
func listCommand(command *cobra.Command, head, nothing string, page func(*listing, url.Values) (next string, _ operate.Reach, _ error)) *cobra.Command {
	all := command.Flags().Bool("all", false, "also the system's own")
	command.Args, command.ValidArgsFunction = cobra.MaximumNArgs(1), cobra.NoFileCompletions
	return apiCommand(command, func(s *session, args []string) (partial error) {
		l, query := s.listing(head), url.Values{"containing": args, "all": {strconv.FormatBool(*all)}, "limit": {strconv.Itoa(admin.MaxRows)}}
		for {
			next, reach, err := page(l, query)
			if err != nil {
				l.flush()
				return err
			} else if partial = cmp.Or(partial, lacking(reach)); next == "" {
				l.end(nothing)
				return partial
			}
			query.Set("after", next)
		}
	})
}

const topicHead = "TOPIC,TYPE,BROKERS,QUEUES,MESSAGES,IN/S,GROUPS,LARGEST LAG"

func topicCells(t admin.TopicRow) []any {
	return []any{t.Name, t.Type, t.Brokers, t.Queues, t.Messages, t.RateIn, t.Groups, t.LargestLag}
}

func topicListCommand() *cobra.Command {
	return listCommand(&cobra.Command{
		Use: "list [TEXT]", Short: "List the topics, or those whose name contains a text", Example: "  apogee topic list order",
	}, topicHead, "No topic was found.", func(l *listing, query url.Values) (string, operate.Reach, error) {
		page, err := call[operate.Topics](l.session, get(query, "topics"))
		for _, t := range page.Topics {
			err = cmp.Or(err, l.add(t, topicCells(t)...))
		}
		return page.Next, page.Reach, err
	})
}

func showTopic(s *session, r request, withQueues bool) error {
	t, err := call[operate.Topic](s, r)
	if err != nil {
		return err
	}
	return s.show(t, t.Reach, func(out io.Writer) {
		summary := newTable(out, topicHead)
		summary.row(topicCells(t.TopicRow)...)
		summary.flush()
		section(out, "BROKER,READ QUEUES,WRITE QUEUES,READABLE,WRITABLE,ORDERED,RETENTION,ATTRIBUTES", t.Settings, func(c admin.TopicSettings) []any {
			return []any{c.Broker, c.ReadQueues, c.WriteQueues, c.Readable, c.Writable, c.Ordered, c.Retention, c.Attributes}
		})
		if withQueues {
			section(out, "BROKER,QUEUE,FIRST,END,LAST STORED", t.Offsets, func(q admin.QueueRow) []any { return []any{q.Broker, q.Queue, q.First, q.End, q.LastStored} })
			section(out, "GROUP,LAG,BEHIND BY", t.Readers, func(b admin.Backlog) []any { return []any{b.Group, b.Lag, age(b.Oldest)} })
		}
	})
}

func topicShowCommand() *cobra.Command {
	return apiCommand(named("topic", &cobra.Command{
		Use: "show TOPIC", Short: "Show a topic's settings, its queues and the groups that read it", Example: "  apogee topic show orders",
	}), func(s *session, args []string) error { return showTopic(s, get(nil, "topics", args[0]), true) })
}

func attributesFlag(command *cobra.Command, example string) func() (map[string]string, error) {
	pairs := command.Flags().StringArray("attribute", nil, "NAME=VALUE, such as "+example+"; NAME= removes one")
	return func() (map[string]string, error) {
		attributes := map[string]string{}
		for _, pair := range *pairs {
			name, value, found := strings.Cut(pair, "=")
			if attributes[strings.TrimSpace(name)] = strings.TrimSpace(value); !found {
				return nil, fmt.Errorf("--attribute is %q; write it as NAME=VALUE", pair)
			}
		}
		return attributes, nil
	}
}

func topicChangeCommand(method string, command *cobra.Command) *cobra.Command {
	f := command.Flags()
	queues := f.Int("queues", 0, "queues on each broker group (a new topic: 4); to keep keys in order, add them with expand")
	readable, writable := f.Bool("readable", false, "let consumers read it (a new topic: true)"), f.Bool("writable", false, "offer it to producers (a new topic: true)")
	ordered := f.Bool("ordered", false, "keep keys in their queues while a broker group is away")
	attributes := attributesFlag(command, "reserve.time=7d")
	force := f.Bool("force", false, "go ahead though it reorders keys or strands messages")
	brokers := f.StringSliceP("broker-name", "b", nil, "only on these broker groups")
	return apiCommand(named("topic", command), func(s *session, args []string) (err error) {
		change := admin.TopicChange{
			Queues: ifGiven(command, "queues", queues), Readable: ifGiven(command, "readable", readable), Writable: ifGiven(command, "writable", writable),
			Ordered: ifGiven(command, "ordered", ordered), Force: *force,
		}
		if change.Attributes, err = attributes(); err != nil {
			return err
		}
		return showTopic(s, request{method, []string{"topics", args[0]}, url.Values{"brokers": {strings.Join(*brokers, ",")}}, change}, false)
	})
}

// deleted is what --json prints for a deletion.
type deleted struct {
	Deleted string `json:"deleted"`
}

func (s *session) delete(list, name string) error {
	if _, err := call[struct{}](s, request{method: http.MethodDelete, path: []string{list, name}}); err != nil {
		return err
	}
	return s.show(deleted{name}, operate.Reach{}, say("%s is deleted.", printable(name)))
}

func topicDeleteCommand() *cobra.Command {
	return apiCommand(destructive(named("topic", &cobra.Command{
		Use: "delete TOPIC", Short: "Delete a topic with its messages, timers and transactions", Example: "  apogee topic delete scratch",
	})), func(s *session, args []string) error {
		t, err := call[operate.Topic](s, get(nil, "topics", args[0]))
		if err = cmp.Or(err, lacking(t.Reach)); err == nil {
			err = s.confirm("Delete %s at %s, with its %s and any timers and transactions? Its slowest group has yet to get %d.", t.Name, s.servers[0], counted(t.Messages, "message"), t.LargestLag)
		}
		if err != nil {
			return err
		}
		return s.delete("topics", t.Name)
	})
}
