// Package send takes messages from producers: it checks them, finds or creates their topic, and
// hands them to the log, the timers or the transactions.
package send

import (
	"bytes"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apogee/apogee/internal/broker/member"
	"github.com/apogee/apogee/internal/broker/meter"
	"github.com/apogee/apogee/internal/broker/pop"
	"github.com/apogee/apogee/internal/broker/query"
	"github.com/apogee/apogee/internal/broker/repeat"
	"github.com/apogee/apogee/internal/broker/retry"
	"github.com/apogee/apogee/internal/broker/timer"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/broker/txn"
	"github.com/apogee/apogee/internal/clock"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/pace"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/store"
)

// MaxBatchMessages bounds a batch, above what the Java client can fit into one.
const MaxBatchMessages = 1 << 16

// SharedGroup is the producer group of the HTTP port. Its connection carries many callers' sends, so a
// topic's quota refuses those that are too many, and does not pause it.
const SharedGroup = "apogee-http"

// A Request is one message, or a batch for one queue.
type Request struct {
	Sender member.Client
	// Origin is the sender's recent sends, or nil if it will not hear the answer and so cannot retry.
	Origin *repeat.Origin
	// FreshIDs says that the sender makes a new id for each send, so any repeat is a retry.
	FreshIDs bool

	Topic    []byte
	Queue    int // negative: any
	Messages []message.Message
	// A missing topic is created from Template, with TemplateQueues queues.
	Template       []byte
	TemplateQueues int
	// MaxReconsume is the consumer's limit, in a send to a retry topic; negative for its group's.
	MaxReconsume int
	// IsReply says that the message answers a request, rather than makes one.
	IsReply bool
	// User is the sender, or "" on an open broker.
	User string

	// Pause is set to how long the sender must wait before it sends more, for the topic's quota.
	Pause time.Duration
}

// A Receipt says where a request's messages went. They have consecutive offsets.
type Receipt struct {
	Topic    *topic.Topic
	First    message.Position
	UniqueID []byte // of the first message; its array is reused
	Due      int64  // if the message can be recalled
}

// A Service takes sends. Set every exported field.
type Service struct {
	Store        *store.Store
	Topics       *topic.Registry
	Members      *member.Registry
	Timers       *timer.Service
	Transactions *txn.Service
	Retries      *retry.Service
	Repeats      *repeat.Tracker
	Queries      *query.Service
	IDs          *message.UniqueIDs
	Clock        clock.Clock
	Meter        *meter.Meter
	Stage        store.Stage // that a send must reach before it is answered

	nextQueue atomic.Uint32
	quotas    sync.Map // message.TopicID → *pace.Meter, of the topics that have one
}

// Send stores all of the request's messages or none, and may change the request. It blocks only
// while the store is full, a topic is being created or a repeat is being judged, so sends made in
// order are stored in order. It fills the receipt and later tells the waiter, unless it returns
// an error.
func (s *Service) Send(r *Request, receipt *Receipt, waiter store.Waiter) error {
	var p plan
	if err := s.plan(r, &p); err != nil {
		return err
	}
	t, err := s.destination(r, &p)
	if err != nil {
		return err
	}
	if rate := t.SendRate(); rate > 0 {
		if r.Pause, err = s.quota(t.ID).Send(len(r.Messages), rate, "topic", t.Name); err != nil {
			return err
		}
	}
	first := &r.Messages[0]
	receipt.Topic, receipt.UniqueID, receipt.Due = t, append(receipt.UniqueID[:0], p.uniqueID...), 0
	tx, err := s.Store.BeginSend()
	if err != nil {
		return err
	}
	var fingerprint repeat.Fingerprint
	if p.retriable {
		fingerprint = repeat.FingerprintOf(t.ID, p.uniqueID)
		if suspect := s.Repeats.Suspect(tx, r.Origin, fingerprint, first.BornTime); suspect != 0 {
			now := tx.Now()
			tx.Commit(store.Committed, nil)
			if s.repeats(r, &p, suspect, receipt) {
				if r.Origin != nil {
					r.Origin.Sent(fingerprint, suspect, now)
				}
				waiter.Done(nil)
				return nil
			}
			if tx, err = s.Store.BeginSend(); err != nil {
				return err
			}
		}
	}
	if tx.Dropped(t.ID) {
		tx.Commit(store.Committed, nil)
		return topic.Missing(t.Name)
	}
	if p.half {
		receipt.First = s.Transactions.Prepare(tx, t, r.Queue, first, p.transaction)
	} else {
		receipt.First, receipt.Due = s.Timers.Deliver(tx, t, r.Queue, first), first.Due
		for i := 1; i < len(r.Messages); i++ {
			tx.Append(receipt.First.Queue, &r.Messages[i])
		}
	}
	if p.liteTopic != "" && t.Type().Takes(topic.Lite) {
		pop.ListLite(tx, p.liteTopic, receipt.First)
	}
	if p.retriable && r.Origin == nil {
		s.Repeats.Remember(tx, fingerprint, receipt.First.LogOffset)
	} else if p.retriable {
		if r.Origin.Sent(fingerprint, receipt.First.LogOffset, tx.Now()); p.stage == store.Committed {
			s.Repeats.Waiting(r.Origin, fingerprint, receipt.First.LogOffset, first.BornTime)
		}
	}
	s.Meter.Add(meter.Key{Kind: meter.In, Topic: t.ID}, len(r.Messages), p.bodyBytes)
	tx.Commit(p.stage, waiter)
	return nil
}

func (s *Service) quota(id message.TopicID) *pace.Meter {
	known, ok := s.quotas.Load(id)
	if !ok {
		known, _ = s.quotas.LoadOrStore(id, new(pace.Meter))
	}
	m, _ := known.(*pace.Meter)
	return m
}

// destination returns the request's topic, and settles its queue.
func (s *Service) destination(r *Request, p *plan) (t *topic.Topic, err error) {
	if t = s.Topics.Find(string(r.Topic)); t == nil || t.ID == 0 {
		if t, err = s.Topics.CreateFrom(string(r.Topic), string(r.Template), r.TemplateQueues); err != nil {
			return nil, err
		}
	}
	if p.priority != nil && t.Type().Takes(topic.Priority) {
		level, err := strconv.ParseUint(string(p.priority), 10, 31)
		if err != nil {
			return nil, refusal.IllegalMessage.Errorf("the priority is %.40q; it must be a whole number from 0", p.priority)
		} else if r.Queue = min(int(level), max(t.WriteQueues-1, 0)); !t.HasPriorities() {
			return t, s.Topics.Prioritise(t.Name)
		}
	} else if r.Queue < 0 && t.HasPriorities() {
		r.Queue = 0
	}
	// A consumer may have borrowed the template's route for its retry topic.
	if r.Queue < 0 || r.Queue >= t.Queues() && topic.IsRetry(t.Name) {
		r.Queue = int(s.nextQueue.Add(1) % uint32(max(t.WriteQueues, 1)))
	}
	if r.Queue >= t.Queues() {
		r.Queue = t.Fold(r.Queue, s.Clock.Now().UnixMilli())
	}
	return t, t.CheckQueue(r.Queue)
}

// repeats reports whether a request says what the messages from a log offset on do, and they have
// been delivered or will be. If so it fills the receipt from them. In any doubt, it is better to
// store a message twice than not at all.
func (s *Service) repeats(r *Request, p *plan, logOffset int64, receipt *Receipt) bool {
	if s.Store.Sync() != nil { // the first may be in flight
		return false
	}
	var first message.Stored
	for i := range r.Messages {
		m, same := &r.Messages[i], false
		err := s.Store.ReadAt(logOffset+int64(i), func(stored *message.Stored) {
			if i == 0 {
				first.Position, first.Due, first.StoreTime = stored.Position, stored.Due, stored.StoreTime
			}
			same = stored.Queue == first.Queue && stored.Queue.Topic == receipt.Topic.ID && sameContent(&stored.Message, m)
		})
		if err != nil || !same {
			return false
		}
	}
	if first.Queue.IsHeld() && !s.stillStands(&first, p) {
		return false
	}
	receipt.First, receipt.Due = first.Position, first.Due
	return true
}

func sameContent(a, b *message.Message) bool {
	return a.Flag == b.Flag && bytes.Equal(a.Body, b.Body) && a.Properties.Same(b.Properties, message.TimerDue)
}

// stillStands reports whether a held message has been neither recalled nor rolled back.
func (s *Service) stillStands(held *message.Stored, p *plan) bool {
	pending, err := s.Queries.Pending(held)
	if pending && p.half {
		pending, err = s.Transactions.Restart(held.LogOffset, p.transaction)
	}
	return err == nil && (pending || s.Queries.Delivered(held, p.uniqueID))
}

// Any client can claim any id. So the address in a user's request is given this and the user's name,
// which the responder copies into its reply.
const replyFor = " for "

// SplitReplyTo returns the client and the user to whom a reply is addressed.
func SplitReplyTo(p message.Properties) (id, user string) {
	address := string(p.Get(message.ReplyTo))
	if at := strings.LastIndex(address, replyFor); at >= 0 {
		return address[:at], address[at+len(replyFor):]
	}
	return address, ""
}

// Reply gives a reply to the client that its properties name. Storing it is a send like any other.
func (s *Service) Reply(topicName string, m *message.Message) error {
	if err := checkSize(m); err != nil {
		return err
	}
	id, _ := SplitReplyTo(m.Properties)
	now, reached := s.Clock.Now().UnixMilli(), false
	reply := message.Stored{Message: *m, StoreTime: now}
	reply.Properties = m.Properties.With(message.ReplyTime, strconv.FormatInt(now, 10))
	for _, requester := range s.Members.WithID(id) { // those that did not ask ignore it
		reached = requester.Reply(topicName, &reply) || reached
	}
	if !reached {
		return refusal.NotOnline.Errorf("the reply cannot reach client %.200q, which is not connected to this broker or not reading", id)
	}
	return nil
}
