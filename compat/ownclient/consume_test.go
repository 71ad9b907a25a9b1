package ownclient

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apogee/apogee/client"
	"github.com/apogee/apogee/compat/internal/harness"
)

func TestFilters(t *testing.T) {
	s := withTopic(t, 1)
	var messages []client.Message
	for i, tag := range []string{"BB", "Aa", "", "已付", "last"} { // the first two have one hash
		messages = append(messages, client.Message{Topic: s.topic, Tag: tag, Body: fmt.Append(nil, i), Properties: map[string]string{"amount": fmt.Sprint(100 * i)}})
	}
	s.send(messages...)
	for i, c := range []struct{ tags, sql, want string }{
		{tags: "Aa || 已付 || last", want: "1 3 4"},
		{sql: "amount BETWEEN 150 AND 250 OR TAGS IN ('BB', 'last')", want: "0 2 4"},
	} {
		in, filter := new(inbox), []client.Subscription{{Topic: s.topic, Tags: c.tags, SQL: c.sql}}
		s.consumer(client.ConsumerOptions{Group: fmt.Sprint(s.group, i), Subscriptions: filter, Start: client.First(), Ordered: true}, in.handle)
		s.awaitWords(in, c.want)
		s.want("what a reader gets", bodies(s.next(s.reader(client.ReaderOptions{Subscriptions: filter, Start: client.First()}), 3)), c.want)
	}
	bad := client.ConsumerOptions{Group: s.group, Subscriptions: []client.Subscription{{Topic: s.topic, SQL: "amount >"}}}
	_, err := client.NewConsumer(s.ctx(), s.config, bad, new(inbox).handle)
	s.wantError(err, client.ErrInvalid)
}

func failing(in *inbox) client.Handler {
	return func(ctx context.Context, d *client.Delivery) error {
		switch _ = in.handle(ctx, d); {
		case string(d.Body) == "hopeless":
			return client.ErrDeadLetter
		case string(d.Body) == "always", string(d.Body) == "once" && d.Attempt == 1:
			return errors.New("it failed")
		}
		return nil
	}
}

func TestRetriesAndDeadLetters(t *testing.T) {
	t.Parallel()
	for _, ordered := range []bool{false, true} {
		t.Run(fmt.Sprint("ordered=", ordered), func(t *testing.T) {
			s, in := withTopic(t, 1), new(inbox)
			receipts := s.sendWords("hopeless always once fine")
			s.consumer(client.ConsumerOptions{Start: client.First(), MaxAttempts: 2, Ordered: ordered}, func(ctx context.Context, d *client.Delivery) error {
				if d.Topic != s.topic {
					t.Errorf("%s has the topic %s", d.Body, d.Topic)
				}
				return failing(in)(ctx, d)
			})
			const want = "hopeless always always#2 once once#2 fine"
			if s.awaitWords(in, want); ordered {
				s.want("the order", strings.Join(in.all(), " "), want)
			}
			dead := s.stored("%DLQ%"+s.group, 2)
			s.want("the dead letters", []string{bodies(dead), dead[0].ID(), dead[1].ID()}, []string{"hopeless always", receipts[0].ID, receipts[1].ID})
		})
	}
}

func TestAGroupGoesOnWhereItStopped(t *testing.T) {
	s, in := withTopic(t, 2), new(inbox)
	s.sendWords("old older")
	s.stored(s.topic, 2)
	c := s.consumer(client.ConsumerOptions{Start: client.Last()}, in.handle)
	s.sendWords("a b")
	s.awaitWords(in, "a b")
	s.must(c.Close())
	s.sendWords("c d")
	s.consumer(client.ConsumerOptions{Start: client.Last()}, in.handle)
	s.awaitWords(in, "a b c d")
}

func TestBroadcasting(t *testing.T) {
	s, first, second := withTopic(t, 2), new(inbox), new(inbox)
	remembering := client.ConsumerOptions{Broadcast: true, OffsetFile: filepath.Join(t.TempDir(), "offsets")}
	c := s.consumer(remembering, first.handle)
	s.consumer(client.ConsumerOptions{Broadcast: true}, second.handle)
	s.sendWords("a b")
	s.awaitWords(first, "a b")
	s.must(c.Close())
	s.sendWords("c d")
	s.consumer(remembering, first.handle)
	s.awaitWords(first, "a b c d")
	s.awaitWords(second, "a b c d")
}

func TestAReaderCommitsOnlyWhenTold(t *testing.T) {
	s := withTopic(t, 1)
	s.sendWords("a b c")
	options := client.ReaderOptions{Group: s.group, Start: client.First()}
	r := s.reader(options)
	s.next(r, 1)
	s.must(r.Commit(s.ctx()))
	s.next(r, 2)
	s.must(r.Close())
	s.want("what the next reader gets", bodies(s.next(s.reader(options), 2)), "b c")
}

func TestAssignSeekAndCommit(t *testing.T) {
	s := withTopic(t, 1)
	queue := s.sendWords("a b")[0].Queue
	between := s.stored(s.topic, 2)[1].StoredAt().Add(time.Millisecond)
	time.Sleep(time.Until(between))
	s.sendWords("c d")
	options := client.ReaderOptions{Group: s.group, Manual: true, Start: client.First()}
	r := s.reader(options)
	s.must(r.Assign(s.ctx(), queue))
	s.want("what is read", bodies(s.next(r, 4)), "a b c d")
	s.must(r.Seek(s.ctx(), queue, client.Last()))
	s.awaitCaughtUp(r)
	for want, to := range map[string]client.Position{"a": client.First(), "c": client.AtTime(between), "d": client.AtOffset(3)} {
		s.must(r.Seek(s.ctx(), queue, to))
		s.want("the message after a seek", bodies(s.next(r, 1)), want)
	}
	s.must(r.Seek(s.ctx(), queue, client.AtOffset(1)))
	s.must(r.Commit(s.ctx()))
	r = s.reader(options)
	s.must(r.Assign(s.ctx(), queue))
	s.want("what the next reader gets", bodies(s.next(r, 3)), "b c d")
}

func TestAResetByMqadmin(t *testing.T) {
	s, in := withTopic(t, 2), new(inbox)
	s.consumer(client.ConsumerOptions{}, in.handle)
	s.sendWords("a b c d")
	s.awaitWords(in, "a b c d")
	s.server.Admin(t, "resetOffsetByTime", "-g", s.group, "-t", s.topic, "-s", "1")
	s.awaitWords(in, "a b c d a b c d")
}

func TestClientsOutliveARestart(t *testing.T) {
	s := on(t, harness.Own(t, harness.Options{}), 2)
	p, concurrent, ordered := s.producer(client.ProducerOptions{}), new(inbox), new(inbox)
	s.consumer(client.ConsumerOptions{}, concurrent.handle)
	s.consumer(client.ConsumerOptions{Group: s.group + "-ordered", Ordered: true}, ordered.handle)
	r := s.reader(client.ReaderOptions{})
	for _, body := range []string{"before", "after"} {
		if body == "after" {
			s.must(s.server.Kill())
			s.must(s.server.Start())
		}
		_, err := p.Send(s.ctx(), s.message(body))
		s.must(err)
		s.want("what the reader gets", bodies(s.next(r, 1)), body)
		s.await(func() error {
			return differ("the arrival of "+body, []bool{slices.Contains(concurrent.all(), body), slices.Contains(ordered.all(), body)}, []bool{true, true})
		})
	}
}
