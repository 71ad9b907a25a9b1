package pop

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"github.com/apogee/apogee/internal/clock"
)

// dueIn is the rule, stated plainly: the first of a chain is due once none of the chain is leased.
func dueIn(model []entry, now int64) (due []int64, next int64) {
	next = clock.Never
	for i, e := range model {
		at := e.visibleAt
		for j, other := range model {
			if e.chain != 0 && other.chain == e.chain {
				if at = max(at, other.visibleAt); j < i {
					at = clock.Never
				}
			}
		}
		if at <= now {
			due = append(due, e.offset)
		} else {
			next = min(next, at)
		}
	}
	return due, next
}

func TestALaneAgreesWithAPlainList(t *testing.T) {
	for seed := range uint64(20) {
		var (
			random = rand.New(rand.NewPCG(seed, 0))
			l      = new(subscription).queueLane(0, 0)
			model  []entry
			now    int64
		)
		for step := range 1500 {
			now += random.Int64N(3)
			at, kind := random.IntN(max(len(model), 1)), random.IntN(10)
			switch growing := step/300%2 == 0; {
			case len(model) == 0 || growing && kind < 6:
				e := entry{offset: l.frontier, visibleAt: now + random.Int64N(300), poppedAt: 1, chain: random.Uint64N(1 + 3*seed)}
				l.add(e)
				model, l.frontier = append(model, e), l.frontier+1+random.Int64N(3)
			case kind < 8:
				l.remove(model[at].offset)
				model = slices.Delete(model, at, at+1)
			default:
				e := l.find(model[at].offset)
				e.visibleAt = now + random.Int64N(100)
				l.changed(e)
				model[at] = *e
			}
			var got []int64
			limit := 1 + random.IntN(200)
			next := l.due(now, nil, func(e *entry) bool { got = append(got, e.offset); return len(got) < limit })
			due, soonest := dueIn(model, now)
			if !slices.Equal(got, due[:min(len(due), limit)]) || len(due) < limit && (next > soonest || next <= now) {
				t.Fatalf("seed %d, step %d: due are %v and then at %d, want %v and then by %d", seed, step, got, next, due, soonest)
			} else if len(model) > 0 && l.floor() != model[0].offset {
				t.Fatalf("seed %d, step %d: the floor is %d, want %d", seed, step, l.floor(), model[0].offset)
			}
		}
	}
}

func heapBytes() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestWhatIsDoneTakesNoRoom(t *testing.T) {
	const leases = 1_000_000
	before, l := heapBytes(), new(subscription).queueLane(0, 0)
	for offset := range int64(leases) {
		l.add(entry{offset: offset, poppedAt: 1})
	}
	if each := (heapBytes() - before) / leases; each > 48 {
		t.Errorf("a lease takes %d bytes", each)
	}
	for offset := int64(1); offset < leases; offset++ {
		l.remove(offset)
	}
	if left := heapBytes() - before; left > 1<<20 || l.floor() != 0 {
		t.Errorf("one lease at offset %d keeps %d bytes", l.floor(), left)
	}
}
