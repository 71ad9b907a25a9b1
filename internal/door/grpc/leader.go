package grpc

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/apogee/apogee/internal/broker"
	"github.com/apogee/apogee/internal/broker/group"
	"github.com/apogee/apogee/internal/broker/member"
	"github.com/apogee/apogee/internal/broker/pop"
	"github.com/apogee/apogee/internal/broker/send"
	"github.com/apogee/apogee/internal/broker/timer"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/broker/txn"
	"github.com/apogee/apogee/internal/clock"
	"github.com/apogee/apogee/internal/door/grpc/pb"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/placement"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/wire"
)

// A Leader is one broker group as a tenure that leads it serves gRPC. Set every exported field.
type Leader struct {
	broker.Features
	StoreHost string
	Ended     <-chan struct{} // closed with the tenure
	Clock     clock.Clock
	Levels    timer.Levels

	mu         sync.Mutex
	attendants map[string]*attendant
	fresh      sync.Map // the names of topics that edges have had created within freshTime
}

// freshTime outlasts an edge's wait for every group to create a topic.
const freshTime = 10 * time.Second

// stored is a broker.Waiter that can be waited for.
type stored chan error

func (s stored) Done(err error) { s <- err }

func (l *Leader) topic(_ context.Context, _ caller, q *pb.TopicQuestion) (*pb.TopicAnswer, error) {
	t := l.Topics.Find(q.GetTopic())
	creatable := l.Topics.AutoCreates() || topic.IsGroupsOwn(q.GetTopic())
	if t == nil && creatable && q.GetCreate() {
		l.fresh.Store(q.GetTopic(), nil)
		l.Clock.AfterFunc(freshTime, func() { l.fresh.Delete(q.GetTopic()) })
		var err error
		if t, err = l.Topics.CreateFrom(q.GetTopic(), message.TemplateTopic, message.DefaultQueues); err != nil {
			return nil, err
		}
	}
	if t != nil && len(q.GetKeyedOn()) > 0 && !slices.Equal(t.KeyedOn, q.GetKeyedOn()) {
		if err := l.Topics.NoteKeyedOn(t.Name, q.GetKeyedOn()); err != nil {
			return nil, err
		}
		t = l.Topics.Find(t.Name)
	}
	settings := l.Groups.Settings(q.GetGroup())
	a := &pb.TopicAnswer{Exists: t != nil, Creatable: creatable, Perm: int32(message.PermRead | message.PermWrite), WriteQueues: message.DefaultQueues}
	_, a.Fresh = l.fresh.Load(q.GetTopic())
	if a.Ordered = settings.Orderly || settings.Attributes[group.LiteTopic] != ""; t != nil {
		a.Perm, a.Type, a.WriteQueues, a.KeyedOn = int32(t.Perm), string(t.Type()), int32(t.WriteQueues), t.KeyedOn
		if a.Ordered = a.GetOrdered() || settings.Name == "" && t.Type() == topic.FIFO; t.WriteQueues == 0 {
			a.Perm &^= int32(message.PermWrite)
		}
	}
	return a, nil
}

// The last two tell an SDK that its message is stored, and that it should make sure by sending again.
var storedStatuses = [...]*pb.Status{
	broker.AsPromised: statusOK,
	broker.NoSlave:    {Code: pb.Code_HA_NOT_AVAILABLE, Message: "the message is on the master alone, since no slave is up"},
	broker.SlowSlave:  {Code: pb.Code_SLAVE_PERSISTENCE_TIMEOUT, Message: "the message is on the master, and no slave had it in time"},
}

// A pendingSend waits for its message to be stored.
type pendingSend struct {
	pause   time.Duration // for its topic's quota
	leader  *Leader
	receipt send.Receipt
	copies  broker.Copies
	stored  stored
}

func (p *pendingSend) Done(err error) {
	p.copies = p.leader.Tenure.Copies()
	p.stored <- err
}

const maxQuotaPause = 2 * time.Second

// send stores messages in order. It fails as a whole if the first does, or if the tenure ends.
func (l *Leader) send(ctx context.Context, c caller, d *pb.Delivery) (*pb.SendResponse, error) {
	var (
		pending = make([]pendingSend, len(d.GetMessages()))
		started int
		refused error
	)
	for ; started < len(pending) && refused == nil; started++ {
		p := &pending[started]
		p.leader, p.stored = l, make(stored, 1)
		if refused = l.start(c, d.GetMessages()[started], p); refused != nil {
			if started == 0 || pop.Ended(refused) {
				return nil, refused
			}
			break
		}
	}
	response := &pb.SendResponse{Entries: make([]*pb.SendResult, len(pending))}
	for i, m := range d.GetMessages() {
		result, p := &pb.SendResult{MessageId: text(message.Properties(m.GetProperties()).Get(message.UniqueID))}, &pending[i]
		if response.Entries[i] = result; i >= started {
			result.Status = statusOf(refused)
			continue
		}
		select {
		case err := <-p.stored:
			if err != nil {
				return nil, err
			}
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		result.Status, result.Offset, result.TransactionId = storedStatuses[p.copies], p.receipt.First.QueueOffset, result.GetMessageId()
		if m.GetType() == string(topic.Transaction) {
			result.TransactionId = encodeTransaction(l.BrokerName, p.receipt.First)
		} else if p.receipt.Due != 0 {
			result.RecallHandle = wire.RecallHandle{Topic: m.GetTopic(), BrokerName: l.BrokerName, Due: p.receipt.Due, UniqueID: result.GetMessageId()}.String()
		}
	}
	// The answer is held back, but not past the SDK's patience, or it would send them again.
	if pause := min(pending[started-1].pause, maxQuotaPause); pause > 0 {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
	response.Status = common(len(pending), func(i int) *pb.Status { return response.GetEntries()[i].GetStatus() })
	return response, nil
}

func (l *Leader) start(c caller, m *pb.Stored, p *pendingSend) (err error) {
	t, kind := l.Topics.Find(m.GetTopic()), topic.Type(m.GetType())
	if t == nil {
		if t, err = l.Topics.CreateFrom(m.GetTopic(), message.TemplateTopic, message.DefaultQueues); err != nil {
			return err
		}
	}
	var due int64
	if kind == topic.Delay || kind == topic.Transaction {
		due, _ = strconv.ParseInt(string(message.Properties(m.GetProperties()).Get(message.DeliverAt)), 10, 64)
	}
	switch {
	case t.Perm&message.PermWrite == 0 || t.WriteQueues == 0:
		return refusal.Forbidden.Errorf("topic %s may not be written; allow it with apogee topic update --writable", t.Name)
	case !t.Type().Takes(kind):
		return refusal.WrongType.Errorf("topic %s is of type %s and this message is %s; send it to another topic, or remove the topic's message.type", t.Name, t.Type(), kind)
	case due > 0 && time.UnixMilli(due).Sub(l.Clock.Now()) > timer.MaxDelay:
		return errTooLate
	}
	queue := int(m.GetQueue())
	if key := orderKey(m); key != nil && queue < 0 { // the edge knows no other group
		if at := slices.IndexFunc(t.KeyedOn, func(group string) bool { return group != l.BrokerName }); at >= 0 {
			return errKeysAway(t.Name, t.KeyedOn[at])
		}
		queue = placement.OfKey(string(key), t.WriteQueues)
	}
	var sender member.Client = absent{}
	if kind == topic.Transaction {
		sender = l.attendantOf(c)
	}
	r := &send.Request{
		Sender: sender, FreshIDs: true, Topic: []byte(t.Name), Queue: queue, MaxReconsume: -1,
		Messages: []message.Message{{Body: m.GetBody(), Properties: m.GetProperties(), SysFlag: m.GetSysFlag(), BornTime: m.GetBornTime(), BornHost: c.address}},
	}
	err = l.Sends.Send(r, &p.receipt, p)
	p.pause = r.Pause
	return err
}

func (l *Leader) endTransaction(ctx context.Context, _ caller, r *pb.EndTransactionRequest) (*pb.Outcome, error) {
	_, at, err := decodeTransaction(r.GetTransactionId())
	commit := r.GetResolution() == pb.TransactionResolution_COMMIT
	if err != nil || !commit && r.GetResolution() != pb.TransactionResolution_ROLLBACK { // "not known yet"
		return done, err
	}
	err = await(ctx, func(w broker.Waiter) error {
		stated := r.GetTopic().GetName()
		return l.Transactions.Decide(txn.Decision{Group: []byte(stated), LogOffset: at.LogOffset, QueueOffset: at.QueueOffset, Commit: commit, Allowed: func(topic string) error {
			if topic != stated {
				return errBadTransaction
			}
			return nil
		}}, w)
	})
	// A call may be repeated, or race a check. Either is fine if it says the same.
	if errors.Is(err, txn.ErrDecided) && l.Queries.Committed(at.LogOffset) == commit {
		return done, nil
	} else if refusal.KindOf(err) == refusal.Settled {
		return nil, as(pb.Code_INVALID_TRANSACTION_ID, err)
	}
	return done, err
}

// await starts a change, and waits until that is on disk.
func await(ctx context.Context, change func(broker.Waiter) error) error {
	outcome := make(stored, 1)
	if err := change(outcome); err != nil {
		return err
	}
	select {
	case err := <-outcome:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (l *Leader) recall(_ context.Context, _ caller, r *pb.RecallRequest) (*pb.RecallResponse, error) {
	handle, err := wire.ParseRecallHandle(r.GetRecallHandle())
	if err != nil {
		return nil, err
	} else if handle.Topic != r.GetTopic().GetName() {
		return nil, fail(pb.Code_BAD_REQUEST, "the handle is for topic %.127q; recall it there", handle.Topic)
	}
	t, err := l.Topics.Get(handle.Topic)
	if err != nil {
		return nil, err
	} else if !t.Type().Takes(topic.Delay) {
		return nil, refusal.WrongType.Errorf("topic %s is of type %s, so it has no timers to recall", t.Name, t.Type())
	}
	return &pb.RecallResponse{Status: statusOK, MessageId: text(handle.UniqueID)}, l.Timers.Recall(t, handle.UniqueID, handle.Due)
}

func (l *Leader) toStored(m *message.Stored, handle string) *pb.Stored {
	s := &pb.Stored{
		Body: m.Body, Properties: m.Properties, SysFlag: m.SysFlag, BornTime: m.BornTime, Handle: handle,
		Queue: int32(m.Queue.Number()), QueueOffset: m.QueueOffset, StoreTime: m.StoreTime, StoreHost: l.StoreHost,
	}
	if m.BornHost != (netip.AddrPort{}) {
		s.BornHost = m.BornHost.String()
	}
	return s
}
