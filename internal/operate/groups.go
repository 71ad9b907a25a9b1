package operate

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/apogee/apogee/internal/broker/admin"
	"github.com/apogee/apogee/internal/refusal"
)

// Groups is a page of consumer groups.
type Groups struct {
	Groups []admin.GroupRow `json:"groups"`
	Next   string           `json:"next,omitempty" doc:"If there are more, the value of after for the next page"`
	Reach
}

func addGroup(sum *admin.GroupRow, more admin.GroupRow) {
	sum.Members, sum.Topics, sum.Oldest = max(sum.Members, more.Members), max(sum.Topics, more.Topics), admin.Earlier(sum.Oldest, more.Oldest)
	sum.Lag, sum.RateOut, sum.DeadLetters = sum.Lag+more.Lag, sum.RateOut+more.RateOut, sum.DeadLetters+more.DeadLetters
}

// Groups returns a page of groups, by name.
func (c *Cluster) Groups(ctx context.Context, q admin.Search) (page Groups, err error) {
	page.Groups, page.Next, page.Reach, err = list(ctx, c, admin.ListGroups, q, func(r admin.GroupRow) string { return r.Name }, addGroup)
	return page, err
}

// A Group is one over all broker groups.
type Group struct {
	admin.GroupDetail
	Reach
}

func errNoGroup(name string) error { return refusal.NoGroup.Errorf("there is no group %.200q", name) }

// Group returns a group with its members and its places.
func (c *Cluster) Group(ctx context.Context, q admin.GroupQuestion) (g Group, err error) {
	answers, reach, err := gather(ctx, c, admin.GetGroup, q)
	if g.Reach = reach; err != nil || len(answers) == 0 {
		return g, cmp.Or(err, reach.whole("it may be there"), errNoGroup(q.Group))
	}
	g.GroupDetail = answers[0].value
	for _, a := range answers[1:] {
		addGroup(&g.GroupRow, a.value.GroupRow)
		g.Queues, g.Settings.Paused = append(g.Queues, a.value.Queues...), g.Settings.Paused || a.value.Settings.Paused
		// A client has another address at each broker group.
		known := map[string]bool{}
		for _, client := range g.Clients {
			known[client.ID] = true
		}
		g.Clients = append(g.Clients, slices.DeleteFunc(a.value.Clients, func(client admin.Client) bool { return known[client.ID] })...)
	}
	g.Clients, g.Queues = append([]admin.Client{}, g.Clients...), append([]admin.Place{}, g.Queues...)
	slices.SortFunc(g.Queues, func(a, b admin.Place) int {
		retry := func(p admin.Place) bool { return strings.HasPrefix(p.Topic, "%") }
		if retry(a) != retry(b) { // those last
			return cmp.Compare(strconv.FormatBool(retry(a)), strconv.FormatBool(retry(b)))
		}
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Broker, b.Broker), cmp.Compare(a.Queue, b.Queue))
	})
	return g, nil
}

// ChangeGroup changes a group on every broker group. Unless it must exist, it creates it if need be.
func (c *Cluster) ChangeGroup(ctx context.Context, name string, q admin.GroupChange, mustExist bool) (Group, error) {
	c.Directory.Refresh(ctx)
	g, err := c.Group(ctx, admin.GroupQuestion{Group: name})
	if refusal.KindOf(err) == refusal.NoGroup && !mustExist {
		err = nil
	}
	var brokers []string
	if err = cmp.Or(err, g.whole("nothing was changed")); err == nil {
		brokers, err = c.Directory.Current(ctx)
	}
	named := admin.Named[admin.GroupChange]{Name: name, Change: q}
	if s := g.Settings; g.Name != "" {
		named.Elsewhere = admin.GroupChange{Paused: &s.Paused, FIFO: &s.FIFO, MaxAttempts: &s.MaxAttempts, Attributes: s.Attributes}
	}
	if err == nil {
		_, err = change(ctx, c, brokers, admin.ChangeGroup, named)
	}
	if err != nil {
		return Group{}, err
	}
	return c.Group(ctx, admin.GroupQuestion{Group: name})
}

// DeleteGroup removes a group that has no member, with its offsets, retries and dead letters.
func (c *Cluster) DeleteGroup(ctx context.Context, name string) error {
	g, err := c.Group(ctx, admin.GroupQuestion{Group: name})
	if err != nil {
		return err
	} else if len(g.Clients) > 0 { // or the broker groups that it is not connected to would go ahead
		return refusal.Invalid.Errorf("group %s still has %d members, such as %s; stop them first", name, len(g.Clients), g.Clients[0].ID)
	}
	return c.remove(ctx, admin.RemoveGroup, name, errNoGroup(name))
}

// An Explanation says why a group is stuck.
type Explanation struct {
	Findings []admin.Finding `json:"findings" doc:"None if it is keeping up"`
	Reach
}

// Explain returns a group's. What several broker groups have found alike is told once.
func (c *Cluster) Explain(ctx context.Context, q admin.GroupQuestion) (Explanation, error) {
	answers, reach, err := gather(ctx, c, admin.ExplainGroup, q)
	e := Explanation{[]admin.Finding{}, reach}
	for _, a := range answers {
		for _, f := range a.value {
			at := slices.IndexFunc(e.Findings, func(told admin.Finding) bool {
				return told.Place == nil && told.Cause == f.Cause && told.Topic == f.Topic
			})
			if f.Brokers = []string{a.broker}; f.Place != nil || at < 0 {
				e.Findings = append(e.Findings, f)
				continue
			}
			brokers := append(e.Findings[at].Brokers, a.broker)
			if admin.Earlier(e.Findings[at].Since, f.Since).Equal(f.Since) && !f.Since.IsZero() {
				e.Findings[at] = f
			}
			e.Findings[at].Brokers = brokers
		}
	}
	for i, f := range e.Findings {
		if some := strings.Join(f.Brokers, ", "); f.Cause == admin.Paused && len(f.Brokers) < len(answers) {
			e.Findings[i].Text = strings.Replace(f.Text, "paused.", "paused on "+some+" alone.", 1)
		} else if f.Cause == admin.NoMember && len(f.Brokers) < len(answers) && c.hasMembers(ctx, q) {
			e.Findings[i].Text = "The group has members, but none is connected to " + some + ", where messages are waiting. Check that they can reach it, and subscribe to its topics."
		}
	}
	return e, err
}

func (c *Cluster) hasMembers(ctx context.Context, q admin.GroupQuestion) bool {
	g, _ := c.Group(ctx, q) // then none is known of
	return g.Members > 0
}

// A Reset moves a group in a topic.
type Reset struct {
	Topic  string `json:"topic"`
	To     string `json:"to" doc:"first, last, a time in RFC 3339, an age such as 15m, or with queue an offset" example:"2027-03-01T09:00:00Z"`
	Broker string `json:"broker,omitempty" doc:"Only on this broker group"`
	Queue  *int   `json:"queue,omitempty" minimum:"0" doc:"Only in this queue"`
	DryRun bool   `json:"dryRun,omitempty" doc:"Change nothing"`
}

// A ResetOutcome is what a reset has done, or would.
type ResetOutcome struct {
	DryRun   bool          `json:"dryRun"`
	Repeated int64         `json:"repeated" doc:"Messages that come again"`
	Skipped  int64         `json:"skipped" doc:"Messages that the group will not get"`
	Queues   []admin.Moved `json:"queues"`
}

// ParseTime reads a time in RFC 3339, or an age.
func ParseTime(text string, now time.Time) (time.Time, bool) {
	if age, err := time.ParseDuration(text); err == nil && text != "0" {
		return now.Add(-age.Abs()), true
	}
	at, err := time.Parse(time.RFC3339, strings.Replace(text, " ", "+", 1)) // a query makes a space of a plus
	return at, err == nil
}

func (r Reset) move(group string, now time.Time) (admin.Move, error) {
	m := admin.Move{DryRun: r.DryRun, Reset: admin.Reset{Group: group, Topic: r.Topic, Queue: -1, Offset: -1, Time: -1}}
	if r.Queue != nil {
		m.Queue = *r.Queue
	}
	to := strings.TrimSpace(r.To)
	if at, ok := ParseTime(to, now); ok {
		m.Time = max(at.UnixMilli(), 0)
	} else if offset, err := strconv.ParseUint(to, 10, 63); err == nil && r.Queue != nil {
		m.Offset = int64(offset)
	} else if strings.EqualFold(to, "first") {
		m.Offset = 0
	} else if !strings.EqualFold(to, "last") {
		return m, refusal.Invalid.Errorf("a group cannot be reset to %.60q; use first, last, a time such as 2027-03-01T09:00:00Z, an age such as 15m, or with a queue an offset", r.To)
	}
	return m, nil
}

// Reset moves a group, whether or not it is online.
func (c *Cluster) Reset(ctx context.Context, group string, r Reset) (ResetOutcome, error) {
	outcome := ResetOutcome{DryRun: r.DryRun, Queues: []admin.Moved{}}
	m, err := r.move(group, c.Now())
	if err != nil {
		return outcome, err
	} else if _, err := c.Group(ctx, admin.GroupQuestion{Group: group, Topic: r.Topic}); err != nil { // or a misspelt name would seem to work
		return outcome, err
	}
	brokers := []string{r.Broker}
	if r.Broker != "" {
		err = c.known(ctx, r.Broker)
	} else if t, failure := c.Topic(ctx, r.Topic); r.Queue != nil && len(t.Brokers) > 1 {
		err = refusal.Invalid.Errorf("%s has a queue %d on each of %s; name the broker group", r.Topic, *r.Queue, strings.Join(t.Brokers, ", "))
	} else {
		brokers, err = t.Brokers, cmp.Or(failure, t.whole("nothing was reset. Wait for it, or reset each broker group by name"))
	}
	if err != nil {
		return outcome, err
	}
	answers, err := change(ctx, c, brokers, admin.MoveGroup, m)
	for _, a := range answers {
		for _, q := range a.value {
			outcome.Queues, outcome.Repeated, outcome.Skipped = append(outcome.Queues, q), outcome.Repeated+max(q.From-q.To, 0), outcome.Skipped+max(q.To-q.From, 0)
		}
	}
	return outcome, err
}
