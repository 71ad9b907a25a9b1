package gate

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/apogee/apogee/internal/auth"
	"github.com/apogee/apogee/internal/operate"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/wire"
)

// These are mqadmin's requests about users and ACLs. It sends each to every broker, and each acts on
// the whole cluster, so all of them can be repeated.

// A manager returns the answer's body, or nil.
type manager func(context.Context, *operate.Cluster, *wire.Command) (any, error)

func (s *session) manage(request *wire.Command, serve manager) {
	request = request.Clone()
	s.conn.Go(request.Size(), func() {
		body, err := any(nil), refusal.Unavailable.Errorf("this node is starting; try again")
		if c := s.Cluster(); c != nil {
			body, err = serve(s.conn.Caller().With(context.Background()), c, request)
		}
		if err != nil {
			s.conn.Refuse(request.Header, err).Send()
		} else if body == nil {
			s.conn.Reply(request.Header, wire.Success).Send()
		} else {
			s.conn.Reply(request.Header, wire.Success).SendJSON(body)
		}
	})
}

const subjectPrefix = "User:"

func userOf(r *wire.Command) string {
	if r.Code >= wire.CreateACL {
		return strings.TrimPrefix(string(r.Field("subject")), subjectPrefix)
	}
	return string(r.Field("username"))
}

type userInfo struct {
	Name     string `json:"username"`
	Password string `json:"password,omitempty"` // never in an answer
	Type     string `json:"userType"`
	Status   string `json:"userStatus"`
}

// either reads one of two words. It returns nil if there is none.
func either(what, text, yes, no string) (*bool, error) {
	if text == "" {
		return nil, nil
	} else if !strings.EqualFold(text, yes) && !strings.EqualFold(text, no) {
		return nil, refusal.Invalid.Errorf("the %s is %.40q; use %s or %s", what, text, yes, no)
	}
	return new(strings.EqualFold(text, yes)), nil
}

func word(is bool, yes, no string) string {
	if is {
		return yes
	}
	return no
}

func changeUser(ctx context.Context, c *operate.Cluster, r *wire.Command, presence operate.Presence) (any, error) {
	var info userInfo
	if wire.UnmarshalBody(r.Body, &info) != nil { // its error might quote the password
		return nil, refusal.Invalid.Errorf("the body is not a user as JSON")
	}
	super, badType := either("user's type", info.Type, "Super", "Normal")
	disabled, badStatus := either("user's status", info.Status, "disable", "enable")
	change := auth.Change{Super: super, Disabled: disabled}
	if err := cmp.Or(badType, badStatus); err != nil {
		return nil, err
	} else if info.Password != "" {
		change.Password = &info.Password
	}
	_, err := c.ChangeUser(ctx, userOf(r), change, presence)
	return nil, err
}

func createUser(ctx context.Context, c *operate.Cluster, r *wire.Command) (any, error) {
	return changeUser(ctx, c, r, operate.New)
}

func updateUser(ctx context.Context, c *operate.Cluster, r *wire.Command) (any, error) {
	return changeUser(ctx, c, r, operate.Existing)
}

func deleteUser(ctx context.Context, c *operate.Cluster, r *wire.Command) (any, error) {
	_, err := c.DeleteUser(ctx, userOf(r))
	return nil, err
}

func infoOf(u auth.User) userInfo {
	return userInfo{Name: u.Name, Type: word(u.Super, "Super", "Normal"), Status: word(u.Disabled, "disable", "enable")}
}

func getUser(ctx context.Context, c *operate.Cluster, r *wire.Command) (any, error) {
	u, err := c.User(ctx, userOf(r))
	return infoOf(u.User), err
}

func listUsers(ctx context.Context, c *operate.Cluster, r *wire.Command) (any, error) {
	all, err := c.Users(ctx)
	infos := []userInfo{}
	for _, u := range all.Users {
		if strings.Contains(u.Name, string(r.Field("filter"))) {
			infos = append(infos, infoOf(u))
		}
	}
	return infos, err
}

type aclInfo struct {
	Subject  string       `json:"subject"`
	Policies []policyInfo `json:"policies"`
}

type policyInfo struct {
	Type    string      `json:"policyType"`
	Entries []entryInfo `json:"entries"`
}

type entryInfo struct {
	Resource  string   `json:"resource"`
	Actions   []string `json:"actions"`
	SourceIPs []string `json:"sourceIps"`
	Decision  string   `json:"decision"`
}

func putEntries(ctx context.Context, c *operate.Cluster, r *wire.Command) (any, error) {
	var (
		acl    aclInfo
		change auth.Change
	)
	if err := wire.UnmarshalBody(r.Body, &acl); err != nil {
		return nil, err
	}
	for _, policy := range acl.Policies {
		isDefault, badType := either("policy's type", cmp.Or(policy.Type, "Custom"), "Default", "Custom")
		for _, e := range policy.Entries {
			deny, badDecision := either("decision", cmp.Or(e.Decision, "missing"), "Deny", "Allow")
			if err := cmp.Or(badType, badDecision); err != nil {
				return nil, err
			}
			change.Put = append(change.Put, auth.Entry{Resource: e.Resource, Actions: e.Actions, SourceIPs: e.SourceIPs, Deny: *deny, Default: *isDefault})
		}
	}
	_, err := c.ChangeUser(ctx, userOf(r), change, operate.Existing)
	return nil, err
}

func removeEntries(ctx context.Context, c *operate.Cluster, r *wire.Command) (any, error) {
	isDefault, err := either("policy's type", cmp.Or(string(r.Field("policyType")), "Custom"), "Default", "Custom")
	if err != nil {
		return nil, err
	}
	change := auth.Change{Clear: true}
	if resource := string(r.Field("resource")); resource != "" {
		change = auth.Change{Remove: []auth.Target{{Resource: resource, Default: *isDefault}}}
	}
	_, err = c.ChangeUser(ctx, userOf(r), change, operate.Existing)
	return nil, err
}

// aclOf has only the resources that contain a text.
func aclOf(u auth.User, containing string) aclInfo {
	policies := []policyInfo{{Type: "Custom"}, {Type: "Default"}}
	for _, e := range u.Entries {
		p := &policies[0]
		if e.Default {
			p = &policies[1]
		}
		if strings.Contains(e.Resource, containing) {
			p.Entries = append(p.Entries, entryInfo{e.Resource, e.Actions, append([]string{}, e.SourceIPs...), word(e.Deny, "Deny", "Allow")})
		}
	}
	return aclInfo{subjectPrefix + u.Name, slices.DeleteFunc(policies, func(p policyInfo) bool { return p.Entries == nil })}
}

func getEntries(ctx context.Context, c *operate.Cluster, r *wire.Command) (any, error) {
	u, err := c.User(ctx, userOf(r))
	if len(u.Entries) == 0 {
		return nil, err
	}
	return aclOf(u.User, ""), nil
}

func listEntries(ctx context.Context, c *operate.Cluster, r *wire.Command) (any, error) {
	all, err := c.Users(ctx)
	acls := []aclInfo{}
	for _, u := range all.Users {
		if acl := aclOf(u, string(r.Field("resourceFilter"))); len(acl.Policies) > 0 && strings.Contains(acl.Subject, string(r.Field("subjectFilter"))) {
			acls = append(acls, acl)
		}
	}
	return acls, err
}
