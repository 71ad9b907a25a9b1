package admin

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/apogee/apogee/internal/broker/attribute"
	"github.com/apogee/apogee/internal/broker/group"
	"github.com/apogee/apogee/internal/broker/meter"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/refusal"
)

// MaxRows bounds each list in an answer.
const MaxRows = 1000

// A Search selects a page of names, in order.
type Search struct {
	Containing string `json:"containing,omitempty"` // in any case
	After      string `json:"after,omitempty"`
	Limit      int    `json:"limit"`
	All        bool   `json:"all,omitempty"` // also the system's own, and those for retries and dead letters
}

// page returns up to one more than the limit, which shows that there are more.
func page[T any](all []T, q Search, name func(T) string, hidden func(string) bool) []T {
	part, limit := strings.ToLower(q.Containing), min(max(q.Limit, 1), MaxRows)+1
	byName := func(a, b T) int { return cmp.Compare(name(a), name(b)) }
	var found []T
	for _, item := range all {
		n := name(item)
		if n <= q.After || len(found) == limit && n > name(found[limit-1]) || !q.All && hidden(n) || part != "" && !strings.Contains(strings.ToLower(n), part) {
			continue
		}
		at, _ := slices.BinarySearchFunc(found, item, byName)
		found = slices.Insert(found, at, item)
		found = found[:min(len(found), limit)]
	}
	return found
}

// A TopicRow is a topic at a glance.
type TopicRow struct {
	Name       string   `json:"name"`
	Type       string   `json:"type,omitempty" doc:"Its message.type, if it has one"`
	Brokers    []string `json:"brokers"`
	Queues     int      `json:"queues"`
	Messages   int64    `json:"messages" doc:"That are kept now"`
	RateIn     float64  `json:"rateIn" doc:"Messages a second, over the last minute"`
	Groups     int      `json:"groups" doc:"That have read it"`
	LargestLag int64    `json:"largestLag"`
}

// A ListedTopic has what it takes to find the largest lag over several broker groups.
type ListedTopic struct {
	TopicRow
	Lags map[string]int64 `json:"lags,omitempty"` // by group
}

// maxListedLags keeps a page within one reply. Beyond it, a topic has only its largest.
const maxListedLags = 50_000

func (s *Service) listTopics(q Search) ([]ListedTopic, error) {
	system, rows := s.Topics.SystemNames(), []ListedTopic{}
	hidden := func(name string) bool {
		return topic.IsGroupsOwn(name) || name == message.TemplateTopic || slices.Contains(system, name)
	}
	lagsOf := map[message.TopicID]map[string]int64{}
	for _, t := range page(s.Topics.All(), q, func(t *topic.Topic) string { return t.Name }, hidden) {
		lagsOf[t.ID] = map[string]int64{}
		rows = append(rows, ListedTopic{s.topicRow(t), lagsOf[t.ID]})
	}
	lags, err := s.Lags()
	for i, listed := 0, 0; i < len(lags) && lags[i].Messages > 0; i++ {
		if of := lagsOf[lags[i].Topic.ID]; of != nil && (listed < maxListedLags || len(of) == 0) {
			of[lags[i].Group], listed = lags[i].Messages, listed+1
		}
	}
	return rows, err
}

func (s *Service) topicRow(t *topic.Topic) TopicRow {
	return TopicRow{
		Name: t.Name, Type: string(t.Type()), Brokers: []string{s.BrokerName}, Queues: t.Queues(), Messages: s.kept(t),
		RateIn: s.Meter.Read(meter.Key{Kind: meter.In, Topic: t.ID}).Rate(), Groups: len(slices.DeleteFunc(s.Offsets.GroupsOf(t.ID), group.IsTool)),
	}
}

// kept takes nil for a topic that does not exist.
func (s *Service) kept(t *topic.Topic) (messages int64) {
	for queue := 0; t != nil && queue < t.Queues(); queue++ {
		first, end := s.Store.Bounds(t.Queue(queue))
		messages += end - first
	}
	return messages
}

// A TopicDetail is a topic with its queues and its readers.
type TopicDetail struct {
	TopicRow
	Settings []TopicSettings `json:"settings" doc:"On each broker group"`
	Offsets  []QueueRow      `json:"offsets" doc:"Of up to 1,000 queues on each broker group"`
	Readers  []Backlog       `json:"readers"`
}

// TopicSettings are a topic's on one broker group.
type TopicSettings struct {
	Broker      string            `json:"broker"`
	ReadQueues  int               `json:"readQueues"`
	WriteQueues int               `json:"writeQueues"`
	Readable    bool              `json:"readable"`
	Writable    bool              `json:"writable"`
	Ordered     bool              `json:"ordered" doc:"Its keys stay in their queues while a broker group is away"`
	Retention   string            `json:"retention" example:"72h0m0s"`
	Attributes  map[string]string `json:"attributes,omitempty"`
}

// A QueueRow is what a queue has.
type QueueRow struct {
	Broker     string    `json:"broker"`
	Queue      int       `json:"queue"`
	First      int64     `json:"first" doc:"The offset of its oldest message"`
	End        int64     `json:"end" doc:"The offset that its next will have"`
	LastStored time.Time `json:"lastStored,omitzero"`
}

func (s *Service) topic(name string) (d TopicDetail, err error) {
	t, err := s.Topics.Get(name)
	if err != nil {
		return d, err
	}
	retention, _ := t.Retention(s.Retention)
	d.TopicRow, d.Settings = s.topicRow(t), []TopicSettings{{
		Broker: s.BrokerName, ReadQueues: t.ReadQueues, WriteQueues: t.WriteQueues, Ordered: t.Order, Retention: retention.String(), Attributes: t.Attributes,
		Readable: t.Perm&message.PermRead != 0, Writable: t.Perm&message.PermWrite != 0,
	}}
	for queue := range min(t.Queues(), MaxRows) {
		stats, err := s.queueStats(t.Queue(queue))
		if err != nil {
			return d, err
		}
		d.Offsets = append(d.Offsets, QueueRow{s.BrokerName, queue, stats.First, stats.End, timeOf(stats.LastStored)})
	}
	lags, err := s.Lags()
	for i := 0; i < len(lags) && len(d.Readers) < MaxRows && err == nil; i++ {
		if lag := lags[i]; lag.Topic.ID == t.ID {
			var b Backlog
			b, err = s.Backlog(lag)
			d.Readers, d.LargestLag = append(d.Readers, b), max(d.LargestLag, b.Lag)
		}
	}
	return d, err
}

// A TopicChange leaves what it does not mention as it is, or for a new topic at its default.
type TopicChange struct {
	Queues     *int              `json:"queues,omitempty" minimum:"1" maximum:"8192" doc:"On each broker group; 4 for a new topic"`
	Readable   *bool             `json:"readable,omitempty"`
	Writable   *bool             `json:"writable,omitempty"`
	Ordered    *bool             `json:"ordered,omitempty"`
	Attributes map[string]string `json:"attributes,omitempty" doc:"Such as message.type and reserve.time. An empty value removes one"`
	Force      bool              `json:"force,omitempty" doc:"Go ahead though it reorders keys, or strands messages in queues that are taken away"`
}

// A Named change is for one topic or group.
type Named[Change any] struct {
	Name   string `json:"name"`
	Change Change `json:"change"`
	// Elsewhere is how other broker groups have it. One that lacks it begins from that.
	Elsewhere Change `json:"elsewhere"`
}

func (q Named[Change]) changes(isNew bool) []Change {
	if isNew {
		return []Change{q.Elsewhere, q.Change}
	}
	return []Change{q.Change}
}

func set[T any](field *T, value *T) {
	if value != nil {
		*field = *value
	}
}

func changesOf(attributes map[string]string) attribute.Changes {
	changes := attribute.Changes{}
	for name, value := range attributes {
		if value == "" {
			changes["-"+name] = ""
		} else {
			changes["+"+name] = value
		}
	}
	return changes
}

// planTopic returns the settings that a change leads to, unless that would strand messages.
func (s *Service) planTopic(q Named[TopicChange]) (topic.Config, attribute.Changes, error) {
	config, attributes := topic.Plain(message.DefaultQueues), map[string]string{}
	t := s.Topics.Find(q.Name)
	if t != nil {
		config = t.Config
	}
	for _, c := range q.changes(t == nil) {
		set(&config.ReadQueues, c.Queues)
		set(&config.WriteQueues, c.Queues)
		set(&config.Order, c.Ordered)
		maps.Copy(attributes, c.Attributes)
		for bit, allowed := range map[message.Perm]*bool{message.PermRead: c.Readable, message.PermWrite: c.Writable} {
			if allowed != nil && *allowed {
				config.Perm |= bit
			} else if allowed != nil {
				config.Perm &^= bit
			}
		}
	}
	for queue := config.ReadQueues; t != nil && queue < t.ReadQueues && !q.Change.Force; queue++ {
		if first, end := s.Store.Bounds(t.Queue(queue)); first < end {
			return config, nil, refusal.Invalid.Errorf("queue %d of %s on %s still has messages, which nobody could read any more; force the change if that is meant", queue, t.Name, s.BrokerName)
		}
	}
	return config, changesOf(attributes), nil
}

// checkTopic gives the refusals that one broker group may have and another not.
func (s *Service) checkTopic(q Named[TopicChange]) (struct{}, error) {
	config, _, err := s.planTopic(q)
	if err == nil && !q.Change.Force {
		err = s.Growth.CheckSpan(s.BrokerName, q.Name, config.WriteQueues)
	}
	return struct{}{}, err
}

func (s *Service) changeTopic(q Named[TopicChange]) (struct{}, error) {
	defer s.Published()
	s.changing.Lock()
	defer s.changing.Unlock()
	config, changes, err := s.planTopic(q)
	if err != nil {
		return struct{}{}, err
	}
	return struct{}{}, s.PutTopic(q.Name, config, changes, q.Change.Force)
}

// PutTopic creates a topic or replaces its settings. Unless forced, it refuses to reorder keys.
func (s *Service) PutTopic(name string, config topic.Config, changes attribute.Changes, force bool) error {
	if !force {
		if err := s.Growth.CheckSpan(s.BrokerName, name, config.WriteQueues); err != nil {
			return err
		}
	}
	return s.Topics.Put(name, config, changes, force)
}
