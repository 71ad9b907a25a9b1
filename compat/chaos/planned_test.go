//go:build unix

package chaos

import (
	"testing"
	"time"

	"github.com/apogee/apogee/compat/internal/harness"
)

// layouts start the clusters that fail over by themselves, and return their nodes and how many
// groups each has.
var layouts = map[string]func(c *harness.Cluster) (nodes []*harness.Node, groups int){
	"mutual-backup": func(c *harness.Cluster) ([]*harness.Node, int) { return c.Trio(), 3 },
	"three-voters": func(c *harness.Cluster) ([]*harness.Node, int) {
		c.NameServer()
		return c.Voters(3), 1
	},
}

// Only one producer in four retries, so nearly any request that failed would show.
func TestPlannedChanges(t *testing.T) {
	t.Parallel()
	for name, start := range layouts {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := harness.NewCluster(t)
			nodes, groups := start(c)
			c.AwaitSettled(groups, 3)
			// The long timeout is for a busy machine. The figures show the slowest send.
			l := startLoad(t, c, plan{clients: allClients, keys: allKinds, pause: 150 * time.Millisecond, timeout: 20 * time.Second})
			// The Go client's first pulls overtake the heartbeat that makes its group known, and fail.
			l.drain()
			warm, atStart := len(l.history()), l.failedPulls(nil)

			// Leadership goes round and ends where it began, which is where the clients' routes point.
			first := c.AwaitSettled(groups, 3)[0]
			home := c.NodeOf(first.Leader())
			order := []*harness.Node{home}
			for _, to := range first.Copies {
				if node := c.NodeOf(to); node != home {
					order = append(order, node)
					c.Run("cluster", "transfer", to.Node, "--broker-name", first.Name)
					l.awaitMore("got", 10)
				}
			}
			c.Run("cluster", "transfer", first.Leader().Node, "--broker-name", first.Name)

			for i := range *restarts {
				node, began := order[i%len(nodes)], time.Now()
				node.Stop()
				t.Logf("%s took %.1f s to stop", node, time.Since(began).Seconds())
				l.awaitMore("acked", 10)
				node.Start()
				c.AwaitSettled(groups, 3)
			}
			l.awaitMore("acked", 10)
			l.finish()
			h := l.judge()
			t.Log(h.figures())
			if failed := h[warm:].of("failed", "uncommitted", "unread"); len(failed) > 0 {
				t.Errorf("%d requests failed, such as %v", len(failed), failed[:min(5, len(failed))])
			}
			if failed := l.failedPulls(atStart); len(failed) > 0 {
				t.Errorf("%d pulls failed, such as %v", len(failed), failed[:min(5, len(failed))])
			}
		})
	}
}
