package pull

import (
	"github.com/apogee/apogee/internal/broker/growth"
	"github.com/apogee/apogee/internal/broker/meter"
	"github.com/apogee/apogee/internal/broker/offset"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/store"
)

// One read examines at most this much, so that a filter which matches little cannot hold a core.
const (
	maxExamined      = 16 << 10
	maxExaminedBytes = 4 << 20
)

// A scan is one Read under way.
type scan struct {
	*Pull
	barrier int64
	rivals  []rival
	reposts []repost

	count, bytes, bodyBytes, examinedBytes int
	leftOut                                bool // the last message visited is still to be read
}

// Read shows deliver the messages that the pull gets. With noWait, it may fail with store.ErrCold
// before showing any, and can then be called again without.
func (p *Pull) Read(noWait bool, deliver func(*message.Stored)) (r Result, err error) {
	service := p.service
	if service.Topics.ByID(p.Topic.ID) == nil && p.Topic.ID != 0 {
		return r, topic.Missing(p.Topic.Name)
	}
	r.First, r.End = service.Store.Bounds(p.queue)
	if r.Next = service.Offsets.Redirect(p.reading, p.client, p.next); r.Next != offset.None {
		r.Status = OffsetMoved
		return r, nil
	}
	if p.next > r.End && !service.Store.Leads() { // the master has, or had, more
		r.Status, r.Next = NothingNew, p.next
		return r, nil
	}
	if r.Next = min(max(p.next, r.First), r.End); r.Next != p.next {
		r.Status = OffsetMoved
		return r, nil
	}

	if p.outdated() { // the client will ask again, for what it wants now
		if r.Status, p.hold = NothingNew, 0; r.Next > p.asked {
			r.Status = NoMatch
		}
		return r, nil
	}

	s := scan{Pull: p, barrier: growth.NoBarrier, rivals: p.rivals()}
	if noWait && len(s.rivals) > 0 {
		return r, store.ErrCold
	}
	if r.Next < r.End && !p.broadcast {
		if s.barrier, err = service.Growth.Barrier(p.group, p.Topic, p.queue.Number()); err != nil {
			return r, err
		}
	}
	selection := store.Range{Queue: p.queue, From: r.Next, Until: min(r.End, r.Next+maxExamined), NoWait: noWait}
	if p.filter == nil {
		selection.Until = min(r.End, r.Next+int64(p.maxMessages))
	} else if len(s.rivals) == 0 && !p.lenient {
		selection.Tags = p.filter.TagHashes()
	}
	p.blocked = false
	r.Next, err = service.Store.Read(selection, func(m *message.Stored) bool { return s.visit(m, deliver) })
	if s.leftOut {
		r.Next--
	}
	if err := s.post(); err != nil {
		return r, err
	}
	p.next = r.Next
	service.Offsets.Served(p.reading, p.asked, r.Next)
	switch {
	case s.count > 0: // any error will come again on the next pull
		service.Meter.Add(meter.Key{Kind: meter.Out, Topic: p.Topic.ID, Group: p.group}, s.count, s.bodyBytes)
		return r, nil
	case r.Next > p.asked:
		r.Status = NoMatch
	default:
		r.Status = NothingNew
	}
	return r, err
}

// outdated reports whether the puller has changed its subscription while the pull was held.
func (p *Pull) outdated() bool {
	if p.sharer == nil || p.deadline.IsZero() {
		return false
	}
	m := p.service.Members.Find(p.client, p.group)
	return m != nil && !p.filter.Same(m.Subscriptions[p.Topic.Name].Filter)
}

func (s *scan) visit(m *message.Stored, deliver func(*message.Stored)) (more bool) {
	s.examinedBytes += m.Size()
	switch {
	case m.LogOffset >= s.barrier:
		s.leftOut, s.blocked = true, true
		return false
	case len(m.Audience) > 0 && string(m.Audience) != s.group:
		return s.examinedBytes < maxExaminedBytes
	case !s.filter.Matches(m.Properties):
		if wanted, copied := s.passOn(m); wanted && !copied {
			s.leftOut, s.blocked = true, true
			return false
		} else if wanted || !s.lenient {
			return s.examinedBytes < maxExaminedBytes
		}
	}
	if s.bytes += m.Size(); s.bytes > s.maxBytes && s.count > 0 {
		s.leftOut = true
		return false
	}
	deliver(m)
	s.count, s.bodyBytes = s.count+1, s.bodyBytes+len(m.Body)
	return s.count < s.maxMessages
}
