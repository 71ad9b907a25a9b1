package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/apogee/apogee/internal/broker/growth"
	"github.com/apogee/apogee/internal/cluster"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/remote"
	"github.com/apogee/apogee/internal/wire"
)

// Groups reaches the masters of a cluster's broker groups, RocketMQ's too, through its name
// servers. It implements [growth.Others].
type Groups struct {
	Pool        *remote.Pool
	NameServers []string

	mu      sync.Mutex
	masters map[string]string // until one fails to answer, and at most for a route's life
	since   time.Time
}

func (g *Groups) master(ctx context.Context, broker string) (string, error) {
	g.mu.Lock()
	if time.Since(g.since) > cluster.RouteLife {
		g.masters, g.since = map[string]string{}, time.Now()
	}
	address := g.masters[broker]
	g.mu.Unlock()
	if address != "" {
		return address, nil
	}
	brokers, err := g.Pool.Brokers(ctx, g.NameServers)
	if err != nil {
		return "", err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for name, listings := range brokers {
		for _, listing := range listings {
			g.masters[name] = cmp.Or(g.masters[name], listing.Addresses[0])
		}
	}
	if address = g.masters[broker]; address == "" {
		return "", fmt.Errorf("%.100q has no master now; see apogee cluster status", broker)
	}
	return address, nil
}

// Call makes a request of a group's master.
func (g *Groups) Call(ctx context.Context, broker string, r remote.Request) (*wire.Command, error) {
	address, err := g.master(ctx, broker)
	if err != nil {
		return nil, err
	}
	reply, err := g.Pool.Call(ctx, address, r)
	if remote.Refused(err, wire.TopicNotExist) {
		return nil, refusal.NoTopic.Errorf("%v", err)
	} else if _, answered := errors.AsType[*remote.Refusal](err); err != nil && (!answered || remote.Refused(err, wire.ServiceNotAvailable)) {
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.masters, broker)
	}
	return reply, err
}

// Shares puts together what all name servers say, since one may have missed a broker.
func (g *Groups) Shares(ctx context.Context, topic string) ([]growth.Share, error) {
	shares, _, err := g.route(ctx, topic)
	return shares, err
}

// route also returns the groups that name servers keep in an ordered topic's list, up or not.
func (g *Groups) route(ctx context.Context, topic string) (shares []growth.Share, fixed []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, cluster.AskTimeout)
	defer cancel()
	queues, answered := map[string]growth.Share{}, false
	for _, answer := range remote.AskAll[wire.Route](ctx, g.Pool, g.NameServers, remote.Request{Code: wire.GetRoute, Fields: []string{"topic", topic}}) {
		answered, err = answered || answer.Err == nil || remote.Refused(answer.Err, wire.TopicNotExist), cmp.Or(answer.Err, err)
		for part := range strings.FieldsFuncSeq(answer.Value.OrderConf, func(r rune) bool { return r == ';' }) {
			broker, _, _ := strings.Cut(part, ":")
			fixed = append(fixed, broker)
		}
		for _, q := range answer.Value.Queues {
			if q.Perm&message.PermWrite == 0 { // producers leave them out
				q.WriteQueues = 0
			}
			if q.Perm&message.PermRead == 0 {
				q.ReadQueues = 0
			}
			known := queues[q.BrokerName]
			queues[q.BrokerName] = growth.Share{Broker: q.BrokerName, Queues: max(known.Queues, q.WriteQueues), Readable: max(known.Readable, q.ReadQueues)}
		}
	}
	if !answered {
		return nil, nil, fmt.Errorf("no name server answers; check their addresses: %w", err)
	}
	for _, broker := range slices.Sorted(maps.Keys(queues)) {
		shares = append(shares, queues[broker])
	}
	return shares, fixed, nil
}

// Describe fails for a RocketMQ broker.
func (g *Groups) Describe(ctx context.Context, broker, topic string) (d growth.Description, err error) {
	reply, err := g.Call(ctx, broker, remote.Request{Code: wire.DescribeTopic, Fields: []string{"topic", topic}})
	if err == nil {
		err = wire.UnmarshalBody(reply.Body, &d)
	}
	return d, err
}

func (g *Groups) offset(ctx context.Context, broker string, code wire.Code, topic string, queue int, more ...string) (int64, error) {
	reply, err := g.Call(ctx, broker, remote.Request{Code: code, Fields: append(more, "topic", topic, "queueId", strconv.Itoa(queue))})
	if err != nil {
		return 0, err
	}
	params := reply.Params()
	offset := params.Int64("offset")
	return offset, params.Err
}

// Bounds implements [growth.Others].
func (g *Groups) Bounds(ctx context.Context, broker, topic string, queue int) (first, end int64, err error) {
	if first, err = g.offset(ctx, broker, wire.GetMinOffset, topic, queue, wire.FieldLeaderOnly, "true"); err == nil {
		end, err = g.offset(ctx, broker, wire.GetMaxOffset, topic, queue, wire.FieldLeaderOnly, "true")
	}
	return first, end, err
}

// Committed implements [growth.Others].
func (g *Groups) Committed(ctx context.Context, broker, group, topic string, queue int) (int64, error) {
	offset, err := g.offset(ctx, broker, wire.QueryConsumerOffset, topic, queue, "consumerGroup", group, "setZeroIfNotFound", "false")
	if remote.Refused(err, wire.QueryNotFound) {
		return -1, nil
	}
	return offset, err
}

// ApogeeMasters returns the address of the master of each group in a cluster or in all, or "", but for
// RocketMQ's groups. Only a master that is not among the known ones is asked which it is.
func (g *Groups) ApogeeMasters(ctx context.Context, within string, known map[string]string) (map[string]string, error) {
	brokers, err := g.Pool.Brokers(ctx, g.NameServers)
	masters := map[string]string{}
	for name, listings := range brokers {
		master := ""
		for _, listing := range listings {
			master = cmp.Or(master, listing.Addresses[0])
		}
		addresses := remote.Addresses(listings)
		if len(addresses) == 0 || within != "" && listings[0].Cluster != within {
			continue
		}
		if before, ours := known[name]; !ours || before != master {
			asking, cancel := context.WithTimeout(ctx, cluster.AskTimeout)
			_, failure := g.Pool.Call(asking, addresses[0], cluster.Call(cluster.StatusCall, name, nil))
			if cancel(); failure != nil {
				continue
			}
		}
		masters[name] = master
	}
	return masters, err
}
