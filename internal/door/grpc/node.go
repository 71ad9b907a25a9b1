package grpc

import (
	"fmt"
	"math"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/apogee/apogee/internal/door/grpc/pb"
)

// policyForNode restates a list of waits as a formula with the same first and last. The Node.js SDK
// ignores a policy that is a list, so its FIFO consumers, which retry by themselves, would make a
// dead letter of a message at its first failure. Its other consumers leave the wait to the broker.
func policyForNode(p *pb.RetryPolicy, version string) *pb.RetryPolicy {
	waits := p.GetCustomizedBackoff().GetNext()
	if len(waits) == 0 {
		return p
	}
	first := max(waits[0].AsDuration(), time.Millisecond)
	last := max(waits[len(waits)-1].AsDuration(), first)
	formula := &pb.ExponentialBackoff{
		Initial: durationpb.New(first), Max: durationpb.New(last),
		Multiplier: float32(math.Pow(float64(last)/float64(first), 1/float64(max(len(waits)-1, 1)))),
	}
	// Up to 1.0.8 it takes the seconds for milliseconds. If a later one still does, it only retries sooner.
	var patch int
	if _, err := fmt.Sscanf(version, "1.0.%d", &patch); err == nil && patch <= 8 {
		formula.Initial, formula.Max = &durationpb.Duration{Seconds: first.Milliseconds()}, &durationpb.Duration{Seconds: last.Milliseconds()}
	}
	return &pb.RetryPolicy{MaxAttempts: p.GetMaxAttempts(), Strategy: &pb.RetryPolicy_ExponentialBackoff{ExponentialBackoff: formula}}
}
