package bench

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apogee/apogee/internal/wire"
)

const (
	popMessages = 32
	// popWindow bounds the messages that a connection has asked for or is acknowledging.
	popWindow = 8 * popMessages
	// popLease outlasts any run, so a message that comes twice is a fault.
	popLease = time.Hour
	popHold  = 500 * time.Millisecond

	popOpaque, ackOpaque = 1, 2
)

// A popper is one member of a group that pops from any queue. Like the Java client, it
// acknowledges each message in a request of its own.
type popper struct {
	*run
	conn     *conn
	poppedAt []time.Duration // of the unanswered pops, oldest first
	acks     int             // unanswered
	latency  histogram
}

// popLoad keeps the clock running until the last acknowledgement has been answered.
func (r *run) popLoad(ctx context.Context) error {
	if err := r.buildBacklog(ctx); err != nil {
		return err
	}
	ends, err := r.topic.ends(ctx, r.ledger.ends(r.Queues))
	if err != nil {
		return err
	}
	var backlog int64
	for _, end := range ends {
		backlog += end
	}
	popping, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	poppers, latencies := make([]*popper, r.Connections), make([]histogram, r.Connections)
	for i := range poppers {
		c, err := r.topic.dial(popping, r.topic.broker, r.Access.User)
		if err != nil {
			return fmt.Errorf("cannot open consumer connection %d: %w", i+1, err)
		}
		latencies[i] = newHistogram()
		poppers[i] = &popper{run: r, conn: c, latency: latencies[i]}
	}
	r.timed(func() int64 {
		var finished atomic.Int64
		var wg sync.WaitGroup
		for _, p := range poppers {
			wg.Go(func() { stop(cmp.Or(p.drain(&finished, backlog), errFinished)) })
		}
		wg.Wait()
		return finished.Load()
	})
	r.result.addLatency(PopToReply, latencies...)
	if err := context.Cause(popping); err != errFinished { //nolint:errorlint // it is never wrapped
		return fmt.Errorf("cannot pop %s: %w; check the broker's log, or raise --timeout", r.topic.name, err)
	}
	return nil
}

// drain returns once the group has finished the backlog, or has stood still for the timeout.
// What never came is for the check to report.
func (p *popper) drain(finished *atomic.Int64, backlog int64) error {
	p.conn.beforeRead = func() error {
		for (len(p.poppedAt)+1)*popMessages+p.acks <= popWindow {
			p.pop()
		}
		return p.conn.flush()
	}
	for seen, seenAt := int64(0), now(); seen < backlog && p.conn.readAt-seenAt < p.Timeout; {
		reply, err := p.conn.reply()
		switch {
		case err != nil:
		case reply.Opaque == popOpaque && len(p.poppedAt) > 0:
			err = p.take(reply)
		case reply.Opaque != ackOpaque:
			err = strayReply(reply)
		case reply.Code != wire.Success:
			err = fmt.Errorf("an acknowledgement was refused with code %d: %s", reply.Code, reply.Remark)
		default:
			p.acks--
			finished.Add(1)
		}
		if err != nil {
			return err
		}
		if count := finished.Load(); count > seen {
			seen, seenAt = count, p.conn.readAt
		}
	}
	return nil
}

func (p *popper) pop() {
	const anyQueue, fromFirst = "-1", "0"
	at := now()
	p.poppedAt = append(p.poppedAt, at)
	p.conn.queue(wire.PopMessage, popOpaque, nil, "consumerGroup", p.topic.group, "topic", p.topic.name, "bname", p.topic.brokerName,
		"queueId", anyQueue, "maxMsgNums", strconv.Itoa(popMessages), "invisibleTime", decimal(popLease.Milliseconds()),
		"pollTime", decimal(popHold.Milliseconds()), "bornTime", decimal(unixMilli(at)), "initMode", fromFirst,
		"expType", "TAG", "exp", "*", "order", "false")
}

// take hands a pop's messages to the ledger and acknowledges them.
func (p *popper) take(reply *wire.Command) (err error) {
	p.latency.record(p.conn.readAt - p.poppedAt[0])
	p.poppedAt = p.poppedAt[1:]
	switch reply.Code {
	case wire.Success:
	case wire.PollingTimeout, wire.PullNotFound:
		return nil
	default:
		p.faults.add(fmt.Sprintf("pop refused with code %d", reply.Code), string(reply.Remark), 1)
		time.Sleep(refusalPause)
		return nil
	}
	lease := fmt.Sprintf("%s %s %s 0 %s", reply.Field("popTime"), reply.Field("invisibleTime"), reply.Field("reviveQid"), p.topic.brokerName)
	var record wire.Record
	queue, handle := -1, ""
	for rest := reply.Body; len(rest) > 0; p.acks++ {
		if rest, err = record.Decode(rest); err != nil {
			return err
		}
		if queue != int(record.Queue.Index) { // a handle names the pop's first offset in the queue
			queue = int(record.Queue.Index)
			handle = fmt.Sprintf("%d %s %d ", record.QueueOffset, lease, queue)
		}
		number, intact := p.identify(&record)
		p.ledger.receive(0, number, queue, record.QueueOffset, intact)
		offset := decimal(record.QueueOffset)
		p.conn.queue(wire.AckMessage, ackOpaque, nil, "consumerGroup", p.topic.group, "topic", p.topic.name, "bname", p.topic.brokerName,
			"queueId", strconv.Itoa(queue), "extraInfo", handle+offset, "offset", offset)
	}
	return nil
}

func decimal(n int64) string { return strconv.FormatInt(n, 10) }
