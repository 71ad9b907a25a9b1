package remoting

import (
	"errors"
	"time"

	"github.com/apogee/apogee/internal/broker"
	"github.com/apogee/apogee/internal/broker/filter"
	"github.com/apogee/apogee/internal/broker/offset"
	"github.com/apogee/apogee/internal/broker/pull"
	"github.com/apogee/apogee/internal/buffer"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/wire"
)

// typicalReplyBytes holds the 32 messages of a usual pull without growing.
const typicalReplyBytes = 64 << 10

var pullCodes = [...]wire.Code{
	pull.Found: wire.Success, pull.NothingNew: wire.PullNotFound,
	pull.NoMatch: wire.PullRetryImmediately, pull.OffsetMoved: wire.PullOffsetMoved,
}

func (s *session) pull(request *wire.Command) error {
	params := request.Params()
	flags, language := params.Int("sysFlag"), string(request.Field("expressionType"))
	r := pull.Request{
		Client: s, Group: params.String("consumerGroup"), Topic: params.String("topic"),
		Queue: params.Int("queueId"), Offset: params.Int64("queueOffset"),
		MaxMessages: params.Int("maxMsgNums"), MaxBytes: params.IntOr("maxMsgBytes", 0),
		Commit: offset.None, Version: params.Int64Or("subVersion", 0),
		// The stock Go client says TAG whatever it subscribes to. Apogee's own has a later version.
		Mislabels:  request.Language == wire.Go && request.Version < wire.Version5,
		ChecksTags: request.Language == wire.Java && filter.Expression{Language: language}.ByTag(),
	}
	if flags&wire.PullCommits != 0 {
		r.Commit = params.Int64("commitOffset")
	}
	if flags&wire.PullMayWait != 0 {
		r.Hold = time.Duration(min(params.Int64("suspendTimeoutMillis"), pull.MaxHold.Milliseconds())) * time.Millisecond
	}
	if flags&wire.PullHasExpression != 0 {
		r.Expression = &filter.Expression{Language: language, Text: string(request.Field("subscription"))}
	}
	if params.Err != nil {
		return params.Err
	}
	p, err := s.Pulls.Accept(&r)
	if err != nil {
		if refusal.KindOf(err) == refusal.NoSubscription {
			s.promptHeartbeat(r.Group)
		}
		return err
	}
	// What is in memory is served from here, which saves a switch of goroutines.
	header := request.Header
	if err := s.answerPull(header, p, true); !errors.Is(err, broker.ErrCold) {
		return err
	}
	s.later(header, 0, func() error { return s.answerPull(header, p, false) })
	return nil
}

// Steered goes by the pull alone, since clients do not say which broker id they mean. They leave
// their offset out of a pull that is for a slave. Tools ask each copy for its own figures and settings.
func (s *session) Steered(request *wire.Command) bool {
	if request.Code == wire.GetRuntimeInfo || request.Code == wire.GetBrokerConfig {
		return true
	} else if s.Slave == nil || request.Code != wire.PullMessage && request.Code != wire.LitePullMessage {
		return false
	}
	params := request.Params()
	flags, group, t := params.Int("sysFlag"), params.String("consumerGroup"), s.Topics.Find(params.String("topic"))
	queue, from := params.Int("queueId"), params.Int64("queueOffset")
	return params.Err == nil && t != nil && t.CheckQueue(queue) == nil && flags&wire.PullCommits == 0 &&
		(flags&wire.PullHasExpression != 0 || s.Members.Find(s, group) != nil) && s.Pulls.SuitsSlave(group, t, queue, from)
}

func (s *session) answerPull(request wire.Header, p *pull.Pull, inServe bool) error {
	records := s.newRecords()
	result, err := p.Read(inServe, func(m *message.Stored) { records.add(p.Topic.Name, m) })
	if err != nil {
		return err
	}
	if result.Status != pull.Found {
		if held, err := s.hold(request, p, result); held || err != nil {
			return err
		}
	}
	reply := s.conn.Reply(request, pullCodes[result.Status])
	reply.Int("nextBeginOffset", result.Next)
	reply.Int("minOffset", result.First)
	reply.Int("maxOffset", result.End)
	var next int64
	if s.Slave != nil && result.Next < result.End {
		next = p.Slave(result.Next, s.Slave)
	}
	reply.Int("suggestWhichBrokerId", next)
	if inServe && !s.aside {
		reply.SendWithNext(records.body)
	} else {
		reply.SendBuffer(records.body)
	}
	return nil
}

// records builds a body of messages.
type records struct {
	context wire.RecordContext
	body    *buffer.Buffer // nil until there is one
}

func (s *session) newRecords() records {
	return records{context: wire.RecordContext{StoreHost: s.storeHost, Extra: s.extra}}
}

func (r *records) add(topic string, m *message.Stored) {
	if r.context.Topic = topic; r.body == nil {
		r.body = buffer.Get(typicalReplyBytes)
	}
	r.body.Grow(r.context.MaxSize(m))
	r.body.B = r.context.Append(r.body.B, m)
}
