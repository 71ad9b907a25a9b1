// Package nameserver is the remoting door of the name server. It decodes each request, calls
// the registry and encodes the answer; the rules are in package namesrv.
package nameserver

import (
	"strconv"
	"sync/atomic"
	"time"

	"github.com/apogee/apogee/internal/buffer"
	"github.com/apogee/apogee/internal/guard"
	"github.com/apogee/apogee/internal/namesrv"
	"github.com/apogee/apogee/internal/transport"
	"github.com/apogee/apogee/internal/version"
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

	asking guard.Mutex // questions that waited for the warm-up are answered concurrently
	asker  namesrv.Asker

	registers, dismissing atomic.Bool
}

// A handler either sends its reply or returns the reason to refuse.
type handler func(*session, *wire.Command) error

var handlers = map[wire.Code]handler{
	wire.GetRoute:             onceWarm((*session).route),
	wire.GetClusterInfo:       onceWarm((*session).clusterInfo),
	wire.GetAllTopics:         onceWarm((*session).allTopics),
	wire.GetTopicsOfCluster:   onceWarm((*session).topicsOfCluster),
	wire.GetSystemTopics:      onceWarm((*session).systemTopics),
	wire.DeleteTopicInNamesrv: (*session).deleteTopic,
	wire.WipeWritePerm:        setWritable(false, "wipeTopicCount"),
	wire.AddWritePerm:         setWritable(true, "addTopicCount"),

	wire.PutKVConfig:    (*session).putKV,
	wire.GetKVConfig:    (*session).getKV,
	wire.DeleteKVConfig: (*session).deleteKV,
	wire.ListKVConfig:   (*session).listKV,

	wire.GetNamesrvConfig: (*session).settings,

	wire.RegisterBroker:   (*session).register,
	wire.UnregisterBroker: (*session).unregister,
	wire.BrokerHeartbeat:  (*session).heartbeat,
	wire.QueryDataVersion: (*session).dataVersion,
	wire.GetBrokerMembers: (*session).members,
}

// onceWarm puts a query off until the registry has warmed up. It waits aside, because a Java broker
// registers over the connection on which it also asks.
func onceWarm(handle handler) handler {
	return func(s *session, request *wire.Command) error {
		wait := s.registry.WarmsIn()
		if wait <= 0 {
			return handle(s, request)
		}
		request = request.Clone()
		s.conn.Go(request.Size(), func() {
			time.Sleep(wait)
			s.answer(handle, request)
		})
		return nil
	}
}

// Serve answers in order, except during the warm-up.
func (s *session) Serve(request *wire.Command) {
	if handle, ok := handlers[request.Code]; ok {
		s.answer(handle, request)
	} else {
		s.conn.Unsupported(request.Header)
	}
}

func (s *session) answer(handle handler, request *wire.Command) {
	if err := handle(s, request); err != nil {
		s.conn.Refuse(request.Header, err).Send()
	}
}

// settings has little to say: a name server takes no setting but where to listen.
func (s *session) settings(request *wire.Command) error {
	settings := map[string]string{"listenPort": strconv.Itoa(int(s.conn.Local().Port())), "version": "Apogee/" + version.String()}
	s.success(request).SendBuffer(&buffer.Buffer{B: wire.MarshalSettings(settings)})
	return nil
}

func (s *session) Close() { s.link.Close() }

func (s *session) success(request *wire.Command) *transport.Frame {
	return s.conn.Reply(request.Header, wire.Success)
}
