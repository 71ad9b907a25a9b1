package pop

import (
	"math"
	"math/rand/v2"
	"slices"
	"strconv"

	"github.com/cespare/xxhash/v2"

	"github.com/apogee/apogee/internal/broker/filter"
	"github.com/apogee/apogee/internal/broker/group"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/clock"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/store"
)

const (
	// One round examines at most this much, so that a filter which matches little cannot hold a core.
	maxExamined      = 4096
	maxExaminedBytes = 8 << 20
	// blockedPoll is how often a receive that waits for something other than a message looks again.
	blockedPoll = 250
	// wholeLane is the chain of a lane that is one sequence.
	wholeLane = 1
)

// A round is one look through a subscription's lanes. It reads messages with no lock but its turn,
// noting what to do with each, and then does all of it in one transaction: see lease.go.
type round struct {
	*Service
	request  *Request
	topic    *topic.Topic
	settings *group.Config
	sub      *subscription
	interest *interest
	now      int64

	generation int
	rivals     []*filter.Filter
	asking     uint16 // the bits of this interest and its rivals
	absentee   bool   // a rival has no interest, and so no bit
	picks      []pick
	chains     map[chainKey]chainState
	first      chainKey // of the first message to deliver
	frontiers  []frontier
	count      int // to deliver
	bytes      int
	examined   int
	readBytes  int
	needsOrder bool // the group has yet to be noted as reading in order
	failure    error

	leased    []Leased
	committed chan error
	more      bool  // another round may find more at once
	next      int64 // when it may otherwise
}

type action uint8

const (
	deliver action = iota
	park           // it must wait for its chain
	refuse         // another member's filter wants it
	drop           // nobody wants it, or it is gone
	bury           // it has had all its attempts
	skip           // it cannot be read now
)

// A pick is a message and what to do with it.
type pick struct {
	entry
	lane    *lane
	fresh   bool // it is no entry yet
	action  action
	message message.Stored // to deliver or bury
}

type frontier struct {
	lane   *lane
	offset int64
}

type chainKey struct {
	lane  *lane
	chain uint64
}

// A chainState is how far a round has got in a chain.
type chainState struct {
	last int64 // the offset picked
	open bool  // the next may go with it
}

func (s *Service) newRound(r *Request, t *topic.Topic, sub *subscription, in *interest) *round {
	return &round{Service: s, request: r, topic: t, settings: s.Groups.Settings(sub.group), sub: sub, interest: in, next: clock.Never}
}

func (r *round) run() error {
	r.sub.reading.Lock()
	defer r.sub.reading.Unlock()
	lanes, err := r.lanes()
	if err != nil {
		return err
	}
	for _, l := range lanes {
		if r.full() {
			r.more = true
			break
		}
		r.visit(l)
	}
	if err := r.carryOut(); err != nil || len(r.leased) > 0 {
		return err
	} else if r.needsOrder { // the next round must see that it is noted
		return <-r.committed
	}
	return r.failure
}

// lanes returns those to look at, in order.
func (r *round) lanes() (lanes []*lane, err error) {
	sub := r.sub
	if lanes, err = r.snapshot(); err == nil && !sub.lite && len(lanes) < r.topic.ReadQueues {
		if err = r.openLanes(sub, r.topic, r.request.FromFirst); err == nil {
			lanes, err = r.snapshot()
		}
	}
	switch sub.turn++; {
	case err != nil || sub.lite:
		return lanes, err
	case r.request.Queue != AnyQueue:
		lanes = slices.DeleteFunc(lanes, func(l *lane) bool { return l.queue != r.request.Queue })
	case r.byPriority():
		slices.Reverse(lanes)
	case len(lanes) > 1:
		at := sub.turn % len(lanes)
		lanes = slices.Concat(lanes[at:], lanes[:at])
	}
	if r.interest.filter != nil {
		r.findRivals()
	}
	return lanes, nil
}

func (r *round) snapshot() (lanes []*lane, err error) {
	sub := r.sub
	sub.mu.Lock()
	defer sub.mu.Unlock()
	if r.now, r.generation = r.Service.now(), sub.generation; sub.forgotten {
		return nil, refusal.Unavailable.Errorf("group %s or topic %s has just been deleted; try again", sub.group, r.topic.Name)
	}
	for l := range r.interest.stirred {
		lanes = append(lanes, l)
	}
	for _, l := range sub.queues[:min(len(sub.queues), r.topic.ReadQueues)] {
		if l != nil {
			lanes = append(lanes, l)
		}
	}
	r.rivals, r.asking = r.rivals[:0], r.interest.bit
	for _, other := range sub.interests {
		if sub.lite {
			break
		} else if other != r.interest && other.live(r.now) {
			r.rivals, r.asking = append(r.rivals, other.filter), r.asking|other.bit
		}
	}
	return lanes, nil
}

// byPriority reports whether this round takes the highest queue first.
func (r *round) byPriority() bool {
	if !r.topic.HasPriorities() || r.settings.Orderly {
		return false
	}
	share, err := strconv.Atoi(r.settings.Attributes[group.PriorityFactor])
	return err != nil || rand.IntN(100) < share
}

// findRivals adds the filters of members that have not asked lately. A message that one of them
// wants must not be passed over for this one.
func (r *round) findRivals() {
	add := func(f *filter.Filter) {
		if !slices.ContainsFunc(r.rivals, f.Same) {
			r.rivals, r.absentee = append(r.rivals, f), true
		}
	}
	if r.Members.Returning(r.sub.group) {
		add(nil)
	}
	if !r.Members.InConflict(r.sub.group) {
		return
	}
	for _, m := range r.Members.Consumers(r.sub.group) {
		if theirs, ok := m.Subscriptions[r.topic.Name]; ok && !m.Broadcast && theirs.Err == nil && !theirs.Filter.Same(r.interest.filter) {
			add(theirs.Filter)
		}
	}
}

// leftForRival reports whether this interest has refused an entry that another may still want.
func (r *round) leftForRival(e *entry) bool {
	return e.refusedBy&r.interest.bit != 0 && (r.absentee || r.asking&^e.refusedBy != 0)
}

func (r *round) full() bool {
	return r.count >= r.request.MaxMessages || r.bytes >= MaxBytes || r.examined >= maxExamined || r.readBytes >= maxExaminedBytes || r.needsOrder
}

// sequential reports whether the receiver goes through a batch in order, one message at a time.
func (r *round) sequential() bool { return r.settings.Orderly || r.sub.lite }

// excludes reports whether a message must be left for another batch. A push consumer that goes
// through a batch in order would hold up one chain for another.
func (r *round) excludes(key chainKey) bool {
	return r.count > 0 && r.sequential() && r.request.AutoRenew && key != r.first
}

func (r *round) visit(l *lane) {
	due, from, room := r.dueIn(l)
	for _, e := range due {
		if r.full() || r.excludes(chainKey{l, e.chain}) {
			r.more = true
			return
		}
		r.reconsider(l, e)
	}
	switch {
	case r.full() || room == 0:
	case r.entries.Load() >= MaxLeases:
		r.failure = refusal.Crowded.Errorf("this broker has its limit of %d messages that are received and not acknowledged; acknowledge some", MaxLeases)
		r.stirAgain(l)
	case l.lite != "":
		r.readLite(l, from)
	default:
		r.readQueue(l, from, room)
	}
}

// dueIn returns a lane's entries that can be delivered, each followed by those of its chain that
// could go with it; where to look for more; and how many more may be parked.
func (r *round) dueIn(l *lane) (due []entry, from int64, room int) {
	r.sub.mu.Lock()
	defer r.sub.mu.Unlock()
	wanted := r.request.MaxMessages - r.count
	r.next = min(r.next, l.due(r.now, r.renewer(r.sub.group, r.now), func(e *entry) bool {
		if r.leftForRival(e) {
			r.next = min(r.next, r.now+filterLife/10) // its rival may leave
			return true
		}
		if due = append(due, *e); e.chain != 0 && r.sequential() && e.attempts == 0 {
			members := l.chains[e.chain][1:]
			for _, offset := range members[:min(len(members), wanted-len(due))] {
				due = append(due, *l.find(offset))
			}
		}
		return len(due) < wanted
	}))
	if len(due) >= wanted {
		r.more = true
	}
	if l.lite == "" {
		return due, l.frontier, r.lookAhead(l)
	} else if len(l.blocks) > 0 { // a lite topic is one chain, so there is no use in looking ahead
		return due, l.frontier, 0
	}
	delete(r.interest.stirred, l) // before it is read, so that no arrival is missed
	return due, l.frontier, 1
}

// lookAhead returns how many more of a lane's messages may be parked. Looking ahead gets only half
// of MaxLeases, or a few dozen lanes with a backlog would leave none for any group.
func (s *Service) lookAhead(l *lane) int {
	if s.entries.Load() >= MaxLeases/2 {
		return max(1-l.parked, 0)
	}
	return max(MaxLookAhead-l.parked, 0)
}

// reconsider picks a message that is an entry already.
func (r *round) reconsider(l *lane, e entry) {
	key := chainKey{l, e.chain}
	if state, begun := r.chains[key]; begun && !state.open {
		return
	}
	p := pick{entry: e, lane: l, action: drop}
	r.examined++
	err := r.read(l, e.offset, func(m *message.Stored) {
		if p.action = r.judge(m); p.action == deliver && int(e.attempts) >= min(r.settings.MaxAttempts(), math.MaxUint16) {
			p.action = bury
		}
		r.keep(&p, m)
	})
	if err != nil {
		p.action, r.failure = skip, err
	}
	r.more = r.more || p.action != deliver
	r.note(p)
}

// read shows visit one message of a lane, unless retention has taken it.
func (s *Service) read(l *lane, offset int64, visit func(*message.Stored)) error {
	if l.lite != "" {
		if err := s.Store.ReadAt(offset, visit); refusal.KindOf(err) != refusal.NotFound {
			return err
		}
		return nil
	}
	q := message.QueueID{Topic: l.sub.topic, Index: uint32(l.queue)}
	if first, _ := s.Store.Bounds(q); offset < first {
		return nil
	}
	_, err := s.Store.Read(store.Range{Queue: q, From: offset, Until: offset + 1, One: true}, func(m *message.Stored) bool {
		visit(m)
		return false
	})
	return err
}

// judge goes by filters alone.
func (r *round) judge(m *message.Stored) action {
	switch {
	case len(m.Audience) > 0 && string(m.Audience) != r.sub.group:
		return drop
	case r.interest.filter.Matches(m.Properties):
		return deliver
	case slices.ContainsFunc(r.rivals, func(f *filter.Filter) bool { return f.Matches(m.Properties) }):
		return refuse
	}
	return drop
}

func (r *round) keep(p *pick, m *message.Stored) {
	if r.readBytes += m.Size(); p.action == deliver || p.action == bury {
		p.message = *m
		p.message.MoveTo(make([]byte, 0, m.Size()))
	}
}

func (r *round) note(p pick) {
	key := chainKey{p.lane, p.chain}
	if p.action == deliver {
		if r.count == 0 {
			r.first = key
		}
		r.count, r.bytes = r.count+1, r.bytes+p.message.Size()
	}
	if p.chain != 0 {
		if r.chains == nil {
			r.chains = map[chainKey]chainState{}
		}
		// A message that has failed goes alone, or those behind it would use up their attempts too.
		r.chains[key] = chainState{p.offset, p.action == deliver && p.attempts == 0 && r.sequential()}
	}
	if r.picks == nil {
		r.picks = make([]pick, 0, min(r.request.MaxMessages, 32))
	}
	r.picks = append(r.picks, p)
}

// chainOf returns the chain of a message in a queue. A FIFO group keeps each message group in
// order, and the queue's other messages as one more. On a topic with no type, which can have
// message groups only here, every group keeps those in order.
func (r *round) chainOf(m *message.Stored) uint64 {
	if !r.settings.Orderly && r.topic.Type() != topic.AnyType {
		return 0
	} else if name := m.Properties.Get(message.MessageGroup); name != nil {
		return max(xxhash.Sum64(name), wholeLane+1)
	} else if r.settings.Orderly {
		return wholeLane
	}
	return 0
}

// waits reports whether a message that is no entry yet has others of its chain before it.
func (r *round) waits(key chainKey) bool {
	r.sub.mu.Lock()
	defer r.sub.mu.Unlock()
	members := key.lane.chains[key.chain]
	state, begun := r.chains[key]
	if !begun {
		return len(members) > 0
	}
	return !state.open || len(members) > 0 && members[len(members)-1] > state.last
}

// readQueue picks messages that the group has not looked at yet.
func (r *round) readQueue(l *lane, from int64, room int) {
	q := r.topic.Queue(l.queue)
	first, end := r.Store.Bounds(q)
	if from == end {
		return
	}
	from = min(max(from, first), end)
	barrier, err := r.Growth.Barrier(r.sub.group, r.topic, l.queue)
	if err != nil {
		r.failure = err
		return
	}
	selection := store.Range{Queue: q, From: from, Until: min(end, from+maxExamined)}
	if len(r.rivals) == 0 {
		selection.Tags = r.interest.filter.TagHashes()
	}
	leftOut, blocked := false, false
	next, err := r.Store.Read(selection, func(m *message.Stored) bool {
		p := pick{entry: entry{offset: m.QueueOffset}, lane: l, fresh: true, action: r.judge(m)}
		if r.examined++; m.LogOffset >= barrier {
			leftOut, blocked = true, true
			return false
		} else if p.action == drop {
			r.readBytes += m.Size()
			return !r.full()
		}
		p.chain = r.chainOf(m)
		key := chainKey{l, p.chain}
		if p.chain != 0 && !r.Offsets.Ordered(r.sub.group, r.topic.ID) {
			r.needsOrder = true // so that added queues wait for their parents
		} else if p.chain != 0 && r.waits(key) {
			p.action = park
		}
		if leftOut = r.needsOrder || r.excludes(key); leftOut {
			return false
		}
		r.keep(&p, m)
		if r.note(p); p.action != deliver {
			room--
		}
		return room > 0 && !r.full()
	})
	if leftOut {
		next--
	}
	if err != nil {
		r.failure = err
	} else if blocked {
		r.next = min(r.next, r.now+blockedPoll)
	} else if next < end && room > 0 {
		r.more = true
	}
	r.frontiers = append(r.frontiers, frontier{l, next})
}
