package cli

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/spf13/cobra"

	"github.com/apogee/apogee/internal/address"
	"github.com/apogee/apogee/internal/auth"
	httpdoor "github.com/apogee/apogee/internal/door/http"
	"github.com/apogee/apogee/internal/server"
)

// A session is one command's calls to the HTTP API.
type session struct {
	*cobra.Command
	servers []string // the first that takes a connection answers for the whole cluster
	asJSON  bool
	client  *http.Client
}

// apiCommand adds the flags that every command has which calls the API.
func apiCommand(command *cobra.Command, run func(s *session, args []string) error) *cobra.Command {
	connectionFlags(command.Flags())
	command.Flags().StringP("server", "s", "", "any node's HTTP address, if it is not the usual port of a name server's host (default: APOGEE_SERVER)")
	command.Flags().Bool("json", false, "print JSON; a list has one object on each line")
	command.RunE = func(command *cobra.Command, args []string) error {
		s, err := newSession(command)
		if err != nil {
			return err
		}
		defer s.client.CloseIdleConnections()
		return run(s, args)
	}
	return command
}

func newSession(command *cobra.Command) (*session, error) {
	f := command.Flags()
	s, given := &session{Command: command, asJSON: f.Lookup("json").Value.String() == "true"}, f.Lookup("server").Value.String()
	secure, err := tlsOf(f)
	if err != nil {
		return nil, err
	}
	s.client = &http.Client{Transport: &http.Transport{
		Proxy: http.ProxyFromEnvironment, DialContext: (&net.Dialer{Timeout: 3 * time.Second}).DialContext,
		TLSClientConfig: secure, TLSHandshakeTimeout: 10 * time.Second, ResponseHeaderTimeout: time.Minute,
	}}
	scheme := "http://"
	if secure != nil {
		scheme = "https://"
	}
	if given == "" && !f.Changed("namesrv-addr") {
		given = os.Getenv("APOGEE_SERVER")
	}
	if given = strings.TrimRight(strings.TrimSpace(given), "/"); strings.Contains(given, "://") {
		if secure != nil && !strings.HasPrefix(strings.ToLower(given), scheme) {
			return nil, errors.New("TLS is asked for, but the server's address is not https://; write that, or only HOST:PORT")
		}
		s.servers = []string{given}
		return s, nil
	} else if given != "" {
		addresses, err := address.List(given)
		addresses, _ = address.WithPorts(addresses, server.DefaultConfig().HTTPPort)
		for _, at := range addresses {
			s.servers = append(s.servers, scheme+at)
		}
		return s, err
	}
	addresses, err := nameServersOf(f)
	for _, at := range addresses {
		host, port, _ := net.SplitHostPort(at)
		if port != strconv.Itoa(address.NameServerPort) { // the usual HTTP port there may be another cluster's
			return nil, fmt.Errorf("the name server %s is not on its usual port, so its HTTP port is not known; give --server HOST:PORT", at)
		}
		for _, port := range []int{server.DefaultConfig().HTTPPort, namesrvHTTPPort} {
			s.servers = append(s.servers, scheme+net.JoinHostPort(host, strconv.Itoa(port)))
		}
	}
	return s, err
}

// A request is a call to the API.
type request struct {
	method string
	path   []string
	query  url.Values
	body   any
}

func get(query url.Values, path ...string) request { return request{http.MethodGet, path, query, nil} }

// open returns the body of a successful answer.
func (s *session) open(r request) (io.ReadCloser, error) {
	target, body := httpdoor.Prefix, []byte(nil)
	for _, part := range r.path {
		if strings.Trim(part, ".") == "" { // it would name another operation
			return nil, fmt.Errorf("%q is not a name; see %s --help", part, s.CommandPath())
		}
		target += "/" + url.PathEscape(part)
	}
	if r.body != nil {
		var err error
		if body, err = json.Marshal(r.body); err != nil {
			return nil, err
		}
	}
	var first error
	for _, at := range s.servers {
		call, err := http.NewRequestWithContext(s.Context(), r.method, at+target+"?"+r.query.Encode(), bytes.NewReader(body))
		if err != nil {
			return nil, fmt.Errorf("--server: %w", err)
		}
		call.Header.Set("Content-Type", "application/json")
		if c := credentials(); c.AccessKey != "" { // so that the password itself is not sent
			date, authorization := auth.SignDate(c.AccessKey, c.SecretKey, time.Now())
			call.Header.Set(auth.DateHeader, date)
			call.Header.Set("Authorization", authorization)
		}
		response, err := s.client.Do(call)
		if failure, ok := errors.AsType[*net.OpError](err); ok && failure.Op == "dial" {
			if first == nil {
				first = failure
			}
			continue
		} else if s.servers = []string{at}; err != nil && strings.Contains(err.Error(), "tls: ") {
			return nil, fmt.Errorf("%s: %w", at, errors.Unwrap(err))
		} else if err != nil {
			return nil, fmt.Errorf("%w; check that %s is a node's --http-port", errors.Unwrap(err), at)
		} else if response.StatusCode >= http.StatusMultipleChoices {
			return nil, problemOf(response)
		}
		return response.Body, nil
	}
	return nil, fmt.Errorf("no node answers (%w); start one, or give --server HOST:PORT", first)
}

func problemOf(response *http.Response) error {
	defer func() { _ = response.Body.Close() }()
	text, _ := io.ReadAll(io.LimitReader(response.Body, 64<<10)) // the status is told in any case
	var problem huma.ErrorModel
	if json.Unmarshal(text, &problem) != nil || problem.Detail == "" {
		return fmt.Errorf("%s answered %s: %s", response.Request.URL.Host, response.Status, printable(fmt.Sprintf("%.300s", bytes.TrimSpace(text))))
	}
	for _, detail := range problem.Errors {
		problem.Detail += fmt.Sprintf("; %s: %s", detail.Location, detail.Message)
	}
	return errors.New(printable(problem.Detail))
}

// call returns the zero value for an answer that has no content.
func call[Answer any](s *session, r request) (answer Answer, err error) {
	body, err := s.open(r)
	if err != nil {
		return answer, err
	}
	defer func() { _ = body.Close() }()
	if err := json.NewDecoder(body).Decode(&answer); err != nil && !errors.Is(err, io.EOF) {
		return answer, fmt.Errorf("the answer of %s cannot be read: %w", s.servers[0], err)
	}
	return answer, nil
}

// destructive gives a command the flag that answers its question.
func destructive(command *cobra.Command) *cobra.Command {
	command.Flags().BoolP("yes", "y", false, "do not ask")
	return command
}

// confirm asks, and fails unless the answer is yes.
func (s *session) confirm(format string, args ...any) error {
	question := printable(fmt.Sprintf(format, args...))
	if yes, _ := s.Flags().GetBool("yes"); yes {
		return nil
	} else if file, ok := s.InOrStdin().(*os.File); ok && !isTerminal(file) { // the input is somebody else's
		return fmt.Errorf("there is no terminal to ask on, so nothing was changed; add --yes to confirm this: %s", question)
	}
	fmt.Fprintf(s.ErrOrStderr(), "%s [y/N] ", question)
	typed := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(s.InOrStdin()).ReadString('\n') // the end of input is no
		typed <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case line := <-typed:
		if line == "y" || line == "yes" {
			return nil
		}
	case <-s.Context().Done():
	}
	return errors.New("nothing was changed; answer y, or add --yes")
}

// completing offers the names in a list of the API: "topics", "groups" or "users".
func completing(list string) cobra.CompletionFunc {
	return func(command *cobra.Command, _ []string, typed string) (names []cobra.Completion, _ cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(command.Context(), 2*time.Second)
		defer cancel()
		command.SetContext(ctx)
		if s, err := newSession(command); err == nil {
			page, _ := call[map[string]json.RawMessage](s, get(url.Values{"containing": {typed}, "limit": {"1000"}}, list))
			var rows []struct{ Name string }
			_ = json.Unmarshal(page[list], &rows) // a failure offers nothing
			for _, row := range rows {
				if strings.HasPrefix(row.Name, typed) {
					names = append(names, row.Name)
				}
			}
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}

// named has a command take one topic, group or user.
func named(what string, command *cobra.Command) *cobra.Command {
	command.Args, command.ValidArgsFunction = oneArgument(what), completing(what+"s")
	return command
}

func topicFlag(command *cobra.Command, help string) *string {
	name := command.Flags().StringP("topic", "t", "", help)
	_ = command.RegisterFlagCompletionFunc("topic", completing("topics")) // the flag has just been made
	return name
}

// ifGiven returns a flag's value, or nil if it was left out.
func ifGiven[T any](command *cobra.Command, flag string, value *T) *T {
	if command.Flags().Changed(flag) {
		return value
	}
	return nil
}
