// Package sql92 compares Apogee's SQL92 filter with RocketMQ's own on generated filters and messages.
package sql92

import (
	"flag"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/apogee/apogee/compat/internal/harness"
)

var seed = flag.Uint64("seed", 1, "seed of the generated filters and messages")

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

// These work on RocketMQ as their authors meant, most of them by luck.
var mustCompile = []string{
	"a = 1)", "(a = 1)) ", "a = 1,", "a = 1 -- it's the end", "a = 1) --", "a = --1", "a > 0L", "a > 1.5f", "a > 1.5D",
	"a>1AND b<5", "a > 1 OR " + strings.Repeat("b = 'x' OR ", 500) + "b = 'a'",
	strings.Repeat("(", 200) + "a = 1" + strings.Repeat(" OR b = 2)", 200),
}

// The documented differences.
var (
	zeroLiteral  = regexp.MustCompile(`^[0.]+([eE][-+]?\d+)? is less than`)
	harmlessTail = regexp.MustCompile(`(?s)^[LlFfDd]?[),]*(--.*)?$`)
)

func TestAgreesWithRocketMQ(t *testing.T) {
	g := generator{Rand: rand.New(rand.NewPCG(*seed, 0))}
	var messages []string
	for _, number := range oddNumbers { // each meets every kind of comparison
		messages = append(messages, "a\x01"+number+"\x02b\x010\x02"+"n\x01"+number)
	}
	for len(messages) < 200 {
		messages = append(messages, g.message())
	}
	filters := slices.Clone(mustCompile)
	for _, operand := range slices.Concat(integers, decimals, []string{"-2147483648", "-1.5", "b", "n"}) {
		for _, operator := range []string{"=", "<>", "<", ">="} {
			filters = append(filters, "a "+operator+" "+operand, operand+" "+operator+" a")
		}
	}
	for len(filters) < 20_000 {
		filters = append(filters, g.filter())
	}
	theirs, ours := ask(t, rocketMQJudge(t), filters, messages), ask(t, apogeeJudge(), filters, messages)

	var compiled, refused, tails, zeros, matched, unmatched, failures int
	for i, filter := range filters {
		want, got := theirs[i], ours[i]
		fail := func(format string, args ...any) {
			t.Helper()
			t.Errorf("%q: "+format, append([]any{filter}, args...)...)
			if failures++; failures == 20 {
				t.FailNow()
			}
		}
		switch {
		case i < len(mustCompile) && (want.refused || got.refused):
			fail("must compile; RocketMQ says %q and Apogee %q", want.reason, got.reason)
		case want.refused && got.refused:
			refused++
		case want.refused && zeroLiteral.MatchString(want.reason):
			zeros++
		case want.refused:
			fail("only RocketMQ refuses it: %s", want.reason)
		case got.refused && strings.Trim(want.ignored, "),") != "":
			tails++
		case got.refused:
			fail("only Apogee refuses it: %s", got.reason)
		case !harmlessTail.MatchString(want.ignored):
			fail("Apogee accepts it although RocketMQ ignores %q", want.ignored)
		default:
			compiled++
			matched += strings.Count(want.matches, "1")
			unmatched += strings.Count(want.matches, "0")
			for m, properties := range messages {
				if got.matches[m] != want.matches[m] {
					fail("on %q Apogee gives %c and RocketMQ %c", properties, got.matches[m], want.matches[m])
					break
				}
			}
		}
	}

	t.Logf("%d filters: both compile %d, both refuse %d; Apogee alone refuses %d tails and accepts %d zeros",
		len(filters), compiled, refused, tails, zeros)
	t.Logf("%d messages: %d matches, %d non-matches", len(messages), matched, unmatched)
	if compiled < len(filters)/3 || refused < len(filters)/10 || min(matched, unmatched) < (matched+unmatched)/10 || tails == 0 || zeros == 0 {
		t.Error("the cases are too lopsided to prove agreement")
	}
}
