package index

import (
	"math"
	"slices"
	"sort"

	"github.com/apogee/apogee/internal/message"
)

// What retention asks of the index. An ordinal numbers the files of the log from 0, the oldest,
// through those that are still indexed in memory. It holds until the next Replace.

// SetFirst moves a queue's start. Its end is at least there, even if none of its messages is left.
func (x *Index) SetFirst(q message.QueueID, first int64) {
	x.mu.Lock()
	defer x.mu.Unlock()
	state := x.queues.At(q)
	state.first, state.end = first, max(state.end, first)
}

// Topics returns, for each topic that has had a message, how many queue numbers it has used.
func (x *Index) Topics() map[message.TopicID]int {
	x.mu.RLock()
	defer x.mu.RUnlock()
	topics := map[message.TopicID]int{}
	for _, id := range x.queues.Topics() {
		topics[id] = x.queues.Numbers(id)
	}
	return topics
}

// HasTopic reports whether Topics would list a topic.
func (x *Index) HasTopic(id message.TopicID) bool {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return x.queues.Numbers(id) > 0
}

// A Summary describes a complete file of the log.
type Summary struct {
	Segment, LastEntry            uint64
	FirstLogOffset, NextLogOffset int64
	MaxTime                       int64
}

// Summaries describes the complete files, by ordinal.
func (x *Index) Summaries() (all []Summary, err error) {
	files := x.sealedFiles()
	for i, f := range files {
		h, err := x.headerOf(f)
		if err == nil {
			err = x.checkFollows(files, i)
		}
		if err != nil {
			return nil, err
		}
		all = append(all, Summary{h.Segment, h.LastEntry, h.FirstLogOffset, h.NextLogOffset, h.MaxTime})
	}
	return all, nil
}

// Ordinals returns how many there are.
func (x *Index) Ordinals() int {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return len(x.sealed) + len(x.runs())
}

func (x *Index) runs() []*run {
	return slices.DeleteFunc([]*run{x.sealing, x.active}, func(r *run) bool { return r == nil })
}

// at returns the file with an ordinal, or else calls inMemory, under the lock, with the runs from
// that ordinal on.
func (x *Index) at(ordinal int, inMemory func([]*run)) *file {
	x.mu.RLock()
	defer x.mu.RUnlock()
	if ordinal < len(x.sealed) {
		return x.sealed[ordinal]
	}
	runs := x.runs()
	inMemory(runs[min(ordinal-len(x.sealed), len(runs)):])
	return nil
}

// ShareAt returns a queue's part of a file.
func (x *Index) ShareAt(q message.QueueID, ordinal int) (share Share, err error) {
	if f := x.at(ordinal, func(runs []*run) {
		if len(runs) > 0 && runs[0].parts[q] != nil {
			share = runs[0].parts[q].share()
		}
	}); f != nil {
		return x.shareIn(f, q)
	}
	return share, nil
}

// Shares returns the parts of the queues that have messages in a file.
func (x *Index) Shares(ordinal int) (shares map[message.QueueID]Share, err error) {
	shares = map[message.QueueID]Share{}
	if f := x.at(ordinal, func(runs []*run) {
		for _, r := range runs[:min(len(runs), 1)] {
			for q, p := range r.parts {
				shares[q] = p.share()
			}
		}
	}); f != nil {
		err = x.readSection(f, directorySection, func(_ *fileHeader, b []byte) {
			for d, i := directory(b), 0; i < d.len(); i++ {
				if share := d.share(i); share.End > share.First {
					shares[queueOfKey(d.key(i))] = share
				}
			}
		})
	}
	return shares, err
}

// Positions appends where the records of a share of a complete file are: all of them, or at most
// limit, evenly spread.
func (x *Index) Positions(dst []uint32, ordinal int, share Share, limit int) (positions []uint32, err error) {
	err = x.readSection(x.sealedFiles()[ordinal], entriesSection, func(_ *fileHeader, all []byte) {
		entries := share.entries(all)
		positions, limit = dst, min(limit, entries.len())
		for i := range limit {
			if position := entries.position(i * entries.len() / limit); position != 0 {
				positions = append(positions, position)
			}
		}
	})
	return positions, err
}

// A Horizon is a point in the log.
type Horizon struct {
	Ordinal  int
	Position uint32
}

// HorizonAt returns a point before which every message was stored before a time. It is at most a
// second short.
func (x *Index) HorizonAt(time int64) (h Horizon, err error) {
	found := false
	search := func(times pairs) {
		if i := sort.Search(times.len(), func(i int) bool { return int64(times.value(i)) >= time/1000 }); i < times.len() {
			h.Position, found = times.position(i), true
		}
	}
	for ; ; h.Ordinal++ {
		f := x.at(h.Ordinal, func(runs []*run) {
			if len(runs) == 0 { // a run that begins later lies beyond the horizon
				found = true
			} else if search(runs[0].times); !found && runs[0] == x.active {
				// Later messages come after those that are here now.
				h.Position, found = runs[0].nextPosition, true
			}
		})
		if f != nil {
			var header *fileHeader
			if header, err = x.headerOf(f); err == nil && header.MaxTime/1000 >= time/1000 {
				err = x.readSection(f, timesSection, func(_ *fileHeader, times []byte) { search(times) })
			}
		}
		if found || err != nil {
			return h, err
		}
	}
}

// OffsetAt returns a queue offset below which all the queue's messages lie before a horizon.
func (x *Index) OffsetAt(q message.QueueID, h Horizon) (offset int64, err error) {
	search := func(entries pairs, first int64) {
		// A lost message's entry, of position 0, counts with the next message.
		offset = first + int64(sort.Search(entries.len(), func(i int) bool {
			for i < entries.len() && entries.position(i) == 0 {
				i++
			}
			return i == entries.len() || entries.position(i) >= h.Position
		}))
	}
	f := x.at(h.Ordinal, func(runs []*run) {
		offset = x.queues.Get(q).end
		for i, r := range slices.Backward(runs) {
			if p := r.parts[q]; p != nil && i == 0 {
				search(p.entries, p.first)
			} else if p != nil {
				offset = p.first
			}
		}
	})
	if f == nil {
		return offset, nil
	}
	share, err := x.shareIn(f, q)
	if offset = share.First; err == nil && share.End > share.First && h.Position > 0 {
		err = x.readSection(f, entriesSection, func(_ *fileHeader, all []byte) { search(share.entries(all), share.First) })
	}
	return offset, err
}

// All is the limit that asks Positions for every record.
const All = math.MaxInt32

// EarliestTime returns the store time of the oldest message in the log's files, or 0.
func (x *Index) EarliestTime() (int64, error) {
	earliest := int64(math.MaxInt64)
	for ordinal := 0; earliest == math.MaxInt64; ordinal++ {
		f := x.at(ordinal, func(runs []*run) {
			if earliest = 0; len(runs) > 0 {
				earliest = runs[0].header.MinTime
			}
		})
		if f != nil {
			header, err := x.headerOf(f)
			if err != nil {
				return 0, err
			}
			earliest = header.MinTime
		}
	}
	return earliest, nil
}
