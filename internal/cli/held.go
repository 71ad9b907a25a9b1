package cli

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/spf13/cobra"

	"github.com/apogee/apogee/internal/broker/admin"
	"github.com/apogee/apogee/internal/operate"
)

func heldListCommand(list string, command *cobra.Command, v view) *cobra.Command {
	topic := topicFlag(command, "only this topic's")
	command.Args = cobra.NoArgs
	v.request = func([]string) request { return get(url.Values{"topic": {*topic}}, list) }
	return browseCommand(command, v)
}

// decideCommand ends the wait of one message. Its Short is the question that it asks.
func decideCommand(command *cobra.Command, outcome, method, list string, more ...string) *cobra.Command {
	command.Args = oneArgument("message")
	return apiCommand(destructive(command), func(s *session, args []string) error {
		refs, err := parseRefs(args)
		if err != nil {
			return err
		}
		m, err := call[admin.Message](s, get(nil, pathOf("messages", refs[0])...))
		if err == nil {
			err = s.confirm("%s (%s on %s: %s)?", command.Short, m.ID, m.Topic, preview(m))
		}
		if err == nil {
			_, err = call[struct{}](s, request{method: method, path: pathOf(list, m.Ref, more...)})
		}
		if err != nil {
			return err
		}
		return s.show(struct {
			admin.Ref
			Outcome string `json:"outcome"`
		}{m.Ref, outcome}, operate.Reach{}, say("%s", printable(fmt.Sprintf("%s is %s.", args[0], strings.ReplaceAll(outcome, "-", " ")))))
	})
}

func timerCommand() *cobra.Command {
	return withSubcommands(&cobra.Command{Use: "timer", Short: "See and cancel delayed messages and planned retries"},
		heldListCommand("timers", &cobra.Command{Use: "list", Short: "List those that are pending, the soonest first", Example: "  apogee timer list --topic timeouts --key order-4711"}, view{
			head: "DUE,TOPIC,TAG,KEYS", nothing: "No timer was found.",
			cells: func(m admin.Message) []any { return []any{m.Due, m.Topic, m.Tag, m.Keys} },
		}),
		decideCommand(&cobra.Command{Use: "cancel REF", Short: "Keep a message from being delivered", Example: "  apogee timer cancel broker-a/1042"}, "cancelled", http.MethodDelete, "timers"))
}

func transactionCommand() *cobra.Command {
	return withSubcommands(&cobra.Command{Use: "transaction", Short: "See and settle undecided transactions"},
		heldListCommand("transactions", &cobra.Command{Use: "list", Short: "List them, the oldest first", Example: "  apogee transaction list --until 10m"}, view{
			head: "STORED,TOPIC,PRODUCER GROUP,CHECKS,KEYS", nothing: "No undecided transaction was found.",
			cells: func(m admin.Message) []any { return []any{m.StoredAt, m.Topic, m.ProducerGroup, m.Checks, m.Keys} },
		}),
		decideCommand(&cobra.Command{Use: "commit REF", Short: "Deliver a transaction's message", Example: "  apogee transaction commit broker-a/1042"}, "committed", http.MethodPost, "transactions", "commit"),
		decideCommand(&cobra.Command{Use: "rollback REF", Short: "Discard a transaction's message", Example: "  apogee transaction rollback broker-a/1042"}, "rolled-back", http.MethodPost, "transactions", "rollback"))
}
