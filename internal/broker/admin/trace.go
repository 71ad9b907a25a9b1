package admin

import (
	"bytes"
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/apogee/apogee/internal/broker/filter"
	"github.com/apogee/apogee/internal/broker/group"
	"github.com/apogee/apogee/internal/broker/pop"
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
	Attempt int       `json:"attempt,omitempty"`
	Client  string    `json:"client,omitempty"`
}

// copies returns the records of a topic that have a key or an id, oldest first, without their bodies.
func (s *Service) copies(t *topic.Topic, key string, since int64) (found []message.Stored, err error) {
	if t == nil || t.ID == 0 {
		return nil, nil
	}
	err = s.Store.FindKey(t.ID, []byte(key), since, math.MaxInt64, func(m *message.Stored) bool {
		labels := m.Properties.Labels()
		matches := string(labels.UniqueID) == key
		for own := range message.SplitKeys(labels.Keys) {
			matches = matches || string(own) == key
		}
		if matches {
			own := *m
			own.Body, own.Properties, own.Audience = nil, bytes.Clone(m.Properties), bytes.Clone(m.Audience)
			found = append(found, own)
		}
		return len(found) < maxCopies
	})
	slices.Reverse(found)
	return found, err
}

// trace returns the stories of the latest messages that fit the clue.
func (s *Service) trace(q Clue) (stories []Story, err error) {
	var topics []*topic.Topic
	if q.Topic != "" {
		t, err := s.Topics.Get(q.Topic)
		if err != nil {
			return nil, err
		}
		topics = append(topics, t)
	} else if topics = slices.DeleteFunc(s.Topics.All(), func(t *topic.Topic) bool { return topic.IsGroupsOwn(t.Name) || t.ID == 0 }); len(topics) > maxTopicsSearched {
		return nil, refusal.Invalid.Errorf("%s has over %d topics; say which one to look in", s.BrokerName, maxTopicsSearched)
	}
	if err := s.Offsets.Sync(); err != nil {
		return nil, err
	}
	for _, t := range topics {
		found, err := s.copies(t, q.Key, 0)
		if err != nil {
			return nil, err
		}
		lives := livesOf(found)
		for i := len(lives) - 1; i >= 0 && len(stories) < MaxStories; i-- {
			story, err := s.tell(t, lives[i])
			if err != nil {
				return nil, err
			}
			stories = append(stories, story)
		}
	}
	return stories, nil
}

// livesOf sorts records into messages. One that a producer has sent twice has two lives.
func livesOf(records []message.Stored) (lives [][]message.Stored) {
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

func (s *Service) tell(t *topic.Topic, life []message.Stored) (story Story, err error) {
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
		pending, err := s.Queries.Pending(m)
		if story.State = map[bool]string{true: "undecided", false: "rolled-back"}[pending]; m.Due != 0 {
			story.State = map[bool]string{true: "delayed", false: "recalled"}[pending]
		}
		if pending && m.Due != 0 {
			note("due", m.Due)
		}
		return story, err
	}
	told, groups := len(story.Events), slices.DeleteFunc(s.GroupsOfTopic(t.Name), group.IsTool)
	for _, name := range groups[:min(len(groups), maxGroupsTraced)] {
		if members := s.Members.Consumers(name); len(members) > 0 && members[0].Broadcast { // each has a place of its own
			continue
		} else if err := s.follow(&story, name, t, life[main:]); err != nil {
			return story, err
		}
	}
	slices.SortStableFunc(story.Events[told:], func(a, b Event) int { return a.At.Compare(b.At) })
	return story, nil
}

// follow adds what a group has done with a message, whose first record here is the one in its queue.
func (s *Service) follow(story *Story, name string, t *topic.Topic, life []message.Stored) error {
	type record struct {
		message.Stored
		topic *topic.Topic
	}
	id, records := string(life[0].Properties.Get(message.UniqueID)), []record{{life[0], t}}
	for _, m := range life[1:] {
		if string(m.Audience) == name {
			records = append(records, record{m, t})
		}
	}
	for _, prefix := range []string{message.RetryPrefix, message.DeadLetterPrefix} {
		own := s.Topics.Find(prefix + name)
		found, err := s.copies(own, id, life[0].StoreTime)
		if err != nil {
			return err
		}
		for _, m := range found {
			if m.LogOffset > life[0].LogOffset && own != t {
				records = append(records, record{m, own})
			}
		}
	}
	slices.SortFunc(records, func(a, b record) int { return cmp.Compare(a.LogOffset, b.LogOffset) })
	for _, r := range records[1:] {
		e := Event{What: "dead-lettered", At: timeOf(r.StoreTime), Group: name, Attempt: int(r.ReconsumeTimes)}
		switch {
		case r.topic == t && r.Hops > 0: // it was passed to another member
			continue
		case r.topic == t:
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
	if last.Queue.IsHeld() {
		var pending bool
		if pending, err = s.Queries.Pending(&last.Stored); pending {
			fate.State, fate.Until, fate.Attempt = "retrying", timeOf(last.Due), fate.Attempt+1
		} else { // an operator has cancelled the retry
			fate.State = "passed"
		}
	} else if last.topic == t || topic.IsRetry(last.topic.Name) {
		fate, err = s.fate(name, last.topic, &last.Stored)
	}
	story.Groups = append(story.Groups, fate)
	return err
}

// fate says where a record in a queue is for a group.
func (s *Service) fate(name string, t *topic.Topic, m *message.Stored) (f Fate, err error) {
	f = Fate{Group: name, State: "waiting"}
	place, err := s.place(name, t, m.Queue.Number())
	ids := s.Members.ConsumerIDs(name)
	lease := s.Pops.Inspect(name, m.Position, ids)
	if lite := m.Properties.Get(message.LiteTopic); err == nil && s.Groups.Settings(name).Attributes[group.LiteTopic] == t.Name {
		lease, err = s.Pops.InspectLite(name, string(lite), m.Position, ids)
		place.Committed, place.Taken = 0, 0
	}
	wanted, known := s.wants(name, t, m)
	switch {
	case lease.Unfinished:
		s.describeLease(&f, lease)
	case !wanted && known:
		f.State = "filtered-out"
	case lease.Seen || m.QueueOffset < place.Committed:
		if f.State = "passed"; known {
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

func (s *Service) describeLease(f *Fate, lease pop.Standing) {
	if f.Attempt = lease.Attempts; lease.Attempts > 0 && lease.VisibleAt > s.Clock.Now().UnixMilli() {
		f.State, f.Until, f.Client = "in-flight", timeOf(lease.VisibleAt), lease.Client
	}
}

// wants goes by the group's members, or while it has none by the filter that it last read with.
func (s *Service) wants(name string, t *topic.Topic, m *message.Stored) (wanted, known bool) {
	for _, member := range s.Members.Consumers(name) {
		if sub, subscribed := member.Subscriptions[t.Name]; subscribed && sub.Err == nil {
			wanted, known = wanted || sub.Filter.Matches(m.Properties), true
		}
	}
	if known {
		return wanted, true
	}
	var last filter.Expression
	last, known, _ = s.Offsets.LastFilter(name, t.ID)
	f, err := s.Filters.Compile(last)
	return f.Matches(m.Properties), known && err == nil
}
