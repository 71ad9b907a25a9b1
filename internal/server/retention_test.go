package server_test

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/apogee/apogee/internal/disk"
	"github.com/apogee/apogee/internal/server"
	"github.com/apogee/apogee/internal/wire"
)

const day = 24 * time.Hour

var page = strings.Repeat("x", 4<<10)

func (c *client) first(topic string, queue int) int64 {
	c.t.Helper()
	return c.Call(wire.GetMinOffset, queueFields("", topic, queue), nil).OK().Int("offset")
}

func (c *client) sendPages(topic string, count int) {
	c.t.Helper()
	for range count {
		c.send(topic, 0, page).OK()
	}
}

func (b *broker) logBytes() int64 { return disk.DirBytes(b.disk, "data/log") }

// retain moves the clock on by minutes until retention has done what is awaited.
func (b *broker) retain(what string, done func(*client) bool) *client {
	b.t.Helper()
	var c *client
	eventually(b.t, what, func() bool {
		if c != nil {
			_ = c.Socket.Close()
			b.clock.Advance(time.Minute)
		}
		c = b.dial()
		return done(c)
	})
	return c
}

// wholePass returns once a pass of retention has begun and ended, as shown by two more trims.
func (b *broker) wholePass() (c *client) {
	b.t.Helper()
	for range 2 {
		c = b.dial()
		c.Call(wire.UpdateTopic, with(topicFields("fleeting", 1), fields{"attributes": "+reserve.time=0"}), nil).OK()
		end := c.send("fleeting", 0, "").OK().Int("queueOffset") + 1
		c = b.retain("a pass has run", func(c *client) bool { return c.first("fleeting", 0) == end })
	}
	return c
}

// withoutDerivedData restarts the broker on its log alone.
func (b *broker) withoutDerivedData() *client {
	b.t.Helper()
	b.stop()
	for _, dir := range []string{"data/index", "data/state"} {
		want(b.t, "the error", b.disk.RemoveAll(dir), nil)
	}
	b.open()
	return b.dial()
}

func TestExpiredMessagesGoAndEverythingAliveStays(t *testing.T) {
	b := start(t)
	c := b.dial()
	c.Call(wire.UpdateTopic, with(topicFields("audit", 1), fields{"attributes": "+reserve.time=1000d"}), nil).OK()
	c.Call(wire.UpdateGroup, nil, `{"groupName":"billing","retryMaxTimes":3}`).OK()
	var kept []string
	for i := range 10 {
		c.sendPages("orders", 50)
		kept = append(kept, c.send("audit", 0, fmt.Sprint(i), "KEYS", "k").OK().Fields["msgId"])
	}
	c.send("orders", 1, "in a year", "TIMER_DELAY_SEC", fmt.Sprint(365*86400)).OK()
	half := c.half("undecided")
	c.sendPages("orders", 50)
	c.commit("billing", "orders", 0, 550)
	before := b.logBytes()

	b.skip(71 * time.Hour)
	want(t, "the first offset within retention", b.wholePass().first("orders", 0), 0)
	b.skip(time.Hour)
	b.retain("the log shrinks", func(*client) bool { return b.logBytes() < before/8 })
	b.retain("the metric follows", func(*client) bool {
		size := regexp.MustCompile(`(?m)^rocketmq_storage_size_bytes\S* (.*)$`).FindStringSubmatch(b.browser().call("GET /metrics", "").text)
		bytes, err := strconv.ParseFloat(size[1], 64)
		return err == nil && bytes < float64(before)/2
	})

	for _, restart := range []func() *client{b.dial, func() *client { b.cutPower(); return b.dial() }, b.withoutDerivedData} {
		c = restart()
		want(t, "the bounds", fmt.Sprint(c.first("orders", 0), c.end("orders", 0)), "550 550")
		wantPull(t, c.pull("orders", 0, 7, nil), wire.PullOffsetMoved, 550, "")
		wantBodies(t, c.readAll("audit", 0), "0 1 2 3 4 5 6 7 8 9")
		wantBodies(t, c.byKey("audit", "k"), "9 8 7 6 5 4 3 2 1 0")
		for i, id := range kept {
			wantBodies(t, recordsOf(t, c.Call(wire.ViewMessageByID, fields{"offset": logOffsetOf(t, id)}, nil).OK()), fmt.Sprint(i))
		}
		c.Call(wire.ViewMessageByID, fields{"offset": logOffsetOf(t, kept[2]) - 1}, nil).Want(wire.QueryNotFound, "expired")
		want(t, "the group's offset", c.offset("billing", "orders", 0), 550)
	}
	c.decide(half, wire.Commit).OK()
	wantBodies(t, c.await("orders", 0, 550), "undecided")
	wantBodies(t, b.skip(365*day).await("orders", 1, 0), "in a year")
}

func TestAGroupHoldsWhatItHasNotReadUntilItHasBeenAwayTwoWeeks(t *testing.T) {
	b := start(t)
	c := b.dial()
	c.sendPages("orders", 100)
	c.commit("slow", "orders", 0, 40)
	c.commit("TOOLS_CONSUMER", "orders", 0, 1)
	b.skip(13 * day)
	c = b.wholePass()
	want(t, "the first offset", c.first("orders", 0), 40)
	c.pull("orders", 0, 40, fields{"consumerGroup": "slow"}).OK() // it reads, and commits nothing

	b.skip(13 * day)
	b.clock.Advance(2 * time.Hour)
	want(t, "the first offset, 13 days after that read", b.wholePass().first("orders", 0), 40)
	b.skip(2 * day)
	want(t, "the first offset, just after a start", b.wholePass().first("orders", 0), 40)
	b.clock.Advance(time.Hour)
	b.retain("the hold lapses", func(c *client) bool { return c.first("orders", 0) == 100 })
	b.browser().call("GET /metrics", "").says(200,
		`apogee_messages_dropped_unread_total{cluster="DefaultCluster",consumer_group="slow",is_retry="false",node_id="broker-a",topic="orders"} 60`+"\n")
}

func TestRetentionBySizeAndOfDeadLetters(t *testing.T) {
	b := start(t)
	c := b.dial()
	c.Call(wire.UpdateTopic, with(topicFields("orders", 1), fields{"attributes": "+reserve.size=210KiB"}), nil).OK()
	c.Call(wire.UpdateTopic, with(topicFields("orders", 1), fields{"attributes": "+reserve.size=lots"}), nil).Want(wire.InvalidParameter, "not a size")
	c.Call(wire.UpdateTopic, with(topicFields("orders", 1), fields{"attributes": "+reserve.time=soon"}), nil).Want(wire.InvalidParameter, "not a time")
	c.sendPages("orders", 200)
	c.sendBack(c.readAll("orders", 0)[0], fields{"delayLevel": -1})
	want(t, "the first offset", b.wholePass().first("orders", 0), 148)
	b.skip(29 * day)
	want(t, "the first dead letter", b.wholePass().first("%DLQ%billing", 0), 0)
	b.skip(2 * day)
	want(t, "the first dead letter", b.wholePass().first("%DLQ%billing", 0), 1)
}

func TestADeletedTopicFreesItsSpace(t *testing.T) {
	b := start(t)
	c := b.dial()
	c.sendPages("orders", 500)
	c.send("orders", 0, "pending", "DELAY", "18").OK()
	c.sendPages("other", 40)
	c.Call(wire.DeleteTopicInBroker, fields{"topic": "orders"}, nil).OK()
	b.retain("the log shrinks", func(*client) bool { return b.logBytes() < 400<<10 })
	want(t, "the other topic's messages", len(b.withoutDerivedData().readAll("other", 0)), 40)
}

func smallDisk(c *server.Config) { c.MaxDisk, c.SegmentBytes = "32MiB", 0 }

var block = strings.Repeat("x", 256<<10)

// fillDisk sends until the broker refuses, and returns how many it took and why no more.
func (c *client) fillDisk(topic string) (int64, string) {
	c.t.Helper()
	for taken := range int64(200) {
		if reply := c.send(topic, 0, block); reply.Code != wire.Success {
			return taken, reply.Want(wire.ServiceNotAvailable).Remark
		}
	}
	c.t.Fatal("the disk did not fill")
	return 0, ""
}

func TestAFullDiskRefusesSendsAndLosesNothing(t *testing.T) {
	b := start(t, smallDisk)
	c := b.dial()
	c.createTopic("orders", 1)
	c.commit("billing", "orders", 0, 0)
	taken, why := c.fillDisk("orders")
	if phrase := fmt.Sprintf("group billing has yet to read %d messages", taken); !strings.Contains(why, phrase) || taken < 60 {
		t.Fatalf("after %d messages the remark is %q", taken, why)
	}
	want(t, "whether it kept within its budget", disk.DirBytes(b.disk, "data") <= 32<<20, true)

	b.cutPower()
	c = b.dial()
	c.send("orders", 0, "x").Want(wire.ServiceNotAvailable, "disk is full", "--max-disk")
	c.createTopic("admin-calls-go-on", 1)
	want(t, "the messages", int64(len(c.readAll("orders", 0))), taken)
	c.commit("billing", "orders", 0, taken)
	eventually(t, "sends resume", func() bool {
		b.clock.Advance(time.Second)
		return c.send("orders", 0, "x").Code == wire.Success
	})
}

func TestAConsumerThatKeepsUpNeverFillsTheDisk(t *testing.T) {
	b := start(t, smallDisk)
	c := b.dial()
	c.send("unread", 0, "no group holds this, so it has its whole retention").OK()
	for i := range int64(400) { // three times the budget
		c.send("orders", 0, block).OK()
		c.commit("billing", "orders", 0, i+1)
	}
	want(t, "the unread messages", len(c.readAll("unread", 0)), 1)
	want(t, "whether the newest are still there", c.first("orders", 0) < 390, true)
}

func TestAStartGivesAGroupThatNeverCommittedNoHoldOnAShortDisk(t *testing.T) {
	b := start(t, smallDisk)
	c := b.dial()
	c.send("orders", 0, "x").OK()
	c.offset("curious", "orders", 0) // which makes it a reader
	c.commit("billing", "orders", 0, 1)
	c = b.skip(time.Hour)
	for i := range int64(200) {
		c.send("orders", 0, block).OK()
		c.commit("billing", "orders", 0, i+2)
	}
}

func TestAFullDiskEndsTheHoldOfAGroupAwayForAWholeRetention(t *testing.T) {
	b := start(t, smallDisk)
	c := b.dial()
	c.createTopic("orders", 1)
	c.commit("billing", "orders", 0, 0)
	c.fillDisk("orders")
	b.skip(70 * time.Hour)
	b.clock.Advance(time.Hour)
	b.dial().send("orders", 0, "x").Want(wire.ServiceNotAvailable)
	b.clock.Advance(2 * time.Hour)
	b.retain("sends resume", func(c *client) bool { return c.send("orders", 0, "x").Code == wire.Success })
}

func TestTimersThatFillTheDiskStillFire(t *testing.T) {
	b := start(t, smallDisk)
	c := b.dial()
	c.createTopic("orders", 1)
	c.commit("billing", "orders", 0, 0)
	var taken int64
	for ; c.send("orders", 0, block, "DELAY", "1").Code == wire.Success; taken++ {
	}
	c.send("orders", 0, "x").Want(wire.ServiceNotAvailable, "pending timers")
	b.retain("all have fired", func(c *client) bool {
		end := c.end("orders", 0)
		c.commit("billing", "orders", 0, end)
		return end == taken
	})
}

func TestAClockThatLeapsAheadEndsNoHoldAtOnce(t *testing.T) {
	b := start(t)
	c := b.dial()
	c.sendPages("orders", 3)
	c.commit("slow", "orders", 0, 1)
	b.clock.Advance(2 * time.Hour)
	b.wholePass()
	b.clock.Jump(15 * day)
	want(t, "the first offset", b.wholePass().first("orders", 0), 1)
}

func TestAShortDiskSparesWhatALapsedGroupHasNotReadWithinRetention(t *testing.T) {
	b := start(t, smallDisk)
	c := b.dial()
	c.createTopic("orders", 1)
	c.commit("monthly", "orders", 0, 0)
	b.skip(15 * day)
	b.clock.Advance(2 * time.Hour)
	c = b.dial()
	for i := int64(1); i < 200 && c.send("orders", 0, block).Code == wire.Success; i++ {
		c.commit("live", "orders", 0, i)
	}
	want(t, "the first offset", c.first("orders", 0), 0)
}

func TestSpaceInTheSegmentBeingWrittenIsFreedWhenTheVolumeShrinks(t *testing.T) {
	b := start(t, func(c *server.Config) { c.SegmentBytes = 0 })
	c := b.dial()
	for range 40 {
		c.send("orders", 0, block).OK()
	}
	c.commit("billing", "orders", 0, 40)
	b.disk.TestingSetDiskUsage(vfs.DiskUsage{AvailBytes: 4 << 20, TotalBytes: 1 << 40})
	b.retain("the log shrinks", func(*client) bool { return b.logBytes() < 2<<20 })
}
