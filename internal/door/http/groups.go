package http

import (
	"context"
	"encoding/json"
	"net/http"
	"reflect"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/apogee/apogee/internal/auth"
	"github.com/apogee/apogee/internal/broker/admin"
	"github.com/apogee/apogee/internal/operate"
)

// OfGroup is the part of a path that names one.
type OfGroup struct {
	Group string `path:"group" example:"billing"`
}

type groupQuestion struct {
	OfGroup
	Topic string `query:"topic" doc:"Only the queues of this topic"`
}

type groupChange struct {
	OfGroup
	Body *admin.GroupChange
}

func (a *api) groups() {
	c := a.cluster
	route(a, "GET /groups", "listGroups", "A page of consumer groups, online or not, by name", func(ctx context.Context, r *search) (operate.Groups, error) {
		return c.Groups(ctx, admin.Search(*r))
	})
	route(a, "GET /groups/{group}", "getGroup", "A group with its members and its lag in each queue", func(ctx context.Context, r *groupQuestion) (operate.Group, error) {
		return c.Group(ctx, admin.GroupQuestion{Group: r.Group, Topic: r.Topic})
	})
	route(a, "GET /groups/{group}/explanation", "explainGroup", "Why a group is stuck", func(ctx context.Context, r *groupQuestion) (operate.Explanation, error) {
		return c.Explain(ctx, admin.GroupQuestion{Group: r.Group, Topic: r.Topic})
	})
	route(a, "PUT /groups/{group}", "putGroup", "Create a group, or change it", func(ctx context.Context, r *groupChange) (operate.Group, error) {
		if err := toPut(ctx, (*auth.Caller).OnGroup, r.Group, func() error { _, err := c.Group(ctx, admin.GroupQuestion{Group: r.Group}); return err }); err != nil {
			return operate.Group{}, err
		}
		return c.ChangeGroup(ctx, r.Group, orZero(r.Body), false)
	})
	route(a, "PATCH /groups/{group}", "changeGroup", "Change a group that exists", func(ctx context.Context, r *groupChange) (operate.Group, error) {
		return c.ChangeGroup(ctx, r.Group, orZero(r.Body), true)
	})
	action(a, "DELETE /groups/{group}", "deleteGroup", "Delete a group that has no member, with its offsets, retries and dead letters", func(ctx context.Context, r *OfGroup) error {
		return c.DeleteGroup(ctx, r.Group)
	})
	route(a, "POST /groups/{group}/reset", "resetGroup", "Move a group in a topic, or see what that would do", func(ctx context.Context, r *struct {
		OfGroup
		Body operate.Reset
	},
	) (operate.ResetOutcome, error) {
		caller := auth.CallerOf(ctx)
		if err := caller.LogRefusal("reset "+r.Group, caller.OnTopic(auth.Sub|auth.Get|auth.Update, r.Body.Topic)); err != nil {
			return operate.ResetOutcome{}, err
		}
		return c.Reset(ctx, r.Group, r.Body)
	})
	route(a, "GET /groups/{group}/dead-letters", "listDeadLetters", "A page of a group's dead letters", func(ctx context.Context, r *struct {
		OfGroup
		Browsing
		Start  admin.Start `query:"start" enum:"oldest,newest,end" default:"oldest"`
		Origin string      `query:"origin" doc:"The topic that they came from"`
	},
	) (operate.Messages, error) {
		q, err := r.query(c, admin.Queued, "")
		if q.Start, q.Origin = r.Start, r.Origin; err != nil {
			return operate.Messages{}, err
		}
		return c.DeadLetters(ctx, r.Group, q, r.Cursor)
	})
	a.redrive()
}

// A RedriveLine is one line of the answer to a redrive. The last has Done or Error.
type RedriveLine struct {
	Letter *admin.Redriven `json:"letter,omitempty"`
	Done   bool            `json:"done,omitempty"`
	Error  string          `json:"error,omitempty" doc:"Why it stopped early"`
}

const jsonLines = "application/x-ndjson"

func (a *api) redrive() {
	op := operation("POST /groups/{group}/dead-letters/redrive", "redrive", "Give dead letters to their group again, and to no other")
	op.Description = "It goes on for as long as the request stays open, and skips letters that have been redriven, so it can be stopped and run again."
	line := a.OpenAPI().Components.Schemas.Schema(reflect.TypeFor[RedriveLine](), true, "")
	op.Responses = map[string]*huma.Response{"200": {Description: "A line of JSON for each letter, and one at the end", Content: map[string]*huma.MediaType{jsonLines: {Schema: line}}}}
	register(a, op, func(ctx context.Context, r *struct {
		OfGroup
		Body operate.Redrive
	},
	) (*huma.StreamResponse, error) {
		// A consumer can give its dead letter any origin, so a user says which topic it means to write to.
		caller := auth.CallerOf(ctx)
		denied := caller.OnEverything(auth.Update)
		if denied != nil && r.Body.Origin != "" && len(r.Body.Letters) == 0 {
			denied = caller.OnTopic(auth.Pub|auth.Update, r.Body.Origin)
		}
		if caller.LogRefusal("redrive "+r.Group, denied) != nil {
			return nil, problem(denied)
		}
		// What is wrong from the start gets a status of its own.
		if _, err := a.cluster.DeadLetters(ctx, r.Group, admin.Query{Criteria: r.Body.Criteria, Start: admin.End}, ""); err != nil {
			return nil, problem(err)
		}
		return &huma.StreamResponse{Body: func(out huma.Context) {
			out.SetHeader("Content-Type", jsonLines)
			w, _ := out.BodyWriter().(http.ResponseWriter)
			control, encoder := http.NewResponseController(w), json.NewEncoder(w)
			_ = control.SetReadDeadline(time.Time{}) // or its passing would end the request
			// If the caller has gone, that ends ctx.
			write := func(line RedriveLine) {
				_ = control.SetWriteDeadline(time.Now().Add(time.Minute))
				_ = encoder.Encode(line)
				_ = control.Flush()
			}
			if err := a.cluster.Redrive(ctx, r.Group, r.Body, func(letter admin.Redriven) { write(RedriveLine{Letter: &letter}) }); err != nil {
				write(RedriveLine{Error: err.Error()})
			} else {
				write(RedriveLine{Done: true})
			}
		}}, nil
	})
}
