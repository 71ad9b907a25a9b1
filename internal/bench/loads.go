package bench

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/apogee/apogee/internal/wire"
)

var loads = map[Load]func(*run, context.Context) error{
	Send:        (*run).sendLoad,
	Pull:        (*run).pullLoad,
	Latency:     (*run).latencyLoad,
	Filtered:    (*run).pullLoad,
	Transaction: (*run).transactionLoad,
	Timer:       (*run).timerLoad,
	TimerBurst:  (*run).timerLoad,
	TimerLone:   (*run).loneTimerLoad,
	TimerMemory: (*run).timerMemoryLoad,
	LookUp:      (*run).lookUpLoad,
	Pop:         (*run).popLoad,
	Retry:       (*run).retryLoad,
}

func (r *run) sendLoad(ctx context.Context) error {
	if err := r.timeSends(ctx); err != nil {
		return err
	}
	return r.readBack(ctx, r.starts())
}

func (r *run) timeSends(ctx context.Context) error {
	producers, err := r.dialProducers(ctx)
	if err != nil {
		return err
	}
	defer producers.hangUp()
	r.timed(producers.fill)
	r.result.addLatency(SendToAck, producers.latencies()...)
	return nil
}

func (r *run) buildBacklog(ctx context.Context) error {
	producers, err := r.dialProducers(ctx)
	if err == nil {
		producers.fill()
		producers.hangUp()
	}
	return err
}

func (r *run) pullLoad(ctx context.Context) error {
	if err := r.buildBacklog(ctx); err != nil {
		return err
	}
	var passes []Result
	for range r.Passes {
		r.ledger.forgetReceipts()
		consumers, err := r.joinAtBacklog(ctx, r.starts())
		if err != nil {
			return err
		}
		r.result = Result{}
		r.timed(consumers.consume)
		r.result.addLatency(PullToReply, consumers.latencies()...)
		if err := consumers.err(); err != nil || !r.ledger.check().sound() {
			return err // another pass would hide what this one lost
		}
		passes = append(passes, r.result)
	}
	slices.SortFunc(passes, func(a, b Result) int {
		return cmp.Or(cmp.Compare(a.Server.MicrosPerMessage, b.Server.MicrosPerMessage), cmp.Compare(a.Seconds, b.Seconds))
	})
	r.result = passes[len(passes)/2]
	return nil
}

func (r *run) latencyLoad(ctx context.Context) error {
	alarm, err := newAlarm(ctx)
	if err != nil {
		return err
	}
	defer alarm.close()
	producers, err := r.dialProducers(ctx)
	if err != nil {
		return err
	}
	defer producers.hangUp()
	plan := &schedule{rate: r.Rate, batch: r.Batch}
	r.lateness = func(number int, _ *wire.Record, readAt time.Duration) time.Duration {
		return readAt - plan.due(number/r.Batch)
	}
	return r.follow(ctx, func(start time.Duration) {
		plan.start = start
		alarm.sleepUntil(plan.start)
		lateness := newHistogram()
		r.timed(func() int64 { return producers.pace(plan, alarm, lateness) })
		r.result.addLatency(DueToAck, producers.latencies()...)
		r.result.addLatency(DueToWrite, lateness)
	})
}

// follow calls send while consumers wait on every queue, as they will from start on.
// Their latency becomes the result's main one.
func (r *run) follow(ctx context.Context, send func(start time.Duration)) error {
	offsets := r.starts()
	following, stopFollowing := context.WithCancel(ctx)
	defer stopFollowing()
	consumers, err := r.joinConsumers(following, offsets, nil)
	if err != nil {
		return err
	}
	var wg sync.WaitGroup
	wg.Go(func() { consumers.consume() })
	const lead = 100 * time.Millisecond // for the first pulls to be parked
	send(now() + lead)

	// What never arrives is for the check to report.
	_ = retry(ctx, r.Timeout, func() (bool, error) { return r.ledger.check().Lost == 0, nil })
	stopFollowing()
	wg.Wait()
	r.result.addMainLatency(DueToReceipt, consumers.latencies()...)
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
	return r.joinConsumers(ctx, offsets, ends)
}
