package member

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/apogee/apogee/internal/store"
)

// returnTime is how long after a restart every member has had its turn to send a heartbeat.
const returnTime = 35 * time.Second

func (r *Registry) observeConflict(key, value []byte) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.noted[string(key)] = true; value == nil {
		delete(r.noted, string(key))
	}
	return nil
}

func (r *Registry) returning(group string) bool {
	return r.awaited[group] && r.clock.Now().Sub(r.started) < returnTime
}

// Returning reports whether a group's members wanted different things before a restart, and some
// may have yet to come back. Until then, nothing that one filters out can be known to be unwanted.
func (r *Registry) Returning(group string) bool {
	return len(r.awaited) > 0 && r.returning(group) // awaited never changes
}

// InConflict reports whether a group's members are known to want different things.
func (r *Registry) InConflict(group string) bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.mixed[group] || r.noted[group]
}

// forgetConflicts deletes the rows of groups that agree again. It is left to the sweep, so that
// members who leave because the broker is stopping do not count.
func (r *Registry) forgetConflicts() {
	r.mu.RLock()
	none := len(r.noted) == 0
	r.mu.RUnlock()
	if none {
		return
	}
	tx, err := r.store.Begin()
	if err != nil {
		return
	}
	defer tx.Commit(store.Committed, nil)
	r.mu.Lock()
	defer r.mu.Unlock()
	for group := range r.noted {
		if !r.mixed[group] && !r.returning(group) && !r.started.IsZero() {
			tx.Delete(store.Conflicts, []byte(group))
			delete(r.noted, group)
		}
	}
}

// WantsTheSame reports whether two members have the same topics and filters.
func (m *Member) WantsTheSame(other *Member) bool {
	return maps.EqualFunc(m.Subscriptions, other.Subscriptions, func(a, b Subscription) bool { return a.Filter.Same(b.Filter) })
}

// Describe says who a member is and what it wants.
func (m *Member) Describe() string {
	var wants []string
	for _, topic := range slices.Sorted(maps.Keys(m.Subscriptions)) {
		wants = append(wants, fmt.Sprintf("%.127s(%.100s)", topic, m.Subscriptions[topic].Text))
	}
	return fmt.Sprintf("%s at %s wants %.1000s", m.ID, m.Address, strings.Join(wants, " "))
}

// compareMembers notes whether members who share a group's queues want different things, as they
// do during a deploy that edits a subscription.
func (r *Registry) compareMembers(group string) {
	var first *Member
	for _, m := range r.consumers[group] {
		switch {
		case m.Broadcast:
		case first == nil:
			first = m
		case !first.WantsTheSame(m):
			if !r.mixed[group] {
				r.log.Warn("members of a group subscribe differently; no message is skipped for that, but some may wait until they agree",
					"group", group, "one", first.Describe(), "another", m.Describe())
			}
			r.mixed[group] = true
			return
		}
	}
	delete(r.mixed, group)
}

// Rivals returns the members that share a topic's queues with m and filter it differently.
func (r *Registry) Rivals(m *Member, topic string) (rivals []*Member) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if m.Broadcast || !r.mixed[m.Group] {
		return nil
	}
	for _, other := range r.consumers[m.Group] {
		// Members with one id take the same queues, so each sees all that the other does.
		theirs, ok := other.Subscriptions[topic]
		if ok && !other.Broadcast && other.ID != m.ID && theirs.Err == nil && !theirs.Filter.Same(m.Subscriptions[topic].Filter) {
			rivals = append(rivals, other)
		}
	}
	return rivals
}

// AnyFilters reports whether any member that shares a group's queues wants only some of a topic.
func (r *Registry) AnyFilters(group, topic string) bool {
	return r.Returning(group) || slices.ContainsFunc(r.Consumers(group), func(m *Member) bool { return !m.Broadcast && m.Subscriptions[topic].Filter != nil })
}
