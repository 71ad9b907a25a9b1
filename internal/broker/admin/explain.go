package admin

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/apogee/apogee/internal/broker/member"
	"github.com/apogee/apogee/internal/broker/offset"
	"github.com/apogee/apogee/internal/broker/pop"
	"github.com/apogee/apogee/internal/broker/pull"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/store"
)

const (
	// stuckAfter outlasts the 5 s between a stock client's commits, and the 10 s before its first.
	stuckAfter = 15 * time.Second
	// A receive that ends within lastReceive of a member's leaving was that member's.
	lastReceive = 5 * time.Second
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
	Since   time.Time `json:"since,omitzero" doc:"Of a client that pulls, to within the time between its commits"`
	Until   time.Time `json:"until,omitzero" doc:"When the lease or the lock lapses"`
	Brokers []string  `json:"brokers,omitempty" doc:"On which it was found"`
	Topic   string    `json:"topic,omitempty"`
	Place   *Place    `json:"place,omitempty"`
	Message *Message  `json:"message,omitempty" doc:"The first that the group wants and has not finished"`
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
	names    []string         // of those
	now      time.Time
	changed  time.Time // when a member last came, went or changed
	findings []Finding

	examined, read int // messages and bytes, in the search for wanted ones
}

func (in *inquiry) note(f Finding, format string, args ...any) {
	f.Text = fmt.Sprintf(format, args...)
	in.findings = append(in.findings, f)
}

func (in *inquiry) lasted(since time.Time) bool { return in.now.Sub(since) >= stuckAfter }

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// A backlog is the queues of a topic in which a group lags.
type backlog struct {
	topic  *topic.Topic
	places []Place
}

// explain returns nothing for a group that is keeping up, or has yet to have had its time.
func (s *Service) explain(q GroupQuestion) ([]Finding, error) {
	backlogs, err := s.backlogsOf(q)
	if err != nil {
		return nil, err
	}
	all := s.members(q.Group)
	in := &inquiry{Service: s, name: q.Group, now: s.Clock.Now(), changed: s.Members.Changed(q.Group)}
	in.members = slices.DeleteFunc(slices.Clone(all), func(m *member.Member) bool { return m.Broadcast })
	if in.names = namesOf(in.members); !s.Groups.Settings(q.Group).Consume {
		in.note(Finding{Cause: Paused}, "The group is paused. Resume it with: apogee group update %s --paused=false", q.Group)
		return in.findings, nil
	}
	in.findConflict()
	in.findDuplicate()
	in.findBadFilter(all)
	switch {
	case len(all) == 0 && !slices.ContainsFunc(backlogs, in.readByStranger):
		in.noteAbsence(backlogs)
		return in.findings, nil
	case len(all) > 0 && len(in.members) == 0: // broadcasters keep their offsets themselves
		backlogs = nil
	}
	in.findUnreadable(q.Topic, all, backlogs)
	for i := 0; i < len(backlogs) && len(in.findings) < maxFindings && err == nil; i++ {
		err = in.examineTopic(backlogs[i])
	}
	return in.findings, err
}

// backlogsOf returns up to MaxRows queues, of the topics that lag most.
func (s *Service) backlogsOf(q GroupQuestion) (backlogs []backlog, err error) {
	lags, err := s.lagsOf(q.Group)
	if err == nil && q.Topic != "" {
		_, err = s.Topics.Get(q.Topic) // or a misspelt name would seem healthy
	}
	room := MaxRows
	for _, lag := range lags {
		b := backlog{topic: lag.Topic}
		for queue := 0; lag.Messages > 0 && cmp.Or(q.Topic, b.topic.Name) == b.topic.Name && queue < b.topic.Queues() && room > 0 && err == nil; queue++ {
			var p Place
			if p, err = s.place(q.Group, b.topic, queue); p.Lag > 0 {
				b.places, room = append(b.places, p), room-1
			}
		}
		if len(b.places) > 0 {
			backlogs = append(backlogs, b)
		}
	}
	return backlogs, err
}

// readByStranger reports whether a client that is no member pulls or pops a topic.
func (in *inquiry) readByStranger(b backlog) bool {
	asked := timeOf(in.Pops.AskedAt(in.name, b.topic.ID))
	return asked.After(in.changed.Add(lastReceive)) && in.now.Sub(asked) < strangerLife || slices.ContainsFunc(b.places, func(p Place) bool {
		r := in.readerOf(in.name, b.topic, p.Queue)
		return r.present && (r.member == nil || asksByItself(r.member))
	})
}

func oldest(places []Place) (oldest time.Time) {
	for _, p := range places {
		oldest = Earlier(oldest, p.Oldest)
	}
	return oldest
}

func (in *inquiry) noteAbsence(backlogs []backlog) {
	f := Finding{Cause: NoMember}
	for _, b := range backlogs {
		f.Since = Earlier(f.Since, oldest(b.places))
	}
	if f.Since = later(f.Since, in.changed); len(backlogs) > 0 && (!in.changed.IsZero() || !in.Members.Gathering()) {
		in.note(f, "No member of the group is connected, and messages are waiting. Start a consumer, or check that it has this cluster's address and this group's name.")
	}
}

// findConflict passes over what does no harm: only classic clients list their retry topic, and
// those that pop or choose their own queues share none out.
func (in *inquiry) findConflict() {
	first, topics := map[string]*member.Member{}, []string(nil) // to subscribe to each
	for _, m := range in.members {
		for name := range m.Subscriptions {
			if first[name] == nil && !topic.IsRetry(name) {
				first[name], topics = m, append(topics, name)
			}
		}
	}
	slices.Sort(topics)
	for _, m := range in.members {
		shares := m.Style != member.Pop && len(m.Subscriptions) > 0
		for _, name := range topics {
			sub, subscribed := m.Subscriptions[name]
			if other := first[name]; subscribed && !sub.Filter.Same(other.Subscriptions[name].Filter) || !subscribed && shares {
				in.note(Finding{Cause: Conflict, Topic: name, Since: later(m.Since, other.Since), Clients: []Client{clientOf(other), clientOf(m)}},
					"Members subscribe differently: %s, but %s. They share the group's messages as if they agreed, so some may wait. Give them the same subscriptions, or groups of their own.", other.Describe(), m.Describe())
				return
			}
		}
	}
}

func (in *inquiry) findDuplicate() {
	for i := 1; i < len(in.members); i++ {
		if a, b := in.members[i-1], in.members[i]; a.ID == b.ID && b.Style != member.Pop {
			in.note(Finding{Cause: DuplicateID, Client: a.ID, Since: later(a.Since, b.Since), Clients: []Client{clientOf(a), clientOf(b)}},
				"Two members, at %s and %s, have the client id %s. They take the same queues, so those messages are handled twice, and out of order. Give each its own instance name.", a.Address, b.Address, a.ID)
			return
		}
	}
}

func (in *inquiry) findBadFilter(members []*member.Member) {
	for _, m := range members {
		for _, name := range slices.Sorted(maps.Keys(m.Subscriptions)) {
			if err := m.Subscriptions[name].Err; err != nil {
				in.note(Finding{Cause: BadFilter, Topic: name, Client: m.ID, Since: m.Since, Detail: err.Error()}, "The filter of %s on %s cannot be used, so it gets nothing from there: %v", m.ID, name, err)
				return
			}
		}
	}
}

// findUnreadable also covers topics that members want and have never been able to begin.
func (in *inquiry) findUnreadable(only string, members []*member.Member, backlogs []backlog) {
	since, begun := map[string]time.Time{}, in.Offsets.TopicsOf(in.name)
	for _, m := range members {
		for name := range m.Subscriptions {
			if t := in.Topics.Find(name); t != nil && t.Perm&message.PermRead == 0 && cmp.Or(only, name) == name && !slices.Contains(begun, t.ID) && in.kept(t) > 0 {
				since[name] = Earlier(since[name], m.Since)
			}
		}
	}
	for _, b := range backlogs {
		if b.topic.Perm&message.PermRead == 0 {
			since[b.topic.Name] = oldest(b.places)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(since))[:min(len(since), maxFindings)] {
		in.note(Finding{Cause: Unreadable, Topic: name, Since: since[name]}, "%s may not be read on %s. Allow it with: apogee topic update %[1]s --readable", name, in.BrokerName)
	}
}

func (in *inquiry) examineTopic(b backlog) error {
	t, subscribed, joined := b.topic, false, time.Time{}
	for _, m := range in.members {
		if _, ok := m.Subscriptions[t.Name]; ok {
			subscribed, joined = true, Earlier(joined, m.Since)
		}
	}
	switch {
	case t.Perm&message.PermRead == 0:
		return nil
	case in.readsLite(in.name, t): // each lite topic has a place of its own, and the offsets only trail those
		return nil
	case !subscribed && len(in.members) > 0 && !in.readByStranger(b):
		if in.settled() {
			in.note(Finding{Cause: NotSubscribed, Topic: t.Name, Since: oldest(b.places)},
				"No member subscribes to %s any more. If that is meant, skip what is left with: apogee group reset %s --topic %[1]s --to last", t.Name, in.name)
		}
		return nil
	}
	behind, filters := Finding{Cause: Behind, Topic: t.Name}, in.filtersOf(in.name, t, in.members)
	for _, p := range b.places {
		if in.lasted(p.Oldest) && len(in.findings) < maxFindings {
			movingAt, err := in.examineQueue(t, p, filters)
			if behind.Since = Earlier(behind.Since, movingAt); err != nil {
				return err
			}
		}
	}
	if !behind.Since.IsZero() && in.lasted(joined) && !in.Members.Gathering() {
		in.note(behind, "The group is getting on in %s, but is %s behind. Add members, up to one for each queue, or make its handler faster.", t.Name, in.now.Sub(behind.Since).Round(time.Second))
	}
	return nil
}

// settled reports whether the members have had time to come back, and to share out the queues.
func (in *inquiry) settled() bool { return in.lasted(in.changed) && !in.Members.Gathering() }

// A head is the message that a group is at in a queue.
type head struct {
	message.Position
	id       string
	storedAt time.Time
}

// firstWanted returns the message that a group is at, or nil: a client commits past those that it
// does not want only when its long poll ends. Among too many of those it stops, and is not sure.
func (in *inquiry) firstWanted(r store.Range, wanted func(*message.Stored) bool) (found *head, sure bool, err error) {
	_, err = in.Store.Read(r, func(m *message.Stored) bool {
		in.examined, in.read = in.examined+1, in.read+m.Size()
		if sure = (len(m.Audience) == 0 || string(m.Audience) == in.name) && wanted(m); sure || in.examined >= maxExamined || in.read >= maxExaminedBytes {
			found = &head{m.Position, string(m.Properties.Get(message.UniqueID)), timeOf(m.StoreTime)}
		}
		return found == nil
	})
	return found, sure, err
}

// examineQueue notes why a group is stuck there. If it is only slow, it returns how far it has got.
func (in *inquiry) examineQueue(t *topic.Topic, p Place, all filters) (movingAt time.Time, err error) {
	q, r := t.Queue(p.Queue), in.readerOf(in.name, t, p.Queue)
	lease, own := in.Pops.Inspect(in.name, message.Position{Queue: q, QueueOffset: p.Committed}, in.names), all
	from := p.Committed
	if committed, err := in.Offsets.Stored(in.name, q); err != nil {
		return movingAt, err
	} else if committed == offset.None && r.present {
		if r.member == nil || asksByItself(r.member) { // it keeps its offsets itself
			return movingAt, nil
		}
		from = max(from, r.Began) // a new group may start at the end
	}
	if r.member != nil && len(all) > 1 {
		own = in.filtersOf(in.name, t, []*member.Member{r.member})
	}
	head, sure, err := in.firstWanted(store.Range{Queue: q, From: from, Until: p.End}, func(m *message.Stored) bool {
		return lease.Unfinished || own.want(m) || m.QueueOffset >= r.Pulled && all.want(m)
	})
	if err != nil || head == nil || !in.lasted(head.storedAt) {
		return movingAt, err
	}
	f := Finding{Topic: t.Name, Place: &p, Client: p.Client, Since: later(head.storedAt, timeOf(r.MovedAt))}
	if !sure && in.now.Sub(later(p.Oldest, timeOf(r.MovedAt))) < pull.MaxHold+stuckAfter {
		return movingAt, nil
	}
	barrier, err := in.Growth.Barrier(in.name, t, p.Queue)
	if err != nil {
		return movingAt, err
	}
	told := len(in.findings)
	if moving := in.judge(f, t, head, r, lease, head.LogOffset >= barrier); moving {
		return head.storedAt, nil
	} else if len(in.findings) > told && sure {
		err = in.Store.ReadAt(head.LogOffset, func(m *message.Stored) { in.findings[told].Message = new(in.describe(t, m, previewBytes)) })
	}
	return movingAt, err
}

// judge notes what keeps a group at a message, or reports that it is only slow, or neither.
func (in *inquiry) judge(f Finding, t *topic.Topic, at *head, r reader, lease pop.Standing, held bool) (moving bool) {
	where, what := fmt.Sprintf("Queue %d of %s on %s", f.Place.Queue, t.Name, in.BrokerName), fmt.Sprintf("message %s, at offset %d,", at.id, at.QueueOffset)
	owner, expires := in.Locks.Holder(in.name, at.Queue)
	if lease.Attempts > 0 {
		f.Client, f.Attempt, f.Until = idOf(in.members, lease.Client), lease.Attempts, timeOf(lease.VisibleAt)
	}
	if lease.Attempts == 1 && !lease.GivenBack {
		f.Since = later(f.Since, timeOf(lease.PoppedAt))
	}
	switch {
	case f.Place.Queue >= t.ReadQueues:
		f.Cause = NotRead
		in.note(f, "%s takes messages but is not among the topic's %d read queues. Make it one with: apogee topic update %s --queues %d", where, t.ReadQueues, t.Name, t.Queues())
	case held:
		f.Cause, f.Since = HeldAfterGrowth, at.storedAt
		in.note(f, "%s has been added, and waits so that no key is reordered. It opens by itself once the group has finished what its keys' old queue had.", where)
	case owner != "" && !r.present && !slices.Contains(in.names, owner):
		if f.Cause, f.Until = LockHeld, expires.UTC(); !in.Members.Gathering() {
			in.note(f, "%s is locked by %s, which is not connected. Unless that client renews it, the lock lapses in %s.", where, owner, expires.Sub(in.now).Round(time.Second))
		}
	case !in.lasted(f.Since): // unless it was behind when it got here, this may be the start of being stuck
		return f.Since.Sub(at.storedAt) >= stuckAfter
	case lease.Attempts > 1 || lease.GivenBack:
		f.Cause = Failing
		in.note(f, "%s: %s has not been acknowledged, and attempt %d has been made. Only later messages of its message group wait for it. See why it fails in the log of %s.", where, what, lease.Attempts, cmp.Or(f.Client, "its consumer"))
	case lease.Attempts == 1:
		f.Cause = Unfinished
		in.note(f, "%s: %s was received by %s and has not been acknowledged. Only later messages of its message group wait for it. Its handler is blocked, does not acknowledge, or is failing and trying again in place.", where, what, cmp.Or(f.Client, "a client"))
	case r.present && r.Pulled > at.QueueOffset:
		f.Cause = Unfinished
		if r.member == nil || asksByItself(r.member) {
			in.note(f, "%s: %s has been pulled by %s, which has not committed past it. It is blocked, or commits seldom.", where, what, cmp.Or(f.Client, "a pull consumer"))
		} else {
			in.note(f, "%s: %s is with %s, which has not finished it. Its handler is blocked, or is failing and trying again in place; see that client's log.", where, what, f.Client)
		}
	case !r.present && lease.Pops && !in.lasted(timeOf(in.Pops.AskedAt(in.name, t.ID))):
		return true
	case !r.present && !in.settled(), slices.ContainsFunc(in.findings, func(f Finding) bool { return f.Cause == BadFilter && f.Topic == t.Name }):
	case r.present:
		f.Cause = NotRead
		in.note(f, "%s: %s is not being taken. Its reader, %s, has stopped pulling, or is waiting for the group's members to agree on a filter.", where, what, cmp.Or(f.Client, "a pull consumer"))
	case owner != "":
		f.Cause = LockHeld
		in.note(f, "%s is locked by %s, which is not reading it. No other member can have it until that one lets go or stops.", where, owner)
	case lease.Pops:
		f.Cause = NotRead
		in.note(f, "%s: %s waits, and no member is asking for messages. They have stopped receiving, or are busy with all that they can hold.", where, what)
	default:
		f.Cause = NotRead
		in.note(f, "%s is read by no member. They may disagree on who is in the group, on its subscriptions or on how to share queues, or may have yet to learn of this one. After a restart or a failover, a member that was blocked before it looks the same.", where)
	}
	return false
}
