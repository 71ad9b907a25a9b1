// Package send takes messages from producers: it checks them, finds or creates their topic, and
// appends them to the log.
package send

import (
	"bytes"
	"sync/atomic"

	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/clock"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/store"
)

// MaxBatchMessages bounds a batch, above what the Java client can fit into one.
const MaxBatchMessages = 1 << 16

// producerSysFlags are the bits that a producer sets and consumers need: compression, its
// algorithm, and multiple tags. The rest are the broker's to set.
const producerSysFlags = 0x703

// A Request is one message, or a batch for one queue.
type Request struct {
	Topic    []byte
	Queue    int // negative: any
	Messages []message.Message
	// A missing topic is created from Template, with TemplateQueues queues.
	Template       []byte
	TemplateQueues int
}

// A Receipt says where a request's messages went. They have consecutive offsets.
type Receipt struct {
	First    message.Position
	UniqueID []byte // of the first message; its array is reused
}

// A Service takes sends.
type Service struct {
	store     *store.Store
	topics    *topic.Registry
	clock     clock.Clock
	stage     store.Stage
	ids       *message.UniqueIDs
	nextQueue atomic.Uint32
}

// New returns a service that answers a send when it has reached the given stage.
func New(s *store.Store, topics *topic.Registry, c clock.Clock, stage store.Stage) *Service {
	return &Service{store: s, topics: topics, clock: c, stage: stage, ids: message.NewUniqueIDs()}
}

// Send stores all of the request's messages or none, and may change them. It blocks only while
// the store is full or a topic is being created, so sends made in order are stored in order.
// It fills the receipt and later tells the waiter, unless it returns an error.
func (s *Service) Send(r *Request, receipt *Receipt, waiter store.Waiter) error {
	if n := len(r.Messages); n == 0 || n > MaxBatchMessages {
		return refusal.IllegalMessage.Errorf("a batch must have 1 to %d messages", MaxBatchMessages)
	}
	stage, early := s.stage, true
	for i := range r.Messages {
		facts, err := s.admit(&r.Messages[i])
		if err != nil {
			return err
		}
		if early = early && facts.noWait; i == 0 {
			receipt.UniqueID = append(receipt.UniqueID[:0], facts.uniqueID...)
		}
	}
	if early {
		stage = store.Written
	}
	t, queue, err := s.destination(r)
	if err != nil {
		return err
	}
	tx, err := s.store.BeginWhenRoom()
	if err != nil {
		return err
	}
	if tx.Dropped(t.ID) {
		tx.Commit(stage, nil)
		return topic.Missing(t.Name)
	}
	receipt.First = tx.Append(queue, &r.Messages[0])
	for i := 1; i < len(r.Messages); i++ {
		tx.Append(queue, &r.Messages[i])
	}
	tx.Commit(stage, waiter)
	return nil
}

func (s *Service) destination(r *Request) (t *topic.Topic, queue message.QueueID, err error) {
	if t = s.topics.Find(string(r.Topic)); t == nil || t.ID == 0 {
		if t, err = s.topics.CreateFrom(string(r.Topic), string(r.Template), r.TemplateQueues); err != nil {
			return nil, queue, err
		}
	}
	index := r.Queue
	if index < 0 {
		index = int(s.nextQueue.Add(1) % uint32(max(t.WriteQueues, 1)))
	}
	return t, t.Queue(index), t.CheckQueue(index)
}

// facts are what a message's properties ask of the broker.
type facts struct {
	uniqueID []byte
	noWait   bool
}

// admit checks a message, and makes it fit to store.
func (s *Service) admit(m *message.Message) (f facts, err error) {
	if len(m.Body) > message.MaxBodyBytes {
		return f, refusal.IllegalMessage.Errorf("the body is %d bytes and the limit is %d; compress or split it", len(m.Body), message.MaxBodyBytes)
	}
	hasReceipt := false
	for name, value := range m.Properties.All() {
		switch string(name) {
		case message.UniqueID:
			f.uniqueID = value
		case message.Wait:
			f.noWait = len(value) == len("false") && bytes.EqualFold(value, []byte("false"))
		case message.Receipt:
			hasReceipt = true
		case message.DelayLevel, message.DelaySeconds, message.DelayMillis, message.DeliverAt, message.Transactional:
			if string(value) != "0" && string(value) != "false" {
				return f, refusal.Unsupported.Errorf("Apogee does not support delayed or transactional messages (property %s)", name)
			}
		}
	}
	if hasReceipt { // left over from an earlier delivery
		m.Properties = m.Properties.Without(message.Receipt)
	}
	if f.uniqueID == nil {
		f.uniqueID = s.ids.Append(nil, s.clock.Now())
		m.Properties = m.Properties.With(message.UniqueID, string(f.uniqueID))
	}
	if len(m.Properties) > message.MaxPropertiesBytes {
		return f, refusal.IllegalMessage.Errorf("the properties take %d bytes and the limit is %d; move data into the body", len(m.Properties), message.MaxPropertiesBytes)
	}
	m.SysFlag &= producerSysFlags
	return f, nil
}
