package sql92

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/apogee/apogee/compat/internal/harness"
)

// A verdict is what one implementation makes of one filter.
//
// A judge reads a line "M<hex>" for each message's properties, then "F<hex>" for each filter.
// It answers a filter with "refused <hex reason>" or "<matches> <hex ignored tail>".
type verdict struct {
	refused bool
	reason  string
	matches string // '0' or '1' for each message
	ignored string // what RocketMQ left unread
}

func rocketMQJudge(t *testing.T) *exec.Cmd {
	classpath := strings.TrimSpace(output(t, harness.Command("../../scripts/rocketmq", "classpath")))
	return harness.Command("java", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-StackTraceInThrowable",
		"-cp", classpath, "testdata/Judge.java")
}

// Importing the filter instead would tie the stock clients' dependencies to the server's.
func apogeeJudge() *exec.Cmd {
	return harness.Command("go", "-C", "../..", "run", "./internal/broker/filter/sql92/testdata/judge")
}

func ask(t *testing.T, judge *exec.Cmd, filters, messages []string) []verdict {
	t.Helper()
	var input bytes.Buffer
	for _, m := range messages {
		fmt.Fprintf(&input, "M%x\n", m)
	}
	for _, f := range filters {
		fmt.Fprintf(&input, "F%x\n", f)
	}
	judge.Stdin = &input

	var verdicts []verdict
	for line := range strings.Lines(output(t, judge)) {
		head, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
		detail, err := hex.DecodeString(rest)
		switch {
		case err == nil && head == "refused":
			verdicts = append(verdicts, verdict{refused: true, reason: string(detail)})
		case err == nil && len(head) == len(messages):
			verdicts = append(verdicts, verdict{matches: head, ignored: string(detail)})
		default:
			t.Fatalf("%s answered %q", judge, line)
		}
	}
	if len(verdicts) != len(filters) {
		t.Fatalf("%s judged %d filters of %d", judge, len(verdicts), len(filters))
	}
	return verdicts
}

func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, &stderr)
	}
	return string(out)
}
