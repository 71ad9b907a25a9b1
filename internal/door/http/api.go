package http

import (
	"context"
	"maps"
	"net/http"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/apogee/apogee/internal/cluster/control"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/operate"
	"github.com/apogee/apogee/internal/refusal"
)

// Prefix is that of the API's paths.
const Prefix = "/api/v1"

type api struct {
	huma.API
	cluster *operate.Cluster
}

// NewAPI returns the API's handler, and its description.
func NewAPI(c *operate.Cluster) (http.Handler, *huma.OpenAPI) {
	config, mux := huma.DefaultConfig("Apogee", "1"), http.NewServeMux()
	config.Info.Description = "Any node answers for the whole cluster. A failure is an RFC 9457 problem whose detail names the cause and the cure."
	// Its pages would load scripts from elsewhere, and its links to schemas clutter every answer.
	config.OpenAPIPath, config.DocsPath, config.SchemasPath, config.CreateHooks = Prefix+"/openapi", "", "", nil
	config.RejectUnknownQueryParameters = true
	config.Formats = maps.Clone(config.Formats)
	config.Formats["application/x-www-form-urlencoded"] = huma.DefaultJSONFormat // what curl -d calls any body
	// A body that is refused would be quoted, with any password in it.
	config.Transformers = []huma.Transformer{func(_ huma.Context, _ string, answer any) (any, error) {
		if failure, ok := answer.(*huma.ErrorModel); ok {
			for _, detail := range failure.Errors {
				detail.Value = nil
			}
		}
		return answer, nil
	}}
	config.Components.SecuritySchemes = map[string]*huma.SecurityScheme{"password": {Type: "http", Scheme: "basic"}}
	config.Security = []map[string][]string{{"password": {}}, {}}
	a := &api{humago.New(mux, config), c}
	route(a, "GET /overview", "overview", "Every broker group's rates, lag and disk", func(ctx context.Context, _ *struct{}) (operate.Overview, error) {
		return c.Overview(ctx)
	})
	route(a, "GET /cluster", "nodes", "Every copy of every broker group, with its role and its lag", func(ctx context.Context, _ *struct{}) ([]control.GroupStatus, error) {
		return c.Nodes(ctx)
	})
	a.topics()
	a.groups()
	a.messages()
	a.users()
	a.sessions()
	return mux, a.OpenAPI()
}

var statuses = map[refusal.Kind]int{
	refusal.Invalid: http.StatusBadRequest, refusal.IllegalMessage: http.StatusBadRequest, refusal.BadSubscription: http.StatusBadRequest,
	refusal.WrongType: http.StatusBadRequest, refusal.Forbidden: http.StatusForbidden, refusal.Settled: http.StatusConflict,
	refusal.NoTopic: http.StatusNotFound, refusal.NoGroup: http.StatusNotFound, refusal.NotFound: http.StatusNotFound,
	refusal.Unauthenticated: http.StatusUnauthorized, refusal.Throttled: http.StatusTooManyRequests,
	refusal.Unsupported: http.StatusNotImplemented, refusal.Unavailable: http.StatusServiceUnavailable,
}

// StatusOf returns the HTTP status that tells of an error.
func StatusOf(err error) int {
	if status, ok := statuses[refusal.KindOf(err)]; ok {
		return status
	}
	return http.StatusInternalServerError
}

func problem(err error) error {
	if err == nil {
		return nil
	}
	return huma.NewError(StatusOf(err), err.Error())
}

func operation(pattern, id, summary string) huma.Operation {
	method, path, _ := strings.Cut(pattern, " ")
	return huma.Operation{Method: method, Path: Prefix + path, OperationID: id, Summary: summary, MaxBodyBytes: message.MaxBodyBytes, BodyReadTimeout: 30 * time.Second}
}

// route adds an operation that answers with JSON.
func route[Request, Answer any](a *api, pattern, id, summary string, serve func(context.Context, *Request) (Answer, error)) {
	register(a, operation(pattern, id, summary), func(ctx context.Context, r *Request) (*struct{ Body Answer }, error) {
		answer, err := serve(ctx, r)
		return &struct{ Body Answer }{answer}, problem(err)
	})
}

// action adds one that answers with no content.
func action[Request any](a *api, pattern, id, summary string, serve func(context.Context, *Request) error) {
	register(a, operation(pattern, id, summary), func(ctx context.Context, r *Request) (*struct{}, error) { return nil, problem(serve(ctx, r)) })
}
