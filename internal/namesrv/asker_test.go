package namesrv_test

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/apogee/apogee/internal/clock"
	"github.com/apogee/apogee/internal/namesrv"
)

func TestOnlyAStartingConsumerIsLentARoute(t *testing.T) {
	for name, tc := range map[string]struct {
		script       string // topics to ask for, and pauses
		pullConsumer bool
		lent         string // for each question about T
	}{
		"a tool":                           {"TBW102 T", false, "n"},
		"a program that waits for a topic": {"T 100ms T 100ms T", false, "nnn"},
		"a dashboard":                      {"%RETRY%g 6s T T", false, "nn"},
		"a push consumer in a cold JVM":    {"T %RETRY%g 700ms TBW102 T 30s T", false, "nyn"},
		"a broadcasting consumer":          {"T 10ms TBW102 T", false, "ny"},
		"a lite pull consumer":             {"T 700ms T", true, "ny"},
		"a pull consumer that waits":       {"T 1s T 1s T", true, "nnn"},
	} {
		c := clock.NewFake(time.Unix(1e9, 0))
		registry, asker, lent := namesrv.New(c, slog.New(slog.DiscardHandler)), new(namesrv.Asker), ""
		for word := range strings.FieldsSeq(tc.script) {
			if pause, err := time.ParseDuration(word); err == nil {
				c.Advance(pause)
			} else if lending := registry.Lending(asker, namesrv.Question{Topic: word, PullConsumer: tc.pullConsumer}); word == "T" {
				lent += map[namesrv.Lending]string{namesrv.LendRetry: "n", namesrv.LendAny: "y"}[lending]
			}
		}
		if registry.Close(); lent != tc.lent {
			t.Errorf("%s: lent %s, want %s", name, lent, tc.lent)
		}
	}
}
