// Package admin is what operators see of one broker group, and do to it. Every door calls it.
//
//	calls.go     the list of what the HTTP API, the console and the command line can ask
//	summary.go, topics.go, groups.go, messages.go   reports and changes
//	explain.go   why a group is stuck
//	readers.go   who reads a queue for a group, and what it wants
//	trace.go     a message's story
//	held.go      cancelling timers, settling transactions and redriving dead letters
//	vitals.go, progress.go, direct.go, lite.go   what only RocketMQ's own tools ask
package admin

import (
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/apogee/apogee/internal/auth"
	"github.com/apogee/apogee/internal/broker"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/clock"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/store"
)

// A Service is the operator's view of a broker. Set every exported field, and close it before the store.
type Service struct {
	broker.Features
	Retention time.Duration // of topics that set none
	Clock     clock.Clock
	// Published waits a moment for name servers to have the latest changes to topics.
	Published func()

	Users *auth.Book // as this group's log has them
	Store *store.Store

	survey survey
	// changing is held from reading settings until they have been written back.
	changing sync.Mutex
}

// DeleteTopic removes a topic with its messages, timers and transactions, and every group's offsets in it.
func (s *Service) DeleteTopic(name string) error {
	everHeld := false
	if t := s.Topics.Find(name); t != nil {
		for queue := range t.Queues() {
			_, end := s.Store.Bounds(t.Queue(queue).Held())
			everHeld = everHeld || end > 0
		}
	}
	t, err := s.Topics.Delete(name)
	if t == nil || err != nil {
		return err
	}
	s.Pulls.WakeTopic(t)
	if err = errors.Join(s.Offsets.Tidy(t.ID), s.Growth.Forget(t.ID), s.Store.ForgetQueues(t.ID), s.Store.Purge(store.Redriven, redrivenPrefix(t.ID))); everHeld { // these search every row
		err = errors.Join(err, s.Timers.Forget(t.ID), s.Transactions.Forget(t.ID))
	}
	return err
}

// A Reset moves a group in a topic.
type Reset struct {
	Group, Topic  string
	Queue         int   // negative: all
	Offset        int64 // negative: go by Time
	Time          int64 // negative: the end
	BackwardsOnly bool
}

// targetsOf may return offsets that are outside their queues.
func (s *Service) targetsOf(r Reset) (*topic.Topic, map[int]int64, error) {
	t, err := s.Topics.Get(r.Topic)
	if err != nil {
		return nil, nil, err
	}
	from, until := 0, t.ReadQueues
	if r.Queue >= 0 {
		from, until, err = r.Queue, r.Queue+1, t.CheckQueue(r.Queue)
	}
	targets := map[int]int64{}
	for queue := from; queue < until && err == nil; queue++ {
		switch {
		case r.Offset >= 0:
			targets[queue] = r.Offset
		case r.Time >= 0:
			targets[queue], err = s.Store.SearchTime(t.Queue(queue), r.Time)
		default:
			targets[queue] = math.MaxInt64
		}
	}
	return t, targets, err
}

// Reset moves a group, online or not, and returns its new offset in each queue.
func (s *Service) Reset(r Reset) (map[int]int64, error) {
	t, targets, err := s.targetsOf(r)
	if err != nil {
		return nil, err
	}
	return s.resetTo(r.Group, t, targets, r.BackwardsOnly)
}

func (s *Service) resetTo(groupName string, t *topic.Topic, targets map[int]int64, backwardsOnly bool) (map[int]int64, error) {
	defer s.Pulls.WakeTopic(t)
	moved, err := s.Offsets.Reset(groupName, t, targets, backwardsOnly)
	if err != nil {
		return nil, err
	}
	return moved, s.Pops.ResetLite(groupName, t.ID, moved)
}

// DeleteGroup removes a group's settings and, if asked, its offsets.
func (s *Service) DeleteGroup(name string, withOffsets bool) error {
	if withOffsets {
		if err := s.Offsets.Sync(); err != nil {
			return err
		}
		for _, id := range s.Offsets.TopicsOf(name) {
			if err := s.Offsets.Forget(name, id); err != nil {
				return err
			}
		}
	}
	return errors.Join(s.Pops.ForgetModes(name), s.Groups.Delete(name))
}

// GroupsOfTopic returns the groups that subscribe to a topic or have read it.
func (s *Service) GroupsOfTopic(name string) []string {
	groups := []string{}
	if t := s.Topics.Find(name); t != nil {
		groups = append(groups, s.Offsets.GroupsOf(t.ID)...)
	}
	for _, m := range s.Members.Subscribers(name) {
		groups = append(groups, m.Group)
	}
	slices.Sort(groups)
	return slices.Compact(groups)
}

// TopicsOfGroup returns the topics that a group has read.
func (s *Service) TopicsOfGroup(name string) []string {
	names := []string{}
	for _, id := range s.Offsets.TopicsOf(name) {
		if t := s.Topics.ByID(id); t != nil {
			names = append(names, t.Name)
		}
	}
	return names
}

// QueueStats describe one queue.
type QueueStats struct {
	First, End int64
	LastStored int64 // the store time of the newest message, or 0
}

// TopicStats describes each queue of a topic.
func (s *Service) TopicStats(name string) ([]QueueStats, error) {
	t, err := s.Topics.Get(name)
	if err != nil {
		return nil, err
	}
	stats := make([]QueueStats, t.Queues())
	for i := range stats {
		if stats[i], err = s.queueStats(t.Queue(i)); err != nil {
			return nil, err
		}
	}
	return stats, nil
}

func (s *Service) queueStats(q message.QueueID) (stats QueueStats, err error) {
	stats.First, stats.End = s.Store.Bounds(q)
	stats.LastStored, err = s.Store.TimeAt(q, stats.End-1)
	return stats, err
}
