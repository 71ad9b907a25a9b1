package server_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"
)

// A browser calls the HTTP port.
type browser struct {
	t              *testing.T
	address        func() string
	client         *http.Client
	user, password string
}

func (b browser) as(user, password string) browser {
	b.user, b.password = user, password
	return b
}

func (b *broker) browser() browser {
	return browser{t: b.t, address: func() string { return b.HTTP }, client: &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}}
}

func (m *machine) browser() browser {
	transport := &http.Transport{DisableKeepAlives: true, DialContext: m.outside.Dial}
	return browser{t: m.t, address: func() string { return m.HTTP }, client: &http.Client{Transport: transport}}
}

// An answer is one from the HTTP port.
type answer struct {
	t       *testing.T
	request string
	status  int
	text    string
}

// call takes a request such as "GET /metrics", and the names and values of headers.
func (b browser) call(request, body string, headers ...string) answer {
	b.t.Helper()
	method, path, _ := strings.Cut(request, " ")
	r, err := http.NewRequestWithContext(b.t.Context(), method, "http://"+b.address()+path, strings.NewReader(body))
	if err != nil {
		b.t.Fatal(err)
	}
	if b.user != "" {
		r.SetBasicAuth(b.user, b.password)
	}
	for i := 0; i < len(headers); i += 2 {
		if r.Header.Set(headers[i], headers[i+1]); headers[i] == "Host" {
			r.Host = headers[i+1]
		}
	}
	response, err := b.client.Do(r)
	if err != nil {
		b.t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		b.t.Fatal(err)
	}
	return answer{b.t, request, response.StatusCode, string(text)}
}

// api calls an operation, with the content type that curl gives unless it is told another.
func (b browser) api(request string, body ...string) answer {
	b.t.Helper()
	return b.call(strings.Replace(request, " ", " /api/v1", 1), strings.Join(body, ""), "Content-Type", "application/x-www-form-urlencoded")
}

// at returns what is at a path such as "queues.0.lag". A * takes each of a list, and # its length.
func (a answer) at(path string) string {
	a.t.Helper()
	var document any
	decoder := json.NewDecoder(strings.NewReader(a.text))
	if decoder.UseNumber(); decoder.Decode(&document) != nil || a.status >= 300 {
		a.t.Fatalf("%s: %d %s", a.request, a.status, a.text)
	}
	return walk(document, strings.Split(path, "."))
}

func walk(value any, path []string) string {
	if value == nil {
		return ""
	} else if len(path) == 0 {
		return fmt.Sprint(value)
	} else if object, ok := value.(map[string]any); ok {
		return walk(object[path[0]], path[1:])
	}
	list, _ := value.([]any)
	var found []string
	for i, item := range list {
		if path[0] == "*" || path[0] == strconv.Itoa(i) {
			found = append(found, walk(item, path[1:]))
		}
	}
	if path[0] == "#" {
		return strconv.Itoa(len(list))
	}
	return strings.Join(found, " ")
}

// has checks for success, and for each "path=value".
func (a answer) has(facts ...string) answer {
	a.t.Helper()
	if a.status >= 300 {
		a.t.Fatalf("%s: %d %s", a.request, a.status, a.text)
	}
	for _, fact := range facts {
		if path, value, _ := strings.Cut(fact, "="); a.at(path) != value {
			a.t.Errorf("%s: %s is %q, want %q, in %s", a.request, path, a.at(path), value, a.text)
		}
	}
	return a
}

func (a answer) says(status int, parts ...string) {
	a.t.Helper()
	for _, part := range append(parts, "") {
		if a.status != status || !strings.Contains(a.text, part) {
			a.t.Errorf("%s: got %d %.3000s, want %d with %q", a.request, a.status, a.text, status, part)
			return
		}
	}
}

// ref returns the part of a path that names a message.
func (a answer) ref(path string) string {
	a.t.Helper()
	return a.at(path+".broker") + "/" + a.at(path+".logOffset")
}
