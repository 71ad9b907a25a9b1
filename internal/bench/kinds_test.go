package bench

import (
	"strings"
	"testing"
	"time"

	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/wire"
)

// sendAll returns a run on one queue whose sends were all acknowledged, and their messages.
func sendAll(t *testing.T, load Load, count int) (r *run, sent []message.Message) {
	t.Helper()
	o, topic := DefaultsFor(load), testTopic()
	o.Count, o.Queues, topic.queues = count, 1, 1
	r = newRun(o, topic)
	for request, end := r.ledger.issue(count); request < end; request++ {
		_, messages := decodeSend(t, r.frames.append(nil, request, unixMilli(0)))
		r.ledger.acknowledge(request, 0, int64(request))
		sent = append(sent, messages...)
	}
	return r, sent
}

// records encodes the numbered messages at consecutive offsets.
func records(r *run, sent []message.Message, numbers ...int) (body []byte) {
	for offset, number := range numbers {
		m := message.Stored{Message: sent[number]}
		m.QueueOffset = int64(offset)
		body = (&wire.RecordContext{Topic: r.topic.name}).Append(body, &m)
	}
	return body
}

func TestChecksOfHeldAndFilteredMessages(t *testing.T) {
	for name, tc := range map[string]struct {
		load       Load
		delivered  []int
		early      int64 // so many were readable before their second began
		allowEarly bool
		want       Check
	}{
		"timers in any order": {load: Timer, delivered: []int{2, 0, 1}, want: Check{Received: 3}},
		"early timer":         {load: Timer, delivered: []int{2, 0, 1}, early: 1, want: Check{Received: 3, Early: 1}},
		"early timer allowed": {load: Timer, delivered: []int{2, 0, 1}, early: 1, allowEarly: true, want: Check{Received: 3}},
		"lost timer":          {load: Timer, delivered: []int{2, 0}, want: Check{Received: 2, Lost: 1}},
		"doubled timer":       {load: Timer, delivered: []int{2, 0, 1, 0}, want: Check{Received: 3, Duplicated: 1}},
		"commits":             {load: Transaction, delivered: []int{1, 0, 2}, want: Check{Received: 3}},
		"doubled commit":      {load: Transaction, delivered: []int{0, 1, 1, 2}, want: Check{Received: 3, Duplicated: 1}},
		"lost commit":         {load: Transaction, delivered: []int{0, 2}, want: Check{Received: 2, Lost: 1}},
		"only the match":      {load: Filtered, delivered: []int{0}, want: Check{Received: 1}},
		"match withheld":      {load: Filtered, want: Check{Lost: 1}},
		"another tag":         {load: Filtered, delivered: []int{0, 1}, want: Check{Received: 2, Unwanted: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			r, sent := sendAll(t, tc.load, 3)
			if r.AllowEarly = tc.allowEarly; r.timers != nil {
				first := fromUnixMilli(r.timers.first)
				r.judgeTimersBy(growth{{{tc.early, first - time.Millisecond}, {4, first + time.Second}}})
			}
			c := &consumer{run: r, conn: &conn{readAt: time.Hour}, offsets: []int64{0}, latency: newHistogram()}
			reply := wire.Command{Fields: []wire.Field{{Name: []byte("nextBeginOffset"), Value: []byte("9")}}}
			reply.Body = records(r, sent, tc.delivered...)
			if err := c.take(0, &reply); err != nil {
				t.Fatal(err)
			}
			tc.want.Acknowledged = 3
			if got := r.ledger.check(); got != tc.want {
				t.Errorf("got %+v, want %+v", got, tc.want)
			}
			if faults := r.faults.list(); (len(faults) > 0) != tc.allowEarly {
				t.Errorf("the errors are %v", faults)
			}
		})
	}
}

func TestCheckOfQueries(t *testing.T) {
	r, sent := sendAll(t, LookUp, 2)
	for _, answer := range [][]int{{0}, {0, 1}, {}, {1}, {0, 0}} {
		if err := r.checkFound(0, records(r, sent, answer...)); err != nil {
			t.Fatal(err)
		}
	}
	if got := r.ledger.check(); got.Unfound != 2 || got.Duplicated != 1 || got.err() == nil {
		t.Errorf("got %+v", got)
	}
}

func TestBurstFillsOneSecond(t *testing.T) {
	o := DefaultsFor(TimerBurst)
	timers, taken := newTimetable(&o, 0), map[int64]bool{}
	for number := range 1000 {
		due := timers.due(number)
		if taken[due] = true; due/1000 != timers.first/1000 || fromUnixMilli(due) < o.Duration {
			t.Fatalf("timer %d is due at %d, and the first at %d", number, due, timers.first)
		}
	}
	if len(taken) != 1000 {
		t.Errorf("only %d milliseconds have a timer", len(taken))
	}
}

func TestKindsAgainstApogee(t *testing.T) {
	for load, delivered := range map[Load]int64{Filtered: 2, Transaction: 20, Timer: 20, TimerLone: 20, TimerMemory: 0, LookUp: 20, Pop: 20, Retry: 20} {
		t.Run(string(load), func(t *testing.T) {
			o := serve(t)
			o.Load, o.Count, o.Queues, o.Passes, o.Queries = load, 20, 2, 2, 10
			if load == Timer {
				o.Duration = time.Second // they are due after it
			}
			result, err := Run(t.Context(), o)
			if err != nil {
				t.Fatal(err)
			}
			if result.Check != (Check{Acknowledged: 20, Received: delivered}) {
				t.Errorf("got %+v", result)
			}
			var table strings.Builder
			if err := result.WriteTable(&table); err != nil || !strings.Contains(table.String(), "passed") {
				t.Errorf("got %v and:\n%s", err, &table)
			}
			wantNothingLeft(t, o)
		})
	}
}
