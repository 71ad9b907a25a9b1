package remoting

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/apogee/apogee/internal/broker/filter"
	"github.com/apogee/apogee/internal/broker/member"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/wire"
)

// Rebalance implements member.Client.
func (s *session) Rebalance(group string) {
	notice := s.conn.Notify(wire.NotifyMembersChanged)
	notice.String("consumerGroup", group)
	notice.Post(0)
}

// promptHeartbeat is for the Go client and Java 4.9, which send none on a new connection for up to 30 s.
// Told to rebalance, they find that they are not listed, give up their queues, and send one because of that.
func (s *session) promptHeartbeat(group string) {
	if now := time.Now(); now.Sub(s.promptedAt) >= promptPause {
		s.promptedAt = now
		s.Rebalance(group)
	}
}

// promptPause makes one notice of the pulls of all of a client's queues.
const promptPause = time.Second

func expressionOf(s wire.Subscription) filter.Expression {
	return filter.Expression{Language: s.Language, Text: s.Expression}
}

func subscriptionOf(topic string, sub member.Subscription) wire.Subscription {
	return wire.Subscription{
		Topic: topic, Expression: sub.Text, Language: cmp.Or(sub.Language, filter.Tag), Version: wire.LooseInt(sub.Version), Tags: sub.Filter.Tags(),
	}
}

// heartbeat never offers the short form of heartbeat, so clients always list their subscriptions.
func (s *session) heartbeat(request *wire.Command) error {
	var body wire.HeartbeatBody
	if err := wire.UnmarshalBody(request.Body, &body); err != nil {
		return err
	}
	h := member.Heartbeat{Identity: member.Identity{
		ID: body.ClientID, Address: s.remote, Language: request.Language.String(), Version: int(request.Version),
		Relayed: s.conn.Relayed(),
	}}
	for _, p := range body.Producers {
		h.ProducerGroups = append(h.ProducerGroups, p.Group)
	}
	for _, c := range body.Consumers {
		subscriptions := make(map[string]member.Subscription, len(c.Subscriptions))
		for _, sub := range c.Subscriptions {
			subscriptions[sub.Topic] = member.Subscription{Expression: expressionOf(sub), Version: int64(sub.Version)}
		}
		h.Consumers = append(h.Consumers, member.Consumer{
			Group: c.Group, Broadcast: c.Model == wire.Broadcasting, Style: c.Style, From: c.From, Subscriptions: subscriptions,
		})
	}
	provide, err := s.Members.Heartbeat(s, h)
	header := request.Header
	if provide == nil {
		return s.done(header, err)
	}
	s.later(header, len(request.Body), func() error { return s.done(header, cmp.Or(provide(), err)) })
	return nil
}

// unregister answers once the offsets that a leaving consumer sent without waiting are on disk.
func (s *session) unregister(request *wire.Command) error {
	s.origin.Settle()
	s.Members.Leave(s, string(request.Field("consumerGroup")), string(request.Field("producerGroup")))
	header := request.Header
	s.later(header, 0, func() error { return s.done(header, s.Offsets.Sync()) })
	return nil
}

func (s *session) consumerList(request *wire.Command) error {
	params := request.Params()
	group := params.String("consumerGroup")
	ids := s.Members.ConsumerIDs(group)
	if params.Err == nil && len(ids) == 0 {
		// Given an error, the Java client keeps its queues until its heartbeat has arrived.
		s.conn.RefuseAs(request.Header, wire.SystemError, notOnline(group)).Send()
		return nil
	}
	return s.answer(request, wire.ConsumerList{IDs: ids}, params.Err)
}

func notOnline(group string) error {
	return refusal.NotOnline.Errorf("no client of group %.200q is online", group)
}

func (s *session) checkSubscription(request *wire.Command) error {
	var body wire.ClientCheck
	if err := wire.UnmarshalBody(request.Body, &body); err != nil {
		return err
	}
	_, err := s.Filters.Compile(expressionOf(body.Subscription))
	return s.done(request.Header, err)
}

// connectionsOf lists each client once, by its direct connection if it has one.
func connectionsOf(clients []member.Identity) (connections []wire.Connection) {
	listed := map[string][]member.Identity{}
	for _, relayed := range []bool{false, true} {
		for _, who := range clients {
			// Without an address, it has yet to say who it is.
			if who.Relayed == relayed && who.Address.IsValid() && !slices.ContainsFunc(listed[who.ID], who.Repeats) {
				listed[who.ID] = append(listed[who.ID], who)
				connections = append(connections, wire.Connection{Address: who.Address.String(), ID: who.ID, Language: who.Language, Version: who.Version})
			}
		}
	}
	return connections
}

func (s *session) consumerConnections(request *wire.Command) error {
	params := request.Params()
	group := params.String("consumerGroup")
	members := s.Members.Consumers(group)
	if len(members) == 0 {
		return cmp.Or(params.Err, notOnline(group))
	}
	body := wire.ConsumerConnections{
		Subscriptions: map[string]wire.Subscription{}, Style: members[0].Style, From: members[0].From, Model: wire.Clustering,
	}
	if members[0].Broadcast {
		body.Model = wire.Broadcasting
	}
	var clients []member.Identity
	for _, m := range members {
		clients = append(clients, m.Identity)
		for topic, sub := range m.Subscriptions {
			if shown, ok := body.Subscriptions[topic]; !ok || int64(shown.Version) < sub.Version {
				body.Subscriptions[topic] = subscriptionOf(topic, sub)
			}
		}
	}
	body.Connections = connectionsOf(clients)
	return s.answer(request, body, nil)
}

func (s *session) producerConnections(request *wire.Command) error {
	params := request.Params()
	group := params.String("producerGroup")
	body := wire.ProducerConnections{Connections: connectionsOf(slices.Collect(maps.Values(s.Members.Producers(group))))}
	if params.Err == nil && len(body.Connections) == 0 {
		s.conn.RefuseAs(request.Header, wire.SystemError, notOnline(group)).Send()
		return nil
	}
	return s.answer(request, body, params.Err)
}

func (s *session) allProducers(request *wire.Command) error {
	body := wire.Producers{Groups: map[string][]wire.Producer{}}
	for group, producers := range s.Members.AllProducers() {
		clients, heard := make([]member.Identity, len(producers)), map[string]int64{}
		for i, p := range producers {
			clients[i], heard[p.Address.String()] = p.Identity, p.LastHeartbeat.UnixMilli()
		}
		for _, c := range connectionsOf(clients) {
			body.Groups[group] = append(body.Groups[group], wire.Producer{ID: c.ID, Address: c.Address, Language: c.Language, Version: c.Version, Heartbeat: heard[c.Address]})
		}
	}
	return s.answer(request, body, nil)
}
