package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/apogee/apogee/client"
	"github.com/apogee/apogee/internal/operate"
	"github.com/apogee/apogee/internal/remote"
	"github.com/apogee/apogee/internal/wire"
)

// A consumption is one run of apogee consume.
type consumption struct {
	count         int
	idle          time.Duration
	drain, asJSON bool
	reply         string

	reader   *client.Reader
	replier  *client.Producer
	commits  bool
	out      *bufio.Writer
	terminal bool
	warnings io.Writer
}

func consumeCommand() *cobra.Command {
	c := new(consumption)
	command := &cobra.Command{
		Use: "consume TOPIC", Short: "Print a topic's messages", Args: oneArgument("topic"),
		Long: `Print the body of each message on a line, those of each queue in order.

Without --group it only looks: it starts at the end, or with --drain at the first message, and no
group's place changes. With --group it shares the queues with that group's members, and commits
what it has printed.`,
		Example: `  apogee consume orders
  apogee consume orders --drain --json
  apogee consume orders --from 15m --sql "amount > 100"
  apogee consume '%DLQ%billing' --from first --count 10
  apogee consume orders --group archive >> orders.log`,
	}
	f := command.Flags()
	f.SortFlags = false
	config := clientFlags(command)
	group := f.StringP("group", "g", "", "consume as a member of this group")
	from := f.String("from", "", "first, last, an age such as 15m, or a time; a group that has a place goes on from there")
	tags := f.String("tags", "", `keep only these tags, such as "paid || shipped"`)
	sql := f.String("sql", "", "keep only the messages whose properties meet this SQL92 condition")
	f.IntVar(&c.count, "count", 0, "stop after this many messages")
	f.BoolVar(&c.drain, "drain", false, "stop once every queue has been read to its end")
	f.DurationVar(&c.idle, "idle", 0, "stop when nothing has come for this long")
	f.StringVar(&c.reply, "reply", "", "answer each request with this body")
	f.BoolVar(&c.asJSON, "json", false, "print a line of JSON for each message, with its id, tag, keys and properties")
	command.RunE = inShellTerms(func(command *cobra.Command, args []string) error {
		ctx := command.Context()
		if c.drain && *group == "" { // from the end it would print nothing
			*from = cmp.Or(*from, "first")
		}
		start, err := parsePosition(*from)
		if err != nil {
			return err
		} else if c.count < 0 || c.idle < 0 {
			return errors.New("--count and --idle must not be negative")
		}
		if isMissing(ctx, f, args[0]) {
			fmt.Fprintf(command.ErrOrStderr(), "There is no topic %s yet.\n", printable(args[0]))
		}
		options := client.ReaderOptions{Group: *group, Start: start, Subscriptions: []client.Subscription{{Topic: args[0], Tags: *tags, SQL: *sql}}}
		if c.reader, err = client.NewReader(ctx, config(), options); err != nil {
			return err
		}
		defer func() { _ = c.reader.Close() }() // it commits nothing, so it cannot fail
		if c.reply != "" {
			if c.replier, err = client.NewProducer(config(), client.ProducerOptions{}); err != nil {
				return err
			}
			defer func() { _ = c.replier.Close() }() // each reply has been waited for
		}
		if _, err := c.reader.Queues(ctx, args[0]); err != nil && c.drain {
			return err
		}
		c.out, c.warnings, c.commits = bufio.NewWriterSize(command.OutOrStdout(), 64<<10), command.ErrOrStderr(), *group != ""
		c.terminal = isTerminal(command.OutOrStdout())
		if err := c.run(ctx); err != nil {
			return err
		}
		return c.settle(context.WithoutCancel(ctx))
	})
	return command
}

// isMissing asks as a tool does, since the client is lent a route for any name. Other failures are
// left for the client to report.
func isMissing(ctx context.Context, f *pflag.FlagSet, topic string) bool {
	nameServers, _ := nameServersOf(f)
	pool, err := poolOf(f)
	if err != nil {
		return false
	}
	defer pool.Close()
	ctx, cancel := context.WithTimeout(ctx, 250*time.Millisecond)
	defer cancel()
	missing := false
	for _, answer := range remote.AskAll[wire.Route](ctx, pool, nameServers, remote.Request{Code: wire.GetRoute, Fields: []string{"topic", topic}}) {
		if answer.Err == nil {
			return false
		}
		missing = missing || remote.Refused(answer.Err, wire.TopicNotExist)
	}
	return missing
}

func parsePosition(text string) (client.Position, error) {
	if p, known := map[string]client.Position{"": {}, "first": client.First(), "last": client.Last()}[strings.ToLower(text)]; known {
		return p, nil
	} else if at, ok := operate.ParseTime(text, time.Now()); ok {
		return client.AtTime(at), nil
	}
	return client.Position{}, fmt.Errorf("--from is %q; use first, last, an age such as 15m, or a time such as 2027-03-01T09:00:00Z", text)
}

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	if !ok {
		return false
	}
	info, err := file.Stat()
	null, _ := os.Stat(os.DevNull) // nil is the same as no file
	return err == nil && info.Mode()&os.ModeCharDevice != 0 && !os.SameFile(info, null)
}

// run works in short rounds. What each has printed is written out before it is committed.
func (c *consumption) run(ctx context.Context) error {
	const round = 50 * time.Millisecond
	printed, lastAt := 0, time.Now()
	for ctx.Err() == nil && (c.idle == 0 || time.Since(lastAt) < c.idle) {
		before := printed
		brief, cancel := context.WithTimeout(ctx, round)
		for d, err := range c.reader.All(brief) {
			if d == nil {
				break
			} else if err := c.show(ctx, d, err); err != nil {
				cancel()
				return err
			} else if printed++; printed == c.count {
				cancel()
				return nil
			}
		}
		cancel()
		if err := c.out.Flush(); err != nil {
			return err
		} else if printed > before {
			lastAt = time.Now()
			_ = c.settle(ctx) // the next commit, or the last, makes up for a failure
		}
		if c.drain {
			if caughtUp, err := c.reader.CaughtUp(ctx); caughtUp || err != nil && ctx.Err() == nil {
				return err
			}
		}
	}
	return nil
}

func (c *consumption) settle(ctx context.Context) error {
	if err := c.out.Flush(); err != nil || !c.commits {
		return err
	}
	return c.reader.Commit(ctx)
}

func (c *consumption) show(ctx context.Context, d *client.Delivery, flaw error) error {
	if c.replier != nil {
		flaw = cmp.Or(flaw, c.replier.Reply(ctx, d, []byte(c.reply)))
	}
	if flaw != nil {
		fmt.Fprintln(c.warnings, "apogee:", flaw)
	}
	if c.terminal && !c.asJSON { // which would obey a body's control sequences
		d.Body = []byte(strings.Map(func(r rune) rune {
			if unicode.IsControl(r) && r != '\n' && r != '\t' {
				return unicode.ReplacementChar
			}
			return r
		}, string(d.Body)))
	}
	return printMessage(c.out, d, c.asJSON)
}
