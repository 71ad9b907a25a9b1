package client

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apogee/apogee/internal/wire"
)

// toolsGroup is the one that brokers have for reading with no place of one's own.
const toolsGroup = "TOOLS_CONSUMER"

// ReaderOptions need Subscriptions.
type ReaderOptions struct {
	// Group, if set, names the readers that share the queues and a committed place in each.
	// Without one, the reader has every queue to itself and commits nothing.
	Group         string
	Subscriptions []Subscription
	// Start is where to begin in a queue in which there is no committed place.
	Start Position
	// Manual has it read only the queues that [Reader.Assign] gives it, and join no group.
	Manual bool
	// MaxMessages and MaxBytes bound what is pulled ahead. The defaults are 8,192 and 64 MiB.
	MaxMessages, MaxBytes int
}

// A Reader returns messages as they are asked for, those of each queue in order. It commits only
// when it is told to.
type Reader struct {
	member  *member
	grouped bool
	close   func() error
}

// NewReader starts a reader. ctx bounds only the start, in which it settles where to begin.
func NewReader(ctx context.Context, config Config, o ReaderOptions) (*Reader, error) {
	m, err := newMember(config, cmp.Or(o.Group, toolsGroup), o.Subscriptions, o.Start, o.MaxMessages, o.MaxBytes)
	if err != nil {
		return nil, err
	}
	r := &Reader{member: m, grouped: o.Group != "", close: sync.OnceValue(m.end)}
	if m.offsets = (groupOffsets{m}); !r.grouped {
		// A queue may leave the route for a while, as when its broker restarts.
		m.offsets, m.commitsUnasked = &localOffsets{offsets: map[Queue]int64{}}, !o.Manual
	}
	if m.manual, m.shares = o.Manual, r.grouped && !o.Manual; m.shares {
		m.announce("CONSUME_ACTIVELY", wire.Clustering)
	}
	if err := m.begin(ctx); err != nil {
		_ = r.Close() // it can only repeat err
		return nil, err
	}
	return r, nil
}

// Next waits for a message. With [ErrCorrupt] it returns one too, whose body is as it is stored.
func (r *Reader) Next(ctx context.Context) (*Delivery, error) {
	for ctx.Err() == nil {
		var it *item
		select {
		case it = <-r.member.ready:
		default:
			select {
			case it = <-r.member.ready:
			case <-ctx.Done():
				continue
			}
		}
		if it == nil {
			return nil, ErrClosed
		} else if it.begin() {
			it.end(true)
			return &it.Delivery, it.inflate()
		}
	}
	return nil, ctx.Err()
}

// All yields what [Reader.Next] returns. It ends after any error but [ErrCorrupt].
func (r *Reader) All(ctx context.Context) iter.Seq2[*Delivery, error] {
	return func(yield func(*Delivery, error) bool) {
		for {
			if d, err := r.Next(ctx); !yield(d, err) || err != nil && !errors.Is(err, ErrCorrupt) {
				return
			}
		}
	}
}

// Commit says that the group is done with every message that has been returned, and returns once
// the brokers have that. What came from a queue that has since gone to another member comes again there.
func (r *Reader) Commit(ctx context.Context) error {
	if !r.grouped {
		return invalid("a reader with no Group has nowhere to commit")
	} else if r.member.active.Err() != nil {
		return ErrClosed
	}
	return r.member.commitAll(ctx)
}

// Queues returns all the queues of a topic that can be read.
func (r *Reader) Queues(ctx context.Context, topic string) ([]Queue, error) {
	route, err := r.member.route(ctx, topic)
	if err != nil {
		return nil, err
	}
	return slices.Clone(route.readable), nil
}

// Assigned returns the queues that it is reading now.
func (r *Reader) Assigned() (queues []Queue) {
	for _, f := range r.member.allFeeds() {
		if f.stopped.Err() == nil {
			queues = append(queues, f.queue)
		}
	}
	slices.SortFunc(queues, Queue.compare)
	return queues
}

// Assign has a Manual reader read these queues of its subscriptions, and no others.
func (r *Reader) Assign(ctx context.Context, queues ...Queue) error {
	m := r.member
	if !m.manual {
		return invalid("only a reader with Manual set can be assigned queues")
	}
	for _, q := range queues {
		if m.subscriptions[q.Topic] == nil {
			return invalid("the reader has no subscription to %s; list it in Subscriptions", q.Topic)
		} else if all, err := r.Queues(ctx, q.Topic); err != nil {
			return err
		} else if _, found := slices.BinarySearchFunc(all, q, Queue.compare); !found {
			return invalid("there is no queue %s to read; choose among those that Queues returns", q)
		}
	}
	m.balancing.Lock()
	m.assigned = slices.Clone(queues)
	m.balancing.Unlock()
	_, err := m.rebalance(ctx)
	for _, f := range m.allFeeds() {
		if f.stopped.Err() != nil {
			<-f.gone
		}
	}
	if m.active.Err() != nil {
		return ErrClosed
	}
	return err
}

// Seek has the reader go on from a position, in one of the queues that it is reading.
func (r *Reader) Seek(ctx context.Context, q Queue, to Position) error {
	m := r.member
	m.balancing.Lock()
	defer m.balancing.Unlock()
	m.mu.Lock()
	f := m.feeds[q]
	m.mu.Unlock()
	if m.active.Err() != nil {
		return ErrClosed
	} else if f == nil || f.stopped.Err() != nil {
		return invalid("the reader is not reading %s; see Assigned", q)
	}
	offset, err := m.find(ctx, q, to)
	if err == nil {
		f.stop()
		<-f.gone
		m.startFeed(q, offset, -1, time.Time{})
	}
	return err
}

// Close leaves the group. It commits nothing.
func (r *Reader) Close() error { return r.close() }

// CaughtUp reports whether every message that its queues have now has been returned or filtered out.
func (r *Reader) CaughtUp(ctx context.Context) (bool, error) {
	r.member.mu.Lock()
	err := r.member.unbalanced
	r.member.mu.Unlock()
	feeds := r.member.allFeeds()
	if err != nil || slices.ContainsFunc(feeds, (*feed).hasWork) {
		return false, err
	}
	var behind atomic.Bool
	err = tryEach(feeds, func(f *feed) error {
		end, err := f.find(ctx, f.queue, Last())
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.floor() < end {
			behind.Store(true)
		}
		return err
	})
	return err == nil && !behind.Load(), err
}
