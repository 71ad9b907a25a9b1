package console_test

import (
	"fmt"
	"html"
	"io"
	"log/slog"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/apogee/apogee/internal/server"
)

// A site is the HTTP port of a broker in this process.
type site struct {
	t       *testing.T
	address string
}

func start(t *testing.T) site {
	t.Parallel()
	c := server.DefaultConfig()
	c.NamesrvPort, c.BrokerPort, c.GRPCPort, c.HTTPPort = 0, 0, 0, 0
	c.FS, c.DataDir, c.SegmentBytes, c.Log = vfs.NewMem(), "data", 1<<20, slog.New(slog.DiscardHandler)
	s, err := server.Start(c)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := s.Close(); err != nil {
			t.Error(err)
		}
	})
	return site{t, "http://" + s.HTTP}
}

// call takes a request such as "GET /topics", and returns an answer that has the status.
func (s site) call(request, body string, status int) string {
	s.t.Helper()
	method, path, _ := strings.Cut(request, " ")
	r, err := http.NewRequestWithContext(s.t.Context(), method, s.address+path, strings.NewReader(body))
	if err != nil {
		s.t.Fatal(err)
	}
	response, err := http.DefaultClient.Do(r)
	if err != nil {
		s.t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != status {
		s.t.Fatalf("%s: got %d (%v), want %d: %s", request, response.StatusCode, err, status, text)
	}
	return string(text)
}

var inline = regexp.MustCompile(`<style|<script[^>]*>[^<]|<[^>]* (style|on\w+)=|(src|href)="(\w+:|//)`)

// shows gets a page that has each of some texts, and none of those that begin with "!".
func (s site) shows(path string, status int, texts ...string) string {
	s.t.Helper()
	page := s.call("GET "+path, "", status)
	if found := inline.FindString(page); found != "" {
		s.t.Errorf("%s has something inline or from elsewhere: %s", path, found)
	}
	for _, text := range texts {
		if text, unwanted := strings.CutPrefix(text, "!"); strings.Contains(html.UnescapeString(page), text) == unwanted {
			s.t.Errorf("%s: having %q should be %t:\n%s", path, text, !unwanted, page)
		}
	}
	return page
}

func (s site) link(page, pattern string) string {
	s.t.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(page)
	if match == nil {
		s.t.Fatalf("nothing matches %s in:\n%s", pattern, page)
	}
	return html.UnescapeString(match[1])
}

const nextPage = `rel="next" href="([^"]*)"`

func TestAnEmptyBrokerSaysWhatToDo(t *testing.T) {
	s := start(t)
	for path, text := range map[string]string{
		"/": "No group has messages waiting", "/topics": "There are no topics yet", "/topics?q=x": "No name matches", "/groups": "no consumer groups yet",
		"/dead-letters": "No group has dead letters", "/trace": "Give a key", "/trace?key=x": "No message has that key", "/timers": "No delayed message",
		"/transactions": "No transaction is waiting", "/send?topic=orders": `value="orders"`, "/new-topic": "PUT /topics/{name}", "/new-group": "PUT /groups/{name}",
	} {
		s.shows(path, 200, text)
	}
}

func TestErrorsKeepTheFormThatCanCureThem(t *testing.T) {
	s := start(t)
	s.call("PUT /api/v1/topics/orders", "", 200)
	s.call("PUT /api/v1/groups/billing", "", 200)
	s.shows("/nowhere", 404, "No such page", "/nowhere")
	s.shows("/messages/broker-a/x", 404, "Not found")
	s.shows("/messages/broker-z/0", 404, "this cluster has broker-a")
	s.shows("/topics/order/messages", 404, "Not found", "!Live tail", "!Body contains")
	s.shows("/groups/biling/reset", 404, "biling", "!Move to")
	s.shows("/topics/orders/messages?sql=amount>", 400, "Correct it", `value="amount>"`)
	s.shows("/timers?since=yesterday", 400, "an age such as 15m", `value="yesterday"`)
	s.shows("/groups/billing/reset?topic=order&to=last", 404, `value="order"`, "!Apply this reset")
	s.shows("/groups/billing/reset?topic=orders&to=1&queue=-1", 400, "give its number")
	s.call("GET /static/nothing.js", "", 404)
}

func TestNamesArePagedAndSearched(t *testing.T) {
	s := start(t)
	for i := range 52 {
		s.call(fmt.Sprintf("PUT /api/v1/groups/Tenant-%02d", i), "", 200)
	}
	s.call("PUT /api/v1/groups/billing", "", 200)
	first := s.shows("/groups?q=+tenant+", 200, "Tenant-00", "Tenant-49", "!Tenant-50", "!First page", "Offline")
	s.shows(s.link(first, nextPage), 200, "!>Tenant-49", "Tenant-51", "!billing", "First page", "!Next page")

	s.call("PUT /api/v1/topics/ns%25a%7Cb", "", 200)
	s.shows(s.link(s.shows("/topics", 200, "!TBW102"), `href="(/topics/ns[^"]*)"`)+"/settings", 200, "<h1>ns%a|b</h1>", "DELETE /topics/ns%25a%7Cb")
	s.shows("/topics?all=on", 200, "TBW102")
}

func TestBrowsing(t *testing.T) {
	s := start(t)
	s.call("PUT /api/v1/topics/orders", `{"queues":1}`, 200)
	for i := range 55 {
		s.call(fmt.Sprintf("POST /api/v1/topics/orders/messages?key=k%d", i), fmt.Sprintf("body-%02d", i), 200)
	}
	s.call("POST /api/v1/topics/orders/messages", "\xff\x00", 200)
	latest := s.shows("/topics/orders/messages", 200, "body-54", "!body-00", "Binary, 2 B", "!Next page")
	s.shows(s.link(latest, `href="(/messages/[^"]*)"`), 200, "ff 00", "offset 55")
	s.shows(s.link(s.shows("/topics/orders/messages?start=oldest", 200, "body-00", "!body-50"), nextPage), 200, "!body-49", "body-50")
	found := s.shows("/topics/orders/messages?key=k1", 200, "body-01", "!body-02")
	s.shows(s.link(found, `href="(/trace\?[^"]*)"`), 200, "body-01", "Stored in its queue")
	s.shows("/topics/orders/messages?tags=none", 200, "No message matches")
}

func TestPagesChangeNothing(t *testing.T) {
	s := start(t)
	s.call("PUT /api/v1/groups/billing", "", 200)
	s.call("PUT /api/v1/topics/orders", `{"queues":1}`, 200)
	s.call("POST /api/v1/topics/orders/messages", "one", 200)
	s.call("POST /api/v1/groups/billing/reset", `{"topic":"orders","to":"first"}`, 200)
	s.shows("/groups/billing/reset?topic=orders&to=last&dryRun=false", 200, "to be skipped: 1.", `{"topic":"orders","to":"last"}`)
	s.shows("/groups/billing", 200, "No member is connected")
	s.shows("/groups/billing/reset?topic=orders&to=1h", 200, `"to":"2`) // the time that was previewed
	for _, method := range []string{"POST", "PUT", "DELETE"} {
		s.call(method+" /topics/orders/settings", "", 405)
	}
}
