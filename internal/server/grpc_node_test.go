package server_test

import (
	"testing"
	"time"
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
