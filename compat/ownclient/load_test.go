package ownclient

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/apogee/apogee/client"
)

// An entry says that a member has handled a message, or that a broker has acknowledged one.
type entry struct {
	member, body string
	micros       int64
	storedBytes  int // only Java tells
}

type journal struct {
	mu      sync.Mutex
	entries []entry
}

func (j *journal) add(e entry) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.entries = append(j.entries, e)
}

func (j *journal) handler(member string) client.Handler {
	return func(_ context.Context, d *client.Delivery) error {
		j.add(entry{member: member, body: string(d.Body), micros: time.Now().UnixMicro()})
		return nil
	}
}

// all returns the entries by the clock, since Java's come late.
func (j *journal) all() []entry {
	j.mu.Lock()
	defer j.mu.Unlock()
	slices.SortStableFunc(j.entries, func(a, b entry) int { return cmp.Compare(a.micros, b.micros) })
	return slices.Clone(j.entries)
}

// The keys of a load are single letters, whose hashes are in a row: so they reach up to 12 queues.
const loadKeys = "abcdefghijkl"

func (e entry) step() (key byte, n int) {
	_, _ = fmt.Sscan(e.body[1:], &n) // another body is step 0, which no check accepts
	return e.body[0], n
}

// A load sends "a1", "a2" and so on for each key with the tag Aa, each until it is acknowledged.
// Before each goes one with the tag BB, which has the same hash and is not to be delivered.
type load struct {
	acked journal
	stop  func()
}

const loadTags = "Aa||unused"

func (s *scenario) loadSubscription() []client.Subscription {
	return []client.Subscription{{Topic: s.topic, Tags: loadTags}}
}

func (s *scenario) startLoad(p *client.Producer, pause time.Duration) *load {
	var senders sync.WaitGroup
	ctx, cancel := context.WithCancel(context.Background())
	l := &load{stop: func() { cancel(); senders.Wait() }}
	s.Cleanup(l.stop)
	for _, key := range loadKeys {
		senders.Go(func() {
			for n := 1; ctx.Err() == nil; time.Sleep(pause) {
				body := fmt.Sprintf("%c%d", key, n)
				if _, err := p.SendBatch(context.Background(), []client.Message{
					{Topic: s.topic, OrderKey: string(key), Tag: "BB", Body: []byte("unwanted")},
					{Topic: s.topic, OrderKey: string(key), Tag: "Aa", Body: []byte(body)},
				}); err != nil {
					s.Logf("%s is sent again: %v", body, err)
					continue
				}
				l.acked.add(entry{body: body, micros: time.Now().UnixMicro()})
				n++
			}
		})
	}
	return l
}

// latest returns the highest step that any key has had acknowledged.
func (l *load) latest() (highest int) {
	for _, e := range l.acked.all() {
		_, n := e.step()
		highest = max(highest, n)
	}
	return highest
}

// judge waits for all that a stopped load has had acknowledged. A member may repeat what another
// has not committed, but if ordered, none may get ahead of what has been handled.
func (s *scenario) judge(l *load, j *journal, ordered bool) {
	s.Helper()
	seen := map[string]bool{}
	s.await(func() error {
		for _, e := range j.all() {
			seen[e.body] = true
		}
		for _, e := range l.acked.all() {
			if !seen[e.body] {
				return fmt.Errorf("%s is lost", e.body)
			}
		}
		return nil
	})
	all, reached := j.all(), map[byte]int{}
	for _, e := range all {
		key, n := e.step()
		if n == 0 {
			s.Fatalf("%s got %q, which it has not subscribed to", e.member, e.body)
		} else if ordered && n > reached[key]+1 {
			s.Fatalf("%s got %s when the key had reached %d", e.member, e.body, reached[key])
		}
		reached[key] = max(reached[key], n)
	}
	s.Logf("ordered=%v: %d messages, %d repeats", ordered, len(seen), len(all)-len(seen))
}
