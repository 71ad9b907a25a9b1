package bench

import (
	"context"
	"sync"
	"time"
)

var loads = map[Load]func(*run, context.Context) error{
	Send:    (*run).sendLoad,
	Pull:    (*run).pullLoad,
	Latency: (*run).latencyLoad,
}

func (r *run) sendLoad(ctx context.Context) error {
	producers, err := r.dialProducers(ctx)
	if err != nil {
		return err
	}
	r.timed(producers.saturate)
	r.result.addLatency(SendToAck, producers.latencies()...)
	return r.readBack(ctx, make([]int64, r.Queues))
}

func (r *run) pullLoad(ctx context.Context) error {
	producers, err := r.dialProducers(ctx)
	if err != nil {
		return err
	}
	producers.saturate()
	consumers, err := r.joinAtBacklog(ctx, make([]int64, r.Queues))
	if err != nil {
		return err
	}
	r.timed(consumers.consume)
	r.result.addLatency(PullToReply, consumers.latencies()...)
	return consumers.err()
}

func (r *run) latencyLoad(ctx context.Context) error {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	alarm, err := newAlarm(ctx)
	if err != nil {
		return err
	}
	defer alarm.close()
	producers, err := r.dialProducers(ctx)
	if err != nil {
		return err
	}
	plan, offsets := &schedule{rate: r.Rate, batch: r.Batch}, make([]int64, r.Queues)
	following, stopFollowing := context.WithCancel(ctx)
	defer stopFollowing()
	consumers, err := r.joinConsumers(following, offsets, nil, plan)
	if err != nil {
		return err
	}

	const lead = 100 * time.Millisecond // for the first pulls to be parked
	plan.start = now() + lead
	var wg sync.WaitGroup
	wg.Go(func() { consumers.consume() })
	alarm.sleepUntil(plan.start)
	lateness := newHistogram()
	r.timed(func() int64 { return producers.pace(plan, alarm, lateness) })

	// What never arrives is for the check to report.
	_ = retry(ctx, r.Timeout, func() (bool, error) { return r.ledger.check().Lost == 0, nil })
	stopFollowing()
	wg.Wait()
	r.result.addLatency(DueToReceipt, consumers.latencies()...)
	r.result.addLatency(DueToAck, producers.latencies()...)
	r.result.addLatency(DueToWrite, lateness)
	if err := consumers.err(); err != nil {
		return err
	}
	// A copy may lie beyond the last message that was awaited. A message that is found only now
	// was stored but withheld from a waiting consumer, and no percentile includes it.
	missing := r.ledger.check().Lost
	err = r.readBack(ctx, offsets)
	r.faults.add("not delivered to a waiting consumer", "within "+r.Timeout.String(), missing-r.ledger.check().Lost)
	return err
}

// readBack feeds the check with all that the topic holds from the given offsets on.
func (r *run) readBack(ctx context.Context, offsets []int64) error {
	consumers, err := r.joinAtBacklog(ctx, offsets)
	if err != nil {
		return err
	}
	consumers.consume()
	return consumers.err()
}

// joinAtBacklog returns consumers that will stop at the present end of each queue.
func (r *run) joinAtBacklog(ctx context.Context, offsets []int64) (consumers, error) {
	ends, err := r.topic.ends(ctx, r.ledger.ends(r.Queues))
	if err != nil {
		return nil, err
	}
	return r.joinConsumers(ctx, offsets, ends, nil)
}
