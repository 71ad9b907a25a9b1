package pop

import (
	"cmp"
	"slices"

	"github.com/apogee/apogee/internal/clock"
)

// An entry is a message that a group has looked at and is not done with. A million take 48 MB.
type entry struct {
	offset    int64  // in its queue; for a lite topic, in the log
	visibleAt int64  // when its lease ends
	poppedAt  int64  // when it was last delivered, or 0. It tells one delivery's handle from another's.
	chain     uint64 // unless 0, it waits for the earlier entries that have the same
	owner     uint32 // unless 0, the client for which the lease renews itself
	attempts  uint16
	refusedBy uint16 // a bit for each interest whose filter does not want it; not stored
	taker     uint32 // the client of its last delivery, for operators; not stored
	givenBack bool   // that client has said that it failed; not stored
}

const blockEntries = 64

// A block is some of a lane's entries, in order. None of them is due before earliest.
type block struct {
	entries  []entry
	earliest int64
}

// A lane is one group's progress in one queue or lite topic. Its subscription's lock guards it.
type lane struct {
	sub   *subscription
	queue int
	lite  string
	key   []byte // that its rows start with

	frontier int64 // the first offset that has not been looked at
	blocks   []*block
	earliest int64 // as for a block
	parked   int   // entries that have never been delivered
	chains   map[uint64][]int64
	// uncounted has the entries whose last delivery has had its attempt given back. A handle does not
	// change, so nothing else tells a change from its repeat. They are too few for room in every entry.
	uncounted map[int64]bool

	subscribers map[*interest]struct{} // of a lite topic
}

// floor returns the first offset that is not done.
func (l *lane) floor() int64 {
	if len(l.blocks) == 0 {
		return l.frontier
	}
	return l.blocks[0].entries[0].offset
}

// locate returns the positions of an entry's block, and of the entry in that.
func (l *lane) locate(offset int64) (b, i int, found bool) {
	b, _ = slices.BinarySearchFunc(l.blocks, offset, func(b *block, offset int64) int {
		return cmp.Compare(b.entries[len(b.entries)-1].offset, offset)
	})
	if b < len(l.blocks) {
		i, found = slices.BinarySearchFunc(l.blocks[b].entries, offset, func(e entry, offset int64) int { return cmp.Compare(e.offset, offset) })
	}
	return b, i, found
}

// find returns an entry, which is valid until the next add or remove, or nil.
func (l *lane) find(offset int64) *entry {
	if b, i, found := l.locate(offset); found {
		return &l.blocks[b].entries[i]
	}
	return nil
}

// add takes an entry that follows all the others.
func (l *lane) add(e entry) {
	if n := len(l.blocks); n == 0 || len(l.blocks[n-1].entries) == blockEntries {
		l.blocks = append(l.blocks, &block{earliest: clock.Never})
	}
	last := l.blocks[len(l.blocks)-1]
	if len(last.entries) == cap(last.entries) { // append would overshoot a full block
		last.entries = append(make([]entry, 0, min(max(4*len(last.entries), 4), blockEntries)), last.entries...)
	}
	if last.entries = append(last.entries, e); e.poppedAt == 0 {
		l.parked++
	}
	if e.chain != 0 {
		if l.chains == nil {
			l.chains = map[uint64][]int64{}
		}
		if l.chains[e.chain] = append(l.chains[e.chain], e.offset); len(l.chains[e.chain]) > 1 {
			return // its turn comes when those before it go
		}
	}
	l.dueBy(last, e.visibleAt)
}

func (l *lane) remove(offset int64) {
	b, i, _ := l.locate(offset)
	from, e := l.blocks[b], l.blocks[b].entries[i]
	switch from.entries = slices.Delete(from.entries, i, i+1); {
	case len(from.entries) == 0 && b == 0:
		l.blocks[0], l.blocks = nil, l.blocks[1:]
	case len(from.entries) == 0:
		l.blocks = slices.Delete(l.blocks, b, b+1)
	case len(from.entries) <= cap(from.entries)/8:
		from.entries = slices.Clone(from.entries)
	}
	if delete(l.uncounted, offset); e.poppedAt == 0 {
		l.parked--
	}
	if e.chain == 0 {
		return
	}
	members := l.chains[e.chain]
	if at, _ := slices.BinarySearch(members, offset); at == 0 {
		members = members[1:]
	} else {
		members = slices.Delete(members, at, at+1)
	}
	if l.chains[e.chain] = members; len(members) == 0 {
		delete(l.chains, e.chain)
	} else {
		l.changed(l.find(members[0]))
	}
}

func (l *lane) noteUncounted(offset int64) {
	if l.uncounted == nil {
		l.uncounted = map[int64]bool{}
	}
	l.uncounted[offset] = true
}

// changed says that an entry, or the chain that it is in, may be due sooner than it was.
func (l *lane) changed(e *entry) {
	if e.chain != 0 {
		e = l.find(l.chains[e.chain][0])
	}
	b, _, _ := l.locate(e.offset)
	l.dueBy(l.blocks[b], e.visibleAt)
}

func (l *lane) dueBy(b *block, at int64) {
	b.earliest, l.earliest = min(b.earliest, at), min(l.earliest, at)
	if l.lite == "" {
		for _, in := range l.sub.interests {
			in.wakeBy(at)
		}
	}
	l.stirSubscribers(at)
}

func (l *lane) all(yield func(*entry) bool) {
	for _, b := range l.blocks {
		for i := range b.entries {
			if !yield(&b.entries[i]) {
				return
			}
		}
	}
}

// dueAt returns when an entry can next be delivered. Only the first of a chain can, and only
// while no other of it is leased. renew extends a lease that is still wanted.
func (l *lane) dueAt(e *entry, now int64, renew func(*entry)) (at int64) {
	if e.chain == 0 {
		if e.owner != 0 && e.visibleAt <= now {
			renew(e)
		}
		return e.visibleAt
	}
	members := l.chains[e.chain]
	if members[0] != e.offset {
		return clock.Never
	}
	for _, offset := range members {
		m := l.find(offset)
		if m.poppedAt == 0 { // and so are all after it
			return max(at, m.visibleAt)
		} else if m.owner != 0 && m.visibleAt <= now {
			renew(m)
		}
		at = max(at, m.visibleAt)
	}
	return at
}

// due shows visit, in order, the entries that can be delivered now, until it returns false.
// It returns when the next of the others can be.
func (l *lane) due(now int64, renew func(*entry), visit func(*entry) bool) (next int64) {
	if l.earliest > now {
		return l.earliest
	}
	earliest, more := int64(clock.Never), true
	next = clock.Never
	for _, b := range l.blocks {
		if b.earliest > now {
			next = min(next, b.earliest)
		} else {
			b.earliest = clock.Never
			for i := range b.entries {
				at := l.dueAt(&b.entries[i], now, renew)
				if b.earliest = min(b.earliest, at); at > now {
					next = min(next, at)
				} else if more {
					more = visit(&b.entries[i])
				}
			}
		}
		if !more { // what is left has not been looked at
			return next
		}
		earliest = min(earliest, b.earliest)
	}
	l.earliest = earliest
	return next
}
