package server

import (
	"net/netip"

	"github.com/apogee/apogee/internal/broker/admin"
	"github.com/apogee/apogee/internal/broker/filter"
	"github.com/apogee/apogee/internal/broker/group"
	"github.com/apogee/apogee/internal/broker/member"
	"github.com/apogee/apogee/internal/broker/offset"
	"github.com/apogee/apogee/internal/broker/pull"
	"github.com/apogee/apogee/internal/broker/query"
	"github.com/apogee/apogee/internal/broker/send"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/door/remoting"
	"github.com/apogee/apogee/internal/namesrv"
	"github.com/apogee/apogee/internal/store"
)

// startBroker wires the broker's features onto an open store, starts it, and returns their door.
func (s *Server) startBroker(c *Config, stage store.Stage, advertised netip.AddrPort, routes *namesrv.Local) (*remoting.Door, error) {
	topics, err := topic.Open(s.store, topic.Options{Cluster: c.Cluster, Broker: c.BrokerName, AutoCreate: c.AutoCreateTopics})
	if err != nil {
		return nil, err
	}
	// This watcher comes first, so that a route exists before anyone is told to look for it.
	topics.Watch(func(change topic.Change) {
		if t := change.New; t != nil {
			routes.PutTopic(t.Name, namesrv.Queues{Read: t.ReadQueues, Write: t.WriteQueues, Perm: t.Perm, SysFlag: t.SysFlag})
		} else if change.Old != nil {
			routes.RemoveTopic(change.Old.Name)
		}
	})
	groups, err := group.Open(s.store)
	if err != nil {
		return nil, err
	}
	offsets, err := offset.Open(s.store, topics, groups, c.Clock)
	if err != nil {
		return nil, err
	}
	s.onStop(offsets.Close)
	filters := new(filter.Compiler)
	members := member.New(s.store, topics, groups, filters, c.Clock)
	s.onStop(members.Close)

	door := &remoting.Door{
		Cluster: c.Cluster, BrokerName: c.BrokerName, Advertised: advertised,
		Topics: topics, Groups: groups, Members: members, Offsets: offsets, Filters: filters,
		Sends:   send.New(s.store, topics, c.Clock, stage),
		Pulls:   pull.New(s.store, topics, groups, members, offsets, filters, c.Clock),
		Queries: query.New(s.store, topics),
		Admin:   &admin.Service{Store: s.store, Topics: topics, Groups: groups, Members: members, Offsets: offsets},
	}
	if err := s.store.Start(); err != nil {
		return nil, err
	}
	if err := topics.CreateSystemTopics(); err != nil {
		return nil, err
	}
	return door, offsets.Tidy(offsets.ReadTopics()...) // a crash may have cut a deletion short
}
