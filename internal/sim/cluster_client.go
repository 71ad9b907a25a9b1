package sim

import (
	"context"
	"maps"
	"net"
	"slices"
	"time"

	"github.com/apogee/apogee/internal/remote"
	"github.com/apogee/apogee/internal/wire"
	"github.com/apogee/apogee/internal/wire/wiretest"
)

const (
	clientTimeout = 3 * time.Second
	// Stock clients poll routes this often. Others are quicker, or a short run would see no poll.
	stockRouteAge = 30 * time.Second
)

// A caller is a client of one broker group, which makes one request at a time.
type caller struct {
	*fleet
	dice  // of its own, so that its timing does not change the faults
	group *brokerGroup

	route    map[int64]string // by broker id
	routedAt time.Time
	routeAge time.Duration
	pinned   bool // to its address

	address string
	socket  net.Conn // nil if it is not connected
	encoder *wiretest.Client
	reader  *wire.Reader
}

func (f *fleet) newCaller(g *brokerGroup) *caller {
	return &caller{fleet: f, dice: newDice(f.random.Uint64(), 0), group: g, routeAge: pick(f, time.Second, 5*time.Second, stockRouteAge)}
}

// callerOf returns a client of one copy.
func (f *fleet) callerOf(g *brokerGroup, m *machine) *caller {
	return &caller{fleet: f, dice: newDice(0, 0), group: g, pinned: true, address: m.at(g.port)}
}

// routeAt returns a group's addresses as a name server has them, or nil.
func (f *fleet) routeAt(nameServer string, g *brokerGroup) map[int64]string {
	var route wire.Route
	f.wait(func() {
		ctx, cancel := context.WithTimeout(f.ctx, clientTimeout)
		defer cancel()
		route, _ = remote.Ask[wire.Route](ctx, f.operator.Pool, nameServer, remote.Request{Code: wire.GetRoute, Fields: []string{"topic", orderedTopic}})
	})
	for _, b := range route.Brokers {
		if b.Name == g.name {
			return b.Addresses
		}
	}
	return nil
}

// aim chooses the copy to talk to: the master of a route that may be stale, or at times any.
func (c *caller) aim() {
	if c.pinned {
		return
	}
	if time.Since(c.routedAt) > c.routeAge || c.mastersUse && time.Since(c.routedAt) > time.Second {
		c.refreshRoute()
	}
	to := c.address
	switch {
	case c.mastersUse && c.route[0] != "":
		to = c.route[0]
	case c.mastersUse && to != "" || c.socket != nil && !c.oneIn(30):
	case len(c.route) > 0 && c.oneIn(2):
		to = c.route[slices.Min(slices.Collect(maps.Keys(c.route)))]
	default:
		to = pick(c, c.brokers...).at(c.group.port)
	}
	if to != c.address {
		c.hangUp()
		c.address = to
	}
}

func (c *caller) refreshRoute() {
	servers := c.operator.NameServers
	first := c.below(len(servers))
	for _, nameServer := range []string{servers[first], servers[(first+1)%len(servers)]} {
		if route := c.routeAt(nameServer, c.group); route != nil {
			c.route, c.routedAt = route, time.Now()
			return
		}
	}
}

func (c *caller) hangUp() {
	if c.socket != nil {
		_ = c.socket.Close()
		c.socket = nil
	}
}

// call makes a request. Besides success, answers are the codes that say what became of it.
func (c *caller) call(name string, code wire.Code, f fields, body any, answers ...wire.Code) (result outcome, reply *wire.Command) {
	strict := c.strict
	c.aim()
	began, err := time.Now(), error(nil)
	c.wait(func() { result, reply, err = c.exchange(code, f, body) })
	switch {
	case err != nil:
		c.hangUp()
		c.log("%s at %s, after %v: %s (%v)", name, c.address, time.Since(began), result, err)
	case reply.Code == wire.Success || slices.Contains(answers, reply.Code):
		result = succeeded
		c.log("%s at %s, after %v: code %d %s", name, c.address, time.Since(began), reply.Code, reply.Field("queueOffset"))
	default:
		c.log("%s at %s, after %v: code %d %s", name, c.address, time.Since(began), reply.Code, reply.Remark)
		c.require(c.excuses(code, reply), ErrAnswer, "%s got code %d from %s: %s", name, reply.Code, c.address, reply.Remark)
		c.hangUp()
	}
	c.require(result == succeeded || !strict, ErrProgress, "%s at %s has not succeeded, though there is no fault", name, c.address)
	c.Counts["operations "+string(result)]++
	return result, reply
}

// excuses reports whether faults can explain a refusal. A copy with no leader notes offsets
// in memory, and may not know their topic.
func (c *caller) excuses(code wire.Code, reply *wire.Command) bool {
	return reply.Code == wire.ServiceNotAvailable || reply.Code == wire.TopicNotExist && code == wire.UpdateConsumerOffset || reply.Code == wire.SystemError && c.flipped
}

// exchange says only whether a request has failed or is unknown. It runs without the fleet's lock.
func (c *caller) exchange(code wire.Code, f fields, body any) (outcome, *wire.Command, error) {
	deadline := time.Now().Add(clientTimeout)
	if c.socket == nil {
		ctx, cancel := context.WithDeadline(c.ctx, deadline)
		defer cancel()
		socket, err := c.outside.Dial(ctx, "tcp", c.address)
		if err != nil {
			return failed, nil, err
		}
		c.socket, c.encoder, c.reader = socket, wiretest.NewClient(c.t, socket), wire.NewReader(socket, nil)
	}
	frame, opaque := c.encoder.Encode(code, f, body)
	err := c.socket.SetDeadline(deadline)
	if err == nil {
		_, err = c.socket.Write(frame)
	}
	for err == nil {
		var reply *wire.Command
		if reply, err = c.reader.Next(); err == nil && reply.IsResponse() && reply.Opaque == opaque {
			return unknown, reply.Clone(), nil
		}
	}
	return unknown, nil, err
}

// loop has a new client repeat an operation, with pauses of up to the given length.
func (f *fleet) loop(g *brokerGroup, pause time.Duration, operation func(*caller)) {
	c := f.newCaller(g)
	f.act(func() {
		for {
			if f.sleep(time.Duration(c.below(int(pause) * len(f.groups)))); !f.held {
				f.busy++
				operation(c)
				f.busy--
			}
		}
	})
}

// hold returns once no client is in an operation. None starts one until held is cleared.
func (f *fleet) hold() {
	f.held = true
	f.await(4*clientTimeout, "the clients' last requests", func() bool { return f.busy == 0 })
}
