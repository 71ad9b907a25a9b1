package server_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/apogee/apogee/internal/door/grpc/pb"
)

func TestNodeGetsItsSettingsAgainHoweverLongItsRoutesTake(t *testing.T) {
	withSDK(t, func(t *testing.T, _ *machine, s *sdk, _ *client) {
		s.language = "HTTP"
		stream := s.produce(named("orders"), named("refunds"))
		for _, busy := range []time.Duration{0, 3 * time.Second, time.Minute} {
			time.Sleep(busy)
			for len(stream.commands) > 0 {
				<-stream.commands
			}
			want(t, "whether settings come again", stream.next(2*busy+time.Second).GetSettings() != nil, true)
		}
		time.Sleep(5 * time.Minute)
		for len(stream.commands) > 0 {
			<-stream.commands
		}
		want(t, "whether they stop", stream.next(time.Hour) == nil, true)
	})
}

func TestNodesFIFOConsumerGetsARetryPolicyThatItFollows(t *testing.T) {
	withSDK(t, func(t *testing.T, _ *machine, s *sdk, classic *client) {
		classic.createTyped("orders", 1, "FIFO")
		s.language = "HTTP"
		for version, policy := range map[string]string{"1.0.8": "17 1000 7200000 1.69", "1.1.0": "17 1 7200 1.69"} {
			s.version = version
			p := s.subscribe(pb.ClientType_PUSH_CONSUMER, "*").settings.GetBackoffPolicy()
			e := p.GetExponentialBackoff()
			want(t, "the policy for "+version, fmt.Sprintf("%d %d %d %.2f", p.GetMaxAttempts(), e.GetInitial().GetSeconds(), e.GetMax().GetSeconds(), e.GetMultiplier()), policy)
		}
	})
}
