package server

import (
	"context"
	"maps"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/apogee/apogee/internal/cluster"
	grpcdoor "github.com/apogee/apogee/internal/door/grpc"
	"github.com/apogee/apogee/internal/peer"
	"github.com/apogee/apogee/internal/remote"
)

// listingLife is how long the name servers' word on other groups is used before they are asked again.
const listingLife = 500 * time.Millisecond

// A directory is the broker groups as the gRPC door needs them: those of which this node has a
// copy, and any others of its cluster that the name servers know.
type directory struct {
	cluster string
	copies  map[string]*cluster.Copy
	own     []string

	others     *cluster.Groups // nil for a lone broker
	dial       remote.Dialer
	listing    atomic.Pointer[listing]
	refreshing atomic.Bool
}

// A listing never changes.
type listing struct {
	names   []string
	masters map[string]string // "" for a group that has none now
	at      time.Time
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
	l := &listing{masters: map[string]string{}}
	masters, err := d.others.ApogeeMasters(ctx, d.cluster, before.masters)
	for name, address := range before.masters {
		if l.masters[name] = ""; err != nil {
			l.masters[name] = address
		}
	}
	maps.Copy(l.masters, masters)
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

func (d *directory) Find(ctx context.Context, group string) (*grpcdoor.Leader, string) {
	c := d.copies[group]
	if c == nil && d.others != nil {
		return nil, d.list(ctx).masters[group]
	} else if c == nil {
		return nil, ""
	}
	here, address := c.Leader()
	if b, ok := here.(*broker); ok {
		return b.leader, ""
	}
	return nil, address
}

func (d *directory) Dial(ctx context.Context, group, address string) (net.Conn, error) {
	return peer.Open(ctx, d.dial, address, peer.Hello{Purpose: peer.Calls, Group: group})
}
