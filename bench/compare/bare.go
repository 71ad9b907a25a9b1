//go:build linux

package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/apogee/apogee/bench/rig"
	"github.com/apogee/apogee/internal/bench"
)

const (
	// echoCommand makes this program a server that does nothing but answer.
	echoCommand = "echo"

	ackBytes, pullMessages, pullBytes = 250, 32, 256 << 10
	bareFileBytes                     = 256 << 20
)

// An exchange is the traffic of a load, without its meaning.
type exchange struct {
	requestBytes, replyBytes, messages int // of one request
	connections, inFlight              int
}

// bareLimits measures what the socket and the disk allow a plain load of sends or pulls.
func (t *trial) bareLimits(ctx context.Context, o options, fromDisk bool) (string, error) {
	each := footprint(o)
	e := exchange{o.Batch * each, ackBytes, o.Batch, o.Connections, o.InFlight}
	if o.Load == bench.Pull {
		pulled := min(pullMessages, max(1, pullBytes/each))
		e = exchange{overheadBytes, pulled * each, pulled, o.Connections, o.Queues / o.Connections}
	} else if o.Load != bench.Send {
		return "", nil
	}
	perSecond, micros, err := e.overSocket(ctx, t.Window/2)
	limits := "socket " + traffic(perSecond, micros)
	if err != nil || o.Load == bench.Pull && !fromDisk {
		return limits, err
	}
	// All that is in flight shares a sync, which no broker can better.
	chunk := e.connections * e.inFlight * e.messages * each
	written, read, err := overDisk(t.parent, t.Scaled(bareFileBytes, chunk), chunk, t.Window/2, fromDisk)
	if fromDisk {
		return limits + "; read " + rig.Thousands(read/float64(each)) + "/s", err
	}
	return limits + "; fsync " + rig.Thousands(written/float64(each)) + "/s", err
}

// overSocket returns the rate of messages, and the CPU time of each, of a server that only answers.
func (e exchange) overSocket(ctx context.Context, window time.Duration) (perSecond, micros float64, err error) {
	self, err := os.Executable()
	if err != nil {
		return 0, 0, err
	}
	server, err := rig.StartWorker(ctx, rig.Pinned(self, echoCommand))
	if err != nil {
		return 0, 0, err
	}
	defer server.Stop()
	port, err := server.Ask(e.requestBytes, e.replyBytes, e.inFlight)
	if err != nil {
		return 0, 0, err
	}
	conns := make([]net.Conn, e.connections)
	for i := range conns {
		if conns[i], err = net.Dial("tcp", fmt.Sprint("127.0.0.1:", port[0])); err != nil {
			return 0, 0, err
		}
		defer conns[i].Close()
	}
	var wg sync.WaitGroup
	var answered atomic.Int64
	requests, failures := make([]byte, e.inFlight*e.requestBytes), make([]error, len(conns))
	used, began := server.Processes.CPU(), time.Now()
	for i, conn := range conns {
		wg.Go(func() {
			if _, failures[i] = conn.Write(requests); failures[i] == nil {
				failures[i] = respond(conn, e.replyBytes, e.inFlight, requests, func(replies int) bool {
					answered.Add(int64(replies))
					return time.Since(began) < window
				})
			}
		})
	}
	wg.Wait()
	count := float64(answered.Load()) * float64(e.messages)
	return count / time.Since(began).Seconds(), (server.Processes.CPU() - used).Seconds() * 1e6 / count, cmp.Or(failures...)
}

// respond writes one of answers, which holds inFlight of them, for each frame that it reads, while more says so.
func respond(conn net.Conn, frameBytes, inFlight int, answers []byte, more func(frames int) bool) error {
	buffer := make([]byte, min(inFlight*frameBytes, pullBytes))
	for unused := 0; ; {
		n, err := conn.Read(buffer)
		if err != nil {
			return err
		}
		frames := (unused + n) / frameBytes
		if unused = (unused + n) % frameBytes; frames == 0 {
			continue
		} else if !more(frames) {
			return nil
		} else if _, err := conn.Write(answers[:frames*len(answers)/inFlight]); err != nil {
			return err
		}
	}
}

// serveEcho is a [rig.Worker] that takes one order, and answers it with its port.
func serveEcho() error {
	var requestBytes, replyBytes, inFlight int
	if _, err := fmt.Scanln(&requestBytes, &replyBytes, &inFlight); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	fmt.Println("done", listener.Addr().(*net.TCPAddr).Port)
	for replies := make([]byte, inFlight*replyBytes); ; {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		go func() { _ = respond(conn, requestBytes, inFlight, replies, func(int) bool { return true }) }() // until the client leaves
	}
}

// overDisk returns bytes a second, either for overwriting a file with a sync after each chunk, or for reading it cold.
func overDisk(parent string, fileBytes, chunkBytes int, window time.Duration, reading bool) (written, read float64, err error) {
	file, err := os.Create(filepath.Join(parent, "bare"))
	if err != nil {
		return 0, 0, err
	}
	defer func() { err = errors.Join(err, file.Close(), os.Remove(file.Name())) }()
	chunk := make([]byte, chunkBytes)
	_, _ = rand.Read(chunk) // never fails
	for at := 0; at < fileBytes && err == nil; at += chunkBytes {
		_, err = file.Write(chunk)
	}
	if err = cmp.Or(err, file.Sync()); err != nil {
		return 0, 0, err
	}
	if reading {
		err = rig.Evict(file.Name())
		began := time.Now()
		n, failure := io.CopyBuffer(struct{ io.Writer }{io.Discard}, io.NewSectionReader(file, 0, int64(fileBytes)), chunk)
		return 0, float64(n) / time.Since(began).Seconds(), cmp.Or(err, failure)
	}
	at, began := 0, time.Now()
	for ; err == nil && time.Since(began) < window; at += chunkBytes {
		if _, err = file.WriteAt(chunk, int64(at%fileBytes)); err == nil {
			err = unix.Fdatasync(int(file.Fd()))
		}
	}
	return float64(at) / time.Since(began).Seconds(), 0, err
}
