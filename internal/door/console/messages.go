package console

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/apogee/apogee/internal/broker/admin"
	"github.com/apogee/apogee/internal/operate"
	"github.com/apogee/apogee/internal/refusal"
)

// A listing is a page of messages, with what selected them.
type listing struct {
	operate.Messages
	Criteria admin.Criteria
	Newest   bool // they are the latest, and the newest is first
}

// Filtered tells "nothing matches" from "there is nothing".
func (l listing) Filtered() bool { return l.Criteria != admin.Criteria{} }

func (v *view) query(source admin.Source, topic string, now time.Time) (q admin.Query, err error) {
	q = admin.Query{Source: source, Topic: topic, Start: admin.Oldest, Limit: pageRows}
	q.Criteria = admin.Criteria{Tags: v.Get("tags"), SQL: v.Get("sql"), Key: v.Get("key"), Containing: v.Get("containing"), Origin: v.Get("origin")}
	for name, field := range map[string]*time.Time{"since": &q.Since, "until": &q.Until} {
		at, ok := operate.ParseTime(v.Get(name), now)
		if *field = at; !ok && v.Get(name) != "" {
			return q, refusal.Invalid.Errorf("%s is %.60q; write a time such as 2027-03-01T09:00:00Z, or an age such as 15m", name, v.Get(name))
		}
	}
	return q, nil
}

func browse(ctx context.Context, c *operate.Cluster, v *view, source admin.Source, topic string) error {
	q, err := v.query(source, topic, c.Now())
	if err != nil {
		return err
	}
	l := listing{Criteria: q.Criteria}
	// A filter would see only the last few messages from there, so a search begins at the oldest.
	if l.Newest = source == admin.Queued && !l.Filtered() && v.Get("start") != "oldest" && v.Get("cursor") == ""; l.Newest {
		q.Start = admin.Newest
	}
	if l.Messages, err = c.Browse(ctx, q, v.Get("cursor")); l.Newest {
		slices.Reverse(l.Messages.Messages)
		l.More = false
	}
	v.Data, v.Reach = l, l.Reach
	return err
}

func readMessages(ctx context.Context, c *operate.Cluster, v *view) error {
	return browse(ctx, c, v, admin.Queued, v.Topic)
}

func readTimers(ctx context.Context, c *operate.Cluster, v *view) error {
	return browse(ctx, c, v, admin.Timers, v.Get("topic"))
}

func readTransactions(ctx context.Context, c *operate.Cluster, v *view) error {
	return browse(ctx, c, v, admin.Transactions, v.Get("topic"))
}

func readLetters(ctx context.Context, c *operate.Cluster, v *view) error {
	q, err := v.query(admin.Queued, "", c.Now())
	if err != nil {
		return err
	}
	page, err := c.DeadLetters(ctx, v.Group, q, v.Get("cursor"))
	v.Data, v.Reach = listing{Messages: page, Criteria: q.Criteria}, page.Reach
	return err
}

func readMessage(ctx context.Context, c *operate.Cluster, v *view) error {
	logOffset, err := strconv.ParseInt(v.request.PathValue("logOffset"), 10, 64)
	if err != nil {
		return readNothing(ctx, c, v)
	}
	v.Data, err = c.Message(ctx, admin.Ref{Broker: v.request.PathValue("broker"), LogOffset: logOffset})
	return err
}

func readStories(ctx context.Context, c *operate.Cluster, v *view) error {
	if v.Get("key") == "" {
		return nil
	}
	found, err := c.Trace(ctx, admin.Clue{Topic: v.Get("topic"), Key: v.Get("key")})
	v.Data, v.Reach = found, found.Reach
	return err
}
