package pop

import (
	"slices"
	"time"

	"github.com/apogee/apogee/internal/broker/meter"
	"github.com/apogee/apogee/internal/store"
)

const (
	// What cannot be read, or cannot be set aside for lack of space, is tried again after this long.
	troubleWait = int64(10 * time.Second / time.Millisecond)
	touchEvery  = int64(time.Minute / time.Millisecond)
)

// carryOut does what the round has picked, unless the lanes have been moved since it began.
func (r *round) carryOut() error {
	if len(r.picks)+len(r.frontiers) == 0 {
		return nil
	}
	tx, err := r.begin()
	if err != nil {
		return err
	}
	r.committed = make(chan error, 1)
	defer tx.Commit(store.Committed, store.WaiterFunc(func(err error) { r.committed <- err }))
	r.sub.mu.Lock()
	defer r.sub.mu.Unlock()
	if r.sub.generation != r.generation || tx.Dropped(r.topic.ID) {
		r.more = !tx.Dropped(r.topic.ID)
		return nil
	}
	if r.needsOrder {
		err, r.more = r.Offsets.MarkLocked(tx, r.sub.group, r.topic), true
	}
	r.apply(tx)
	if len(r.leased) > 0 && r.now-r.sub.touched > touchEvery {
		r.sub.touched = r.now
		r.Offsets.Touch(tx, r.sub.group, r.topic.ID)
	}
	if !r.interest.noted {
		r.interest.noted = true
		r.Offsets.NoteFilter(tx, r.sub.group, r.topic.ID, r.interest.filter)
	}
	bodyBytes := 0
	for i := range r.leased {
		bodyBytes += len(r.leased[i].Body)
	}
	r.Meter.Add(meter.Key{Kind: meter.Out, Topic: r.topic.ID, Group: r.sub.group}, len(r.leased), bodyBytes)
	return err
}

// begin waits for room only if a message is to be copied. With a full disk, consuming goes on.
func (r *round) begin() (*store.Tx, error) {
	if slices.ContainsFunc(r.picks, func(p pick) bool { return p.action == bury }) {
		if tx, err := r.Store.BeginWhenRoom(); err == nil {
			return tx, nil
		}
		for i := range r.picks {
			if r.picks[i].action == bury {
				r.picks[i].action = skip
			}
		}
	}
	return r.Store.Begin()
}

func (r *round) apply(tx *store.Tx) {
	// A classic client takes one time for a whole batch.
	poppedAt := r.now
	for i := range r.picks {
		poppedAt = max(poppedAt, r.picks[i].poppedAt+1)
	}
	var broken []chainKey // where an earlier message is not being delivered after all
	for i := range r.picks {
		p := &r.picks[i]
		l, key, e := p.lane, chainKey{p.lane, p.chain}, &p.entry
		if !p.fresh {
			// Its last receiver may have answered for it meanwhile.
			if e = l.find(p.offset); e == nil || e.visibleAt != p.visibleAt {
				broken, r.more = append(broken, key), true
				continue
			}
		}
		if p.action == deliver && p.chain != 0 && slices.Contains(broken, key) {
			p.action = park
		}
		switch p.action {
		case bury:
			if err := r.Retries.Bury(tx, r.sub.group, r.topic, &p.message, int(e.attempts)); err != nil {
				r.failure, e.visibleAt = err, r.now+troubleWait
				continue
			}
			fallthrough
		case drop:
			r.erase(tx, l, p.offset)
			continue
		case skip:
			e.visibleAt = r.now + troubleWait
			continue
		case refuse:
			e.refusedBy |= r.interest.bit
		case deliver:
			r.lease(p, e, poppedAt)
		case park:
		}
		if p.fresh {
			r.entries.Add(1)
			l.add(*e)
		} else if p.action != deliver {
			continue
		} else {
			l.changed(e)
		}
		l.put(tx, e)
	}
	for _, f := range r.frontiers {
		if f.lane.frontier != f.offset {
			r.advance(tx, f.lane, f.offset)
		}
	}
}

func (r *round) lease(p *pick, e *entry, poppedAt int64) {
	if e.poppedAt == 0 && !p.fresh {
		p.lane.parked--
		r.madeRoom(p.lane)
	}
	delete(p.lane.uncounted, e.offset)
	e.attempts, e.poppedAt, e.owner, e.visibleAt = e.attempts+1, poppedAt, 0, r.now+r.request.Invisible.Milliseconds()
	if e.taker, e.givenBack = ownerOf(r.request.Client), false; r.request.AutoRenew {
		e.owner, e.visibleAt = ownerOf(r.request.Client), r.now+clientLife
	}
	if r.leased == nil {
		r.leased = make([]Leased, 0, r.count)
	}
	r.leased = append(r.leased, Leased{p.message, Handle{r.topic.ID, p.lane.queue, p.lane.lite, e.offset, poppedAt}, int(e.attempts)})
}

// madeRoom wakes receivers if a lane had looked as far ahead as it may.
func (s *Service) madeRoom(l *lane) {
	if l.parked == MaxLookAhead-1 {
		for _, in := range l.sub.interests {
			in.wakeBy(0)
		}
	}
}
