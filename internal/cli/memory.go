package cli

import (
	"log/slog"
	"math"
	"os"
	"runtime/debug"
)

// limitMemory has the collector keep within the container's limit, unless GOMEMLIMIT says
// otherwise. It returns the limit in force, or 0 if there is none.
func limitMemory(container func() (uint64, error), log *slog.Logger) int64 {
	if os.Getenv("GOMEMLIMIT") == "" {
		// An error means no cgroup, or one without a limit.
		if bytes, err := container(); err == nil && 0 < bytes && bytes < math.MaxInt64 {
			debug.SetMemoryLimit(int64(bytes - bytes/5)) // the rest is for sockets and the log's pages
			log.Info("keeping within the container's memory", "containerMiB", bytes>>20)
		}
	}
	if limit := debug.SetMemoryLimit(-1); limit < math.MaxInt64 {
		return limit
	}
	return 0
}
