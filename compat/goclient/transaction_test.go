package goclient

import (
	"sync"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"

	"github.com/apogee/apogee/compat/internal/harness"
)

const (
	commit    = primitive.CommitMessageState
	rollback  = primitive.RollbackMessageState
	undecided = primitive.UnkonwnState
)

// A listener decides transactions by their bodies: when they are sent, and when the broker checks back.
type listener struct {
	execute, check func(body string) primitive.LocalTransactionState
}

func (l listener) ExecuteLocalTransaction(m *primitive.Message) primitive.LocalTransactionState {
	return l.execute(string(m.Body))
}

func (l listener) CheckLocalTransaction(m *primitive.MessageExt) primitive.LocalTransactionState {
	return l.check(string(m.Body))
}

func leaveUndecided(string) primitive.LocalTransactionState { return undecided }

func commitIfGood(body string) primitive.LocalTransactionState {
	if body == "good" {
		return commit
	}
	return rollback
}

func (s *scenario) newTransactionProducer(l listener, opts ...producer.Option) rocketmq.TransactionProducer {
	s.t.Helper()
	opts = append(opts, producer.WithGroupName(s.group), producer.WithQueueSelector(producer.NewManualQueueSelector()))
	p, err := rocketmq.NewTransactionProducer(l, s.producerOptions(opts)...)
	must(s.t, err)
	must(s.t, p.Start())
	s.t.Cleanup(func() { _ = p.Shutdown() })
	return p
}

func (s *scenario) transact(p rocketmq.TransactionProducer, m *primitive.Message) *primitive.TransactionSendResult {
	s.t.Helper()
	result, err := p.SendMessageInTransaction(s.t.Context(), m)
	must(s.t, err)
	equal(s.t, "status", result.Status, primitive.SendOK)
	return result
}

func TestTransactionCommitAndRollback(t *testing.T) {
	s := withTopic(t, 1)
	s.transact(s.newTransactionProducer(listener{leaveUndecided, leaveUndecided}), s.message("open"))
	p := s.about(s.topic).newTransactionProducer(listener{commitIfGood, leaveUndecided})

	s.transact(p, s.message("bad"))
	sent := s.transact(p, s.message("good").WithTag("paid"))

	got := s.read(0, 1)[0]
	equal(t, "body, tag and id", []string{string(got.Body), got.GetTags(), got.MsgId}, []string{"good", "paid", sent.MsgID})
}

func TestTransactionCheckBackAsksAnotherProducer(t *testing.T) {
	s := withTopic(t, 1)
	in := s.about(s.topic).subscribe("*")
	gone := s.newTransactionProducer(listener{leaveUndecided, leaveUndecided})
	s.transact(gone, s.message("bad"))
	s.transact(gone, s.message("good"))
	must(t, gone.Shutdown())

	var checked sync.Map
	p := s.newTransactionProducer(listener{commitIfGood, func(body string) primitive.LocalTransactionState {
		checked.Store(body, true)
		return commitIfGood(body)
	}})
	s.transact(p, s.message("hello")) // this client connects only to send

	for _, body := range []string{"bad", "good"} {
		harness.Await(t, harness.Patience, func() error {
			_, ok := checked.Load(body)
			return differ(body+" was checked", ok, true)
		})
	}
	in.awaitExactly(harness.Patience, "good")
}

func TestTransactionCheckBackIsOnTime(t *testing.T) {
	harness.ApogeeOnly(t, "looks for undecided transactions only every 30 s")
	s := withTopic(t, 1)
	in := s.about(s.topic).subscribe("*")
	p := s.newTransactionProducer(listener{leaveUndecided, func(string) primitive.LocalTransactionState { return commit }})

	start := time.Now()
	s.transact(p, s.timer("immune", "CHECK_IMMUNITY_TIME_IN_SECONDS", 12))
	s.transact(p, s.message("usual"))

	in.awaitExactly(harness.Patience, "usual", "immune")
	got := in.arrivals()
	within(t, "the usual check", got[0].at, start.Add(6*time.Second), 5*time.Second)
	within(t, "the check after immunity", got[1].at, start.Add(12*time.Second), 5*time.Second)
}
