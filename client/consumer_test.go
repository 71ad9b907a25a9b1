package client_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apogee/apogee/client"
	"github.com/apogee/apogee/internal/wire"
)

var errFailed = errors.New("it failed")

// failing notes each delivery, and fails those whose bodies say so.
func failing(in *inbox) client.Handler {
	return func(ctx context.Context, d *client.Delivery) error {
		switch _ = in.handle(ctx, d); string(d.Body) {
		case "error":
			return errFailed
		case "panic":
			panic("oops")
		case "hopeless":
			return fmt.Errorf("%w: no such customer", client.ErrDeadLetter)
		}
		return nil
	}
}

func TestFailuresAreRetriedLaterAndThenDeadLetters(t *testing.T) {
	inWorld(t, func(w *world) {
		in := new(inbox)
		w.consumer(client.ConsumerOptions{MaxAttempts: 3}, func(ctx context.Context, d *client.Delivery) error {
			if d.Topic != "orders" {
				w.Errorf("attempt %d has the topic %s", d.Attempt, d.Topic)
			}
			return failing(in)(ctx, d)
		})
		w.send(w.producer(), "good error panic hopeless")
		w.want("what has come", sorted(in.after(9*time.Second)), "[error good hopeless panic]")
		w.want("what has come", sorted(in.after(30*time.Second)), "[error#2 panic#2]")
		w.want("what has come", sorted(in.after(time.Hour)), "[error#3 panic#3]")
		w.want("the dead letters", sorted(strings.Fields(bodies(w.stored("%DLQ%billing")))), "[error hopeless panic]")
		w.want("whether the panic's stack is logged", w.logged("consumer_test.go"), true)
	})
}

func TestNoOffsetIsCommittedPastAnUnfinishedMessage(t *testing.T) {
	inWorld(t, func(w *world) {
		w.createTopic("orders", 1)
		in, release := new(inbox), make(chan struct{})
		c := w.consumer(client.ConsumerOptions{MaxMessages: 16}, func(ctx context.Context, d *client.Delivery) error {
			if string(d.Body) == "slow" {
				<-release
			}
			return in.handle(ctx, d)
		})
		w.send(w.producer(), "a b slow "+strings.Repeat("x ", 100))
		w.want("what has been handled", len(in.after(time.Minute)), 102)
		w.want("the offset", w.committed(0), 2)
		time.AfterFunc(5*time.Second, func() { close(release) })
		w.want("the time to close", took(func() { w.must(c.Close()) }), 5*time.Second)
		w.want("the offset", w.committed(0), 103)
	})
}

func TestCloseEndsAHandlersContextInTheEndAndKeepsItsMessage(t *testing.T) {
	inWorld(t, func(w *world) {
		w.createTopic("orders", 1)
		c := w.consumer(client.ConsumerOptions{Concurrency: 1}, func(ctx context.Context, _ *client.Delivery) error {
			<-ctx.Done()
			return ctx.Err()
		})
		w.send(w.producer(), "a b")
		time.Sleep(time.Second)
		w.want("the time to close", took(func() { w.must(c.Close()) }), 30*time.Second)
		in := new(inbox)
		w.consumer(client.ConsumerOptions{}, in.handle)
		w.want("what the next member gets", sorted(in.after(time.Second)), "[a b]")
	})
}

func TestFlowControl(t *testing.T) {
	for name, o := range map[string]client.ConsumerOptions{"count": {MaxMessages: 40}, "bytes": {MaxBytes: 48 << 10}} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.createTopic("orders", 1)
				w.send(w.producer(), strings.Repeat(strings.Repeat("x", 1000)+" ", 200))
				var started atomic.Int64
				release := make(chan struct{})
				o.Concurrency = 1000
				w.consumer(o, func(context.Context, *client.Delivery) error {
					started.Add(1)
					<-release
					return nil
				})
				time.Sleep(time.Minute)
				if n := started.Load(); n < 10 || n > 48 {
					w.Errorf("it took %d messages", n)
				}
				close(release)
				time.Sleep(time.Minute)
				w.want("what has been handled", started.Load(), 200)
			})
		})
	}
}

func TestFilters(t *testing.T) {
	inWorld(t, func(w *world) {
		w.createTopic("orders", 1)
		p := w.producer()
		for i, tag := range []string{"Aa", "BB", "已付", "other"} {
			_, err := p.Send(ctx, client.Message{Topic: "orders", Body: []byte(tag), Tag: tag, Properties: map[string]string{"n": fmt.Sprint(i)}})
			w.must(err)
		}
		tags, sql := new(inbox), new(inbox)
		w.consumer(client.ConsumerOptions{Subscriptions: []client.Subscription{{Topic: "orders", Tags: " Aa ||已付"}}}, tags.handle)
		w.consumer(client.ConsumerOptions{Group: "audit", Subscriptions: []client.Subscription{{Topic: "orders", SQL: "n >= 2"}}}, sql.handle)
		w.want("what the tags keep", sorted(tags.after(3*time.Second)), "[Aa 已付]")
		w.want("what the condition keeps", sorted(sql.after(0)), "[other 已付]")
		w.want("the offset", w.committed(0), 4)
		_, err := client.NewConsumer(ctx, w.config(), client.ConsumerOptions{Group: "g", Subscriptions: []client.Subscription{{Topic: "orders", SQL: "n >"}}}, sql.handle)
		w.wantError(err, client.ErrInvalid, "the filter on orders")
	})
}

func TestAnOrderedConsumerRetriesInPlace(t *testing.T) {
	inWorld(t, func(w *world) {
		w.createTopic("orders", 1)
		w.send(w.producer(), "a error b hopeless c")
		in := new(inbox)
		w.consumer(client.ConsumerOptions{Ordered: true, MaxAttempts: 3}, failing(in))
		w.want("what has come", in.after(time.Minute), "[a error error#2 error#3 b hopeless c]")
		w.want("the dead letters", bodies(w.stored("%DLQ%billing")), "error hopeless")
	})
}

func TestMembersComeAndGoAndNothingIsLostOrReordered(t *testing.T) {
	for seed := range uint64(8) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.createTopic("orders", 5)
				var (
					ordered, random = seed%2 == 0, rand.New(rand.NewPCG(seed, 0))
					mu              sync.Mutex
					all             []*client.Delivery
					busy, seen      = map[client.Queue]bool{}, map[string]bool{}
					members         []*client.Consumer
				)
				join := func() {
					members = append(members, w.consumer(client.ConsumerOptions{Ordered: ordered}, func(_ context.Context, d *client.Delivery) error {
						mu.Lock()
						if ordered && busy[d.Queue] {
							w.Errorf("two handlers are at work on %s", d.Queue)
						}
						busy[d.Queue] = true
						mu.Unlock()
						time.Sleep(time.Duration(d.Offset%7) * 20 * time.Millisecond)
						mu.Lock()
						defer mu.Unlock()
						busy[d.Queue], seen[d.ID()], all = false, true, append(all, d)
						return nil
					}))
				}
				join()
				p := w.producer()
				for i := range 2000 {
					time.Sleep(20 * time.Millisecond)
					if w.must(p.SendAsync(ctx, keyed(i%10, i/10+1), nil)); random.IntN(60) > 0 {
						continue
					} else if at := random.IntN(len(members)); len(members) > 1 && random.IntN(2) == 0 {
						w.must(members[at].Close())
						members = append(members[:at], members[at+1:]...)
					} else {
						join()
					}
				}
				time.Sleep(time.Minute)
				mu.Lock()
				defer mu.Unlock()
				if w.want("different messages", len(seen), 2000); ordered {
					w.wantKeysInOrder(all, 2000)
				}
			})
		})
	}
}

func TestAnOrderedMemberThatIsCutOffStopsBeforeItsLockIsGivenAway(t *testing.T) {
	inWorld(t, func(w *world) {
		w.createTopic("orders", 1)
		w.send(w.producer(), strings.Repeat("x ", 400))
		var lastOld, firstNew atomic.Int64
		config, ip := w.host()
		w.consumerOn(config, client.ConsumerOptions{Ordered: true}, func(context.Context, *client.Delivery) error {
			time.Sleep(time.Second)
			lastOld.Store(time.Now().Unix())
			return nil
		})
		time.Sleep(5 * time.Second)
		w.network.Cut(ip, brokerIP)
		w.network.Cut(brokerIP, ip)
		cutAt := time.Now().Unix()
		w.consumer(client.ConsumerOptions{Ordered: true}, func(context.Context, *client.Delivery) error {
			firstNew.CompareAndSwap(0, time.Now().Unix())
			return nil
		})
		time.Sleep(5 * time.Minute)
		if lastOld.Load() > cutAt+31 || firstNew.Load() <= lastOld.Load() {
			w.Errorf("the old member went on for %d s, and the new began after %d", lastOld.Load()-cutAt, firstNew.Load()-cutAt)
		}
		w.network.Heal()
		w.want("the offset", w.committed(0), 400)
	})
}

func TestAConsumerOutlivesARestartAndObeysAReset(t *testing.T) {
	inWorld(t, func(w *world) {
		in, p := new(inbox), w.producer()
		w.consumer(client.ConsumerOptions{Ordered: true}, in.handle) // before its topic
		w.send(p, "a b")
		w.want("what has come", sorted(in.after(2*time.Second)), "[a b]")
		w.kill()
		time.Sleep(2 * time.Second)
		w.start()
		w.send(p, "c")
		w.want("what has come", in.after(300*time.Millisecond), "[c]")
		w.admin(wire.ResetOffsets, "group", "billing", "topic", "orders", "timestamp", "0", "isForce", "true")
		w.want("what has come", sorted(in.after(time.Minute)), "[a b c]")
	})
}

func TestBroadcastersEachGetEverythingAndKeepTheirOwnPlace(t *testing.T) {
	file := filepath.Join(t.TempDir(), "offsets.json")
	inWorld(t, func(w *world) {
		one, other, p := new(inbox), new(inbox), w.producer()
		w.send(p, "old")
		options := client.ConsumerOptions{Broadcast: true, OffsetFile: file, MaxAttempts: 2}
		c := w.consumer(options, failing(one))
		w.consumer(client.ConsumerOptions{Broadcast: true, Ordered: true}, other.handle)
		w.send(p, "a error")
		w.want("what one has", sorted(one.after(time.Minute)), "[a error error#2]")
		w.want("what the other has", sorted(other.after(0)), "[a error]")
		w.must(c.Close())
		w.send(p, "b")
		w.consumer(options, one.handle)
		w.want("what it has after a restart", one.after(time.Minute), "[b]")

		options.OffsetFile, options.Group, options.Subscriptions = file+"2", "billing", orders
		w.must(os.WriteFile(options.OffsetFile, []byte("[{"), 0o600))
		_, err := client.NewConsumer(ctx, w.config(), options, one.handle)
		w.want("whether a damaged file is refused", err != nil && strings.Contains(err.Error(), "remove it"), true)
	})
}

func TestAReaderCommitsOnlyWhenTold(t *testing.T) {
	inWorld(t, func(w *world) {
		w.createTopic("orders", 1)
		w.send(w.producer(), "a b c d")
		r := w.reader(client.ReaderOptions{Group: "billing"})
		for d, err := range r.All(ctx) {
			if w.must(err); string(d.Body) == "b" {
				break
			}
		}
		caughtUp, err := r.CaughtUp(ctx)
		w.want("whether it has caught up", []any{caughtUp, err}, "[false <nil>]")
		w.must(r.Commit(ctx))
		w.want("the rest", bodies(read(r)), "c d")
		caughtUp, err = r.CaughtUp(ctx)
		w.want("whether it has caught up", []any{caughtUp, err}, "[true <nil>]")
		w.must(r.Close())
		_, err = r.Next(ctx)
		w.wantError(err, client.ErrClosed, "")
		w.want("what the next reader gets", bodies(read(w.reader(client.ReaderOptions{Group: "billing"}))), "c d")
		w.want("what a group that starts last gets", bodies(read(w.reader(client.ReaderOptions{Group: "late", Start: client.Last()}))), "")
	})
}

func TestAssignAndSeek(t *testing.T) {
	inWorld(t, func(w *world) {
		w.createTopic("orders", 2)
		p := w.producer()
		var middle time.Time
		for n := range 4 {
			if time.Sleep(time.Minute); n == 2 {
				middle = time.Now()
			}
			_, err := p.SendBatch(ctx, []client.Message{keyed(0, n), keyed(1, n+10)})
			w.must(err)
		}
		r := w.reader(client.ReaderOptions{Group: "billing", Manual: true})
		w.want("what it gets with no queue", bodies(read(r)), "")
		queues, err := r.Queues(ctx, "orders")
		w.must(err)
		w.must(r.Assign(ctx, queues[1]))
		w.want("what it reads", []any{r.Assigned(), bodies(read(r))}, "[[orders/broker-a/1] 0 1 2 3]")
		for want, to := range map[string]client.Position{"0 1 2 3": client.First(), "2 3": client.AtTime(middle), "3": client.AtOffset(3), "": client.Last()} {
			w.must(r.Seek(ctx, queues[1], client.First())) // whose messages must not be returned
			time.Sleep(time.Second)
			w.must(r.Seek(ctx, queues[1], to))
			w.want("what follows the seek", bodies(read(r)), want)
		}
		w.must(r.Seek(ctx, queues[1], client.AtOffset(1)))
		w.must(r.Commit(ctx))
		w.want("the offset", w.committed(1), 1)
		w.must(r.Assign(ctx, queues[0]))
		w.want("what it reads", bodies(read(r)), "10 11 12 13")
		w.wantError(r.Seek(ctx, queues[1], client.First()), client.ErrInvalid, "not reading")
		w.wantError(r.Assign(ctx, client.Queue{Topic: "orders", Broker: "broker-a", ID: 2}), client.ErrInvalid, "no queue")
	})
}

func TestAnIdempotentHandlerRunsOnceForAKey(t *testing.T) {
	inWorld(t, func(w *world) {
		var calls, successes atomic.Int64
		byBody := func(d *client.Delivery) string { return strings.TrimPrefix(string(d.Body), "keyless") }
		w.consumer(client.ConsumerOptions{}, client.Idempotent(new(client.MemoryLedger), time.Minute, byBody, func(context.Context, *client.Delivery) error {
			if time.Sleep(time.Second); calls.Add(1) == 1 {
				panic("the first try fails")
			}
			successes.Add(1)
			return nil
		}))
		w.send(w.producer(), "payment-1 payment-1 payment-1 keyless")
		time.Sleep(time.Hour)
		w.want("calls and successes", []any{calls.Load(), successes.Load()}, "[2 1]")
		w.want("the dead letters", bodies(w.stored("%DLQ%billing")), "keyless")
	})
}

func TestAMemberThatGivesUpAsItStartsLeavesNoLockBehind(t *testing.T) {
	inWorld(t, func(w *world) {
		w.createTopic("orders", 1)
		p, in, options := w.producer(), new(inbox), client.ConsumerOptions{Group: "billing", Subscriptions: orders, Ordered: true}
		w.network.Delay(10 * time.Millisecond)
		for patience := 5 * time.Millisecond; patience < 400*time.Millisecond; patience += 10 * time.Millisecond {
			brief, cancel := context.WithTimeout(ctx, patience)
			if c, err := client.NewConsumer(brief, w.config(), options, in.handle); err == nil {
				w.must(c.Close())
			}
			cancel()
			next := w.consumer(options, in.handle)
			w.send(p, "a")
			w.want(fmt.Sprint("what comes after a start that had ", patience), in.after(time.Second), "[a]")
			w.must(next.Close())
		}
	})
}

func TestARetryInPlaceIsNotWhatTheHandlerLeft(t *testing.T) {
	inWorld(t, func(w *world) {
		w.send(w.producer(), "error")
		kept := make(chan *client.Delivery, 10)
		in := new(inbox)
		w.consumer(client.ConsumerOptions{Ordered: true, MaxAttempts: 3}, func(ctx context.Context, d *client.Delivery) error {
			err := failing(in)(ctx, d)
			d.Body, d.Attempt = d.Body[1:], 0
			kept <- d
			return err
		})
		w.want("what comes", in.after(5*time.Second), "[error error#2 error#3]")
		w.want("the attempt of one that was kept", (<-kept).Attempt, 0)
	})
}

func TestAReaderWithNoGroupKeepsItsPlaceInAQueueThatWasAway(t *testing.T) {
	inWorld(t, func(w *world) {
		w.createTopic("orders", 1)
		p, r := w.producer(), w.reader(client.ReaderOptions{Start: client.First()})
		w.send(p, "a b")
		w.want("what is read", bodies(read(r)), "a b")
		w.admin(wire.UpdateTopic, "topic", "orders", "readQueueNums", "1", "writeQueueNums", "1", "perm", "2")
		time.Sleep(time.Minute)
		w.want("its queues", r.Assigned(), "[]")
		w.createTopic("orders", 1)
		w.send(p, "c")
		time.Sleep(time.Minute)
		w.want("what is read then", bodies(read(r)), "c")
	})
}
