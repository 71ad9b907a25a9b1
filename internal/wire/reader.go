package wire

import (
	"encoding/binary"
	"errors"
	"io"

	"github.com/apogee/apogee/internal/buffer"
)

// A Reader's buffer is small while its peer is quiet, and larger while reads fill it.
// A frame that exceeds the larger size gets a buffer of its own.
const (
	quietBufferBytes = 4 << 10
	busyBufferBytes  = 64 << 10
)

// A Budget bounds the memory that all Readers hold in large frames.
type Budget interface {
	// Acquire waits until n bytes are free.
	Acquire(n int) error
	Release(n int)
}

// A Reader cuts a stream into commands.
type Reader struct {
	source   io.Reader
	budget   Budget
	buf      *buffer.Buffer // B[start:] has been read and not yet decoded
	start    int
	lastRead int
	acquired int
	command  Command
}

// NewReader reads from source. The budget may be nil. Release the reader after use.
func NewReader(source io.Reader, budget Budget) *Reader {
	return &Reader{source: source, budget: budget, buf: buffer.Get(quietBufferBytes)}
}

// Next returns the next command, which is valid until the following call.
// It returns io.EOF only between frames. After any error the stream is unusable.
func (r *Reader) Next() (*Command, error) {
	for {
		pending, need := r.buf.B[r.start:], prefixBytes
		if len(pending) >= prefixBytes {
			var err error
			if need, err = frameSize(pending); err != nil {
				return nil, err
			}
			if len(pending) >= need {
				r.start += need
				return &r.command, r.command.Decode(pending[:need:need])
			}
		}
		if err := r.fill(need); err != nil {
			if errors.Is(err, io.EOF) && len(pending) > 0 {
				err = io.ErrUnexpectedEOF
			}
			return nil, err
		}
	}
}

// Buffered returns how many bytes have been read from the source and not yet decoded.
func (r *Reader) Buffered() int { return len(r.buf.B) - r.start }

// Ready reports whether Next would return without reading.
func (r *Reader) Ready() bool {
	pending := r.buf.B[r.start:]
	return len(pending) >= prefixBytes && uint64(len(pending)) >= lengthBytes+uint64(binary.BigEndian.Uint32(pending))
}

// fill reads once more towards a frame of need bytes.
func (r *Reader) fill(need int) error {
	size := busyBufferBytes
	switch {
	case need > busyBufferBytes && r.Buffered() >= busyBufferBytes: // a mere claim earns no memory
		size = need
	case need <= quietBufferBytes && r.lastRead < quietBufferBytes/2:
		size = quietBufferBytes
	}
	if err := r.resize(size); err != nil {
		return err
	}
	b := r.buf.B
	n, err := r.source.Read(b[len(b):size])
	r.buf.B, r.lastRead = b[:len(b)+n], n
	if n > 0 {
		return nil
	}
	return err
}

// resize moves the undecoded bytes to the start of a buffer that suits size.
func (r *Reader) resize(size int) error {
	if r.start > 0 {
		r.giveBack()
	}
	if r.budget != nil && size > busyBufferBytes && r.acquired == 0 {
		if err := r.budget.Acquire(size); err != nil {
			return err
		}
		r.acquired = size
	}
	old, pending := r.buf, r.buf.B[r.start:]
	if room := cap(old.B); room < size || room >= 4*size {
		r.buf = buffer.Get(size)
		r.buf.B = append(r.buf.B, pending...)
		r.command = Command{} // its fields would keep the old buffer alive
		old.Release()
	} else if r.start > 0 {
		old.B = append(old.B[:0], pending...)
	}
	r.start = 0
	return nil
}

func (r *Reader) giveBack() {
	if r.acquired > 0 {
		r.budget.Release(r.acquired)
		r.acquired = 0
	}
}

// Release gives back the reader's memory.
func (r *Reader) Release() {
	r.giveBack()
	r.buf.Release()
	r.buf = nil
}
