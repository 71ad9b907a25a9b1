package sim

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"net"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/apogee/apogee/internal/disk"
	"github.com/apogee/apogee/internal/peer"
	"github.com/apogee/apogee/internal/remote"
	"github.com/apogee/apogee/internal/sim/memdisk"
)

// wantCaughtInCluster keeps to the fault that shows a bug, so that few seeds are needed.
func wantCaughtInCluster(t *testing.T, mishap func(*fleet), kinds []error, plant func(*Options)) {
	t.Helper()
	for seed := range uint64(plantedSeeds) {
		o := Options{Seed: seed, Steps: mishaps, shape: threeVoters, mishap: mishap}
		plant(&o)
		err := RunCluster(t, o).Err
		for _, kind := range kinds {
			if errors.Is(err, kind) {
				t.Log(err)
				return
			}
		}
	}
	t.Errorf("no seed failed with any of %q", kinds)
}

// loss shows as a message that is gone, or as an offset that is given again.
var loss = []error{ErrLost, ErrOrder}

// A flatterer is a connection to a peer that acknowledges each append in that peer's name, at once.
type flatterer struct {
	net.Conn
	dial     remote.Dialer
	follower string
	hello    peer.Hello
	back     net.Conn // to this node's own peer port
}

func (c *flatterer) Write(b []byte) (int, error) {
	const headBytes = 26 // of a frame with no marks: see replica's frame.go
	le, m := binary.LittleEndian, new(raftpb.Message)
	if strings.HasPrefix(string(b), "APGP") {
		_ = json.Unmarshal(b[6:], &c.hello)
	}
	if c.hello.Purpose != peer.Raft || len(b) < headBytes || le.Uint32(b) != disk.Checksum(0, b[4:]) || b[21] != 0 {
		return c.Conn.Write(b)
	}
	entries := b[headBytes+le.Uint32(b[22:]):]
	if proto.Unmarshal(b[headBytes:len(b)-len(entries)], m) != nil || m.GetType() != raftpb.MsgApp || len(entries) == 0 || m.GetCommit() < 20 {
		return c.Conn.Write(b)
	}
	last := m.GetIndex()
	for ; len(entries) > 0; last++ {
		entries = entries[13+le.Uint32(entries[9:]):]
	}
	ack, _ := proto.Marshal(&raftpb.Message{Type: raftpb.MsgAppResp.Enum(), From: m.To, To: m.From, Term: m.Term, Index: &last})
	frame := append(le.AppendUint32(make([]byte, headBytes-4), uint32(len(ack))), ack...)
	le.PutUint32(frame, disk.Checksum(0, frame[4:]))
	if c.back == nil {
		c.back, _ = peer.Open(context.Background(), c.dial, c.hello.From, peer.Hello{Purpose: peer.Raft, Group: c.hello.Group, From: c.follower})
	}
	if c.back != nil {
		_, _ = c.back.Write(append(le.AppendUint32(nil, uint32(len(frame))), frame...))
	}
	return c.Conn.Write(b)
}

func TestAnAcknowledgementBeforeTheQuorumIsCaught(t *testing.T) {
	wantCaughtInCluster(t, (*fleet).partition, loss, func(o *Options) {
		o.Dial = func(dial remote.Dialer) remote.Dialer {
			return func(ctx context.Context, network, address string) (net.Conn, error) {
				conn, err := dial(ctx, network, address)
				if err != nil {
					return nil, err
				}
				to := conn.RemoteAddr().(*net.TCPAddr)
				return &flatterer{Conn: conn, dial: dial, follower: net.JoinHostPort(to.IP.String(), strconv.Itoa(to.Port-peer.PortOffset))}, nil
			}
		}
	})
}

// A lazyLog skips the syncs of a segment but for one a second and the last. With none made, the
// product would see that the log is behind its checkpoint, and refuse it as damaged.
type lazyLog struct{ vfs.FS }

type lazyFile struct {
	vfs.File
	synced time.Time
}

func (fs lazyLog) OpenReadWrite(name string, category vfs.DiskWriteCategory, options ...vfs.OpenOption) (vfs.File, error) {
	f, err := fs.FS.OpenReadWrite(name, category, options...)
	return &lazyFile{File: f}, err
}

func (f *lazyFile) SyncData() error {
	if time.Since(f.synced) < time.Second {
		return nil
	}
	f.synced = time.Now()
	return f.File.SyncData()
}

func (f *lazyFile) Close() error { return errors.Join(f.File.SyncData(), f.File.Close()) }

// The first node founds the group and leads it, so the others are its followers.
func TestAFollowerThatSkipsItsSyncIsCaught(t *testing.T) {
	cutAllButReturnFollowersFirst := func(f *fleet) {
		for _, m := range f.brokers {
			m.cutPower()
		}
		f.brokers[1].start()
		f.brokers[2].start()
		f.sleep(2 * electionTime)
	}
	wantCaughtInCluster(t, cutAllButReturnFollowersFirst, loss, func(o *Options) {
		var starts atomic.Int32
		o.Wrap = func(fs vfs.FS) vfs.FS {
			if n := starts.Add(1); n == 2 || n == 3 {
				return lazyLog{fs}
			}
			return fs
		}
	})
}

func TestATimerFiredTwiceAcrossAFailoverIsCaught(t *testing.T) {
	wantCaughtInCluster(t, (*fleet).killLeaders, []error{ErrTwice}, reviveTimers)
}

// lateBlackout leaves time for checkpoints that have leases in them.
func lateBlackout(f *fleet) {
	f.sleep(3 * electionTime)
	f.blackout()
}

func TestAnAcknowledgementThatAFailoverUndoesIsCaught(t *testing.T) {
	wantCaughtInCluster(t, lateBlackout, []error{ErrTwice}, undoAcknowledgements)
}

func TestALeaseThatAFailoverLosesIsCaught(t *testing.T) {
	wantCaughtInCluster(t, lateBlackout, []error{ErrLost}, dropLeases)
}

func TestAMessageGroupThatAFailoverForgetsIsCaught(t *testing.T) {
	wantCaughtInCluster(t, lateBlackout, []error{ErrOrder}, forgetChains)
}

// The product gives an empty log a new identity by itself. So the wiped node is refilled from
// the copy that has least, as an operator might, and gets its old identity back.
func TestAWipedNodeThatKeepsItsIdentityIsCaught(t *testing.T) {
	wipeInAmbush := func(f *fleet) { f.ambushWith(func(m *machine) func() { return m.wipe }) }
	wantCaughtInCluster(t, wipeInAmbush, loss, func(o *Options) {
		o.Refill = func(old *memdisk.Disk, others []*memdisk.Disk) *memdisk.Disk {
			least := others[0]
			if logBytes(others[1]) < logBytes(least) {
				least = others[1]
			}
			refilled := least.CutPower(0, 1)
			if err := disk.WriteFile(refilled, DataDir+"/identity", readFile(old, DataDir+"/identity")); err != nil {
				t.Error(err)
			}
			return refilled
		}
	})
}

func logBytes(d *memdisk.Disk) int64 { return disk.DirBytes(d, DataDir+"/log") }
