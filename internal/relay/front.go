package relay

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/apogee/apogee/internal/guard"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/transport"
	"github.com/apogee/apogee/internal/wire"
)

// maxLeaves bounds the groups that a client is remembered to have left since its last heartbeat.
const maxLeaves, maxLeaveBytes = 1024, 2 << 10

// A front is one connection.
type front struct {
	relay    *Switch
	conn     *transport.Conn
	enrolled bool
	client   atomic.Bool // it has asked for more than other nodes do
	closed   chan struct{}

	// A tunnel that ends here lasts for one route. The follower sends again what it leaves unanswered.
	tunnelName string
	only       *route
	skipping   bool

	mu    guard.Turn // held while the door is called
	route *route     // as of the last bind
	door  Door
	local Session
	// presence is the last heartbeat and the leaves since, made one-way, for each new door.
	presence []*wire.Command
	closing  bool
	backlog
}

func (f *front) enrol() {
	s := f.relay
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.fronts[f], f.enrolled = struct{}{}, true; f.only != nil {
		s.tunnels[f.tunnelName] = f
	}
}

func (f *front) Serve(request *wire.Command) {
	if !f.enrolled {
		f.enrol()
	}
	if request.Code != wire.AdminCall && !f.client.Load() {
		f.client.Store(true)
	}
	for served := false; !served; {
		r := f.relay.await(f.conn.Ending())
		if f.only != nil && r != f.only {
			f.skipping = true // or a later request would overtake this one
		}
		if f.skipping {
			f.conn.StopReading()
			return
		} else if r == nil {
			f.refuse(request)
			return
		}
		served = f.serveOn(r, request)
	}
}

func (f *front) serveOn(r *route, request *wire.Command) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.bind(); f.route != r {
		return false
	}
	isPresence := request.Code == wire.Heartbeat || request.Code == wire.UnregisterClient
	switch {
	case f.door == nil:
		f.refuse(request)
	case len(f.waiting) == 0 && (r.leads() || f.outOfPatience()), !r.leads() && f.local.Steered(request):
		f.local.Serve(request)
	default:
		if isPresence && !r.leads() {
			f.local.Serve(oneWay(request))
		}
		f.pass(request)
	}
	if isPresence && f.only == nil {
		f.remember(request)
	}
	if !r.leads() || len(f.waiting) > 0 {
		f.startPump()
	}
	return true
}

func oneWay(request *wire.Command) *wire.Command {
	request = request.Clone()
	request.Flag = wire.FlagOneWay
	return request
}

func (f *front) remember(request *wire.Command) {
	if request.Code == wire.Heartbeat || len(f.presence) > maxLeaves || request.Size() > maxLeaveBytes {
		f.presence = nil
	}
	if request.Code == wire.Heartbeat || f.presence != nil {
		f.presence = append(f.presence, oneWay(request))
	}
}

var errAbsent = refusal.Unavailable.Errorf("this copy of the broker is not serving; try another, or see apogee cluster status")

func (f *front) refuse(request *wire.Command) {
	// Java 4.9 takes any error for "no offset", and the Go client takes one for "no members".
	if request.Code == wire.QueryConsumerOffset || request.Code == wire.GetConsumerList && request.Language == wire.Go {
		f.conn.Abort(errors.New("this copy is not serving, and the client would mistake a refusal for an answer"))
		return
	}
	f.conn.Refuse(request.Header, errAbsent).Post(0)
}

func (f *front) rebind() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.bind()
}

// bind brings the front up to date with the switch's route.
func (f *front) bind() {
	r := f.relay.route.Load()
	if r == f.route || f.isDone() {
		return
	}
	if f.route = r; r.leads() {
		f.downSince = time.Time{} // or the next hand-over would find its patience spent
	}
	if f.only != nil && r != f.only {
		f.closeLocal(true)
		f.conn.StopReading()
		return
	}
	switch {
	case r.Door == f.door:
	case r.Door == nil && f.local != nil:
		// The session stays open, or its last sends would count as unanswered.
		f.local.Finish()
		f.door = nil
	default:
		f.closeLocal(true)
	}
	if r.Door != f.door {
		f.door, f.local = r.Door, r.Door.Open(f.conn)
		for _, request := range f.presence {
			f.local.ServeAside(request)
		}
	}
	f.startPump()
}

func (f *front) closeLocal(finish bool) {
	if f.local != nil {
		if finish {
			f.local.Finish()
		}
		f.local.Close()
	}
	f.local, f.door = nil, nil
}

// Close lets requests that have been taken reach the leader first.
func (f *front) Close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.closing = true
	if f.windDown(); !f.pumping {
		f.finish()
	}
}

func (f *front) isDone() bool { return f.closing && !f.pumping }

func (f *front) finish() {
	f.closeLocal(false)
	s := f.relay
	s.mu.Lock()
	defer s.mu.Unlock()
	if delete(s.fronts, f); s.tunnels[f.tunnelName] == f {
		delete(s.tunnels, f.tunnelName)
	}
	close(f.closed)
}
