package store

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/apogee/apogee/internal/commitlog"
	"github.com/apogee/apogee/internal/message"
)

// With no reader, only an eviction opens a segment.
func TestOnlyWhatNoConsumerAwaitsLeavesTheCache(t *testing.T) {
	for name, tc := range map[string]struct {
		next    int64
		evicted int
	}{"a consumer at the start": {0, 2}, "one in the fourth segment": {3, 3}, "one that keeps up": {1000, 7}} {
		var mu sync.Mutex
		opened := map[string]bool{}
		o := options(hooked(vfs.NewMem(), func(op errorfs.Op) error {
			mu.Lock()
			defer mu.Unlock()
			if op.Kind == errorfs.OpOpen && strings.HasSuffix(op.Path, ".log") {
				opened[op.Path] = true
			}
			return nil
		}), tinySegment)
		s := start(t, o)
		for range 10 { // one to a segment
			must(t, <-send(s, Committed, make([]byte, tinySegment)))
		}
		must(t, s.Close())

		s, err := Open(o)
		must(t, err)
		s.KeepCachedFor(func(yield func(message.QueueID, int64) bool) { yield(firstQueue, tc.next) })
		s.cache.keep, s.cache.maxAwaited = 3*tinySegment, 5*tinySegment
		clear(opened)
		s.cache.running.Go(s.trimCache)
		for _, segment := range s.log.Segments() {
			s.cache.grown <- commitlog.Place{Segment: segment, Offset: tinySegment}
		}
		close(s.cache.grown)
		s.cache.running.Wait()
		if len(opened) != tc.evicted {
			t.Errorf("%s: evicted %v, want %d segments", name, slices.Sorted(maps.Keys(opened)), tc.evicted)
		}
		must(t, s.Close())
	}
}
