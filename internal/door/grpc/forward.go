package grpc

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"strconv"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/apogee/apogee/internal/broker/pop"
	"github.com/apogee/apogee/internal/door/grpc/pb"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/relay"
	"github.com/apogee/apogee/internal/transport"
)

// A Directory knows the cluster's broker groups.
type Directory interface {
	// Groups returns their names, in order. It leaves out RocketMQ's, which take no such calls.
	Groups(ctx context.Context) []string
	// Find returns a group's leader if that is on this node, or else where it is thought to be, or neither.
	Find(ctx context.Context, group string) (here *Leader, address string)
	// Dial opens a connection that the node of a group's copy gives to [Edge.Adopt].
	Dial(ctx context.Context, group, address string) (net.Conn, error)
}

const (
	innerName         = "apogee.Leader"
	maxForwardedBytes = 4 * maxRequestBytes

	retryPause = 10 * time.Millisecond
	linkPoll   = 100 * time.Millisecond
	// A leader that hands over still answers what it has taken.
	lastRepliesTime = 250 * time.Millisecond
	// One call waits for a leader for less than an SDK's 3 s, and an SDK makes three. Once a group
	// has had none for longer than those, calls fail at once.
	outagePatience = 3 * relay.Patience
	// An outage that nothing has run into for this long may be over.
	outageMemory = 10 * time.Second
)

// An outage is a time in which a group's leader could not be reached.
type outage struct{ since, last time.Time }

var errNoLeader = errors.New("no leader")

// try has a group's leader do something, here or through a link. It reports errNoLeader if the
// leader could not be reached or has stopped leading: the call may or may not have taken effect.
func (e *Edge) try(ctx context.Context, c caller, group string, here func(*Leader) error, there func(context.Context, *grpc.ClientConn) error) error {
	leader, address := e.Directory.Find(ctx, group)
	if leader != nil {
		if err := here(leader); !pop.Ended(err) {
			return err
		}
		return errNoLeader
	}
	link := e.link(group, address)
	if link == nil {
		return errNoLeader
	}
	err := there(metadata.AppendToOutgoingContext(ctx, clientIDHeader+"-bin", c.id, groupHeader, group,
		addressHeader, c.address.String(), arrivedHeader, strconv.FormatInt(c.arrived, 10)), link)
	switch code := status.Code(err); {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case code >= codes.Code(pb.Code_OK):
		return &failure{pb.Code(code), status.Convert(err).Message()}
	case code == codes.Unavailable || code == codes.Canceled:
		return errNoLeader
	}
	return refusal.Unavailable.Errorf("the leader of %s failed: %v", group, status.Convert(err).Message())
}

// insist is try through an election. Every call is safe to repeat.
func (e *Edge) insist(ctx context.Context, c caller, group string, here func(*Leader) error, there func(context.Context, *grpc.ClientConn) error) error {
	for began := time.Now(); ; {
		err := e.try(ctx, c, group, here, there)
		if !errors.Is(err, errNoLeader) {
			e.endOutage(group)
			return err
		} else if e.noteOutage(group) >= outagePatience || time.Since(began) >= relay.Patience || !e.pause(ctx, retryPause) {
			return errDown(group)
		}
	}
}

func errDown(group string) error {
	return refusal.Unavailable.Errorf("%s has no master now, and the call may or may not have taken effect; try again, or see apogee cluster status", group)
}

// noteOutage returns how long it has lasted.
func (e *Edge) noteOutage(group string) time.Duration {
	e.mu.Lock()
	defer e.mu.Unlock()
	o, now := e.outages[group], time.Now()
	if now.Sub(o.last) > outageMemory {
		o.since = now
	}
	e.outages[group] = outage{o.since, now}
	return now.Sub(o.since)
}

func (e *Edge) endOutage(group string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.outages, group)
}

// pause reports false if the call or the edge ends first.
func (e *Edge) pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
	case <-e.closing.Done():
	}
	return false
}

type linkKey struct{ group, address string }

// link returns the way to a group's leader, or nil. It is closed when the leader changes, which
// ends the calls that a paused or unreachable one would never answer.
func (e *Edge) link(group, address string) *grpc.ClientConn {
	e.mu.Lock()
	defer e.mu.Unlock()
	key := linkKey{group, address}
	if link := e.links[key]; link != nil || address == "" || e.closing.Err() != nil {
		return link
	}
	link, err := grpc.NewClient("passthrough:///leader",
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			conn, err := e.Directory.Dial(ctx, group, address)
			if err != nil {
				return nil, err
			}
			return transport.Quick(conn), nil
		}),
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDisableServiceConfig(), grpc.WithDisableRetry(),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: linkPoll, Multiplier: 1, MaxDelay: linkPoll}, MinConnectTimeout: relay.Patience}),
		grpc.WithStaticStreamWindowSize(streamWindow), grpc.WithStaticConnWindowSize(connectionWindow),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxForwardedBytes)),
	)
	if err != nil {
		e.Log.Error("cannot call a leader", "address", address, "error", err)
		return nil
	}
	e.links[key] = link
	e.running.Go(func() {
		for now := address; now == address; _, now = e.Directory.Find(e.closing, group) {
			if !e.pause(e.closing, linkPoll) {
				return
			}
		}
		e.mu.Lock()
		delete(e.links, key)
		e.mu.Unlock()
		time.Sleep(lastRepliesTime)
		_ = link.Close()
	})
	return link
}

// A method is something that a leader does, and answers once.
type method[Request, Response any] struct {
	name string
	run  func(*Leader, context.Context, caller, *Request) (*Response, error)
}

func (m method[Request, Response]) runOn(l *Leader, ctx context.Context, c caller, request *Request) (*Response, error) {
	if err := l.Tenure.Use(); err != nil {
		return nil, err
	}
	defer l.Tenure.Done()
	return m.run(l, ctx, c, request)
}

func (m method[Request, Response]) ways(ctx context.Context, c caller, request *Request, response **Response) (func(*Leader) error, func(context.Context, *grpc.ClientConn) error) {
	return func(l *Leader) (err error) {
			*response, err = m.runOn(l, ctx, c, request)
			return err
		}, func(ctx context.Context, link *grpc.ClientConn) error {
			*response = new(Response)
			return link.Invoke(ctx, "/"+innerName+"/"+m.name, request, *response)
		}
}

// ask calls a group's leader, waiting for one if need be.
func (m method[Request, Response]) ask(ctx context.Context, e *Edge, c caller, group string, request *Request) (response *Response, err error) {
	here, there := m.ways(ctx, c, request, &response)
	err = e.insist(ctx, c, group, here, there)
	return response, err
}

// tell calls the leader of each group that has one now, and returns once they have answered.
func (m method[Request, Response]) tell(ctx context.Context, e *Edge, c caller, request *Request) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	each(e.Directory.Groups(ctx), func(_ int, group string) {
		here, there := m.ways(ctx, c, request, new(*Response))
		_ = e.try(ctx, c, group, here, there) // the next leader gives every client its whole time again
	})
}

// each runs f for all items at once.
func each[T any](items []T, f func(int, T)) {
	var others sync.WaitGroup
	defer others.Wait()
	for i := 1; i < len(items); i++ {
		others.Go(func() { f(i, items[i]) })
	}
	if len(items) > 0 {
		f(0, items[0])
	}
}

// asLeader serves a call from another node's edge. A failure's code travels as gRPC's own.
func (e *Edge) asLeader(ctx context.Context, serve func(*Leader, caller) error) error {
	address, _ := netip.ParseAddrPort(header(ctx, addressHeader)) // it is only shown
	leader, _ := e.Directory.Find(ctx, header(ctx, groupHeader))
	if leader == nil {
		return status.Error(codes.Unavailable, "this copy does not lead")
	}
	arrived, _ := strconv.ParseInt(header(ctx, arrivedHeader), 10, 64) // 0 is unknown
	err := serve(leader, caller{id: header(ctx, clientIDHeader+"-bin"), address: address, arrived: arrived})
	if err == nil {
		return nil
	} else if pop.Ended(err) || errors.Is(err, errNoLeader) {
		return status.Error(codes.Unavailable, err.Error())
	}
	s := e.statusOf(err)
	return status.Error(codes.Code(s.GetCode()), s.GetMessage())
}

func (m method[Request, Response]) describe() grpc.MethodDesc {
	return grpc.MethodDesc{MethodName: m.name, Handler: func(server any, ctx context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (response any, err error) {
		e, _ := server.(*Edge)
		defer e.contain(&err)
		request := new(Request)
		if err := decode(request); err != nil {
			return nil, err
		}
		err = e.asLeader(ctx, func(l *Leader, c caller) (err error) {
			response, err = m.runOn(l, ctx, c, request)
			return err
		})
		return response, err
	}}
}

// open starts a stream to a leader with its first message.
func open(ctx context.Context, link *grpc.ClientConn, name string, first any) (grpc.ClientStream, error) {
	s, err := link.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true, ClientStreams: true}, "/"+innerName+"/"+name)
	if err == nil {
		if err = s.SendMsg(first); errors.Is(err, io.EOF) { // receiving says why
			err = nil
		}
	}
	return s, err
}

// What leaders do.
var (
	describeTopic  = method[pb.TopicQuestion, pb.TopicAnswer]{"Topic", (*Leader).topic}
	storeMessages  = method[pb.Delivery, pb.SendResponse]{"Send", (*Leader).send}
	endTransaction = method[pb.EndTransactionRequest, pb.Outcome]{"EndTransaction", (*Leader).endTransaction}
	recallMessage  = method[pb.RecallRequest, pb.RecallResponse]{"Recall", (*Leader).recall}
	ackMessages    = method[pb.AckRequest, pb.AckResponse]{"Ack", (*Leader).ack}
	releaseLeases  = method[pb.AckRequest, pb.Outcome]{"Release", (*Leader).release}
	changeLease    = method[pb.ChangeRequest, pb.ChangeResponse]{"Change", (*Leader).change}
	buryMessage    = method[pb.DeadLetterRequest, pb.Outcome]{"Bury", (*Leader).bury}
	changeLite     = method[pb.LiteRequest, pb.Outcome]{"Lite", (*Leader).lite}
	seeClient      = method[pb.Presence, pb.Outcome]{"Heartbeat", (*Leader).heartbeat}
	forgetClient   = method[pb.Presence, pb.Outcome]{"Goodbye", (*Leader).goodbye}
)

var innerService = grpc.ServiceDesc{
	ServiceName: innerName, HandlerType: (*any)(nil),
	Methods: []grpc.MethodDesc{
		describeTopic.describe(), storeMessages.describe(), endTransaction.describe(), recallMessage.describe(),
		ackMessages.describe(), releaseLeases.describe(), changeLease.describe(), buryMessage.describe(),
		changeLite.describe(), seeClient.describe(), forgetClient.describe(),
	},
	Streams: []grpc.StreamDesc{stream("Receive", true, (*Edge).receiveForOther), stream("Attend", true, (*Edge).attendForOther)},
}
