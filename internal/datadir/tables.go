package datadir

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/apogee/apogee/internal/broker/offset"
	"github.com/apogee/apogee/internal/broker/timer"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/broker/txn"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/state"
	"github.com/apogee/apogee/internal/store"
)

// topicIDLeap is how many ids a repair leaves unused when it cannot know which were given.
const topicIDLeap = 1 << 20

// tables makes the salvaged rows agree with the salvaged messages.
type tables struct {
	*repair
	rows   *state.DB
	topics map[message.TopicID]string
}

func (t *tables) scan(table store.Table, visit func(key, value []byte)) error {
	return t.rows.Scan(table.Key(nil), table.Key(nil), func(key, value []byte) bool {
		visit(key[1:], value)
		return true
	})
}

// heldRow returns the row that was logged with a held message.
func heldRow(m *message.Stored) (key, value []byte) {
	if m.Due != 0 {
		key, value = timer.Row(m.Due, m.Position)
		return store.Timers.Key(key), value
	}
	key, value = txn.Row(m.Position, m.Properties.Get(message.ProducerGroup), m.StoreTime)
	return store.Halves.Key(key), value
}

// mendTopics makes up for lost changes to topics: none of their ids is given again, and every
// message that was not deleted is in a queue that can be read.
func (t *tables) mendTopics() (failure error) {
	var lastID message.TopicID
	queues, names := map[message.TopicID]int{}, map[string]bool{}
	for q := range t.queues {
		queues[q.Topic], lastID = max(queues[q.Topic], q.Number()+1), max(lastID, q.Topic)
	}
	put := func(found *topic.Topic) {
		row, err := json.Marshal(found)
		t.rows.Stage(store.Topics.Key([]byte(found.Name)), row)
		failure = cmp.Or(failure, err)
	}
	t.topics = map[message.TopicID]string{}
	err := t.scan(store.Topics, func(name, row []byte) {
		found, err := topic.Decode(string(name), row)
		failure = cmp.Or(failure, err)
		if lastID, names[found.Name] = max(lastID, found.ID), true; t.dropped[found.ID] {
			t.rows.Stage(store.Topics.Key(name), nil)
			return
		}
		if t.topics[found.ID] = found.Name; t.LostRows && found.Queues() < queues[found.ID] {
			found.ReadQueues = queues[found.ID]
			put(found)
		}
	})
	if err != nil || !t.LostRows { // then a topic without a row was deleted
		return cmp.Or(err, failure)
	}
	for _, id := range slices.Sorted(maps.Keys(queues)) {
		if t.topics[id] != "" || t.dropped[id] {
			continue
		}
		adopted := &topic.Topic{Name: fmt.Sprintf("recovered-%d", id), ID: id, Config: topic.Plain(queues[id])}
		for names[adopted.Name] {
			adopted.Name += "_"
		}
		// Its own retention is lost, and so may be the groups that held its messages.
		adopted.Attributes = map[string]string{"reserve.time": "36500d"}
		put(adopted)
		t.topics[id], t.Adopted = adopted.Name, append(t.Adopted, adopted.Name)
	}
	err = t.scan(store.TopicIDs, func(_, row []byte) { lastID = max(lastID, topic.DecodeLastID(row)) })
	t.rows.Stage(store.TopicIDs.Key(nil), topic.EncodeLastID(message.TopicID(min(uint64(lastID)+topicIDLeap, math.MaxUint32))))
	return cmp.Or(err, failure)
}

// mendQueues keeps each queue's end where the index or a group shows it to have been, and lists
// the messages that queues lack.
func (t *tables) mendQueues() error {
	ends := maps.Clone(t.indexEnds)
	reached := func(key, value []byte) {
		if q, next, ok := offset.DecodeRow(key, value); ok {
			ends[q] = max(ends[q], next)
		}
	}
	if err := cmp.Or(t.scan(store.Offsets, reached), t.scan(store.Lanes, reached)); err != nil {
		return err
	}
	for q, end := range ends {
		if end <= t.queues[q].end || t.topics[q.Topic] == "" || q.IsHeld() {
			continue
		}
		if _, stored, err := store.StoredBounds(t.rows, q); err != nil {
			return err
		} else if end > stored {
			store.StageEnd(t.rows, q, end)
			t.noteHole(q, end)
		}
	}
	for _, h := range t.holes {
		first, _, err := store.StoredBounds(t.rows, h.queue)
		if err != nil {
			return err
		} else if name := t.topics[h.queue.Topic]; name != "" && h.end > first {
			t.LostMessages = append(t.LostMessages, Loss{Topic: name, Kind: "queued", Queue: h.queue.Number(), Offsets: &Span{max(h.first, first), h.end - 1}})
		}
	}
	slices.SortStableFunc(t.LostMessages, func(a, b Loss) int { return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Queue, b.Queue)) })
	return nil
}

// listHeld lists the pending timers and undecided transactions whose messages are lost.
// The broker deletes their rows when it comes to them.
func (t *tables) listHeld() error {
	list := func(kind string, id message.TopicID, logOffset int64) {
		after, _ := slices.BinarySearchFunc(t.LostRecords, logOffset+1, func(s Span, offset int64) int { return cmp.Compare(s.First, offset) })
		if name := t.topics[id]; name != "" && after > 0 && (t.LostRecords[after-1].Last < 0 || logOffset <= t.LostRecords[after-1].Last) {
			t.LostMessages = append(t.LostMessages, Loss{Topic: name, Kind: kind, LogOffset: logOffset})
		}
	}
	return cmp.Or(
		t.scan(store.Timers, func(key, value []byte) {
			if _, logOffset, id, pending := timer.DecodeRow(key, value); pending {
				list("timer", id, logOffset)
			}
		}),
		t.scan(store.Halves, func(key, value []byte) {
			logOffset, id := txn.DecodeRow(key, value)
			list("transaction", id, logOffset)
		}),
	)
}
