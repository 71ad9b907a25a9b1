package admin

import (
	"cmp"
	"slices"

	"github.com/apogee/apogee/internal/broker/group"
	"github.com/apogee/apogee/internal/broker/pop"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/refusal"
)

// A LiteParent is a topic that has lite topics, or is meant to.
type LiteParent struct {
	*topic.Topic
	LiteTopics int      // that have messages
	Groups     []string // that read them
}

// LiteParents returns them by name, and the lite topics of all together.
func (s *Service) LiteParents() (parents map[string]LiteParent, total int, err error) {
	counts, err := s.Pops.CountLite()
	bound := map[string][]string{}
	for _, c := range s.Groups.All() {
		if parent := c.Attributes[group.LiteTopic]; parent != "" {
			bound[parent] = append(bound[parent], c.Name)
		}
	}
	parents = map[string]LiteParent{}
	for _, t := range s.Topics.All() {
		if t.Type() == topic.Lite || counts[t.ID] > 0 || bound[t.Name] != nil {
			slices.Sort(bound[t.Name])
			parents[t.Name], total = LiteParent{t, counts[t.ID], bound[t.Name]}, total+counts[t.ID]
		}
	}
	return parents, total, err
}

// ParentOf returns the topic whose lite topics a group reads.
func (s *Service) ParentOf(groupName string) (*topic.Topic, error) {
	parent := s.Groups.Settings(groupName).Attributes[group.LiteTopic]
	if parent == "" {
		return nil, refusal.Invalid.Errorf("group %.200q reads no lite topics on this broker; see it with mqadmin consumerProgress", groupName)
	}
	return s.Topics.Get(parent)
}

// LiteLaggards are the lite topics in which a group is furthest behind.
type LiteLaggards struct {
	Lag            int64 // in all of them
	ByCount, ByAge []pop.LiteStretch
}

// LiteLaggards returns the first so many by each measure, from 1 to MaxRows.
func (s *Service) LiteLaggards(groupName string, parent *topic.Topic, count int) (found LiteLaggards, err error) {
	lags, err := s.Pops.LiteLags(groupName, parent.ID)
	for _, lag := range lags {
		found.Lag += lag.Messages
	}
	first := func(before func(a, b pop.LiteStretch) int) []pop.LiteStretch {
		return slices.SortedStableFunc(slices.Values(lags), before)[:min(max(count, 1), MaxRows, len(lags))]
	}
	found.ByCount = first(func(a, b pop.LiteStretch) int { return cmp.Compare(b.Messages, a.Messages) })
	found.ByAge = first(func(a, b pop.LiteStretch) int { return cmp.Compare(a.Oldest, b.Oldest) })
	return found, err
}
