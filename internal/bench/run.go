// Package bench puts load on any RocketMQ-compatible server, with the requests of the stock
// Java client, and checks everything that it reads back. Start reading at [Run].
//
// Send requests are numbered from 0, and request r carries messages r*batch and up. All of a
// message follows from its number, so the check needs to remember only where each was stored.
package bench

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// A run is one load on one fresh topic.
type run struct {
	Options
	topic   *topic
	content *content
	frames  *sendFrames
	ledger  *ledger
	faults  faults
	result  Result
}

// Run creates a topic, applies the load, checks the topic's messages and removes it.
// It returns a result whenever the load ran to its end, even with an error: a failed check is one.
func Run(ctx context.Context, o Options) (_ *Result, err error) {
	if err := o.check(); err != nil {
		return nil, err
	}
	t, err := findBroker(ctx, o.NameServer, o.Broker, o.Timeout)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, t.remove(context.WithoutCancel(ctx))) }()

	r := &run{Options: o, topic: t, content: newContent(o.BodyBytes), ledger: newLedger(o.requests(), o.Batch)}
	if err = t.create(ctx, o.Queues); err == nil {
		r.frames = newSendFrames(t, r.content, o.Batch)
		err = loads[o.Load](r, ctx)
	}
	if ctx.Err() != nil {
		return nil, fmt.Errorf("the run was stopped before its check: %w", context.Cause(ctx))
	} else if err != nil {
		return nil, err
	}
	r.result.describe(&o, t.brokerName)
	r.result.Errors, r.result.Check = r.faults.list(), r.ledger.check()
	return &r.result, r.result.Check.err()
}

// timed runs the part of a load that is measured, which returns how many messages it moved.
func (r *run) timed(part func() int64) {
	serverCPU := r.ServerCPU
	if serverCPU == nil {
		serverCPU = func() time.Duration { return 0 }
	}
	server, own, start := serverCPU(), ownCPU(), now()
	messages := part()
	r.result.setWindow(messages, now()-start, ownCPU()-own, serverCPU()-server)
}
