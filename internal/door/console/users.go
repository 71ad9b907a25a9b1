package console

import (
	"context"
	"net/url"
	"slices"
	"strings"

	"github.com/apogee/apogee/internal/auth"
	"github.com/apogee/apogee/internal/operate"
)

// A visitor is who has logged in. At an open server it is the zero value. It decides only what pages
// offer: the API decides what is allowed.
type visitor struct {
	Name            string
	Super, ReadOnly bool
}

func visitorOf(ctx context.Context, c *operate.Cluster) visitor {
	caller := auth.CallerOf(ctx)
	if caller == nil {
		return visitor{}
	}
	changes := func(e auth.Entry) bool {
		return !e.Deny && slices.ContainsFunc(e.Actions, func(action string) bool { return action != "Get" && action != "List" && action != "Sub" })
	}
	v := visitor{Name: caller.Name(), Super: caller.AsSuper() == nil}
	v.ReadOnly = !v.Super && !slices.ContainsFunc(c.Guard.Users.Find(v.Name).Entries, changes)
	return v
}

// localPath returns next if it stays on this site. Browsers read a backslash as a slash, and drop tabs.
func localPath(next string) string {
	if _, err := url.Parse(next); err != nil || !strings.HasPrefix(next, "/") || strings.HasPrefix(next, "//") || strings.ContainsAny(next, "\\\t\r\n") {
		return "/"
	}
	return next
}

// readLogin gives the page to go on to. An open server has no form to show.
func readLogin(_ context.Context, c *operate.Cluster, v *view) error {
	v.Data = struct {
		Next string
		Open bool
	}{localPath(v.Get("next")), c.Guard == nil}
	return nil
}

func readUsers(ctx context.Context, c *operate.Cluster, v *view) error {
	if err := auth.CallerOf(ctx).AsSuper(); err != nil {
		return err
	}
	all, err := c.Users(ctx)
	v.Data, v.Reach = all, all.Reach
	return err
}

func readUser(ctx context.Context, c *operate.Cluster, v *view) error {
	if err := auth.CallerOf(ctx).AsSuper(); err != nil {
		return err
	}
	u, err := c.User(ctx, v.request.PathValue("user"))
	v.Data, v.Reach = u, u.Reach
	return err
}
