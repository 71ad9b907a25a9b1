package cli

import "testing"

func TestOnlyASmallBusyHeapGetsMoreRoom(t *testing.T) {
	for _, tc := range []struct{ allocatedMiB, liveMiB, want int }{{0, 0, 50}, {10, 14, 50}, {300, 12, 300}, {300, 1, 500}, {300, 24, 100}, {3000, 200, 50}} {
		if got := gcPercent(uint64(tc.allocatedMiB)<<20, uint64(tc.liveMiB)<<20); got != tc.want {
			t.Errorf("%+v: got %d", tc, got)
		}
	}
}
