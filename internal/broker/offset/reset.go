package offset

import (
	"errors"
	"time"

	"github.com/apogee/apogee/internal/broker/member"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/store"
)

// Clients keep their place in memory, so storing a new offset does not move them. A reset also
// answers each one's next pull with "the offset has moved", which every client obeys, and ignores
// the stale commits that they send meanwhile. Until a pull heeds it, it is a row of the table
// Resets, laid out as in Offsets.
type reset struct {
	target int64
	stored bool
	// told has the clients that have been given the target. Each is told once, so that one which
	// insists on its own offset is not stopped.
	told map[member.Client]bool
	// broadcasters each have a place of their own, so they are told even after another has heeded it.
	broadcasters map[member.Client]bool
	heeded       bool
	age          int // sweeps since it was heeded
	// Until this time, even a commit within what has been pulled since may be stale.
	doubtedUntil int64
}

// Java's lite pull consumer fetches ahead of its program, and when moved goes on committing its old
// offset: until the program's next poll, and then for up to two rounds of 5 s. It repeats every commit.
const litePullDoubt = 30 * time.Second

// doubtsCommits needs the book's lock, and takes a nil reading.
func (b *Book) doubtsCommits(r *Reading) bool {
	return r != nil && r.reset != nil && b.clock.Now().UnixMilli() < r.reset.doubtedUntil
}

func (b *Book) newReset(group string, target int64) *reset {
	r := &reset{target: target, told: map[member.Client]bool{}, broadcasters: map[member.Client]bool{}}
	for _, m := range b.members.Consumers(group) {
		if m.Broadcast {
			r.broadcasters[m.Client] = true
		}
	}
	return r
}

// accepts reports whether a commit can have come from reading on after any reset.
func (r *Reading) accepts(offset int64) bool {
	if r == nil || r.reset == nil || offset == r.reset.target {
		return true
	}
	if !r.reset.heeded || offset < r.reset.target || offset > r.next {
		return false
	}
	r.reset = nil
	return true
}

// Redirect returns the offset that a client must move to before it pulls from this one, or None.
func (b *Book) Redirect(r *Reading, client member.Client, from int64) int64 {
	b.mu.Lock()
	pending := r.reset
	if pending == nil {
		defer b.mu.Unlock()
		return b.align(r, client, from)
	}
	told := pending.told[client] || from == pending.target
	if pending.told[client] = true; !told && (!pending.heeded || pending.broadcasters[client]) {
		b.mu.Unlock()
		return pending.target
	}
	erase, c := pending.stored, r.cursor
	if !pending.heeded {
		pending.heeded, pending.stored, r.next = true, false, pending.target
		if m := b.members.Find(client, c.group); m != nil && m.Style == member.Pull && m.Language == member.Java {
			pending.doubtedUntil = b.clock.Now().Add(litePullDoubt).UnixMilli()
		}
	}
	if sought := from < pending.target || from > r.next; sought && len(pending.broadcasters) == 0 {
		r.reset = nil
	}
	b.mu.Unlock()
	if erase {
		b.eraseReset(r, c)
	}
	return None
}

func (b *Book) eraseReset(r *Reading, c cursor) {
	tx, err := b.store.Begin()
	if err != nil {
		return // after a restart, the group is told once more
	}
	b.mu.Lock()
	if replaced := r.reset != nil && r.reset.stored; !replaced {
		tx.Delete(store.Resets, c.key())
	}
	b.mu.Unlock()
	tx.Commit(store.Committed, nil)
}

// Reset moves a group to an offset in each of some queues, whether or not it is online, and
// returns the offsets: one outside its queue becomes the nearest inside.
func (b *Book) Reset(group string, t *topic.Topic, targets map[int]int64, backwardsOnly bool) (map[int]int64, error) {
	moved := make(map[int]int64, len(targets))
	b.leases.Flush()
	return moved, b.store.Update(func(tx *store.Tx) error {
		if b.topics.Live(tx, t.ID) == nil { // deleted, or the template, which has no queues of its own
			return topic.Missing(t.Name)
		}
		for queue, target := range targets {
			c := cursor{group, t.Queue(queue)}
			first, end := b.store.Bounds(c.queue)
			moved[queue] = min(max(target, first), end)
			if now := b.current(tx, c); backwardsOnly && now != None && now < moved[queue] {
				moved[queue] = now
			} else if err := b.resetIn(tx, group, t, queue, moved[queue]); err != nil {
				return err
			}
		}
		return nil
	})
}

func (b *Book) resetIn(tx *store.Tx, group string, t *topic.Topic, queue int, target int64) error {
	c := cursor{group, t.Queue(queue)}
	if err := b.write(tx, c, target, true); err != nil {
		return err
	}
	tx.Put(store.Resets, c.key(), encodeOffset(target))
	b.install(group, t, queue, target)
	return nil
}

func (b *Book) install(group string, t *topic.Topic, queue int, target int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	r := b.readingOf(group, t, queue, true)
	r.reset, r.next = b.newReset(group, target), target
	r.reset.stored = true
	delete(b.notes, r.cursor)
}

// Start takes up, once the store has started, what a stop left unfinished: resets that no client
// has heeded, and the removal of deleted topics' offsets.
func (b *Book) Start() (malformed error) {
	err := b.store.Scan(store.Resets, nil, nil, func(key, value []byte) bool {
		c, ok := decodeCursor(key)
		if !ok {
			malformed = errMalformedKey
		} else if t := b.topics.ByID(c.queue.Topic); t != nil {
			b.install(c.group, t, c.queue.Number(), decodeOffset(value))
		}
		return ok
	})
	return errors.Join(err, malformed, b.loadPromotion(), b.Tidy(b.readTopics()...))
}
