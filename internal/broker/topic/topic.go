// Package topic keeps the broker's topics: their settings, and when they come and go.
package topic

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/refusal"
)

// Config is what an operator can set. It is stored as JSON.
type Config struct {
	ReadQueues  int               `json:"readQueues"`
	WriteQueues int               `json:"writeQueues"`
	Perm        message.Perm      `json:"perm"`
	Order       bool              `json:"order,omitempty"`
	MultiTag    bool              `json:"multiTag,omitempty"` // kept for clients; it changes nothing
	SysFlag     int               `json:"sysFlag,omitempty"`  // likewise
	Attributes  map[string]string `json:"attributes,omitempty"`
}

// A Topic is one version of a topic's settings. It never changes.
type Topic struct {
	Name string          `json:"-"`
	ID   message.TopicID `json:"id"`
	// AutoCreated is when a client's first use created it, or 0 once an operator has set it up.
	AutoCreated int64 `json:"autoCreated,omitempty"`
	// Prioritised says that it has been sent a message with a priority.
	Prioritised bool `json:"prioritised,omitempty"`
	// KeyedOn has the broker groups over which RocketMQ 5's SDKs' keys are spread, so that a node
	// which has never seen one of them still does not move its keys. An operator's change clears it.
	KeyedOn []string `json:"keyedOn,omitempty"`
	Config
}

// Plain returns the settings of a readable and writable topic.
func Plain(queues int) Config {
	return Config{ReadQueues: queues, WriteQueues: queues, Perm: message.PermRead | message.PermWrite}
}

// Queues returns how many queues clients may name.
func (c *Config) Queues() int { return max(c.ReadQueues, c.WriteQueues) }

// Queue returns the id of one of the topic's queues.
func (t *Topic) Queue(index int) message.QueueID {
	return message.QueueID{Topic: t.ID, Index: uint32(index)}
}

// CheckQueue refuses a queue that the topic does not have.
func (t *Topic) CheckQueue(index int) error {
	if index < 0 || index >= t.Queues() {
		return refusal.Invalid.Errorf("topic %s has no queue %d: it has %d; refresh the route", t.Name, index, t.Queues())
	}
	return nil
}

// routeLife is how long a client may go on using a route: two of its polls, and a margin.
const routeLife = 65_000 // ms

// Fold returns the queue that stands for one which a producer took from a borrowed route, before
// another client's first use created the topic with fewer.
func (t *Topic) Fold(index int, now int64) int {
	if index < templateQueues && t.AutoCreated != 0 && now-t.AutoCreated < routeLife {
		return index % t.Queues()
	}
	return index
}

// IsRetry reports whether name is a group's retry topic.
func IsRetry(name string) bool { return strings.HasPrefix(name, message.RetryPrefix) }

// IsGroupsOwn reports whether name is a group's retry or dead-letter topic, which is made on first use.
func IsGroupsOwn(name string) bool {
	return IsRetry(name) || strings.HasPrefix(name, message.DeadLetterPrefix)
}

// attributeValues lists the attributes that a topic can have, with their values; nil is any.
var attributeValues = map[string][]string{
	typeAttribute:     {"UNSPECIFIED", "NORMAL", "FIFO", "DELAY", "TRANSACTION", "PRIORITY", "LITE", "MIXED"},
	"queue.type":      {"SimpleCQ", "BatchCQ"}, // clients cannot tell them apart
	"cleanup.policy":  {"DELETE"},
	timeAttribute:     nil,
	sizeAttribute:     nil,
	rateAttribute:     nil,
	liteIdleAttribute: nil,
}

func (c *Config) check() error {
	if min(c.ReadQueues, c.WriteQueues) < 0 || c.Queues() < 1 || c.Queues() > message.MaxQueues {
		return refusal.Invalid.Errorf("a topic cannot have %d read and %d write queues; use 1 to %d", c.ReadQueues, c.WriteQueues, message.MaxQueues)
	}
	if c.Perm < 0 || c.Perm >= 2*message.PermPriority {
		return refusal.Invalid.Errorf("%d is not a permission; use 2 (write), 4 (read) or 6 (both)", c.Perm)
	}
	for name, value := range c.Attributes {
		if values, known := attributeValues[name]; !known {
			return refusal.Invalid.Errorf("a topic has no attribute %q; use one of %v", name, slices.Sorted(maps.Keys(attributeValues)))
		} else if values != nil && !slices.Contains(values, value) {
			return refusal.Unsupported.Errorf("Apogee does not support %s=%s; use one of %v", name, value, values)
		} else if err := cmp.Or(checkRetention(name, value), checkRate(name, value)); err != nil {
			return refusal.Invalid.Errorf("the attribute %s: %v", name, err)
		}
	}
	return nil
}
