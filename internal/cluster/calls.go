package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/apogee/apogee/internal/buffer"
	"github.com/apogee/apogee/internal/peer"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/remote"
	"github.com/apogee/apogee/internal/replica"
	"github.com/apogee/apogee/internal/transport"
	"github.com/apogee/apogee/internal/wire"
)

// A call is a request to the broker's port, which a RocketMQ broker refuses as unknown. It is
// answered by the copy that gets it, whatever its role. Arguments and answers are JSON.
const (
	StatusCall   = "status"
	joinCall     = "join"
	termCall     = "term"
	manifestCall = "manifest"
	OrderCall    = "order"
	PromoteCall  = "promote"

	callTimeout  = 15 * time.Second
	maxCallBytes = 64 << 10
)

// IsQuestion reports whether a call is one by which an operator sees the cluster.
func IsQuestion(call string) bool { return call == StatusCall }

// IsOrder reports whether a call is one by which an operator changes it.
func IsOrder(call string) bool { return call == OrderCall || call == PromoteCall }

// Call returns the request for a call. With no group's name, any group may answer.
func Call(name, group string, argument any) remote.Request {
	body, _ := json.Marshal(argument) // text and numbers cannot fail
	return remote.Request{Code: wire.ClusterCall, Fields: []string{"call", name, "group", group}, Body: body}
}

func askFor[T any](ctx context.Context, c *Copy, address, name string, argument any) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, amendTimeout+AskTimeout)
	defer cancel()
	return remote.Ask[T](ctx, c.Pool, address, Call(name, c.Name, argument))
}

func (c *Copy) ask(ctx context.Context, address, name string, argument any) error {
	_, err := askFor[struct{}](ctx, c, address, name, argument)
	return err
}

// A Report is what a copy says of itself.
type Report struct {
	Cluster string `json:"cluster"`
	Name    string `json:"name"`
	Node    string `json:"node,omitempty"`
	Address string `json:"address"`
	Ready   bool   `json:"ready"`
	Problem string `json:"problem,omitempty"`
	// Status is nil while its data cannot be opened.
	Status *replica.Status `json:"status"`
}

// HasLog reports whether the copy has any of a group's data.
func (r *Report) HasLog() bool {
	return r.Status != nil && r.Status.Last.Index > 0 && r.Status.Roster != nil
}

// Report returns the copy's own.
func (c *Copy) Report(ctx context.Context) Report {
	r := Report{Cluster: c.Cluster, Name: c.Name, Ready: c.Ready()}
	if c.Network != nil {
		r.Node, r.Address = c.Self.Node, c.Self.Address
	}
	if problem := c.problem.Load(); problem != nil {
		r.Problem = *problem
	}
	if s := c.store.Load(); s != nil {
		ctx, cancel := context.WithTimeout(ctx, AskTimeout/4)
		defer cancel()
		// Until it has applied its first entry, it cannot say whose log it has.
		if status := s.Replica().Current(ctx); status.Last.Index == 0 || status.Roster.Lineage != 0 {
			r.Status = status
		}
		if ctx.Err() != nil && r.Problem == "" {
			r.Problem = "this copy is replaying its log, or its disk is full or not answering; its own log says which"
		}
	}
	return r
}

// A session answers calls, and leaves all else to the broker.
type session struct {
	copy *Copy
	conn *transport.Conn
	transport.Session
}

func (s *session) Serve(request *wire.Command) {
	if request.Code != wire.ClusterCall {
		s.Session.Serve(request)
		return
	}
	request = request.Clone()
	s.conn.Go(request.Size()+maxCallBytes, func() {
		ctx, cancel := context.WithTimeout(s.copy.ctx, callTimeout)
		defer cancel()
		answer, err := s.copy.answer(ctx, string(request.Field("call")), string(request.Field("group")), request.Body)
		var body []byte
		if err == nil {
			body, err = json.Marshal(answer)
		}
		if refusal.KindOf(err) == refusal.Internal && err != nil {
			err = refusal.Unavailable.Errorf("%v", err)
		}
		if err != nil {
			s.conn.Refuse(request.Header, err).Send()
		} else {
			s.conn.Reply(request.Header, wire.Success).SendBuffer(&buffer.Buffer{B: body})
		}
	})
}

// with decodes a call's argument for f.
func with[T any](ctx context.Context, body []byte, f func(context.Context, T) error) (any, error) {
	var argument T
	if len(body) > maxCallBytes || json.Unmarshal(body, &argument) != nil {
		return nil, refusal.Invalid.Errorf("the call's argument is malformed")
	}
	return struct{}{}, f(ctx, argument)
}

func (c *Copy) answer(ctx context.Context, name, group string, body []byte) (any, error) {
	s := c.store.Load()
	switch {
	case group != "" && group != c.Name:
		return nil, refusal.Invalid.Errorf("this port is %s's, not %.100q's; check the addresses and ports of the peers", c.Name, group)
	case name == StatusCall:
		return c.Report(ctx), nil
	case c.Network == nil:
		return nil, refusal.Forbidden.Errorf("%s is a lone broker; to give it copies, restart it with --peers or as apogee broker", c.Name)
	case name == joinCall:
		return with(ctx, body, c.join)
	case name == OrderCall:
		return with(ctx, body, c.obey)
	case name == PromoteCall:
		return with(ctx, body, c.promote)
	case s == nil:
		return nil, errors.New("this copy's data is not open")
	case name == manifestCall:
		return s.Manifest(ctx)
	case name == termCall:
		var m replica.Mark
		_, err := with(ctx, body, func(ctx context.Context, asked replica.Mark) (err error) {
			m.Index = asked.Index
			m.Term, err = s.Replica().TermAt(ctx, asked.Index)
			return err
		})
		return m, err
	}
	return nil, refusal.Invalid.Errorf("there is no call %.50q; run the same release on every node", name)
}

// admitPeer implements [peer.Handler].
func (c *Copy) admitPeer(ctx context.Context, hello peer.Hello) (func(net.Conn) bool, error) {
	if hello.Group != c.Name {
		return nil, fmt.Errorf("this port is %s's, not %.100q's", c.Name, hello.Group)
	}
	switch hello.Purpose {
	case peer.Raft:
		return func(conn net.Conn) bool {
			if err := c.mesh.Receive(conn, hello.From, c.deliver); err != nil {
				c.log.Warn("closing a peer's connection", "peer", hello.From, "error", err)
			}
			return false
		}, nil
	case peer.Tunnel:
		client, err := netip.ParseAddrPort(hello.Client)
		if err != nil {
			return nil, err
		}
		open, err := c.relay.Admit(ctx, hello.From+" "+hello.Client)
		return func(conn net.Conn) bool {
			c.Connections.Adopt(conn, transport.Relay{Client: client, ByNode: hello.ByNode}, open)
			return true
		}, err
	case peer.Calls:
		return func(conn net.Conn) bool {
			c.AdoptCalls(conn)
			return true
		}, nil
	case peer.File:
		s := c.store.Load()
		if s == nil || hello.Bytes < 0 {
			return nil, errors.New("this copy's data is not open")
		}
		file, err := s.OpenFile(hello.File)
		return func(conn net.Conn) bool {
			sendFile(conn, file, hello.Bytes)
			_ = file.Close() // it was only read
			return false
		}, err
	}
	return nil, fmt.Errorf("there is no purpose %.50q; run the same release on every node", hello.Purpose)
}

func (c *Copy) deliver(frame *buffer.Buffer, noteSender func(id uint64)) error {
	if s := c.store.Load(); s != nil {
		return s.Replica().Deliver(frame, noteSender)
	}
	return nil
}
