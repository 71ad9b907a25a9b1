package goclient

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/apogee/apogee/compat/internal/harness"
)

// reset goes through mqadmin, because this client's admin cannot.
func (s *scenario) reset(to time.Time) {
	s.t.Helper()
	s.server.Admin(s.t, "resetOffsetByTime", "-g", s.group, "-t", s.topic, "-s", strconv.FormatInt(to.UnixMilli(), 10))
}

func TestResetOfALiveConsumer(t *testing.T) {
	s := withTopic(t, 1)
	old := s.sendNumbered("old", 3, 1)
	since := nextSecond()
	recent := s.sendNumbered("recent", 2, 1)
	in := s.subscribe("*")
	in.await(harness.Patience, 5)

	s.reset(since)

	// This client rests for 10 s when told that its offset has moved, and then until its next rebalance.
	in.await(2*harness.Patience, 7)
	s.send(s.message("next"))
	in.await(harness.Patience, 8)
	equal(t, "received", in.bodies(), slices.Concat(old, recent, recent, []string{"next"}))
}

func TestResetOfAStoppedGroup(t *testing.T) {
	s := withTopic(t, 1)
	s.sendNumbered("old", 3, 1)
	since := nextSecond()
	recent := s.sendNumbered("recent", 2, 1)
	s.commit(5)

	s.reset(since)

	s.subscribe("*").awaitExactly(harness.Patience, recent...)
}
