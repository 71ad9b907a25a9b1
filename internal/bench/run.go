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
	"sync/atomic"
	"time"

	"github.com/apogee/apogee/internal/wire"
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
	pulled  atomic.Int64 // pull requests made
	retries int32        // how often each message has been sent back

	timers  *timetable    // if set, the messages are timers
	commits *commitFrames // if set, each acknowledged send is committed
	// lateness, if set, is told of each message's first receipt. Consumers then record what it
	// returns, in place of each pull's latency.
	lateness func(number int, r *wire.Record, readAt time.Duration) time.Duration
}

// newRun prepares a load for a topic whose queues are known.
func newRun(o Options, t *topic) *run {
	r := &run{Options: o, topic: t, content: newContent(o.BodyBytes), ledger: newLedger(o.requests(), o.Batch, o.Groups)}
	r.content.mixed, r.content.sql = o.Mixed, o.SQL && o.Load == Filtered
	r.content.addProperties(o.Properties)
	r.ledger.held = o.Load.holds()
	switch {
	case o.Load == Filtered:
		r.content.tagRun = t.queues * o.Batch // a send to each queue, so that all match alike
		r.ledger.wanted = func(number int) bool { return r.content.tag(number) == tag }
	case o.Load == Transaction:
		r.content.half, r.commits = true, newCommitFrames(t, r.content)
	case o.Load.sendsTimers():
		r.timers = newTimetable(&o, now())
		r.content.due = r.timers.due
	}
	r.frames = newSendFrames(t, r.content, o.Batch)
	return r
}

// on returns a run that shares r's messages and ledger, to read them from another topic or group.
func (r *run) on(t *topic) *run {
	return &run{Options: r.Options, topic: t, content: r.content, ledger: r.ledger}
}

// identify is [content.identify] for a record, which must also name the run's topic and count its retries.
func (r *run) identify(record *wire.Record) (number int, intact bool) {
	number, intact = r.content.identify(&record.Message)
	return number, intact && string(record.Topic) == r.topic.name && record.ReconsumeTimes == r.retries
}

// open prepares a load on a new topic that is never removed.
func open(ctx context.Context, o Options) (*run, error) {
	if err := o.check(); err != nil {
		return nil, err
	}
	t, err := findBroker(ctx, o.NameServer, o.Broker, o.Access, o.Timeout)
	if err == nil {
		err = t.create(ctx, o.Queues)
	}
	if err != nil {
		return nil, err
	}
	return newRun(o, t), nil
}

// Run creates a topic, applies the load, checks the topic's messages and removes it.
// It returns a result whenever the load ran to its end, even with an error: a failed check is one.
func Run(ctx context.Context, o Options) (_ *Result, err error) {
	if err := o.check(); err != nil {
		return nil, err
	}
	t, err := findBroker(ctx, o.NameServer, o.Broker, o.Access, o.Timeout)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, t.remove(context.WithoutCancel(ctx), o.Groups)) }()

	var r *run
	if err = t.create(ctx, o.Queues); err == nil {
		r = newRun(o, t)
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
	if r.AroundWindow != nil {
		defer r.AroundWindow()()
	}
	server, own, start := serverCPU(), ownCPU(), now()
	messages := part()
	r.result.setWindow(messages, now()-start, ownCPU()-own, serverCPU()-server)
}
