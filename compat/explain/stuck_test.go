package explain

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/apogee/apogee/compat/internal/harness"
)

type finding struct {
	Cause, Text, Topic, Client string
	Since, Until               time.Time
	Attempt                    int
	Place                      struct{ Queue int }
	Message                    struct{ ID string }
	Clients                    []struct {
		ID, Address   string
		Subscriptions map[string]string
	}
}

func (s *scenario) findings() []finding {
	s.Helper()
	var e struct{ Findings []finding }
	s.get("/groups/"+s.group+"/explanation", &e)
	return e.Findings
}

// await returns the findings once they have just these causes. No other may come up on the way.
func (s *scenario) await(causes ...string) (findings []finding) {
	s.Helper()
	harness.Await(s.T, harness.Patience, func() error {
		var got []string
		findings = s.findings()
		for _, f := range findings {
			if got = append(got, f.Cause); !slices.Contains(causes, f.Cause) {
				s.Fatalf("on the way to %v: %+v", causes, f)
			}
		}
		err := differ("the list of causes", got, causes)
		if err != nil {
			time.Sleep(200 * time.Millisecond) // each costs the broker a sync
		}
		return err
	})
	for _, f := range findings {
		s.Log(f.Text)
	}
	return findings
}

// A span is when something happened.
type span struct{ from, until time.Time }

func during(do func()) span {
	from := time.Now().Truncate(time.Millisecond)
	do()
	return span{from, time.Now()}
}

// untilCommitted allows for a Java client's first commit, which is 10 s after its start.
func (at span) untilCommitted() span {
	return span{at.from, at.until.Add(harness.Promptly + 2*time.Second)}
}

func (s *scenario) wantSince(f finding, at span) {
	s.Helper()
	if f.Since.Before(at.from) || f.Since.After(at.until) {
		s.Errorf("%s is since %s, want from %s to %s", f.Cause, f.Since, at.from, at.until)
	}
}

func (s *scenario) wantAt(f finding, queue int, id, client string, at span) {
	s.Helper()
	s.want("the topic, queue, message and client", []any{f.Topic, f.Place.Queue, f.Message.ID, f.Client}, []any{s.topic, queue, id, client})
	s.wantSince(f, at)
}

func (s *scenario) timedSend(queue int, body string) (id string, at span) {
	s.Helper()
	at = during(func() { id = s.send(queue, body) })
	return id, at
}

func blockedHandler(s *scenario) { stuckAt(s, "push", "block") }
func orderedFailure(s *scenario) { stuckAt(s, "ordered", "poison") }

func stuckAt(s *scenario, style, body string) {
	s.setQueues(4)
	client := s.start(style)
	s.send(2, "before")
	id, at := s.timedSend(2, body)
	s.send(2, "after")
	s.wantAt(s.await("message-unfinished")[0], 2, id, client, at.untilCommitted())
}

func noMember(s *scenario) {
	s.setQueues(1)
	client := s.start("push")
	at := during(func() {
		s.java.do(s.T, "stop", client)
		s.send(0, "waiting")
	})
	s.wantSince(s.await("no-member")[0], at)
}

func conflict(s *scenario) {
	s.setQueues(2)
	one, two := s.join("push", "paid", "one"), ""
	at := during(func() { two = s.join("push", "shipped", "two") })
	f := s.await("subscription-conflict")[0]
	s.want("the members", []string{f.Clients[0].ID, f.Clients[0].Subscriptions[s.topic], f.Clients[1].ID, f.Clients[1].Subscriptions[s.topic]}, []string{one, "paid", two, "shipped"})
	s.wantSince(f, at)
}

func duplicateID(s *scenario) {
	s.setQueues(2)
	client := s.start("push")
	s.java.do(s.T, "forget", client)
	at := during(func() { s.join("push", "*", "one") })
	f := s.await("duplicate-client-id")[0]
	s.want("the ids", []string{f.Client, f.Clients[0].ID, f.Clients[1].ID}, []string{client, client, client})
	s.want("their addresses differ", f.Clients[0].Address != f.Clients[1].Address, true)
	s.wantSince(f, at)
}

func killedHolder(s *scenario) {
	s.setQueues(1)
	doomed := *s
	doomed.java = startJVM(s.T, s.server)
	holder := doomed.start("ordered")
	harness.Await(s.T, harness.Patience, func() error {
		var g struct{ Lag int }
		s.get("/groups/"+s.group, &g)
		return differ("the lag", g.Lag, 0)
	})
	doomed.java.kill()
	s.join("ordered", "*", "heir")
	id, at := s.timedSend(0, "waiting")
	f := s.await("lock-held")[0]
	s.wantAt(f, 0, id, holder, at)
	s.want("the lock lapses within a minute", time.Until(f.Until) > 0 && f.Until.Before(at.from.Add(time.Minute)), true)
}

// The topic grows before the group comes, or its new queue would take no message for 65 s.
func growth(s *scenario) {
	s.setQueues(1)
	old := s.send(0, "poison")
	s.setQueues(2)
	id, at := s.timedSend(1, "later")
	client := s.join("ordered", "*", "one")
	findings := s.await("message-unfinished", "held-after-growth")
	s.want("the message that it waits for", findings[0].Message.ID, old)
	s.wantAt(findings[1], 1, id, client, at)
	s.java.do(s.T, "mend", s.group)
	s.awaitTaken("poison later")
}

func paused(s *scenario) {
	s.setQueues(1)
	s.start("push")
	s.call("PATCH /groups/"+s.group, `{"paused":true}`)
	s.await("paused")
	s.call("PATCH /groups/"+s.group, `{"paused":false}`)
	s.await()
}

func failingPop(s *scenario, style string) {
	s.setQueues(2)
	s.call("PUT /groups/"+s.group, `{"maxAttempts":100}`)
	client := s.start(style)
	id, at := s.timedSend(1, "poison")
	f := s.await("message-failing")[0]
	s.wantAt(f, 1, id, client, at)
	s.want("it has had several attempts", f.Attempt > 1, true)
}

func unacknowledgedPop(s *scenario) {
	s.setQueues(2)
	client := s.join("grpc-without-acks", "*", "one")
	id, at := s.timedSend(1, "forgotten")
	f := s.await("message-unfinished")[0]
	s.wantAt(f, 1, id, client, span{at.from, at.until.Add(harness.Promptly)})
	s.want("the attempt and the lease", []any{f.Attempt, f.Until.Sub(f.Since)}, []any{1, 10 * time.Minute})
}

// healthy watches groups for longer than a long poll and a commit, which one that filters takes to move.
func healthy(s *scenario) {
	s.setQueues(2)
	groups := []*scenario{s.as("filtered")}
	groups[0].join("push", "never", "one")
	for name, style := range map[string]string{"push": "push", "ordered": "ordered", "broadcast": "broadcast", "pull": "lite-pull", "pop": "pop", "grpc": "grpc-push", "fifo": "grpc-push"} {
		groups = append(groups, s.as(name))
		s.call("PUT /groups/"+s.as(name).group, fmt.Sprintf(`{"fifo":%t}`, name == "fifo")) // some clients join only after they start
		s.as(name).join(style, "*", "one")
	}
	sent := 0
	for began := time.Now(); time.Since(began) < 25*time.Second; sent++ {
		s.send(sent%2, fmt.Sprint("m", sent))
		for _, g := range groups {
			if findings := g.findings(); len(findings) > 0 {
				s.Fatalf("%s: %+v", g.group, findings)
			}
		}
		time.Sleep(500 * time.Millisecond)
	}
	for _, g := range groups[1:] { // a broadcaster starts at the end, so it may miss the first few
		harness.Await(s.T, harness.Promptly, func() error {
			return differ("whether "+g.group+" has taken the last", slices.Contains(strings.Fields(s.java.taken(g.group)), fmt.Sprint("m", sent-1)), true)
		})
	}
}
