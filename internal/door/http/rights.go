package http

import (
	"context"
	"net/http"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/apogee/apogee/internal/auth"
	"github.com/apogee/apogee/internal/broker/admin"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/refusal"
)

// A right is what an operation needs, as far as its address tells.
type right func(*auth.Caller, huma.Context) error

// rights has every operation. Where a body names more, its handler asks the caller too.
var rights = map[string]right{
	"overview": onEverything(auth.Get), "nodes": func(c *auth.Caller, _ huma.Context) error { return c.OnCluster(auth.Get) },

	"listTopics": onEverything(auth.List), "getTopic": onTopic(auth.Get),
	"putTopic": onTopic(auth.Create | auth.Update), "changeTopic": onTopic(auth.Update), "deleteTopic": onTopic(auth.Delete),

	"listGroups": onEverything(auth.List), "getGroup": onGroupInTopic, "explainGroup": onGroupInTopic,
	"putGroup": onGroup(auth.Create | auth.Update), "changeGroup": onGroup(auth.Update), "deleteGroup": onGroup(auth.Delete),
	"resetGroup": onGroup(auth.Update), "listDeadLetters": onDeadLetters, "redrive": onGroup(auth.Update),

	"send": onTopic(auth.Pub), "listMessages": onTopic(auth.Sub | auth.Get), "getMessage": onMessage,
	"trace": onQueriedTopic, "listTimers": onQueriedTopic, "listTransactions": onQueriedTopic,
	"cancelTimer": onMessage, "commit": onMessage, "rollBack": onMessage,

	"listUsers": supersOnly, "putUser": supersOnly, "createUser": supersOnly, "changeUser": supersOnly, "deleteUser": supersOnly,
	"getUser": func(c *auth.Caller, r huma.Context) error {
		if r.Param("user") == c.Name() {
			return nil
		}
		return c.AsSuper()
	},
	"logIn": anybody, "logOut": anybody,
}

func anybody(*auth.Caller, huma.Context) error        { return nil }
func supersOnly(c *auth.Caller, _ huma.Context) error { return c.AsSuper() }

// onMessage leaves it to [api.onTopicOf].
func onMessage(*auth.Caller, huma.Context) error { return nil }

func onEverything(action auth.Actions) right {
	return func(c *auth.Caller, _ huma.Context) error { return c.OnEverything(action) }
}

func onTopic(actions auth.Actions) right {
	return func(c *auth.Caller, r huma.Context) error { return c.OnTopic(actions, r.Param("topic")) }
}

func onGroup(actions auth.Actions) right {
	return func(c *auth.Caller, r huma.Context) error { return c.OnGroup(actions, r.Param("group")) }
}

func onGroupInTopic(c *auth.Caller, r huma.Context) error {
	if err := c.OnGroup(auth.Get, r.Param("group")); err != nil || r.Query("topic") == "" {
		return err
	}
	return c.OnTopic(auth.Sub|auth.Get, r.Query("topic"))
}

func onDeadLetters(c *auth.Caller, r huma.Context) error {
	return c.OnTopic(auth.Sub|auth.Get, message.DeadLetterPrefix+r.Param("group"))
}

func onQueriedTopic(c *auth.Caller, r huma.Context) error {
	if name := r.Query("topic"); name != "" {
		return c.OnTopic(auth.Get, name)
	}
	return c.OnEverything(auth.Get)
}

// register adds an operation, which must have a right.
func register[Request, Answer any](a *api, op huma.Operation, serve func(context.Context, *Request) (*Answer, error)) {
	needed, known := rights[op.OperationID]
	if !known {
		panic("no right is set for the operation " + op.OperationID)
	}
	op.Middlewares = huma.Middlewares{func(ctx huma.Context, next func(huma.Context)) {
		r, w := humago.Unwrap(ctx)
		caller := auth.CallerOf(r.Context())
		if err := caller.LogRefusal(describe(r), needed(caller, ctx)); err != nil {
			fail(w, err)
			return
		}
		if next(ctx); r.Method != http.MethodGet && op.OperationID != "send" {
			caller.LogChange(describe(r), "status", ctx.Status())
		}
	}}
	huma.Register(a.API, op, serve)
}

// onTopicOf checks the right to a message that is named only by where it is.
func (a *api) onTopicOf(ctx context.Context, ref *OfMessage, actions auth.Actions) error {
	caller := auth.CallerOf(ctx)
	if caller.AsSuper() == nil {
		return nil
	}
	m, err := a.cluster.Message(ctx, admin.Ref(*ref))
	if err != nil {
		return err
	}
	return caller.OnTopicOfMessage(actions, m.Topic)
}

// toPut checks the right to create or else to update, of which the caller has at least one.
func toPut(ctx context.Context, may func(*auth.Caller, auth.Actions, string) error, name string, find func() error) error {
	caller, action := auth.CallerOf(ctx), auth.Update
	if may(caller, auth.Create, name) == nil && may(caller, auth.Update, name) == nil {
		return nil
	} else if err := find(); refusal.KindOf(err) == refusal.NoTopic || refusal.KindOf(err) == refusal.NoGroup {
		action = auth.Create
	} else if err != nil {
		return err
	}
	return caller.LogRefusal("put "+name, may(caller, action, name))
}

// only stands before what is not an operation of the API.
func only(check func(*auth.Caller) error, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		caller := auth.CallerOf(r.Context())
		if err := caller.LogRefusal(describe(r), check(caller)); err != nil {
			fail(w, err)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// Reads is the right to the metrics and to the console's pages, which show all topics and groups.
func Reads(c *auth.Caller) error { return c.OnEverything(auth.Get) }
