//go:build linux

// Package deploy follows the recipes of docs/clusters.md and docs/clusters-operations.md, and
// checks with stock clients what those pages promise.
package deploy

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/rlog"

	"github.com/apogee/apogee/compat/internal/harness"
	"github.com/apogee/apogee/compat/internal/recipe"
)

const (
	setUp, operations = "clusters.md", "clusters-operations.md"

	// The machines, as the pages call them.
	first, second, third, fourth = "10.0.0.11", "10.0.0.12", "10.0.0.13", "10.0.0.14"
	nodeA, nodeB, nodeC, nodeD   = "10.0.0.21", "10.0.0.22", "10.0.0.23", "10.0.0.24"

	// As [site.roles] puts them.
	masterAndSlave = "broker-a: 11 master, 12 slave"
	threeVoters    = "broker-a: 11 leader, 12 follower, 13 follower"
	eachAtHome     = "broker-a: 21 leader, 22 follower, 23 follower; broker-b: 21 follower, 22 leader, 23 follower; broker-c: 21 follower, 22 follower, 23 leader"
)

func TestMain(m *testing.M) {
	rlog.SetLogLevel("fatal")
	os.Exit(harness.Main(m))
}

type site struct {
	*recipe.Site
	t *testing.T
}

// newSite returns machines that have the cluster's credentials.
func newSite(t *testing.T, variables ...string) site {
	t.Helper()
	harness.ApogeeOnly(t, "has other commands for its clusters")
	s := site{recipe.NewSite(t), t}
	s.Variables = variables
	s.Follow(setUp, "Credentials")
	return s
}

// deploy follows the first commands under each heading, and waits for the roles.
func (s site) deploy(roles string, headings ...string) site {
	s.t.Helper()
	for _, heading := range headings {
		s.Follow(setUp, heading, 0)
	}
	s.AwaitHealthy()
	s.awaitRoles(roles)
	return s
}

// nameServers returns the list that the recipe has exported.
func (s site) nameServers() string {
	s.t.Helper()
	list := s.Variable("NAMESRV_ADDR")
	if list == "" {
		s.t.Fatal("the recipe has not exported NAMESRV_ADDR")
	}
	return list
}

// roles sums up apogee cluster status: the end of each node's address, and its role or else what ails it.
func (s site) roles() (string, error) {
	out, err := s.Try(recipe.Operator, "apogee cluster status --json -n '"+s.nameServers()+"'")
	var groups []harness.Group
	if err != nil || json.Unmarshal([]byte(out), &groups) != nil {
		return "", fmt.Errorf("apogee cluster status: %w\n%s", err, out)
	}
	var all []string
	for _, g := range groups {
		var copies []string
		for _, c := range g.Copies {
			host, _, _ := strings.Cut(strings.TrimPrefix(c.Node, "10.0.0."), ":")
			if c.State != "ok" {
				c.Role = c.State
			}
			copies = append(copies, host+" "+c.Role)
		}
		all = append(all, g.Name+": "+strings.Join(copies, ", "))
	}
	return strings.Join(all, "; "), nil
}

// awaitRoles waits for any one of the summaries.
func (s site) awaitRoles(summaries ...string) {
	s.t.Helper()
	harness.Await(s.t, harness.Patience, func() error {
		got, err := s.roles()
		for _, summary := range summaries {
			if got == summary {
				return nil
			}
		}
		pause()
		return fmt.Errorf("the roles are %q (%w), not %q", got, err, summaries)
	})
}

// settle makes a voter the group's home. Otherwise any of them might win an election that a busy machine has caused.
func (s site) settle(home, roles string) {
	s.t.Helper()
	s.Run(recipe.Operator, "apogee cluster transfer "+home)
	s.awaitRoles(roles)
}

// voters deploys three, which the first leads.
func (s site) voters() site {
	s.t.Helper()
	s.Follow(setUp, "Name servers")
	s.Follow(setUp, "Voters")
	s.AwaitHealthy()
	s.awaitRoles(threeVoters, "broker-a: 11 follower, 12 leader, 13 follower", "broker-a: 11 follower, 12 follower, 13 leader")
	s.settle(first, threeVoters)
	return s
}

func (s site) wipe(machine string) {
	s.t.Helper()
	s.On(machine).Kill()
	must(s.t, os.RemoveAll(s.Path(machine, "apogee-data")))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is missing from:\n%s", part, text)
		}
	}
}
