package admin

import (
	"slices"
	"time"

	"github.com/apogee/apogee/internal/broker/filter"
	"github.com/apogee/apogee/internal/broker/group"
	"github.com/apogee/apogee/internal/broker/member"
	"github.com/apogee/apogee/internal/broker/offset"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/message"
)

// strangerLife outlasts a stock client's long poll. One that is no member is known only by those.
const strangerLife = 35 * time.Second

// A reader is the client that last pulled a queue for a group.
type reader struct {
	offset.Activity
	member  *member.Member // nil for a pull consumer that has not joined
	present bool
}

func (s *Service) readerOf(name string, t *topic.Topic, queue int) reader {
	r := reader{Activity: s.Offsets.Activity(name, t, queue)}
	if r.Client != nil {
		r.member = s.Members.Find(r.Client, name)
		// A member that has left may stay connected for its other groups.
		r.present = r.member != nil || !r.Member && s.Clock.Now().Sub(timeOf(r.PulledAt)) < strangerLife
	}
	return r
}

func (r reader) id() string {
	if r.member == nil {
		return ""
	}
	return r.member.ID
}

// asksByItself reports whether a member is a pull consumer, whose heartbeat need not say what it reads.
func asksByItself(m *member.Member) bool { return m.Style != member.Push && m.Style != member.Pop }

func (s *Service) readsLite(name string, t *topic.Topic) bool {
	return s.Groups.Settings(name).Attributes[group.LiteTopic] == t.Name
}

// filters are a group's on a topic. Nil means that they are not known.
type filters []*filter.Filter

// filtersOf goes by some members, or without any by the filter that the group last read with.
func (s *Service) filtersOf(name string, t *topic.Topic, members []*member.Member) (all filters) {
	for _, m := range members {
		sub, subscribed := m.Subscriptions[t.Name]
		if subscribed && sub.Err == nil && (sub.Filter != nil || !asksByItself(m)) && !slices.ContainsFunc(all, sub.Filter.Same) {
			all = append(all, sub.Filter)
		}
	}
	if all != nil {
		return all
	} else if last, known, _ := s.Offsets.LastFilter(name, t.ID); known {
		if f, err := s.Filters.Compile(last); err == nil {
			return filters{f}
		}
	}
	return nil
}

func (all filters) want(m *message.Stored) bool {
	return all == nil || slices.ContainsFunc(all, func(f *filter.Filter) bool { return f.Matches(m.Properties) })
}

// namesOf returns what leases may know some members by. A classic client that pops gives no id.
func namesOf(members []*member.Member) (names []string) {
	for _, m := range members {
		names = append(names, m.ID, m.Address.String())
	}
	return names
}

// idOf takes one of those names.
func idOf(members []*member.Member, name string) string {
	if at := slices.IndexFunc(members, func(m *member.Member) bool { return m.Address.String() == name }); at >= 0 {
		return members[at].ID
	}
	return name
}
