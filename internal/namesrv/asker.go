package namesrv

import (
	"strings"
	"time"

	"github.com/apogee/apogee/internal/message"
)

// A Java consumer that finds no route for its topic looks again only 30 s later, and nothing that
// a broker can send makes version 5.5 look sooner. So it has to be lent a route, while a tool that
// asks about a missing topic has to be told the truth. Their requests are alike, but only a
// consumer asks twice as it starts: once from the thread that starts it, and once from its first
// route poll, 10 ms later.
const (
	startUp = 5 * time.Second
	// A program that waits for a topic to appear sleeps longer than this between its questions.
	backToBack = 90 * time.Millisecond
	// A client that shows other signs of being a consumer may take this long, as a cold JVM does.
	slowStart = time.Second

	maxAsked = 1024
)

// An Asker is one connection's questions about routes. Its zero value is ready for use, by one
// goroutine.
type Asker struct {
	started      time.Time
	asked        map[string]asked
	pushConsumer bool
}

type asked struct {
	at    time.Time
	times int
}

// A Question asks for a topic's route.
type Question struct {
	Topic string
	// NeedsRoute says that the client's consumers fail to start without one.
	NeedsRoute bool
	// PullConsumer says that the client is one.
	PullConsumer bool
}

// Lending says whether the asker is to be lent a route, should the topic be missing.
func (r *Registry) Lending(a *Asker, q Question) Lending {
	if q.NeedsRoute {
		return LendAny
	}
	now := r.clock.Now()
	if a.started.IsZero() {
		a.started, a.asked = now, map[string]asked{}
	}
	if now.Sub(a.started) > startUp || len(a.asked) >= maxAsked || len(q.Topic) > message.MaxTopicName {
		a.asked = nil
	}
	if a.asked == nil {
		return LendRetry
	}
	a.pushConsumer = a.pushConsumer || strings.HasPrefix(q.Topic, message.RetryPrefix)
	r.mu.RLock()
	exists := len(r.shares(having(q.Topic))) > 0
	r.mu.RUnlock()
	if exists {
		return LendRetry
	}
	before := a.asked[q.Topic]
	a.asked[q.Topic] = asked{now, before.times + 1}
	if gap := now.Sub(before.at); before.times == 1 && (gap <= backToBack || gap < slowStart && (a.pushConsumer || q.PullConsumer)) {
		return LendAny
	}
	return LendRetry
}
