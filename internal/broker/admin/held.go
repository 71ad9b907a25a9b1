package admin

import (
	"encoding/binary"
	"errors"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/broker/txn"
	"github.com/apogee/apogee/internal/buffer"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/placement"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/store"
)

// load returns a copy of a message, which use may change.
func (s *Service) load(logOffset int64, use func(*topic.Topic, *message.Stored) error) error {
	var m message.Stored
	storage := buffer.Get(0)
	defer storage.Release()
	if err := s.Store.Load(logOffset, &m, storage); err != nil {
		return err
	}
	t := s.Topics.ByID(m.Queue.Topic)
	if t == nil {
		return refusal.NotFound.Errorf("the message at log offset %d was deleted with its topic", logOffset)
	}
	return use(t, &m)
}

func (s *Service) cancelTimer(logOffset int64) (struct{}, error) {
	return struct{}{}, s.load(logOffset, func(t *topic.Topic, m *message.Stored) error {
		if !m.Queue.IsHeld() || m.Due == 0 {
			return refusal.Settled.Errorf("the message at log offset %d waits for no timer", logOffset)
		}
		return s.Timers.Cancel(t, m)
	})
}

// A Settlement decides a transaction in its producer's place.
type Settlement struct {
	LogOffset int64
	Commit    bool
}

func (s *Service) settle(q Settlement) (struct{}, error) {
	return struct{}{}, s.load(q.LogOffset, func(_ *topic.Topic, m *message.Stored) error {
		if !m.Queue.IsHeld() || m.Due != 0 {
			return refusal.Settled.Errorf("the message at log offset %d waits for no transaction", q.LogOffset)
		}
		stored := make(chan error, 1)
		decision := txn.Decision{Group: m.Properties.Get(message.ProducerGroup), LogOffset: m.LogOffset, QueueOffset: m.QueueOffset, Commit: q.Commit}
		if err := s.Transactions.Decide(decision, store.WaiterFunc(func(err error) { stored <- err })); err != nil {
			return err
		}
		return <-stored
	})
}

// A dead letter that is redriven stays where it is, with a row that says so:
//
//	Redriven  topic id (4) | queue (4) | offset (8) → when (8)
func redrivenKey(q message.QueueID, offset int64) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(redrivenPrefix(q.Topic), q.Index), uint64(offset))
}

func redrivenPrefix(id message.TopicID) []byte { return binary.BigEndian.AppendUint32(nil, uint32(id)) }

// Letters are some of a group's dead letters, to be given to it again.
type Letters struct {
	Group      string
	LogOffsets []int64
	Again      bool // also those that have been redriven before
	DryRun     bool
}

// Redriven is what has become of one dead letter.
type Redriven struct {
	Ref
	ID      string `json:"id,omitempty"`
	Topic   string `json:"topic,omitempty" doc:"On which the group gets it again"`
	Outcome string `json:"outcome" enum:"redriven,would-redrive,already-redriven,failed"`
	Error   string `json:"error,omitempty"`
}

// redrive posts each letter on the topic that it came from, for this group alone. That suits every
// kind of consumer, which a retry topic does not.
func (s *Service) redrive(q Letters) (results []Redriven, err error) {
	if len(q.LogOffsets) > MaxRows {
		return nil, refusal.Invalid.Errorf("one call redrives at most %d dead letters", MaxRows)
	}
	for _, logOffset := range q.LogOffsets {
		r := Redriven{Ref: Ref{s.BrokerName, logOffset}}
		if err := s.load(logOffset, func(t *topic.Topic, m *message.Stored) error { return s.redriveOne(q, t, m, &r) }); err != nil {
			r.Outcome, r.Error = "failed", err.Error()
		}
		results = append(results, r)
	}
	if letters := s.Topics.Find(message.DeadLetterPrefix + q.Group); letters != nil && !q.DryRun {
		err = s.forgetExpired(letters)
	}
	return results, errors.Join(err, s.Store.Sync())
}

// consumeStart comes with what an ordered Java consumer gives up on. That client takes a message
// on which it is old for one whose handler has hung.
const consumeStart = "CONSUME_START_TIME"

// originOf returns the topic that a message of one of a group's own topics came from. An ordered
// Java consumer leaves out the namespace, which is the group's.
func (s *Service) originOf(own *topic.Topic, m *message.Stored) string {
	name := string(m.Properties.Get(message.RetryTopic))
	group := strings.TrimPrefix(strings.TrimPrefix(own.Name, message.RetryPrefix), message.DeadLetterPrefix)
	if namespace, _, found := strings.Cut(group, "%"); found && s.Topics.Find(namespace+"%"+name) != nil {
		return namespace + "%" + name
	}
	return name
}

func (s *Service) redriveOne(q Letters, letters *topic.Topic, m *message.Stored, r *Redriven) error {
	r.ID, r.Topic = string(m.Properties.Get(message.UniqueID)), s.originOf(letters, m)
	t := s.Topics.Find(r.Topic)
	switch {
	case letters.Name != message.DeadLetterPrefix+q.Group || m.Queue.IsHeld():
		return refusal.Invalid.Errorf("it is not a dead letter of %s", q.Group)
	case r.Topic == "":
		return refusal.Invalid.Errorf("it does not say which topic it came from; send it again yourself")
	case t == nil || t.ID == 0 || t.ReadQueues == 0:
		return refusal.NoTopic.Errorf("its topic %.127q has no queue on %s, which keeps the letter; send it again yourself", r.Topic, s.BrokerName)
	}
	tx, err := s.Store.BeginWhenRoom()
	if err != nil {
		return err
	}
	defer tx.Commit(store.Committed, nil)
	key := redrivenKey(m.Queue, m.QueueOffset)
	if r.Outcome = "redriven"; tx.Get(store.Redriven, key) != nil && !q.Again {
		r.Outcome = "already-redriven"
	} else if q.DryRun {
		r.Outcome = "would-redrive"
	} else if tx.Dropped(t.ID) || tx.Dropped(letters.ID) {
		return topic.Missing(t.Name)
	} else {
		// A message group's letters stay together. Others keep to their own order only by chance.
		queues := max(min(t.ReadQueues, t.WriteQueues), 1)
		queue := int(xxhash.Sum64String(r.ID) % uint64(queues))
		if key := m.Properties.Get(message.MessageGroup); key != nil {
			queue = placement.OfKey(string(key), queues)
		}
		m.Queue, m.Audience, m.Hops, m.ReconsumeTimes, m.Due = t.Queue(queue), []byte(q.Group), 0, 0, 0
		m.Properties = m.Properties.Without(message.Reconsumed).Without(message.MaxReconsume).Without(consumeStart)
		s.Timers.Release(tx, t, m)
		tx.Put(store.Redriven, key, binary.LittleEndian.AppendUint64(nil, uint64(tx.Now())))
	}
	return nil
}

// forgetExpired deletes the rows of dead letters that retention has taken.
func (s *Service) forgetExpired(letters *topic.Topic) (err error) {
	for queue := 0; queue < letters.Queues() && err == nil; queue++ {
		first, _ := s.Store.Bounds(letters.Queue(queue))
		from, until, some := redrivenKey(letters.Queue(queue), 0), redrivenKey(letters.Queue(queue), first), false
		err = s.Store.Scan(store.Redriven, from[:8], nil, func(key, _ []byte) bool {
			some = string(key) < string(until)
			return false
		})
		if some && err == nil {
			err = s.Store.Update(func(tx *store.Tx) error {
				tx.DeleteRange(store.Redriven, from, until)
				return nil
			})
		}
	}
	return err
}
