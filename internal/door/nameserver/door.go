// Package nameserver is the remoting door of the name server. It decodes each request, calls
// the registry and encodes the answer; the rules are in package namesrv.
package nameserver

import (
	"github.com/apogee/apogee/internal/namesrv"
	"github.com/apogee/apogee/internal/transport"
	"github.com/apogee/apogee/internal/wire"
)

// A Door serves a registry to clients, admin tools and brokers.
type Door struct{ registry *namesrv.Registry }

// New returns a door to r.
func New(r *namesrv.Registry) *Door { return &Door{registry: r} }

// Open starts the session of a new connection.
func (d *Door) Open(conn *transport.Conn) transport.Session {
	return &session{conn: conn, registry: d.registry, link: d.registry.NewLink()}
}

type session struct {
	conn     *transport.Conn
	registry *namesrv.Registry
	link     *namesrv.Link
	asker    namesrv.Asker
}

// A handler either sends its reply or returns the reason to refuse.
type handler func(*session, *wire.Command) error

var handlers = map[wire.Code]handler{
	wire.GetRoute:             (*session).route,
	wire.GetClusterInfo:       (*session).clusterInfo,
	wire.GetAllTopics:         (*session).allTopics,
	wire.GetTopicsOfCluster:   (*session).topicsOfCluster,
	wire.GetSystemTopics:      (*session).systemTopics,
	wire.DeleteTopicInNamesrv: (*session).deleteTopic,
	wire.WipeWritePerm:        setWritable(false, "wipeTopicCount"),
	wire.AddWritePerm:         setWritable(true, "addTopicCount"),

	wire.PutKVConfig:    (*session).putKV,
	wire.GetKVConfig:    (*session).getKV,
	wire.DeleteKVConfig: (*session).deleteKV,
	wire.ListKVConfig:   (*session).listKV,

	wire.RegisterBroker:   (*session).register,
	wire.UnregisterBroker: (*session).unregister,
	wire.BrokerHeartbeat:  (*session).heartbeat,
	wire.QueryDataVersion: (*session).dataVersion,
	wire.GetBrokerMembers: (*session).members,
}

// Serve answers in order, since no request waits for anything but the registry's lock.
func (s *session) Serve(request *wire.Command) {
	if handle, ok := handlers[request.Code]; !ok {
		s.conn.Unsupported(request.Header)
	} else if err := handle(s, request); err != nil {
		s.conn.Refuse(request.Header, err).Send()
	}
}

func (s *session) Close() { s.link.Close() }

func (s *session) success(request *wire.Command) *transport.Frame {
	return s.conn.Reply(request.Header, wire.Success)
}
