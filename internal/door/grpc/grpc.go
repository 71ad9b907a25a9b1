// Package grpc is the door for RocketMQ 5's SDKs. It has two halves. The [Edge] takes a client's
// calls on any node, checks them, and decides which broker groups they concern. A [Leader] carries
// them out in one group, on this node or, through forward.go, on another.
//
// Routes show clients one broker, at the address that they dialled. So one address is enough for
// a whole cluster, and nothing that they hold changes in a failover.
package grpc

import (
	"context"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/apogee/apogee/internal/auth"
	"github.com/apogee/apogee/internal/broker/member"
	"github.com/apogee/apogee/internal/door/grpc/pb"
	"github.com/apogee/apogee/internal/guard"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/secure"
)

// Service is the name under which SDKs call.
const Service = "apache.rocketmq.v2.MessagingService"

const (
	// A request may be larger than a message, so that its sender is told what is wrong.
	maxRequestBytes = 4 * message.MaxBodyBytes
	maxStreams      = 4096 // on one connection
	maxHeaderBytes  = 32 << 10
	// Fixed windows spare the pings with which gRPC would size them. A call's opens to the size of
	// its request once that is being read.
	streamWindow, connectionWindow = 64 << 10, 8 << 20
	// Workers keep their stacks, which a goroutine for each call would have to grow anew.
	workers = 256

	handshakeTimeout = 10 * time.Second
	idleTimeout      = 120 * time.Second
	pingInterval     = 30 * time.Second
)

// Options are what an edge needs.
type Options struct {
	Cluster        string
	Directory      Directory
	Ports          *secure.Ports
	Guard          *auth.Guard // nil if the node is open
	MaxConnections int
	MaxSendBytes   int64 // of the messages that wait to be stored
	Log            *slog.Logger
}

// An Edge serves the gRPC port of one node. Shut it down after use.
type Edge struct {
	Options
	public, inner *grpc.Server
	adopted       *handedConns
	sendBytes     *semaphore.Weighted

	closing context.Context
	close   context.CancelFunc
	running sync.WaitGroup

	mu      sync.Mutex
	links   map[linkKey]*grpc.ClientConn
	outages map[string]outage
	views   map[string]*view
	clients map[string]*client
	turn    int
}

// NewEdge returns an edge that serves nothing yet.
func NewEdge(o Options) *Edge {
	e := &Edge{
		Options: o, sendBytes: semaphore.NewWeighted(max(o.MaxSendBytes, maxRequestBytes)),
		adopted: &handedConns{conns: make(chan net.Conn), closed: make(chan struct{})},
		links:   map[linkKey]*grpc.ClientConn{}, outages: map[string]outage{}, views: map[string]*view{}, clients: map[string]*client{},
	}
	e.closing, e.close = context.WithCancel(context.Background())
	return e
}

func serverOptions(more ...grpc.ServerOption) []grpc.ServerOption {
	return append(more,
		grpc.NumStreamWorkers(workers), grpc.WaitForHandlers(true), grpc.ConnectionTimeout(handshakeTimeout),
		grpc.StaticStreamWindowSize(streamWindow), grpc.StaticConnWindowSize(connectionWindow),
		grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionIdle: idleTimeout, Time: pingInterval}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Second, PermitWithoutStream: true}),
	)
}

// Serve serves clients in the background. The server is made when the first one comes, so that a
// broker which has none pays nothing for it.
func (e *Edge) Serve(listener net.Listener) {
	e.serveLazily(&limited{listener, make(chan struct{}, e.MaxConnections)}, &e.public, &publicService, serverOptions(
		grpc.Creds(newEitherWay(e)), grpc.MaxRecvMsgSize(maxRequestBytes),
		grpc.MaxConcurrentStreams(maxStreams), grpc.MaxHeaderListSize(maxHeaderBytes),
	))
	e.serveLazily(e.adopted, &e.inner, &innerService, serverOptions(grpc.MaxRecvMsgSize(maxForwardedBytes)))
}

func (e *Edge) serveLazily(listener net.Listener, server **grpc.Server, service *grpc.ServiceDesc, options []grpc.ServerOption) {
	context.AfterFunc(e.closing, func() { _ = listener.Close() })
	e.running.Go(func() {
		first, err := acceptFirst(listener)
		if err != nil {
			return
		}
		e.mu.Lock()
		if e.closing.Err() != nil {
			e.mu.Unlock()
			_ = first.Close()
			return
		}
		*server = grpc.NewServer(options...)
		(*server).RegisterService(service, e)
		e.mu.Unlock()
		if err := (*server).Serve(&resumed{listener, first}); err != nil && e.closing.Err() == nil {
			e.Log.Error("no longer serving gRPC", "address", listener.Addr(), "error", err)
		}
	})
}

// Shutdown ends waits and streams, and answers the calls that have been taken, until ctx ends.
func (e *Edge) Shutdown(ctx context.Context) {
	e.close()
	e.mu.Lock()
	servers := []*grpc.Server{e.public, e.inner}
	e.mu.Unlock()
	for _, server := range servers {
		if server != nil {
			stop := context.AfterFunc(ctx, server.Stop)
			server.GracefulStop()
			stop()
		}
	}
	e.mu.Lock()
	for _, link := range e.links {
		_ = link.Close()
	}
	e.links = nil
	e.mu.Unlock()
	e.running.Wait()
}

// A caller is who makes a call.
type caller struct {
	id      string
	address netip.AddrPort
	arrived int64        // at the edge, in Unix milliseconds
	user    *auth.Caller // only at the edge
}

// Headers. The last three pass only between nodes.
const (
	clientIDHeader = "x-mq-client-id"
	languageHeader = "x-mq-language"
	versionHeader  = "x-mq-client-version"
	groupHeader    = "apogee-group-bin"
	addressHeader  = "apogee-client-address"
	arrivedHeader  = "apogee-arrived"
)

func header(ctx context.Context, name string) string {
	if values := metadata.ValueFromIncomingContext(ctx, name); len(values) > 0 {
		return values[0]
	}
	return ""
}

func (e *Edge) callerOf(ctx context.Context) (c caller, err error) {
	c.arrived = time.Now().UnixMilli()
	if p, ok := peer.FromContext(ctx); ok {
		tcp, _ := p.Addr.(*net.TCPAddr)
		c.address = netip.AddrPortFrom(tcp.AddrPort().Addr().Unmap().WithZone(""), tcp.AddrPort().Port())
	}
	if c.user, err = e.authenticate(ctx, c.address.Addr()); err != nil {
		return c, err
	}
	// Streams and leases go by the id, and any client can claim any.
	if c.id = header(ctx, clientIDHeader); !isBlank(c.id) && c.user != nil {
		c.id += " for " + c.user.Name()
	}
	if isBlank(c.id) || member.CheckID(c.id) != nil {
		return c, fail(pb.Code_CLIENT_ID_REQUIRED, "the header %s must name the client, in up to 1,024 bytes", clientIDHeader)
	}
	return c, nil
}

// contain, when deferred, makes a panic the call's error.
func (e *Edge) contain(err *error) {
	if cause := recover(); cause != nil {
		e.Log.Error("a gRPC call failed", "error", guard.Survive(cause))
		*err = status.Error(codes.Internal, "the broker failed on this call, which may or may not have taken effect")
	}
}

// unary describes a call. One that fails is answered with what refuse makes of the reason.
func unary[Request, Response any](name string, serve func(*Edge, context.Context, caller, *Request) (*Response, error),
	refuse func(*Request, *pb.Status) *Response,
) grpc.MethodDesc {
	return grpc.MethodDesc{MethodName: name, Handler: func(server any, ctx context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (_ any, err error) {
		e, _ := server.(*Edge)
		defer e.contain(&err)
		request := new(Request)
		c, err := e.callerOf(ctx)
		if err == nil || codeOf(err) == pb.Code_CLIENT_ID_REQUIRED { // a stranger's request is left unread
			if err := decode(request); err != nil {
				return nil, err
			}
		}
		var response *Response
		if err == nil {
			err = authorise(c.user, request)
		}
		if err == nil {
			response, err = serve(e, ctx, c, request)
		}
		if err != nil {
			response = refuse(request, e.statusOf(err))
		}
		return response, nil
	}}
}

// whenRoom leaves a request unread while others wait for memory, so that its sender is slowed.
func whenRoom(m grpc.MethodDesc) grpc.MethodDesc {
	return grpc.MethodDesc{MethodName: m.MethodName, Handler: func(server any, ctx context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
		e, _ := server.(*Edge)
		if err := e.sendBytes.Acquire(ctx, 0); err != nil {
			return nil, status.FromContextError(err).Err()
		}
		return m.Handler(server, ctx, decode, nil)
	}}
}

func stream(name string, fromClient bool, serve func(*Edge, grpc.ServerStream) error) grpc.StreamDesc {
	return grpc.StreamDesc{StreamName: name, ServerStreams: true, ClientStreams: fromClient, Handler: func(server any, s grpc.ServerStream) (err error) {
		e, _ := server.(*Edge)
		defer e.contain(&err)
		return serve(e, s)
	}}
}

func outcome[Request any](_ *Request, s *pb.Status) *pb.Outcome { return &pb.Outcome{Status: s} }

// Methods returns the names of the calls that SDKs can make.
func Methods() (names []string) {
	for _, m := range publicService.Methods {
		names = append(names, m.MethodName)
	}
	for _, s := range publicService.Streams {
		names = append(names, s.StreamName)
	}
	return names
}

var publicService = grpc.ServiceDesc{
	ServiceName: Service, HandlerType: (*any)(nil),
	Methods: []grpc.MethodDesc{
		unary("QueryRoute", (*Edge).route, func(_ *pb.QueryRouteRequest, s *pb.Status) *pb.QueryRouteResponse {
			return &pb.QueryRouteResponse{Status: s}
		}),
		unary("QueryAssignment", (*Edge).assignment, func(_ *pb.QueryAssignmentRequest, s *pb.Status) *pb.QueryAssignmentResponse {
			return &pb.QueryAssignmentResponse{Status: s}
		}),
		unary("Heartbeat", (*Edge).heartbeat, outcome),
		unary("NotifyClientTermination", (*Edge).goodbye, outcome),
		whenRoom(unary("SendMessage", (*Edge).send, refuseSend)),
		unary("EndTransaction", (*Edge).endTransaction, outcome),
		unary("RecallMessage", (*Edge).recall, func(_ *pb.RecallRequest, s *pb.Status) *pb.RecallResponse { return &pb.RecallResponse{Status: s} }),
		unary("AckMessage", (*Edge).ack, refuseAck),
		// Simple consumers take the answer's handle for the message's, even after a failure.
		unary("ChangeInvisibleDuration", (*Edge).change, func(r *pb.ChangeRequest, s *pb.Status) *pb.ChangeResponse {
			return &pb.ChangeResponse{Status: s, ReceiptHandle: r.GetReceiptHandle()}
		}),
		unary("ForwardMessageToDeadLetterQueue", (*Edge).deadLetter, outcome),
		unary("SyncLiteSubscription", (*Edge).syncLite, outcome),
	},
	Streams: []grpc.StreamDesc{stream("Telemetry", true, (*Edge).telemetry), stream("ReceiveMessage", false, (*Edge).receive)},
}
