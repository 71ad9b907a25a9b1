package pull

import (
	"slices"

	"github.com/apogee/apogee/internal/broker/member"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/store"
)

// A group has one progress in each queue, so a message that the queue's reader filters out would
// be lost to a member that wants it: a rival. Instead it is posted again, for this group alone, on
// a queue that the rival reads. Where that cannot be done, or would break order, the reader waits
// until the members agree or the queue moves.

// maxHops stops a message from going round between members that read the same queues.
const maxHops = 16

type rival struct {
	*member.Member
	queues []int
}

type repost struct {
	message message.Message
	queue   int
}

func (p *Pull) rivals() (rivals []rival) {
	if p.sharer == nil {
		return nil
	}
	members := p.service.Members.Rivals(p.sharer, p.Topic.Name)
	mayCopy := len(members) > 0 && !p.service.Offsets.Ordered(p.group, p.Topic.ID) && !p.superseded()
	for _, m := range members {
		r := rival{Member: m}
		if mayCopy {
			r.queues = p.service.Offsets.QueuesReadBy(m, p.Topic)
		}
		rivals = append(rivals, r)
	}
	if !p.broadcast && p.service.Members.Returning(p.group) {
		rivals = append(rivals, rival{Member: &member.Member{}}) // one who may want anything, and reads no queue
	}
	return rivals
}

// superseded reports whether another member has pulled the queue since. A client leaves its last
// pull held on a queue that it gives up, and that must not copy what the new reader sees to.
func (p *Pull) superseded() bool {
	return !slices.Contains(p.service.Offsets.QueuesReadBy(p.sharer, p.Topic), p.queue.Number())
}

// passOn sees to a message that the puller does not want. It reports whether a rival does, and if
// so whether the message has been copied for it.
func (s *scan) passOn(m *message.Stored) (wanted, copied bool) {
	for _, r := range s.rivals {
		if !r.Subscriptions[s.Topic.Name].Filter.Matches(m.Properties) {
			continue
		}
		if wanted = true; len(r.queues) > 0 && m.Hops < maxHops {
			again := repost{m.Message, r.queues[s.queue.Number()%len(r.queues)]}
			again.message.Audience, again.message.Hops = []byte(s.group), m.Hops+1
			again.message.MoveTo(make([]byte, 0, again.message.Size()))
			s.reposts = append(s.reposts, again)
			return true, true
		}
	}
	return wanted, false
}

// post waits for the disk, since the answer to the pull lets the client commit past the originals.
func (s *scan) post() error {
	if len(s.reposts) == 0 {
		return nil
	}
	return s.service.Store.UpdateWhenRoom(func(tx *store.Tx) error {
		for i := 0; i < len(s.reposts) && !tx.Dropped(s.Topic.ID); i++ {
			tx.Append(s.Topic.Queue(s.reposts[i].queue), &s.reposts[i].message)
		}
		return nil
	})
}
