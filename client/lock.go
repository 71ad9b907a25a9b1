package client

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/apogee/apogee/internal/wire"
)

// A broker keeps a lock for 60 s after it was last asked for. Clients trust one for half of that.
const lockTrust, lockRenewal = 30 * time.Second, 5 * time.Second

// lock asks for queues or gives them up, and returns those that it has been granted. No caller can
// cut it short, since a lock that nobody knows of would stall its queue until it lapses.
func (m *member) lock(code wire.Code, queues []Queue) (granted []Queue, err error) {
	var mu sync.Mutex
	err = tryEach(byBroker(queues), func(queues []Queue) error {
		some, err := m.lockOn(code, queues)
		mu.Lock()
		defer mu.Unlock()
		granted = append(granted, some...)
		return err
	})
	return granted, err
}

func byBroker(queues []Queue) [][]Queue {
	groups := map[string][]Queue{}
	for _, q := range queues {
		groups[q.Broker] = append(groups[q.Broker], q)
	}
	return slices.Collect(maps.Values(groups))
}

func (m *member) lockOn(code wire.Code, queues []Queue) (granted []Queue, err error) {
	body := wire.LockRequest{Group: m.group, ClientID: m.id}
	for _, q := range queues {
		body.Queues = append(body.Queues, wire.Queue{BrokerName: q.Broker, QueueID: q.ID, Topic: q.Topic})
	}
	answer, err := m.insist(m.alive, &call{request: request{code: code, body: encode(body)}, topic: queues[0].Topic, broker: queues[0].Broker})
	if err != nil || code == wire.UnlockQueues {
		return nil, err
	}
	var locks wire.Locks
	err = wire.UnmarshalBody(answer.Body, &locks)
	for _, q := range locks.Queues {
		granted = append(granted, Queue{q.Topic, q.BrokerName, q.QueueID})
	}
	return granted, err
}

// renewLocks also covers the queues that are being let go, until their handlers have returned.
func (m *member) renewLocks() {
	for sleep(m.alive, lockRenewal) {
		feeds := map[Queue]*feed{}
		for _, f := range m.allFeeds() {
			if f.locking.TryLock() {
				feeds[f.queue] = f
			}
		}
		each(byBroker(slices.Collect(maps.Keys(feeds))), func(queues []Queue) {
			askedAt := time.Now()
			granted, err := m.lockOn(wire.LockQueues, queues)
			for _, q := range granted {
				if f := feeds[q]; f != nil {
					f.renewed(askedAt)
				}
			}
			for _, q := range queues {
				if f := feeds[q]; err == nil && f.lockedBefore(askedAt) || !f.trusted() {
					f.lose()
				}
				feeds[q].locking.Unlock()
			}
		})
	}
}
