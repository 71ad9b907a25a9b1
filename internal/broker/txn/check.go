package txn

import (
	"container/heap"
	"encoding/binary"
	"maps"
	"slices"
	"strconv"
	"time"
	"unique"

	"github.com/apogee/apogee/internal/broker/member"
	"github.com/apogee/apogee/internal/buffer"
	"github.com/apogee/apogee/internal/clock"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/store"
)

// A producer is asked every checkInterval at first, as by RocketMQ. Where that gives up, the
// checks only slow down. One counts only if it reached a producer's connection.
const (
	checkInterval     = 30 * time.Second
	quickChecks       = 15
	slowCheckInterval = 10 * time.Minute

	// producerPoll is how often groups that had no producer to ask are tried again.
	producerPoll = 250 * time.Millisecond
	// checksPerPoll bounds what one group is asked at a time. The Java client drops checks when 2000 wait.
	checksPerPoll = 500
)

// A half is an undecided transaction. The service's lock guards it.
type half struct {
	logOffset int64
	group     unique.Handle[string]
	checks    uint32
	nextCheck int64
	asking    bool // a check has been sent and not yet recorded
	at        int  // in the schedule, or -1
}

// A schedule is a heap by time of the next check.
type schedule []*half

func (s schedule) Len() int           { return len(s) }
func (s schedule) Less(i, j int) bool { return s[i].nextCheck < s[j].nextCheck }

func (s schedule) Swap(i, j int) {
	s[i], s[j] = s[j], s[i]
	s[i].at, s[j].at = i, j
}

func (s *schedule) Push(x any) {
	h, _ := x.(*half)
	h.at, *s = len(*s), append(*s, h)
}

func (s *schedule) Pop() any {
	h := (*s)[len(*s)-1]
	h.at, *s = -1, slices.Delete(*s, len(*s)-1, len(*s))
	return h
}

func (s *Service) observe(key, value []byte) error {
	r, undecided := decodeRow(value)
	if len(key) != 8 || value != nil && !undecided {
		return errMalformedRow
	}
	logOffset := int64(binary.BigEndian.Uint64(key))
	s.mu.Lock()
	defer s.mu.Unlock()
	h := s.undecided[logOffset]
	if !undecided {
		if delete(s.undecided, logOffset); h != nil {
			s.unschedule(h)
		}
		return nil
	}
	if h == nil {
		h = &half{logOffset: logOffset, group: unique.Make(string(r.group)), at: -1}
		s.undecided[logOffset] = h
	}
	h.checks, h.asking = r.checks, false
	s.reschedule(h, r.nextCheck)
	return nil
}

func (s *Service) unschedule(h *half) {
	if h.at >= 0 {
		heap.Remove(&s.schedule, h.at)
	} else {
		s.unasked.Remove(h.group.Value(), h)
	}
}

func (s *Service) reschedule(h *half, at int64) {
	s.unschedule(h)
	h.nextCheck = at
	heap.Push(&s.schedule, h)
	s.loop.WakeBy(at)
}

// checkDue asks producers about the transactions that are due, and returns when to go on.
func (s *Service) checkDue() (next int64) {
	now := s.clock.Now().UnixMilli()
	s.mu.Lock()
	for len(s.schedule) > 0 && s.schedule[0].nextCheck <= now {
		h, _ := heap.Pop(&s.schedule).(*half)
		s.unasked.Put(h.group.Value(), h, struct{}{})
	}
	groups := slices.Collect(maps.Keys(s.unasked))
	s.mu.Unlock()

	for _, group := range groups {
		producers := slices.Collect(maps.Keys(s.members.Producers(group)))
		for asked := 0; asked < checksPerPoll && len(producers) > 0 && !s.loop.Stopped(); asked++ {
			h := s.takeUnasked(group)
			if h == nil {
				break
			}
			// The order of producers is random, so a deaf one does not get every check.
			if turn := asked % len(producers); !s.check(h, producers[turn]) {
				producers = slices.Delete(producers, turn, turn+1)
			}
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if next = clock.Never; len(s.schedule) > 0 {
		next = s.schedule[0].nextCheck
	}
	if len(s.unasked) > 0 {
		next = min(next, now+producerPoll.Milliseconds())
	}
	return next
}

func (s *Service) takeUnasked(group string) *half {
	s.mu.Lock()
	defer s.mu.Unlock()
	for h := range s.unasked[group] {
		s.unasked.Remove(group, h)
		h.asking = true
		return h
	}
	return nil
}

// check asks a producer about a transaction, and reports whether the producer could be reached.
func (s *Service) check(h *half, producer member.Client) (reached bool) {
	s.mu.Lock()
	checks := h.checks + 1
	s.mu.Unlock()

	var m message.Stored
	storage := buffer.Get(0)
	defer storage.Release()
	err := s.store.Load(h.logOffset, &m, storage)
	t := s.topics.ByID(m.Queue.Topic)
	if refusal.KindOf(err) == refusal.NotFound { // it went with its topic, or a repair lost it
		err = nil
	} else if err != nil {
		s.log.Error("cannot read a half message; it is kept", "logOffset", h.logOffset, "error", err)
	} else if t != nil {
		m.Properties = m.Properties.WithIfRoom(message.Checks, strconv.Itoa(int(checks)))
		if !producer.CheckTransaction(t.Name, &m) {
			s.mu.Lock()
			defer s.mu.Unlock()
			if h.asking = false; s.undecided[h.logOffset] == h {
				s.unasked.Put(h.group.Value(), h, struct{}{})
			}
			return false
		}
	}
	s.recordCheck(h, checks, err == nil && t == nil)
	return true
}

func (s *Service) recordCheck(h *half, checks uint32, gone bool) {
	tx, err := s.store.Begin()
	if err != nil {
		return
	}
	defer tx.Commit(store.Committed, nil)
	key, interval := keyOf(h.logOffset), checkInterval
	r, undecided := decodeRow(tx.Get(store.Halves, key))
	switch {
	case !undecided:
		return
	case gone:
		tx.Delete(store.Halves, key)
		return
	case checks == quickChecks:
		s.log.Warn("a transaction is still undecided; it is kept, and its producers are asked less often",
			"group", h.group.Value(), "logOffset", h.logOffset, "checks", checks)
		fallthrough
	case checks > quickChecks:
		interval = slowCheckInterval
	}
	r.checks, r.nextCheck = checks, tx.Now()+interval.Milliseconds()
	tx.Put(store.Halves, key, r.encode())
}
