package admin

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/apogee/apogee/internal/broker/group"
	"github.com/apogee/apogee/internal/broker/member"
	"github.com/apogee/apogee/internal/broker/meter"
	"github.com/apogee/apogee/internal/broker/offset"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/refusal"
)

// A GroupRow is a consumer group at a glance, whether or not it is online.
type GroupRow struct {
	Name        string    `json:"name"`
	Members     int       `json:"members"`
	Topics      int       `json:"topics" doc:"That it has read, but for its retries"`
	Lag         int64     `json:"lag" doc:"Messages that it has yet to commit"`
	Oldest      time.Time `json:"oldest,omitzero" doc:"When the first of those was stored"`
	RateOut     float64   `json:"rateOut" doc:"Messages a second, over the last minute"`
	DeadLetters int64     `json:"deadLetters" doc:"That are kept, also those that have been redriven"`
}

// oldestAmong bounds the topics whose backlog's age is read for one row.
const oldestAmong = 8

// groupRow takes the group's lags, the greatest first.
func (s *Service) groupRow(name string, lags []offset.Lag) (GroupRow, error) {
	row := GroupRow{Name: name, Members: len(s.Members.ConsumerIDs(name)), DeadLetters: s.kept(s.Topics.Find(message.DeadLetterPrefix + name))}
	for i, lag := range lags {
		row.Lag, row.RateOut = row.Lag+lag.Messages, row.RateOut+s.Meter.Read(meter.Key{Kind: meter.Out, Topic: lag.Topic.ID, Group: name}).Rate()
		if !topic.IsRetry(lag.Topic.Name) {
			row.Topics++
		}
		if i < oldestAmong {
			b, err := s.Backlog(lag)
			if err != nil {
				return row, err
			}
			row.Oldest = Earlier(row.Oldest, b.Oldest)
		}
	}
	return row, nil
}

func (s *Service) listGroups(q Search) ([]GroupRow, error) {
	groups, byGroup := page(s.Groups.All(), q, func(c *group.Config) string { return c.Name }, group.IsTool), map[string][]offset.Lag{}
	for _, c := range groups {
		byGroup[c.Name] = nil
	}
	lags, err := s.Lags()
	for _, lag := range lags {
		if own, listed := byGroup[lag.Group]; listed {
			byGroup[lag.Group] = append(own, lag)
		}
	}
	rows := make([]GroupRow, len(groups))
	for i := 0; i < len(groups) && err == nil; i++ {
		rows[i], err = s.groupRow(groups[i].Name, byGroup[groups[i].Name])
	}
	return rows, err
}

// A GroupDetail is a group with its members and its place in each queue.
type GroupDetail struct {
	GroupRow
	Settings GroupSettings `json:"settings"`
	Clients  []Client      `json:"clients"`
	Queues   []Place       `json:"queues" doc:"Up to 1,000 on each broker group, of the topics that lag most"`
}

// GroupSettings are those that change what a group gets.
type GroupSettings struct {
	Paused      bool              `json:"paused"`
	FIFO        bool              `json:"fifo" doc:"For RocketMQ 5's SDKs"`
	MaxAttempts int               `json:"maxAttempts" doc:"Classic clients say their own"`
	Attributes  map[string]string `json:"attributes,omitempty"`
}

// A Client is a member of a group.
type Client struct {
	ID            string            `json:"id"`
	Address       string            `json:"address"`
	Language      string            `json:"language"`
	Style         string            `json:"style" enum:"push,pull,pop"`
	Broadcast     bool              `json:"broadcast,omitempty"`
	Subscriptions map[string]string `json:"subscriptions" doc:"The filter on each topic"`
}

func clientOf(m *member.Member) Client {
	c := Client{
		ID: m.ID, Address: m.Address.String(), Language: m.Language, Broadcast: m.Broadcast, Subscriptions: map[string]string{},
		Style: cmp.Or(map[string]string{member.Push: "push", member.Pop: "pop"}[m.Style], "pull"),
	}
	for name, sub := range m.Subscriptions {
		if !topic.IsRetry(name) && len(c.Subscriptions) < MaxRows {
			c.Subscriptions[name] = cmp.Or(sub.Text[:min(len(sub.Text), 1000)], "*")
		}
	}
	return c
}

// members leaves out further ways to the same client.
func (s *Service) members(name string) (members []*member.Member) {
	for _, m := range s.Members.Consumers(name) {
		if len(members) == 0 || !m.Repeats(members[len(members)-1].Identity) {
			members = append(members, m)
		}
	}
	return members
}

// A Place is how far a group has got in a queue.
type Place struct {
	Topic     string    `json:"topic"`
	Broker    string    `json:"broker"`
	Queue     int       `json:"queue"`
	Committed int64     `json:"committed" doc:"The first offset that is not done"`
	Taken     int64     `json:"taken" doc:"The first offset that no member has been given"`
	End       int64     `json:"end"`
	Lag       int64     `json:"lag"`
	Oldest    time.Time `json:"oldest,omitzero" doc:"When the message at the committed offset was stored"`
	Client    string    `json:"client,omitempty" doc:"That reads the queue"`
}

// lagsOf returns a group's lags as of now, the greatest first.
func (s *Service) lagsOf(name string) ([]offset.Lag, error) {
	if s.Groups.Find(name) == nil && len(s.Members.Consumers(name)) == 0 && len(s.Offsets.TopicsOf(name)) == 0 {
		return nil, refusal.NoGroup.Errorf("there is no group %.200q; one is created when it first consumes", name)
	} else if err := s.Offsets.Sync(); err != nil {
		return nil, err
	}
	lags, err := s.Offsets.Lags(name)
	slices.SortFunc(lags, func(a, b offset.Lag) int {
		return cmp.Or(cmp.Compare(b.Messages, a.Messages), cmp.Compare(a.Topic.Name, b.Topic.Name))
	})
	return lags, err
}

// placesOf returns a group's lags and places, those in the topics that lag most first.
func (s *Service) placesOf(name, onlyTopic string) (lags []offset.Lag, places []Place, err error) {
	lags, err = s.lagsOf(name)
	for _, lag := range lags {
		for queue := 0; queue < lag.Topic.ReadQueues && len(places) < MaxRows && err == nil && cmp.Or(onlyTopic, lag.Topic.Name) == lag.Topic.Name; queue++ {
			var p Place
			p, err = s.place(name, lag.Topic, queue)
			places = append(places, p)
		}
	}
	return lags, places, err
}

func (s *Service) place(name string, t *topic.Topic, queue int) (p Place, err error) {
	p = Place{Topic: t.Name, Broker: s.BrokerName, Queue: queue}
	if p.Committed, p.End, err = s.head(name, t.Queue(queue)); err != nil {
		return p, err
	}
	p.Client, p.Taken = s.Locks.Owner(name, t.Queue(queue)), max(p.Committed, s.Pops.Frontier(name, t.Queue(queue)))
	if r := s.readerOf(name, t, queue); r.present {
		p.Client, p.Taken = cmp.Or(p.Client, r.id()), min(max(p.Taken, r.Pulled), p.End)
	}
	stored, err := s.Store.TimeAt(t.Queue(queue), p.Committed)
	p.Lag, p.Oldest = p.End-p.Committed, timeOf(stored)
	return p, err
}

// A GroupQuestion is about a group, in one topic or in all.
type GroupQuestion struct {
	Group string `json:"group"`
	Topic string `json:"topic,omitempty"`
}

func (s *Service) group(q GroupQuestion) (d GroupDetail, err error) {
	var lags []offset.Lag
	if lags, d.Queues, err = s.placesOf(q.Group, q.Topic); err != nil {
		return d, err
	}
	settings, members := s.Groups.Settings(q.Group), s.members(q.Group)
	d.Settings = GroupSettings{!settings.Consume, settings.Orderly, settings.MaxAttempts(), settings.Attributes}
	for _, m := range members[:min(len(members), MaxRows)] {
		d.Clients = append(d.Clients, clientOf(m))
	}
	d.GroupRow, err = s.groupRow(q.Group, lags)
	return d, err
}

// A GroupChange leaves what it does not mention as it is, or for a new group at its default.
type GroupChange struct {
	Paused      *bool             `json:"paused,omitempty"`
	FIFO        *bool             `json:"fifo,omitempty"`
	MaxAttempts *int              `json:"maxAttempts,omitempty" minimum:"1"`
	Attributes  map[string]string `json:"attributes,omitempty" doc:"An empty value removes one"`
}

func (s *Service) changeGroup(q Named[GroupChange]) (struct{}, error) {
	s.changing.Lock()
	defer s.changing.Unlock()
	config, attributes := *s.Groups.Settings(q.Name), map[string]string{}
	for _, c := range q.changes(s.Groups.Find(q.Name) == nil) {
		if set(&config.Orderly, c.FIFO); c.Paused != nil {
			config.Consume = !*c.Paused
		}
		if maps.Copy(attributes, c.Attributes); c.MaxAttempts != nil {
			config.RetryMaxTimes = *c.MaxAttempts - 1
		}
	}
	config.Name, config.Attributes = q.Name, changesOf(attributes)
	return struct{}{}, s.Groups.Put(config)
}

// removeGroup takes its offsets, retries and dead letters too, and reports whether it existed.
func (s *Service) removeGroup(name string) (bool, error) {
	if ids := s.Members.ConsumerIDs(name); len(ids) > 0 { // which would bring it back, at the end of its topics
		return false, refusal.Invalid.Errorf("group %s still has %d members, such as %s; stop them first", name, len(ids), ids[0])
	}
	defer s.Published()
	existed := s.Groups.Find(name) != nil || len(s.Offsets.TopicsOf(name)) > 0
	return existed, errors.Join(s.DeleteGroup(name, true), s.DeleteTopic(message.RetryPrefix+name), s.DeleteTopic(message.DeadLetterPrefix+name))
}

// A Move takes a group to another place in a topic.
type Move struct {
	Reset
	DryRun bool
}

// A Moved queue says what a move does, or would.
type Moved struct {
	Broker string `json:"broker"`
	Queue  int    `json:"queue"`
	From   int64  `json:"from"`
	To     int64  `json:"to" doc:"Below from, messages come again; above it, they are skipped"`
}

func (s *Service) move(m Move) (moved []Moved, err error) {
	if err := message.CheckGroupName(m.Group); err != nil {
		return nil, err
	}
	t, targets, err := s.targetsOf(m.Reset)
	if err == nil {
		err = s.Offsets.Sync()
	}
	for _, queue := range slices.Sorted(maps.Keys(targets)) {
		first, _ := s.Store.Bounds(t.Queue(queue))
		from, end, failure := s.head(m.Group, t.Queue(queue))
		moved, err = append(moved, Moved{s.BrokerName, queue, from, min(max(targets[queue], first), end)}), cmp.Or(err, failure)
	}
	if err != nil || m.DryRun {
		return moved, err
	}
	offsets, err := s.Reset(m.Reset)
	for i := range moved {
		moved[i].To = offsets[moved[i].Queue]
	}
	return moved, err
}
