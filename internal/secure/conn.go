package secure

import (
	"crypto/tls"
	"net"
	"sync"

	"github.com/apogee/apogee/internal/buffer"
)

// batchBytes is how much is read or written at once. Package tls makes a system call for each record.
const batchBytes = 64 << 10

// A Conn is a TLS connection that makes few system calls. One goroutine may read it while another writes.
type Conn struct {
	*tls.Conn
	under *batched
}

// Write implements net.Conn.
func (c *Conn) Write(b []byte) (int, error) {
	if err := c.WriteAll([][]byte{b}); err != nil {
		return 0, err
	}
	return len(b), nil
}

// WriteAll writes the parts in turn.
func (c *Conn) WriteAll(parts [][]byte) (err error) {
	c.under.hold()
	for i := 0; i < len(parts) && err == nil; i++ {
		_, err = c.Conn.Write(parts[i])
	}
	return c.under.flush(err)
}

// Close does not say goodbye in TLS, which could wait for a peer that is not reading.
func (c *Conn) Close() error { return c.under.Close() }

// batched is what lies under a Conn. It holds buffers only while the connection is busy.
type batched struct {
	net.Conn

	in    *buffer.Buffer // B[start:] has been read ahead
	start int
	busy  bool // the last read may have left something

	writing sync.Mutex // TLS also writes when it reads a new key
	out     *buffer.Buffer
}

func (c *batched) Read(b []byte) (n int, err error) {
	if c.in == nil && !c.busy {
		n, err = c.Conn.Read(b)
		c.busy = n == len(b)
		return n, err
	} else if c.in == nil {
		c.in, c.start = buffer.Get(batchBytes), 0
		n, err = c.Conn.Read(c.in.B[:batchBytes])
		c.in.B, c.busy = c.in.B[:n], n > len(b)
	}
	n = copy(b, c.in.B[c.start:])
	if c.start += n; c.start == len(c.in.B) {
		c.in.Release()
		c.in = nil
	}
	return n, err
}

func (c *batched) hold() {
	c.writing.Lock()
	defer c.writing.Unlock()
	if c.out == nil {
		c.out = buffer.Get(batchBytes)
	}
}

func (c *batched) Write(b []byte) (int, error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	if c.out == nil {
		return c.Conn.Write(b)
	} else if len(c.out.B)+len(b) > batchBytes {
		if _, err := c.Conn.Write(c.out.B); err != nil {
			return 0, err
		}
		c.out.B = c.out.B[:0]
	}
	c.out.B = append(c.out.B, b...)
	return len(b), nil
}

// flush ends a hold, and returns the first error.
func (c *batched) flush(err error) error {
	c.writing.Lock()
	defer c.writing.Unlock()
	if c.out != nil {
		if err == nil {
			_, err = c.Conn.Write(c.out.B)
		}
		c.out.Release()
		c.out = nil
	}
	return err
}
