package transport

import (
	"github.com/apogee/apogee/internal/buffer"
	"github.com/apogee/apogee/internal/wire"
)

// Small frames share a buffer up to this size, so that many replies cost one write.
const coalesceBytes = 64 << 10

// maxDeferredBytes bounds the replies that wait for others to share their write.
const maxDeferredBytes = 128 << 10

// enqueue adds a frame, as head then body, to the output and ends a hold. It takes the body,
// which may be nil. The caller holds c.mu.
func (c *Conn) enqueue(head []byte, body *buffer.Buffer, ended Hold) {
	if c.mu.closed {
		return
	}
	size, queued := len(head), c.mu.queued
	if len(queued) == 0 || len(queued[len(queued)-1].B)+size > coalesceBytes {
		queued = append(queued, buffer.Get(size))
	}
	last := queued[len(queued)-1]
	last.Grow(size)
	last.B = append(last.B, head...)
	if body != nil {
		queued, size = append(queued, body), size+cap(body.B) // a small body may hold a large buffer
	}
	c.mu.queued = queued
	c.mu.queuedBytes += int64(size)
	c.addHeld(int64(size) - int64(ended))
}

// post queues a frame for the writer goroutine. It never blocks.
func (c *Conn) post(frame []byte, ended Hold) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.enqueue(frame, nil, ended); !c.mu.writing {
		c.signalWriter()
	}
}

// send queues a frame and, unless a write is under way, writes it from this goroutine, which
// saves waking another. It blocks while the client is slow to read.
func (c *Conn) send(head []byte, body *buffer.Buffer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var waited Hold
	for c.mu.writing && !c.mu.closed && c.mu.queuedBytes >= maxHeldBytes {
		if waited == 0 && body != nil {
			waited = c.Hold(cap(body.B))
		}
		c.mu.changed.Wait()
	}
	c.enqueue(head, body, waited)
	c.writeOnce()
}

func (c *Conn) writeOnce() {
	if c.writeQueued() && len(c.mu.queued) > 0 {
		c.signalWriter()
	}
}

// sendWithNext queues a reply from Serve, to be written once the requests like it that have
// already been read are answered too.
func (c *Conn) sendWithNext(code wire.Code, head []byte, body *buffer.Buffer) {
	if c.deferred.code, c.deferred.bytes = code, c.deferred.bytes+len(head); body != nil {
		c.deferred.bytes += len(body.B)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.enqueue(head, body, 0)
}

func (c *Conn) writeDeferred() {
	c.deferred.bytes = 0
	c.mu.Lock()
	defer c.mu.Unlock()
	c.writeOnce()
}

func (c *Conn) signalWriter() {
	if !c.mu.closed {
		select {
		case c.wakeWriter <- struct{}{}:
		default:
		}
	}
}

func (c *Conn) writeLoop() {
	for range c.wakeWriter {
		c.mu.Lock()
		for wrote := true; wrote; {
			wrote = c.writeQueued()
		}
		c.mu.Unlock()
	}
}

// writeQueued writes all that is queued, unless another goroutine is writing: that one sees to
// whatever is queued behind it. The caller holds c.mu, which is released during the write.
func (c *Conn) writeQueued() (wrote bool) {
	if c.mu.writing || len(c.mu.queued) == 0 {
		return false
	}
	c.mu.writing = true
	c.taken, c.mu.queued = c.mu.queued, c.taken[:0]
	c.mu.takenBytes, c.mu.queuedBytes = c.mu.queuedBytes, 0
	c.mu.Unlock()

	if c.write(c.taken) != nil {
		c.Close()
	}
	for _, b := range c.taken {
		b.Release()
	}
	clear(c.taken)

	c.mu.Lock()
	c.mu.writing = false
	c.addHeld(-c.mu.takenBytes)
	c.mu.takenBytes = 0
	c.mu.writes++
	c.mu.changed.Broadcast()
	return true
}

func (c *Conn) write(buffers []*buffer.Buffer) error {
	for _, b := range buffers {
		c.parts = append(c.parts, b.B)
	}
	err := c.io.writeAll(c.parts)
	clear(c.parts)
	c.parts = c.parts[:0]
	return err
}
