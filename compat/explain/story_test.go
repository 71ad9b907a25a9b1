package explain

import (
	"fmt"
	"strings"

	"github.com/apogee/apogee/compat/internal/harness"
)

// told returns a message's events and its state for each group, with any attempts, as text.
func (s *scenario) told(id string) (events, fates string) {
	s.Helper()
	type step struct {
		What, State, Group string
		Attempt            int
	}
	var found struct {
		Stories []struct{ Events, Groups []step }
	}
	if s.get("/trace?topic="+s.topic+"&key="+id, &found); len(found.Stories) != 1 {
		s.Fatalf("the stories are %+v", found.Stories)
	}
	spell := func(steps []step) string {
		var words []string
		for _, e := range steps {
			words = append(words, strings.TrimSuffix(fmt.Sprint(e.What, e.State, "#", e.Attempt), "#0"))
		}
		return strings.Join(words, " ")
	}
	return spell(found.Stories[0].Events), spell(found.Stories[0].Groups)
}

// story gives a message three attempts in one group, beside another that takes it at once.
func story(s *scenario, style string) {
	s.setQueues(1)
	s.call("PUT /groups/"+s.group, `{"maxAttempts":3}`)
	other := s.as("other")
	s.java.do(s.T, "mend", other.group)
	other.join("push", "*", "one")
	s.start(style)
	id := s.send(0, "poison")
	await := func(fates string) (events string) {
		s.Helper()
		harness.Await(s.T, harness.Patience, func() error {
			var got string
			events, got = s.told(id)
			return differ("the start of "+got, got[:min(len(got), len(fates))], fates)
		})
		return events
	}

	// Only a classic concurrent consumer's retries are messages. An ordered one makes them unseen.
	events, meanwhile := "sent stored dead-lettered#3", "retrying#3"
	switch style {
	case "push-thrice":
		events = "sent stored retry-planned#2 retried#2 retry-planned#3 retried#3 dead-lettered#3"
	case "ordered-thrice":
		meanwhile = "in-flight"
	}
	await(meanwhile)
	s.want("the story", await("dead-letter#3 consumed"), events)

	s.java.do(s.T, "mend", s.group)
	outcome := string(s.call("POST /groups/"+s.group+"/dead-letters/redrive", "{}"))
	s.want("how many were redriven", strings.Count(outcome, `"redriven"`), 1)
	s.awaitTaken("first poison")
	s.send(0, "last") // behind the redriven copy, so it shows that the other group has passed that
	s.awaitTaken("first poison last")
	harness.Await(s.T, harness.Patience, func() error {
		taken := s.java.taken(other.group)
		return differ("the count of poison and last in "+taken, []int{strings.Count(taken, "poison"), strings.Count(taken, "last")}, []int{1, 1})
	})
	s.want("the story", await("consumed consumed"), events+" redriven")
}
