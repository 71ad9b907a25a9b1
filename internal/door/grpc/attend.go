package grpc

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/apogee/apogee/internal/broker/member"
	"github.com/apogee/apogee/internal/broker/pop"
	"github.com/apogee/apogee/internal/broker/topic"
	"github.com/apogee/apogee/internal/clock"
	"github.com/apogee/apogee/internal/door/grpc/pb"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/wire"
)

// presenceInterval is how often an open stream counts as a classic client's heartbeat.
const presenceInterval = 30 * time.Second

// An attendant is a client as a leader knows it. It implements member.Client, and outlives a
// change of settings, for which a second stream opens before the first closes.
type attendant struct {
	leader *Leader
	out    chan *pb.TelemetryCommand

	// The leader's lock guards these.
	streams int
	address netip.AddrPort
}

// absent is a client that has no stream.
type absent struct{}

func (absent) Rebalance(string)                              {}
func (absent) Reply(string, *message.Stored) bool            { return false }
func (absent) CheckTransaction(string, *message.Stored) bool { return false }

func (*attendant) Rebalance(string)                   {}
func (*attendant) Reply(string, *message.Stored) bool { return false }

func (a *attendant) CheckTransaction(topic string, half *message.Stored) bool {
	// An SDK's producer group is its topic. A classic producer may give that name to its own.
	if len(a.out) == cap(a.out) || string(half.Properties.Get(message.ProducerGroup)) != topic {
		return false
	}
	own := *half
	own.MoveTo(make([]byte, 0, own.Size()))
	check := &pb.TransactionCheck{
		Message: toMessage(&pb.Resource{Name: topic}, a.leader.toStored(&own, "")), TransactionId: encodeTransaction(a.leader.BrokerName, half.Position),
	}
	return a.offer(&pb.TelemetryCommand{Command: &pb.TelemetryCommand_RecoverOrphanedTransactionCommand{RecoverOrphanedTransactionCommand: check}})
}

func (a *attendant) offer(command *pb.TelemetryCommand) bool {
	command.Status = statusOK // one SDK ignores a command without it
	select {
	case a.out <- command:
		return true
	default:
		return false
	}
}

func (l *Leader) attendantOf(c caller) member.Client {
	l.mu.Lock()
	defer l.mu.Unlock()
	if a := l.attendants[c.id]; a != nil {
		return a
	}
	return absent{}
}

func (l *Leader) tell(clientID string, command *pb.TelemetryCommand) {
	if a, ok := l.attendantOf(caller{id: clientID}).(*attendant); ok {
		a.offer(command)
	}
}

// arrive also reports whether the client has come on a new connection before its old one was seen to break.
func (l *Leader) arrive(c caller) (a *attendant, moved bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.attendants == nil {
		l.attendants = map[string]*attendant{}
	}
	if l.attendants[c.id] == nil {
		l.attendants[c.id] = &attendant{leader: l, out: make(chan *pb.TelemetryCommand, waitingCommands), address: c.address}
	}
	a = l.attendants[c.id]
	moved, a.address, a.streams = a.address != c.address, c.address, a.streams+1
	return a, moved
}

func (l *Leader) depart(c caller, a *attendant, group string) {
	l.mu.Lock()
	a.streams--
	last := a.streams == 0
	if last {
		delete(l.attendants, c.id)
	}
	l.mu.Unlock()
	if last {
		l.Members.Disconnect(a)
		l.Pops.Doubt(group, c.id)
	}
}

// attend makes a client a member until ctx or the tenure ends. It first says a consumer's settings.
func (l *Leader) attend(ctx context.Context, c caller, language string, settings *pb.Settings, say func(*pb.TelemetryCommand) error) error {
	a, moved := l.arrive(c)
	group := settings.GetSubscription().GetGroup().GetName()
	defer l.depart(c, a, group)
	if moved {
		l.Pops.Doubt(group, c.id)
	}
	if err := l.admit(a, c, language, settings); err != nil {
		return err
	}
	defer clock.Every(l.Clock, presenceInterval, func() {
		if h, err := l.heartbeatOf(c, language, settings); err == nil {
			_, _ = l.Members.Heartbeat(a, h) // it has been accepted before
		}
	})()
	for command := l.answer(settings); ; {
		if err := say(command); err != nil {
			return err
		}
		select {
		case command = <-a.out:
		case <-l.Ended:
			return errNoLeader
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Admin tools know a language by these names alone.
var languages = []string{"JAVA", "CPP", "DOTNET", "PYTHON", "GO", "PHP", "RUST"}

func (l *Leader) heartbeatOf(c caller, language string, settings *pb.Settings) (h member.Heartbeat, err error) {
	if !slices.Contains(languages, language) {
		language = wire.Other.String()
	}
	h.Identity = member.Identity{ID: c.id, Address: c.address, Language: language, Version: wire.Version}
	for _, t := range settings.GetPublishing().GetTopics() {
		h.ProducerGroups = append(h.ProducerGroups, t.GetName())
	}
	if sub := settings.GetSubscription(); sub != nil {
		consumer := member.Consumer{Group: sub.GetGroup().GetName(), Style: member.Pop, From: member.FromLast, Subscriptions: map[string]member.Subscription{}}
		for _, entry := range sub.GetSubscriptions() {
			var s member.Subscription
			if s.Expression, err = expressionOf(entry.GetExpression()); err == nil {
				_, err = l.Filters.Compile(s.Expression)
			}
			if err != nil {
				return h, err
			}
			consumer.Subscriptions[entry.GetTopic().GetName()] = s
		}
		h.Consumers = append(h.Consumers, consumer)
	}
	return h, nil
}

// admit creates a consumer's group and topics, and settles where it starts.
func (l *Leader) admit(a *attendant, c caller, language string, settings *pb.Settings) error {
	h, err := l.heartbeatOf(c, language, settings)
	if err == nil {
		err = l.Tenure.Use()
	}
	if err != nil {
		return err
	}
	defer l.Tenure.Done()
	name := settings.GetSubscription().GetGroup().GetName()
	existing := func() (topics []*topic.Topic) {
		for _, entry := range settings.GetSubscription().GetSubscriptions() {
			if t := l.Topics.Find(entry.GetTopic().GetName()); t != nil {
				topics = append(topics, t)
			}
		}
		return topics
	}
	if name != "" {
		if err := l.Pops.EnsureGroup(name, existing()...); err != nil {
			return err
		}
	}
	provide, err := l.Members.Heartbeat(a, h)
	if err == nil && provide != nil {
		err = provide()
	}
	for _, t := range existing() {
		if err == nil && isLite(settings) {
			err = l.Pops.BindLite(name, t)
		} else if err == nil {
			// What may not be read yet is refused when it is asked for.
			if err = l.Pops.Prepare(name, t.Name); refusal.KindOf(err) == refusal.Forbidden || refusal.KindOf(err) == refusal.NoTopic {
				err = nil
			}
		}
	}
	return err
}

func isLite(s *pb.Settings) bool {
	return s.GetClientType() == pb.ClientType_LITE_PUSH_CONSUMER || s.GetClientType() == pb.ClientType_LITE_SIMPLE_CONSUMER
}

func (l *Leader) answer(asked *pb.Settings) *pb.TelemetryCommand {
	s := proto.CloneOf(asked)
	if sub := s.GetSubscription(); sub != nil {
		group, waits := l.Groups.Settings(sub.GetGroup().GetName()), new(pb.CustomizedBackoff)
		for _, wait := range group.Backoff(l.Levels) {
			waits.Next = append(waits.Next, durationpb.New(wait))
		}
		s.BackoffPolicy = &pb.RetryPolicy{MaxAttempts: int32(group.MaxAttempts()), Strategy: &pb.RetryPolicy_CustomizedBackoff{CustomizedBackoff: waits}}
		// Unless it is told FIFO, a push consumer spreads a lite topic's batch over its threads.
		sub.Fifo, sub.ReceiveBatchSize, sub.LongPollingTimeout = new(group.Orderly || isLite(s)), new(int32(pushBatch)), durationpb.New(maxPoll)
		sub.LiteSubscriptionQuota, sub.MaxLiteTopicSize = new(int32(group.LiteQuota())), new(int32(pop.MaxLiteName))
	}
	return &pb.TelemetryCommand{Command: &pb.TelemetryCommand_Settings{Settings: s}}
}
