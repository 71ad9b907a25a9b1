package server_test

import (
	"strings"
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/apogee/apogee/internal/server"
	"github.com/apogee/apogee/internal/wire"
)

// A slowDisk holds up syncs of the log while it is locked.
type slowDisk struct{ sync.RWMutex }

func (d *slowDisk) install(c *server.Config) {
	c.SegmentBytes = 0
	c.FS = errorfs.Wrap(c.FS, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileSyncData && strings.HasSuffix(op.Path, ".log") {
			d.RLock()
			defer d.RUnlock()
		}
		return nil
	}))
}

func TestASendWaitsForTheSyncAndOtherRequestsDoNot(t *testing.T) {
	var disk slowDisk
	c := start(t, disk.install).dial()
	c.send("orders", 0, "old").OK()

	disk.Lock()
	slow := c.Send(wire.SendMessageV2, sendFields("orders", 0), "slow")
	early := c.send("orders", 0, "early", "WAIT", "false")
	visible, replies := c.readAll("orders", 0), len(c.Unclaimed())
	disk.Unlock()

	want(t, "the offset of the send that did not wait", early.OK().Int("queueOffset"), 2)
	want(t, "replies before the sync", replies, 0)
	wantBodies(t, visible, "old")
	want(t, "the offset of the send that waited", c.Await(slow).OK().Int("queueOffset"), 1)
}

func TestAsyncFlushAnswersDuringASync(t *testing.T) {
	var disk slowDisk
	c := start(t, disk.install, func(c *server.Config) { c.Flush = "async" }).dial()
	c.createTopic("orders", 1)
	disk.Lock()
	defer disk.Unlock()
	for i := range int64(10) {
		want(t, "queueOffset", c.send("orders", 0, "x").OK().Int("queueOffset"), i)
	}
	want(t, "messages visible", c.end("orders", 0), 0)
}

func TestAFloodDuringAStallIsSlowedAndNotRefused(t *testing.T) {
	var disk slowDisk
	b := start(t, disk.install)
	flood, other := b.dial(), b.dial()
	other.send("orders", 0, "old").OK()

	disk.Lock()
	var frames []byte
	var opaques []int32
	for range 24 {
		frame, opaque := flood.Encode(wire.SendMessageV2, sendFields("orders", 1), make([]byte, 1<<20))
		frames, opaques = append(frames, frame...), append(opaques, opaque)
	}
	written := make(chan error, 1)
	go func() {
		_, err := flood.Socket.Write(frames)
		written <- err
	}()
	served := other.readAll("orders", 0)
	disk.Unlock()

	wantBodies(t, served, "old")
	for i, opaque := range opaques {
		want(t, "queueOffset", flood.Await(opaque).OK().Int("queueOffset"), int64(i))
	}
	want(t, "the error of the write", <-written, nil)
}

func TestAStopAnswersTheSendsThatItTook(t *testing.T) {
	var disk slowDisk
	b := start(t, disk.install)
	c := b.dial()
	c.createTopic("orders", 1)
	disk.Lock()
	opaque := c.Send(wire.SendMessageV2, sendFields("orders", 0), "last")
	c.settle()
	var stopping sync.WaitGroup
	stopping.Go(b.shutDown)
	disk.Unlock()
	c.Await(opaque).OK()
	c.AwaitClose()
	_ = c.Socket.Close()
	stopping.Wait()
	b.open()
	wantBodies(t, b.dial().readAll("orders", 0), "last")
}

func TestAnEarlyReplyCanBeLookedUpAtOnce(t *testing.T) {
	var disk slowDisk
	c := start(t, disk.install).dial()
	c.createTopic("orders", 1)
	disk.Lock()
	id := c.send("orders", 0, "early", "WAIT", "false").OK().Fields["msgId"]
	view := c.Send(wire.ViewMessageByID, fields{"offset": logOffsetOf(t, id)}, nil)
	c.settle()
	disk.Unlock()
	wantBodies(t, recordsOf(t, c.Await(view).OK()), "early")
}
