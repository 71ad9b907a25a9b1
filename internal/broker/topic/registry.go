package topic

import (
	"encoding/binary"
	"encoding/json"
	"maps"
	"math"
	"slices"

	"github.com/apogee/apogee/internal/broker/attribute"
	"github.com/apogee/apogee/internal/guard"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/store"
)

// MaxTopics bounds a broker's topics, those of retries and dead letters included.
const MaxTopics = 200_000

// MaxQueuesInAll bounds the queues of all topics. It counts those committed, so changes in flight
// together can pass it a little.
const MaxQueuesInAll = 2_000_000

// Options are a registry's settings.
type Options struct {
	Cluster, Broker string
	AutoCreate      bool
}

// A Change is a committed change to a topic. Old is nil for a new topic, New for a deleted one.
type Change struct{ Old, New *Topic }

// A Registry is the broker's topics. It owns two tables:
//
//	Topics    name → Topic as JSON
//	TopicIDs  the one row, with an empty key → the last id given (4)
type Registry struct {
	store      *store.Store
	autoCreate bool
	system     map[string]Config
	watchers   []func(Change)
	guard      Guard

	mu     guard.RWMutex
	byName map[string]*Topic
	byID   map[message.TopicID]*Topic
	queues int // of all in byID
}

// Open loads the topics of a store that has not started.
func Open(s *store.Store, o Options) (*Registry, error) {
	r := &Registry{
		store: s, autoCreate: o.AutoCreate, system: systemTopics(o),
		byName: map[string]*Topic{}, byID: map[message.TopicID]*Topic{},
	}
	if o.AutoCreate {
		r.byName[template.Name] = template
	}
	return r, s.Observe(store.Topics, r.observe)
}

// Watch, called before the store starts, shows f each topic as new and then every change,
// under the rules of a [store.Observer].
func (r *Registry) Watch(f func(Change)) {
	r.watchers = append(r.watchers, f)
	for _, t := range r.byName {
		f(Change{New: t})
	}
}

// A Guard is shown a change to a topic before it is written. It may refuse it, unless forced,
// and may write rows of its own. Old is never nil.
type Guard func(tx *store.Tx, c Change, force bool) error

// SetGuard must be called before the store starts.
func (r *Registry) SetGuard(g Guard) { r.guard = g }

// Decode reads a row of the table Topics. It returns nil for none.
func Decode(name string, row []byte) (*Topic, error) {
	if row == nil {
		return nil, nil
	}
	t := &Topic{Name: name}
	return t, json.Unmarshal(row, t)
}

// EncodeLastID returns the row of the table TopicIDs.
func EncodeLastID(id message.TopicID) []byte {
	return binary.LittleEndian.AppendUint32(nil, uint32(id))
}

// DecodeLastID reads it.
func DecodeLastID(row []byte) message.TopicID {
	return message.TopicID(binary.LittleEndian.Uint32(row))
}

func (r *Registry) observe(key, value []byte) error {
	t, err := Decode(string(key), value)
	if err != nil {
		return err
	}
	r.mu.Lock()
	old := r.byName[string(key)]
	if old != nil {
		delete(r.byName, old.Name)
		delete(r.byID, old.ID)
		r.queues -= old.Queues()
	}
	if t != nil {
		r.byName[t.Name], r.byID[t.ID] = t, t
		r.queues += t.Queues()
	}
	r.mu.Unlock()
	for _, watch := range r.watchers {
		watch(Change{old, t})
	}
	return nil
}

// Find returns a topic, or nil.
func (r *Registry) Find(name string) *Topic {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.byName[name]
}

// Get returns a topic, or a refusal.
func (r *Registry) Get(name string) (*Topic, error) {
	if t := r.Find(name); t != nil {
		return t, nil
	}
	return nil, Missing(name)
}

// Missing is the refusal of a request for a topic that does not exist.
func Missing(name string) error {
	return refusal.NoTopic.Errorf("topic %.200q does not exist on this broker; create it with apogee topic create", name)
}

// ByID returns a topic, or nil if it has been deleted.
func (r *Registry) ByID(id message.TopicID) *Topic {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.byID[id]
}

// Live returns the topic with this id, or nil if it has been deleted as far as tx can see.
func (r *Registry) Live(tx *store.Tx, id message.TopicID) *Topic {
	if tx.Dropped(id) {
		return nil
	}
	return r.ByID(id)
}

// All returns every topic, in no order.
func (r *Registry) All() []*Topic {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return slices.Collect(maps.Values(r.byName))
}

// AutoCreates reports whether topics are created on first use.
func (r *Registry) AutoCreates() bool { return r.autoCreate }

// CreateFrom creates a topic for a producer that borrowed the route of a template and expects
// so many queues. It returns the topic, also if another got there first.
func (r *Registry) CreateFrom(name, templateName string, queues int) (t *Topic, err error) {
	if err := CheckUsable(name); err != nil {
		return nil, err
	}
	config := Plain(1)
	if parent := r.Find(templateName); !IsGroupsOwn(name) {
		if parent == nil || parent.Perm&message.PermInherit == 0 {
			return nil, Missing(name)
		}
		if queues < 1 {
			queues = message.DefaultQueues
		}
		config = Plain(min(queues, parent.WriteQueues))
		config.Perm = parent.Perm &^ message.PermInherit
	}
	err = r.store.Update(func(tx *store.Tx) (err error) {
		t, err = r.EnsureIn(tx, name, config)
		return err
	})
	return t, err
}

// EnsureIn returns a topic, creating it with the given settings if it does not exist.
func (r *Registry) EnsureIn(tx *store.Tx, name string, config Config) (*Topic, error) {
	if t, err := Decode(name, tx.Get(store.Topics, []byte(name))); t != nil {
		return t, err
	}
	t := &Topic{Name: name, AutoCreated: tx.Now(), Config: config}
	return t, r.save(tx, t)
}

// Put creates a topic or replaces its settings, but for its attributes, which it changes.
func (r *Registry) Put(name string, config Config, changes attribute.Changes, force bool) error {
	return r.store.Update(func(tx *store.Tx) error {
		t, err := Decode(name, tx.Get(store.Topics, []byte(name)))
		if err != nil {
			return err
		} else if t == nil {
			t = &Topic{Name: name}
		}
		if config.Attributes, err = changes.Apply(t.Attributes); err != nil {
			return err
		}
		changed := &Topic{Name: name, ID: t.ID, Prioritised: t.Prioritised, Config: config}
		if t.ID != 0 && r.guard != nil && changed.check() == nil {
			if err := r.guard(tx, Change{t, changed}, force); err != nil {
				return err
			}
		}
		return r.save(tx, changed)
	})
}

// Grow gives a topic more queues, or creates it with the given settings, if it has from write
// queues now. It passes by the guard: also writes, in the same transaction, what keeps order.
func (r *Registry) Grow(name string, config Config, from, to int, also func(*store.Tx, *Topic) error) error {
	return r.store.Update(func(tx *store.Tx) error {
		t, err := Decode(name, tx.Get(store.Topics, []byte(name)))
		if err != nil {
			return err
		} else if t == nil {
			t = &Topic{Name: name, Config: config}
			t.ReadQueues, t.WriteQueues = 0, 0
		}
		if t.WriteQueues != from {
			return refusal.Invalid.Errorf("topic %s has just been changed to %d write queues here; try again", name, t.WriteQueues)
		}
		t.ReadQueues, t.WriteQueues, t.AutoCreated = max(to, t.ReadQueues), to, 0
		if err := r.save(tx, t); err != nil {
			return err
		}
		return also(tx, t)
	})
}

// save writes t, and gives it an id if it is new.
func (r *Registry) save(tx *store.Tx, t *Topic) error {
	if err := CheckUsable(t.Name); err != nil {
		return err
	}
	if err := t.check(); err != nil {
		return err
	}
	if err := r.checkRoomFor(t); err != nil {
		return err
	}
	if t.ID == 0 {
		if row := tx.Get(store.TopicIDs, nil); row != nil {
			t.ID = DecodeLastID(row)
		}
		if tx.Count(store.Topics) >= MaxTopics || t.ID == math.MaxUint32 {
			return refusal.Forbidden.Errorf("this broker has its limit of %d topics; delete some, or add a broker", MaxTopics)
		}
		t.ID++
		tx.Put(store.TopicIDs, nil, EncodeLastID(t.ID))
		tx.AddCount(store.Topics, 1)
	}
	row, err := json.Marshal(t)
	if err == nil {
		tx.Set(store.Topics, []byte(t.Name), row)
	}
	return err
}

func (r *Registry) checkRoomFor(t *Topic) error {
	r.mu.RLock()
	defer r.mu.RUnlock()
	more := t.Queues()
	if old := r.byID[t.ID]; old != nil {
		more -= old.Queues()
	}
	if more > 0 && r.queues+more > MaxQueuesInAll {
		return refusal.Forbidden.Errorf("this broker has %d queues and its limit is %d; delete topics, or add a broker", r.queues, MaxQueuesInAll)
	}
	return nil
}

// Delete removes a topic with its messages, and returns it, or nil if there was none.
func (r *Registry) Delete(name string) (t *Topic, err error) {
	if _, system := r.system[name]; system || name == template.Name {
		return nil, refusal.Forbidden.Errorf("%s is a system topic, which cannot be deleted", name)
	}
	err = r.store.Update(func(tx *store.Tx) (err error) {
		if t, err = Decode(name, tx.Get(store.Topics, []byte(name))); t != nil && err == nil {
			tx.Delete(store.Topics, []byte(name))
			tx.AddCount(store.Topics, -1)
			tx.DropQueues(t.ID)
		}
		return err
	})
	return t, err
}

// Count returns how many topics there are.
func (r *Registry) Count() int {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return len(r.byName)
}
