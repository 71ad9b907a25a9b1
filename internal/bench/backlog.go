package bench

import (
	"cmp"
	"context"
	"fmt"
	"slices"
)

// A Backlog is a topic that grows in steps and is read in parts, too large to read whole.
// No reading commits an offset, so it stays unconsumed. It outlasts restarts of the server, and
// is never removed.
type Backlog struct {
	run          *run
	cells        int     // the requests that Options.Count allows
	ends, cursor []int64 // by queue
}

// NewBacklog creates an empty topic that may grow to o.Count messages.
func NewBacklog(ctx context.Context, o Options) (*Backlog, error) {
	r, err := open(ctx, o)
	if err != nil {
		return nil, err
	}
	return &Backlog{run: r, cells: o.requests()}, nil
}

// Subscribe puts a group at the start of every queue, and returns the topic's name.
func (b *Backlog) Subscribe(ctx context.Context, group string) (string, error) {
	t := b.run.topic
	return t.name, t.session(ctx, t.broker, func(c *conn) error { return subscribe(c, group, t) })
}

// Grow sends until the backlog has the given number of messages, and rewinds [Backlog.Read].
func (b *Backlog) Grow(ctx context.Context, messages int) (rate float64, err error) {
	r := b.run
	r.ledger.cells = r.ledger.cells[:min(messages/r.Batch, b.cells)] // the ledger issues no more than it has cells
	if err := cmp.Or(r.timeSends(ctx), ctx.Err(), r.faults.err()); err != nil {
		return 0, fmt.Errorf("cannot fill the backlog: %w", err)
	}
	if sent := int(r.ledger.issued.Load()) * r.Batch; sent < messages {
		return 0, fmt.Errorf("the backlog stopped at %d of %d messages; allow it a larger count or more time than %v", sent, messages, r.Duration)
	}
	b.ends, b.cursor = r.ledger.ends(r.Queues), make([]int64, r.Queues)
	return r.result.Rate, nil
}

// Read goes on from where it last stopped, until ctx ends or the backlog does, which is then
// reported as drained. It takes up to limit messages a second, or with 0 as many as it can.
func (b *Backlog) Read(ctx context.Context, limit int) (rate float64, drained bool, err error) {
	start := now()
	received, err := b.read(ctx, b.cursor, b.ends, limit)
	return float64(received) / (now() - start).Seconds(), reached(b.cursor, b.ends), err
}

// Sample checks one pull's worth of every queue at evenly spaced places, the last at its end.
func (b *Backlog) Sample(ctx context.Context, places int) (checked int64, err error) {
	const pullMessages = 32
	stored, err := b.run.topic.ends(ctx, b.ends)
	if err != nil {
		return 0, err
	}
	if !slices.Equal(stored, b.ends) {
		return 0, fmt.Errorf("the check failed: the queues end at %v, but were acknowledged up to %v", stored, b.ends)
	}
	for place := range int64(places) {
		from, to := slices.Clone(b.ends), slices.Clone(b.ends)
		for queue, end := range b.ends {
			to[queue] = end * (place + 1) / int64(places)
			from[queue] = max(0, to[queue]-pullMessages)
		}
		received, err := b.read(ctx, from, to, 0)
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return 0, err
		}
		checked += received
	}
	return checked, nil
}

// read advances offsets with one consumer, and demands an intact message for each that it passes.
func (b *Backlog) read(ctx context.Context, offsets, ends []int64, limit int) (received int64, err error) {
	r, before := b.run.on(b.run.topic), slices.Clone(offsets)
	r.Connections = 1
	r.ledger.forgetReceipts()
	consumers, err := r.joinConsumers(ctx, offsets, ends)
	if err != nil {
		return 0, err
	}
	consumers[0].rate, consumers[0].pulls.peek = limit, true
	received = consumers.consume()
	check := r.ledger.wrongs()
	for queue := range offsets {
		check.Acknowledged += offsets[queue] - before[queue]
	}
	if check.Lost = check.Acknowledged - received; !check.sound() {
		return 0, check.err()
	}
	return received, cmp.Or(consumers.err(), r.faults.err())
}
