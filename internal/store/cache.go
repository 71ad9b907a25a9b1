package store

import (
	"sync"

	"github.com/apogee/apogee/internal/commitlog"
	"github.com/apogee/apogee/internal/disk"
	"github.com/apogee/apogee/internal/index"
	"github.com/apogee/apogee/internal/message"
)

// Left alone, the log fills the page cache with messages that nobody will read again, and every
// write needs pages that the kernel, or a hypervisor, has first to find. So as the log grows, as
// much of its old end is evicted, unless a consumer has yet to get that far: the pages that are
// freed serve the next writes. The newest keptCachedBytes always stay. Of a backlog that is longer
// than maxAwaitedBytes, only the start stays, which is what its consumer needs first.
const (
	keptCachedBytes = 2 << 30
	maxAwaitedBytes = 8 << 30
	evictStepBytes  = 4 << 20
)

// A Cursors function yields where each consumer is in each queue.
type Cursors func(yield func(q message.QueueID, next int64) bool)

// KeepCachedFor, called before Start, says whose unread messages should stay in memory.
func (s *Store) KeepCachedFor(c Cursors) { s.cursors = c }

// A cacheTrimmer owns one goroutine.
type cacheTrimmer struct {
	keep, maxAwaited int64
	grown            chan commitlog.Place
	running          sync.WaitGroup
	last             commitlog.Place // sent by the replica's goroutine
}

// A cachedSegment has bytes from start to end in the page cache.
type cachedSegment struct {
	number     uint64
	start, end int64
}

// applied tells the trimmer how far the log has got, now and then. It never blocks.
func (t *cacheTrimmer) applied(at commitlog.Place) {
	if at.Segment != t.last.Segment || at.Offset-t.last.Offset >= evictStepBytes {
		select {
		case t.grown <- at:
			t.last = at
		default:
		}
	}
}

func (s *Store) trimCache() {
	var (
		segments []cachedSegment
		cached   int64
		awaited  int64 // bytes in a row up to here
	)
	for at := range s.cache.grown {
		if n := len(segments); n == 0 || segments[n-1].number != at.Segment {
			segments = append(segments, cachedSegment{number: at.Segment})
		}
		newest := &segments[len(segments)-1]
		cached, newest.end = cached+int64(at.Offset)-newest.end, int64(at.Offset)
		for cached > s.cache.keep && len(segments) > 1 {
			oldest := &segments[0]
			step := min(evictStepBytes, oldest.end-oldest.start)
			if oldest.start == 0 {
				if awaited += oldest.end; !s.awaited(oldest.number) {
					awaited = 0
				}
			}
			if 0 < awaited && awaited <= s.cache.maxAwaited {
				step = oldest.end // it is the kernel's to keep or not
			} else if step == oldest.end-oldest.start {
				s.log.Views.Evict(oldest.number, oldest.start, 0)
			} else {
				s.log.Views.Evict(oldest.number, oldest.start, step)
			}
			if cached, oldest.start = cached-step, oldest.start+step; oldest.start == oldest.end {
				segments = segments[1:]
			}
		}
	}
}

// awaited reports whether some consumer's next message is in a segment or before it.
func (s *Store) awaited(segment uint64) bool {
	cursors := s.present().cursors
	if cursors == nil {
		return false
	}
	defer s.readers.enter().RUnlock()
	var hits [1]index.Hit
	for q, next := range cursors {
		first, _ := s.Bounds(q)
		next = max(next, first)
		if stretch, err := s.index.Examine(q, next, next+1, nil, hits[:0]); err != nil || len(stretch.Hits) > 0 && (stretch.Segment&disk.Kept != 0 || stretch.Segment <= segment) {
			return true
		}
	}
	return false
}
