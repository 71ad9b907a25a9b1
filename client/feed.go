package client

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/apogee/apogee/internal/wire"
)

const (
	// drainTime is how long handlers get to return when their queue is let go, before their context ends.
	drainTime = 30 * time.Second
	// handOverTime is how long after that the old owner may still commit. Later, it would undo the new one's.
	handOverTime = time.Second
)

// A feed is one queue while it is this member's: the messages that have been pulled and are not
// finished, in order. The first of those is the offset to commit. It owns the goroutine that pulls.
type feed struct {
	*member
	queue Queue

	stopped  context.Context // ends when it is to be let go
	stop     context.CancelFunc
	handling context.Context // ends when its handlers must give up
	abort    context.CancelFunc
	gone     chan struct{}
	failure  error // of its last commit
	probe    *call // that goes with its pulls

	room, arrived signal
	committing    turn
	locking       turn // keeps a renewal from taking the lock again once it has been given up

	mu              sync.Mutex
	chunks          []*chunk
	next, committed int64
	count, bytes    int
	running         int
	lockedAt        time.Time
	lost            bool
	// For tools, in epoch milliseconds. Reading the clock for each chunk, not each message, is precise enough.
	pulledAt, consumingAt int64
}

// A chunk is what one pull brought. Its bytes are held until all of it is finished.
type chunk struct {
	feed        *feed
	items       []item
	first, left int // the first that is not finished; how many are not
	bytes       int
	dropped     bool
}

type item struct {
	Delivery
	chunk    *chunk
	offset   int64 // a handler may change the delivery's
	finished bool
}

// startFeed needs the member's balancing lock.
func (m *member) startFeed(q Queue, offset, committed int64, lockedAt time.Time) {
	f := &feed{member: m, queue: q, next: offset, committed: committed, lockedAt: lockedAt, gone: make(chan struct{}), room: newSignal(), arrived: newSignal()}
	f.committing, f.locking = newTurn(), newTurn()
	f.stopped, f.stop = context.WithCancel(m.active)
	f.handling, f.abort = context.WithCancel(m.alive)
	m.mu.Lock()
	m.feeds[q] = f
	m.mu.Unlock()
	m.feedCount.Add(1)
	m.feeding.Go(f.run)
	if m.ordered {
		m.feeding.Go(func() { m.work(f) })
	}
}

func (f *feed) run() {
	f.pull()
	f.letGo()
	f.feedCount.Add(-1)
	close(f.gone)
	if !f.manual {
		f.news.raise()
	}
}

// letGo waits for the handlers that are running. Messages that none has started on are left to the next owner.
func (f *feed) letGo() {
	began := time.Now()
	defer time.AfterFunc(drainTime, f.abort).Stop()
	defer f.abort()
	commit := func() {
		if f.commitsUnasked && (!f.locks || f.trusted()) {
			f.failure = f.commit(f.alive)
		}
	}
	closing := f.active.Err() != nil
	if !f.ordered && !closing { // the next owner is starting now
		commit()
	}
	for f.isBusy() {
		<-f.room
	}
	if f.ordered || closing || time.Since(began) < handOverTime {
		commit()
	}
	if !closing {
		f.warn("cannot commit a queue that is let go; its next owner will repeat some messages", f.failure, "queue", f.queue)
	}
	// While it is listed, this member does not ask for the queue again, which the unlocking would undo.
	if f.locking.Lock(); f.locks {
		_, _ = f.lockOn(wire.UnlockQueues, []Queue{f.queue}) // or it lapses
	}
	f.member.mu.Lock()
	defer f.member.mu.Unlock()
	delete(f.feeds, f.queue)
}

func (f *feed) isBusy() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.running > 0
}

// floor needs the lock.
func (f *feed) floor() int64 {
	if len(f.chunks) == 0 {
		return f.next
	}
	c := f.chunks[0]
	return c.items[c.first].offset
}

func (f *feed) hasMoved() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.floor() != f.committed
}

func (f *feed) commit(ctx context.Context) error {
	f.committing.Lock()
	defer f.committing.Unlock()
	f.mu.Lock()
	floor, committed := f.floor(), f.committed
	f.mu.Unlock()
	if floor == committed {
		return nil
	}
	err := f.offsets.save(ctx, f.queue, floor)
	if err == nil {
		f.mu.Lock()
		f.committed = floor
		f.mu.Unlock()
	} else if errors.Is(err, ErrNoTopic) { // it has been deleted, with its offsets
		return nil
	}
	return err
}

// begin reports whether a message is still this member's to handle. If so, end must follow.
func (it *item) begin() bool {
	f := it.chunk.feed
	f.mu.Lock()
	defer f.mu.Unlock()
	if it.chunk.dropped || f.stopped.Err() != nil {
		return false
	}
	f.running++
	return true
}

func (it *item) end(finished bool) {
	c, f := it.chunk, it.chunk.feed
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.running--; finished && !c.dropped {
		it.finished, c.left, f.count = true, c.left-1, f.count-1
		for c.first < len(c.items) && c.items[c.first].finished {
			c.first++
		}
		if c.left == 0 {
			at := slices.Index(f.chunks, c)
			f.chunks, f.bytes = slices.Delete(f.chunks, at, at+1), f.bytes-c.bytes
			f.consumingAt = time.Now().UnixMilli()
		}
	}
	if messages, _ := f.roomNow(); len(f.room) == 0 && (messages > 0 || f.running == 0 && f.stopped.Err() != nil) {
		f.room.raise()
	}
}

// roomNow returns what may be pulled, or 0 until that is worth a request. Each queue has an even
// share of the limits, so that one which is stuck starves no other. It needs the lock.
func (f *feed) roomNow() (messages, bytes int) {
	feeds := max(int(f.feedCount.Load()), 1)
	messages, bytes = max(f.maxMessages/feeds, 1), max(f.maxBytes/feeds, 1)
	if f.count > 3*messages/4 || f.bytes > 3*bytes/4 {
		return 0, 0
	}
	return messages - f.count, bytes - f.bytes
}

// head waits for the first message that is not finished. It returns nil once the feed has stopped.
func (f *feed) head() (first *item) {
	for f.stopped.Err() == nil {
		f.mu.Lock()
		if len(f.chunks) > 0 {
			first = &f.chunks[0].items[f.chunks[0].first]
		}
		if f.mu.Unlock(); first != nil {
			return first
		}
		select {
		case <-f.arrived:
		case <-f.stopped.Done():
		}
	}
	return nil
}

func (f *feed) renewed(at time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	// After a gap another member may have had the queue, and moved on in it.
	if at.Sub(f.lockedAt) < lockTrust {
		f.lockedAt = at
	}
}

func (f *feed) lockedBefore(t time.Time) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.lockedAt.Before(t)
}

// trusted reports whether its lock is sure to be held. A machine's sleep stops only one of its clocks.
func (f *feed) trusted() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	now := time.Now()
	return !f.lost && max(now.Sub(f.lockedAt), now.Round(0).Sub(f.lockedAt.Round(0))) < lockTrust
}

// lose gives the queue up at once, since another member may have it.
func (f *feed) lose() {
	f.mu.Lock()
	f.lost = true
	f.mu.Unlock()
	f.stop()
	f.abort()
}

func (f *feed) hasWork() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.chunks) > 0
}
