package server

import (
	"cmp"
	"context"
	"maps"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/apogee/apogee/internal/broker/admin"
	"github.com/apogee/apogee/internal/cluster"
	"github.com/apogee/apogee/internal/cluster/control"
	grpcdoor "github.com/apogee/apogee/internal/door/grpc"
	"github.com/apogee/apogee/internal/peer"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/remote"
)

// listingLife is how long the name servers' word on other groups is used before they are asked again.
const listingLife = 500 * time.Millisecond

// retiredAfter is how long a group that has left keeps operators from changes that need every group.
const retiredAfter = time.Hour

// A directory is the broker groups as the gRPC door and operators need them: those of which this node has a
// copy, and any others of its cluster that the name servers know.
type directory struct {
	cluster string
	copies  map[string]*cluster.Copy
	own     []string
	// listening has, by the address that each of those advertises, where it listens.
	listening map[string]string

	others     *control.Groups // nil for a lone broker
	dial       remote.Dialer
	listing    atomic.Pointer[listing]
	refreshing atomic.Bool
}

// A listing never changes.
type listing struct {
	names   []string
	masters map[string]string    // "" for a group that has none now
	heard   map[string]time.Time // when each was last listed
	at      time.Time
	err     error // why the name servers could not be asked
}

func (d *directory) list(ctx context.Context) *listing {
	l := d.listing.Load()
	if l == nil {
		return d.refresh(ctx, &listing{})
	} else if time.Since(l.at) > listingLife && !d.refreshing.Swap(true) {
		go func() {
			defer d.refreshing.Store(false)
			d.refresh(context.Background(), l)
		}()
	}
	return l
}

// refresh remembers a group that has left, since the keys of ordered messages must not move.
func (d *directory) refresh(ctx context.Context, before *listing) *listing {
	masters, err := d.others.ApogeeMasters(ctx, d.cluster, before.masters)
	l := &listing{masters: map[string]string{}, err: err}
	for name, address := range before.masters {
		if l.masters[name] = ""; err != nil {
			l.masters[name] = address
		}
	}
	maps.Copy(l.masters, masters)
	l.heard = map[string]time.Time{}
	for name := range l.masters {
		if _, listed := masters[name]; listed || err != nil {
			l.heard[name] = time.Now()
		} else {
			l.heard[name] = before.heard[name]
		}
	}
	l.names, l.at = slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Clone(d.own), maps.Keys(l.masters))))), time.Now()
	d.listing.Store(l)
	return l
}

func (d *directory) Groups(ctx context.Context) []string {
	if d.others == nil {
		return d.own
	}
	return d.list(ctx).names
}

// Current is Groups for callers that come seldom, and would rather wait than be out of date.
func (d *directory) Current(ctx context.Context) ([]string, error) {
	if d.others == nil {
		return d.own, nil
	}
	l := cmp.Or(d.listing.Load(), &listing{})
	if time.Since(l.at) > 4*listingLife || len(l.names) == 0 {
		l = d.refresh(ctx, l)
	}
	if len(l.names) == 0 && l.err != nil {
		return nil, refusal.Unavailable.Errorf("%v", l.err)
	}
	return slices.DeleteFunc(slices.Clone(l.names), func(name string) bool {
		return d.copies[name] == nil && l.at.Sub(l.heard[name]) > retiredAfter
	}), nil
}

func (d *directory) Refresh(ctx context.Context) {
	if d.others != nil {
		d.refresh(ctx, cmp.Or(d.listing.Load(), &listing{}))
	}
}

func (d *directory) leader(ctx context.Context, group string) (*tenure, string) {
	c := d.copies[group]
	if c == nil && d.others != nil {
		return nil, d.list(ctx).masters[group]
	} else if c == nil {
		return nil, ""
	}
	here, address := c.Leader()
	t, _ := here.(*tenure)
	return t, address
}

func (d *directory) Find(ctx context.Context, group string) (*grpcdoor.Leader, string) {
	here, address := d.leader(ctx, group)
	if here != nil {
		return here.leader, ""
	}
	return nil, address
}

func (d *directory) Admin(ctx context.Context, group string) (*admin.Service, string) {
	here, address := d.leader(ctx, group)
	if here != nil {
		return here.admin, ""
	}
	return nil, address
}

func (d *directory) Dial(ctx context.Context, group, address string) (net.Conn, error) {
	return peer.Open(ctx, d.dial, address, peer.Hello{Purpose: peer.Calls, Group: group})
}
