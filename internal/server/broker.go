package server

import (
	"log/slog"
	"net/netip"
	"slices"

	"github.com/apogee/apogee/internal/broker/admin"
	"github.com/apogee/apogee/internal/broker/filter"
	"github.com/apogee/apogee/internal/broker/group"
	"github.com/apogee/apogee/internal/broker/growth"
	"github.com/apogee/apogee/internal/broker/lock"
	"github.com/apogee/apogee/internal/broker/member"
	"github.com/apogee/apogee/internal/broker/meter"
	"github.com/apogee/apogee/internal/broker/offset"
	"github.com/apogee/apogee/internal/broker/pop"
	"github.com/apogee/apogee/internal/broker/pull"
	"github.com/apogee/apogee/internal/broker/query"
	"github.com/apogee/apogee/internal/broker/repeat"
	"github.com/apogee/apogee/internal/broker/retention"
	"github.com/apogee/apogee/internal/broker/retry"
	"github.com/apogee/apogee/internal/broker/send"
	"github.com/apogee/apogee/internal/broker/timer"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/broker/txn"
	"github.com/apogee/apogee/internal/cluster"
	grpcdoor "github.com/apogee/apogee/internal/door/grpc"
	"github.com/apogee/apogee/internal/door/remoting"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/namesrv"
	"github.com/apogee/apogee/internal/store"
)

// A site is what stays the same for one broker group's copy, from one tenure to the next.
type site struct {
	*Config
	*resolved
	name       string
	advertised netip.AddrPort
	storeHost  string // as gRPC clients are told
	log        *slog.Logger

	routes    routes
	published func()
	others    growth.Others   // nil for a lone broker
	siblings  *topic.Siblings // nil unless the node has several groups
}

// routes is a name server in this process, or what tells those elsewhere.
type routes interface {
	ReplaceTopics(map[string]namesrv.Queues)
	PutTopic(name string, q namesrv.Queues)
	RemoveTopic(name string)
}

// A broker is the features of one tenure. It implements [cluster.Broker].
type broker struct {
	door   *remoting.Door
	leader *grpcdoor.Leader
	stops  []func() // in the order of their starts
}

func (b *broker) Door() *remoting.Door { return b.door }
func (b *broker) Draining()            { b.door.Repeats.Draining() }
func (b *broker) onStop(stop func())   { b.stops = append(b.stops, stop) }

func (b *broker) Close() {
	for _, stop := range slices.Backward(b.stops) {
		stop()
	}
}

// begin wires the broker's features onto a tenure's store, and starts them.
func (c *site) begin(s *store.Store, post cluster.Post) (_ cluster.Broker, err error) {
	b, r := new(broker), c.resolved
	defer func() {
		if err != nil {
			b.Close()
		}
	}()
	// Retention stops after those who may be waiting for it to make room, and the end cuts it short.
	retainer := &retention.Service{Store: s, Time: r.retention, Clock: c.Clock, Log: c.log}
	retainer.Prepare()
	b.onStop(retainer.Close)
	b.onStop(s.End)

	topics, err := topic.Open(s, topic.Options{Cluster: c.Cluster, Broker: c.name, AutoCreate: c.AutoCreateTopics})
	if err != nil {
		return nil, err
	}
	c.publish(topics) // first, so that a route exists before anyone is told to look for it
	spread := func() {}
	if c.siblings != nil {
		var stop func()
		spread, stop = c.siblings.Join(topics)
		b.onStop(stop)
	}
	groups, err := group.Open(s)
	if err != nil {
		return nil, err
	}
	users, err := admin.OpenUsers(s, r.guard)
	if err != nil {
		return nil, err
	}
	filters, counts := new(filter.Compiler), meter.New(c.Clock)
	b.onStop(counts.Close)
	members, err := member.Open(s, topics, groups, filters, r.limits.memberBytes, c.ClientClock, c.log)
	if err != nil {
		return nil, err
	}
	b.onStop(members.Close)
	offsets, err := offset.Open(s, topics, groups, members, c.Clock)
	if err != nil {
		return nil, err
	}
	b.onStop(offsets.Close)
	growths, err := growth.Open(s, topics, offsets, c.others, c.Clock)
	if err != nil {
		return nil, err
	}
	b.onStop(growths.Close)
	members.Unclaimed = func(topics []string) []string { return growths.Unclaimed(c.name, topics) }
	timers := timer.New(s, topics, growths, r.levels, c.Clock, c.log)
	timers.Released = pop.ListReleased
	b.onStop(timers.Close)
	transactions, err := txn.Open(s, topics, members, timers, c.Clock, c.log)
	if err != nil {
		return nil, err
	}
	transactions.Meter = counts
	b.onStop(transactions.Close)
	locks := lock.New(s, topics, members, offsets, c.ClientClock)
	b.onStop(locks.Close)
	repeats := repeat.New(s)
	retries := &retry.Service{Store: s, Topics: topics, Groups: groups, Timers: timers, Locks: locks, Meter: counts}
	queries := &query.Service{Store: s, Topics: topics, Timers: timers, Transactions: transactions}
	pulls := &pull.Service{
		Store: s, Topics: topics, Groups: groups, Members: members, Offsets: offsets,
		Growth: growths, Filters: filters, Clock: c.ClientClock, Meter: counts,
	}
	pops := &pop.Service{
		Store: s, Topics: topics, Groups: groups, Members: members, Offsets: offsets, Growth: growths, Retries: retries,
		Filters: filters, Levels: r.levels, Clock: c.Clock, Log: c.log, Meter: counts,
	}
	pops.Open()
	b.onStop(pops.Close)
	s.OnArrival(func(queues []message.QueueID) {
		pulls.Wake(queues)
		pops.Wake(queues)
	})
	retainer.Topics, retainer.Offsets, retainer.Queries = topics, offsets, queries

	starts := []func() error{s.Start, members.Start}
	if s.Leads() {
		starts = append(starts, repeats.Start, topics.CreateSystemTopics, pops.Start, offsets.Start, growths.Start, locks.Start)
	}
	for _, start := range starts {
		if err := start(); err != nil {
			return nil, err
		}
	}
	if err := c.checkNotLeftOpen(users); err != nil {
		return nil, err
	}
	if retainer.Start(); s.Leads() {
		if b.onStop(repeats.Close); post.Promoted {
			if err := offsets.Promoted(); err != nil {
				return nil, err
			}
		}
		timers.Start()
		transactions.Start()
		spread()
	}

	b.door = &remoting.Door{
		Cluster: c.Cluster, BrokerName: c.name, Advertised: c.advertised, MaxHeldPullBytes: r.limits.heldPullBytes,
		Copies: s.Copies, Slave: post.Slave, Published: c.published, Growth: growths, Pops: pops,
		Settings: func() map[string]string { return c.settings(s) },
		Topics:   topics, Groups: groups, Members: members, Offsets: offsets, Filters: filters, Pulls: pulls, Queries: queries,
		Locks: locks, Timers: timers, Retries: retries, Repeats: repeats, Transactions: transactions,
		Sends: &send.Service{
			Store: s, Topics: topics, Members: members, Timers: timers, Transactions: transactions, Retries: retries,
			Repeats: repeats, Queries: queries, IDs: message.NewUniqueIDs(), Clock: c.Clock, Stage: r.stage, Meter: counts,
		},
		Admin: &admin.Service{
			Store: s, Topics: topics, Groups: groups, Members: members, Offsets: offsets, Pulls: pulls, Pops: pops,
			Growth: growths, Timers: timers, Transactions: transactions, Meter: counts, Filters: filters, Locks: locks, Queries: queries,
			Users: users, BrokerName: c.name, Retention: r.retention, Clock: c.Clock, Published: c.published,
		},
	}
	b.onStop(b.door.Admin.Close)
	ended := make(chan struct{})
	b.onStop(func() { close(ended) })
	b.leader = &grpcdoor.Leader{
		BrokerName: c.name, StoreHost: c.storeHost, Ended: ended, Copies: s.Copies, Clock: c.Clock, Levels: r.levels,
		Store: s, Topics: topics, Groups: groups, Members: members, Filters: filters, Sends: b.door.Sends, Pops: pops,
		Queries: queries, Timers: timers, Transactions: transactions,
	}
	return b, nil
}

// publish keeps the routes in step with a registry whose store has not started.
func (c *site) publish(topics *topic.Registry) {
	table := map[string]namesrv.Queues{}
	topics.Watch(func(change topic.Change) {
		if t := change.New; t != nil {
			q := namesrv.Queues{Read: t.ReadQueues, Write: t.WriteQueues, Perm: t.Perm, SysFlag: t.SysFlag, Order: t.Order}
			if table != nil {
				table[t.Name] = q
			} else {
				c.routes.PutTopic(t.Name, q)
			}
		} else if change.Old != nil {
			c.routes.RemoveTopic(change.Old.Name)
		}
	})
	c.routes.ReplaceTopics(table)
	table = nil
}
