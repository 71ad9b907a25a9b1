package peer

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/apogee/apogee/internal/buffer"
	"github.com/apogee/apogee/internal/remote"
	"github.com/apogee/apogee/internal/replica"
)

// Frames go one way, each behind its length (4, little-endian). Both ends also ping, with an empty
// frame and with one byte, so that a dead connection is replaced before an election needs it.
const (
	pingInterval = 500 * time.Millisecond
	silenceLimit = 6 * pingInterval
	redialPause  = 100 * time.Millisecond

	// maxQueuedBytes bounds what waits for one slow peer. Raft sends again what is dropped.
	maxQueuedBytes = 32 << 20
	// maxStrangers bounds the copies that are known only from their own calls.
	maxStrangers = 64
)

// A Mesh keeps a connection to each other member, and implements [replica.Network]. Close it after use.
type Mesh struct {
	dial    remote.Dialer
	hello   Hello
	running sync.WaitGroup

	mu      sync.Mutex
	listed  map[uint64]string // by the roster
	learned map[uint64]string // from the members themselves, which counts for more
	links   map[string]*link  // nil once closed
}

// NewMesh returns the mesh of a group's copy at an address.
func NewMesh(dial remote.Dialer, group, address string) *Mesh {
	return &Mesh{dial: dial, hello: Hello{Purpose: Raft, Group: group, From: address}, learned: map[uint64]string{}, links: map[string]*link{}}
}

// SetMembers says where the other members are. A leader that is not among them yet stays known.
func (m *Mesh) SetMembers(addresses map[uint64]string, leader uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.listed = addresses
	maps.DeleteFunc(m.learned, func(id uint64, _ string) bool { return addresses[id] == "" && id != leader })
	m.connect()
}

// Learn notes where a copy has turned out to be.
func (m *Mesh) Learn(id uint64, address string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if known := m.learned[id]; known != address && (known != "" || len(m.learned) < maxStrangers) {
		m.learned[id] = address
		m.connect()
	}
}

// Address returns where a copy is, or "".
func (m *Mesh) Address(id uint64) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.address(id)
}

func (m *Mesh) address(id uint64) string {
	if address := m.learned[id]; address != "" {
		return address
	}
	return m.listed[id]
}

func (m *Mesh) connect() {
	wanted := map[string]bool{}
	for _, id := range slices.AppendSeq(slices.Collect(maps.Keys(m.listed)), maps.Keys(m.learned)) {
		wanted[m.address(id)] = true
	}
	for address, l := range m.links {
		if !wanted[address] {
			l.stop()
			delete(m.links, address)
		}
	}
	for address := range wanted {
		if m.links != nil && m.links[address] == nil && address != "" && address != m.hello.From {
			ctx, stop := context.WithCancel(context.Background())
			l := &link{stop: stop, wake: make(chan struct{}, 1)}
			m.links[address] = l
			m.running.Go(func() { m.keepUp(ctx, l, address) })
		}
	}
}

// Send implements [replica.Network].
func (m *Mesh) Send(to uint64, frame *buffer.Buffer) bool {
	m.mu.Lock()
	l := m.links[m.address(to)]
	m.mu.Unlock()
	if l == nil || !l.add(frame) {
		frame.Release()
		return false
	}
	return true
}

// Close ends the connections that the mesh has opened.
func (m *Mesh) Close() {
	m.mu.Lock()
	for _, l := range m.links {
		l.stop()
	}
	m.links = nil
	m.mu.Unlock()
	m.running.Wait()
}

// A link is the way to one address.
type link struct {
	stop context.CancelFunc
	wake chan struct{}

	mu     sync.Mutex
	up     bool
	queued []*buffer.Buffer
	bytes  int
}

func (l *link) add(frame *buffer.Buffer) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.up || l.bytes > maxQueuedBytes {
		return false
	}
	l.queued, l.bytes = append(l.queued, frame), l.bytes+cap(frame.B)
	select {
	case l.wake <- struct{}{}:
	default:
	}
	return true
}

// take trades an empty slice for the frames that wait, and says whether more may be added.
func (l *link) take(empty []*buffer.Buffer, up bool) (frames []*buffer.Buffer) {
	l.mu.Lock()
	defer l.mu.Unlock()
	frames, l.queued, l.bytes, l.up = l.queued, empty, 0, up
	return frames
}

func (m *Mesh) keepUp(ctx context.Context, l *link, address string) {
	for ctx.Err() == nil {
		if conn, err := Open(ctx, m.dial, address, m.hello); err == nil {
			l.take(nil, true)
			l.write(ctx, conn)
			l.take(nil, false)
		}
		select {
		case <-time.After(redialPause):
		case <-ctx.Done():
		}
	}
}

// write sends frames until the connection fails.
func (l *link) write(ctx context.Context, conn net.Conn) {
	ctx, fail := context.WithCancel(ctx)
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	var listening sync.WaitGroup
	defer listening.Wait()
	defer fail()
	listening.Go(func() {
		defer fail()
		for ping := make([]byte, 16); conn.SetReadDeadline(time.Now().Add(silenceLimit)) == nil; {
			if _, err := conn.Read(ping); err != nil {
				return
			}
		}
	})
	ticker := time.NewTicker(pingInterval)
	defer ticker.Stop()
	var (
		frames  []*buffer.Buffer
		lengths []byte
		parts   [][]byte
	)
	for {
		lengths, parts = lengths[:0], parts[:0]
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			parts = append(parts, make([]byte, 4))
		case <-l.wake:
		}
		frames = l.take(frames[:0], true)
		for _, frame := range frames {
			lengths = binary.LittleEndian.AppendUint32(lengths, uint32(len(frame.B)))
			parts = append(parts, lengths[len(lengths)-4:], frame.B)
		}
		unwritten := net.Buffers(parts)
		if _, err := unwritten.WriteTo(conn); err != nil {
			return
		}
		for _, frame := range frames {
			frame.Release()
		}
		clear(frames)
	}
}

// Receive reads the frames of the copy at an address until the connection ends.
func (m *Mesh) Receive(conn net.Conn, address string, deliver func(frame *buffer.Buffer, noteSender func(id uint64)) error) error {
	ctx, stop := context.WithCancel(context.Background())
	var pinging sync.WaitGroup
	defer pinging.Wait()
	defer conn.Close()
	defer stop()
	pinging.Go(func() {
		for ticks := time.Tick(pingInterval); ; {
			select {
			case <-ctx.Done():
				return
			case <-ticks:
				_, _ = conn.Write([]byte{0}) // if it fails, so does the read
			}
		}
	})
	learn := func(id uint64) { m.Learn(id, address) }
	in, length := bufio.NewReaderSize(patientReader{conn}, 16<<10), make([]byte, 4)
	for {
		if _, err := io.ReadFull(in, length); err != nil {
			return nil
		}
		size := int(binary.LittleEndian.Uint32(length))
		if size == 0 {
			continue
		} else if size > replica.MaxFrameBytes {
			return errTooLarge
		}
		frame := buffer.Get(size)
		frame.B = frame.B[:size]
		if _, err := io.ReadFull(in, frame.B); err != nil {
			return nil
		}
		if err := deliver(frame, learn); err != nil {
			return err
		}
	}
}

var errTooLarge = errors.New("a frame from a peer is over the limit")

// A patientReader fails once its connection has been silent for too long.
type patientReader struct{ net.Conn }

func (r patientReader) Read(b []byte) (int, error) {
	_ = r.SetReadDeadline(time.Now().Add(silenceLimit)) // a closed connection fails the read too
	return r.Conn.Read(b)
}

// Patient returns a reader of a stream that should never fall silent.
func Patient(conn net.Conn) io.Reader { return patientReader{conn} }
