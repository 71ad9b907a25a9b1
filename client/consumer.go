package client

import (
	"cmp"
	"context"
	"errors"
	"math"
	"sync"
	"time"

	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/wire"
)

// A Handler does what a message asks. An error or a panic is a failed delivery, and the message
// comes again. So can one that succeeded, after a crash or a change of members: see [Idempotent].
type Handler func(ctx context.Context, d *Delivery) error

// ConsumerOptions need a Group and Subscriptions.
type ConsumerOptions struct {
	// Group names the consumers that share the messages and a place in each queue.
	Group         string
	Subscriptions []Subscription
	// Start is where a group begins in a queue in which it has no place yet.
	Start Position

	// Ordered handles each queue's messages one at a time, under a lock that the broker grants.
	// One that fails is tried again in place, each second, and holds up those behind it.
	Ordered bool
	// Broadcast gives every message to every member. One that fails is tried again in place, and
	// after its attempts is logged and passed over.
	Broadcast bool
	// OffsetFile is where a broadcasting member keeps its place. Without one, each run begins at Start.
	OffsetFile string

	// MaxAttempts is how often a message is delivered before it goes to the topic %DLQ%<Group>.
	// The default is 17, with waits from 10 s to 2 h between them; or if Ordered, no limit.
	MaxAttempts int
	// Concurrency is how many calls of the handler run at once. The default is 32.
	Concurrency int
	// MaxMessages and MaxBytes bound what has been pulled and is not finished. The defaults are
	// 8,192 and 64 MiB. Each queue is allowed at least one message.
	MaxMessages, MaxBytes int
}

const (
	retryPause = time.Second
	// sendBackPause is the wait before a message is tried in place, when its broker cannot take it back.
	sendBackPause = 5 * time.Second
)

// A Consumer calls a handler for its share of a group's messages, until it is closed. It never
// commits an offset past a message that is neither handled nor back with the broker.
type Consumer struct {
	member  *member
	options ConsumerOptions
	handler Handler
	slots   chan struct{} // one for each ordered handler that is running
	workers sync.WaitGroup
	close   func() error
}

// NewConsumer starts a consumer. ctx bounds only the start, in which it settles where to begin. A
// topic need not exist yet.
func NewConsumer(ctx context.Context, config Config, o ConsumerOptions, handler Handler) (*Consumer, error) {
	switch {
	case handler == nil:
		return nil, invalid("the handler is nil")
	case o.MaxAttempts < 0 || o.Concurrency < 0 || o.Concurrency > 1<<16:
		return nil, invalid("MaxAttempts must not be negative, and Concurrency must be 0 to 65,536")
	case o.OffsetFile != "" && !o.Broadcast:
		return nil, invalid("only a consumer with Broadcast has an OffsetFile; brokers keep the place of others")
	}
	if o.Ordered {
		o.MaxAttempts = cmp.Or(o.MaxAttempts, math.MaxInt32)
	}
	o.MaxAttempts, o.Concurrency = min(cmp.Or(o.MaxAttempts, 17), math.MaxInt32), cmp.Or(o.Concurrency, 32)
	local, err := openLocalOffsets(o.OffsetFile)
	if err != nil {
		return nil, err
	}
	m, err := newMember(config, o.Group, o.Subscriptions, o.Start, o.MaxMessages, o.MaxBytes)
	if err != nil {
		return nil, err
	}
	c := &Consumer{member: m, options: o, handler: handler, slots: make(chan struct{}, o.Concurrency)}
	c.close = sync.OnceValue(func() error {
		defer c.workers.Wait()
		return m.end()
	})
	if hook := config.Hooks.Handle; hook != nil {
		c.handler = func(ctx context.Context, d *Delivery) error { return hook(ctx, d, handler.safely) }
	}
	m.shares, m.ordered, m.locks, m.commitsUnasked, m.work = !o.Broadcast, o.Ordered, o.Ordered && !o.Broadcast, true, c.workInOrder
	if m.offsets = offsetStore(local); o.Broadcast {
		m.announce("CONSUME_PASSIVELY", wire.Broadcasting)
	} else {
		retries, _ := Subscription{Topic: message.RetryPrefix + o.Group}.compile() // the group's name has been checked
		m.offsets, m.subscriptions[retries.Topic] = groupOffsets{m}, &retries
		m.announce("CONSUME_PASSIVELY", wire.Clustering)
	}
	for i := 0; i < o.Concurrency && !o.Ordered; i++ {
		c.workers.Go(func() {
			for it := range m.ready {
				c.handle(it)
			}
		})
	}
	if err := m.begin(ctx); err != nil {
		_ = c.Close() // it can only repeat err
		return nil, err
	}
	return c, nil
}

// Close starts no further call of the handler, waits for those that are running, commits what is
// finished and leaves the group. After 30 s their contexts end. A handler must not call it.
func (c *Consumer) Close() error { return c.close() }

func (c *Consumer) workInOrder(f *feed) {
	for it := f.head(); it != nil; it = f.head() {
		c.handle(it)
	}
}

func (c *Consumer) handle(it *item) {
	f, given, original := it.chunk.feed, &it.Delivery, it.Delivery // a handler may change or keep what it is given
	for pause := time.Duration(0); pause == 0 || sleep(f.stopped, pause); given = new(original) {
		if c.options.Ordered {
			c.slots <- struct{}{}
		}
		if f.locks && !f.trusted() {
			f.lose()
		}
		var err error
		begun := it.begin()
		if begun {
			err = c.handler.safely(f.handling, given)
		}
		if c.options.Ordered {
			<-c.slots
		}
		if !begun {
			return
		} else if pause = 0; err != nil {
			pause = c.fail(f, original, err)
			original.Attempt++
		}
		if it.end(pause == 0); pause == 0 {
			return
		}
	}
}

// fail returns how long to wait before trying a message again in place, or 0 if it is done with.
func (c *Consumer) fail(f *feed, d Delivery, cause error) time.Duration {
	last := d.Attempt >= c.options.MaxAttempts || errors.Is(cause, ErrDeadLetter) || errors.Is(cause, ErrCorrupt)
	attributes := []any{"group", f.group, "topic", d.Topic, "id", d.ID(), "attempt", d.Attempt}
	switch {
	case f.handling.Err() != nil: // it was made to give up, and its next owner starts afresh
		return retryPause
	case !last && (c.options.Ordered || c.options.Broadcast):
		if d.Attempt&(d.Attempt-1) == 0 { // less and less often
			f.warn("a message failed, and is tried again in place", cause, attributes...)
		}
		return retryPause
	case c.options.Broadcast:
		f.Logger.Error("a message failed for the last time, and is passed over", append(attributes, "error", cause)...)
		return 0
	}
	level, what := "0", "a message failed, and will come again"
	if last {
		level, what = "-1", "a message failed for the last time, and is a dead letter"
	}
	back := &call{topic: f.queue.Topic, broker: f.queue.Broker, request: request{code: wire.SendMessageBack, fields: []string{
		"group", f.group, "offset", number(d.logOffset), "delayLevel", level, "maxReconsumeTimes", number(c.options.MaxAttempts - 1),
		"originMsgId", d.ID(), "originTopic", d.Topic, "unitMode", "false", "bname", f.queue.Broker,
	}}}
	if _, err := f.insist(f.handling, back); err != nil {
		f.warn("a message failed, and its broker cannot take it back; it is tried again in place", errors.Join(cause, err), attributes...)
		return sendBackPause
	}
	f.warn(what, cause, attributes...)
	return 0
}
