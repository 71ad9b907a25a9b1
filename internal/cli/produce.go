package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/apogee/apogee/client"
	"github.com/apogee/apogee/internal/message"
)

// A line of JSON may spell each byte of the largest body with six.
const maxLineBytes = 7 * client.MaxBodyBytes

// maxWholeBytes is the most that can be sent, even compressed.
const maxWholeBytes = message.MaxInflatedBytes

// A production is one run of apogee produce.
type production struct {
	usual                                  client.Message // what the flags say of every message
	bodies                                 []string
	jsonLines, whole, receipts, oneWay     bool
	request                                bool
	deliverAt, compression, outcome, group string
	recall                                 string
	timeout                                time.Duration

	producer *client.Producer
	sent     atomic.Int64
	fail     context.CancelCauseFunc
	mu       sync.Mutex // for out
	out      io.Writer
}

func produceCommand() *cobra.Command {
	p := new(production)
	command := &cobra.Command{
		Use: "produce TOPIC [FILE...]", Short: "Send messages from the command line, files or a pipe",
		Long: `Send each line of the files, or of standard input, as a message. Blank lines are skipped.
Lines are spread over the topic's queues, so only --order-key keeps them in order.
Several --message go as one batch, in the order typed, unless they are of a kind that is sent singly.
It stops at the first failure, and says which line that was. Later ones may have been sent by then.

With --json-lines, each line is an object with "body" or "bodyBase64", and any of "tag", "keys",
"orderKey", "properties", "delay", "deliverAt" and "delayLevel". Those outrank the flags. What
apogee consume --json prints can be sent as it is.`,
		Example: `  apogee produce orders -m 'order 1' --tag paid --key order-1
  seq 1000 | apogee produce numbers --order-key all
  apogee produce invoices --whole *.pdf --compress zstd
  apogee produce reminders -m 'wake up' --delay 10m --json
  apogee consume orders --from first --drain --json | apogee produce copy --json-lines`,
		Args: func(c *cobra.Command, args []string) error {
			return oneArgument("topic")(c, args[:min(len(args), 1)])
		},
	}
	f := command.Flags()
	f.SortFlags = false
	config := clientFlags(command)
	f.StringArrayVarP(&p.bodies, "message", "m", nil, "a body to send, in place of any input; may be repeated")
	f.BoolVar(&p.whole, "whole", false, "send each file, or all of standard input, as one message")
	f.BoolVar(&p.jsonLines, "json-lines", false, "read each line as a JSON object")
	f.StringVar(&p.usual.Tag, "tag", "", "the tag")
	f.StringArrayVar(&p.usual.Keys, "key", nil, "a key to look the message up by; may be repeated")
	properties := f.StringArrayP("property", "p", nil, "a property, as name=value; may be repeated")
	f.StringVar(&p.usual.OrderKey, "order-key", "", "keep the messages with this key in order")
	f.DurationVar(&p.usual.Delay, "delay", 0, "deliver after this long, such as 90s")
	f.StringVar(&p.deliverAt, "deliver-at", "", "deliver at this time, such as 2027-03-01T09:00:00+08:00")
	f.IntVar(&p.usual.DelayLevel, "delay-level", 0, "deliver after one of the broker's numbered delays")
	f.StringVar(&p.recall, "recall", "", "send nothing, and cancel the delayed message with this recall handle")
	f.StringVar(&p.outcome, "transaction", "", "send in a transaction that ends in commit, rollback or unknown")
	f.StringVar(&p.group, "producer-group", "apogee-produce", "the producers that are asked about a transaction that is left unknown")
	f.BoolVar(&p.request, "request", false, "wait for a consumer's reply to each message, and print it")
	f.BoolVar(&p.oneWay, "one-way", false, "do not wait for the broker, and never learn of a refusal")
	f.StringVar(&p.compression, "compress", "", "compress bodies from 4 KiB with zlib, lz4 or zstd")
	f.DurationVar(&p.timeout, "timeout", 10*time.Second, "how long one message may take, with its retries or its reply")
	f.BoolVar(&p.receipts, "json", false, "print a line of JSON for each message, saying where it is stored")
	command.MarkFlagsMutuallyExclusive("transaction", "request", "one-way", "recall")
	command.MarkFlagsMutuallyExclusive("whole", "json-lines")
	command.MarkFlagsMutuallyExclusive("one-way", "json")
	command.RunE = inShellTerms(func(command *cobra.Command, args []string) (err error) {
		p.usual.Topic, p.usual.Properties, p.out = args[0], map[string]string{}, command.OutOrStdout()
		for _, pair := range *properties {
			name, value, found := strings.Cut(pair, "=")
			if p.usual.Properties[name] = value; !found {
				return fmt.Errorf("--property is %q; write it as name=value", pair)
			}
		}
		if len(p.bodies) > 0 && len(args) > 1 {
			return errors.New("give either --message or files")
		} else if p.recall != "" && len(p.bodies)+len(args) > 1 {
			return errors.New("--recall sends nothing; leave out --message and files")
		} else if err := p.start(config()); err != nil {
			return err
		}
		ctx, fail := context.WithCancelCause(command.Context())
		defer fail(nil)
		p.fail = fail
		if p.recall != "" {
			err = p.producer.Recall(ctx, p.recall)
		} else {
			if len(p.bodies)+len(args) == 1 && isTerminal(command.InOrStdin()) {
				fmt.Fprintln(command.ErrOrStderr(), "Type the messages, and end with Ctrl-D.")
			}
			err = p.sendAll(ctx, args[1:], command.InOrStdin())
		}
		if err = cmp.Or(p.producer.Close(), context.Cause(ctx), err); err == nil && p.recall == "" && !p.receipts && !p.request || err != nil && p.sent.Load() > 0 {
			fmt.Fprintf(command.ErrOrStderr(), "Sent %d to %s.\n", p.sent.Load(), printable(p.usual.Topic))
		}
		return err
	})
	return command
}

var outcomes = map[string]client.Outcome{"": client.Unknown, "unknown": client.Unknown, "commit": client.Commit, "rollback": client.Rollback}

func (p *production) start(config client.Config) (err error) {
	options := client.ProducerOptions{Timeout: p.timeout, Group: p.group}
	compression, known := map[string]client.Compression{"": 0, "zlib": client.Zlib, "lz4": client.LZ4, "zstd": client.Zstd}[strings.ToLower(p.compression)]
	if options.Compression = compression; !known {
		return fmt.Errorf("--compress is %q; use zlib, lz4 or zstd", p.compression)
	}
	if p.outcome = strings.ToLower(p.outcome); p.outcome != "" {
		if _, known := outcomes[p.outcome]; !known {
			return fmt.Errorf("--transaction is %q; use commit, rollback or unknown", p.outcome)
		}
		// It cannot know about other runs' transactions.
		options.Check = func(context.Context, *client.Delivery) (client.Outcome, error) { return client.Unknown, nil }
	}
	if p.deliverAt != "" {
		if p.usual.DeliverAt, err = time.Parse(time.RFC3339, p.deliverAt); err != nil {
			return fmt.Errorf("--deliver-at is %q; write a time with its zone, such as 2027-03-01T09:00:00Z", p.deliverAt)
		}
	}
	p.producer, err = client.NewProducer(config, options)
	return err
}

func (p *production) sendAll(ctx context.Context, files []string, stdin io.Reader) error {
	if len(p.bodies) > 1 && p.outcome == "" && !p.request && !p.oneWay {
		return p.sendTogether(ctx)
	}
	for i, body := range p.bodies {
		if err := p.sendText(ctx, place{typed, i + 1}, []byte(body)); err != nil {
			return err
		}
	}
	if len(files)+len(p.bodies) == 0 {
		files = []string{"-"}
	}
	for _, name := range files { // before anything is sent
		if _, err := os.Stat(name); err != nil && name != "-" {
			return fmt.Errorf("%w; to send text, use --message", err)
		}
	}
	for _, name := range files {
		if err := p.sendFile(ctx, name, stdin); err != nil {
			return err
		}
	}
	return nil
}

// sendTogether makes a batch of the command line's messages, so that they are read in the order typed.
func (p *production) sendTogether(ctx context.Context) (err error) {
	batch := make([]client.Message, len(p.bodies))
	for i, body := range p.bodies {
		if batch[i], err = p.messageOf([]byte(body)); err != nil {
			return place{typed, i + 1}.blame(err)
		}
	}
	receipts, err := p.producer.SendBatch(ctx, batch)
	for i, receipt := range receipts {
		if receipt.ID != "" {
			p.noteSent(i+1, receipt)
		}
	}
	return place{source: typed}.blame(err)
}

const typed = "--message"

// A place is where a message came from.
type place struct {
	source string
	line   int
}

func (at place) blame(err error) error {
	if err == nil {
		return nil
	} else if at.line == 0 {
		return fmt.Errorf("%s: %w", at.source, err)
	} else if at.source == typed {
		return fmt.Errorf("%s number %d: %w", typed, at.line, err)
	}
	return fmt.Errorf("%s:%d: %w", at.source, at.line, err)
}

func (p *production) sendFile(ctx context.Context, name string, source io.Reader) error {
	at := place{source: "standard input"}
	if name != "-" {
		file, err := os.Open(name)
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }()
		at.source, source = name, file
	}
	source = interruptible(ctx, source)
	if p.whole {
		body, err := io.ReadAll(io.LimitReader(source, maxWholeBytes+1))
		if err != nil {
			return at.blame(err)
		} else if len(body) > maxWholeBytes {
			return at.blame(fmt.Errorf("it is over %d bytes, which is too much even with --compress; split it", maxWholeBytes))
		}
		return p.sendText(ctx, at, body)
	}
	text, err := textOf(source)
	if err != nil {
		return at.blame(err)
	}
	lines := bufio.NewScanner(text)
	lines.Buffer(make([]byte, 64<<10), maxLineBytes)
	// After a failed read the scanner would pass off what it has as a last line.
	for at.line = 1; lines.Scan() && lines.Err() == nil; at.line++ {
		if len(bytes.TrimSpace(lines.Bytes())) == 0 {
			continue
		} else if err := p.sendText(ctx, at, lines.Bytes()); err != nil {
			return err
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return at.blame(fmt.Errorf("the line is over %d bytes; a body may have %d", maxLineBytes, client.MaxBodyBytes))
	}
	return at.blame(lines.Err())
}

func (p *production) messageOf(text []byte) (client.Message, error) {
	if p.jsonLines {
		return parseMessage(text, p.usual)
	}
	m := p.usual
	m.Body = text
	return m, nil
}

func (p *production) sendText(ctx context.Context, at place, text []byte) error {
	m, err := p.messageOf(text)
	if err != nil {
		return at.blame(err)
	}
	done := func(receipt client.Receipt, err error) {
		if err != nil {
			p.fail(at.blame(err))
		} else {
			p.noteSent(at.line, receipt)
		}
	}
	switch {
	case p.outcome != "":
		done(p.producer.Transact(ctx, m, func(context.Context, string) (client.Outcome, error) { return outcomes[p.outcome], nil }))
	case p.request:
		var reply *client.Delivery
		if reply, err = p.producer.Request(ctx, m); err == nil {
			p.sent.Add(1)
			err = printMessage(p.out, reply, p.receipts)
		}
	case p.oneWay:
		if err = p.producer.SendOneWay(ctx, m); err == nil {
			p.sent.Add(1)
		}
	default:
		err = p.producer.SendAsync(ctx, m, done)
	}
	return at.blame(err)
}

func (p *production) noteSent(line int, receipt client.Receipt) {
	if p.sent.Add(1); !p.receipts {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	err := json.NewEncoder(p.out).Encode(struct {
		Line int `json:"line,omitempty"`
		client.Receipt
	}{line, receipt})
	if err != nil {
		p.fail(err)
	}
}

// interruptible lets a signal end a read from a terminal or a pipe.
func interruptible(ctx context.Context, source io.Reader) io.Reader {
	r, w := io.Pipe()
	go func() {
		defer context.AfterFunc(ctx, func() { w.CloseWithError(ctx.Err()) })()
		_, err := io.Copy(w, source)
		w.CloseWithError(err)
	}()
	return r
}
