package retention

import (
	"errors"
	"math"
	"time"

	"github.com/apogee/apogee/internal/broker/meter"
	"github.com/apogee/apogee/internal/broker/offset"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/store"
)

// uncommittedHold is how long a group that has just come to a topic holds all of it. Unless space is
// short, that time begins again at a start, since nothing could be committed while the broker was down.
const uncommittedHold = 5 * time.Minute

// A pass is one round of retention.
type pass struct {
	*Service
	now         int64
	urgent      bool          // space is short
	early       store.Horizon // up to which consumed messages go before their time
	dropsAbsent bool          // groups that have been away for a retention period hold nothing

	readers  func(message.TopicID) ([]offset.Reader, error)
	horizons map[time.Duration]store.Horizon
	usage    store.Usage
}

func (s *Service) newPass(now int64) *pass { return &pass{Service: s, now: now} }

// A rule returns the offset from which on each of a topic's queues must be kept, or nil.
type rule func(t *topic.Topic, queues int) ([]int64, error)

func (p *pass) trimAll(keepFrom rule) (failures error) {
	// The index has a new topic's first message a moment before the registry has the topic, which
	// would look deleted. Readers waits out that moment, so it comes second.
	topics := p.Store.Topics()
	p.readers, p.horizons = p.Offsets.Readers(), map[time.Duration]store.Horizon{}
	for id, queues := range topics {
		t := p.Topics.ByID(id)
		if p.loop.Stopped() {
			return nil
		} else if t == nil {
			failures = errors.Join(failures, p.Store.ForgetQueues(id))
			continue
		}
		offsets, err := keepFrom(t, queues)
		if err == nil && p.anyTrim(t, offsets) {
			err = p.trim(t, offsets)
		}
		if failures == nil {
			failures = err
		}
	}
	return errors.Join(failures, p.Store.Sync())
}

func (p *pass) anyTrim(t *topic.Topic, offsets []int64) bool {
	for queue, offset := range offsets {
		if first, _ := p.Store.Bounds(t.Queue(queue)); offset > first {
			return true
		}
	}
	return false
}

func (p *pass) trim(t *topic.Topic, offsets []int64) error {
	tx, err := p.Store.Begin()
	if err != nil {
		return err
	}
	defer tx.Commit(store.Committed, nil)
	for queue, offset := range offsets {
		// A group may have been moved back since its offsets were read.
		offset = min(offset, p.Offsets.Rewound(t.Queue(queue)))
		if first, _ := p.Store.Bounds(t.Queue(queue)); offset > first {
			tx.Trim(t.Queue(queue), offset)
		}
	}
	return nil
}

func (p *pass) offsetsAt(t *topic.Topic, queues int, h store.Horizon) (offsets []int64, err error) {
	offsets = make([]int64, queues)
	for i := 0; i < queues && err == nil; i++ {
		offsets[i], err = p.Store.OffsetAt(t.Queue(i), h)
	}
	return offsets, err
}

// expired lets go of what is past the topic's retention and not held.
func (p *pass) expired(t *topic.Topic, queues int) (offsets []int64, err error) {
	age, bytes := t.Retention(p.Time)
	horizon, known := p.horizons[age]
	if !known {
		if horizon, err = p.Store.HorizonAt(p.now - age.Milliseconds()); err != nil {
			return nil, err
		}
		p.horizons[age] = horizon
	}
	if offsets, err = p.offsetsAt(t, queues, horizon); err == nil && bytes < math.MaxInt64 {
		var bySize []int64
		bySize, err = p.Store.OffsetsWithin(t.ID, queues, bytes)
		for i := range bySize {
			offsets[i] = max(offsets[i], bySize[i])
		}
	}
	if err != nil || !p.anyTrim(t, offsets) {
		return nil, err
	}
	absence := holdLapse
	if p.dropsAbsent {
		absence = min(absence, max(age, startGrace))
	}
	holders, absent, err := p.holders(t, absence)
	if err != nil {
		return nil, err
	}
	limitTo(offsets, holders)
	p.reportUnread(t, offsets, absent)
	return offsets, nil
}

// consumed lets go, before its time, of what every holder has read. A topic that has none keeps all.
func (p *pass) consumed(t *topic.Topic, queues int) ([]int64, error) {
	offsets, err := p.offsetsAt(t, queues, p.early)
	if err != nil || !p.anyTrim(t, offsets) {
		return nil, err
	}
	holders, absent, err := p.holders(t, holdLapse)
	if err != nil || len(holders) == 0 {
		return nil, err
	}
	limitTo(offsets, holders)
	limitTo(offsets, absent) // a lapsed hold costs a group only what is past its retention
	return offsets, nil
}

// holders divides a topic's readers into those that hold messages and those away for too long.
func (p *pass) holders(t *topic.Topic, absence time.Duration) (holders, absent []offset.Reader, err error) {
	readers, err := p.readers(t.ID)
	renewed := !p.urgent && p.now-p.started <= uncommittedHold.Milliseconds()
	for _, r := range readers {
		switch away := time.Duration(p.now-r.LastRead) * time.Millisecond; {
		case len(r.Offsets) == 0 && away > uncommittedHold && (!renewed || away > absence):
		case away > absence && p.now-p.started >= startGrace.Milliseconds():
			absent = append(absent, r)
		default:
			holders = append(holders, r)
		}
	}
	return holders, absent, err
}

// limitTo lowers offsets to the holders'. A queue in which one has committed nothing is held whole.
func limitTo(offsets []int64, holders []offset.Reader) {
	for _, r := range holders {
		for queue := range offsets {
			offsets[queue] = min(offsets[queue], r.Offsets[queue])
		}
	}
}

// reportUnread says exactly which messages a group will now never get.
func (p *pass) reportUnread(t *topic.Topic, offsets []int64, absent []offset.Reader) {
	for _, r := range absent {
		for queue, until := range offsets {
			first, _ := p.Store.Bounds(t.Queue(queue))
			if from := max(first, r.Offsets[queue]); from < until {
				p.Meter.Add(meter.Key{Kind: meter.Missed, Topic: t.ID, Group: r.Group}, int(until-from), 0)
				p.Log.Warn("dropping expired messages that an absent group has not read",
					"group", r.Group, "lastRead", time.UnixMilli(r.LastRead).UTC(), "topic", t.Name, "queue", queue,
					"messages", until-from, "firstOffset", from, "lastOffset", until-1, "diskFull", p.dropsAbsent)
			}
		}
	}
}

func (p *pass) reclaim() (err error) {
	p.usage, err = p.Store.Reclaim(p, p.urgent)
	return err
}

// HeldSince implements store.Liveness. A held message that has been delivered is kept only so that
// the offset id which its sender got can be looked up.
func (p *pass) HeldSince(id message.TopicID) (time int64, ok bool) {
	t := p.Topics.ByID(id)
	if t == nil || p.urgent {
		return math.MaxInt64, t != nil
	}
	age, _ := t.Retention(p.Time)
	return p.now - age.Milliseconds(), true
}

// Pending implements store.Liveness.
func (p *pass) Pending(held *message.Stored) (bool, error) { return p.Queries.Pending(held) }
