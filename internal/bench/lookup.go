package bench

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/apogee/apogee/internal/wire"
)

// lookUpLoad queries before it reads the backlog back, which would warm the server's caches.
func (r *run) lookUpLoad(ctx context.Context) error {
	if err := r.buildBacklog(ctx); err != nil {
		return err
	}
	if r.ledger.check().Acknowledged == 0 {
		return nil // the check says so
	}
	if _, err := r.topic.ends(ctx, r.ledger.ends(r.Queues)); err != nil {
		return err
	}
	latency := newHistogram()
	err := r.topic.session(ctx, r.topic.broker, func(c *conn) error {
		took, err := r.lookUp(c)
		r.result.FirstQueryMillis = millis(took)
		r.timed(func() (queries int64) {
			for ; err == nil && queries < int64(r.Queries); queries++ {
				took, err = r.lookUp(c)
				latency.record(took)
			}
			return queries
		})
		return err
	})
	if err != nil {
		return fmt.Errorf("cannot look up a key in %s: %w", r.topic.name, err)
	}
	r.result.addLatency(QueryToReply, latency)
	return r.readBack(ctx, r.starts())
}

// lookUp queries all of time for the key of a random acknowledged message.
func (r *run) lookUp(c *conn) (took time.Duration, err error) {
	sent := int(r.ledger.issued.Load()) * r.Batch
	number := rand.N(sent)
	for !r.ledger.isAcknowledged(number / r.Batch) {
		number = rand.N(sent)
	}
	var digits [numberDigits]byte
	putNumber(digits[:], uint64(number))
	c.queue(wire.QueryMessage, 0, nil, "_UNIQUE_KEY_QUERY", "false", "indexType", "K", "beginTimestamp", "0", "topic", r.topic.name,
		"maxNum", "32", "endTimestamp", strconv.FormatInt(math.MaxInt64, 10), "key", keyPrefix+string(digits[:]))
	start := now()
	reply, err := c.await(wire.QueryMessage, wire.QueryNotFound)
	if err != nil {
		return 0, err
	}
	return c.readAt - start, r.checkFound(number, reply.Body)
}

// checkFound demands the message once among a query's records. Like the stock clients, it
// passes over records with other keys, which RocketMQ returns when hashes collide.
func (r *run) checkFound(want int, records []byte) (err error) {
	var record wire.Record
	found := int64(0)
	for len(records) > 0 {
		if records, err = record.Decode(records); err != nil {
			return err
		}
		if number, intact := r.identify(&record); number == want && intact {
			found++
			r.ledger.place(number/r.Batch, int(record.Queue.Index), record.QueueOffset-int64(number%r.Batch))
		}
	}
	if found == 0 {
		r.ledger.unfound.Add(1)
	} else {
		r.ledger.duplicated.Add(found - 1)
	}
	return nil
}
