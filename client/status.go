package client

import (
	"strconv"
	"strings"
	"time"

	"github.com/apogee/apogee/internal/wire"
)

// status is what mqadmin consumerStatus and the dashboard show of a member.
func (m *member) status(style string, started time.Time) wire.RunningInfo {
	info := wire.RunningInfo{Queues: map[wire.QueueKey]wire.RunningQueue{}, Properties: map[string]string{
		"PROP_CONSUME_TYPE": style, "PROP_CONSUMEORDERLY": strconv.FormatBool(m.locks), "PROP_CONSUMER_START_TIMESTAMP": number(started.UnixMilli()),
		"PROP_NAMESERVER_ADDR": strings.Join(m.nameServers, ";"),
	}}
	for _, topic := range m.topics() {
		info.Subscriptions = append(info.Subscriptions, *m.subscriptions[topic])
	}
	for _, f := range m.allFeeds() {
		info.Queues[wire.QueueKey{BrokerName: f.queue.Broker, QueueID: f.queue.ID, Topic: f.queue.Topic}] = f.status()
	}
	return info
}

func (f *feed) status() wire.RunningQueue {
	locked := f.locks && f.trusted()
	f.mu.Lock()
	defer f.mu.Unlock()
	q := wire.RunningQueue{
		Offset: f.floor(), Held: f.count, HeldMiB: f.bytes >> 20, Locked: locked, Dropped: f.stopped.Err() != nil,
		PulledAt: f.pulledAt, ConsumingAt: f.consumingAt,
	}
	if f.locks {
		q.LockedAt = f.lockedAt.UnixMilli()
	}
	if len(f.chunks) > 0 {
		items := f.chunks[len(f.chunks)-1].items
		q.FirstHeld, q.LastHeld = q.Offset, items[len(items)-1].offset
	}
	return q
}
