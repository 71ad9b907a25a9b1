package client

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/apogee/apogee/internal/buffer"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/placement"
	"github.com/apogee/apogee/internal/wire"
)

// Messages wait in lanes. A lane has only so many batches on their way, and what arrives meanwhile
// joins the next. One for keys has a single batch on its way, so no retry can overtake.
const (
	sharedInFlight = 4
	singleInFlight = 256 // of the messages that go alone

	maxBatchBytes, maxBatchMessages = 256 << 10, 1024
	maxPartMessages                 = 4096
	// A message counts as this much more than its own bytes. RocketMQ adds a header and its topic.
	overheadBytes = 320
)

type kind uint8

const (
	plain     kind = iota
	unwatched      // nobody waits for it
	oneWay
	whole // a batch that the caller has made
	reply
)

// A batch is messages of one topic that go in one request.
type batch struct {
	lane    *lane
	kind    kind
	sealed  bool
	sysFlag int32
	born    time.Time
	items   *buffer.Buffer
	ids     []byte
	entries []entry
	bytes   int
	barred  map[string]bool // keys whose earlier messages have failed
	failed  bool            // some key has; the producer's lock guards it

	results       []result      // one for all, or one for each
	settled, told chan struct{} // closed once there are results; and once the callbacks have had them
}

type entry struct {
	key      string
	done     func(Receipt, error)
	end      int32 // in items
	unwanted bool  // no caller waits for its result
}

// A result is that of some messages in a row.
type result struct {
	Receipt // the first one's, but with every ID and OffsetID
	count   int
	err     error
}

type lane struct {
	*outlet
	queue         Queue // zero for any
	waiting       []*batch
	flying, limit int
	lastSuccess   time.Time
	lastFailure   error
}

// An outlet is a topic's lanes. The producer's lock guards it and them.
type outlet struct {
	topic           string
	route           *topicRoute
	shared, singles lane
	turn            int

	keyedBy *route
	keyed   []*lane // by position in that route
}

func (o *outgoing) size() int { return len(o.Body) + len(o.Properties) + overheadBytes }

// partOf returns how many of the first messages can be stored together.
func partOf(all []outgoing) (count int) {
	first, bytes := &all[0], all[0].size()
	for count = 1; count < min(len(all), maxPartMessages); count++ {
		o := &all[count]
		if bytes += o.size(); first.alone || o.alone || o.topic != first.topic || o.key != first.key || bytes > MaxBodyBytes {
			break
		}
	}
	return count
}

// enqueue adds messages that can be stored together to a batch, and returns where the first is.
func (p *Producer) enqueue(ctx context.Context, some []outgoing, kind kind) (*batch, int, error) {
	first, bytes := &some[0], 0
	for i := range some {
		bytes += some[i].size()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	l, now, err := p.laneFor(ctx, first, bytes)
	if err != nil {
		return nil, 0, err
	}
	var b *batch
	if len(l.waiting) > 0 {
		b = l.waiting[len(l.waiting)-1]
	}
	sealed := first.alone || kind == whole
	if b == nil || sealed || b.sealed || b.barred != nil || (b.kind == oneWay) != (kind == oneWay) || b.bytes+bytes > maxBatchBytes || len(b.entries) == maxBatchMessages {
		expected := 1
		if b != nil && !sealed { // the lane is busy, so this will be as full
			expected = len(b.entries) + 1
		}
		b = &batch{
			lane: l, kind: kind, sealed: sealed, sysFlag: first.SysFlag, born: now, items: buffer.Get(min(expected*bytes, max(bytes, maxBatchBytes))),
			entries: make([]entry, 0, expected), ids: make([]byte, 0, expected*idBytes), settled: make(chan struct{}), told: make(chan struct{}),
		}
		if first.after != nil && first.after.failed { // before this one was there to be barred
			b.barred = map[string]bool{first.key: true}
		}
		l.waiting, p.live[b] = append(l.waiting, b), struct{}{}
	}
	at := len(b.entries)
	b.items.Grow(bytes)
	for i := range some {
		o := &some[i]
		b.ids = p.ids.Append(b.ids, now)
		o.Properties = append(append(append(o.Properties, message.UniqueID+"\x01"...), b.ids[len(b.ids)-idBytes:]...), 2)
		b.items.B = wire.AppendBatchItem(b.items.B, &o.Message)
		b.entries = append(b.entries, entry{o.key, o.done, int32(len(b.items.B)), kind == unwatched || kind == oneWay})
	}
	b.bytes, p.buffered = b.bytes+bytes, p.buffered+bytes
	p.dispatch(l)
	return b, at, nil
}

// laneFor waits for a route and for room, letting go of the lock meanwhile.
func (p *Producer) laneFor(ctx context.Context, o *outgoing, bytes int) (_ *lane, now time.Time, err error) {
	for {
		if p.closed {
			return nil, now, ErrClosed
		} else if err := ctx.Err(); err != nil {
			return nil, now, err
		}
		out := p.outlets[o.topic]
		if out == nil {
			if err := message.CheckTopicName(o.topic); err != nil {
				return nil, now, invalid("%w", err)
			}
			out = &outlet{topic: o.topic, route: p.session.topic(o.topic), turn: rand.IntN(message.MaxQueues)}
			out.shared, out.singles = lane{outlet: out, limit: sharedInFlight}, lane{outlet: out, limit: singleInFlight}
			p.outlets[out.topic] = out
		}
		now = time.Now()
		switch r := p.session.recent(out.topic, out.route, now); {
		case r == nil || o.key != "" && len(r.keyed) == 0:
			p.mu.Unlock()
			err = p.awaitRoute(ctx, out.topic, o.key != "")
			if p.mu.Lock(); err != nil {
				return nil, now, err
			}
		case p.buffered > 0 && p.buffered+bytes > p.options.MaxBufferedBytes, o.key != "" && !out.follow(r):
			if p.freed == nil {
				p.freed = make(chan struct{})
			}
			freed := p.freed
			p.mu.Unlock()
			select {
			case <-freed:
			case <-ctx.Done():
			}
			p.mu.Lock()
		case o.key != "":
			return out.keyed[placement.OfKey(o.key, len(out.keyed))], now, nil
		case o.alone:
			return &out.singles, now, nil
		default:
			return &out.shared, now, nil
		}
	}
}

func (p *Producer) awaitRoute(ctx context.Context, topic string, keyed bool) error {
	limited, cancel := context.WithTimeout(ctx, p.options.Timeout)
	defer cancel()
	var failure error
	for {
		r, err := p.session.refresh(limited, topic)
		if err == nil && keyed && len(r.keyed) == 0 {
			err = errNoQueue(topic)
		}
		if err == nil || !isPassing(err) {
			return err
		} else if limited.Err() == nil || failure == nil {
			failure = err
		}
		if limited.Err() != nil {
			return cmp.Or(ctx.Err(), failure)
		}
	}
}

func errNoQueue(topic string) error {
	return unavailable("no master takes messages for %s now; if it is read-only, allow writes with apogee topic update or mqadmin updateTopicPerm", topic)
}

// follow gives keys their lanes by a route. It reports false while keys that would move have messages under way.
func (o *outlet) follow(r *route) bool {
	if o.keyedBy != r && (o.keyedBy == nil || !slices.Equal(o.keyedBy.keyed, r.keyed)) {
		if slices.ContainsFunc(o.keyed, func(l *lane) bool { return l.flying > 0 }) {
			return false
		}
		o.keyed = nil
		for _, q := range r.keyed {
			o.keyed = append(o.keyed, &lane{outlet: o, queue: q, limit: 1})
		}
	}
	o.keyedBy = r
	return true
}

func (p *Producer) wakeWaiters() {
	if p.freed != nil {
		close(p.freed)
		p.freed = nil
	}
}

// dispatch starts the batches that a lane has room for.
func (p *Producer) dispatch(l *lane) {
	for len(l.waiting) > 0 && l.flying < l.limit {
		b := l.waiting[0]
		l.waiting[0], l.waiting, l.flying = nil, l.waiting[1:], l.flying+1
		// Waiting behind others counts against its time only while none of them gets through.
		since := b.born
		if l.lastSuccess.After(since) {
			since = l.lastSuccess
		}
		go p.fly(b, since.Add(p.options.Timeout), l.lastFailure)
	}
}

func (p *Producer) fly(b *batch, deadline time.Time, lastFailure error) {
	failedKeys := p.deliver(b, deadline, lastFailure)
	b.items.Release()
	p.mu.Lock()
	l, last := b.lane, b.results[len(b.results)-1].err
	if l.lastFailure = last; !isPassing(last) {
		l.lastSuccess = time.Now()
	}
	for i := 0; len(failedKeys) > 0 && i < len(l.waiting); i++ {
		if l.waiting[i].barred == nil {
			l.waiting[i].barred = map[string]bool{}
		}
		maps.Copy(l.waiting[i].barred, failedKeys)
	}
	l.flying, p.buffered, b.failed = l.flying-1, p.buffered-b.bytes, len(failedKeys) > 0
	p.dispatch(l)
	p.wakeWaiters()
	p.mu.Unlock()

	close(b.settled)
	lost, cause := 0, error(nil)
	for at := range b.entries {
		if e := &b.entries[at]; e.done != nil {
			e.done(b.receipt(at))
		} else if r, _ := b.resultOf(at); e.unwanted && r.err != nil {
			lost, cause = lost+1, r.err
		}
	}
	p.session.warn("messages were not sent", cause, "topic", l.topic, "count", lost)
	p.mu.Lock()
	delete(p.live, b)
	p.mu.Unlock()
	close(b.told)
}

// deliver fills in the batch's results, and returns the keys that have failed.
func (p *Producer) deliver(b *batch, deadline time.Time, lastFailure error) map[string]bool {
	failed, count := map[string]bool{}, len(b.entries)
	part := func(from, to int) result {
		r := result{count: to - from, err: ErrSkipped}
		if !b.barred[b.entries[from].key] && !failed[b.entries[from].key] {
			r.Receipt, r.err = p.post(b, from, to, deadline, lastFailure)
		}
		if r.ID == "" && b.lane.queue.Topic != "" {
			for _, e := range b.entries[from:to] {
				failed[e.key] = true
			}
		}
		return r
	}
	if b.kind == whole || !slices.ContainsFunc(b.entries, func(e entry) bool { return b.barred[e.key] }) {
		r := part(0, count)
		// A broker may have a lower limit on size, which each message may still be within.
		if b.results = []result{r}; codeOf(r.err) != wire.MessageIllegal || count == 1 || b.kind == whole {
			return failed
		}
		clear(failed)
	}
	b.results = nil
	for at := range count {
		r := part(at, at+1)
		if b.results = append(b.results, r); r.err == nil {
			deadline = time.Now().Add(p.options.Timeout)
		}
	}
	return failed
}

// resultOf also returns which of that result's messages it is.
func (b *batch) resultOf(at int) (*result, int) {
	if len(b.results) > 1 {
		return &b.results[at], 0
	}
	return &b.results[0], at
}

func (b *batch) receipt(at int) (Receipt, error) {
	r, nth := b.resultOf(at)
	own := r.Receipt
	if own.ID != "" {
		own.ID, own.Offset = own.ID[nth*idBytes:][:idBytes], own.Offset+int64(nth)
		if width := (len(own.OffsetID) + 1) / r.count; width*r.count == len(own.OffsetID)+1 { // they are joined by commas
			own.OffsetID = own.OffsetID[nth*width:][:width-1]
		}
	}
	return own, r.err
}

func (b *batch) await(ctx context.Context, at int) (Receipt, error) {
	select {
	case <-b.settled:
	case <-ctx.Done():
		if !isClosed(b.settled) {
			return Receipt{}, fmt.Errorf("the message may still be stored: %w", ctx.Err())
		}
	}
	return b.receipt(at)
}
