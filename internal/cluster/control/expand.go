package control

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/apogee/apogee/internal/broker/growth"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/remote"
	"github.com/apogee/apogee/internal/wire"
)

// An Expanded topic has gained queues in one group.
type Expanded struct {
	Topic      string         `json:"topic"`
	Before     []growth.Share `json:"before"`
	After      []growth.Share `json:"after"`
	KeepsOrder bool           `json:"keepsOrder"`
}

// Expand takes a topic to a total of write queues by adding to one group: o.Group, or the last of
// its route. One group, because only then do producers see the change whole or not at all.
func (o *Operator) Expand(ctx context.Context, name string, queues int, force bool) (e Expanded, err error) {
	var known []string // groups that have the topic, though routes leave out any that is down
	if e.Before, known, err = o.route(ctx, name); err != nil {
		return e, err
	} else if len(e.Before) == 0 {
		return e, fmt.Errorf("there is no topic %.200q; create it with apogee topic create", name)
	}
	last := e.Before[len(e.Before)-1].Broker
	for _, share := range e.Before {
		if share.Queues > 0 { // a group that is being drained is not in the producers' list
			last = share.Broker
		}
	}
	var (
		total   int
		ordered string
		onto    = cmp.Or(o.Group, last)
		config  = topic.Plain(0)
		history []int
	)
	for _, share := range e.Before {
		if share.Queues == 0 && share.Broker != onto {
			continue
		}
		d, err := o.Describe(ctx, share.Broker, name)
		if refusal.KindOf(err) == refusal.NoTopic { // the route was only lent
			return e, fmt.Errorf("there is no topic %.200q on %s; create it with apogee topic create", name, share.Broker)
		} else if remote.Refused(err, wire.NotSupported) { // RocketMQ cannot say, so order is assumed to matter
			d = growth.Description{Config: config, Ordered: "(unknown, on RocketMQ)"}
		} else if err != nil {
			return e, fmt.Errorf("every group of the topic must be up: %w", err)
		}
		if total += share.Queues; d.Ordered != "" {
			ordered = d.Ordered
		}
		if history = d.Totals; share.Broker <= onto || config.Queues() == 0 {
			config = d.Config
		}
		for _, earlier := range d.Shares {
			known = append(known, earlier.Broker)
		}
	}
	for _, broker := range known {
		if !force && !slices.ContainsFunc(e.Before, func(s growth.Share) bool { return s.Broker == broker }) {
			return e, fmt.Errorf("topic %s has had queues on %s, which is not in its route now; bring that group back, or if it has gone for good, add --force", name, broker)
		}
	}
	e.Topic, e.KeepsOrder = name, total > 0 && queues%total == 0 && onto >= last
	at, has := slices.BinarySearchFunc(e.Before, onto, func(s growth.Share, name string) int { return cmp.Compare(s.Broker, name) })
	if e.After = slices.Clone(e.Before); !has {
		e.After = slices.Insert(e.After, at, growth.Share{Broker: onto})
	}
	from := e.After[at].Queues
	e.After[at].Queues += queues - total
	switch to := e.After[at].Queues; {
	case queues <= total:
		return e, fmt.Errorf("topic %s has %d write queues already; give a larger total, such as %d", name, total, 2*total)
	case to > message.MaxQueues:
		return e, fmt.Errorf("that would be %d queues on %s, and the limit is %d; use a new group, with --broker-name", to, onto, message.MaxQueues)
	case e.KeepsOrder && len(e.After) > 1:
		history = slices.DeleteFunc(history, func(n int) bool { return n >= total || total%n != 0 })
		_, err = o.Call(ctx, onto, remote.Request{Code: wire.ExpandTopic, Body: growth.Expansion{
			Topic: name, Config: config, From: from, To: to, Span: growth.Span{Shares: e.Before, Totals: append(history, total)},
		}})
	case !e.KeepsOrder && ordered != "" && !force:
		return e, fmt.Errorf("group %s reads topic %s in order, and this would reorder its keys. Use a multiple of its %d queues, such as %d, "+
			"on %s or a group whose name sorts after it; or add --force", ordered, name, total, (queues/max(total, 1)+1)*total, last)
	default:
		if !has {
			config.ReadQueues = 0
		}
		_, err = o.Call(ctx, onto, updateTopic(name, config, to, !e.KeepsOrder))
	}
	if remote.Refused(err, wire.NotSupported) {
		err = fmt.Errorf("%s is a RocketMQ broker, which cannot hold new queues back; choose an Apogee group with --broker-name", onto)
	}
	return e, err
}

func updateTopic(name string, c topic.Config, queues int, force bool) remote.Request {
	return remote.Request{Code: wire.UpdateTopic, Fields: []string{
		"topic", name, "defaultTopic", message.TemplateTopic, "topicFilterType", "SINGLE_TAG", "topicSysFlag", strconv.Itoa(c.SysFlag),
		"readQueueNums", strconv.Itoa(max(queues, c.ReadQueues)), "writeQueueNums", strconv.Itoa(queues),
		"perm", strconv.Itoa(int(c.Perm)), "order", strconv.FormatBool(c.Order), "force", strconv.FormatBool(force),
	}}
}
