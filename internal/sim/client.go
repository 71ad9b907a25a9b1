package sim

import (
	"net/netip"
	"slices"
	"sync"
	"testing/synctest"

	"github.com/apogee/apogee/internal/wire"
	"github.com/apogee/apogee/internal/wire/wiretest"
)

// maxUnread is far above the requests of any step.
const maxUnread = 64

type fields = wiretest.Fields

// A client is a connection that never makes the driver wait.
type client struct {
	*wiretest.Client
	outbox chan []byte
	closed bool

	mu      sync.Mutex
	replies map[int32]*wire.Command
	checks  []*wire.Command
}

func (s *sim) dial(to netip.AddrPort) *client {
	socket := s.network.dial(clientAddress, to)
	c := &client{Client: wiretest.NewClient(s.t, socket), outbox: make(chan []byte, maxUnread), replies: map[int32]*wire.Command{}}
	go func() {
		for frame := range c.outbox {
			_, _ = socket.Write(frame) // a request that is lost gets no reply
		}
	}()
	go func() {
		reader := wire.NewReader(socket, nil)
		for command, err := reader.Next(); err == nil; command, err = reader.Next() {
			c.receive(command.Clone())
		}
	}()
	return c
}

func (c *client) receive(command *wire.Command) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if command.IsResponse() {
		c.replies[command.Opaque] = command
	} else if command.Code == wire.CheckTransaction {
		c.checks = append(c.checks, command)
	}
}

func (c *client) takeChecks() (checks []*wire.Command) {
	c.mu.Lock()
	defer c.mu.Unlock()
	checks, c.checks = c.checks, nil
	return checks
}

func (c *client) hangUp() {
	if c != nil && !c.closed {
		c.closed = true
		close(c.outbox)
		_ = c.Socket.Close()
	}
}

// An outcome is what a client knows of its request.
type outcome string

const (
	succeeded outcome = "succeeded"
	failed    outcome = "failed" // and had no effect
	unknown   outcome = "unknown"
)

// A request is one operation of the workload.
type request struct {
	name     string
	code     wire.Code
	fields   fields
	body     any
	refusals []wire.Code // the codes that may be right besides success
	settle   func(outcome, *wire.Command)

	client *client
	opaque int32
}

func (r *request) reply() *wire.Command {
	r.client.mu.Lock()
	defer r.client.mu.Unlock()
	return r.client.replies[r.opaque]
}

func (s *sim) transmit(r *request) {
	var frame []byte
	r.client = s.client
	if frame, r.opaque = s.client.Encode(r.code, r.fields, r.body); !s.client.closed {
		s.client.outbox <- frame
	}
	synctest.Wait()
}

// submit sends a request, to be judged at the end of the step.
func (s *sim) submit(r *request) {
	s.note("> %s", r.name)
	s.flight = append(s.flight, r)
	s.transmit(r)
}

func (s *sim) answered() bool {
	return !slices.ContainsFunc(s.flight, func(r *request) bool { return r.reply() == nil })
}

func (s *sim) judge(r *request) {
	reply, result := r.reply(), unknown
	switch {
	case reply == nil:
		s.require(s.disorder.unanswered, ErrProgress, "%s was not answered", r.name)
	case reply.Code == wire.Success:
		result = succeeded
	case slices.Contains(r.refusals, reply.Code):
		result = failed
	default:
		broken := reply.Code == wire.ServiceNotAvailable || reply.Code == wire.SystemError
		s.require(broken && s.disorder.unanswered, ErrAnswer, "%s got code %d: %s", r.name, reply.Code, reply.Remark)
	}
	s.note("< %s: %s", r.name, result)
	s.Counts["operations "+string(result)]++
	r.settle(result, reply)
}

// ask makes a request outside the workload, with no faults, and returns its reply.
func (s *sim) ask(code wire.Code, f fields, refusals ...wire.Code) *wire.Command {
	return s.askWith(code, f, nil, refusals...)
}

func (s *sim) askWith(code wire.Code, f fields, body any, refusals ...wire.Code) *wire.Command {
	defer func(calm bool) { s.calm = calm }(s.calm)
	s.calm = true
	r := &request{code: code, fields: f, body: body}
	s.transmit(r)
	s.runDisk(false)
	reply := r.reply()
	s.require(reply != nil, ErrProgress, "request %d %v was not answered", code, f)
	s.require(reply.Code == wire.Success || slices.Contains(refusals, reply.Code), ErrAnswer, "request %d %v got code %d: %s", code, f, reply.Code, reply.Remark)
	return reply
}

func (s *referee) number(c *wire.Command, name string) int64 {
	params := c.Params()
	n := params.Int64(name)
	s.require(params.Err == nil, ErrAnswer, "%v", params.Err)
	return n
}

func (s *referee) decode(c *wire.Command, body any) {
	err := wire.UnmarshalBody(c.Body, body)
	s.require(err == nil, ErrAnswer, "%v", err)
}

func (s *referee) records(c *wire.Command) (records []wire.Record) {
	for body := c.Body; len(body) > 0; {
		var r wire.Record
		var err error
		body, err = r.Decode(body)
		s.require(err == nil, ErrAnswer, "%v", err)
		records = append(records, r)
	}
	return records
}
