package bench

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"time"

	hdr "github.com/HdrHistogram/hdrhistogram-go"
)

// A histogram counts times from a microsecond to an hour, to within 1%, in 26 KiB.
type histogram struct{ micros *hdr.Histogram }

const longestTime = time.Hour

func newHistogram() histogram { return histogram{hdr.New(1, longestTime.Microseconds(), 2)} }

func (h histogram) record(d time.Duration) {
	_ = h.micros.RecordValue(min(max(d, 0), longestTime).Microseconds()) // fails only out of range
}

func percentiles(parts ...histogram) Percentiles {
	all := newHistogram().micros
	for _, part := range parts {
		all.Merge(part.micros)
	}
	at := func(percentile float64) float64 { return float64(all.ValueAtPercentile(percentile)) / 1000 }
	return Percentiles{P50: at(50), P90: at(90), P99: at(99), P999: at(99.9), Max: at(100)}
}

// faults counts errors by cause. It is safe for concurrent use.
type faults struct {
	mu  sync.Mutex
	all []Fault
}

func (f *faults) add(cause, example string, count int64) {
	if count == 0 {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if i := slices.IndexFunc(f.all, func(known Fault) bool { return known.Cause == cause }); i >= 0 {
		f.all[i].Count += count
	} else {
		f.all = append(f.all, Fault{Cause: cause, Count: count, Example: example})
	}
}

// err is for a load that tolerates no fault.
func (f *faults) err() error {
	if all := f.list(); len(all) > 0 {
		return fmt.Errorf("%d errors: %s (%.200q); check the broker's log and the free disk", all[0].Count, all[0].Cause, all[0].Example)
	}
	return nil
}

// list puts the commonest first. It is never nil, so JSON shows an array.
func (f *faults) list() []Fault {
	f.mu.Lock()
	defer f.mu.Unlock()
	list := append([]Fault{}, f.all...)
	slices.SortStableFunc(list, func(a, b Fault) int { return cmp.Compare(b.Count, a.Count) })
	return list
}
