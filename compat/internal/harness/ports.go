package harness

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
)

// Ports come from below the kernel's ephemeral range, so that no outgoing connection can
// take one while its server is down.
const (
	firstPort  = 20000
	blockSize  = 10
	blockCount = 1000
)

// A portBlock is a run of ports for one server. Listening on the first of every ten claims them
// against other suites, in this process or another.
type portBlock struct {
	base   int
	claims []net.Listener
}

func (b *portBlock) namesrv() int { return b.base + 1 }
func (b *portBlock) broker() int  { return b.base + 4 } // VIP is 2 lower, replication 1 higher
func (b *portBlock) grpc() int    { return b.base + 6 }
func (b *portBlock) http() int    { return b.base + 7 }

func (b *portBlock) release() {
	for _, claim := range b.claims {
		_ = claim.Close()
	}
}

// reservePorts finds room for a server with that many broker groups, which lie blockSize apart.
func reservePorts(groups int) (*portBlock, error) {
	for _, i := range rand.Perm(blockCount) {
		b := &portBlock{base: firstPort + i*blockSize}
		if b.claim(groups * blockSize) {
			return b, nil
		}
		b.release()
	}
	return nil, errors.New("no free block of loopback ports")
}

func (b *portBlock) claim(size int) bool {
	for offset := range size {
		l, err := net.Listen("tcp", loopback(b.base+offset))
		switch {
		case err != nil:
			return false
		case offset%blockSize == 0:
			b.claims = append(b.claims, l)
		default:
			_ = l.Close()
		}
	}
	return true
}

func loopback(port int) string { return fmt.Sprintf("127.0.0.1:%d", port) }
