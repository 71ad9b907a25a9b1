package remoting

import (
	"github.com/apogee/apogee/internal/broker"
	"github.com/apogee/apogee/internal/broker/lock"
	"github.com/apogee/apogee/internal/wire"
)

func (s *session) decodeLocks(request *wire.Command) (body wire.LockRequest, queues []lock.Queue, err error) {
	err = wire.UnmarshalBody(request.Body, &body)
	for _, q := range body.Queues {
		if q.BrokerName == s.BrokerName {
			queues = append(queues, lock.Queue{Topic: q.Topic, Number: q.QueueID})
		}
	}
	return body, queues, err
}

func (s *session) lock(request *wire.Command) error {
	body, queues, err := s.decodeLocks(request)
	if err != nil {
		return err
	}
	header, hold := request.Header, s.conn.Hold(request.Size())
	s.Locks.Lock(body.Group, body.ClientID, queues, func(granted []lock.Queue, err error) {
		answer, text := wire.Locks{Queues: []wire.Queue{}}, []byte(nil)
		for _, q := range granted {
			answer.Queues = append(answer.Queues, wire.Queue(s.queueKey(q.Topic, q.Number)))
		}
		if err == nil {
			text, err = wire.MarshalBody(answer)
		}
		if err != nil {
			s.conn.Refuse(header, err).Post(hold)
		} else {
			s.conn.Reply(header, wire.Success).PostBody(text, hold)
		}
	})
	return nil
}

func (s *session) unlock(request *wire.Command) error {
	body, queues, err := s.decodeLocks(request)
	if err != nil {
		return err
	}
	return s.whenStored(request, func(waiter broker.Waiter) error { return s.Locks.Unlock(body.Group, body.ClientID, queues, waiter) })
}
