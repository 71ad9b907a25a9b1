//go:build linux

package main

import (
	"strings"
	"testing"
	"time"
)

func TestGoalsAreJudgedAtTheFullSizeOnly(t *testing.T) {
	var r trial
	r.recordTime("Slower", time.Second, 2*time.Second)
	r.recordTime("Unfinished", time.Second, 2*time.Second)
	r.recordMemory("Memory", 400e6, 300)
	r.stage = full
	r.recordTime("Slower", 3*time.Second, 2*time.Second)
	r.recordMemory("Memory", 310e6, 300)
	r.recordRate("Rate", 80, 100, 0.9)
	r.record("Size", "7", "", false)
	for _, want := range []string{
		"| Slower | 1,000 ms | 3,000 ms | at most 2,000 ms | **no** |",
		"| Unfinished | 1,000 ms | – | at most 2,000 ms | – |",
		"| Memory | 381 MiB | 296 MiB | under 300 MiB | yes |",
		"| Rate | – | 0.80x (80/s against 100/s) | at least 0.9x | **no** |",
		"| Size | – | 7 | – | – |",
	} {
		if !strings.Contains(r.String(), want) {
			t.Errorf("%q is missing from:\n%s", want, &r.table)
		}
	}
}
