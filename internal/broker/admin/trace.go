package admin

import (
	"bytes"
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/apogee/apogee/internal/broker/group"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/refusal"
)

const (
	// MaxStories bounds the messages that are traced for one key.
	MaxStories = 20
	// maxCopies bounds the records of one topic that are read for one key.
	maxCopies = 200
	// Without a topic, a key is looked for in each of up to this many.
	maxTopicsSearched = 200
	maxGroupsTraced   = 200
)

// A Clue finds messages: a key or an id, in one topic or in any.
type Clue struct{ Topic, Key string }

// A Story is all that a broker knows of one message.
type Story struct {
	Message Message `json:"message"`
	State   string  `json:"state" enum:"delivered,delayed,undecided,recalled,rolled-back" doc:"Delivered means that it has reached its queue"`
	Events  []Event `json:"events" doc:"In order"`
	Groups  []Fate  `json:"groups" doc:"That read its topic"`
}

// An Event is something that has happened to a message, or is due to.
type Event struct {
	What    string    `json:"what" enum:"sent,stored,held-for-timer,held-for-transaction,due,committed,fired,retry-planned,retried,dead-lettered,redriven"`
	At      time.Time `json:"at"`
	Group   string    `json:"group,omitempty"`
	Attempt int       `json:"attempt,omitempty" doc:"Of a retry, the one that it brings; of a dead letter, the last"`
}

// A Fate is where a message is for one group.
type Fate struct {
	Group string `json:"group"`
	State string `json:"state" enum:"waiting,filtered-out,in-flight,retrying,dead-letter,consumed,passed" doc:"Consumed means that the group's offset is past it and its latest filter wants it, so a reset past it reads the same. Passed means that the filter is not known"`
	// Until is when a lease ends or a retry is due.
	Until   time.Time `json:"until,omitzero" doc:"When its lease ends or its retry is due"`
	Attempt int       `json:"attempt,omitempty" doc:"The one under way, or else the next; of a dead letter, the last"`
	Client  string    `json:"client,omitempty"`
}

// A record is one copy of a message, without its body.
type record struct {
	message.Stored
	topic   *topic.Topic
	pending bool // of one that is held and has no successor: it still waits
}

// copies returns the records of a topic that have a key or an id, oldest first.
func (s *Service) copies(t *topic.Topic, key string, since int64) ([]record, error) {
	if t == nil || t.ID == 0 {
		return nil, nil
	}
	found, err := s.find(t, key, since)
	pending, unsure := map[int64]bool{}, false
	for _, life := range livesOf(found) {
		if last := &life[len(life)-1]; err == nil && last.Queue.IsHeld() {
			pending[last.LogOffset], err = s.Queries.Pending(&last.Stored)
			unsure = unsure || !pending[last.LogOffset]
		}
	}
	if unsure && err == nil { // it may have been released just now, rather than cancelled
		if err = s.Store.Sync(); err == nil {
			found, err = s.find(t, key, since)
		}
	}
	for i, r := range found {
		waits, asked := pending[r.LogOffset]
		found[i].pending = waits || !asked
	}
	return found, err
}

func (s *Service) find(t *topic.Topic, key string, since int64) (found []record, err error) {
	err = s.Store.FindKey(t.ID, []byte(key), since, math.MaxInt64, func(m *message.Stored) bool {
		labels := m.Properties.Labels()
		matches := string(labels.UniqueID) == key
		for own := range message.SplitKeys(labels.Keys) {
			matches = matches || string(own) == key
		}
		if matches {
			own := *m
			own.Body, own.Properties, own.Audience = nil, bytes.Clone(m.Properties), bytes.Clone(m.Audience)
			found = append(found, record{Stored: own, topic: t})
		}
		return len(found) < maxCopies
	})
	slices.Reverse(found)
	return found, err
}

// trace returns the stories of the latest messages that fit the clue.
func (s *Service) trace(q Clue) (stories []Story, err error) {
	var topics []*topic.Topic
	system := s.Topics.SystemNames() // the clients' own traces have other messages' ids and keys
	if q.Topic != "" {
		t, err := s.Topics.Get(q.Topic)
		if err != nil {
			return nil, err
		}
		topics = append(topics, t)
	} else if topics = slices.DeleteFunc(s.Topics.All(), func(t *topic.Topic) bool {
		return topic.IsGroupsOwn(t.Name) || t.ID == 0 || slices.Contains(system, t.Name)
	}); len(topics) > maxTopicsSearched {
		return nil, refusal.Invalid.Errorf("%s has over %d topics; say which one to look in", s.BrokerName, maxTopicsSearched)
	}
	if err := s.Offsets.Sync(); err != nil {
		return nil, err
	}
	var lives [][]record
	for _, t := range topics {
		found, err := s.copies(t, q.Key, 0)
		if err != nil {
			return nil, err
		}
		lives = append(lives, livesOf(found)...)
		slices.SortFunc(lives, func(a, b []record) int { return cmp.Compare(b[0].LogOffset, a[0].LogOffset) })
		lives = lives[:min(len(lives), MaxStories)]
	}
	for _, life := range lives {
		story, err := s.tell(life)
		if refusal.KindOf(err) == refusal.NotFound { // it has just expired
			continue
		} else if err != nil {
			return nil, err
		}
		stories = append(stories, story)
	}
	return stories, nil
}

// livesOf sorts records into messages. One that a producer has sent twice has two lives.
func livesOf(records []record) (lives [][]record) {
	for _, m := range records {
		at := -1
		for i, life := range lives {
			last := life[len(life)-1]
			if bytes.Equal(last.Properties.Get(message.UniqueID), m.Properties.Get(message.UniqueID)) && (len(m.Audience) > 0 || last.Queue.IsHeld() && at < 0 && (!m.Queue.IsHeld() || m.PreparedOffset == last.LogOffset)) {
				at = i
			}
		}
		if at < 0 {
			lives, at = append(lives, nil), len(lives)
		}
		lives[at] = append(lives[at], m)
	}
	return lives
}

func (s *Service) tell(life []record) (story Story, err error) {
	t := life[0].topic
	story = Story{State: "delivered", Groups: []Fate{}}
	note := func(what string, at int64) { story.Events = append(story.Events, Event{What: what, At: timeOf(at)}) }
	if !timeOf(life[0].BornTime).IsZero() {
		note("sent", life[0].BornTime)
	}
	main := 0
	for i, m := range life {
		if len(m.Audience) > 0 {
			break
		} else if main = i; i > 0 && life[i-1].Due == 0 {
			note("committed", m.StoreTime)
		} else if i > 0 {
			note("fired", m.StoreTime)
		}
		switch {
		case m.Queue.IsHeld() && m.Due != 0:
			note("held-for-timer", m.StoreTime)
		case m.Queue.IsHeld():
			note("held-for-transaction", m.StoreTime)
		case i == 0:
			note("stored", m.StoreTime)
		}
	}
	m := &life[main]
	if err := s.Store.ReadAt(m.LogOffset, func(whole *message.Stored) { story.Message = s.describe(t, whole, previewBytes) }); err != nil {
		return story, err
	} else if err := s.complete(&story.Message, t); err != nil {
		return story, err
	} else if m.Queue.IsHeld() {
		if story.State = map[bool]string{true: "undecided", false: "rolled-back"}[m.pending]; m.Due != 0 {
			story.State = map[bool]string{true: "delayed", false: "recalled"}[m.pending]
		}
		if m.pending && m.Due != 0 {
			note("due", m.Due)
		}
		return story, nil
	}
	groups := slices.DeleteFunc(s.GroupsOfTopic(t.Name), group.IsTool)
	if len(m.Audience) > 0 { // its original has expired, or is on another broker group
		groups = []string{string(m.Audience)}
	}
	for _, name := range groups[:min(len(groups), maxGroupsTraced)] {
		if members := s.Members.Consumers(name); len(members) > 0 && members[0].Broadcast { // each has a place of its own
			continue
		} else if err := s.follow(&story, name, story.Lead(), life[main:]); err != nil {
			return story, err
		}
	}
	story.sortEvents()
	return story, nil
}

// sortEvents leaves the message's own first: a producer's clock may be wrong.
func (story *Story) sortEvents() {
	if at := slices.IndexFunc(story.Events, func(e Event) bool { return e.Group != "" }); at >= 0 {
		slices.SortStableFunc(story.Events[at:], func(a, b Event) int { return a.At.Compare(b.At) })
	}
}

// A Lead is what a broker group needs to find what has become of a message, for some groups.
type Lead struct {
	Ref
	Topic, ID string
	StoredAt  time.Time
	Groups    []string
}

// Lead returns the story's.
func (story *Story) Lead() Lead {
	l := Lead{Ref: story.Message.Ref, Topic: story.Message.Topic, ID: story.Message.ID, StoredAt: story.Message.StoredAt}
	for _, f := range story.Groups {
		l.Groups = append(l.Groups, f.Group)
	}
	return l
}

// maxSkew is how far one broker group's clock may be behind another's.
const maxSkew = time.Minute

// followUp returns, for each message of another broker group, the events and fates of its copies here.
func (s *Service) followUp(leads []Lead) ([]Story, error) {
	sequels := make([]Story, min(len(leads), MaxStories))
	for i, l := range leads[:len(sequels)] {
		if l.Broker == s.BrokerName {
			continue
		}
		l.StoredAt, l.LogOffset = l.StoredAt.Add(-maxSkew), -1
		found, err := s.copies(s.Topics.Find(l.Topic), l.ID, l.StoredAt.UnixMilli())
		found = slices.DeleteFunc(found, func(r record) bool { return len(r.Audience) == 0 })
		for _, name := range l.Groups[:min(len(l.Groups), maxGroupsTraced)] {
			if err == nil {
				err = s.follow(&sequels[i], name, l, found)
			}
		}
		if err != nil {
			return nil, err
		}
	}
	return sequels, nil
}

// Add takes in what another broker group has. A group's fate is where its latest event was.
func (story *Story) Add(sequel Story) {
	latest := func(events []Event, group string) (at time.Time) {
		for _, e := range events {
			if e.Group == group && e.At.After(at) {
				at = e.At
			}
		}
		return at
	}
	for _, f := range sequel.Groups {
		at := slices.IndexFunc(story.Groups, func(own Fate) bool { return own.Group == f.Group })
		if at >= 0 && latest(sequel.Events, f.Group).After(latest(story.Events, f.Group)) {
			story.Groups[at] = f
		}
	}
	story.Events = append(story.Events, sequel.Events...)
	story.sortEvents()
}

// follow adds what a group has done with a message, given its records in its own topic's queues.
func (s *Service) follow(story *Story, name string, l Lead, queued []record) error {
	records := slices.DeleteFunc(slices.Clone(queued), func(r record) bool { return len(r.Audience) > 0 && string(r.Audience) != name })
	for _, prefix := range []string{message.RetryPrefix, message.DeadLetterPrefix} {
		found, err := s.copies(s.Topics.Find(prefix+name), l.ID, l.StoredAt.UnixMilli())
		if err != nil {
			return err
		}
		for _, r := range found {
			// A message that is passed on to another topic can keep its id.
			if r.LogOffset > l.LogOffset && s.originOf(r.topic, &r.Stored) == l.Topic {
				records = append(records, r)
			}
		}
	}
	if len(records) == 0 {
		return nil
	}
	slices.SortFunc(records, func(a, b record) int { return cmp.Compare(a.LogOffset, b.LogOffset) })
	for _, r := range records {
		e := Event{What: "dead-lettered", At: timeOf(r.StoreTime), Group: name, Attempt: int(r.ReconsumeTimes)}
		switch own := r.topic.Name == l.Topic; {
		case own && (len(r.Audience) == 0 || r.Hops > 0): // the original, or one passed to another member
			continue
		case own:
			e.What, e.Attempt = "redriven", 0
		case r.Queue.IsHeld():
			e.What, e.Attempt = "retry-planned", e.Attempt+1
		case topic.IsRetry(r.topic.Name):
			e.What, e.Attempt = "retried", e.Attempt+1
		}
		story.Events = append(story.Events, e)
	}
	last := records[len(records)-1]
	fate, err := Fate{Group: name, State: "dead-letter", Attempt: int(last.ReconsumeTimes)}, error(nil)
	switch {
	case last.Queue.IsHeld() && last.pending:
		fate.State, fate.Until, fate.Attempt = "retrying", timeOf(last.Due), fate.Attempt+1
	case last.Queue.IsHeld(): // an operator has cancelled the retry
		fate.State = "passed"
	case last.topic.Name == l.Topic || topic.IsRetry(last.topic.Name):
		fate, err = s.fate(name, last.topic, &last.Stored)
	}
	story.Groups = append(story.Groups, fate)
	return err
}

// fate says where a record in a queue is for a group.
func (s *Service) fate(name string, t *topic.Topic, m *message.Stored) (f Fate, err error) {
	f = Fate{Group: name, State: "waiting"}
	place, err := s.place(name, t, m.Queue.Number())
	members := s.members(name)
	lease := s.Pops.Inspect(name, m.Position, namesOf(members))
	if lite := m.Properties.Get(message.LiteTopic); err == nil && s.readsLite(name, t) {
		lease, err = s.Pops.InspectLite(name, string(lite), m.Position, namesOf(members))
		place.Committed, place.Taken = 0, 0
	}
	filters := s.filtersOf(name, t, members)
	switch {
	case lease.Unfinished && lease.Attempts == 0:
	case lease.Unfinished && lease.VisibleAt <= s.Clock.Now().UnixMilli():
		f.Attempt = lease.Attempts + 1
	case lease.Unfinished && lease.GivenBack:
		f.State, f.Until, f.Attempt = "retrying", timeOf(lease.VisibleAt), lease.Attempts+1
	case lease.Unfinished:
		f.State, f.Until, f.Attempt, f.Client = "in-flight", timeOf(lease.VisibleAt), lease.Attempts, idOf(members, lease.Client)
	case !filters.want(m):
		f.State = "filtered-out"
	case lease.Seen || m.QueueOffset < place.Committed:
		if f.State = "passed"; filters != nil {
			f.State = "consumed"
		}
	case m.QueueOffset < place.Taken:
		f.State, f.Client = "in-flight", place.Client
	}
	if m.ReconsumeTimes > 0 && f.Attempt == 0 {
		f.Attempt = int(m.ReconsumeTimes) + 1
	}
	return f, err
}
