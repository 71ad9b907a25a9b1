// Package gate stands before the remoting doors of a server that is not open to all. It finds out whose
// connection each is, and lets a request through only if a rule for its code does.
package gate

import (
	"strconv"

	"github.com/apogee/apogee/internal/auth"
	"github.com/apogee/apogee/internal/operate"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/secure"
	"github.com/apogee/apogee/internal/transport"
	"github.com/apogee/apogee/internal/wire"
)

// A Gate is one node's. Set every field.
type Gate struct {
	Ports *secure.Ports
	// Guard is nil if the server asks only for TLS.
	Guard *auth.Guard
	// Cluster returns nil until the node has started.
	Cluster func() *operate.Cluster
}

// Before returns a session that passes on to a door's what is allowed.
func (g *Gate) Before(conn *transport.Conn, door transport.Session) transport.Session {
	if conn.Channel() == secure.Node && g.Guard != nil {
		conn.Admit(g.Guard.Node(conn.Remote().Addr()))
	} else if g.Guard == nil && g.Ports.Check(conn.Channel()) == nil {
		conn.Admit(nil)
		return door
	}
	return &session{Gate: g, Session: door, conn: conn}
}

type session struct {
	*Gate
	transport.Session
	conn *transport.Conn
	// A connection is one user's: its memberships and held pulls outlast its requests.
	user   string
	signer *wire.Signer
}

func (s *session) Serve(request *wire.Command) {
	if err := s.authenticate(request); err != nil {
		if s.Guard != nil {
			s.Guard.LogRefusal(string(request.Field(wire.FieldAccessKey)), s.conn.Remote().Addr(), nameOf(request), err)
		}
		s.refuse(request, err)
		return
	}
	caller := s.conn.Caller()
	r, known := rules[request.Code]
	if !known {
		s.conn.Unsupported(request.Header)
		return
	} else if err := r.check(caller, request); err != nil {
		s.refuse(request, caller.LogRefusal(nameOf(request), err))
		return
	} else if r.change != "" && !s.conn.Relayed() { // or the copy that passes it on has
		caller.LogChange(r.change, "of", subjectOf(request))
	}
	if r.serve != nil {
		s.manage(request, r.serve)
	} else {
		s.Session.Serve(request)
	}
}

func nameOf(request *wire.Command) string { return "code " + strconv.Itoa(int(request.Code)) }

func (s *session) authenticate(request *wire.Command) error {
	if err := s.Ports.Check(s.conn.Channel()); err != nil || s.conn.Channel() == secure.Node {
		return err
	}
	name := request.Field(wire.FieldAccessKey)
	switch {
	case s.signer == nil:
	case len(name) == 0:
		return auth.ErrAnonymous
	case string(name) != s.user:
		return refusal.Unauthenticated.Errorf("this connection is another user's; give each user's clients an instance name of their own")
	case !s.signer.Verify(request) || s.conn.Caller().Valid().Err() != nil:
		return auth.ErrWrong
	default:
		return nil
	}
	var signer *wire.Signer
	caller, err := s.Guard.Admit(string(name), s.conn.Remote().Addr(), func(password string) bool {
		signer = wire.NewSigner(password)
		return signer.Verify(request)
	})
	if err == nil {
		s.user, s.signer = string(name), signer
		s.conn.Admit(caller)
	}
	return err
}

func (s *session) refuse(request *wire.Command, err error) {
	// Java 4.9 takes any error for "no offset", and would skip or replay the queue once it is let in.
	if request.Code == wire.QueryConsumerOffset && request.Language == wire.Java && request.Version < wire.Version5 {
		s.conn.Close()
		return
	}
	s.conn.Refuse(request.Header, err).Send()
}
