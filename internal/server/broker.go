package server

import (
	"net/netip"
	"slices"

	"github.com/apogee/apogee/internal/broker/admin"
	"github.com/apogee/apogee/internal/broker/filter"
	"github.com/apogee/apogee/internal/broker/group"
	"github.com/apogee/apogee/internal/broker/growth"
	"github.com/apogee/apogee/internal/broker/lock"
	"github.com/apogee/apogee/internal/broker/member"
	"github.com/apogee/apogee/internal/broker/offset"
	"github.com/apogee/apogee/internal/broker/pull"
	"github.com/apogee/apogee/internal/broker/query"
	"github.com/apogee/apogee/internal/broker/repeat"
	"github.com/apogee/apogee/internal/broker/retention"
	"github.com/apogee/apogee/internal/broker/retry"
	"github.com/apogee/apogee/internal/broker/send"
	"github.com/apogee/apogee/internal/broker/timer"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/broker/txn"
	"github.com/apogee/apogee/internal/door/remoting"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/namesrv"
)

// startBroker wires the broker's features onto an open store, starts it, and returns their door.
func (s *Server) startBroker(c *Config, r *resolved, advertised netip.AddrPort, routes *namesrv.Local) (*remoting.Door, error) {
	topics, err := topic.Open(s.store, topic.Options{Cluster: c.Cluster, Broker: c.BrokerName, AutoCreate: c.AutoCreateTopics})
	if err != nil {
		return nil, err
	}
	// This watcher comes first, so that a route exists before anyone is told to look for it.
	topics.Watch(func(change topic.Change) {
		if t := change.New; t != nil {
			routes.PutTopic(t.Name, namesrv.Queues{Read: t.ReadQueues, Write: t.WriteQueues, Perm: t.Perm, SysFlag: t.SysFlag, Order: t.Order})
		} else if change.Old != nil {
			routes.RemoveTopic(change.Old.Name)
		}
	})
	groups, err := group.Open(s.store)
	if err != nil {
		return nil, err
	}
	filters := new(filter.Compiler)
	members, err := member.Open(s.store, topics, groups, filters, r.limits.memberBytes, c.Clock, c.Log)
	if err != nil {
		return nil, err
	}
	s.onStop(members.Close)
	offsets, err := offset.Open(s.store, topics, groups, members, c.Clock)
	if err != nil {
		return nil, err
	}
	s.onStop(offsets.Close)
	growths, err := growth.Open(s.store, topics, offsets, c.Clock)
	if err != nil {
		return nil, err
	}
	s.onStop(growths.Close)
	timers := timer.New(s.store, topics, growths, r.levels, c.Clock, c.Log)
	s.onStop(timers.Close)
	transactions, err := txn.Open(s.store, topics, members, timers, c.Clock, c.Log)
	if err != nil {
		return nil, err
	}
	s.onStop(transactions.Close)
	locks := lock.New(s.store, topics, members, offsets, c.Clock)
	s.onStop(locks.Close)
	repeats := repeat.New(s.store)
	retries := &retry.Service{Store: s.store, Topics: topics, Groups: groups, Timers: timers, Locks: locks}
	queries := &query.Service{Store: s.store, Topics: topics, Timers: timers, Transactions: transactions}
	pulls := &pull.Service{
		Store: s.store, Topics: topics, Groups: groups, Members: members, Offsets: offsets,
		Growth: growths, Filters: filters, Clock: c.Clock,
	}
	s.store.OnArrival(pulls.Wake)
	retainer := &retention.Service{Store: s.store, Topics: topics, Offsets: offsets, Queries: queries, Time: r.retention, Clock: c.Clock, Log: c.Log}
	retainer.Prepare()

	for _, start := range []func() error{s.store.Start, members.Start, repeats.Start, topics.CreateSystemTopics, offsets.Start, growths.Start, locks.Start} {
		if err := start(); err != nil {
			return nil, err
		}
	}
	s.onStop(repeats.Close)
	retainer.Start()
	// It stops after those who may be waiting for it to make room.
	s.stops = slices.Insert(s.stops, 0, retainer.Close)
	timers.Start()
	transactions.Start()

	return &remoting.Door{
		Cluster: c.Cluster, BrokerName: c.BrokerName, Advertised: advertised, MaxHeldPullBytes: r.limits.heldPullBytes,
		Topics: topics, Groups: groups, Members: members, Offsets: offsets, Filters: filters, Pulls: pulls, Queries: queries,
		Locks: locks, Timers: timers, Retries: retries, Repeats: repeats, Transactions: transactions,
		Sends: &send.Service{
			Store: s.store, Topics: topics, Members: members, Timers: timers, Transactions: transactions, Retries: retries,
			Repeats: repeats, Queries: queries, IDs: message.NewUniqueIDs(), Clock: c.Clock, Stage: r.stage,
		},
		Admin: &admin.Service{
			Store: s.store, Topics: topics, Groups: groups, Members: members, Offsets: offsets, Pulls: pulls,
			Growth: growths, Timers: timers, Transactions: transactions,
		},
	}, nil
}
