package operate

import (
	"cmp"
	"context"
	"slices"

	"github.com/apogee/apogee/internal/broker/admin"
	"github.com/apogee/apogee/internal/cluster/control"
	"github.com/apogee/apogee/internal/refusal"
)

// An Overview is every broker group at a glance.
type Overview struct {
	Brokers  []admin.Summary `json:"brokers"`
	Laggards []admin.Backlog `json:"laggards" doc:"Those furthest behind, over the whole cluster"`
	Reach
}

// Overview returns the cluster's.
func (c *Cluster) Overview(ctx context.Context) (o Overview, err error) {
	answers, reach, err := gather(ctx, c, admin.GetSummary, struct{}{})
	o = Overview{Brokers: []admin.Summary{}, Reach: reach}
	for _, a := range answers {
		o.Brokers, o.Laggards = append(o.Brokers, a.value), append(o.Laggards, a.value.Laggards...)
	}
	o.Laggards = joinBacklogs(o.Laggards)
	o.Laggards = o.Laggards[:min(len(o.Laggards), 10)]
	return o, err
}

// joinBacklogs returns the greatest first.
func joinBacklogs(all []admin.Backlog) []admin.Backlog {
	all = join(all, func(b admin.Backlog) string { return b.Group + " " + b.Topic }, func(sum *admin.Backlog, more admin.Backlog) {
		sum.Lag, sum.Oldest = sum.Lag+more.Lag, admin.Earlier(sum.Oldest, more.Oldest)
	})
	slices.SortStableFunc(all, func(a, b admin.Backlog) int { return cmp.Compare(b.Lag, a.Lag) })
	return all
}

// Nodes returns every copy of every broker group, with its role and how far behind it is.
func (c *Cluster) Nodes(ctx context.Context) ([]control.GroupStatus, error) {
	groups, err := (&control.Operator{Groups: control.Groups{Pool: c.Pool, NameServers: c.NameServers}}).Status(ctx)
	if err != nil {
		return nil, refusal.Unavailable.Errorf("%v", err)
	}
	return append([]control.GroupStatus{}, groups...), nil
}
