//go:build unix

package chaos

import (
	"maps"
	"slices"
	"strings"
	"testing"
)

const soundHistory = `acked c-ordered 0/0/0 a/0 0 1
failed c-ordered 0/1/0 - 0 2
acked c-ordered 0/2/0 a/0 1 3
got c-ordered 0/0/0 a/0 0 4
got c-ordered 0/2/0 a/0 1 5
got c-ordered 0/0/0 a/0 0 6
got c-ordered 0/1/0 a/0 2 7
acked c-timer 0/0/50 a/0 9 8
got c-timer 0/0/50 a/0 0 50
acked c-txn 0/0/0 a/0 9 9
acked c-txn 0/1/0 a/0 9 10
got c-txn 0/0/0 a/0 0 11
acked c-plain 0/0/0 b/0 0 12
got c-plain 0/0/0 b/0 0 13
uncommitted c-plain - a/0 3 14
committed c-plain - a/0 5 15
read c-plain - a/0 3 16
committed c-plain - a/0 7 17
read c-plain - a/0 5 18
read c-plain - a/0 7 19
stored c-ordered 0/0/0 a/0 0 0
stored c-ordered 0/2/0 a/0 1 0
stored c-ordered 0/1/0 a/0 2 0
stored c-timer 0/0/50 a/0 0 0
stored c-txn 0/0/0 a/0 0 0
stored c-plain 0/0/0 a/0 0 0
stored c-plain 0/0/0 b/0 0 0
`

func TestChecker(t *testing.T) {
	add := func(line string) []string {
		return []string{"stored c-plain 0/0/0 b", line + "\nstored c-plain 0/0/0 b"}
	}
	for rules, edits := range map[string][]string{
		"":                              nil,
		"lost, queue cut short":         {"stored c-ordered 0/2/0 a/0 1 0\n", ""},
		"not delivered":                 {"got c-txn 0/0/0 a/0 0 11\n", ""},
		"queue offset reused":           {"stored c-ordered 0/2/0 a/0 1", "stored c-ordered 0/2/0 a/0 2", "stored c-ordered 0/1/0 a/0 2", "stored c-ordered 0/1/0 a/0 1"},
		"never sent":                    add("stored c-plain 7/7/0 a/0 1 0"),
		"timer stored twice":            add("stored c-timer 0/0/50 a/0 1 0"),
		"txn stored twice":              add("stored c-txn 0/0/0 a/0 1 0"),
		"delivered though rolled back":  add("stored c-txn 0/1/0 a/0 1 0"),
		"timer fired early":             {"a/0 0 50", "a/0 0 49"},
		"consumed out of order":         {"got c-ordered 0/0/0 a/0 0 4\n", ""},
		"stored out of order":           {"c-ordered 0/0/0 a/0 0", "c-ordered 0/0/0 a/0 3"},
		"key changed queues":            {"0/2/0 a/0 1", "0/2/0 b/0 1"},
		"consumer offset went back":     {"read c-plain - a/0 7", "read c-plain - a/0 5"},
		"consumer offset not read back": add("committed c-plain - a/0 9 20"),
	} {
		var h history
		for line := range strings.Lines(strings.NewReplacer(edits...).Replace(soundHistory)) {
			e, err := parseEvent(strings.TrimSpace(line) + " ")
			must(t, err)
			h = append(h, e)
		}
		if v := h.check(); strings.Join(slices.Sorted(maps.Keys(v)), ", ") != rules {
			t.Errorf("want the verdict %q, got: %v", rules, v.err())
		}
	}
}
