// Package group keeps the settings of consumer groups. A group is created on first use.
package group

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/apogee/apogee/internal/broker/attribute"
	"github.com/apogee/apogee/internal/guard"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/store"
)

const (
	// MaxGroups bounds a broker's consumer groups.
	MaxGroups = 100_000

	maxRetryPolicyBytes = 4 << 10
)

// Config is a group's settings, under RocketMQ's names for them. It is stored as JSON.
type Config struct {
	Name          string            `json:"groupName"`
	Consume       bool              `json:"consumeEnable"`
	Broadcast     bool              `json:"consumeBroadcastEnable"`
	Orderly       bool              `json:"consumeMessageOrderly"`
	RetryQueues   int               `json:"retryQueueNums"`
	RetryMaxTimes int               `json:"retryMaxTimes"`
	Notify        bool              `json:"notifyConsumerIdsChangedEnable"` // tell members of joins and leaves
	SlowBrokerID  int64             `json:"whichBrokerWhenConsumeSlowly"`   // the slave for members that lag
	RetryPolicy   json.RawMessage   `json:"groupRetryPolicy,omitempty"`     // see Backoff
	Attributes    map[string]string `json:"attributes"`

	// These are kept for admin tools, and change nothing.
	FromMin        bool  `json:"consumeFromMinEnable"`
	BrokerID       int64 `json:"brokerId"`
	SysFlag        int   `json:"groupSysFlag"`
	TimeoutMinutes int   `json:"consumeTimeoutMinute"`
}

// Default returns the settings of a group that nobody has configured.
func Default(name string) Config {
	return Config{
		Name: name, Consume: true, Broadcast: true, RetryQueues: 1, RetryMaxTimes: 16, Notify: true,
		Attributes: map[string]string{}, FromMin: true, SlowBrokerID: 1, TimeoutMinutes: 15,
	}
}

// UnmarshalJSON gives whatever the text leaves out its default.
func (c *Config) UnmarshalJSON(text []byte) error {
	type plain Config
	*c = Default("")
	return json.Unmarshal(text, (*plain)(c))
}

var unconfigured = Default("")

// IsTool reports whether a group belongs to an admin tool, whose reading must change nothing.
func IsTool(name string) bool { return name == "TOOLS_CONSUMER" || name == "__MONITOR_CONSUMER" }

// A Registry is the broker's groups. It owns the table Groups: name → Config.
type Registry struct {
	store *store.Store

	mu     guard.RWMutex
	byName map[string]*Config
}

// Open loads the groups of a store that has not started.
func Open(s *store.Store) (*Registry, error) {
	r := &Registry{store: s, byName: map[string]*Config{}}
	return r, s.Observe(store.Groups, r.observe)
}

func (r *Registry) observe(key, value []byte) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if value == nil {
		delete(r.byName, string(key))
		return nil
	}
	c := new(Config)
	r.byName[string(key)] = c
	return json.Unmarshal(value, c)
}

// Find returns a group's settings, which must not be changed, or nil.
func (r *Registry) Find(name string) *Config {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.byName[name]
}

// Settings is Find with the defaults, nameless, for a group that does not exist yet.
func (r *Registry) Settings(name string) *Config {
	if c := r.Find(name); c != nil {
		return c
	}
	return &unconfigured
}

// All returns every group, in no order.
func (r *Registry) All() []*Config {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return slices.Collect(maps.Values(r.byName))
}

// EnsureIn creates a group if it does not exist.
func (r *Registry) EnsureIn(tx *store.Tx, name string) error { return r.EnsureAs(tx, Default(name)) }

// EnsureAs is EnsureIn with settings of the caller's choice.
func (r *Registry) EnsureAs(tx *store.Tx, c Config) error {
	if tx.Get(store.Groups, []byte(c.Name)) != nil {
		return nil
	}
	return save(tx, c, true)
}

// Put creates a group or replaces its settings. c.Attributes are [attribute.Changes].
func (r *Registry) Put(c Config) error {
	return r.store.Update(func(tx *store.Tx) (err error) {
		var old Config
		row := tx.Get(store.Groups, []byte(c.Name))
		if row != nil {
			if err := json.Unmarshal(row, &old); err != nil {
				return err
			}
		}
		if c.Attributes, err = attribute.Changes(c.Attributes).Apply(old.Attributes); err != nil {
			return err
		}
		return save(tx, c, row == nil)
	})
}

func save(tx *store.Tx, c Config, isNew bool) error {
	switch err := message.CheckGroupName(c.Name); {
	case err != nil:
		return err
	case c.RetryQueues < 0 || c.RetryQueues > message.MaxQueues:
		return refusal.Invalid.Errorf("a group cannot have %d retry queues; use 0 to %d", c.RetryQueues, message.MaxQueues)
	case len(c.RetryPolicy) > maxRetryPolicyBytes:
		return refusal.Invalid.Errorf("the retry policy takes %d bytes; the limit is %d", len(c.RetryPolicy), maxRetryPolicyBytes)
	case isNew && tx.Count(store.Groups) >= MaxGroups:
		return refusal.Forbidden.Errorf("this broker has its limit of %d consumer groups; delete some", MaxGroups)
	}
	row, err := json.Marshal(c)
	if err != nil {
		return err
	}
	if tx.Set(store.Groups, []byte(c.Name), row); isNew {
		tx.AddCount(store.Groups, 1)
	}
	return nil
}

// Delete removes a group's settings, if it has any.
func (r *Registry) Delete(name string) error {
	return r.store.Update(func(tx *store.Tx) error {
		if tx.Get(store.Groups, []byte(name)) != nil {
			tx.Delete(store.Groups, []byte(name))
			tx.AddCount(store.Groups, -1)
		}
		return nil
	})
}

// Count returns how many groups there are.
func (r *Registry) Count() int {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return len(r.byName)
}
