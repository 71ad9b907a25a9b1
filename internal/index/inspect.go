package index

import (
	"slices"

	"github.com/apogee/apogee/internal/disk"
	"github.com/apogee/apogee/internal/message"
)

// Contents is what an index file says of its file of the log.
type Contents struct {
	LastEntry uint64
	Ends      map[message.QueueID]int64 // of each queue, after that file
	Starts    []uint32                  // of every message and some other records, in order
}

// Inspect checks every section of an index file, without opening the index. It lists Starts only if asked.
func Inspect(files disk.Series, segment uint64, starts bool) (c Contents, err error) {
	x, f := &Index{files: files, views: disk.NewViews(files, 0)}, &file{segment: segment}
	defer x.views.Close()
	c.Ends = map[message.QueueID]int64{}
	for section := range sectionCount {
		err := x.trySection(f, section, func(h *fileHeader, b []byte) {
			switch c.LastEntry = h.LastEntry; {
			case section == directorySection:
				for d := directory(b); len(d) > 0; d = d[slotBytes:] {
					c.Ends[queueOfKey(d.key(0))] = d.end(0)
				}
			case starts && (section == entriesSection || section == marksSection):
				for i := range pairs(b).len() {
					c.Starts = append(c.Starts, pairs(b).position(i))
				}
			}
		})
		if err != nil {
			return Contents{}, err
		}
	}
	slices.Sort(c.Starts)
	return c, nil
}

// RaiseEnd makes sure that a queue's next message has at least this offset.
func (x *Index) RaiseEnd(q message.QueueID, end int64) {
	x.mu.Lock()
	defer x.mu.Unlock()
	state := x.queues.At(q)
	state.end = max(state.end, end)
}
