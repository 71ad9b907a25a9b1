package server

import (
	"cmp"
	"fmt"
	"math"

	"github.com/apogee/apogee/internal/transport"
)

const (
	// Sockets leave the store this many open files, or half of all if that is fewer.
	reservedFiles = 2048
	minOpenFiles  = 256

	maxGRPCConnections = 50_000
	maxHTTPConnections = 256
	maxHTTPHeaderBytes = 32 << 10

	// connectionBytes is the memory allowed for each connection.
	connectionBytes  = 64 << 10
	maxHeldPullBytes = 512 << 20
	maxMemberBytes   = 512 << 20
)

// limits are the budgets that depend on what the process may use.
type limits struct {
	transport                  transport.Limits
	httpConnections            int64
	grpcConnections            int
	heldPullBytes, memberBytes int64
}

// limitsFor takes 0 for no limit. The four budgets in bytes come to half of the memory at most.
func limitsFor(memory, files int64) (limits, error) {
	memory, files = cmp.Or(memory, math.MaxInt64), cmp.Or(files, math.MaxInt64)
	if files < minOpenFiles {
		return limits{}, fmt.Errorf("the process may open %d files and needs %d; raise the limit with ulimit -n", files, minOpenFiles)
	}
	web, full := min(files/32, maxHTTPConnections), transport.DefaultLimits
	sockets := files - min(files/2, reservedFiles) - web
	// The gRPC port has a quarter of them. Its buffers make a connection cost more.
	grpc := min(sockets/4, maxGRPCConnections, memory/(4*connectionBytes))
	sockets -= grpc
	return limits{
		transport: transport.Limits{
			Connections: int(min(int64(full.Connections), sockets, memory/connectionBytes)),
			FrameBytes:  min(full.FrameBytes, memory/8),
			HeldBytes:   min(full.HeldBytes, memory/8),
		},
		httpConnections: web,
		grpcConnections: int(grpc),
		heldPullBytes:   min(maxHeldPullBytes, memory/8),
		memberBytes:     min(maxMemberBytes, memory/8),
	}, nil
}
