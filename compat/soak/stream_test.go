package soak

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"
)

const (
	keys      = 16 // of an ordered stream
	bodyBytes = 1024
	maxFaults = 5
)

type fate byte

const (
	unanswered fate = iota
	accepted
	withdrawn // rolled back or recalled
)

// A stream is a topic's numbered messages, and what became of each.
type stream struct {
	topic   string
	ordered bool // each key's messages must first come in the order of their numbers

	mu       sync.Mutex
	fates    []fate
	readings []*reading
	seen     []string // faults
}

// A reading is what one group has had of a stream.
type reading struct {
	*stream
	group   string
	wants   func(n int) bool
	got     map[int]uint64 // a bit for each message
	repeats int
}

func everything(int) bool { return true }

func keyOf(n int) string { return fmt.Sprint("key-", n%keys) }

// bodyOf says which message it is, and before which Unix millisecond it must not come.
func bodyOf(n int, due int64) []byte {
	head := fmt.Appendf(nil, "%d %d ", n, due)
	return bytes.Repeat(head, bodyBytes/len(head)+1)[:bodyBytes]
}

func numberOf(body []byte) (n int, due int64) {
	if _, err := fmt.Sscan(string(body[:min(len(body), 40)]), &n, &due); err != nil {
		return -1, 0
	}
	return n, due
}

func (s *stream) next() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fates = append(s.fates, unanswered)
	return len(s.fates) - 1
}

func (s *stream) settle(n int, f fate) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fates[n] = f
}

func (s *stream) read(group string, wants func(int) bool) *reading {
	r := &reading{stream: s, group: s.topic + "-" + group, wants: wants, got: map[int]uint64{}}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.readings = append(s.readings, r)
	return r
}

func (r *reading) has(n int) bool { return r.got[n/64]>>(n%64)&1 == 1 }

func (r *reading) deliver(body []byte) {
	n, due := numberOf(body)
	r.mu.Lock()
	defer r.mu.Unlock()
	fault := ""
	switch {
	case n < 0 || n >= len(r.fates) || !bytes.Equal(body, bodyOf(n, due)):
		r.note(fmt.Sprintf("%s got %.40q, which was never sent", r.group, body))
		return
	case r.has(n):
		r.repeats++
	case !r.wants(n):
		fault = "was not for it"
	case time.Now().UnixMilli() < due:
		fault = "came early"
	case r.ordered && n >= keys && !r.has(n-keys):
		fault = "overtook the one before it"
	}
	if r.got[n/64] |= 1 << (n % 64); fault != "" {
		r.note(fmt.Sprintf("%s got message %d, which %s", r.group, n, fault))
	}
}

func (s *stream) note(fault string) {
	if len(s.seen) < maxFaults {
		s.seen = append(s.seen, fault)
	}
}

// unfinished names a message that has yet to reach a group.
func (s *stream) unfinished() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.fates) == 0 {
		return errors.New("nothing was sent to " + s.topic)
	}
	for _, r := range s.readings {
		for n, f := range s.fates {
			if f == accepted && r.wants(n) && !r.has(n) {
				return fmt.Errorf("%s lacks message %d of %d", r.group, n, len(s.fates))
			}
		}
	}
	return nil
}

func (s *stream) faults() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.readings {
		for n, f := range s.fates {
			if f == withdrawn && r.has(n) {
				s.note(fmt.Sprintf("%s got message %d, which was withdrawn", r.group, n))
			}
		}
	}
	return s.seen
}

func (s *stream) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	text := fmt.Sprintf("%s: %d messages; repeats:", s.topic, len(s.fates))
	for _, r := range s.readings {
		text += fmt.Sprintf(" %s %d", r.group, r.repeats)
	}
	return text
}

func TestTheCheckerFindsEachFault(t *testing.T) {
	const last = 2 * keys
	for want, spoil := range map[string]func(*reading){
		"":           func(r *reading) { r.deliver(bodyOf(3, 0)) },
		"never sent": func(r *reading) { r.deliver(append(bodyOf(3, 0)[:bodyBytes-1], '!')) },
		"not for it": func(r *reading) { r.wants = func(n int) bool { return n != last }; r.deliver(bodyOf(last, 0)) },
		"early":      func(r *reading) { r.deliver(bodyOf(last, time.Now().Add(time.Hour).UnixMilli())) },
		"overtook":   func(r *reading) { r.deliver(bodyOf(last+keys, 0)) },
		"withdrawn":  func(r *reading) { r.settle(3, withdrawn) },
		"lacks":      func(r *reading) { r.settle(last, accepted) },
	} {
		r := (&stream{topic: "t", ordered: true, fates: make([]fate, 2*last)}).read("g", everything)
		for n := range last {
			r.settle(n, accepted)
			r.deliver(bodyOf(n, 0))
		}
		spoil(r)
		found := r.faults()
		if err := r.unfinished(); err != nil {
			found = append(found, err.Error())
		}
		if len(found) != min(len(want), 1) || !strings.Contains(fmt.Sprint(found), want) {
			t.Errorf("for %q it finds %q", want, found)
		}
	}
}
