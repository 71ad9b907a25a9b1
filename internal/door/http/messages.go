package http

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/apogee/apogee/client"
	"github.com/apogee/apogee/internal/auth"
	"github.com/apogee/apogee/internal/broker/admin"
	"github.com/apogee/apogee/internal/operate"
	"github.com/apogee/apogee/internal/refusal"
)

// Browsing is the parameters that select a page of messages.
type Browsing struct {
	Tags       string `query:"tags" example:"paid || shipped"`
	SQL        string `query:"sql" example:"amount > 100"`
	Key        string `query:"key" doc:"One of its keys, or its id. This reads through the messages; trace uses the index"`
	Containing string `query:"containing" doc:"Text in its body"`
	Since      string `query:"since" doc:"Stored at or after a time in RFC 3339, or an age such as 15m"`
	Until      string `query:"until"`
	Cursor     string `query:"cursor" doc:"From the page before, whose other parameters must be given again"`
	Limit      int    `query:"limit" default:"50" minimum:"1" maximum:"1000" doc:"Roughly"`
}

func (b Browsing) query(c *operate.Cluster, source admin.Source, topic string) (q admin.Query, err error) {
	q = admin.Query{Source: source, Topic: topic, Limit: b.Limit, Criteria: admin.Criteria{Tags: b.Tags, SQL: b.SQL, Key: b.Key, Containing: b.Containing}}
	q.Since, err = timeIn("since", b.Since, c.Now())
	if err == nil {
		q.Until, err = timeIn("until", b.Until, c.Now())
	}
	return q, err
}

func timeIn(name, text string, now time.Time) (time.Time, error) {
	at, ok := operate.ParseTime(text, now)
	if !ok && text != "" {
		return at, refusal.Invalid.Errorf("%s is %.60q; write a time such as 2027-03-01T09:00:00Z, or an age such as 15m", name, text)
	}
	return at, nil
}

// OfMessage is the part of a path that names one.
type OfMessage struct {
	Broker    string `path:"broker" example:"broker-a"`
	LogOffset int64  `path:"logOffset"`
}

type held struct {
	Browsing
	Topic string `query:"topic"`
}

type sending struct {
	OfTopic
	Tag        string   `query:"tag"`
	Keys       []string `query:"key,explode" doc:"To look it up by"`
	OrderKey   string   `query:"orderKey" doc:"Messages with the same one stay in order"`
	Properties []string `query:"property,explode" doc:"name=value"`
	Delay      string   `query:"delay" example:"30m"`
	DeliverAt  string   `query:"deliverAt" doc:"In RFC 3339"`
	DelayLevel int      `query:"delayLevel" minimum:"0"`
	RawBody    []byte   `contentType:"application/octet-stream"`
}

func (r *sending) message() (m client.Message, err error) {
	m = client.Message{Topic: r.Topic, Body: r.RawBody, Tag: r.Tag, Keys: r.Keys, OrderKey: r.OrderKey, DelayLevel: r.DelayLevel, Properties: map[string]string{}}
	for _, pair := range r.Properties {
		name, value, found := strings.Cut(pair, "=")
		if m.Properties[name] = value; !found {
			return m, refusal.Invalid.Errorf("property is %.60q; write it as name=value", pair)
		}
	}
	if m.Delay, err = time.ParseDuration(cmp.Or(r.Delay, "0")); err != nil {
		return m, refusal.Invalid.Errorf("delay is %.60q; write it with a unit, such as 90s", r.Delay)
	} else if r.DeliverAt == "" {
		return m, nil
	} else if m.DeliverAt, err = time.Parse(time.RFC3339, strings.Replace(r.DeliverAt, " ", "+", 1)); err != nil {
		return m, refusal.Invalid.Errorf("deliverAt is %.60q; write a time such as 2027-03-01T09:00:00Z", r.DeliverAt)
	}
	return m, nil
}

func (a *api) messages() {
	c := a.cluster
	browse := func(ctx context.Context, b Browsing, source admin.Source, topic string, start admin.Start) (operate.Messages, error) {
		q, err := b.query(c, source, topic)
		if q.Start = start; err != nil {
			return operate.Messages{}, err
		}
		return c.Browse(ctx, q, b.Cursor)
	}
	settle := func(commit bool) func(context.Context, *OfMessage) error {
		return func(ctx context.Context, r *OfMessage) error {
			if err := a.onTopicOf(ctx, r, auth.Pub|auth.Update); err != nil {
				return err
			}
			return c.Settle(ctx, admin.Ref(*r), commit)
		}
	}
	route(a, "POST /topics/{topic}/messages", "send", "Send the request's body as a message", func(ctx context.Context, r *sending) (client.Receipt, error) {
		m, err := r.message()
		if err != nil {
			return client.Receipt{}, err
		}
		return c.Send(ctx, m)
	})
	route(a, "GET /topics/{topic}/messages", "listMessages", "A page of a topic's messages; or from its end, those that arrive", func(ctx context.Context, r *struct {
		OfTopic
		Browsing
		Start admin.Start `query:"start" enum:"oldest,newest,end" default:"oldest"`
	},
	) (operate.Messages, error) {
		return browse(ctx, r.Browsing, admin.Queued, r.Topic, r.Start)
	})
	route(a, "GET /messages/{broker}/{logOffset}", "getMessage", "One message, with up to 2 MiB of its body", func(ctx context.Context, r *OfMessage) (admin.Message, error) {
		if err := a.onTopicOf(ctx, r, auth.Sub|auth.Get); err != nil {
			return admin.Message{}, err
		}
		return c.Message(ctx, admin.Ref(*r))
	})
	route(a, "GET /trace", "trace", "The story of each message that has an id or a key", func(ctx context.Context, r *struct {
		Topic string `query:"topic" doc:"It may be left out for an offset id, or on brokers with up to 200 topics"`
		Key   string `query:"key" required:"true" doc:"A key, a message id or an offset id"`
	},
	) (operate.Stories, error) {
		return c.Trace(ctx, admin.Clue(*r))
	})
	route(a, "GET /timers", "listTimers", "A page of the delayed messages and retries that are pending, the soonest first", func(ctx context.Context, r *held) (operate.Messages, error) {
		return browse(ctx, r.Browsing, admin.Timers, r.Topic, admin.Oldest)
	})
	action(a, "DELETE /timers/{broker}/{logOffset}", "cancelTimer", "Keep one from being delivered", func(ctx context.Context, r *OfMessage) error {
		if err := a.onTopicOf(ctx, r, auth.Pub|auth.Update); err != nil {
			return err
		}
		return c.CancelTimer(ctx, admin.Ref(*r))
	})
	route(a, "GET /transactions", "listTransactions", "A page of the undecided transactions, the oldest first", func(ctx context.Context, r *held) (operate.Messages, error) {
		return browse(ctx, r.Browsing, admin.Transactions, r.Topic, admin.Oldest)
	})
	action(a, "POST /transactions/{broker}/{logOffset}/commit", "commit", "Deliver one's message", settle(true))
	action(a, "POST /transactions/{broker}/{logOffset}/rollback", "rollBack", "Discard one's message", settle(false))
}
