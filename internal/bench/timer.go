package bench

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/apogee/apogee/internal/wire"
)

const (
	// dueMargin lets the last sends be answered before the first timer is due.
	dueMargin = time.Second
	farFuture = time.Hour
	loneDelay = 20 * time.Millisecond // and up to half as much again, to fall in step with no tick
	// settleTime lets a server finish the work that it put off before it is weighed.
	settleTime = 2 * time.Second
)

// A timetable says when each timer is due, in Unix milliseconds.
type timetable struct {
	first, span int64          // timers are scattered over this period
	chosen      []atomic.Int64 // or, if this is set, each is chosen as it is sent
}

func newTimetable(o *Options, start time.Duration) *timetable {
	switch sent := start + o.Duration; o.Load {
	case TimerLone:
		return &timetable{chosen: make([]atomic.Int64, o.Count)}
	case TimerMemory:
		return &timetable{first: unixMilli(sent + farFuture), span: max(1, o.Spread.Milliseconds())}
	default: // one whole second of the clock
		return &timetable{first: (unixMilli(sent+dueMargin) + 999) / 1000 * 1000, span: 1000}
	}
}

func (t *timetable) due(number int) int64 {
	if t.chosen != nil {
		return t.chosen[number].Load()
	}
	const stride = 2_654_435_761 // a prime, so timers are not sent in the order that they are due
	return t.first + int64(number)*stride%t.span
}

// judgeTimer returns how late a timer was, and counts it if it was early.
func (r *run) judgeTimer(number int, seenAt time.Duration) time.Duration {
	late := seenAt - fromUnixMilli(r.timers.due(number))
	if late < 0 && r.AllowEarly {
		r.faults.add("delivered early", "by "+(-late).String(), 1)
	} else if late < 0 {
		r.ledger.early.Add(1)
	}
	return late
}

// judgeTimersBy dates each timer that is read from when its queue was seen to hold it.
func (r *run) judgeTimersBy(seen growth) {
	r.lateness = func(number int, record *wire.Record, readAt time.Duration) time.Duration {
		return r.judgeTimer(number, seen.readableAt(int(record.Queue.Index), record.QueueOffset, readAt))
	}
}

// timerLoad times both the accepting and the firing of timers that are due within one second.
func (r *run) timerLoad(ctx context.Context) error {
	if err := r.timeSends(ctx); err != nil {
		return err
	}
	first := fromUnixMilli(r.timers.first)
	if over := now() - first; over > 0 {
		r.faults.add("timers came due before the last send was answered", "by "+over.String(), 1)
	}
	seen, err := r.watch(ctx, first+time.Second)
	if err != nil {
		return err
	}
	watched := now()
	r.judgeTimersBy(seen)
	lateness, err := r.readHeldBack(ctx)
	if r.Load == Timer {
		r.result.addLatency(DueToReadable, lateness...)
		return err
	}
	r.result.addMainLatency(DueToReadable, lateness...)
	r.result.BurstMillis = millis(watched - first - time.Second)
	if err == nil && r.result.Messages < int64(r.Count) {
		return fmt.Errorf("only %d of the burst's %d timers were accepted in %v (errors: %v); raise --duration or lower --count",
			r.result.Messages, r.Count, r.Duration, r.faults.list())
	}
	return err
}

func (r *run) loneTimerLoad(ctx context.Context) error {
	producers, err := r.dialProducers(ctx)
	if err != nil {
		return err
	}
	defer producers.hangUp()
	arrived := make(chan struct{}, 1)
	r.lateness = func(number int, _ *wire.Record, readAt time.Duration) time.Duration {
		select {
		case arrived <- struct{}{}:
		default:
		}
		return r.judgeTimer(number, readAt)
	}
	return r.follow(ctx, func(start time.Duration) {
		pause(ctx, start-now())
		r.timed(func() int64 { return producers[0].sendLoneTimers(ctx, start+r.Duration, arrived) })
	})
}

// sendLoneTimers sends each timer once the one before has arrived, and stops if one does not.
func (p *producer) sendLoneTimers(ctx context.Context, stop time.Duration, arrived <-chan struct{}) int64 {
	for request := 0; request < p.Count && now() < stop && p.stored == int64(request); request++ {
		at := now()
		p.timers.chosen[request].Store(unixMilli(at + loneDelay + rand.N(loneDelay/2)))
		p.ledger.issue(1)
		p.pending[request] = at
		p.frames.queue(p.conn, request, unixMilli(at))
		err := p.conn.flush()
		if err == nil {
			err = p.readReply()
		}
		if err != nil {
			p.abandon(1, err)
			break
		}
		select {
		case <-arrived:
		case <-time.After(p.Timeout):
			return p.stored
		case <-ctx.Done():
			return p.stored
		}
	}
	return p.stored
}

// timerMemoryLoad can check only that no timer is delivered: none is due while it runs.
func (r *run) timerMemoryLoad(ctx context.Context) error {
	var before float64
	if r.ServerMemory != nil {
		before = r.ServerMemory()
	}
	r.ledger.wanted = func(int) bool { return false }
	if err := r.timeSends(ctx); err != nil {
		return err
	}
	if r.ServerMemory != nil && pause(ctx, settleTime) {
		added := (r.ServerMemory() - before) / (1 << 20)
		r.result.AddedMiB = &added
	}
	_, err := r.readHeldBack(ctx)
	return err
}
