package console

import (
	"errors"
	"html"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/apogee/apogee/internal/broker/admin"
	"github.com/apogee/apogee/internal/cluster/control"
	"github.com/apogee/apogee/internal/operate"
)

// These tests give templates the answers that are slow to bring about in a broker.

const markup = `"'><x-injected>`

var (
	noon      = time.Date(2027, 3, 1, 12, 0, 0, 0, time.UTC)
	markedUp  = map[string]string{markup: markup}
	oddClient = admin.Client{ID: markup, Address: markup, Language: markup, Broadcast: true, Subscriptions: markedUp}
	oddLetter = admin.Message{
		Ref: admin.Ref{Broker: markup}, ID: markup, Topic: markup, Tag: markup, Keys: []string{markup}, OrderKey: markup, Properties: markedUp, Body: markup, Size: 5000,
		ProducerGroup: markup, OriginTopic: markup, OnlyFor: markup, Attempts: 2, StoredAt: noon, Due: noon, RedrivenAt: noon,
	}
)

// render returns a page's text, having checked that none of the markup has got into it.
func render(t *testing.T, l *language, v view) string {
	t.Helper()
	var page strings.Builder
	v.request = httptest.NewRequest(http.MethodGet, "/", nil)
	if err := templatesOf(v.Page, func() time.Time { return noon })[l]().Execute(&page, &v); err != nil {
		t.Fatal(err)
	}
	if strings.Contains(page.String(), "<x-injected") || strings.Contains(page.String(), "ZgotmplZ") {
		t.Errorf("%s has markup from its data, or a broken address:\n%s", v.Page, &page)
	}
	return html.UnescapeString(regexp.MustCompile(`<[^>]*>`).ReplaceAllString(page.String(), " "))
}

func wantText(t *testing.T, page string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(page, part) {
			t.Errorf("%q is not in: %s", part, strings.Join(strings.Fields(page), " "))
		}
	}
}

func TestEveryFindingIsWordedFromItsFields(t *testing.T) {
	g := explainedGroup{}
	for _, cause := range valuesOf[admin.Finding]("Cause") {
		g.Findings = append(g.Findings, admin.Finding{
			Cause: admin.Cause(cause), Since: noon.Add(-90 * time.Second), Topic: "orders", Message: &oddLetter, Clients: []admin.Client{oddClient},
			Place: &admin.Place{Broker: "broker-b", Queue: 3, Committed: 1234}, Client: markup, Attempt: 2, Detail: markup, Until: noon.Add(time.Minute),
		})
	}
	for l, facts := range map[*language][]string{english: {"broker-b, queue 3, offset 1,234", "1 min 30 s ago"}, chinese: {"broker-b，队列 3，位点 1,234", "1 分 30 秒前"}} {
		page := render(t, l, view{Page: "group", Group: "billing", Data: g})
		wantText(t, page, append(facts, markup, "12:01:00")...)
		for _, f := range g.Findings {
			wantText(t, page, l.word("cause", f.Cause), l.word("cure", f.Cause))
		}
	}
}

func TestEveryEventAndFateIsWorded(t *testing.T) {
	story := admin.Story{Message: oddLetter, State: "delivered"}
	for _, what := range valuesOf[admin.Event]("What") {
		story.Events = append(story.Events, admin.Event{What: what, At: noon, Group: markup, Attempt: 2})
	}
	for _, state := range valuesOf[admin.Fate]("State") {
		story.Groups = append(story.Groups, admin.Fate{Group: markup, State: state, Until: noon, Attempt: 2, Client: markup})
	}
	page := render(t, chinese, view{Page: "trace", Data: operate.Stories{Stories: []admin.Story{story}}})
	wantText(t, page, "第 2 次投递", "共 4.9 KiB，仅显示前 15 B。")
	for _, e := range story.Events {
		wantText(t, page, chinese.word("event", e.What))
	}
	for _, f := range story.Groups {
		wantText(t, page, chinese.word("fate", f.State))
	}
}

func TestListsOfMessagesEscapeThem(t *testing.T) {
	l := listing{Messages: operate.Messages{Messages: []admin.Message{oddLetter}, More: true, Cursor: markup}, Criteria: admin.Criteria{SQL: markup}}
	for _, page := range []string{"topic-messages", "group-letters", "timers", "transactions"} {
		wantText(t, render(t, english, view{Page: page, Data: l}), markup, "Next page")
	}
}

func TestAClusterInTrouble(t *testing.T) {
	o := overview{
		Overview: operate.Overview{Brokers: []admin.Summary{{Broker: "broker-a", DiskFull: true}}},
		Nodes:    []control.GroupStatus{{Name: "broker-a", Copies: []control.CopyStatus{{Role: "follower", State: "catching up", Lag: 4321}, {State: "down", Problem: markup}}}},
	}
	wantText(t, render(t, english, view{Page: "overview", Data: o}), "Disk full", "Catching up", "4,321", "Down", markup)
	wantText(t, render(t, english, view{Page: "overview", Data: overview{NodesErr: errors.New("no name server answers")}}), "no name server answers", "No broker is registered")
}

func TestAnIncompleteAnswerPromisesNothing(t *testing.T) {
	reach := operate.Reach{Unreachable: []operate.Absence{{Broker: "broker-b", Error: "it has no master"}}}
	for _, tc := range []struct {
		page    string
		data    any
		promise string
	}{
		{"topics", operate.Topics{}, "There are no topics"},
		{"group", explainedGroup{}, "Nothing is holding"},
		{"timers", listing{}, "No delayed message"},
		{"trace", operate.Stories{}, "No message has"},
	} {
		wantText(t, render(t, english, view{Page: tc.page, Data: tc.data}), tc.promise)
		page := render(t, english, view{Page: tc.page, Data: tc.data, Reach: reach})
		if wantText(t, page, "broker-b", "it has no master"); strings.Contains(page, tc.promise) {
			t.Errorf("%s says %q without every broker group", tc.page, tc.promise)
		}
	}
}
