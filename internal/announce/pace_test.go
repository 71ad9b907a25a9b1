package announce_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/apogee/apogee/internal/namesrv"
)

// inBubble runs a test on a fake clock, where a goroutine that is left behind fails it.
func inBubble(t *testing.T, test func(*testing.T, *network)) {
	synctest.Test(t, func(t *testing.T) { test(t, &network{t: t, inMemory: true}) })
}

func wantTakes(t *testing.T, what string, want time.Duration, f func()) {
	t.Helper()
	start := time.Now()
	if f(); time.Since(start) != want {
		t.Errorf("%s took %v, want %v", what, time.Since(start), want)
	}
}

// churn adds a topic every 10 ms.
func (b *broker) churn(d time.Duration) {
	for i := range d / (10 * time.Millisecond) {
		b.PutTopic(fmt.Sprint(int(i)), four)
		time.Sleep(10 * time.Millisecond)
	}
	synctest.Wait()
}

func TestIdleBrokerSendsOnlyHeartbeats(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		s := n.nameServer("one")
		b := n.broker("x", role(0, 1), "one").flush()
		n.writes.Store(0)
		b.SetServers([]string{"one"})
		b.SetRole(role(0, 1))
		b.PutTopic("T", four)
		b.RemoveTopic("U")
		b.ReplaceTopics(map[string]namesrv.Queues{"T": four})
		time.Sleep(time.Minute)
		synctest.Wait()
		if s.want("T", "0:x:1"); n.writes.Load() != 60 || n.dials.Load() != 1 {
			t.Errorf("a minute took %d requests and %d connections, want 60 and 1", n.writes.Load(), n.dials.Load())
		}
	})
}

func TestOutageIsLoggedOnceAndRedialledEvenly(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		b := n.broker("x", role(0, 1), "one")
		if b.churn(10 * time.Second); n.dials.Load() != 41 {
			t.Errorf("dialled %d times in 10 s, want 41", n.dials.Load())
		}
		wantTakes(t, "Flush with nobody to tell", 0, func() { b.flush() })
		s := n.nameServer("one")
		time.Sleep(250 * time.Millisecond)
		synctest.Wait()
		s.want("999", "0:x:1")
		b.wantLogged("cannot reach", 1)
		b.wantLogged("registered with", 1)
	})
}

func TestRefusalIsLoggedOnceAndRetriedCalmly(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		s := n.nameServer("one")
		rival := n.broker("y", role(0, 2), "one").flush()
		n.writes.Store(0)
		b := n.broker("x", role(0, 1), "one")
		if b.churn(20 * time.Second); n.writes.Load()-20 != 7 {
			t.Errorf("tried %d times in 20 s, want 7: at 0, 1, 3 and then every 4 s", n.writes.Load()-20)
		}
		wantTakes(t, "Flush after a refusal", 0, func() { b.flush() })
		b.wantLogged("refuses", 1)
		rival.Close()
		time.Sleep(4 * time.Second)
		s.want("T", "0:x:1")
	})
}

func TestWaitsForAHungNameServerAreBounded(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		n.listen("hung")
		b := n.broker("x", role(0, 1), "hung")
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		wantTakes(t, "Flush with a deadline", time.Second, func() { b.Flush(ctx) })
		wantTakes(t, "Flush until the call fails", 2*time.Second, func() { b.flush() })
		synctest.Wait()
		b.PutTopic("U", four)
		wantTakes(t, "Flush once it is known to hang", 0, func() { b.flush() })
		wantTakes(t, "Close", time.Second, b.Close)
	})
}
