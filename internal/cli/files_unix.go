//go:build unix

package cli

import (
	"math"
	"syscall"
)

// openFileLimit returns how many files the process may open, or 0 if that is unknown.
// Go has already raised the soft limit as far as it can.
func openFileLimit() int64 {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return 0
	}
	return int64(min(limit.Cur, math.MaxInt64))
}
