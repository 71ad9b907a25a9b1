package bench

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/apogee/apogee/internal/wire"
)

// flushBytes is where gathering requests into one write stops paying.
const flushBytes = 128 << 10

// A producer is one connection that sends.
type producer struct {
	*run
	conn    *conn
	pending map[int]time.Duration // when each unanswered request's latency began
	lock    sync.Mutex            // guards pending in pace, where another goroutine writes
	latency histogram
	stored  int64 // messages
}

// producers do one job and then hang up.
type producers []*producer

func (r *run) dialProducers(ctx context.Context) (all producers, err error) {
	for range r.Connections {
		c, err := r.topic.dial(ctx, r.topic.broker, r.Access.User)
		if err != nil {
			all.hangUp()
			return nil, fmt.Errorf("cannot open producer connection %d: %w", len(all)+1, err)
		}
		all = append(all, &producer{run: r, conn: c, pending: map[int]time.Duration{}, latency: newHistogram()})
	}
	return all, nil
}

// hangUp says goodbye as the Java client does at shutdown. Nothing else may be using the connections.
func (all producers) hangUp() {
	defer all.drop()
	for i, p := range all {
		p.conn.beforeRead = nil
		p.conn.queue(wire.UnregisterClient, 0, nil, "clientID", fmt.Sprintf("127.0.0.1@%s#producer-%d", p.topic.name, i), "producerGroup", producerGroup)
		_ = p.conn.flush() // a connection that failed has been counted, and is closed
	}
	for _, p := range all {
		_, _ = p.conn.reply()
	}
}

func (all producers) drop() {
	for _, p := range all {
		p.conn.close()
	}
}

// fill replaces each answered request with a new one, until time or count runs out.
// It returns how many messages were acknowledged.
func (all producers) fill() int64 {
	var wg sync.WaitGroup
	start := now()
	for _, p := range all {
		wg.Go(func() { p.fill(start + p.Duration) })
	}
	wg.Wait()
	return all.stored()
}

var errFinished = errors.New("nothing is left to send or await")

func (p *producer) fill(stop time.Duration) {
	p.conn.beforeRead = func() error {
		if at := now(); at < stop {
			born := unixMilli(at)
			for request, end := p.ledger.issue(p.InFlight - len(p.pending)); request < end; request++ {
				p.pending[request] = at
				if err := p.queue(request, born); err != nil {
					return err
				}
			}
		}
		if err := p.conn.flush(); err != nil || len(p.pending) > 0 { // the last write may be commits alone
			return err
		}
		return errFinished
	}
	var err error
	for err == nil {
		err = p.readReply()
	}
	p.abandon(len(p.pending), err)
}

// pace sends every request when it is due, to the producers in turn, without waiting for
// replies. It returns how many messages were acknowledged.
func (all producers) pace(plan *schedule, alarm *alarm, lateness histogram) int64 {
	r, requests := all[0].run, len(all[0].ledger.cells)
	var wg sync.WaitGroup
	for i, p := range all {
		p.conn.patience += plan.due(len(all)) - plan.start // silence is normal between its turns
		wg.Go(func() { p.readReplies((requests - i + len(all) - 1) / len(all)) })
	}
	// After a failed write, that connection's reader counts what is left of its share.
	hangUpOn := func(err error, p *producer) {
		if err != nil {
			p.conn.close()
		}
	}
	giveUp := plan.due(requests) + r.Timeout
	for request := 0; request < requests; {
		if !alarm.sleepUntil(plan.due(request)) || now() > giveUp {
			all.drop()
			break
		}
		at, first := now(), request
		for ; request < requests && plan.due(request) <= at && request-first < maxInFlight; request++ {
			p := all[request%len(all)]
			r.ledger.issue(1)
			p.lock.Lock()
			p.pending[request] = plan.due(request)
			p.lock.Unlock()
			lateness.record(at - plan.due(request))
			hangUpOn(p.queue(request, unixMilli(at)), p)
		}
		for turn := first; turn < min(request, first+len(all)); turn++ {
			p := all[turn%len(all)]
			hangUpOn(p.conn.flush(), p)
		}
	}
	wg.Wait()
	return all.stored()
}

func (p *producer) readReplies(owed int) {
	for ; owed > 0; owed-- {
		if err := p.readReply(); err != nil {
			p.abandon(owed, err)
			return
		}
	}
}

func (p *producer) queue(request int, bornMillis int64) error {
	if p.frames.queue(p.conn, request, bornMillis); len(p.conn.out) >= flushBytes {
		return p.conn.flush()
	}
	return nil
}

// readReply settles one request. An error ends the connection's use.
func (p *producer) readReply() error {
	reply, err := p.conn.reply()
	if err != nil {
		return err
	}
	request := int(reply.Opaque) - firstOpaque
	p.lock.Lock()
	began, awaited := p.pending[request]
	delete(p.pending, request)
	p.lock.Unlock()
	if !awaited {
		return strayReply(reply)
	}
	if reply.Code != wire.Success {
		p.faults.add(fmt.Sprintf("send refused with code %d", reply.Code), string(reply.Remark), int64(p.Batch))
		return nil
	}
	params := reply.Params()
	queue, offset := params.Int("queueId"), params.Int64("queueOffset")
	if p.commits != nil && params.Err == nil {
		p.conn.out, params.Err = p.commits.append(p.conn.out, request, reply)
	}
	if params.Err != nil {
		p.faults.add("send answered without a position", params.Err.Error(), int64(p.Batch))
		return nil
	}
	p.ledger.acknowledge(request, queue, offset)
	p.latency.record(p.conn.readAt - began)
	p.stored += int64(p.Batch)
	return nil
}

func (p *producer) abandon(requests int, cause error) {
	if !errors.Is(cause, errFinished) {
		p.conn.close()
	}
	p.faults.add("send unanswered", cause.Error(), int64(requests*p.Batch))
}

func (all producers) stored() (messages int64) {
	for _, p := range all {
		messages += p.stored
	}
	return messages
}

func (all producers) latencies() (each []histogram) {
	for _, p := range all {
		each = append(each, p.latency)
	}
	return each
}
