//go:build unix

package chaos

import (
	"errors"
	"fmt"
	"maps"
	"slices"
)

// A verdict has the breaches of each rule.
type verdict map[string][]string

func (v verdict) breach(rule string, evidence ...event) {
	v[rule] = append(v[rule], fmt.Sprint(evidence))
}

func (v verdict) err() (err error) {
	for _, rule := range slices.Sorted(maps.Keys(v)) {
		err = errors.Join(err, fmt.Errorf("%s, %d times, such as %s", rule, len(v[rule]), v[rule][:min(3, len(v[rule]))]))
	}
	return err
}

// check judges a finished run, whose history includes what one copy has stored.
func (h history) check() verdict {
	v := verdict{}
	h.checkDelivery(v)
	h.checkOffsets(v)
	h.checkMessages(v)
	h.checkSlots(v)
	h.checkOrder(v)
	return v
}

func (h history) checkDelivery(v verdict) {
	got := h.of("got").byMessage()
	for _, e := range h.of("acked") {
		if e.deliverable() && got[e.message()] == nil {
			v.breach("not delivered", e)
		}
	}
}

func (h history) checkMessages(v verdict) {
	sent, stored := h.of("acked", "failed").byMessage(), h.of("stored").byMessage()
	for _, e := range h {
		switch copies := stored[e.message()]; {
		case e.verb == "acked" && e.deliverable() && copies == nil, e.verb == "got" && copies == nil:
			v.breach("lost", e)
		case e.verb == "got" && e.at < e.due:
			v.breach("timer fired early", e)
		case e.verb != "stored":
		case sent[e.message()] == nil:
			v.breach("never sent", e)
		case !e.deliverable():
			v.breach("delivered though rolled back", e)
		case kindOf(e.topic) != plain && e != copies[0]: // only a plain producer retries
			v.breach(kindOf(e.topic)+" stored twice", copies[0], e)
		}
	}
}

// checkSlots requires that all who were told of a queue offset were told of the same message.
func (h history) checkSlots(v verdict) {
	stored := map[slot]event{}
	for _, e := range h.of("stored") {
		stored[e.slot()] = e
	}
	for _, e := range h.of("acked", "got") {
		if kind := kindOf(e.topic); e.verb == "acked" && (kind == timer || kind == txn) {
			continue // it has no place in its queue yet
		}
		if holder, ok := stored[e.slot()]; !ok {
			v.breach("queue cut short", e)
		} else if holder.body != e.body {
			v.breach("queue offset reused", e, holder)
		}
	}
}

// checkOrder looks at acknowledged steps only, since one that failed may be stored at any later
// time. A consumer may go back and repeat steps, but must first meet them in order.
func (h history) checkOrder(v verdict) {
	acked := h.of("acked").byMessage()
	for _, verb := range []string{"acked", "got"} {
		last, met := map[series]event{}, map[message]bool{}
		for _, e := range h.of(verb) {
			if kindOf(e.topic) != ordered || acked[e.message()] == nil || met[e.message()] {
				continue
			}
			switch before, ok := last[e.series()]; {
			case !ok:
			case verb == "acked" && e.queue != before.queue:
				v.breach("key changed queues", before, e)
			case verb == "acked" && e.offset <= before.offset:
				v.breach("stored out of order", before, e)
			case e.step < before.step:
				v.breach("consumed out of order", before, e)
			}
			last[e.series()], met[e.message()] = e, true
		}
	}
}

// checkOffsets requires that every answered commit is read back before the next, and returns how
// many reads lagged meanwhile, as those from a copy with no leader may. A commit that failed may
// take effect at any later time.
func (h history) checkOffsets(v verdict) (stale int) {
	committed, awaited, unanswered := map[slot]event{}, map[slot]history{}, map[slot]bool{}
	for _, e := range h.of("committed", "uncommitted", "read") {
		switch queue := (slot{topic: e.topic, queue: e.queue}); {
		case e.verb == "uncommitted":
			unanswered[e.slot()] = true
		case e.verb == "committed":
			if len(awaited[queue]) > 1 {
				v.breach("consumer offset went back", awaited[queue]...)
			}
			committed[queue], awaited[queue] = e, history{e}
		case e.offset >= committed[queue].offset || unanswered[e.slot()]:
			delete(awaited, queue)
		default:
			awaited[queue], stale = history{committed[queue], e}, stale+1
		}
	}
	for _, events := range awaited {
		if len(events) > 1 {
			v.breach("consumer offset went back", events...)
		} else {
			v.breach("consumer offset not read back", events...)
		}
	}
	return stale
}
