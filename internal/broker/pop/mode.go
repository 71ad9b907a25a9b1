package pop

import (
	"slices"

	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/placement"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/store"
)

// The classic Java client asks its broker whether to pull or to pop. An operator decides:
//
//	PopModes  group | 0 | topic name → nothing

func modeKey(group, topic string) []byte { return append(append([]byte(group), 0), topic...) }

// SetMode says whether a group's classic clients pop a topic, and returns once that is on disk.
func (s *Service) SetMode(group, topic string, pop bool) error {
	if err := message.CheckGroupName(group); err != nil {
		return err
	} else if _, err := s.Topics.Get(topic); err != nil && pop {
		return err
	}
	return s.Store.Update(func(tx *store.Tx) error {
		if !pop {
			tx.Delete(store.PopModes, modeKey(group, topic))
			return nil
		}
		err := s.Groups.EnsureIn(tx, group)
		if err == nil {
			tx.Set(store.PopModes, modeKey(group, topic), nil)
		}
		return err
	})
}

// An Assignee is a classic client that leaves the sharing out of queues to the broker.
type Assignee struct {
	Broker               string // this one's name
	Group, Topic, Client string
	Broadcast            bool
	Strategy             string
}

// A Queue is one of a broker's, or AnyQueue.
type Queue struct {
	Broker string
	Number int
}

// Assign returns the queues, on all brokers, that a client is to read, and whether it is to pop them.
func (s *Service) Assign(a Assignee) (queues []Queue, pops bool, err error) {
	row, err := s.Store.Get(store.PopModes, modeKey(a.Group, a.Topic))
	if err != nil {
		return nil, false, err
	}
	shares, err := s.Growth.Shares(a.Broker, a.Topic)
	pops = row != nil && !a.Broadcast
	for _, share := range shares {
		for number := 0; number < share.Readable && !pops; number++ {
			queues = append(queues, Queue{share.Broker, number})
		}
		if pops && share.Readable > 0 {
			queues = append(queues, Queue{share.Broker, AnyQueue})
		}
	}
	if err != nil || pops || a.Broadcast {
		return queues, pops, err
	}
	members := s.Members.ConsumerIDs(a.Group)
	at, n := slices.Index(members, a.Client), len(members)
	switch {
	case at < 0: // given an error, it keeps its queues
		return nil, false, refusal.NotOnline.Errorf("client %.200q has sent no heartbeat for group %.200q yet", a.Client, a.Group)
	case a.Strategy == "AVG":
		return placement.Share(queues, at, n), false, nil
	case a.Strategy == "AVG_BY_CIRCLE":
		var own []Queue
		for i := at; i < len(queues); i += n {
			own = append(own, queues[i])
		}
		return own, false, nil
	}
	return nil, false, refusal.Unsupported.Errorf("the broker cannot share out queues by %.40q; use AVG or AVG_BY_CIRCLE, or let the client do it", a.Strategy)
}

// ForgetModes has a deleted group pull again.
func (s *Service) ForgetModes(group string) error {
	return s.Store.Purge(store.PopModes, modeKey(group, ""))
}
