package goclient

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/apogee/apogee/compat/internal/harness"
)

var (
	broadcasting = consumer.WithConsumerModel(consumer.BroadCasting)
	fromLast     = consumer.WithConsumeFromWhere(consumer.ConsumeFromLastOffset)
)

func TestPushBacklogThenNewMessages(t *testing.T) {
	s := withTopic(t, 4)
	backlog := s.sendNumbered("old", 140, 4)

	in := s.subscribe("*")
	in.awaitExactly(harness.Patience, backlog...)

	in.awaitExactly(harness.Promptly, append(backlog, s.sendNumbered("new", 8, 4)...)...)
}

func TestTagFilter(t *testing.T) {
	s := withTopic(t, 1)
	in := s.subscribe("Aa || paid")

	s.send(s.message("untagged"))
	for _, tag := range []string{"Aa", "BB", "paid-late", "PAID", "paid"} { // "BB" has the hash code of "Aa"
		s.send(s.message(tag).WithTag(tag))
	}

	in.awaitExactly(harness.Patience, "Aa", "paid")
}

func TestNonASCIITagFilter(t *testing.T) {
	harness.ApogeeOnly(t, "trusts this client's hash codes, which are wrong for such tags")
	s := withTopic(t, 1)
	in := s.subscribe("订单 || é")

	for _, tag := range []string{"订单", "订", "e", "é"} {
		s.send(s.message(tag).WithTag(tag))
	}

	in.awaitExactly(harness.Patience, "订单", "é")
}

func TestPushResumesWhereTheGroupStopped(t *testing.T) {
	s := withTopic(t, 1)
	first := s.subscribe("*")
	first.awaitExactly(harness.Patience, s.sendNumbered("a", 5, 1)...)
	// The client notes a message as consumed only after the callback has returned.
	harness.Await(t, harness.Patience, func() error { return differ("lag", first.GetOffsetDiffMap()[s.topic], 0) })
	must(t, first.Shutdown())
	s.awaitCommitted(5)

	meanwhile := s.sendNumbered("b", 3, 1)

	s.subscribe("*").awaitExactly(harness.Patience, meanwhile...)
}

func TestRebalanceOnJoinAndLeave(t *testing.T) {
	s := withTopic(t, 4)
	stayer := s.subscribe("*")
	s.awaitShares(harness.Patience, []*inbox{stayer}, 4)

	visitor := s.subscribe("*")
	s.awaitShares(harness.Promptly, []*inbox{stayer, visitor}, 2, 2)

	// This client never says that it is leaving: the broker has to notice the closed connection.
	must(t, visitor.Shutdown())
	s.awaitShares(harness.Promptly, []*inbox{stayer}, 4)
}

func TestBroadcasting(t *testing.T) {
	s := withTopic(t, 4)
	members := []*inbox{s.subscribe("*", broadcasting), s.subscribe("*", broadcasting)}

	s.awaitShares(harness.Patience, members, 4, 4)
}

// awaitShares sends rounds of one message to each of four queues, until every message of
// some round has arrived and each member got its share of them.
func (s *scenario) awaitShares(limit time.Duration, members []*inbox, want ...int) {
	s.t.Helper()
	var rounds []string
	harness.Await(s.t, limit, func() error {
		rounds = append(rounds, unique("round"))
		s.sendNumbered(rounds[len(rounds)-1], 4, 4)
		var shares []int
		for _, round := range rounds {
			shares = nil
			var all []string
			for _, member := range members {
				got := slices.DeleteFunc(member.bodies(), func(body string) bool { return !strings.HasPrefix(body, round) })
				shares, all = append(shares, len(got)), append(all, got...)
			}
			if slices.Equal(shares, want) && len(slices.Compact(sorted(all))) == 4 {
				return nil
			}
		}
		return fmt.Errorf("none of %d rounds was shared as %v", len(rounds), want)
	})
}

func TestConsumerStartedBeforeItsTopic(t *testing.T) {
	harness.ApogeeOnly(t, "makes this client fail to start")
	s := newScenario(t, harness.Shared(t))
	in := s.subscribe("*", fromLast)

	_, err := s.newProducer().SendSync(t.Context(), primitive.NewMessage(s.topic, []byte("first")))

	must(t, err)
	in.awaitExactly(harness.Promptly, "first")
}
