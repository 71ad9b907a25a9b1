package http

import (
	"context"

	"github.com/apogee/apogee/internal/auth"
	"github.com/apogee/apogee/internal/broker/admin"
	"github.com/apogee/apogee/internal/operate"
)

type search struct {
	Containing string `query:"containing" doc:"Part of the name, in any case"`
	After      string `query:"after" doc:"The next of the page before"`
	Limit      int    `query:"limit" default:"100" minimum:"1" maximum:"1000"`
	All        bool   `query:"all" doc:"Also the system's own, and the topics for retries and dead letters"`
}

// OfTopic is the part of a path that names one.
type OfTopic struct {
	Topic string `path:"topic" example:"orders"`
}

type topicChange struct {
	OfTopic
	Brokers []string `query:"brokers" doc:"Only on these broker groups. Without it: those that have the topic, or for a new one all"`
	Body    *admin.TopicChange
}

func orZero[T any](p *T) (value T) {
	if p != nil {
		value = *p
	}
	return value
}

func (a *api) topics() {
	c := a.cluster
	route(a, "GET /topics", "listTopics", "A page of topics, by name", func(ctx context.Context, r *search) (operate.Topics, error) {
		return c.Topics(ctx, admin.Search(*r))
	})
	route(a, "GET /topics/{topic}", "getTopic", "A topic with its queues and the groups that read it", func(ctx context.Context, r *OfTopic) (operate.Topic, error) {
		return c.Topic(ctx, r.Topic)
	})
	route(a, "PUT /topics/{topic}", "putTopic", "Create a topic, or change it", func(ctx context.Context, r *topicChange) (operate.Topic, error) {
		if err := toPut(ctx, (*auth.Caller).OnTopic, r.Topic, func() error { _, err := c.Topic(ctx, r.Topic); return err }); err != nil {
			return operate.Topic{}, err
		}
		return c.ChangeTopic(ctx, r.Topic, orZero(r.Body), r.Brokers, false)
	})
	route(a, "PATCH /topics/{topic}", "changeTopic", "Change a topic that exists", func(ctx context.Context, r *topicChange) (operate.Topic, error) {
		return c.ChangeTopic(ctx, r.Topic, orZero(r.Body), r.Brokers, true)
	})
	action(a, "DELETE /topics/{topic}", "deleteTopic", "Delete a topic with its messages, timers and transactions", func(ctx context.Context, r *OfTopic) error {
		return c.DeleteTopic(ctx, r.Topic)
	})
}
