package bench

import (
	"math/bits"
	"sync/atomic"
)

// A ledger sets what was acknowledged against what was read back, in 8 bytes a request and a
// bit a message. It is safe for concurrent use.
//
// A consumer may get a message before its producer gets the reply, so whichever comes first
// records the request's place, and all that follow are compared with it.
type ledger struct {
	batch int
	words int // of seen, for each group
	// held says that messages get their offsets only after the reply, so only queues are compared.
	held bool
	// wanted, if set, says which messages a consumer should get. It must get no others.
	wanted func(number int) bool

	issued atomic.Int64    // requests handed out
	cells  []atomic.Uint64 // by request: acknowledged (1) | placed (1) | queue (22) | first offset (40)
	seen   []atomic.Uint64 // by message, for one group after another

	moved, duplicated, corrupted, unsent, unwanted, early, unfound atomic.Int64
}

const (
	acknowledged = 1 << 63
	placed       = 1 << 62
	offsetBits   = 40
	offsetMask   = 1<<offsetBits - 1
	placeMask    = placed - 1
)

func newLedger(requests, batch, groups int) *ledger {
	words := (requests*batch + 63) / 64
	return &ledger{batch: batch, words: words, cells: make([]atomic.Uint64, requests), seen: make([]atomic.Uint64, words*groups)}
}

// issue hands out up to n more request numbers, from first up to end.
func (l *ledger) issue(n int) (first, end int) {
	for {
		first := l.issued.Load()
		if end := min(first+int64(n), int64(len(l.cells))); l.issued.CompareAndSwap(first, end) {
			return int(first), int(end)
		}
	}
}

// acknowledge records where the server says that a request's first message is.
func (l *ledger) acknowledge(request, queue int, offset int64) {
	l.place(request, queue, offset)
	l.cells[request].Or(acknowledged)
}

// receive records a message that a group read from the given place, and reports whether this is
// its first sight of one that was sent.
func (l *ledger) receive(group, number, queue int, offset int64, intact bool) bool {
	if number < 0 || int64(number) >= l.issued.Load()*int64(l.batch) {
		l.unsent.Add(1)
		return false
	}
	if !intact {
		l.corrupted.Add(1)
	}
	if !l.wants(number) {
		l.unwanted.Add(1)
	}
	if bit := uint64(1) << (number % 64); l.seen[group*l.words+number/64].Or(bit)&bit != 0 {
		l.duplicated.Add(1)
		return false
	}
	l.place(number/l.batch, queue, offset-int64(number%l.batch))
	return true
}

func (l *ledger) wants(number int) bool { return l.wanted == nil || l.wanted(number) }

func (l *ledger) isAcknowledged(request int) bool { return l.cells[request].Load()&acknowledged != 0 }

// forgetReceipts prepares for reading the same messages again.
func (l *ledger) forgetReceipts() { clear(l.seen) }

func (l *ledger) place(request, queue int, offset int64) {
	if l.held {
		offset = 0
	}
	place := (uint64(queue)<<offsetBits | uint64(offset)&offsetMask) & placeMask
	if cell := &l.cells[request]; !cell.CompareAndSwap(0, placed|place) && cell.Load()&placeMask != place {
		l.moved.Add(1)
	}
}

// ends returns, for each queue, the offset after its last acknowledged message.
func (l *ledger) ends(queues int) []int64 {
	ends := make([]int64, queues)
	for request := range l.issued.Load() {
		cell := l.cells[request].Load()
		switch queue := int(cell & placeMask >> offsetBits); {
		case cell&acknowledged == 0 || queue >= queues:
		case l.held:
			ends[queue]++
		default:
			ends[queue] = max(ends[queue], int64(cell&offsetMask)+int64(l.batch))
		}
	}
	return ends
}

// wrongs is the part of the check that needs no complete reading.
func (l *ledger) wrongs() Check {
	return Check{
		Moved: l.moved.Load(), Duplicated: l.duplicated.Load(), Corrupted: l.corrupted.Load(), Unsent: l.unsent.Load(),
		Unwanted: l.unwanted.Load(), Early: l.early.Load(), Unfound: l.unfound.Load(),
	}
}

// check sums up. A message whose send failed may be present or not, but only once.
func (l *ledger) check() Check {
	c := l.wrongs()
	for request := range int(l.issued.Load()) {
		if !l.isAcknowledged(request) {
			continue
		}
		c.Acknowledged += int64(l.batch)
		for number := request * l.batch; number < (request+1)*l.batch; number++ {
			for word := number / 64; word < len(l.seen); word += l.words {
				if l.seen[word].Load()>>(number%64)&1 == 0 && l.wants(number) {
					c.Lost++
				}
			}
		}
	}
	for i := range l.seen {
		c.Received += int64(bits.OnesCount64(l.seen[i].Load()))
	}
	return c
}
