package bench

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/wire"
)

// retryLoad keeps the clock running until every message has been read again, so the window
// includes the shortest delay that a retry can have, a second.
func (r *run) retryLoad(ctx context.Context) error {
	if err := r.buildBacklog(ctx); err != nil {
		return err
	}
	logOffsets := make([]int64, r.ledger.issued.Load())
	r.lateness = func(number int, record *wire.Record, _ time.Duration) time.Duration {
		logOffsets[number] = record.LogOffset
		return 0
	}
	if err := r.readBack(ctx, r.starts()); err != nil || !r.ledger.check().sound() {
		return err
	}
	if err := r.faults.err(); err != nil { // a message that was refused cannot be sent back
		return err
	}

	retryTopic := *r.topic
	retryTopic.name, retryTopic.queues = message.RetryPrefix+r.topic.group, 1
	r.ledger = newLedger(len(logOffsets), 1, 1)
	r.ledger.held = true
	again := r.on(&retryTopic)
	again.Queues, again.retries = 1, 1

	failures, latencies := make([]error, r.Connections), make([]histogram, r.Connections)
	var err error
	r.timed(func() int64 {
		var wg sync.WaitGroup
		for i := range failures {
			latencies[i] = newHistogram()
			wg.Go(func() { failures[i] = r.sendBack(ctx, logOffsets, latencies[i]) })
		}
		wg.Wait()
		if err = cmp.Or(failures...); err == nil {
			err = again.readBack(ctx, again.starts())
		}
		return int64(len(logOffsets))
	})
	r.result.addLatency(SendBackToAck, latencies...)
	if err != nil {
		return err
	}
	pause(ctx, stragglerWait)
	_, err = again.readRest(ctx, r.ledger.ends(1))
	return cmp.Or(err, again.faults.err())
}

// sendBack fails messages on one connection, until the ledger has no more.
func (r *run) sendBack(ctx context.Context, logOffsets []int64, latency histogram) error {
	c, err := r.topic.dial(ctx, r.topic.broker, r.Access.User)
	if err != nil {
		return err
	}
	defer c.close()
	pending := map[int]time.Duration{}
	c.beforeRead = func() error {
		for number, end := r.ledger.issue(r.InFlight - len(pending)); number < end; number++ {
			pending[number] = now()
			c.queue(wire.SendMessageBack, number, nil, "group", r.topic.group, "originTopic", r.topic.name, "bname", r.topic.brokerName,
				"offset", decimal(logOffsets[number]), "delayLevel", "1", "maxReconsumeTimes", "16", "unitMode", "false")
		}
		if len(pending) == 0 {
			return errFinished
		}
		return c.flush()
	}
	for {
		reply, err := c.reply()
		if err != nil && len(pending) == 0 {
			return nil
		} else if err != nil {
			return fmt.Errorf("%d send-backs were not answered: %w; check the broker's log, or raise --timeout", len(pending), err)
		}
		number := int(reply.Opaque)
		began, awaited := pending[number]
		if !awaited {
			return strayReply(reply)
		} else if reply.Code != wire.Success {
			return fmt.Errorf("a send-back was refused with code %d: %s", reply.Code, reply.Remark)
		}
		delete(pending, number)
		r.ledger.acknowledge(number, 0, 0)
		latency.record(c.readAt - began)
	}
}
