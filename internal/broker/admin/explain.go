package admin

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/apogee/apogee/internal/broker/growth"
	"github.com/apogee/apogee/internal/broker/member"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/store"
)

const (
	// stuckAfter outlasts the 5 s between a stock client's commits, and the 10 s before its first.
	stuckAfter = 15 * time.Second
	// maxFindings bounds those about queues.
	maxFindings = 50
)

// A Cause is why a group is not getting on.
type Cause string

// The causes. The first seven are about the whole group, or a whole topic.
const (
	Paused          Cause = "paused"
	NoMember        Cause = "no-member"
	DuplicateID     Cause = "duplicate-client-id"
	Conflict        Cause = "subscription-conflict"
	BadFilter       Cause = "bad-filter"
	NotSubscribed   Cause = "not-subscribed"
	Unreadable      Cause = "topic-not-readable"
	HeldAfterGrowth Cause = "held-after-growth"
	LockHeld        Cause = "lock-held"
	NotRead         Cause = "queue-not-read"
	Unfinished      Cause = "message-unfinished"
	Failing         Cause = "message-failing"
	Behind          Cause = "behind"
)

// A Finding is one reason. Its other fields are those that apply.
type Finding struct {
	Cause   Cause     `json:"cause" enum:"paused,no-member,duplicate-client-id,subscription-conflict,bad-filter,not-subscribed,topic-not-readable,held-after-growth,lock-held,queue-not-read,message-unfinished,message-failing,behind"`
	Text    string    `json:"text" doc:"All of it in a sentence or two, with the cure"`
	Since   time.Time `json:"since,omitzero"`
	Topic   string    `json:"topic,omitempty"`
	Place   *Place    `json:"place,omitempty"`
	Message *Message  `json:"message,omitempty" doc:"At the committed offset"`
	Clients []Client  `json:"clients,omitempty"`
	Client  string    `json:"client,omitempty" doc:"That has the message or the lock"`
	Attempt int       `json:"attempt,omitempty"`
	Detail  string    `json:"detail,omitempty" doc:"Why a filter cannot be used"`
}

// An inquiry is one explanation under way.
type inquiry struct {
	*Service
	name     string
	members  []*member.Member // that share its queues
	now      time.Time
	findings []Finding
}

func (in *inquiry) note(f Finding, format string, args ...any) {
	f.Text = fmt.Sprintf(format, args...)
	in.findings = append(in.findings, f)
}

// explain returns nothing for a group that is keeping up.
func (s *Service) explain(q GroupQuestion) ([]Finding, error) {
	_, places, err := s.placesOf(q.Group, q.Topic)
	if err != nil {
		return nil, err
	}
	all := s.members(q.Group)
	in := &inquiry{Service: s, name: q.Group, now: s.Clock.Now(), members: slices.DeleteFunc(slices.Clone(all), func(m *member.Member) bool { return m.Broadcast })}
	places = slices.DeleteFunc(places, func(p Place) bool { return p.Lag == 0 })
	if !s.Groups.Settings(q.Group).Consume {
		in.note(Finding{Cause: Paused}, "The group is paused. Resume it with: apogee group update %s --paused=false", q.Group)
		return in.findings, nil
	} else if len(all) == 0 && !slices.ContainsFunc(places, func(p Place) bool { return p.Taken > p.Committed || in.pulled(p) }) {
		if len(places) > 0 {
			in.note(Finding{Cause: NoMember, Since: in.oldest(places)}, "No member of the group is connected, and messages are waiting. Start a consumer, or check that it has this cluster's address and this group's name.")
		}
		return in.findings, nil
	}
	in.compareMembers()
	byTopic := map[string][]Place{}
	for _, p := range places {
		byTopic[p.Topic] = append(byTopic[p.Topic], p)
	}
	for _, name := range slices.Sorted(maps.Keys(byTopic)) {
		if t := s.Topics.Find(name); t != nil && err == nil && len(in.findings) < maxFindings {
			err = in.examineTopic(t, byTopic[name])
		}
	}
	return in.findings, err
}

// pulled also covers pull consumers, which need not be members.
func (in *inquiry) pulled(p Place) bool {
	t := in.Topics.Find(p.Topic)
	if t == nil {
		return false
	}
	activity := in.Offsets.Activity(in.name, t, p.Queue)
	return in.Members.Online(activity.Client) && in.Members.Find(activity.Client, in.name) == nil
}

func (*inquiry) oldest(places []Place) (oldest time.Time) {
	for _, p := range places {
		oldest = Earlier(oldest, p.Oldest)
	}
	return oldest
}

func (in *inquiry) compareMembers() {
	told := map[Cause]bool{}
	once := func(f Finding, format string, args ...any) {
		if !told[f.Cause] {
			told[f.Cause] = true
			in.note(f, format, args...)
		}
	}
	for i, m := range in.members {
		if first := in.members[0]; !first.WantsTheSame(m) {
			once(Finding{Cause: Conflict, Clients: []Client{clientOf(first), clientOf(m)}},
				"Members subscribe differently: %s, but %s. Queues are shared out as if they agreed, so some messages wait. Give them the same subscriptions, or groups of their own.", first.Describe(), m.Describe())
		}
		if i > 0 && in.members[i-1].ID == m.ID && m.Style != member.Pop {
			once(Finding{Cause: DuplicateID, Client: m.ID, Clients: []Client{clientOf(in.members[i-1]), clientOf(m)}},
				"Two members, at %s and %s, have the client id %s. They take the same queues, so those messages are handled twice, and out of order. Give each its own instance name.", in.members[i-1].Address, m.Address, m.ID)
		}
		for name, sub := range m.Subscriptions {
			if sub.Err != nil {
				once(Finding{Cause: BadFilter, Topic: name, Client: m.ID, Detail: sub.Err.Error()}, "The filter of %s on %s cannot be used, so it gets nothing from there: %v", m.ID, name, sub.Err)
			}
		}
	}
}

func (in *inquiry) examineTopic(t *topic.Topic, places []Place) error {
	subscribed := slices.ContainsFunc(in.members, func(m *member.Member) bool { _, ok := m.Subscriptions[t.Name]; return ok })
	whole := Finding{Topic: t.Name, Since: in.oldest(places)}
	switch {
	case t.Perm&message.PermRead == 0:
		whole.Cause = Unreadable
		in.note(whole, "%s may not be read on %s. Allow it with: apogee topic update %[1]s --readable", t.Name, in.BrokerName)
		return nil
	case !subscribed && len(in.members) > 0 && !slices.ContainsFunc(places, func(p Place) bool { return p.Taken > p.Committed || in.pulled(p) }):
		whole.Cause = NotSubscribed
		in.note(whole, "No member subscribes to %s any more. If that is meant, skip what is left with: apogee group reset %s --topic %[1]s --to last", t.Name, in.name)
		return nil
	}
	var moving []Place
	for _, p := range places {
		if in.now.Sub(p.Oldest) < stuckAfter || len(in.findings) >= maxFindings {
			continue
		} else if stuck, err := in.examineQueue(t, p); err != nil {
			return err
		} else if !stuck {
			moving = append(moving, p)
		}
	}
	if whole.Cause, whole.Since = Behind, in.oldest(moving); len(moving) > 0 {
		in.note(whole, "The group is getting on in %s, but is %s behind. Add members, up to one for each queue, or make its handler faster.", t.Name, in.now.Sub(whole.Since).Round(time.Second))
	}
	return nil
}

// examineQueue reports false if the group is moving there.
func (in *inquiry) examineQueue(t *topic.Topic, p Place) (stuck bool, err error) {
	q, where := t.Queue(p.Queue), fmt.Sprintf("Queue %d of %s on %s", p.Queue, t.Name, in.BrokerName)
	activity, owner := in.Offsets.Activity(in.name, t, p.Queue), in.Locks.Owner(in.name, q)
	f := Finding{Topic: t.Name, Place: &p, Client: p.Client, Since: p.Oldest}
	if moved := timeOf(activity.MovedAt); moved.After(f.Since) {
		f.Since = moved
	}
	var head message.Position
	_, err = in.Store.Read(store.Range{Queue: q, From: p.Committed, Until: p.End, One: true}, func(m *message.Stored) bool {
		head, f.Message = m.Position, new(in.describe(t, m, previewBytes))
		return false
	})
	barrier := int64(growth.NoBarrier)
	if err == nil {
		barrier, err = in.Growth.Barrier(in.name, t, p.Queue)
	}
	if err != nil || f.Message == nil {
		return false, err
	}
	lease, read := in.Pops.Inspect(in.name, head, in.Members.ConsumerIDs(in.name)), in.Members.Online(activity.Client)
	what := fmt.Sprintf("message %s, at offset %d,", f.Message.ID, head.QueueOffset)
	switch f.Client, f.Attempt = cmp.Or(lease.Client, f.Client), lease.Attempts; {
	case head.LogOffset >= barrier:
		f.Cause = HeldAfterGrowth
		in.note(f, "%s has been added, and waits so that no key is reordered. It opens by itself once the group has finished what its keys' old queue had.", where)
	case owner != "" && !slices.Contains(in.Members.ConsumerIDs(in.name), owner):
		f.Cause = LockHeld
		in.note(f, "%s is locked by %s, which is not connected. The lock lapses a minute after that client last renewed it.", where, owner)
	case lease.Attempts > 1:
		f.Cause = Failing
		in.note(f, "%s: %s has been delivered %d times and not acknowledged. Only later messages of its message group wait for it.", where, what, lease.Attempts)
	case lease.Attempts == 1 && in.now.Sub(timeOf(lease.PoppedAt)) >= stuckAfter:
		f.Cause, f.Since = Unfinished, timeOf(lease.PoppedAt)
		in.note(f, "%s: %s was received by %s and has not been acknowledged. Only later messages of its message group wait for it.", where, what, cmp.Or(f.Client, "a client"))
	case lease.Pops && !read, in.now.Sub(f.Since) < stuckAfter && read:
		return false, nil
	case read && activity.Pulled > p.Committed:
		f.Cause = Unfinished
		in.note(f, "%s: %s is with %s, which has not finished it. Its handler is blocked, or is failing and trying again in place; see that client's log.", where, what, cmp.Or(f.Client, "a pull consumer"))
	case owner != "":
		f.Cause = LockHeld
		in.note(f, "%s is locked by %s, which is not reading it. No other member can have it until that one lets go or stops.", where, owner)
	case slices.ContainsFunc(in.findings, func(f Finding) bool { return f.Cause == BadFilter && f.Topic == t.Name }):
	case read:
		f.Cause = NotRead
		in.note(f, "%s: %s is not being taken. Its reader, %s, has stopped pulling, or is waiting for the group's members to agree on a filter.", where, what, cmp.Or(f.Client, "a pull consumer"))
	default:
		f.Cause = NotRead
		in.note(f, "%s is read by no member. They may disagree on who is in the group, on its subscriptions or on how to share queues, or may have yet to learn of this one.", where)
	}
	return true, nil
}
