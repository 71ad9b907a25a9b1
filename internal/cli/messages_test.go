package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/apogee/apogee/apogeetest"
)

// A shell runs commands against a broker that has the topic "orders", of one queue.
type shell struct {
	*testing.T
	broker *apogeetest.Broker
}

func newShell(t *testing.T) shell {
	t.Parallel()
	s := shell{t, apogeetest.Start(t)}
	s.broker.CreateTopic("orders", 1)
	return s
}

func (s shell) try(ctx context.Context, line string, more ...string) (status int, stdout, stderr string) {
	var out, errs bytes.Buffer
	status = Run(ctx, append(append(strings.Fields(line), more...), "-n", s.broker.NameServer), &out, &errs)
	return status, out.String(), errs.String()
}

func (s shell) run(line string, more ...string) string {
	s.Helper()
	status, stdout, stderr := s.try(s.Context(), line, more...)
	if status != 0 {
		s.Fatalf("%s: status %d: %s", line, status, stderr)
	}
	return stdout
}

func (s shell) want(line, output string) {
	s.Helper()
	if got := s.run(line); got != output {
		s.Fatalf("%s printed %q, want %q", line, got, output)
	}
}

func (s shell) file(content string) string {
	name := filepath.Join(s.TempDir(), "input")
	if err := os.WriteFile(name, []byte(content), 0o600); err != nil {
		s.Fatal(err)
	}
	return name
}

const everything = "consume orders --drain"

func TestLinesAreReadAsPeopleSaveThem(t *testing.T) {
	wide := []byte{0xFF, 0xFE}
	for _, unit := range utf16.Encode([]rune("one 订单\r\ntwo\r\n")) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	s := newShell(t)
	for _, content := range []string{"one 订单\ntwo\n", "one 订单\ntwo", "\ufeffone 订单\r\n\r\n  \r\ntwo\r\n", string(wide)} {
		s.run("produce orders --order-key k", s.file(content))
		s.want("consume orders --group g --drain", "one 订单\ntwo\n")
	}
}

func TestAShortFirstLineIsSentAtOnceAndASignalIsNamed(t *testing.T) {
	s := newShell(t)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	input, typist := io.Pipe()
	defer func() { _ = typist.Close() }()
	command, ended := produceCommand(), make(chan error, 1)
	command.SetArgs([]string{"orders", "-n", s.broker.NameServer})
	command.SetIn(input)
	command.SetOut(io.Discard)
	command.SetErr(io.Discard)
	go func() { ended <- command.ExecuteContext(ctx) }()
	if _, err := io.WriteString(typist, "a\n"); err != nil {
		t.Fatal(err)
	}
	s.want("consume orders --from first --count 1 --idle 30s", "a\n")
	interrupt()
	if err := <-ended; err == nil || !strings.Contains(err.Error(), "stopped by a signal") {
		t.Errorf("it ended with %v", err)
	}
}

func TestWhatConsumePrintsCanBeSentAgain(t *testing.T) {
	s := newShell(t)
	binary := "\x00\xff" + strings.Repeat("\r\n", 5000)
	s.run("produce orders --whole --compress ZSTD --tag paid --key a --key b -p region=eu=1 --order-key k", s.file(binary))
	s.run("produce orders --json-lines --tag usual", s.file(`{"body": {"id": 7}}`+"\n"))
	s.broker.CreateTopic("copy", 1)
	s.run("produce copy --json-lines --order-key k", s.file(s.run(everything, "--json")))
	s.want("consume copy --from first --drain", binary+"\n{\"id\": 7}\n")
	s.want("consume copy --from 1h --drain --tags usual", "{\"id\": 7}\n")
	if got := s.run("consume copy --from first --count 1 --json --sql", "region = 'eu=1'"); !strings.Contains(got, `"tag":"paid","keys":["a","b"],"orderKey":"k","properties":{"region":"eu=1"},"bodyBase64":"AP8N`) {
		t.Errorf("it printed %.300s", got)
	}
}

func TestAGroupCommitsWhatItHasPrintedAndLookingCommitsNothing(t *testing.T) {
	s := newShell(t)
	s.run("produce orders --order-key k -m a -m b -m c")
	s.want("consume orders --idle 100ms", "")
	s.want("consume orders -g billing --count 2", "a\nb\n")
	s.want(everything, "a\nb\nc\n")
	s.want("consume orders -g billing --drain", "c\n")
}

func TestMessagesOnTheCommandLineKeepTheirOrder(t *testing.T) {
	s := newShell(t)
	s.run("produce spread -m a -m b -m c -m d -m e -m f -m g -m h")
	s.want("consume spread --drain", "a\nb\nc\nd\ne\nf\ng\nh\n")
	receipts := json.NewDecoder(strings.NewReader(s.run("produce spread -m i -m j -m k --json")))
	var first, next struct{ Line, Queue, Offset int }
	for line := 1; line <= 3; line++ {
		err := receipts.Decode(&next)
		if line == 1 {
			first = next
		}
		if err != nil || next.Line != line || next.Queue != first.Queue || next.Offset != first.Offset+line-1 {
			t.Errorf("receipt %d is %+v, after %+v: %v", line, next, first, err)
		}
	}
}

func TestConsumeSaysThatATopicIsMissing(t *testing.T) {
	s := newShell(t)
	for topic, note := range map[string]string{"orders": "", "odrers": "There is no topic odrers yet.\n"} {
		if status, stdout, stderr := s.try(t.Context(), "consume --drain", topic); status != 0 || stdout != "" || stderr != note {
			t.Errorf("%s: status %d, %q and %q, want only %q", topic, status, stdout, stderr, note)
		}
	}
}

func TestEveryKindOfMessage(t *testing.T) {
	s := newShell(t)
	var receipt struct{ RecallHandle string }
	if err := json.Unmarshal([]byte(s.run("produce orders -m recalled --delay 1h --json")), &receipt); err != nil {
		t.Fatal(err)
	}
	s.run("produce orders --recall", receipt.RecallHandle)
	s.run("produce orders -m level --delay-level 17")
	s.run("produce orders -m at --deliver-at", s.broker.Now().Add(2*time.Hour).Format(time.RFC3339))
	s.run("produce orders --json-lines", s.file(`{"body":"line","delay":"3h"}`))
	s.run("produce orders -m committed --transaction commit")
	s.run("produce orders -m undone --transaction rollback")
	s.run("produce orders -m one-way --one-way")
	s.want("consume orders -g g --count 2", "committed\none-way\n")
	s.broker.Advance(4 * time.Hour)
	s.want("consume orders -g g --drain", "level\nat\nline\n")

	replied := make(chan string)
	go func() {
		_, stdout, stderr := s.try(t.Context(), "consume orders -g g --count 1 --reply pong")
		replied <- stdout + stderr
	}()
	s.want("produce orders -m ping --request", "pong\n")
	if got := <-replied; got != "ping\n" {
		t.Errorf("the replier printed %q", got)
	}
}

func TestMistakesAreNamed(t *testing.T) {
	s := newShell(t)
	for line, saying := range map[string]string{
		"produce":                                                                  "name one topic",
		"produce orders hello":                                                     "use --message",
		"produce orders -m x -p region":                                            "name=value",
		"produce orders -m x --compress gzip":                                      "zlib, lz4 or zstd",
		"produce orders -m x --deliver-at tomorrow":                                "with its zone",
		"produce orders -m x --transaction maybe":                                  "commit, rollback or unknown",
		"produce orders -m x --delay 99999h":                                       "--message number 1: ",
		"produce a/b -m x":                                                         "a/b",
		"consume orders --from yesterday":                                          "an age such as 15m",
		"consume orders --sql a>":                                                  "the filter on orders",
		"consume orders --tags a --sql b=1":                                        "both --tags and --sql",
		"produce orders -m x --delay 1s --delay-level 1":                           "only one of --delay, ",
		"produce orders -m x --recall handle":                                      "--recall sends nothing",
		"produce orders --json-lines " + s.file("x\n"):                             "input:1: invalid character",
		"produce orders --json-lines " + s.file("\n"+`{"body":"x","tga":"a"}`):     `input:2: json: unknown field "tga"`,
		"produce orders --json-lines " + s.file(`{"body":"x"}{"body":"y"}`):        "a line of its own",
		"produce orders --json-lines " + s.file("{\"body\":\"caf\xe9\"}"):          "not UTF-8",
		"produce orders --json-lines " + s.file(`{"tag":"a"}`):                     `either "body"`,
		"produce orders --json-lines " + s.file(`{"body":"x","delay":"a minute"}`): "with a unit",
	} {
		if status, _, stderr := s.try(t.Context(), line); status != 1 || !strings.Contains(stderr, saying) {
			t.Errorf("%s: status %d and %q, want %q", line, status, stderr, saying)
		}
	}
	s.want(everything, "")
}
