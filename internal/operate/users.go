package operate

import (
	"cmp"
	"context"
	"math/rand/v2"
	"reflect"
	"slices"
	"time"

	"github.com/apogee/apogee/internal/auth"
	"github.com/apogee/apogee/internal/broker/admin"
	"github.com/apogee/apogee/internal/refusal"
)

// Every broker group's log has all users, so that none needs another in order to serve. A change goes to
// each that can be reached, and each node keeps comparing its book with theirs.
const (
	usersInterval = time.Second
	// A change that keeps meeting others is given up after so many attempts.
	userAttempts = 5
)

var errOpen = refusal.Unsupported.Errorf("this server is open to all, so it has no users; start it with APOGEE_ADMIN_PASSWORD")

// FollowUsers keeps the node's book, and the logs of the groups that it leads, up to date until ctx ends.
func (c *Cluster) FollowUsers(ctx context.Context) {
	for ctx.Err() == nil {
		ledgers, _, err := c.readUsers(ctx)
		for _, l := range ledgers {
			if here, _ := c.Directory.Admin(ctx, l.broker); here != nil && !l.value.Same && err == nil {
				missing := slices.DeleteFunc(c.Guard.Users.Records(), func(r auth.Record) bool { return !r.Supersedes(here.Users.Find(r.Name)) })
				_, err = ask(ctx, c, l.broker, admin.PutUsers, admin.Amendment{Records: missing})
			}
		}
		if err != nil {
			c.Log.Debug("users cannot be compared with the broker groups'", "error", err)
		}
		pause := usersInterval
		if !c.Guard.Informed.Load() {
			pause /= 5
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

// readUsers adds to the node's book what the groups have. It does not wait long, so that a
// group which is away hardly delays a revocation.
func (c *Cluster) readUsers(ctx context.Context) ([]answer[admin.Ledger], Reach, error) {
	if c.Guard == nil {
		return nil, Reach{}, errOpen
	}
	ctx, cancel := context.WithTimeout(ctx, 2*usersInterval)
	defer cancel()
	ledgers, reach, err := gather(ctx, c, admin.GetUsers, c.Guard.Users.Digest())
	for _, l := range ledgers {
		for _, r := range l.value.Records {
			err = cmp.Or(err, c.Guard.Users.Merge(r))
		}
		c.Guard.Informed.Store(true)
	}
	return ledgers, reach, err
}

// Users are all of them, but for the nodes' own administrator.
type Users struct {
	Users []auth.User `json:"users"`
	Reach
}

// Users returns them by name.
func (c *Cluster) Users(ctx context.Context) (all Users, err error) {
	all.Users = []auth.User{}
	if _, all.Reach, err = c.readUsers(ctx); err != nil {
		return all, err
	}
	for _, r := range c.Guard.Users.Records() {
		if r.Exists() {
			all.Users = append(all.Users, r.User)
		}
	}
	return all, nil
}

// An Account is a user, with the broker groups that learn of any change to it only when they are back.
type Account struct {
	auth.User
	Reach
}

func errNoUser(name string) error { return refusal.NotFound.Errorf("there is no user %.80q", name) }

// User returns one.
func (c *Cluster) User(ctx context.Context, name string) (u Account, err error) {
	if _, u.Reach, err = c.readUsers(ctx); err != nil {
		return u, err
	} else if name == auth.Admin {
		u.User = auth.User{Name: name, Super: true}
	} else if r := c.Guard.Users.Find(name); r.Exists() {
		u.User = r.User
	} else {
		err = errNoUser(name)
	}
	return u, err
}

// A Presence is what a change expects of its user.
type Presence uint8

// The presences. A change that would leave a user as it is may be repeated as New.
const (
	Either Presence = iota
	New
	Existing
)

// ChangeUser creates or changes a user. One that loses a right by it loses its connections.
func (c *Cluster) ChangeUser(ctx context.Context, name string, change auth.Change, presence Presence) (Account, error) {
	return c.rewriteUser(ctx, name, func(old auth.Record) (auth.Record, error) {
		if presence == Existing && !old.Exists() {
			return old, errNoUser(name)
		}
		r, err := change.Apply(old)
		if err == nil && presence == New && old.Exists() && !reflect.DeepEqual(r, old) {
			err = refusal.Settled.Errorf("user %s exists; update it, or delete it first", name)
		}
		return r, err
	})
}

// DeleteUser removes a user with its entries. It may be repeated.
func (c *Cluster) DeleteUser(ctx context.Context, name string) (Reach, error) {
	u, err := c.rewriteUser(ctx, name, func(old auth.Record) (auth.Record, error) {
		if old.Version == 0 {
			return old, errNoUser(name)
		}
		return auth.Record{User: auth.User{Name: name}, Version: old.Version}, nil
	})
	return u.Reach, err
}

// rewriteUser lets the first group that answers settle a race between two changes.
func (c *Cluster) rewriteUser(ctx context.Context, name string, rewrite func(auth.Record) (auth.Record, error)) (u Account, err error) {
	if name == auth.Admin && c.Guard != nil {
		return u, refusal.Invalid.Errorf("%s is not stored: its password is each node's APOGEE_ADMIN_PASSWORD; choose another name", name)
	}
	for attempt := 1; ; attempt++ {
		ledgers, reach, err := c.readUsers(ctx)
		if err != nil {
			return u, err
		} else if len(ledgers) == 0 {
			return u, refusal.Unavailable.Errorf("no broker group has a master now, so nothing was changed; see apogee cluster status")
		}
		old := c.Guard.Users.Find(name)
		r, err := rewrite(old)
		if err == nil && !reflect.DeepEqual(r, old) {
			r.Version, err = max(time.Now().UnixNano(), old.Version+1), c.Guard.Users.CheckRoom(r)
		}
		if err != nil {
			return u, err
		}
		_, err = ask(ctx, c, ledgers[0].broker, admin.PutUsers, admin.Amendment{Records: []auth.Record{r}, After: &old.Version})
		if refusal.KindOf(err) == refusal.Settled && attempt < userAttempts {
			time.Sleep(rand.N(time.Duration(attempt) * 20 * time.Millisecond))
			continue
		} else if err != nil {
			return u, err
		}
		_, late, err := gatherFrom(ctx, c, brokersOf(ledgers[1:]), admin.PutUsers, func(string) admin.Amendment { return admin.Amendment{Records: []auth.Record{r}} })
		if err == nil {
			err = c.Guard.Users.Merge(r)
		}
		return Account{r.User, Reach{Unreachable: append(reach.Unreachable, late.Unreachable...)}}, err
	}
}
