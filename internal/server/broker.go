package server

import (
	"log/slog"
	"net/netip"

	"github.com/apogee/apogee/internal/broker"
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
	"github.com/apogee/apogee/internal/relay"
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

// A tenure is a broker as it runs for one role. It implements [cluster.Broker].
type tenure struct {
	broker.Features
	admin  *admin.Service
	door   *remoting.Door
	leader *grpcdoor.Leader
	stops
}

func (t *tenure) Door() relay.Door { return t.door }
func (t *tenure) Draining()        { t.Repeats.Draining() }
func (t *tenure) Close()           { t.stop() }

// begin wires the broker's features onto a tenure's store, starts them, and opens its doors.
func (c *site) begin(s *store.Store, post cluster.Post) (_ cluster.Broker, err error) {
	t := &tenure{Features: broker.Features{BrokerName: c.name, Tenure: s}}
	defer func() {
		if err != nil {
			t.Close()
		}
	}()
	// Retention stops after those who may be waiting for it to make room, and the end cuts it short.
	retainer := &retention.Service{Store: s, Time: c.retention, Clock: c.Clock, Log: c.log}
	retainer.Prepare()
	t.onStop(retainer.Close)
	t.onStop(s.End)

	if t.Topics, err = topic.Open(s, topic.Options{Cluster: c.Cluster, Broker: c.name, AutoCreate: c.AutoCreateTopics}); err != nil {
		return nil, err
	}
	c.publish(t.Topics) // first, so that a route exists before anyone is told to look for it
	spread := func() {}
	if c.siblings != nil {
		var stop func()
		spread, stop = c.siblings.Join(t.Topics)
		t.onStop(stop)
	}
	users, err := admin.OpenUsers(s, c.guard)
	if err != nil {
		return nil, err
	} else if err := c.openFeatures(t, s); err != nil {
		return nil, err
	}
	retainer.Topics, retainer.Offsets, retainer.Queries, retainer.Meter = t.Topics, t.Offsets, t.Queries, t.Meter

	starts := []func() error{s.Start, t.Members.Start}
	if s.Leads() {
		starts = append(starts, t.Repeats.Start, t.Topics.CreateSystemTopics, t.Pops.Start, t.Offsets.Start, t.Growth.Start, t.Locks.Start)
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
		if t.onStop(t.Repeats.Close); post.Promoted {
			if err := t.Offsets.Promoted(); err != nil {
				return nil, err
			}
		}
		t.Timers.Start()
		t.Transactions.Start()
		spread()
	}

	t.admin = &admin.Service{Features: t.Features, Store: s, Users: users, Retention: c.retention, Clock: c.Clock, Published: c.published}
	t.onStop(t.admin.Close)
	t.door = &remoting.Door{
		Features: t.Features, Admin: t.admin, Cluster: c.Cluster, Advertised: c.advertised, MaxHeldPullBytes: c.limits.heldPullBytes,
		Slave: post.Slave, Published: c.published, Settings: func() map[string]string { return c.settings(s) },
	}
	ended := make(chan struct{})
	t.onStop(func() { close(ended) })
	t.leader = &grpcdoor.Leader{Features: t.Features, StoreHost: c.storeHost, Ended: ended, Clock: c.Clock, Levels: c.levels}
	return t, nil
}

// openFeatures opens all but the topics, each after those that it needs, on a store that has not started.
func (c *site) openFeatures(t *tenure, s *store.Store) (err error) {
	if t.Groups, err = group.Open(s); err != nil {
		return err
	}
	t.Filters, t.Meter = new(filter.Compiler), meter.New(c.Clock)
	t.onStop(t.Meter.Close)
	if t.Members, err = member.Open(s, t.Topics, t.Groups, t.Filters, c.limits.memberBytes, c.ClientClock, c.log); err != nil {
		return err
	}
	t.onStop(t.Members.Close)
	if t.Offsets, err = offset.Open(s, t.Topics, t.Groups, t.Members, c.Clock); err != nil {
		return err
	}
	t.onStop(t.Offsets.Close)
	if t.Growth, err = growth.Open(s, t.Topics, t.Offsets, c.others, c.Clock); err != nil {
		return err
	}
	t.onStop(t.Growth.Close)
	t.Members.Unclaimed = func(topics []string) []string { return t.Growth.Unclaimed(c.name, topics) }
	t.Timers = timer.New(s, t.Topics, t.Growth, c.levels, c.Clock, c.log)
	t.Timers.Released = pop.ListReleased
	t.onStop(t.Timers.Close)
	if t.Transactions, err = txn.Open(s, t.Topics, t.Members, t.Timers, c.Clock, c.log); err != nil {
		return err
	}
	t.Transactions.Meter = t.Meter
	t.onStop(t.Transactions.Close)
	t.Locks = lock.New(s, t.Topics, t.Members, t.Offsets, c.ClientClock)
	t.onStop(t.Locks.Close)
	t.Repeats = repeat.New(s)
	t.Retries = &retry.Service{Store: s, Topics: t.Topics, Groups: t.Groups, Timers: t.Timers, Locks: t.Locks, Repeats: t.Repeats, Meter: t.Meter}
	t.Queries = &query.Service{Store: s, Topics: t.Topics, Timers: t.Timers, Transactions: t.Transactions}
	t.Sends = &send.Service{
		Store: s, Topics: t.Topics, Members: t.Members, Timers: t.Timers, Transactions: t.Transactions, Retries: t.Retries,
		Repeats: t.Repeats, Queries: t.Queries, IDs: message.NewUniqueIDs(), Clock: c.Clock, Stage: c.stage, Meter: t.Meter,
	}
	t.Pulls = &pull.Service{
		Store: s, Topics: t.Topics, Groups: t.Groups, Members: t.Members, Offsets: t.Offsets,
		Growth: t.Growth, Filters: t.Filters, Clock: c.ClientClock, Meter: t.Meter,
	}
	t.Pops = &pop.Service{
		Store: s, Topics: t.Topics, Groups: t.Groups, Members: t.Members, Offsets: t.Offsets, Growth: t.Growth, Retries: t.Retries,
		Filters: t.Filters, Levels: c.levels, Clock: c.Clock, Log: c.log, Meter: t.Meter,
	}
	t.Pops.Open()
	t.onStop(t.Pops.Close)
	s.OnArrival(func(queues []message.QueueID) {
		t.Pulls.Wake(queues)
		t.Pops.Wake(queues)
	})
	return nil
}

// publish keeps the routes in step with a registry whose store has not started.
func (c *site) publish(topics *topic.Registry) {
	table := map[string]namesrv.Queues{}
	topics.Watch(func(change topic.Change) {
		if t := change.New; t != nil {
			q := namesrv.Queues{Read: t.ReadQueues, Write: t.WriteQueues, Perm: t.Perm, SysFlag: t.SysFlag, Order: t.Order}
			q.Spreads = c.siblings != nil && change.Old == nil && c.siblings.Spreads(topics, t)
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
