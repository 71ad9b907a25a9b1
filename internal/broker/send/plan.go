package send

import (
	"bytes"

	"github.com/apogee/apogee/internal/broker/pop"
	"github.com/apogee/apogee/internal/broker/timer"
	"github.com/apogee/apogee/internal/broker/txn"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/store"
)

// producerSysFlags are the bits that a producer sets and consumers need: compression, its
// algorithm, and multiple tags. The rest are the broker's to set.
const producerSysFlags = 0x703

// A plan is how a request is to be stored.
type plan struct {
	uniqueID    []byte // of the first message
	retriable   bool   // the sender may send it again, and that could be recognised
	stage       store.Stage
	half        bool
	transaction txn.Ask
	priority    []byte // nil unless the message goes by it
	liteTopic   string
	bodyBytes   int
}

// asks are what one message's properties ask of the broker.
type asks struct {
	uniqueID, replyTo   []byte
	priority, liteTopic []byte
	grouped             bool
	noWait, half        bool
	delayed             bool
	delay               timer.Ask
	leftoverReceipt     bool
}

func (a *asks) read(p message.Properties) {
	for name, value := range p.All() {
		switch string(name) {
		case message.Tags, message.Keys:
		case message.UniqueID:
			a.uniqueID = value
		case message.Wait:
			a.noWait = is(value, "false")
		case message.Transactional:
			a.half = is(value, "true")
		case message.ReplyTo:
			a.replyTo = value
		case message.Priority:
			a.priority = value
		case message.LiteTopic:
			a.liteTopic = value
		case message.MessageGroup:
			a.grouped = true
		case message.Receipt:
			a.leftoverReceipt = true
		default:
			a.delayed = a.delay.Note(name, value) || a.delayed
		}
	}
}

func is(value []byte, word string) bool {
	return len(value) == len(word) && bytes.EqualFold(value, []byte(word))
}

// plan checks a request, and makes its messages fit to store.
func (s *Service) plan(r *Request, p *plan) error {
	if n := len(r.Messages); n == 0 || n > MaxBatchMessages {
		return refusal.IllegalMessage.Errorf("a batch must have 1 to %d messages", MaxBatchMessages)
	}
	sentBack, noWait := bytes.HasPrefix(r.Topic, []byte(message.RetryPrefix)), true
	for i := range r.Messages {
		var a asks
		m := &r.Messages[i]
		a.read(m.Properties)
		p.bodyBytes += len(m.Body)
		m.SysFlag &= producerSysFlags
		hadID := a.uniqueID != nil
		if !hadID {
			a.uniqueID = s.IDs.Append(nil, s.Clock.Now())
			m.Properties = m.Properties.With(message.UniqueID, string(a.uniqueID))
		}
		if noWait = noWait && a.noWait; i == 0 {
			p.uniqueID, p.retriable = a.uniqueID, hadID && (r.Origin != nil || r.FreshIDs) && !sentBack
		}
		if sentBack || a.half || a.delayed || a.leftoverReceipt || a.replyTo != nil || a.priority != nil || a.liteTopic != nil {
			if err := s.planRare(r, m, &a, sentBack, p); err != nil {
				return err
			}
		}
		if err := checkSize(m); err != nil {
			return err
		}
	}
	// A producer acts on the answer to a half message, and a consumer commits past what it sent back.
	if p.stage = s.Stage; p.half || sentBack {
		p.stage = store.Committed
	} else if noWait {
		p.stage = store.Written
	}
	return nil
}

func (s *Service) planRare(r *Request, m *message.Message, a *asks, sentBack bool, p *plan) (err error) {
	if a.leftoverReceipt { // from an earlier delivery
		m.Properties = m.Properties.Without(message.Receipt)
	}
	if a.replyTo != nil && !sentBack && !r.IsReply {
		if s.Members.NoteID(r.Sender, a.replyTo); r.User != "" {
			m.Properties = m.Properties.With(message.ReplyTo, string(a.replyTo)+replyFor+r.User)
		}
	}
	if sentBack {
		a.half = false // what it consumed had been committed already
		if dead := s.Retries.DeadLetterTopic(string(r.Topic), m, r.MaxReconsume); dead != "" && len(r.Messages) == 1 {
			r.Topic, r.Queue, a.delayed = []byte(dead), -1, false
		}
	}
	asSent := m.Properties
	if a.delayed {
		if err := s.Timers.Plan(m, &a.delay); err != nil {
			return err
		}
	}
	if (a.half || m.Due != 0) && len(r.Messages) > 1 {
		return refusal.IllegalMessage.Errorf("a batch cannot have delayed or transactional messages; send those singly")
	}
	plain := !a.half && m.Due == 0 && !sentBack
	if a.priority != nil && plain && !a.grouped {
		p.priority = a.priority
	}
	if a.liteTopic != nil && !sentBack {
		if len(r.Messages) > 1 {
			return refusal.IllegalMessage.Errorf("a batch cannot have messages of lite topics; send those singly")
		} else if err := pop.CheckLiteName(string(a.liteTopic)); err != nil {
			return err
		} else if plain { // or it is listed when it is released
			p.liteTopic = string(a.liteTopic)
		}
	}
	if p.half = a.half; a.half {
		if err := checkSize(m); err != nil {
			return err
		}
		m.Due, m.Properties = 0, asSent // any delay is planned again at the commit
		p.transaction, err = s.Transactions.Admit(r.Sender, m)
	}
	return err
}

func checkSize(m *message.Message) error {
	if len(m.Body) > message.MaxBodyBytes {
		return refusal.IllegalMessage.Errorf("the body is %d bytes and the limit is %d; compress or split it", len(m.Body), message.MaxBodyBytes)
	}
	if len(m.Properties) > message.MaxPropertiesBytes {
		return refusal.IllegalMessage.Errorf("the properties take %d bytes and the limit is %d; move data into the body", len(m.Properties), message.MaxPropertiesBytes)
	}
	return nil
}
