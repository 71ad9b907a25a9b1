package goclient

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"

	"github.com/apogee/apogee/compat/internal/harness"
)

const (
	volumeMiB = 96
	bulkBytes = 32 << 10
)

// A volume is a scenario whose broker has a small file system to itself. Message n is noise(n).
type volume struct {
	*scenario
	path         string
	acknowledged int
}

// onVolume leaves the group offline, with one message read and committed.
func onVolume(t *testing.T) *volume {
	harness.ApogeeOnly(t, "deletes unread messages when its disk fills")
	v := &volume{path: harness.Volume(t, volumeMiB)}
	v.scenario = newScenario(t, harness.Own(t, harness.Options{DataDir: filepath.Join(v.path, "data")}))
	v.producer = v.newProducer(uncompressed, producer.WithRetry(0), producer.WithQueueSelector(producer.NewManualQueueSelector()))
	v.createTopic(1)
	must(t, v.sendNext())
	v.consumeRange(0, 1)
	return v
}

func (v *volume) sendNext() error {
	result, err := v.producer.SendSync(v.t.Context(), v.message(noise(v.acknowledged, bulkBytes)))
	if err == nil {
		equal(v.t, "status", result.Status, primitive.SendOK)
		equal(v.t, "queue offset", result.QueueOffset, int64(v.acknowledged))
		v.acknowledged++
	}
	return err
}

// sendUntilRefused requires code 14, which clients retry on another broker, with these phrases.
func (v *volume) sendUntilRefused(phrases ...string) {
	v.t.Helper()
	for range 2 * volumeMiB << 20 / bulkBytes {
		if err := v.sendNext(); err != nil {
			for _, phrase := range append(phrases, "CODE: 14,", "disk is full") {
				if !strings.Contains(err.Error(), phrase) {
					v.t.Fatalf("the refusal lacks %q: %v", phrase, err)
				}
			}
			v.t.Logf("after %d messages: %v", v.acknowledged, err)
			return
		}
	}
	v.t.Fatal("no send was refused")
}

// consumeRange reads from one offset up to another, and commits that for the group.
func (v *volume) consumeRange(from, until int) {
	v.t.Helper()
	c := v.newPullConsumer(unique("reader"))
	defer func() { _ = c.Shutdown() }()
	for next := from; next < until; {
		result, err := c.PullFrom(v.t.Context(), v.queue(0), int64(next), min(until-next, 32))
		if must(v.t, err); len(result.GetMessageExts()) == 0 {
			v.t.Fatalf("nothing at offset %d of %d: status %v", next, until, result.Status)
		}
		for _, m := range result.GetMessageExts() {
			v.check(m, next)
			next++
		}
	}
	v.commit(int64(until))
}

func (v *volume) check(m *primitive.MessageExt, n int) {
	v.t.Helper()
	if m.QueueOffset != int64(n) || string(m.Body) != noise(n, bulkBytes) {
		v.t.Fatalf("message %d came at offset %d, or with another body", n, m.QueueOffset)
	}
}

// drain has a push consumer of the group read everything, which must begin at from.
func (v *volume) drain(from int) {
	v.t.Helper()
	in := v.subscribe("*")
	arrivals := in.await(harness.Patience, v.acknowledged-from)
	equal(v.t, "deliveries", len(arrivals), v.acknowledged-from)
	slices.SortFunc(arrivals, func(a, b arrival) int { return cmp.Compare(a.QueueOffset, b.QueueOffset) })
	for i, a := range arrivals {
		v.check(a.MessageExt, from+i)
	}
	// Asking the broker joins the group, which would take the queue from a consumer that still runs.
	harness.Await(v.t, harness.Patience, func() error { return differ("lag", in.GetOffsetDiffMap()[v.topic], 0) })
	must(v.t, in.Shutdown())
	v.awaitCommitted(int64(v.acknowledged))
}

// fillWithAnotherFile takes whatever is free, and returns the file's path.
func (v *volume) fillWithAnotherFile() string {
	v.t.Helper()
	f, err := os.OpenFile(filepath.Join(v.path, "intruder"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	must(v.t, err)
	for block := make([]byte, 1<<20); err == nil; {
		_, err = f.Write(block)
	}
	if must(v.t, f.Close()); !errors.Is(err, syscall.ENOSPC) {
		v.t.Fatal(err)
	}
	return f.Name()
}

func TestBacklogFillsTheVolume(t *testing.T) {
	v := onVolume(t)
	v.sendUntilRefused(fmt.Sprintf("group %s has yet to read", v.group), v.topic)
	if stored := v.acknowledged * bulkBytes >> 20; stored < volumeMiB/2 {
		t.Errorf("sends were refused after %d MiB of %d", stored, volumeMiB)
	}
	v.about(unique("topic")).createTopic(4)

	v.drain(1)
	drained := v.acknowledged
	harness.Await(t, harness.Patience, v.sendNext)
	for range drained / 2 { // more than would fit, had the backlog's space not come back
		harness.Await(t, harness.Patience, v.sendNext)
	}
	v.drain(drained)
}

func TestAnotherFileFillsTheVolume(t *testing.T) {
	v := onVolume(t)
	for range 600 {
		must(t, v.sendNext())
	}
	intruder := v.fillWithAnotherFile()
	v.consumeRange(1, 20)
	v.sendUntilRefused("the volume")
	v.consumeRange(20, 40)
	v.about(unique("topic")).createTopic(4)

	must(t, v.server.Kill())
	must(t, v.server.Start())
	equal(t, "committed offset", v.committed(), 40)
	v.consumeRange(40, 60)
	v.sendUntilRefused("the volume")

	must(t, os.Remove(intruder))
	harness.Await(t, harness.Patience, v.sendNext)
	v.drain(60)
}

// The broker may be down when the volume fills, and then it has had no chance to make room.
func TestStartOnAFullVolume(t *testing.T) {
	v := onVolume(t)
	for range 200 {
		must(t, v.sendNext())
	}
	must(t, v.server.Kill())
	intruder := v.fillWithAnotherFile()
	must(t, v.server.Start())
	v.sendUntilRefused("the volume")
	v.consumeRange(1, 20)

	must(t, os.Remove(intruder))
	harness.Await(t, harness.Patience, v.sendNext)
	v.drain(20)
}
