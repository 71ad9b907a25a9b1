package remoting

import (
	"cmp"
	"math"
	"time"

	"github.com/apogee/apogee/internal/auth"
	"github.com/apogee/apogee/internal/broker/admin"
	"github.com/apogee/apogee/internal/broker/pop"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/wire"
)

// These requests of tools concern lite topics. Those have no offsets of their own, so the messages
// that are kept are numbered from 0. Each body is written only here, so it has no type in wire.

type object = map[string]any

// none stands for no limit, no time, or a figure of RocketMQ's insides.
const none = -1

func idleMinutes(t *topic.Topic) int64 {
	if idle := t.LiteIdleTime(); idle != math.MaxInt64 {
		return int64(idle / time.Minute)
	}
	return none
}

func (s *session) liteOverview(request *wire.Command) error {
	parents, total, err := s.Admin.LiteParents()
	lives, groups := object{}, object{}
	for name, p := range parents {
		if lives[name] = idleMinutes(p.Topic); p.Groups != nil {
			groups[name] = p.Groups
		}
	}
	return s.answer(request, object{
		"storeType": "Apogee", "currentLmqNum": total, "liteSubscriptionCount": s.Pops.LiteSubscriptions(), "topicMeta": lives, "groupMeta": groups,
		"maxLmqNum": none, "orderInfoCount": none, "cqTableSize": none, "offsetTableSize": none, "eventMapSize": none,
	}, err)
}

func (s *session) liteParent(request *wire.Command) error {
	params := request.Params()
	name := params.String("topic")
	parents, total, err := s.Admin.LiteParents()
	p, found := parents[name]
	if !found {
		return cmp.Or(params.Err, err, refusal.NoTopic.Errorf("this broker has no topic %.127q with lite topics; mqadmin getBrokerLiteInfo -d lists those", name))
	}
	return s.answer(request, object{
		"topic": name, "ttl": idleMinutes(p.Topic), "groups": append([]string{}, p.Groups...), "lmqNum": total, "liteTopicCount": p.LiteTopics,
	}, err)
}

func (s *session) liteTopic(request *wire.Command) error {
	params := request.Params()
	name := params.String("liteTopic")
	t, err := s.Topics.Get(params.String("parentTopic"))
	if err = cmp.Or(params.Err, err, pop.CheckLiteName(name)); err != nil {
		return err
	}
	subscribers := []object{}
	for _, c := range s.Pops.LiteSubscribers(t.ID, name) {
		subscribers = append(subscribers, object{"clientId": c.ID, "group": c.Group})
	}
	kept, err := s.Pops.LiteKept(t.ID, name)
	return s.answer(request, object{
		"parentTopic": t.Name, "liteTopic": name, "subscriber": subscribers, "shardingToBroker": kept.Messages > 0,
		"topicOffset": wire.QueueStats{End: kept.Messages, LastStored: kept.Newest},
	}, err)
}

// parentOf checks the right to the topic too, since a group's owner can bind it to any.
func (s *session) parentOf(group string) (*topic.Topic, error) {
	t, err := s.Admin.ParentOf(group)
	if caller := s.conn.Caller(); err == nil {
		err = caller.LogRefusal("a group's lite topics", caller.OnTopic(auth.Sub|auth.Get, t.Name))
	}
	return t, err
}

func (s *session) liteClient(request *wire.Command) error {
	params := request.Params()
	c, limit := pop.LiteClient{Group: params.String("group"), ID: params.String("clientId")}, params.IntOr("maxCount", admin.MaxRows)
	t, err := s.parentOf(c.Group)
	if err = cmp.Or(params.Err, err); err != nil {
		return err
	}
	body := object{"parentTopic": t.Name, "group": c.Group, "clientId": c.ID, "liteTopicCount": none}
	if names, seenAt := s.Pops.LiteSet(c, t.ID); seenAt != 0 {
		body["liteTopicCount"], body["lastAccessTime"], body["liteTopicSet"] = len(names), seenAt, names[:min(max(limit, 0), len(names))]
	}
	return s.answer(request, body, nil)
}

func (s *session) liteGroup(request *wire.Command) error {
	params, name := request.Params(), string(request.Field("liteTopic"))
	group, count := params.String("group"), params.IntOr("topK", 0)
	t, err := s.parentOf(group)
	if err = cmp.Or(params.Err, err); err != nil {
		return err
	}
	body := object{"group": group, "parentTopic": t.Name}
	if name != "" {
		done, waiting, subscribed, err := s.Pops.LiteProgress(group, t.ID, name)
		if body["liteTopic"] = name; subscribed {
			body["totalLagCount"], body["earliestUnconsumedTimestamp"] = waiting.Messages, cmp.Or(waiting.Oldest, none)
			body["liteTopicOffsetWrapper"] = wire.QueueProgress{End: done.Messages + waiting.Messages, Committed: done.Messages, LastConsumed: done.Newest}
		}
		return s.answer(request, body, err)
	}
	found, err := s.Admin.LiteLaggards(group, t, count)
	if body["totalLagCount"] = found.Lag; found.Lag > 0 {
		body["earliestUnconsumedTimestamp"] = found.ByAge[0].Oldest
	}
	for key, lags := range map[string][]pop.LiteStretch{"lagCountTopK": found.ByCount, "lagTimestampTopK": found.ByAge} {
		rows := []object{}
		for _, lag := range lags {
			rows = append(rows, object{"liteTopic": lag.Name, "lagCount": lag.Messages, "earliestUnconsumedTimestamp": lag.Oldest})
		}
		body[key] = rows
	}
	return s.answer(request, body, err)
}
