//go:build linux

package main

import (
	"strings"
	"testing"
)

func TestTallyWantsEachNumberOnce(t *testing.T) {
	for name, tc := range map[string]struct {
		numbers []int
		ok      bool
	}{
		"each once":  {[]int{2, 0, 1}, true},
		"one lost":   {[]int{0, 1}, false},
		"one twice":  {[]int{0, 1, 2, 1}, false},
		"never sent": {[]int{0, 1, 2, 3}, false},
		"damaged":    {[]int{0, 1, 2, numberIn(body[1:])}, false},
	} {
		tally := newTally(3)
		for _, n := range tc.numbers {
			tally.mark(n)
		}
		if err := tally.check(); (err == nil) != tc.ok {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestGoalsAreJudgedOnlyOnLevelFigures(t *testing.T) {
	got := report([]figures{
		{asyncRow, ours, []window{{1, 10}, {2, 10}, {9, 10}}, false},
		{asyncRow, stockGo, []window{{6, 10}}, false},
		{asyncRow, java, []window{{4, 10}}, false},
		{asyncRow, javaBatch, []window{{20, 10}}, true},
	})
	for _, want := range []string{"| 500,000 |", "| 3.00x | 4x | **no** |", "| 2.00x | 2x | yes |", "| 10.00x | 2x | – |", "not yet level"} {
		if !strings.Contains(got, want) {
			t.Errorf("no %q in:%s", want, got)
		}
	}
}
