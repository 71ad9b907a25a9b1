package client

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"

	"github.com/apogee/apogee/internal/wire"
)

// A call is a request for a broker group, whose whereabouts a topic's route tells.
type call struct {
	request
	topic, broker string
	anyCopy       bool  // a slave will do, if there is no master
	prefer        int64 // the id of a slave to ask, if it is there
	probe         *call // for one that is held: a question that the same copy answers at once
}

func (s *session) addressFor(c *call) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	copies := s.brokers[c.broker]
	if address := cmp.Or(copies[c.prefer], copies[0]); address != "" || !c.anyCopy || len(copies) == 0 {
		return address
	}
	return copies[slices.Min(slices.Collect(maps.Keys(copies)))]
}

// try makes one attempt. asked is the address to which the request may have got, or "".
func (s *session) try(ctx context.Context, c *call) (reply *wire.Command, asked string, err error) {
	address := s.addressFor(c)
	if address == "" {
		return nil, "", unavailable("%s has no master now", c.broker)
	}
	to, err := s.connect(ctx, address, true)
	if err != nil {
		return nil, "", err
	}
	if c.probe != nil {
		to.probe.Store(c.probe)
	}
	reply, err = s.callOn(ctx, to, c)
	return reply, address, err
}

// callOn gives the connection up if the answer is overdue and the route names another copy.
func (s *session) callOn(ctx context.Context, to *conn, c *call) (*wire.Command, error) {
	return to.call(ctx, &c.request, func() bool {
		_, _ = s.refresh(ctx, c.topic) // if it fails, nothing has changed
		return s.addressFor(c) != to.address
	})
}

// insist is try through a failover, for a request that is safe to repeat.
func (s *session) insist(ctx context.Context, c *call) (*wire.Command, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		reply, _, err := s.try(ctx, c)
		if !errors.Is(err, ErrUnavailable) {
			return reply, err
		} else if _, _ = s.refresh(ctx, c.topic); ctx.Err() != nil {
			return nil, err
		}
	}
}

// encode is for bodies that are text and numbers, which cannot fail.
func encode(body any) []byte {
	b, _ := wire.MarshalBody(body)
	return b
}

func number[N int | int32 | int64](n N) string { return strconv.FormatInt(int64(n), 10) }

// reach makes sure that a group's master, or failing that a slave, knows this client.
func (s *session) reach(ctx context.Context, broker string) error {
	address := s.addressFor(&call{broker: broker, anyCopy: true})
	if address == "" {
		return unavailable("%s has no copy now", broker)
	}
	_, err := s.connect(ctx, address, true)
	return err
}
