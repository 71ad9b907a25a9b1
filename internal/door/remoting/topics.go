package remoting

import (
	"cmp"
	"fmt"

	"github.com/apogee/apogee/internal/auth"
	"github.com/apogee/apogee/internal/broker/attribute"
	"github.com/apogee/apogee/internal/broker/growth"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/buffer"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/wire"
)

const singleTag, multiTag = "SINGLE_TAG", "MULTI_TAG"

func (s *session) putTopic(c wire.TopicConfig, force bool) error {
	caller := s.conn.Caller()
	if err := caller.LogRefusal("update a topic", caller.OnTopic(putting(s.Topics.Find(c.Name) != nil), c.Name)); err != nil {
		return err
	}
	return s.Admin.PutTopic(c.Name, topic.Config{
		ReadQueues: c.ReadQueues, WriteQueues: c.WriteQueues, Perm: c.Perm,
		Order: c.Order, MultiTag: c.FilterType == multiTag, SysFlag: c.SysFlag,
	}, c.Attributes, force)
}

func putting(exists bool) auth.Actions {
	if exists {
		return auth.Update
	}
	return auth.Create
}

func topicConfigOf(t *topic.Topic) wire.TopicConfig {
	c := wire.TopicConfig{
		Name: t.Name, ReadQueues: t.ReadQueues, WriteQueues: t.WriteQueues, Perm: t.Perm,
		FilterType: singleTag, SysFlag: t.SysFlag, Order: t.Order, Attributes: t.Attributes,
	}
	if t.MultiTag {
		c.FilterType = multiTag
	}
	if c.Attributes == nil {
		c.Attributes = map[string]string{}
	}
	return c
}

func (s *session) updateTopic(request *wire.Command) error {
	params := request.Params()
	c := wire.TopicConfig{
		Name: params.String("topic"), ReadQueues: params.Int("readQueueNums"), WriteQueues: params.Int("writeQueueNums"),
		Perm: message.Perm(params.Int("perm")), FilterType: string(request.Field("topicFilterType")),
		SysFlag: params.IntOr("topicSysFlag", 0), Order: params.BoolOr("order", false),
		Attributes: attribute.Parse(string(request.Field("attributes"))),
	}
	if params.Err != nil {
		return params.Err
	}
	return s.published(request, s.putTopic(c, params.BoolOr("force", false)))
}

// published answers a change to topics once the next question about routes would show it.
func (s *session) published(request *wire.Command, err error) error {
	s.Published()
	return s.done(request.Header, err)
}

func (s *session) updateTopics(request *wire.Command) error {
	var body wire.TopicConfigList
	if err := wire.UnmarshalBody(request.Body, &body); err != nil {
		return err
	}
	return s.published(request, applyEach(body.Topics, func(c wire.TopicConfig) error { return s.putTopic(c, false) }))
}

// applyEach stops at the first failure, and says how far it got.
func applyEach[T any](items []T, apply func(T) error) error {
	for i, item := range items {
		if err := apply(item); err != nil {
			return fmt.Errorf("item %d of %d failed, and only those before it were applied: %w", i+1, len(items), err)
		}
	}
	return nil
}

func (s *session) deleteTopic(request *wire.Command) error {
	params := request.Params()
	name := params.String("topic")
	if params.Err != nil {
		return params.Err
	}
	return s.published(request, s.Admin.DeleteTopic(name))
}

func (s *session) topicConfig(request *wire.Command) error {
	params := request.Params()
	t, err := s.Topics.Get(params.String("topic"))
	if err != nil {
		return cmp.Or(params.Err, err)
	}
	return s.answer(request, topicConfigOf(t), nil)
}

func (s *session) describeTopic(request *wire.Command) error {
	t, err := s.Topics.Get(string(request.Field("topic")))
	if err != nil {
		return err
	}
	return s.answer(request, s.Growth.Describe(t), nil)
}

func (s *session) expandTopic(request *wire.Command) error {
	var e growth.Expansion
	if err := wire.UnmarshalBody(request.Body, &e); err != nil {
		return err
	}
	return s.published(request, s.Growth.Expand(e))
}

func (s *session) topicConfigs(request *wire.Command) error {
	body := wire.TopicConfigs{Topics: map[string]wire.TopicConfig{}}
	for _, t := range s.Topics.All() {
		if s.conn.Caller().OnTopic(auth.List|auth.Get, t.Name) == nil {
			body.Topics[t.Name] = topicConfigOf(t)
		}
	}
	return s.answer(request, body, nil)
}

func (s *session) systemTopics(request *wire.Command) error {
	return s.answer(request, wire.TopicList{Topics: s.Topics.SystemNames()}, nil)
}

func (s *session) topicStats(request *wire.Command) error {
	params := request.Params()
	name := params.String("topic")
	stats, err := s.Admin.TopicStats(name)
	sent, gone := s.Admin.Sent(name)
	body := wire.TopicStats{Queues: map[wire.QueueKey]wire.QueueStats{}, Rate: sent.Rate()}
	for i, q := range stats {
		body.Queues[s.queueKey(name, i)] = wire.QueueStats(q)
	}
	return s.answer(request, body, cmp.Or(params.Err, err, gone))
}

func (s *session) groupsOfTopic(request *wire.Command) error {
	params := request.Params()
	groups := s.Admin.GroupsOfTopic(params.String("topic"))
	return s.answer(request, wire.GroupList{Groups: groups}, params.Err)
}

func (s *session) adminCall(request *wire.Command) error {
	answer, err := s.Admin.Serve(string(request.Field("call")), request.Body)
	if err == nil {
		body := buffer.Get(len(answer))
		body.B = append(body.B, answer...)
		s.conn.Reply(request.Header, wire.Success).SendBuffer(body)
	}
	return err
}
