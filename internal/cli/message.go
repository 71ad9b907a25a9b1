package cli

import (
	"fmt"
	"io"
	"net/url"
	"strings"

	"github.com/spf13/cobra"

	"github.com/apogee/apogee/internal/broker/admin"
	"github.com/apogee/apogee/internal/operate"
)

func messageCommand() *cobra.Command {
	list := browseCommand(named("topic", &cobra.Command{
		Use: "list TOPIC", Short: "List a topic's messages without consuming them",
		Example: "  apogee message list orders --since 15m --tags paid\n  apogee message list orders --containing 4711 --limit 0 --json",
	}), view{
		head: "STORED,QUEUE,OFFSET,TAG,KEYS", nothing: "No message was found.",
		cells:   func(m admin.Message) []any { return []any{m.StoredAt, m.Queue, m.Offset, m.Tag, m.Keys} },
		request: func(args []string) request { return get(url.Values{}, "topics", args[0], "messages") },
	})
	return withSubcommands(&cobra.Command{Use: "message", Short: "Find messages, and see what has become of them"}, list, messageShowCommand(), traceCommand())
}

func describeMessage(out io.Writer, m admin.Message) {
	t := newTable(out, "")
	defer t.flush()
	facts := []any{
		"Ref", refOf(m.Ref), "Id", m.ID, "Topic", m.Topic, "From topic", m.OriginTopic, "Tag", m.Tag, "Keys", m.Keys, "Order key", m.OrderKey,
		"Properties", m.Properties, "Sent from", m.SentFrom, "Stored", m.StoredAt, "Due", m.Due, "Producer group", m.ProducerGroup, "Redriven", m.RedrivenAt,
	}
	if m.Offset >= 0 {
		facts = append(facts, "Place", fmt.Sprintf("queue %d, offset %d", m.Queue, m.Offset))
	}
	for i := 0; i < len(facts); i += 2 {
		if cell(facts[i+1]) != cell("") {
			t.row(facts[i], facts[i+1])
		}
	}
}

func messageShowCommand() *cobra.Command {
	return apiCommand(&cobra.Command{
		Use: "show REF", Short: "Show one message, with up to 2 MiB of its body", Args: oneArgument("message"), Example: "  apogee message show broker-a/1042",
	}, func(s *session, args []string) error {
		refs, err := parseRefs(args)
		if err != nil {
			return err
		}
		m, err := call[admin.Message](s, get(nil, pathOf("messages", refs[0])...))
		if err != nil {
			return err
		}
		return s.show(m, operate.Reach{}, func(out io.Writer) {
			describeMessage(out, m)
			if fmt.Fprintln(out); m.BodyBase64 != nil {
				fmt.Fprintf(out, "The body is %d bytes that are not text; --json has them in base64.\n", m.Size)
				return
			}
			for line := range strings.Lines(m.Body) {
				fmt.Fprintln(out, printable(strings.TrimRight(line, "\r\n")))
			}
			if len(m.Body) < m.Size {
				fmt.Fprintf(out, "(%d more bytes)\n", m.Size-len(m.Body))
			}
		})
	})
}

func traceCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "trace ID|KEY", Aliases: []string{"find"}, Short: "Tell a message's story, and where it is for each group", Args: oneArgument("message id or key"),
		Example: "  apogee message trace order-4711 --topic orders",
	}
	topic := topicFlag(command, "where to look; needed on a broker with over 200 topics")
	return apiCommand(command, func(s *session, args []string) error {
		found, err := call[operate.Stories](s, get(url.Values{"key": args, "topic": {*topic}}, "trace"))
		if err != nil {
			return err
		} else if len(found.Stories) == 0 && len(found.Unreachable) == 0 {
			return fmt.Errorf("no message has the id or key %q; it was never stored, or retention has taken it", args[0])
		}
		return s.show(found, found.Reach, func(out io.Writer) {
			for i, story := range found.Stories {
				if i > 0 {
					fmt.Fprint(out, "\n\n")
				}
				fmt.Fprintf(out, "%s: %s\n", story.State, cell(preview(story.Message)))
				describeMessage(out, story.Message)
				section(out, "TIME,EVENT,GROUP,ATTEMPT", story.Events, func(e admin.Event) []any { return []any{e.At, e.What, e.Group, unlessZero(e.Attempt)} })
				section(out, "GROUP,STATE,ATTEMPT,UNTIL,CLIENT", story.Groups, func(f admin.Fate) []any { return []any{f.Group, f.State, unlessZero(f.Attempt), f.Until, f.Client} })
			}
		})
	})
}

func unlessZero(n int) any {
	if n == 0 {
		return ""
	}
	return n
}
