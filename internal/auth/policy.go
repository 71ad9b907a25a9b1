package auth

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/apogee/apogee/internal/refusal"
)

// Actions is a set of them. A check passes if any one is allowed.
type Actions uint8

// The actions of RocketMQ's ACL 2.0.
const (
	Pub Actions = 1 << iota
	Sub
	Create
	Update
	Delete
	Get
	List
	All = 1<<iota - 1
)

var actionNames = []string{"Pub", "Sub", "Create", "Update", "Delete", "Get", "List"}

func (a Actions) names() (names []string) {
	for i, name := range actionNames {
		if a&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return names
}

// A Kind is a type of resource.
type Kind string

// The kinds.
const (
	Cluster Kind = "Cluster"
	Topic   Kind = "Topic"
	Group   Kind = "Group"
	// anyKind is that of the resource "*".
	anyKind Kind = ""
)

// An Entry allows or denies actions on some resources.
type Entry struct {
	Resource  string   `json:"resource" doc:"Topic:, Group: or Cluster: and then a name, a prefix* or *; or a bare *" example:"Topic:orders-*"`
	Actions   []string `json:"actions" doc:"Of Pub, Sub, Create, Update, Delete, Get, List and All"`
	SourceIPs []string `json:"sourceIps,omitempty" doc:"It applies only to clients at these IPs or CIDR ranges"`
	Deny      bool     `json:"deny,omitempty"`
	Default   bool     `json:"default,omitempty" doc:"It applies only if no other entry does"`
}

// within reports whether another entry says all that this one does.
func (e Entry) within(other Entry) bool {
	return e.samePlace(other) && e.Deny == other.Deny && (other.SourceIPs == nil || slices.Equal(e.SourceIPs, other.SourceIPs)) &&
		!slices.ContainsFunc(e.Actions, func(name string) bool { return !slices.Contains(other.Actions, name) && other.Actions[0] != "All" })
}

func (e Entry) samePlace(other Entry) bool {
	return e.Resource == other.Resource && e.Default == other.Default
}

// A resource is one by name, or with prefix all that begin so.
type resource struct {
	kind   Kind
	name   string
	prefix bool
}

const maxResourceBytes = 255

func parseResource(text string) (r resource, err error) {
	if text = strings.TrimSpace(text); text == "*" {
		return resource{prefix: true}, nil
	}
	kind, name, _ := strings.Cut(text, ":")
	for _, known := range []Kind{Cluster, Topic, Group} {
		if strings.EqualFold(strings.TrimSpace(kind), string(known)) {
			r.kind = known
		}
	}
	name = strings.TrimSpace(name)
	if r.name, r.prefix = strings.CutSuffix(name, "*"); r.kind == anyKind || name == "" || len(text) > maxResourceBytes || strings.ContainsAny(r.name, "*, ") {
		return r, refusal.Invalid.Errorf("%.300q is not a resource; write Topic:, Group: or Cluster: and then a name, a prefix* or *", text)
	}
	return r, nil
}

func (r resource) String() string {
	text := r.name
	if r.prefix {
		text += "*"
	}
	if r.kind != anyKind {
		text = string(r.kind) + ":" + text
	}
	return text
}

// A rule is an entry, ready for use.
type rule struct {
	resource
	actions Actions
	sources []netip.Prefix
	deny    bool
}

const maxSources = 64

// Check refuses an entry that no user could have, and gives any other its usual spelling.
func (e *Entry) Check() error {
	_, err := e.parse()
	return err
}

// parse also gives the entry its usual spelling.
func (e *Entry) parse() (r rule, err error) {
	if r.resource, err = parseResource(e.Resource); err != nil {
		return r, err
	}
	for _, name := range e.Actions {
		name = strings.TrimSpace(name)
		if at := slices.IndexFunc(actionNames, func(known string) bool { return strings.EqualFold(known, name) }); at >= 0 {
			r.actions |= 1 << at
		} else if r.actions = All; !strings.EqualFold(name, "All") {
			return r, refusal.Invalid.Errorf("%.40q is not an action; use %s or All", name, strings.Join(actionNames, ", "))
		}
	}
	if r.actions == 0 || len(e.SourceIPs) > maxSources {
		return r, refusal.Invalid.Errorf("the entry for %s needs an action, and at most %d source IPs", r.resource, maxSources)
	}
	var sources []string
	for _, text := range e.SourceIPs {
		text = strings.TrimSpace(text)
		source, err := netip.ParsePrefix(text)
		if ip, notIP := netip.ParseAddr(text); notIP == nil {
			source, err = ip.Unmap().Prefix(ip.Unmap().BitLen())
		}
		if err != nil {
			return r, refusal.Invalid.Errorf("%.60q is not a source; write an IP, or a range such as 10.0.0.0/24", text)
		}
		r.sources, sources = append(r.sources, source), append(sources, text)
	}
	if e.Resource, e.Actions, e.SourceIPs, r.deny = r.String(), r.actions.names(), sources, e.Deny; r.actions == All {
		e.Actions = []string{"All"}
	}
	return r, nil
}

func (r *rule) applies(action Actions, from netip.Addr) bool {
	return r.actions&action != 0 && (r.sources == nil || slices.ContainsFunc(r.sources, func(p netip.Prefix) bool { return p.Contains(from) }))
}

// A tier is a user's own rules or its default ones. No two have the same resource.
type tier struct {
	exact    map[resource]*rule
	prefixed []*rule // the longest first
}

// A policy is its tiers, of which the first that has a rule decides.
type policy [2]tier

// compile also gives the entries their usual spelling.
func compile(entries []Entry) (p policy, _ error) {
	p[0].exact, p[1].exact = map[resource]*rule{}, map[resource]*rule{}
	for i := range entries {
		r, err := entries[i].parse()
		if err != nil {
			return p, err
		} else if slices.ContainsFunc(entries[:i], entries[i].samePlace) {
			return p, refusal.Invalid.Errorf("there are two entries for %s; join them", r.resource)
		}
		t := &p[0]
		if entries[i].Default {
			t = &p[1]
		}
		if r.prefix {
			t.prefixed = append(t.prefixed, &r)
		} else {
			t.exact[r.resource] = &r
		}
	}
	for _, t := range p {
		slices.SortFunc(t.prefixed, func(a, b *rule) int { return cmp.Or(len(b.name)-len(a.name), len(b.kind)-len(a.kind)) })
	}
	return p, nil
}

// find returns the rule that decides one action, or nil.
func (p *policy) find(action Actions, kind Kind, name string, from netip.Addr) *rule {
	for i := range p {
		if r := p[i].exact[resource{kind: kind, name: name}]; r != nil && r.applies(action, from) {
			return r
		}
		for _, r := range p[i].prefixed {
			if (r.kind == kind || r.kind == anyKind) && strings.HasPrefix(name, r.name) && r.applies(action, from) {
				return r
			}
		}
	}
	return nil
}

// denies reports whether any rule denies an action on anything.
func (p *policy) denies(action Actions, from netip.Addr) bool {
	denies := func(r *rule) bool { return r.deny && r.applies(action, from) }
	for _, t := range p {
		for _, r := range t.exact {
			if denies(r) {
				return true
			}
		}
		if slices.ContainsFunc(t.prefixed, denies) {
			return true
		}
	}
	return false
}
