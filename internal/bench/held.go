package bench

import (
	"context"
	"fmt"
	"sort"
	"time"
)

const (
	// watchPeriod is the resolution of a watch. A shorter one would take the server's core.
	watchPeriod = 10 * time.Millisecond
	// stragglerWait gives a second copy of the last held message time to appear.
	stragglerWait = 200 * time.Millisecond
)

// growth is, for each queue, when it was seen to get longer.
type growth [][]sighting

type sighting struct {
	end int64
	at  time.Duration
}

// readableAt returns when an offset was first seen to exist, or else readAt.
func (g growth) readableAt(queue int, offset int64, readAt time.Duration) time.Duration {
	if queue >= len(g) {
		return readAt
	}
	seen := g[queue]
	if i := sort.Search(len(seen), func(i int) bool { return seen[i].end > offset }); i < len(seen) {
		return seen[i].at
	}
	return readAt
}

// watch follows the queues' ends until they hold all that was acknowledged, or have stood still
// for the timeout after lastDue. It reads no message, so no consumer's speed is in its times.
func (r *run) watch(ctx context.Context, lastDue time.Duration) (growth, error) {
	seen, ends, expected := make(growth, r.Queues), make([]int64, r.Queues), r.ledger.ends(r.Queues)
	err := r.topic.session(ctx, r.topic.broker, func(c *conn) error {
		for grewAt := now(); ; {
			err := r.topic.askEnds(c, func(queue int, end int64) {
				if end > ends[queue] {
					ends[queue], grewAt = end, c.readAt
					seen[queue] = append(seen[queue], sighting{end, c.readAt})
				}
			})
			// What never arrives is for the check to report.
			if err != nil || reached(ends, expected) || now() > max(grewAt, lastDue)+r.Timeout || !pause(ctx, watchPeriod) {
				return err
			}
		}
	})
	if err != nil {
		return nil, fmt.Errorf("cannot watch the queues of %s: %w", r.topic.name, err)
	}
	return seen, nil
}

// readHeldBack feeds the check with the whole topic, and returns the consumers' latencies.
func (r *run) readHeldBack(ctx context.Context) ([]histogram, error) {
	pause(ctx, stragglerWait)
	return r.readRest(ctx, r.starts())
}

// readRest is readBack for a topic whose ends the ledger cannot foretell.
func (r *run) readRest(ctx context.Context, offsets []int64) ([]histogram, error) {
	ends, err := r.topic.ends(ctx, nil)
	if err != nil {
		return nil, err
	}
	consumers, err := r.joinConsumers(ctx, offsets, ends)
	if err != nil {
		return nil, err
	}
	consumers.consume()
	return consumers.latencies(), consumers.err()
}
