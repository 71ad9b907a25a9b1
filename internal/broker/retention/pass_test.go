package retention

import (
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/apogee/apogee/internal/broker/filter"
	"github.com/apogee/apogee/internal/broker/group"
	"github.com/apogee/apogee/internal/broker/member"
	"github.com/apogee/apogee/internal/broker/offset"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/clock"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/store"
)

// hookedClock runs a function when it is next asked the time.
type hookedClock struct {
	clock.Clock
	hook atomic.Pointer[func()]
}

func (c *hookedClock) Now() time.Time {
	if hook := c.hook.Swap(nil); hook != nil {
		(*hook)()
	}
	return c.Clock.Now()
}

// A group's first dead letter shares an entry with its topic, and is indexed before that is known.
func TestATopicThatIsBeingCreatedIsNotTakenForDeleted(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	log, now := slog.New(slog.DiscardHandler), clock.NewFake(time.Unix(1<<30, 0))
	opened, err := store.Open(store.Options{FS: vfs.NewMem(), Dir: "data", Clock: now, Log: log})
	must(err)
	defer func() { must(opened.Close()) }()
	for opened.Run(); !opened.Replica().Status().Leading; {
		<-opened.Replica().Changed()
	}
	s := opened.Tenure(opened.Replica().Status().Term)
	topics, err := topic.Open(s, topic.Options{})
	must(err)
	groups, err := group.Open(s)
	must(err)
	members, err := member.Open(s, topics, groups, new(filter.Compiler), 1<<20, now, log)
	must(err)
	defer members.Close()
	hooked := &hookedClock{Clock: now}
	offsets, err := offset.Open(s, topics, groups, members, hooked)
	must(err)
	defer offsets.Close()
	indexed := make(chan struct{})
	must(s.Observe(store.TopicIDs, func(_, _ []byte) error {
		close(indexed)
		time.Sleep(100 * time.Millisecond) // a stall, in which the pass goes on
		return nil
	}))
	service := &Service{Store: s, Topics: topics, Offsets: offsets, Time: time.Hour, Clock: now, Log: log}
	service.Prepare()
	must(s.Start())

	var created *topic.Topic
	hooked.hook.Store(new(func() {
		tx, err := s.Begin()
		must(err)
		created, err = topics.EnsureIn(tx, "%DLQ%billing", topic.Plain(1))
		tx.Append(created.Queue(0), &message.Message{Body: []byte("dead letter")})
		tx.Commit(store.Committed, nil)
		must(err)
		<-indexed
	}))
	p := service.newPass(now.Now().UnixMilli())
	must(p.trimAll(p.expired))
	if _, end := s.Bounds(created.Queue(0)); end != 1 {
		t.Errorf("the new topic has %d messages, want 1", end)
	}
}
