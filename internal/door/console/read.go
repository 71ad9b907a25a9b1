package console

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/apogee/apogee/internal/broker/admin"
	"github.com/apogee/apogee/internal/cluster/control"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/operate"
	"github.com/apogee/apogee/internal/refusal"
)

const pageRows = 50

func readNothing(_ context.Context, _ *operate.Cluster, v *view) error {
	return refusal.NotFound.Errorf("the console has no page at %.200s", v.request.URL.Path)
}

type overview struct {
	operate.Overview
	Nodes    []control.GroupStatus
	NodesErr error
}

func readOverview(ctx context.Context, c *operate.Cluster, v *view) (err error) {
	var o overview
	if o.Overview, err = c.Overview(ctx); err == nil {
		o.Nodes, o.NodesErr = c.Nodes(ctx)
	}
	v.Data, v.Reach = o, o.Reach
	return err
}

func (v *view) search() admin.Search {
	return admin.Search{Containing: v.Get("q"), After: v.Get("after"), All: v.Get("all") != "", Limit: pageRows}
}

func readTopics(ctx context.Context, c *operate.Cluster, v *view) error {
	page, err := c.Topics(ctx, v.search())
	v.Data, v.Reach = page, page.Reach
	return err
}

func readTopic(ctx context.Context, c *operate.Cluster, v *view) error {
	t, err := c.Topic(ctx, v.Topic)
	v.Data, v.Reach = t, t.Reach
	return err
}

func readGroups(ctx context.Context, c *operate.Cluster, v *view) error {
	page, err := c.Groups(ctx, v.search())
	v.Data, v.Reach = page, page.Reach
	return err
}

// readGroupsWithLetters lists the topics of dead letters, under their groups' names.
func readGroupsWithLetters(ctx context.Context, c *operate.Cluster, v *view) error {
	q := v.search()
	q.Containing, q.All = message.DeadLetterPrefix+q.Containing, true
	page, err := c.Topics(ctx, q)
	page.Topics = slices.DeleteFunc(page.Topics, func(t admin.TopicRow) bool { return !strings.HasPrefix(t.Name, message.DeadLetterPrefix) })
	for i := range page.Topics {
		page.Topics[i].Name = strings.TrimPrefix(page.Topics[i].Name, message.DeadLetterPrefix)
	}
	v.Data, v.Reach = page, page.Reach
	return err
}

func readGroup(ctx context.Context, c *operate.Cluster, v *view) error {
	g, err := c.Group(ctx, admin.GroupQuestion{Group: v.Group})
	v.Data, v.Reach = g, g.Reach
	return err
}

type explainedGroup struct {
	operate.Group
	Findings []admin.Finding
}

func readExplainedGroup(ctx context.Context, c *operate.Cluster, v *view) error {
	q := admin.GroupQuestion{Group: v.Group, Topic: v.Get("topic")}
	g, err := c.Group(ctx, q)
	if err != nil {
		return err
	}
	e, err := c.Explain(ctx, q)
	if v.Data, v.Reach = (explainedGroup{g, e.Findings}), g.Reach; len(e.Unreachable) > len(g.Unreachable) {
		v.Reach = e.Reach
	}
	return err
}

type resetPlan struct {
	Reset   operate.Reset
	Outcome operate.ResetOutcome
}

// readReset makes the dry run, if the form has been filled in.
func readReset(ctx context.Context, c *operate.Cluster, v *view) error {
	g, err := c.Group(ctx, admin.GroupQuestion{Group: v.Group})
	for _, p := range g.Queues {
		v.Topics = append(v.Topics, p.Topic)
	}
	if v.Topics, v.Reach = slices.Compact(v.Topics), g.Reach; err != nil || v.Get("to") == "" {
		return err
	}
	r := operate.Reset{Topic: v.Get("topic"), To: v.Get("to"), Broker: v.Get("broker"), DryRun: true}
	if text := v.Get("queue"); text != "" {
		queue, err := strconv.ParseUint(text, 10, 31)
		if err != nil {
			return refusal.Invalid.Errorf("the queue is %.40q; give its number, or leave it out for all", text)
		}
		r.Queue = new(int(queue))
	}
	if at, ok := operate.ParseTime(r.To, c.Now()); ok { // an age would mean another time once the plan has been read
		r.To = at.UTC().Format(time.RFC3339Nano)
	}
	outcome, err := c.Reset(ctx, v.Group, r)
	r.DryRun = false
	v.Data = resetPlan{r, outcome}
	return err
}
