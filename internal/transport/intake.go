package transport

import (
	"io"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
)

// A lane is a budget for large frames, which take their turns in order.
type lane struct {
	*semaphore.Weighted
	waiting atomic.Int32
}

func (l *lane) wanted() bool { return l != nil && l.waiting.Load() > 0 }

// An intake is a connection's incoming bytes, and its claim on the budget for large frames.
type intake struct {
	conn     *Conn
	source   io.Reader
	lane     atomic.Pointer[lane] // of which it holds some, or nil
	arriving atomic.Bool          // the frame that holds it is incomplete
	received atomic.Int64         // bytes of such frames so far
}

func (in *intake) Read(b []byte) (int, error) {
	n, err := in.source.Read(b)
	if in.arriving.Load() {
		in.received.Add(int64(n))
	}
	return n, err
}

// Acquire implements wire.Budget.
func (in *intake) Acquire(n int) error {
	s := in.conn.server
	lane := &s.sendFrames
	if s.gate != nil && !in.conn.admitted.Load() && !in.conn.Relayed() {
		lane = &s.strangerFrames
	} else if n > maxSendFrameBytes {
		lane = &s.hugeFrames
	}
	if !lane.TryAcquire(int64(n)) {
		lane.waiting.Add(1)
		s.notePressure()
		err := lane.Acquire(in.conn.reading, int64(n))
		if lane.waiting.Add(-1); err != nil {
			return err
		}
	}
	in.lane.Store(lane)
	in.arriving.Store(true)
	return nil
}

// Release implements wire.Budget.
func (in *intake) Release(n int) { in.lane.Swap(nil).Release(int64(n)) }
