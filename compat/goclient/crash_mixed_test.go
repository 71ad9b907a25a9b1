package goclient

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"

	"github.com/apogee/apogee/compat/internal/harness"
)

func TestKillAmongTimersTransactionsAndRetries(t *testing.T) {
	harness.ApogeeOnly(t, "can deliver a timer or a commit twice after a crash")
	s := newScenario(t, harness.Own(t, harness.Options{DelayLevels: "300ms"}))
	s.createTopic(crashQueues)
	jobs := s.about(unique("jobs"))
	jobs.createTopic(1)
	l := &mixedLedger{promises: map[string]*promise{}, jobs: map[string]bool{}, retried: map[string]bool{}}
	// Without retries by the client, any second copy is the broker's doing.
	p := s.newProducer(producer.WithRetry(0), producer.WithQueueSelector(producer.NewManualQueueSelector()))
	transactions := s.newTransactionProducer(listener{l.execute, l.check}, producer.WithRetry(0))

	ctx, stopSending := context.WithCancel(t.Context())
	var senders sync.WaitGroup
	defer senders.Wait()
	defer stopSending()
	for range 2 {
		senders.Go(func() { repeat(ctx, func(ctx context.Context) error { return l.sendTimer(ctx, s, p) }) })
		senders.Go(func() {
			repeat(ctx, func(ctx context.Context) error { return l.sendTransaction(ctx, s, transactions) })
		})
	}
	senders.Go(func() { repeat(ctx, func(ctx context.Context) error { return l.sendJob(ctx, jobs, p) }) })

	for range 8 {
		// A new worker each time: this client would take 30 s to notice that its pulls were lost.
		worker := jobs.consume(everything, l.failOnce)
		l.awaitProgress(t)
		time.Sleep(rand.N(700 * time.Millisecond))
		must(t, s.server.Kill())
		_ = worker.Shutdown()
		must(t, s.server.Start())
	}
	jobs.consume(everything, l.failOnce)
	l.awaitProgress(t)
	stopSending()
	senders.Wait()

	l.verify(s)
}

// repeat gives each send half a second, for the reason that sendOrGiveUp does.
func repeat(ctx context.Context, send func(context.Context) error) {
	for ; ctx.Err() == nil; time.Sleep(3 * time.Millisecond) {
		attempt, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
		if send(attempt) != nil {
			<-attempt.Done()
		}
		cancel()
	}
}

// A promise is what must become of a timer or a transaction.
type promise struct {
	queue           int
	notBefore       int64
	owed, forbidden bool // neither, if a timer's send was not acknowledged
}

type mixedLedger struct {
	mu            sync.Mutex
	promises      map[string]*promise // by body
	jobs, retried map[string]bool     // acknowledged; delivered from the retry topic
	progress      [3]int              // timers acknowledged, transactions decided, jobs retried
}

func (l *mixedLedger) locked(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f()
}

func (l *mixedLedger) issue(s *scenario, m *primitive.Message, notBefore int64) *promise {
	p := &promise{queue: rand.N(crashQueues), notBefore: notBefore}
	m.Queue = s.queue(p.queue)
	l.locked(func() { l.promises[string(m.Body)] = p })
	return p
}

func (l *mixedLedger) sendTimer(ctx context.Context, s *scenario, producer rocketmq.Producer) error {
	due := time.Now().Add(rand.N(2 * time.Second)).UnixMilli()
	m := s.timer(unique("timer"), "TIMER_DELIVER_MS", due)
	p := l.issue(s, m, due)
	_, err := producer.SendSync(ctx, m)
	if err == nil {
		l.locked(func() { p.owed = true; l.progress[0]++ })
	}
	return err
}

func (l *mixedLedger) sendTransaction(ctx context.Context, s *scenario, producer rocketmq.TransactionProducer) error {
	m := s.timer(unique("transaction"), "CHECK_IMMUNITY_TIME_IN_SECONDS", 1)
	l.issue(s, m, 0)
	_, err := producer.SendMessageInTransaction(ctx, m)
	return err
}

// execute decides at random, and keeps a third of its decisions back until the broker asks.
func (l *mixedLedger) execute(body string) primitive.LocalTransactionState {
	l.locked(func() { l.progress[1]++ })
	if state := l.decide(body, rand.N(3) > 0); rand.N(3) > 0 {
		return state
	}
	return undecided
}

// check rolls back a transaction that has not run, as a real producer must.
func (l *mixedLedger) check(body string) primitive.LocalTransactionState {
	return l.decide(body, false)
}

func (l *mixedLedger) decide(body string, commits bool) primitive.LocalTransactionState {
	l.mu.Lock()
	defer l.mu.Unlock()
	p := l.promises[body]
	if !p.owed && !p.forbidden {
		p.owed, p.forbidden = commits, !commits
	}
	if p.owed {
		return commit
	}
	return rollback
}

func (l *mixedLedger) sendJob(ctx context.Context, s *scenario, producer rocketmq.Producer) error {
	body := unique("job")
	_, err := producer.SendSync(ctx, s.message(body))
	if err == nil {
		l.locked(func() { l.jobs[body] = true })
		time.Sleep(10 * time.Millisecond) // so that one worker keeps up
	}
	return err
}

func (l *mixedLedger) failOnce(_ context.Context, m *primitive.MessageExt) consumer.ConsumeResult {
	if !strings.HasPrefix(m.Queue.Topic, "%RETRY%") {
		return consumer.ConsumeRetryLater
	}
	l.locked(func() { l.retried[string(m.Body)] = true; l.progress[2]++ })
	return consumer.ConsumeSuccess
}

// awaitProgress waits until every kind of load is running.
func (l *mixedLedger) awaitProgress(t *testing.T) {
	t.Helper()
	l.locked(func() { l.progress = [3]int{} })
	harness.Await(t, harness.Patience, func() (err error) {
		l.locked(func() {
			if slices.Min(l.progress[:]) < 10 {
				err = fmt.Errorf("timers, transactions and retries since the start: %v", l.progress)
			}
		})
		return err
	})
}

func (l *mixedLedger) verify(s *scenario) {
	t := s.t
	// A check whose answer was lost in a crash is made again 30 s later.
	in := s.about(s.topic).subscribe("*")
	harness.Await(t, harness.Patience, func() error { return l.outstanding(in.bodies()) })

	reader, seen := s.newPullConsumer(unique("reader")), map[string]bool{}
	l.mu.Lock()
	defer l.mu.Unlock()
	for id := range crashQueues {
		for _, m := range s.readUpTo(reader, id, s.end(reader, id)) {
			body := string(m.Body)
			switch p := l.promises[body]; {
			case p == nil || p.forbidden:
				t.Errorf("%s was rolled back or never sent, but was delivered", body)
			case seen[body]:
				t.Errorf("%s was delivered twice", body)
			case p.queue != id:
				t.Errorf("%s was sent to queue %d and is in %d", body, p.queue, id)
			case m.StoreTimestamp < p.notBefore:
				t.Errorf("%s was %d ms early", body, p.notBefore-m.StoreTimestamp)
			}
			seen[body] = true
		}
	}
	t.Logf("%d of %d timers and transactions were delivered, and %d jobs retried", len(seen), len(l.promises), len(l.retried))
}

func (l *mixedLedger) outstanding(received []string) error {
	delivered := map[string]bool{}
	for _, body := range received {
		delivered[body] = true
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for body, p := range l.promises {
		if p.owed && !delivered[body] {
			return fmt.Errorf("%s was not delivered", body)
		}
	}
	for body := range l.jobs {
		if !l.retried[body] {
			return fmt.Errorf("%s was not retried", body)
		}
	}
	return nil
}
