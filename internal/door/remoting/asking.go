package remoting

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"sync"

	"github.com/apogee/apogee/internal/broker/member"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/buffer"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/wire"
)

// These requests of tools are put to a consumer, on the connection of its heartbeats.

// A clientError reaches the tool with its own code.
type clientError struct {
	code wire.Code
	text string
}

func (r clientError) Error() string { return r.text }

// asking is background for a handler that waits for clients.
func asking(handle handler) handler {
	return func(s *session, request *wire.Command) error {
		request = request.Clone()
		s.meanwhile(request.Header, request.Size(), func() error {
			err := handle(s, request)
			if refused, ok := errors.AsType[clientError](err); ok {
				s.conn.RefuseAs(request.Header, refused.code, err).Send()
				return nil
			}
			return err
		})
		return nil
	}
}

// ask returns the body of a member's answer. fields are names and values in turn.
func (s *session) ask(m *member.Member, code wire.Code, body []byte, fields ...string) ([]byte, error) {
	client, classic := m.Client.(*session)
	if !classic {
		return nil, refusal.Unsupported.Errorf("client %s uses gRPC, which has no such request; see its group in the console, or with apogee group explain", m.ID)
	}
	answered, late := make(chan *wire.Command, 1), make(chan struct{})
	question, forget := client.conn.Ask(code, func(answer *wire.Command) { answered <- answer.Clone() })
	defer forget()
	defer s.Admin.Clock.AfterFunc(wire.ClientPatience, func() { close(late) }).Stop()
	for i := 0; i < len(fields); i += 2 {
		question.String(fields[i], fields[i+1])
	}
	if !question.Offer(body) {
		return nil, refusal.Unavailable.Errorf("client %s is not reading its connection; try again", m.ID)
	}
	select {
	case answer := <-answered:
		if answer.Code != wire.Success {
			return nil, clientError{answer.Code, fmt.Sprintf("client %s refused: %.1000s", m.ID, cmp.Or(string(answer.Remark), "it does not take this request"))}
		}
		return answer.Body, nil
	case <-late:
		return nil, clientError{wire.ConsumerTimeout, fmt.Sprintf("client %s did not answer within %s; it may be stalled, or may not take this request", m.ID, wire.ClientPatience)}
	case <-client.alive.Done():
		return nil, refusal.NotOnline.Errorf("client %s left before it answered", m.ID)
	case <-s.alive.Done():
	case <-s.hurry:
	}
	return nil, refusal.Unavailable.Errorf("the broker stopped serving before client %s answered; try again", m.ID)
}

// relay puts a request to the client that it names, and passes the answer on unread.
func (s *session) relay(request *wire.Command, body []byte, fields ...string) error {
	params := request.Params()
	group, id := params.String("consumerGroup"), params.String("clientId")
	members, err := s.Admin.Reachable(group, id)
	if err = cmp.Or(params.Err, err); err != nil {
		return err
	}
	answer, err := s.ask(members[0], request.Code, body, append(fields, "consumerGroup", group, "clientId", id)...)
	if err == nil {
		s.conn.Reply(request.Header, wire.Success).SendBuffer(&buffer.Buffer{B: answer})
	}
	return err
}

func (s *session) runningInfo(request *wire.Command) error {
	params := request.Params()
	return s.relay(request, nil, "jstackEnable", strconv.FormatBool(params.BoolOr("jstackEnable", false)))
}

func (s *session) consumeDirectly(request *wire.Command) error {
	const offsetDigits = 16
	id, records := string(request.Field("msgId")), s.newRecords()
	logOffset, err := strconv.ParseInt(id[max(len(id)-offsetDigits, 0):], 16, 64)
	if err != nil || len(id) < 2*offsetDigits {
		return refusal.Invalid.Errorf("msgId is %.80q; give the message's offset id", id)
	}
	if err := s.Admin.Deliverable(logOffset, func(t *topic.Topic, m *message.Stored) { records.add(t.Name, m) }); err != nil {
		return err
	}
	defer records.body.Release()
	return s.relay(request, records.body.B, "msgId", id, "brokerName", s.BrokerName, "topic", records.context.Topic)
}

// clientOffsets fails if any client does, since a part of a group would pass for the whole.
func (s *session) clientOffsets(request *wire.Command) error {
	params := request.Params()
	group, topic := params.String("group"), params.String("topic")
	members, err := s.Admin.Reachable(group, string(request.Field("clientAddr")))
	if err = cmp.Or(params.Err, err); err != nil {
		return err
	}
	answers, failures := make([]wire.ClientOffsets, len(members)), make([]error, len(members))
	var asked sync.WaitGroup
	for i, m := range members {
		asked.Go(func() {
			answer, err := s.ask(m, wire.AskClientOffsets, nil, "topic", topic, "group", group)
			if failures[i] = err; err == nil {
				failures[i] = wire.UnmarshalBody(answer, &answers[i])
			}
		})
	}
	asked.Wait()
	body := wire.ClientOffsets{ByClient: map[string]map[wire.QueueKey]int64{}}
	for i, m := range members {
		if body.ByClient[m.ID] = answers[i].Own; answers[i].Own == nil {
			body.ByClient[m.ID] = map[wire.QueueKey]int64{}
		}
	}
	return s.answer(request, body, cmp.Or(failures...))
}
