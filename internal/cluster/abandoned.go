package cluster

import (
	"encoding/json"
	"fmt"

	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/disk"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/record"
	"github.com/apogee/apogee/internal/store"
)

// An abandoned message was on a copy and not on the one that was promoted in its place. With
// asynchronous replication its producer was told that it was stored, so it is saved for the operator.
type abandoned struct {
	Topic       string            `json:"topic"`
	Queue       int               `json:"queue"`
	QueueOffset int64             `json:"queueOffset"`
	Held        bool              `json:"held,omitempty"` // a timer or a half message
	StoreTime   int64             `json:"storeTime"`
	SysFlag     int32             `json:"sysFlag,omitempty"`
	Properties  map[string]string `json:"properties"`
	Body        []byte            `json:"body"`
}

// saveAbandoned writes the messages after an entry to a file, a line of JSON for each.
func (c *Copy) saveAbandoned(s *store.Store, fork, epoch uint64) error {
	names := map[message.TopicID]string{}
	noteTopic := func(name, row []byte) error {
		t, err := topic.Decode(string(name), row)
		if t != nil {
			names[t.ID] = t.Name
		}
		return err
	}
	if err := s.Tenure(0).Observe(store.Topics, noteTopic); err != nil {
		return err
	}
	path, count := c.path(fmt.Sprintf("abandoned-%d.jsonl", epoch)), 0
	if _, err := c.Store.FS.Stat(path); err == nil { // before a crash, and the log may be shorter now
		return nil
	}
	draft := disk.NewDraft(c.Store.FS, path)
	err := s.Tail(min(s.Replica().Status().Applied.Index, fork)+1, func(entry uint64, r record.Record) error {
		if key, value, err := r.Row(); r.Kind() == record.Put && err == nil && store.Table(key[0]) == store.Topics {
			return noteTopic(key[1:], value)
		}
		var m message.Stored
		if entry <= fork || r.Message(&m) != nil {
			return nil
		}
		a := abandoned{names[m.Queue.Topic], m.Queue.Number(), m.QueueOffset, m.Queue.IsHeld(), m.StoreTime, m.SysFlag, map[string]string{}, m.Body}
		for name, value := range m.Properties.All() {
			a.Properties[string(name)] = string(value)
		}
		line, err := json.Marshal(a)
		draft.Append(append(line, '\n'))
		count++
		return err
	})
	if err != nil || count == 0 {
		draft.Discard()
		return err
	}
	c.log.Error("this copy had messages that the promoted one lacks; send again those that matter", "messages", count, "savedIn", path)
	return draft.Commit()
}
