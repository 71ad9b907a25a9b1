package client

import (
	"context"
	"errors"
	"time"

	"github.com/apogee/apogee/internal/wire"
)

const (
	// RocketMQ notices the end of a hold up to 5 s late.
	holdTime, pullTimeout = 15 * time.Second, 25 * time.Second
	maxPullMessages       = 1024
	maxPullBytes          = 1 << 20
	// Trouble that lasts longer than a failover is logged.
	quietTime = 5 * time.Second
)

// pull keeps the feed filled until it stops.
func (f *feed) pull() {
	var (
		prefer       int64
		failingSince time.Time
		told         bool
	)
	for {
		offset, messages, bytes := f.awaitRoom()
		if messages == 0 {
			return
		}
		suggested, err := f.pullOnce(offset, messages, bytes, prefer)
		if prefer = suggested; err == nil || f.stopped.Err() != nil {
			failingSince, told = time.Time{}, false
			continue
		} else if failingSince.IsZero() {
			failingSince = time.Now()
		}
		long := time.Since(failingSince) > quietTime
		if long && !told && !errors.Is(err, ErrNoTopic) {
			f.warn("cannot pull messages; it keeps trying", err, "queue", f.queue)
			told = true
		}
		if long {
			sleep(f.stopped, troublePause)
		}
		_, _ = f.refresh(f.stopped, f.queue.Topic)
	}
}

// awaitRoom returns 0 messages once the feed has stopped.
func (f *feed) awaitRoom() (offset int64, messages, bytes int) {
	for f.stopped.Err() == nil {
		f.mu.Lock()
		offset = f.next
		messages, bytes = f.roomNow()
		if f.mu.Unlock(); messages > 0 {
			return offset, min(messages, maxPullMessages), min(bytes, maxPullBytes)
		}
		select {
		case <-f.room:
		case <-f.stopped.Done():
		}
	}
	return 0, 0, 0
}

// pullOnce returns the id of the copy to ask next.
func (f *feed) pullOnce(offset int64, messages, bytes int, prefer int64) (int64, error) {
	s := f.subscriptions[f.queue.Topic]
	// The filter goes with each pull, so that neither a lost heartbeat nor another member's can change it.
	c := f.queue.call(wire.PullMessage,
		"consumerGroup", f.group, "queueOffset", number(offset), "maxMsgNums", number(messages), "maxMsgBytes", number(bytes),
		"sysFlag", number(wire.PullMayWait|wire.PullHasExpression), "commitOffset", "-1", "suspendTimeoutMillis", number(holdTime.Milliseconds()),
		"subscription", s.Expression, "expressionType", s.Language, "subVersion", number(int64(s.Version)),
	)
	if f.probe == nil || f.probe.prefer != prefer {
		f.probe = f.queue.call(wire.GetMaxOffset)
		f.probe.anyCopy, f.probe.prefer = true, prefer
	}
	c.held, c.anyCopy, c.prefer, c.probe = holdTime, true, prefer, f.probe
	ctx, cancel := context.WithTimeout(f.stopped, pullTimeout)
	defer cancel()
	began := time.Now()
	answer, _, err := f.try(ctx, c)
	if answer == nil || err != nil && (answer.Code < wire.PullNotFound || answer.Code > wire.PullOffsetMoved) {
		return 0, err
	}
	params := answer.Params()
	next, first, suggested := params.Int64("nextBeginOffset"), params.Int64Or("minOffset", 0), params.Int64Or("suggestWhichBrokerId", 0)
	if params.Err != nil {
		return 0, params.Err
	}
	arrival, err := f.decode(s, answer.Body)
	if err != nil {
		return 0, err
	}
	// Below the first offset, retention has moved on. What is here already is then all that is left of it.
	f.take(arrival, next, answer.Code == wire.PullOffsetMoved && offset >= first)
	if next == offset && suggested == prefer { // a copy that is behind may not hold the pull
		sleep(f.stopped, refreshPause-time.Since(began))
	}
	return suggested, nil
}

func (f *feed) decode(s *wire.Subscription, body []byte) (*chunk, error) {
	c := &chunk{feed: f, bytes: len(body)}
	for len(body) > 0 {
		var record wire.Record
		rest, err := record.Decode(body)
		if err != nil {
			return nil, err
		} else if c.items == nil {
			c.items = make([]item, 0, min(len(body)/(len(body)-len(rest))+1, maxPullMessages))
		}
		if body = rest; wants(s, record.Properties) {
			c.items = append(c.items, item{Delivery: newDelivery(f.queue, &record.Stored), chunk: c, offset: record.QueueOffset})
		}
	}
	c.left = len(c.items)
	return c, nil
}

// take adds what has arrived. A reset makes what was waiting unwanted.
func (f *feed) take(c *chunk, next int64, reset bool) {
	f.mu.Lock()
	if reset {
		for _, old := range f.chunks {
			old.dropped = true
		}
		f.chunks, f.count, f.bytes, f.committed = nil, 0, 0, -1
	}
	if f.pulledAt = time.Now().UnixMilli(); len(f.chunks) == 0 && len(c.items) > 0 {
		f.consumingAt = f.pulledAt
	}
	if f.next = next; len(c.items) > 0 {
		f.chunks, f.count, f.bytes = append(f.chunks, c), f.count+len(c.items), f.bytes+c.bytes
	}
	f.mu.Unlock()
	if f.ordered {
		f.arrived.raise()
		return
	}
	for i := range c.items {
		select {
		case f.ready <- &c.items[i]:
			continue
		default:
		}
		select {
		case f.ready <- &c.items[i]:
		case <-f.stopped.Done():
			return
		}
	}
}
