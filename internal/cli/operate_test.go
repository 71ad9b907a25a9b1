package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"

	"github.com/apogee/apogee/client"
)

var padding = regexp.MustCompile(` +`)

// operate runs a command of the HTTP API. Its output has one space between cells.
func (s shell) operate(status int, line string, parts ...string) string {
	s.Helper()
	var out bytes.Buffer
	got := Run(s.Context(), append(strings.Fields(line), "--server", s.broker.HTTP), &out, &out)
	text := padding.ReplaceAllString(out.String(), " ")
	for _, part := range append(parts, "") {
		if got != status || !strings.Contains(text, part) {
			s.Fatalf("%s: status %d and:\n%s\nwant %d and %q", line, got, text, status, part)
		}
	}
	return text
}

var aRef = regexp.MustCompile(`broker-a/\d+`)

func TestTopicCommands(t *testing.T) {
	s := newShell(t)
	s.operate(0, "topic create payments --queues 2 --attribute reserve.time=1h", "broker-a 2 2 true true false 1h0m0s reserve.time=1h")
	s.operate(0, "topic update payments --writable=false --attribute reserve.time=", "broker-a 2 2 true false false 72h0m0s -")
	s.operate(1, "topic update payment --queues 2", "payment")
	s.operate(1, "topic update payments --queues 0", "body.queues")
	s.operate(1, "topic show ..", "not a name")
	s.run("produce orders -m one")
	s.operate(0, "topic list", "orders - broker-a 1 1 ", "\npayments - broker-a 2 0 ")
	s.operate(0, "topic list PAY --json", `{"name":"payments",`)
	s.operate(0, "topic list nothing", "No topic")
	s.operate(0, "topic show orders", "broker-a 0 0 1 2")
	s.operate(1, "topic delete orders", "its 1 message and", "--yes")
	s.operate(0, "topic delete orders --yes", "orders is deleted")
	s.operate(1, "topic show orders")
}

func TestAListHasEveryPage(t *testing.T) {
	s := newShell(t)
	for i := range 1001 {
		s.operate(0, fmt.Sprint("topic create t", i, " --queues 1"))
	}
	s.run("produce orders", s.file(strings.Repeat("x\n", 2500)))
	for line, want := range map[string]int{"topic list t": 1001, "message list orders --limit 0": 2500, "message list orders --limit 1500": 1500} {
		if got := strings.Count(s.operate(0, line+" --json"), "}\n"); got != want {
			t.Errorf("%s gave %d rows, want %d", line, got, want)
		}
	}
	s.operate(0, "message list orders", "Stopped at 100")
}

func TestGroupCommands(t *testing.T) {
	s := newShell(t)
	s.run("produce orders --order-key k -m one -m two -m three")
	s.operate(0, "group create billing --max-attempts 3", "false false 3")
	s.operate(0, "group reset billing --topic orders --to first --yes")
	s.operate(0, "group list", "billing 0 1 3 ")
	s.operate(0, "group lag billing", "orders broker-a 0 0 3 3 ")
	s.operate(0, "group explain billing", "no-member, for ")
	s.operate(1, "group reset billing --topic orders", "--to")
	s.operate(0, "group reset billing --topic orders --to last --dry-run", "skip 3. Nothing was changed", "broker-a 0 0 3")
	s.operate(1, "group reset billing --topic orders --to last", "skip 3", "--yes")
	s.operate(0, "group reset billing --topic orders --queue 0 --to 2 --yes", "skips 2")
	s.want("consume orders --group billing --drain", "three\n")
	s.operate(0, "group explain billing", "keeping up")
	s.operate(0, "group update billing --paused", "true false 3")
	s.operate(1, "group delete billing", "--yes")
	s.operate(0, "group delete billing -y --json", `"deleted": "billing"`)
}

func TestMessageCommandsPrintTextAsText(t *testing.T) {
	s := newShell(t)
	s.run("produce orders --tag paid --key o-1", "-m", "clear\x1b[2J\tthis\n订单")
	s.run("produce orders --tag new -m other")
	list := s.operate(0, "message list orders --tags paid --since 1h", `0 0 paid o-1 clear\x1b[2J\tthis\n订单`)
	s.operate(0, "message show "+aRef.FindString(list), "Tag paid", "clear\\x1b[2J\\tthis\n订单\n")
	s.operate(0, "message trace o-1", `delivered: clear\x1b`, " stored - -")
	s.operate(1, "message trace o-2", "no message has")
	s.operate(1, "message show o-1", "message trace")
	s.operate(1, "message list orders --since yesterday", "--since")
}

func TestTimerAndTransactionCommands(t *testing.T) {
	s := newShell(t)
	s.run("produce orders --delay 1h -m later")
	timer := aRef.FindString(s.operate(0, "timer list --topic orders", "orders - - later"))
	s.operate(1, "timer cancel "+timer, "later", "--yes")
	s.operate(0, "timer cancel -y "+timer, "is cancelled")
	s.operate(0, "timer list", "No timer")

	p, err := client.NewProducer(s.broker.Config(), client.ProducerOptions{
		Group: "shop", Check: func(context.Context, *client.Delivery) (client.Outcome, error) { return client.Unknown, nil },
	})
	if err != nil {
		t.Fatal(err)
	}
	for _, body := range []string{"yes", "no"} {
		if _, err := p.Transact(t.Context(), client.Message{Topic: "orders", Body: []byte(body)}, func(context.Context, string) (client.Outcome, error) { return client.Unknown, nil }); err != nil {
			t.Fatal(err)
		}
	}
	if err := p.Close(); err != nil {
		t.Fatal(err)
	}
	open := aRef.FindAllString(s.operate(0, "transaction list", "orders shop 0 - yes"), -1)
	s.operate(0, "transaction commit -y "+open[0], "is committed")
	s.operate(0, "transaction rollback -y "+open[1], "is rolled back")
	s.operate(1, "transaction commit -y "+open[1])
	s.broker.Advance(2 * time.Hour)
	s.want(everything, "yes\n")
}

func TestDeadLetterCommands(t *testing.T) {
	s := newShell(t)
	s.run("produce orders --order-key k -m one -m two")
	handled := make(chan error, 2)
	c, err := client.NewConsumer(t.Context(), s.broker.Config(), client.ConsumerOptions{
		Group: "billing", Start: client.First(), Concurrency: 1, Subscriptions: []client.Subscription{{Topic: "orders"}},
	}, func(context.Context, *client.Delivery) error {
		handled <- nil
		return client.ErrDeadLetter
	})
	if err == nil {
		err = errors.Join(<-handled, <-handled, c.Close())
	}
	if err != nil {
		t.Fatal(err)
	}
	two := aRef.FindString(s.operate(0, "dlq list billing --topic orders --containing two", "orders 1 - - - two"))
	s.operate(0, "dlq redrive billing --dry-run", "would-redrive "+two)
	s.operate(1, "dlq redrive billing", "2 dead letters", "--yes")
	s.operate(1, "dlq redrive billing -y --tags a "+two, "not both")
	s.operate(1, "dlq redrive billing -y broker-a/1", "1 of 1 letters")
	s.operate(0, "dlq redrive billing -y "+two, "redriven "+two)
	s.operate(0, "dlq redrive billing -y --json", `"outcome":"redriven"`, `"outcome":"already-redriven"`)
	s.operate(0, "dlq redrive billing", "already-redriven")
	s.want("consume orders --group billing --drain", "two\none\n")
	s.want(everything, "one\ntwo\n")
}

func TestOnlyYesConfirms(t *testing.T) {
	for typed, yes := range map[string]bool{"y\n": true, " YES \r\n": true, "\n": false, "no\n": false, "": false} {
		s := session{Command: destructive(&cobra.Command{})}
		s.SetContext(t.Context())
		s.SetIn(strings.NewReader(typed))
		s.SetErr(new(bytes.Buffer))
		if err := s.confirm("Sure?"); (err == nil) != yes {
			t.Errorf("after %q: %v", typed, err)
		}
	}
}

func TestWhichServerACommandGoesTo(t *testing.T) {
	t.Setenv("APOGEE_NAMESRV_ADDR", "")
	for _, c := range []struct{ flags, nameServers, server, want string }{
		{"", "", "", "http://127.0.0.1:9875 http://127.0.0.1:9874"},
		{"", "mq-1;mq-2:9876", "", "http://mq-1:9875 http://mq-1:9874 http://mq-2:9875 http://mq-2:9874"},
		{"", "mq-1:19876", "", "give --server"},
		{"", "mq-1:19876", "mq-1:19875", "http://mq-1:19875"},
		{"-n mq-2", "", "mq-1", "http://mq-2:9875 http://mq-2:9874"},
		{"-s https://mq.example/apogee/", "", "mq-1", "https://mq.example/apogee"},
	} {
		t.Setenv("NAMESRV_ADDR", c.nameServers)
		t.Setenv("APOGEE_SERVER", c.server)
		var got string
		command := apiCommand(&cobra.Command{SilenceErrors: true, SilenceUsage: true}, func(s *session, _ []string) error {
			got = strings.Join(s.servers, " ")
			return nil
		})
		command.SetArgs(append([]string{}, strings.Fields(c.flags)...))
		if err := command.Execute(); got != c.want && (err == nil || !strings.Contains(err.Error(), c.want)) {
			t.Errorf("%+v: got %q (%v)", c, got, err)
		}
	}
}

func TestNamesAreCompleted(t *testing.T) {
	s := newShell(t)
	var out bytes.Buffer
	Run(t.Context(), []string{"__complete", "topic", "show", "-s", s.broker.HTTP, "or"}, &out, new(bytes.Buffer))
	if out.String() != "orders\n:4\n" {
		t.Errorf("got %q", out.String())
	}
}

func TestEveryCommandHasAnExample(t *testing.T) {
	var visit func(*cobra.Command)
	visit = func(command *cobra.Command) {
		if !command.HasSubCommands() && !strings.Contains(command.Example, command.CommandPath()) {
			t.Errorf("%s has no example", command.CommandPath())
		}
		for _, sub := range command.Commands() {
			visit(sub)
		}
	}
	visit(rootCommand())
}
