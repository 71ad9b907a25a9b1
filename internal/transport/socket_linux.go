package transport

import (
	"io"
	"net"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// maxVectors is the kernel's limit on one writev.
const maxVectors = 1024

// A rawSocket makes its system calls without telling Go's scheduler, which is safe because they
// never block. Told, the scheduler takes a busy thread for a blocked one and starts another, and
// on few cores the switching costs a tenth of the work. Waiting is still the poller's.
type rawSocket struct {
	conn        syscall.RawConn
	read, write call
}

// A call is one direction's state. Its functions are bound once, so that no call allocates.
type call struct {
	trap    uintptr
	try     func(fd uintptr) (done bool)
	vectors []unix.Iovec
	n       int
	errno   syscall.Errno
}

func newSocket(conn net.Conn) socket {
	if tcp, ok := conn.(*net.TCPConn); ok {
		if raw, err := tcp.SyscallConn(); err == nil {
			s := &rawSocket{conn: raw, read: call{trap: unix.SYS_RECVMSG}, write: call{trap: unix.SYS_SENDMSG}}
			s.read.try, s.write.try = s.read.attempt, s.write.attempt
			return s
		}
	}
	return plainSocket{conn}
}

func (c *call) add(b []byte) {
	if len(b) > 0 && len(c.vectors) < maxVectors {
		c.vectors = append(c.vectors, unix.Iovec{Base: &b[0]})
		c.vectors[len(c.vectors)-1].SetLen(len(b))
	}
}

func (c *call) attempt(fd uintptr) (done bool) {
	header := unix.Msghdr{Iov: &c.vectors[0]}
	header.SetIovlen(len(c.vectors))
	for {
		n, _, errno := syscall.RawSyscall(c.trap, fd, uintptr(unsafe.Pointer(&header)), syscall.MSG_NOSIGNAL)
		if c.n, c.errno = int(n), errno; errno != syscall.EINTR {
			return errno != syscall.EAGAIN
		}
	}
}

func (c *call) finish(name string, err error) (int, error) {
	clear(c.vectors)
	if c.vectors = c.vectors[:0]; err != nil {
		return 0, err
	} else if c.errno != 0 {
		return 0, os.NewSyscallError(name, c.errno)
	}
	return c.n, nil
}

func (s *rawSocket) Read(b []byte) (int, error) {
	if len(b) == 0 {
		return 0, nil
	}
	s.read.add(b)
	n, err := s.read.finish("recvmsg", s.conn.Read(s.read.try))
	if n == 0 && err == nil {
		err = io.EOF
	}
	return n, err
}

func (s *rawSocket) writeAll(parts [][]byte) error {
	for {
		for _, part := range parts {
			s.write.add(part)
		}
		if len(s.write.vectors) == 0 {
			return nil
		}
		n, err := s.write.finish("sendmsg", s.conn.Write(s.write.try))
		if err != nil {
			return err
		}
		for ; len(parts) > 0 && n >= len(parts[0]); parts = parts[1:] {
			n -= len(parts[0])
		}
		if n > 0 {
			parts[0] = parts[0][n:]
		}
	}
}
