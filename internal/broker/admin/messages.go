package admin

import (
	"bytes"
	"encoding/binary"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/apogee/apogee/internal/broker/filter"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/store"
)

const (
	previewBytes = 1 << 10
	// One page examines at most this much, so that a filter which matches little answers in time.
	maxExamined, maxExaminedBytes = 20_000, 32 << 20
	// With its bodies cut short, a page can still be large for its properties.
	maxPageBytes = 2 << 20
	// A queue is read backwards in runs of this many, each of which is read whole.
	maxStepBack = 32
)

// A Ref names a stored message for as long as it is kept.
type Ref struct {
	Broker    string `json:"broker"`
	LogOffset int64  `json:"logOffset"`
}

// A Message is one as operators see it.
type Message struct {
	Ref
	ID         string            `json:"id"`
	Topic      string            `json:"topic"`
	Queue      int               `json:"queue"`
	Offset     int64             `json:"offset" doc:"In its queue, or -1 while it waits for a timer or a transaction"`
	Tag        string            `json:"tag,omitempty"`
	Keys       []string          `json:"keys,omitempty"`
	OrderKey   string            `json:"orderKey,omitempty"`
	Properties map[string]string `json:"properties,omitempty" doc:"The producer's own"`
	Body       string            `json:"body,omitempty" doc:"If it is UTF-8"`
	BodyBase64 []byte            `json:"bodyBase64,omitempty" doc:"Otherwise"`
	Size       int               `json:"size" doc:"Of the whole body, decompressed. Lists show its first 1,024 bytes"`
	SentAt     time.Time         `json:"sentAt,omitzero"`
	SentFrom   string            `json:"sentFrom,omitempty"`
	StoredAt   time.Time         `json:"storedAt"`

	Due           time.Time `json:"due,omitzero" doc:"Of a timer or a retry"`
	ProducerGroup string    `json:"producerGroup,omitempty" doc:"Of a transaction"`
	Checks        int       `json:"checks,omitempty" doc:"How often its producers have been asked"`
	Attempts      int       `json:"attempts,omitempty" doc:"Deliveries that failed before this copy was made"`
	OriginTopic   string    `json:"originTopic,omitempty" doc:"Of a retry or a dead letter"`
	OnlyFor       string    `json:"onlyFor,omitempty" doc:"The one group that gets this copy"`
	RedrivenAt    time.Time `json:"redrivenAt,omitzero" doc:"Of a dead letter"`
}

// plain returns a body as it was sent, or failing that as it is stored.
func plain(m *message.Stored) []byte {
	if body, err := message.Inflate(m.Body, m.SysFlag); err == nil {
		return body
	}
	return m.Body
}

func (s *Service) describe(t *topic.Topic, m *message.Stored, bodyBytes int) Message {
	text := func(name string) string { return string(m.Properties.Get(name)) }
	d := Message{
		Ref: Ref{s.BrokerName, m.LogOffset}, ID: text(message.UniqueID), Topic: t.Name, Queue: m.Queue.Number(), Offset: m.QueueOffset,
		Tag: text(message.Tags), Keys: strings.Fields(text(message.Keys)), OrderKey: text(message.MessageGroup), Properties: map[string]string{},
		SentAt: timeOf(m.BornTime), StoredAt: timeOf(m.StoreTime), Due: timeOf(m.Due), ProducerGroup: text(message.ProducerGroup),
		Attempts: int(m.ReconsumeTimes), OnlyFor: string(m.Audience),
	}
	if m.BornHost.IsValid() {
		d.SentFrom = m.BornHost.String()
	}
	if m.Queue.IsHeld() {
		d.Offset = -1
	}
	if topic.IsGroupsOwn(t.Name) {
		d.OriginTopic = s.originOf(t, m)
	}
	for name, value := range m.Properties.All() {
		if name := string(name); !message.Reserved(name) && name != message.MessageGroup {
			d.Properties[name] = string(value)
		}
	}
	body := plain(m)
	d.Size = len(body)
	end := min(len(body), bodyBytes)
	if !utf8.Valid(body) {
		d.BodyBase64 = bytes.Clone(body[:end])
		return d
	}
	for end < len(body) && !utf8.RuneStart(body[end]) {
		end--
	}
	d.Body = string(body[:end])
	return d
}

// complete adds what rows say of a message. They are not read during a read of the log.
func (s *Service) complete(d *Message, t *topic.Topic) error {
	if d.Offset < 0 {
		d.Checks = s.Transactions.Checks(d.LogOffset)
	} else if strings.HasPrefix(d.Topic, message.DeadLetterPrefix) {
		row, err := s.Store.Get(store.Redriven, redrivenKey(t.Queue(d.Queue), d.Offset))
		if len(row) == 8 {
			d.RedrivenAt = timeOf(int64(binary.LittleEndian.Uint64(row)))
		}
		return err
	}
	return nil
}

// wholeBodyBytes is as much as fits in an answer between nodes, however JSON has to spell it.
const wholeBodyBytes = 2 << 20

func (s *Service) message(logOffset int64) (d Message, err error) {
	var own *topic.Topic
	if err := s.Queries.ByLogOffset(logOffset, func(t *topic.Topic, m *message.Stored) { own, d = t, s.describe(t, m, wholeBodyBytes) }); err != nil {
		return d, err
	}
	return d, s.complete(&d, own)
}

// A Source is what to browse.
type Source string

// The sources.
const (
	Queued       Source = "queued"
	Timers       Source = "timers" // with retries
	Transactions Source = "transactions"
)

// Criteria select messages. Each that is set must hold.
type Criteria struct {
	Tags       string    `json:"tags,omitempty" example:"paid || shipped"`
	SQL        string    `json:"sql,omitempty" example:"amount > 100"`
	Key        string    `json:"key,omitempty" doc:"One of its keys, or its id"`
	Containing string    `json:"containing,omitempty" doc:"Text in its body"`
	Origin     string    `json:"origin,omitempty" doc:"The topic that a dead letter came from"`
	Since      time.Time `json:"since,omitzero"`
	Until      time.Time `json:"until,omitzero"`
}

// A Start is where the first page of a topic's messages is.
type Start string

// The starts. From End on, pages have only what arrives later.
const (
	Oldest Start = "oldest"
	Newest Start = "newest"
	End    Start = "end"
)

// A Query asks for a page of messages.
type Query struct {
	Source Source
	Topic  string // empty for the timers or transactions of all
	Criteria
	Start  Start
	Cursor []int64 // from the page before; it outranks Start
	Limit  int
}

// A Page may be short or even empty, and still not be the last.
type Page struct {
	Messages []Message
	Cursor   []int64
	More     bool
}

// A search is one page under way.
type search struct {
	*Service
	Query
	Page        Page
	tags, sql   *filter.Filter
	topics      []*topic.Topic // of the page's messages
	examined    int
	read, taken int // bytes
}

func (s *Service) browse(q Query) (_ Page, err error) {
	q.Limit = min(max(q.Limit, 1), MaxRows)
	b := &search{Service: s, Query: q}
	if b.tags, err = s.Filters.Compile(filter.Expression{Language: filter.Tag, Text: q.Tags}); err == nil {
		b.sql, err = s.Filters.Compile(filter.Expression{Language: filter.SQL92, Text: q.SQL})
	}
	var t *topic.Topic
	if err == nil && (q.Topic != "" || q.Source == Queued) {
		t, err = s.Topics.Get(q.Topic)
	}
	if err != nil {
		return Page{}, err
	} else if q.Source == Queued {
		err = b.queued(t)
	} else {
		err = b.held(t)
	}
	for i := 0; i < len(b.topics) && err == nil; i++ {
		err = s.complete(&b.Page.Messages[i], b.topics[i])
	}
	return b.Page, err
}

func (b *search) full() bool {
	return len(b.Page.Messages) >= b.Limit || b.examined >= maxExamined || b.read >= maxExaminedBytes || b.taken >= maxPageBytes
}

func (b *search) matches(t *topic.Topic, m *message.Stored) bool {
	b.examined, b.read = b.examined+1, b.read+m.Size()
	stored, labels := timeOf(m.StoreTime), m.Properties.Labels()
	keyed := b.Key == "" || string(labels.UniqueID) == b.Key
	for key := range message.SplitKeys(labels.Keys) {
		keyed = keyed || string(key) == b.Key
	}
	if !keyed || len(m.Audience) > 0 || stored.Before(b.Since) || !b.Until.IsZero() && stored.After(b.Until) || !b.tags.Matches(m.Properties) || !b.sql.Matches(m.Properties) ||
		b.Origin != "" && b.originOf(t, m) != b.Origin {
		return false
	} else if b.Containing == "" {
		return true
	}
	body := plain(m)
	b.read += len(body) - len(m.Body)
	return bytes.Contains(body, []byte(b.Containing))
}

func (b *search) examine(t *topic.Topic, m *message.Stored) {
	if !b.matches(t, m) {
		return
	}
	d := b.describe(t, m, previewBytes)
	b.Page.Messages, b.topics = append(b.Page.Messages, d), append(b.topics, t)
	b.read, b.taken = b.read+d.Size, b.taken+len(m.Properties)+previewBytes
}

// queued takes an even part of the page from each queue that has anything.
func (b *search) queued(t *topic.Topic) (err error) {
	cursor, ends, waiting := make([]int64, t.Queues()), make([]int64, t.Queues()), 0
	copy(cursor, b.Cursor)
	for queue := range cursor {
		var first int64
		first, ends[queue] = b.Store.Bounds(t.Queue(queue))
		if !b.Until.IsZero() {
			if ends[queue], err = b.Store.SearchTime(t.Queue(queue), b.Until.UnixMilli()+1); err != nil {
				return err
			}
		}
		if b.Cursor == nil && !b.Since.IsZero() {
			if first, err = b.Store.SearchTime(t.Queue(queue), b.Since.UnixMilli()); err != nil {
				return err
			}
		}
		if cursor[queue] = min(max(cursor[queue], first), ends[queue]); cursor[queue] < ends[queue] {
			waiting++
		}
	}
	quota := (b.Limit + waiting - 1) / max(waiting, 1)
	for queue := 0; b.Cursor == nil && b.Start != Oldest && queue < len(cursor); queue++ {
		if b.Start == End {
			cursor[queue] = ends[queue]
		} else if b.Criteria == (Criteria{Since: b.Since, Until: b.Until}) { // all of them match
			cursor[queue] = max(cursor[queue], ends[queue]-int64(quota))
		} else if cursor[queue], err = b.startOfLast(t, queue, cursor[queue], ends[queue], quota, waiting); err != nil {
			return err
		}
	}
	b.Limit = max(b.Limit, min(quota*waiting, MaxRows))
	for queue := range cursor {
		if before := len(b.Page.Messages); cursor[queue] < ends[queue] && !b.full() {
			cursor[queue], err = b.Store.Read(store.Range{Queue: t.Queue(queue), From: cursor[queue], Until: ends[queue]}, func(m *message.Stored) bool {
				b.examine(t, m)
				return !b.full() && len(b.Page.Messages)-before < quota
			})
		}
		if err != nil {
			return err
		}
		b.Page.More = b.Page.More || cursor[queue] < ends[queue]
	}
	b.Page.Cursor = cursor
	return nil
}

// startOfLast returns where a queue's last so many matches begin, of those that it finds with its
// share of what a page may examine.
func (b *search) startOfLast(t *topic.Topic, queue int, first, end int64, wanted, shares int) (start int64, err error) {
	back := search{Service: b.Service, Query: b.Query, tags: b.tags, sql: b.sql}
	spent := func() bool { return back.examined >= maxExamined/shares || back.read >= maxExaminedBytes/shares }
	start = end
	for end > first && wanted > 0 && !spent() && err == nil {
		var found []int64
		from := max(end-maxStepBack, first)
		_, err = b.Store.Read(store.Range{Queue: t.Queue(queue), From: from, Until: end}, func(m *message.Stored) bool {
			if back.matches(t, m) {
				found = append(found, m.QueueOffset)
			}
			return true
		})
		if found = found[max(len(found)-wanted, 0):]; len(found) > 0 {
			start = found[0]
		}
		end, wanted = from, wanted-len(found)
	}
	return start, err
}

// held goes through timers by their due time, or transactions by their age.
func (b *search) held(only *topic.Topic) error {
	type row struct{ due, logOffset int64 }
	var (
		from    row
		rows    []row
		skipped int
	)
	if len(b.Cursor) == 2 {
		from = row{b.Cursor[0], b.Cursor[1]}
	}
	visit := func(due, logOffset int64, id message.TopicID, pending bool) bool {
		if b.Page.More = len(rows) == maxExamined/10 || skipped == 10*maxExamined; b.Page.More {
			return false
		} else if from = (row{due, logOffset + 1}); pending && (only == nil || only.ID == id) {
			rows = append(rows, row{due, logOffset})
		} else {
			skipped++
		}
		return true
	}
	var err error
	switch b.Source {
	case Timers:
		err = b.Timers.Each(from.due, from.logOffset, visit)
	case Transactions:
		err = b.Transactions.Each(from.logOffset, func(logOffset int64, id message.TopicID) bool { return visit(0, logOffset, id, true) })
	default:
		err = refusal.Invalid.Errorf("there is no source %.40q", b.Source)
	}
	for _, r := range rows {
		if b.full() || err != nil {
			from, b.Page.More = r, true
			break
		}
		err = b.Store.ReadAt(r.logOffset, func(m *message.Stored) {
			if t := b.Topics.ByID(m.Queue.Topic); t != nil {
				b.examine(t, m)
			}
		})
		if refusal.KindOf(err) == refusal.NotFound { // it went with its topic
			err = nil
		}
	}
	b.Page.Cursor = []int64{from.due, from.logOffset}
	return err
}
