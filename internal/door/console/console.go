// Package console is the door for an operator's browser.
//
// Its handlers only read. Each change is a form that static/api.js sends to the HTTP API, so what
// guards the API guards the console too.
//
//	console.go     the addresses, and how a page is answered
//	read.go, messages.go   what each page asks of the cluster
//	users.go       who has logged in, and the pages about users
//	template.go, format.go   what the templates in pages/ can call
//	language.go, vocabulary.go, zh.json   English and Chinese
//	static.go      the stylesheet and the scripts, in static/
package console

import (
	"bytes"
	"cmp"
	"context"
	"net/http"
	"net/url"
	"strings"

	httpdoor "github.com/apogee/apogee/internal/door/http"
	"github.com/apogee/apogee/internal/operate"
	"github.com/apogee/apogee/internal/refusal"
)

// A view is what a page's template is given.
type view struct {
	Page, Section string
	Topic, Group  string // that the path names
	Query         url.Values
	Topics        []string // for a form to suggest
	Visitor       visitor
	Data          any
	Err           error
	// Absent means that the page's subject does not exist, so only Err is shown.
	Absent bool
	operate.Reach

	request *http.Request
}

// A reader fills in a view's Data and Reach.
type reader func(context.Context, *operate.Cluster, *view) error

// Handler serves the console. It parses a page's template when that is first asked for.
func Handler(c *operate.Cluster) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /static/{file}", static())
	for _, p := range []struct {
		path, page, section string
		read                reader
	}{
		{"/{$}", "overview", "overview", readOverview},
		{"/topics", "topics", "topics", readTopics},
		{"/new-topic", "topic-new", "topics", nil},
		{"/topics/{topic}", "topic", "topics", readTopic},
		{"/topics/{topic}/messages", "topic-messages", "topics", readMessages},
		{"/topics/{topic}/tail", "topic-tail", "topics", readTopic},
		{"/topics/{topic}/settings", "topic-settings", "topics", readTopic},
		{"/groups", "groups", "groups", readGroups},
		{"/new-group", "group-new", "groups", nil},
		{"/groups/{group}", "group", "groups", readExplainedGroup},
		{"/groups/{group}/dead-letters", "group-letters", "groups", readLetters},
		{"/groups/{group}/reset", "group-reset", "groups", readReset},
		{"/groups/{group}/settings", "group-settings", "groups", readGroup},
		{"/dead-letters", "letters", "letters", readGroupsWithLetters},
		{"/trace", "trace", "trace", readStories},
		{"/messages/{broker}/{logOffset}", "message", "trace", readMessage},
		{"/timers", "timers", "timers", readTimers},
		{"/transactions", "transactions", "transactions", readTransactions},
		{"/send", "send", "send", nil},
		{"/users", "users", "users", readUsers},
		{"/users/{user}", "user", "users", readUser},
		{httpdoor.LoginPath, "login", "", readLogin},
		{"/", "nowhere", "", readNothing},
	} {
		templates := templatesOf(p.page, c.Now)
		mux.HandleFunc("GET "+p.path, func(w http.ResponseWriter, r *http.Request) {
			v := &view{Page: p.page, Section: p.section, Topic: r.PathValue("topic"), Group: r.PathValue("group"), Query: r.URL.Query(), request: r}
			if v.Visitor = visitorOf(r.Context(), c); p.read != nil {
				v.fail(p.read(r.Context(), c, v))
			}
			var page bytes.Buffer
			if err := templates[languageOf(r)]().Execute(&page, v); err != nil {
				c.Log.Error("the console cannot show a page", "page", p.page, "error", err)
				http.Error(w, "this page cannot be shown, which is a bug in Apogee: "+err.Error(), http.StatusInternalServerError)
				return
			}
			w.Header().Set("Content-Type", "text/html; charset=utf-8")
			w.Header().Set("Cache-Control", "no-store")
			if v.Err != nil {
				w.WriteHeader(httpdoor.StatusOf(v.Err))
			}
			_, _ = page.WriteTo(w) // the browser has gone
		})
	}
	return mux
}

func (v *view) fail(err error) {
	if err != nil {
		kind := refusal.KindOf(err)
		v.Err, v.Data, v.Absent = err, nil, v.Topic != "" && kind == refusal.NoTopic || v.Group != "" && kind == refusal.NoGroup
	}
}

// Trouble names the kind of Err, as the vocabulary does.
func (v *view) Trouble() string {
	kinds := map[int]string{http.StatusBadRequest: "invalid", http.StatusForbidden: "forbidden", http.StatusNotFound: "missing", http.StatusServiceUnavailable: "unavailable"}
	return cmp.Or(kinds[httpdoor.StatusOf(v.Err)], "failed")
}

// Get returns a parameter, without the spaces that come with pasting.
func (v *view) Get(name string) string { return strings.TrimSpace(v.Query.Get(name)) }

// With returns this page's address with one parameter changed, or if the value is empty removed.
func (v *view) With(name, value string) string {
	query := v.request.URL.Query()
	if query.Set(name, value); value == "" {
		query.Del(name)
	}
	return v.request.URL.EscapedPath() + "?" + query.Encode()
}
