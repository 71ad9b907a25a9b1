package ownclient

import (
	"fmt"
	"testing"
	"time"

	"github.com/apogee/apogee/client"
	"github.com/apogee/apogee/compat/internal/harness"
)

// It is not parallel, so that the times that it logs are the cluster's and the client's alone.
func TestALeaderIsKilled(t *testing.T) {
	for name, groups := range map[string]int{"three-voters": 1, "mutual-backup": 3} {
		t.Run(name, func(t *testing.T) {
			c := harness.NewCluster(t)
			if groups == 1 {
				c.NameServer()
				c.Voters(3)
			} else {
				c.Trio()
			}
			s, status := newScenario(t, c.Namesrv()), c.AwaitSettled(groups, 3)
			var leaders []string
			for _, g := range status {
				leaders = append(leaders, g.Leader().Address)
			}
			s.createTopic(4, leaders...)
			concurrent, ordered := new(journal), new(journal)
			for _, member := range []string{"first", "second"} {
				s.consumer(client.ConsumerOptions{Subscriptions: s.loadSubscription()}, concurrent.handler(member))
				s.consumer(client.ConsumerOptions{Subscriptions: s.loadSubscription(), Group: s.group + "-ordered", Ordered: true}, ordered.handler(member))
			}
			l := s.startLoad(s.producer(client.ProducerOptions{Timeout: 3 * time.Second}), 10*time.Millisecond)
			for _, j := range []*journal{concurrent, ordered} {
				s.await(func() error { return sharedBy([]string{"first", "second"}, j, 20) })
			}

			killed := time.Now()
			c.NodeOf(status[0].Leader()).Kill() // in mutual backup, it has the name server in use too
			before := map[byte]int{}
			for _, e := range l.acked.all() {
				key, n := e.step()
				before[key] = n + 1 // the dead leader may have answered one more
			}
			resumed := func(j *journal) time.Duration {
				first := map[byte]int64{}
				var last int64
				s.await(func() error {
					for _, e := range j.all() {
						if key, n := e.step(); n > before[key] && first[key] == 0 {
							first[key], last = e.micros, max(last, e.micros)
						}
					}
					return differ("the number of keys that have moved on", len(first), len(loadKeys))
				})
				return time.UnixMicro(last).Sub(killed).Round(time.Millisecond)
			}
			t.Logf("every key has resumed: sending after %v, consuming after %v, and in order after %v", resumed(&l.acked), resumed(concurrent), resumed(ordered))
			after := l.latest() + 20
			s.await(func() error {
				if err := sharedBy([]string{"first", "second"}, ordered, after); err != nil {
					return fmt.Errorf("after the failover: %w", err)
				}
				return nil
			})
			l.stop()
			s.judge(l, concurrent, false)
			s.judge(l, ordered, true)
		})
	}
}
