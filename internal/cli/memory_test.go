package cli

import (
	"errors"
	"log/slog"
	"math"
	"runtime/debug"
	"testing"
)

func TestMemoryLimit(t *testing.T) {
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(-1))
	for name, tc := range map[string]struct {
		variable      string
		atStart, want int64
		err           error
	}{
		"container":       {"", math.MaxInt64, 800 << 20, nil},
		"no container":    {"", math.MaxInt64, 0, errors.New("no cgroup")},
		"GOMEMLIMIT wins": {"2GiB", 2 << 30, 2 << 30, nil},
		"even when off":   {"off", math.MaxInt64, 0, nil},
	} {
		t.Setenv("GOMEMLIMIT", tc.variable)
		debug.SetMemoryLimit(tc.atStart)
		if got := limitMemory(func() (uint64, error) { return 1000 << 20, tc.err }, slog.New(slog.DiscardHandler)); got != tc.want {
			t.Errorf("%s: the limit is %d, want %d", name, got, tc.want)
		}
	}
}
