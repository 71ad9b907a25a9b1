package topic

import (
	"encoding/json"
	"math"
	"strconv"
	"time"

	"github.com/apogee/apogee/internal/store"
)

const (
	typeAttribute     = "message.type"
	liteIdleAttribute = "lite.topic.expiration" // minutes
)

// A Type is the kind of message that a topic takes from RocketMQ 5's SDKs.
type Type string

// The types. Mixed is the first four.
const (
	Normal      Type = "NORMAL"
	FIFO        Type = "FIFO"
	Delay       Type = "DELAY"
	Transaction Type = "TRANSACTION"
	Priority    Type = "PRIORITY"
	Lite        Type = "LITE"
	Mixed       Type = "MIXED"
	AnyType     Type = ""
)

// Type returns the one that an operator has given the topic.
func (c *Config) Type() Type {
	if t := c.Attributes[typeAttribute]; t != "UNSPECIFIED" {
		return Type(t)
	}
	return AnyType
}

// Takes reports whether a topic of this type takes messages of a kind.
func (t Type) Takes(kind Type) bool {
	return t == kind || t == AnyType || t == Mixed && kind != Priority && kind != Lite
}

// HasPriorities reports whether the topic's queues are levels of priority, the highest last.
func (t *Topic) HasPriorities() bool {
	return t.Type() == Priority || t.Prioritised && t.Type() == AnyType
}

// Prioritise notes that a topic with no type has been sent a message with a priority.
func (r *Registry) Prioritise(name string) error {
	return r.note(name, func(t *Topic) { t.Prioritised = true })
}

// NoteKeyedOn sets a topic's KeyedOn.
func (r *Registry) NoteKeyedOn(name string, groups []string) error {
	return r.note(name, func(t *Topic) { t.KeyedOn = groups })
}

func (r *Registry) note(name string, change func(*Topic)) error {
	return r.store.Update(func(tx *store.Tx) error {
		t, err := Decode(name, tx.Get(store.Topics, []byte(name)))
		if t == nil || err != nil {
			return err
		}
		change(t)
		row, err := json.Marshal(t)
		if err == nil {
			tx.Set(store.Topics, []byte(name), row)
		}
		return err
	})
}

// LiteIdleTime returns how long after its last message a lite topic expires.
func (c *Config) LiteIdleTime() time.Duration {
	if minutes, err := strconv.ParseInt(c.Attributes[liteIdleAttribute], 10, 24); err == nil && minutes > 0 {
		return time.Duration(minutes) * time.Minute
	}
	return math.MaxInt64
}
