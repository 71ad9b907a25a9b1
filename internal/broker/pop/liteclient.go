package pop

import (
	"bytes"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/apogee/apogee/internal/broker/attribute"
	"github.com/apogee/apogee/internal/broker/group"
	"github.com/apogee/apogee/internal/broker/member"
	"github.com/apogee/apogee/internal/broker/offset"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/store"
)

// Each client has its own set of lite topics. SDKs repeat it only every 30 s, so it is stored:
//
//	LiteClients  group | 0 | topic id (4) | lite topic | 0 | client id → nothing

// liteClientLife is how long a set outlives the last word from its client.
const liteClientLife = int64(3 * time.Minute / time.Millisecond)

// liteCrossing is how long a subscription is safe from a repeated set that lacks it. SDKs repeat
// their set in the background, so one from before a subscription can be dealt with after it.
const liteCrossing = int64(5 * time.Second / time.Millisecond)

// A LiteChange edits a client's set of lite topics.
type LiteChange struct {
	Group, Topic, Client string
	Add, Remove          []string
	Only                 bool // remove all that is not added
	Repeated             bool // and it is the set as the client had it a moment ago
	Start                *LiteStart
}

// A LiteStart says where the group goes on in the lite topics that are added: at the first message
// that is at or after both Offset, in its queue, and Time; or Back messages before where it is.
type LiteStart struct{ Offset, Time, Back int64 }

// LiteEnd starts after all that there is.
var LiteEnd = LiteStart{Offset: math.MaxInt64}

// An Eviction is a lite topic that a client has lost to another.
type Eviction struct{ Client, LiteTopic string }

func (s *Service) liteInterest(sub *subscription, client string) *interest {
	sub.mu.Lock()
	defer sub.mu.Unlock()
	in := sub.liteClient(client, s.now())
	in.users++
	return in
}

func (sub *subscription) liteClient(client string, now int64) *interest {
	if sub.interests[client] == nil {
		in := newInterest()
		in.client, in.lanes, in.stirred, sub.interests[client] = client, map[*lane]int64{}, map[*lane]struct{}{}, in
	}
	sub.interests[client].seenAt = now
	return sub.interests[client]
}

func (in *interest) rowKey(l *lane) []byte {
	return append(append(append(offset.ReaderKey(l.sub.group, l.sub.topic), l.lite...), 0), in.client...)
}

func (in *interest) subscribe(l *lane, at int64) {
	in.lanes[l], in.stirred[l], l.subscribers[in] = at, struct{}{}, struct{}{}
	in.wakeBy(0)
}

func (in *interest) unsubscribe(tx *store.Tx, l *lane) {
	delete(in.lanes, l)
	delete(in.stirred, l)
	delete(l.subscribers, in)
	tx.Delete(store.LiteClients, in.rowKey(l))
	l.dropIfIdle()
}

// BindLite makes a group that does not exist yet, or has read nothing, one for a topic's lite topics.
func (s *Service) BindLite(name string, t *topic.Topic) error {
	settings := *s.Groups.Settings(name)
	switch bound := settings.Attributes[group.LiteTopic]; {
	case bound == t.Name:
		return nil
	case t.Type() != topic.Lite && t.Type() != topic.AnyType:
		return refusal.WrongType.Errorf("topic %s is of type %s, so it has no lite topics; use one of type LITE", t.Name, t.Type())
	case bound != "" || len(s.Offsets.TopicsOf(name)) > 0:
		return refusal.Forbidden.Errorf("group %s reads other things than the lite topics of %s; give those a group of their own", name, t.Name)
	}
	settings.Name, settings.Attributes = name, attribute.Changes{group.LiteTopic: t.Name}
	return s.Groups.Put(settings)
}

// ChangeLite returns once the change is on disk, with the clients that must be told of it.
func (s *Service) ChangeLite(c LiteChange) (evicted []Eviction, err error) {
	t, err := s.readable(c.Group, c.Topic)
	if err == nil {
		err = member.CheckID(c.Client)
	}
	for i := 0; i < len(c.Add) && err == nil; i++ {
		err = CheckLiteName(c.Add[i])
	}
	if err == nil {
		err = s.BindLite(c.Group, t)
	}
	if err != nil {
		return nil, err
	}
	settings, sub := s.Groups.Settings(c.Group), s.subscription(t.ID, subscriptionKey{c.Group, true})
	if len(c.Add) > settings.LiteQuota() {
		return nil, errQuota(settings)
	}
	c.Add = slices.Compact(slices.Sorted(slices.Values(c.Add)))
	starts, err := s.liteStarts(sub, c)
	if err != nil {
		return nil, err
	}
	err = s.Store.Update(func(tx *store.Tx) (err error) {
		if err := s.Offsets.Visit(tx, c.Group, t); err != nil {
			return err
		}
		evicted, err = s.changeLite(tx, sub, settings, c, starts)
		return err
	})
	return evicted, err
}

func errQuota(settings *group.Config) error {
	return refusal.OverQuota.Errorf("a client of group %s may subscribe to %d lite topics; unsubscribe from some, or raise the group's %s",
		settings.Name, settings.LiteQuota(), group.LiteQuota)
}

func (s *Service) changeLite(tx *store.Tx, sub *subscription, settings *group.Config, c LiteChange, starts map[string]int64) (evicted []Eviction, err error) {
	sub.mu.Lock()
	defer sub.mu.Unlock()
	in := sub.liteClient(c.Client, tx.Now())
	var leaving []*lane
	for _, name := range c.Remove {
		leaving = append(leaving, sub.lites[name])
	}
	if c.Only {
		leaving = slices.DeleteFunc(slices.Collect(maps.Keys(in.lanes)), func(l *lane) bool {
			_, kept := slices.BinarySearch(c.Add, l.lite)
			return kept || c.Repeated && tx.Now()-in.lanes[l] < liteCrossing
		})
	}
	for _, l := range leaving {
		if _, had := in.lanes[l]; had {
			if settings.Says(group.LiteResetOnLeave) && !c.Only {
				s.moveLane(tx, l, 0)
			}
			in.unsubscribe(tx, l)
		}
	}
	exclusive := settings.Attributes[group.LiteModel] == "Exclusive"
	for _, name := range c.Add {
		l := sub.lites[name]
		_, had := in.lanes[l]
		if !had && len(in.lanes) >= settings.LiteQuota() {
			return evicted, errQuota(settings)
		} else if !had && exclusive && c.Only && l != nil && len(l.subscribers) > 0 {
			evicted = append(evicted, Eviction{c.Client, name}) // it has not heard yet
			continue
		}
		if l == nil {
			l = sub.liteLane(name, tx.Get(store.LiteLanes, sub.liteKey(name)))
			tx.Set(store.LiteLanes, l.key, le.AppendUint64(nil, uint64(l.frontier))) // from now on, it holds its messages
		}
		if !had {
			in.subscribe(l, tx.Now())
			tx.Put(store.LiteClients, in.rowKey(l), nil)
		}
		for other := range l.subscribers {
			if exclusive && other != in {
				other.unsubscribe(tx, l)
				if evicted = append(evicted, Eviction{other.client, name}); settings.Says(group.LiteResetOnEviction) {
					s.moveLane(tx, l, 0)
				}
			}
		}
		if start, ok := starts[name]; ok {
			s.moveLane(tx, l, start)
		}
	}
	return evicted, nil
}

// liteStarts returns the log offset at which each added lite topic is to go on, if that is asked for.
func (s *Service) liteStarts(sub *subscription, c LiteChange) (map[string]int64, error) {
	starts := map[string]int64{}
	for i := 0; c.Start != nil && i < len(c.Add); i++ {
		name, start, until := c.Add[i], *c.Start, s.Store.NextLogOffset()
		var before []int64
		if start.Back > 0 {
			row, err := s.Store.Get(store.LiteLanes, sub.liteKey(name))
			if err != nil {
				return nil, err
			} else if len(row) == 8 && le.Uint64(row) > 0 {
				until = int64(le.Uint64(row))
			}
		}
		starts[name] = until
		if start == LiteEnd {
			continue
		}
		err := s.eachListed(sub.topic, name, 0, func(m listed) bool {
			if start.Back > 0 && m.LogOffset < until {
				before = append(before[max(int64(len(before))+1-start.Back, 0):], m.LogOffset)
				starts[name] = before[0]
			} else if start.Back == 0 && m.QueueOffset >= start.Offset && m.storeTime >= start.Time {
				starts[name] = m.LogOffset
				return false
			}
			return m.LogOffset < until
		})
		if err != nil {
			return nil, err
		}
	}
	return starts, nil
}

func (s *Service) loadLiteClients() error {
	return s.scan(store.LiteClients, func(key, _ []byte) error {
		groupName, id, rest, ok := cutSubscription(key)
		name, client, found := bytes.Cut(rest, []byte{0})
		if !ok || !found {
			return errMalformed
		}
		sub := s.subscription(id, subscriptionKey{groupName, true})
		row, err := s.Store.Get(store.LiteLanes, sub.liteKey(string(name)))
		sub.mu.Lock()
		defer sub.mu.Unlock()
		sub.liteClient(string(client), s.now()).subscribe(sub.liteLane(string(name), row), 0)
		return err
	})
}

// dropLiteClients ends the subscriptions of the clients that have gone.
func (s *Service) dropLiteClients(sub *subscription, gone func(*interest) bool) {
	tx, err := s.Store.Begin()
	if err != nil {
		return
	}
	defer tx.Commit(store.Committed, nil)
	sub.mu.Lock()
	defer sub.mu.Unlock()
	for name, in := range sub.interests {
		if !gone(in) {
			continue
		}
		for l := range in.lanes {
			in.unsubscribe(tx, l)
		}
		if in.users == 0 {
			delete(sub.interests, name)
		}
	}
}
