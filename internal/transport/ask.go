package transport

import (
	"sync"

	"github.com/apogee/apogee/internal/wire"
)

// questions are the requests to a client that await its answer.
type questions struct {
	mu      sync.Mutex
	last    int32
	waiting map[int32]func(*wire.Command) // by opaque
}

// Ask starts a request that the client is to answer; finish it with [Frame.Offer]. answered runs at
// most once, on the connection's reader, and the answer is valid only then. Call forget in the end,
// since a client may never answer.
func (c *Conn) Ask(code wire.Code, answered func(*wire.Command)) (f *Frame, forget func()) {
	q := &c.questions
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.waiting == nil {
		q.waiting = map[int32]func(*wire.Command){}
	}
	q.last++ // from 1: some clients answer one-way requests, whose opaque is 0
	opaque := q.last
	q.waiting[opaque] = answered
	return c.begin(wire.Header{Code: code, Version: wire.Version, Opaque: opaque}, "", wire.Header{}), func() { q.take(opaque) }
}

func (q *questions) take(opaque int32) func(*wire.Command) {
	q.mu.Lock()
	defer q.mu.Unlock()
	defer delete(q.waiting, opaque)
	return q.waiting[opaque]
}
