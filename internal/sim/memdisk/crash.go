package memdisk

import (
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/cespare/xxhash/v2"
)

// sectorBytes is the most that the medium writes atomically.
const sectorBytes = 512

// CutPower returns the disk as it would be found after a power cut now. Each unsynced change to a
// directory, and each sector of each unsynced write, survives with the given chance. The old disk
// works on, so that the process which had it can be wound up.
func (d *Disk) CutPower(seed uint64, chance float64) *Disk {
	d.mu.Lock()
	defer d.mu.Unlock()
	after := New(seed)
	after.root = d.root.survivor(seed, chance)
	return after
}

// survivor gives each node a seed of its own, so that one file's size cannot change another's fate.
func (n *node) survivor(seed uint64, chance float64) *node {
	l := loss{rand.New(rand.NewPCG(seed, 1)), chance}
	if n.names == nil {
		data := l.tear(slices.Clone(n.durableData), n.writes)
		return &node{data: data, durableData: slices.Clone(data)}
	}
	left := maps.Clone(n.durableNames)
	for _, change := range n.changes {
		if l.spares() {
			left.apply(change)
		}
	}
	for name, child := range left {
		left[name] = child.survivor(seed*31+xxhash.Sum64String(name), chance)
	}
	return &node{names: left, durableNames: maps.Clone(left)}
}

type loss struct {
	random *rand.Rand
	chance float64
}

func (l loss) spares() bool { return l.random.Float64() < l.chance }

// tear applies some of the writes to data. Sectors reach the medium in any order, each as it was
// at some moment, and the file's length gets there by itself.
func (l loss) tear(data []byte, writes []write) []byte {
	behind := map[int64]bool{}
	for _, w := range writes {
		if l.spares() {
			data = write{offset: w.end()}.onto(data)
		}
		for at := w.offset; at < w.end(); {
			sector := at / sectorBytes
			until := min((sector+1)*sectorBytes, w.end())
			if behind[sector] = behind[sector] || !l.spares(); !behind[sector] {
				data = write{at, w.data[at-w.offset : until-w.offset]}.onto(data)
			}
			at = until
		}
	}
	return data
}

// Kill returns the disk as the next process would find it if this one died now: nothing is lost,
// and what was unsynced still is.
func (d *Disk) Kill(seed uint64) *Disk {
	d.mu.Lock()
	defer d.mu.Unlock()
	after := New(seed)
	after.root = copies{}.ofNode(d.root)
	return after
}

type copies map[*node]*node

func (c copies) ofNode(n *node) *node {
	if n != nil && c[n] == nil {
		twin := &node{
			data: slices.Clone(n.data), durableData: slices.Clone(n.durableData), writes: slices.Clone(n.writes),
			names: c.ofNames(n.names), durableNames: c.ofNames(n.durableNames),
		}
		for _, change := range n.changes {
			twin.changes = append(twin.changes, c.ofNames(change))
		}
		c[n] = twin
	}
	return c[n]
}

func (c copies) ofNames(ns names) names {
	twin := maps.Clone(ns)
	for name, n := range ns {
		twin[name] = c.ofNode(n)
	}
	return twin
}
