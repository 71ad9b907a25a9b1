package grpc

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"

	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"

	"github.com/apogee/apogee/internal/auth"
	"github.com/apogee/apogee/internal/door/grpc/pb"
	"github.com/apogee/apogee/internal/refusal"
)

// authenticate finds out whose call this is, from its headers alone.
func (e *Edge) authenticate(ctx context.Context, from netip.Addr) (user *auth.Caller, err error) {
	var conn *connection
	if p, ok := peer.FromContext(ctx); ok {
		conn, _ = p.AuthInfo.(*connection)
	}
	if err = e.Ports.Check(conn.channel); e.Guard == nil {
		return nil, err
	}
	var name string
	if err == nil {
		user, name, err = e.Guard.AdmitDate(header(ctx, auth.DateHeader), header(ctx, "authorization"), from, conn.user.Load())
	}
	if conn.note(user); err != nil {
		method, _ := grpc.Method(ctx)
		e.Guard.LogRefusal(name, from, method, err)
		return nil, err
	}
	return user, nil
}

// authorise has a rule for every request. A handle or an id in one can name only what the request's
// group or topic has.
func authorise(user *auth.Caller, request any) (err error) {
	if user == nil {
		return nil
	}
	consumes := func(group, topic *pb.Resource) error {
		return cmp.Or(user.OnGroup(auth.Sub, group.GetName()), user.OnTopic(auth.Sub, topic.GetName()))
	}
	switch r := request.(type) {
	case *pb.QueryRouteRequest:
		err = user.OnTopic(auth.Pub|auth.Sub, r.GetTopic().GetName())
	case *pb.SendRequest:
		for i := 0; i < len(r.GetMessages()) && err == nil; i++ {
			err = user.OnTopic(auth.Pub, r.GetMessages()[i].GetTopic().GetName())
		}
	case *pb.EndTransactionRequest:
		err = user.OnTopic(auth.Pub, r.GetTopic().GetName())
	case *pb.RecallRequest:
		err = user.OnTopic(auth.Pub, r.GetTopic().GetName())
	case *pb.ReceiveRequest:
		err = consumes(r.GetGroup(), r.GetMessageQueue().GetTopic())
	case *pb.QueryAssignmentRequest, *pb.AckRequest, *pb.ChangeRequest, *pb.DeadLetterRequest, *pb.LiteRequest:
		reader, _ := r.(interface {
			GetGroup() *pb.Resource
			GetTopic() *pb.Resource
		})
		err = consumes(reader.GetGroup(), reader.GetTopic())
	case *pb.Presence:
		if name := r.GetGroup().GetName(); name != "" {
			err = user.OnGroup(auth.Sub, name)
		}
	case *pb.Settings:
		for _, t := range r.GetPublishing().GetTopics() {
			err = cmp.Or(err, user.OnTopic(auth.Pub, t.GetName()))
		}
		if sub := r.GetSubscription(); sub != nil {
			err = cmp.Or(err, user.OnGroup(auth.Sub, sub.GetGroup().GetName()))
			for _, entry := range sub.GetSubscriptions() {
				err = cmp.Or(err, user.OnTopic(auth.Sub, entry.GetTopic().GetName()))
			}
		}
	default:
		err = refusal.Forbidden.Errorf("no rule allows this call")
	}
	if err != nil {
		return user.LogRefusal(fmt.Sprintf("%T", request), err)
	}
	return nil
}

// whileValid returns a context that also ends when the user is revoked.
func whileValid(ctx context.Context, user *auth.Caller) (context.Context, context.CancelFunc) {
	if user == nil {
		return ctx, func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	unwatch := context.AfterFunc(user.Valid(), cancel)
	return ctx, func() {
		unwatch()
		cancel()
	}
}
