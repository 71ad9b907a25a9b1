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
	blockCount = 500
)

// A portBlock is a run of ports for one server. Listening on the first claims the run
// against other suites, in this process or another.
type portBlock struct {
	base  int
	claim net.Listener
}

func (b *portBlock) namesrv() int { return b.base + 1 }
func (b *portBlock) broker() int  { return b.base + 4 } // VIP is 2 lower, RocketMQ's replication 1 higher
func (b *portBlock) grpc() int    { return b.base + 6 }
func (b *portBlock) http() int    { return b.base + 7 }

func (b *portBlock) release() { _ = b.claim.Close() }

func reservePorts() (*portBlock, error) {
	for _, i := range rand.Perm(blockCount) {
		base := firstPort + i*blockSize
		claim, err := net.Listen("tcp", loopback(base))
		if err != nil {
			continue
		}
		b := &portBlock{base: base, claim: claim}
		if b.free() {
			return b, nil
		}
		b.release()
	}
	return nil, errors.New("no free block of loopback ports")
}

func (b *portBlock) free() bool {
	for port := b.base + 1; port < b.base+blockSize; port++ {
		l, err := net.Listen("tcp", loopback(port))
		if err != nil {
			return false
		}
		_ = l.Close()
	}
	return true
}

func loopback(port int) string { return fmt.Sprintf("127.0.0.1:%d", port) }
