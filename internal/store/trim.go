package store

import (
	"encoding/binary"
	"errors"

	"github.com/apogee/apogee/internal/index"
	"github.com/apogee/apogee/internal/message"
)

// The table firsts has the start of each queue that has been trimmed:
//
//	topic id (4) | queue (4), big-endian → first offset (8)
//
// A key that goes on with endSuffix has instead the least end of a queue whose last messages a
// repair could not save.
const endSuffix = 'e'

func queueKey(q message.QueueID) []byte {
	return binary.BigEndian.AppendUint32(topicPrefix(q.Topic), q.Index)
}

func topicPrefix(id message.TopicID) []byte { return binary.BigEndian.AppendUint32(nil, uint32(id)) }

func (s *Store) observeFirst(key, value []byte) error {
	if value == nil { // with its topic
		return nil
	}
	isEnd := len(key) == 9 && key[8] == endSuffix
	if len(key) != 8 && !isEnd || len(value) != 8 {
		return errors.New("the row is malformed")
	}
	q := message.QueueID{Topic: message.TopicID(binary.BigEndian.Uint32(key)), Index: binary.BigEndian.Uint32(key[4:])}
	if offset := int64(binary.LittleEndian.Uint64(value)); isEnd {
		s.index.RaiseEnd(q, offset)
	} else {
		s.index.SetFirst(q, offset)
	}
	return nil
}

// Trim drops a queue's messages below an offset, which must be above its first and committed.
// Their space is freed by a later [Store.Reclaim].
func (tx *Tx) Trim(q message.QueueID, first int64) {
	if !tx.Dropped(q.Topic) {
		tx.Put(firsts, queueKey(q), binary.LittleEndian.AppendUint64(nil, uint64(first)))
	}
}

// ForgetQueues removes what the store still has of a deleted topic's queues.
func (s *Store) ForgetQueues(id message.TopicID) error {
	if err := s.Purge(firsts, topicPrefix(id)); err != nil {
		return err
	}
	if !s.index.HasTopic(id) {
		return nil
	}
	return s.Update(func(tx *Tx) error { // a rebuild has brought them back
		tx.DropQueues(id)
		return nil
	})
}

// The rest is for the one goroutine that calls Reclaim. What it is told holds until that call.

// A Horizon is a point in the log.
type Horizon = index.Horizon

// Topics returns, for each topic that has had a message, how many queue numbers it has used.
func (s *Store) Topics() map[message.TopicID]int { return s.index.Topics() }

// Files returns how many files the log has. Horizon{Ordinal: n} is the start of one.
func (s *Store) Files() int { return s.index.Ordinals() }

// HorizonAt returns a point before which every message was stored before a time.
func (s *Store) HorizonAt(time int64) (Horizon, error) { return s.index.HorizonAt(time) }

// OffsetAt returns an offset below which all of a queue's messages lie before a horizon.
func (s *Store) OffsetAt(q message.QueueID, h Horizon) (int64, error) { return s.index.OffsetAt(q, h) }

// OffsetsWithin returns an offset in each of a topic's queues from which on their messages take
// about so many bytes together, or all that there are if those take fewer.
func (s *Store) OffsetsWithin(id message.TopicID, queues int, bytes int64) ([]int64, error) {
	offsets, shares := make([]int64, queues), make([]index.Share, queues)
	for ordinal := s.Files() - 1; ordinal >= 0; ordinal-- {
		var inFile int64
		for i := range shares {
			q := message.QueueID{Topic: id, Index: uint32(i)}
			share, err := s.index.ShareAt(q, ordinal)
			if err != nil {
				return nil, err
			}
			first, _ := s.Bounds(q)
			shares[i] = share.From(first)
			inFile += shares[i].Bytes
		}
		if inFile <= bytes {
			bytes -= inFile
			continue
		}
		for i, share := range shares {
			offset, err := s.index.OffsetAt(message.QueueID{Topic: id, Index: uint32(i)}, Horizon{Ordinal: ordinal})
			if err != nil {
				return nil, err
			}
			offsets[i] = max(offset, share.First+(share.End-share.First)*(inFile-bytes)/inFile)
		}
		break
	}
	return offsets, nil
}
