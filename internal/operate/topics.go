package operate

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/apogee/apogee/internal/broker/admin"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/refusal"
)

// Topics is a page of them.
type Topics struct {
	Topics []admin.TopicRow `json:"topics"`
	Next   string           `json:"next,omitempty" doc:"If there are more, the value of after for the next page"`
	Reach
}

// list joins the pages of all groups, each of which has one row more than was asked for if it can.
func list[Row any](ctx context.Context, c *Cluster, call admin.Call[admin.Search, []Row], q admin.Search, name func(Row) string, add func(*Row, Row)) (rows []Row, next string, _ Reach, _ error) {
	q.Limit = min(max(q.Limit, 1), admin.MaxRows)
	answers, reach, err := gather(ctx, c, call, q)
	for _, a := range answers {
		rows = append(rows, a.value...)
	}
	if rows = join(rows, name, add); len(rows) > q.Limit {
		rows, next = rows[:q.Limit], name(rows[q.Limit-1])
	}
	return rows, next, reach, err
}

func addTopic(sum *admin.TopicRow, more admin.TopicRow) {
	sum.Type, sum.Brokers, sum.Groups = cmp.Or(sum.Type, more.Type), append(sum.Brokers, more.Brokers...), max(sum.Groups, more.Groups)
	sum.Queues, sum.Messages, sum.RateIn = sum.Queues+more.Queues, sum.Messages+more.Messages, sum.RateIn+more.RateIn
}

func addListedTopic(sum *admin.ListedTopic, more admin.ListedTopic) {
	if addTopic(&sum.TopicRow, more.TopicRow); sum.Lags == nil {
		sum.Lags = map[string]int64{}
	}
	for group, lag := range more.Lags {
		sum.Lags[group] += lag
	}
}

// Topics returns a page of topics, by name.
func (c *Cluster) Topics(ctx context.Context, q admin.Search) (Topics, error) {
	listed, next, reach, err := list(ctx, c, admin.ListTopics, q, func(t admin.ListedTopic) string { return t.Name }, addListedTopic)
	page := Topics{make([]admin.TopicRow, len(listed)), next, reach}
	for i, t := range listed {
		for _, lag := range t.Lags {
			t.LargestLag = max(t.LargestLag, lag)
		}
		page.Topics[i] = t.TopicRow
	}
	return page, err
}

// A Topic is one over all broker groups.
type Topic struct {
	admin.TopicDetail
	Reach
}

// Topic returns a topic with its queues and its readers.
func (c *Cluster) Topic(ctx context.Context, name string) (t Topic, err error) {
	answers, reach, err := gather(ctx, c, admin.GetTopic, name)
	if t.Reach = reach; err != nil || len(answers) == 0 {
		return t, cmp.Or(err, reach.whole("it may be there"), topic.Missing(name))
	}
	t.TopicDetail = answers[0].value
	for _, a := range answers[1:] {
		addTopic(&t.TopicRow, a.value.TopicRow)
		t.Settings, t.Offsets, t.Readers = append(t.Settings, a.value.Settings...), append(t.Offsets, a.value.Offsets...), append(t.Readers, a.value.Readers...)
	}
	if t.Readers = joinBacklogs(t.Readers); len(t.Readers) > 0 {
		t.LargestLag = t.Readers[0].Lag
	}
	return t, nil
}

// ChangeTopic changes a topic on the groups that are named, or else on those that have it, or if
// it is new creates it on all. With mustExist, it creates nothing.
func (c *Cluster) ChangeTopic(ctx context.Context, name string, q admin.TopicChange, brokers []string, mustExist bool) (Topic, error) {
	c.Directory.Refresh(ctx)
	t, err := c.Topic(ctx, name)
	if missing := refusal.KindOf(err) == refusal.NoTopic; len(brokers) > 0 && (!missing || !mustExist) {
		brokers = slices.Compact(slices.Sorted(slices.Values(brokers)))
		err = c.known(ctx, brokers...)
		if at := slices.IndexFunc(brokers, func(name string) bool { return !slices.Contains(t.Brokers, name) }); err == nil && mustExist && at >= 0 {
			err = cmp.Or(t.whole("nothing was changed"), refusal.NoTopic.Errorf("%s has no topic %.127q; create it there first", brokers[at], name))
		}
	} else if missing && !mustExist {
		brokers, err = c.Directory.Current(ctx)
	} else if err == nil {
		brokers, err = t.Brokers, t.whole("nothing was changed. Wait for it, or name the broker groups to change")
	}
	if err == nil && len(brokers) == 0 {
		err = refusal.Unavailable.Errorf("no broker is registered; start one")
	}
	named := admin.Named[admin.TopicChange]{Name: name, Change: q}
	if len(t.Settings) > 0 {
		named.Elsewhere = admin.TopicChange{Ordered: &t.Settings[0].Ordered, Attributes: t.Settings[0].Attributes}
	}
	if err == nil && len(brokers) > 1 { // so that what one refuses is taken by none
		_, reach, refused := gatherFrom(ctx, c, brokers, admin.CheckTopic, func(string) admin.Named[admin.TopicChange] { return named })
		err = cmp.Or(refused, reach.whole("nothing was changed"))
	}
	if err != nil {
		return Topic{}, err
	} else if took, err := change(ctx, c, brokers, admin.ChangeTopic, named); err != nil && len(took) > 0 && len(t.Brokers) == 0 {
		return Topic{}, fmt.Errorf("%w. The topic exists now, so name the broker groups that lack it", err)
	} else if err != nil {
		return Topic{}, err
	}
	return c.Topic(ctx, name)
}

// remove has every group delete something, if all are there to.
func (c *Cluster) remove(ctx context.Context, call admin.Call[string, bool], name string, missing error) error {
	answers, reach, err := gather(ctx, c, admin.ListGroups, admin.Search{Limit: 1})
	if err := cmp.Or(err, reach.whole("nothing was deleted")); err != nil {
		return err
	}
	had, err := change(ctx, c, brokersOf(answers), call, name)
	if err == nil && !slices.ContainsFunc(had, func(a answer[bool]) bool { return a.value }) {
		return missing
	}
	return err
}

// DeleteTopic removes a topic with its messages, and every group's place in it.
func (c *Cluster) DeleteTopic(ctx context.Context, name string) error {
	return c.remove(ctx, admin.RemoveTopic, name, topic.Missing(name))
}
