package grpc

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/apogee/apogee/internal/door/grpc/pb"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/relay"
)

const (
	nodeJS    = "HTTP" // what that SDK calls its language
	pushBatch = 32
	// waitingCommands bounds what waits for a client that is slow to read.
	waitingCommands = 64
	maxTopics       = 10_000 // of one client
	groupsPoll      = 10 * time.Second
	// The Node.js SDK misses settings that arrive before all its routes have, so it gets them again,
	// at doubling intervals, until it would ask again by itself.
	firstRepeat, lastRepeat = 250 * time.Millisecond, 128 * time.Second
)

// A client is one Telemetry stream. Through it the leader of every broker group knows the client,
// and can ask it about transactions.
type client struct {
	*Edge
	caller
	ctx      context.Context
	language string
	out      chan *pb.TelemetryCommand
	changed  chan struct{} // a topic has been added to publishing

	publishing map[string]bool // by its transactions, whatever its settings say; the edge's lock guards it
	settings   *pb.Settings
	groups     []string
	leave      context.CancelFunc // ends its attendance at those
	attending  sync.WaitGroup
}

// notePublishing counts a transaction as word that its sender can answer for the topic. SDKs may
// take five minutes to say so.
func (e *Edge) notePublishing(c caller, topic string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if own := e.clients[c.id]; own != nil && !own.publishing[topic] && len(own.publishing) < maxTopics {
		own.publishing[topic] = true
		select {
		case own.changed <- struct{}{}:
		default:
		}
	}
}

func (e *Edge) telemetry(s grpc.ServerStream) error {
	who, err := e.callerOf(s.Context())
	if err == nil {
		// One SDK waits for the headers alone.
		if err := s.SendHeader(nil); err != nil {
			return err
		}
		err = e.converse(s, who)
	}
	if _, isGRPC := status.FromError(err); isGRPC || s.Context().Err() != nil {
		return err
	}
	// Some SDKs show the frame, and others the stream's end.
	reason := e.statusOf(err)
	code := cmp.Or(map[pb.Code]codes.Code{pb.Code_UNAUTHORIZED: codes.Unauthenticated, pb.Code_FORBIDDEN: codes.PermissionDenied}[reason.GetCode()], codes.InvalidArgument)
	if reason.GetCode() >= pb.Code_INTERNAL_SERVER_ERROR {
		return status.Error(codes.Unavailable, reason.GetMessage())
	}
	_ = s.SendMsg(&pb.TelemetryCommand{Status: reason})
	return status.Error(code, reason.GetMessage())
}

func (e *Edge) converse(s grpc.ServerStream, who caller) error {
	ctx, stop := context.WithCancel(s.Context())
	c := &client{
		Edge: e, caller: who, ctx: ctx, language: header(ctx, languageHeader), leave: func() {},
		out: make(chan *pb.TelemetryCommand, waitingCommands), changed: make(chan struct{}, 1), publishing: map[string]bool{},
	}
	e.mu.Lock()
	e.clients[c.id] = c
	e.mu.Unlock()
	defer func() {
		stop()
		c.attending.Wait()
		e.mu.Lock()
		defer e.mu.Unlock()
		if e.clients[c.id] == c {
			delete(e.clients, c.id)
		}
	}()
	incoming, ended := make(chan *pb.Settings), make(chan error, 1)
	go func() {
		for {
			command := new(pb.TelemetryCommand)
			if err := s.RecvMsg(command); err != nil {
				ended <- err
				return
			} else if command.GetSettings() != nil {
				select {
				case incoming <- command.GetSettings():
				case <-ctx.Done():
				}
			}
		}
	}()
	var (
		answer *pb.TelemetryCommand
		again  <-chan time.Time
		pause  = firstRepeat
	)
	for polls := time.Tick(groupsPoll); ; {
		var err error
		select {
		case c.settings = <-incoming:
			if answer, err = c.attend(); err == nil {
				err = s.SendMsg(answer)
			}
			if c.language == nodeJS && len(c.settings.GetPublishing().GetTopics())+len(c.settings.GetSubscription().GetSubscriptions()) > 1 && pause <= lastRepeat {
				again = time.After(pause)
			}
		case <-again:
			if pause, err = 2*pause, s.SendMsg(answer); pause <= lastRepeat {
				again = time.After(pause)
			}
		case command := <-c.out:
			err = s.SendMsg(command)
		case <-c.changed:
			err = c.attendAgain()
		case <-polls:
			if !slices.Equal(c.groups, e.Directory.Groups(ctx)) {
				err = c.attendAgain()
			}
		case err = <-ended:
			if errors.Is(err, io.EOF) {
				return nil
			}
		case <-e.closing.Done():
			return status.Error(codes.Unavailable, "this node is stopping")
		case <-who.user.Valid().Done():
			return status.Error(codes.Unavailable, "this user's rights have changed")
		}
		if err != nil {
			return err
		}
	}
}

func (c *client) attendAgain() (err error) {
	if c.settings != nil {
		_, err = c.attend()
	}
	return err
}

func checkSettings(s *pb.Settings) error {
	topics := s.GetPublishing().GetTopics()
	if sub := s.GetSubscription(); sub != nil {
		if err := checkGroup(sub.GetGroup()); err != nil {
			return err
		}
		for _, entry := range sub.GetSubscriptions() {
			topics = append(topics, entry.GetTopic())
		}
	} else if s.GetPublishing() == nil {
		return fail(pb.Code_UNRECOGNIZED_CLIENT_TYPE, "the settings are neither a producer's nor a consumer's")
	}
	if len(topics) > maxTopics {
		return fail(pb.Code_BAD_REQUEST, "one client lists %d topics; the limit is %d", len(topics), maxTopics)
	}
	for _, t := range topics {
		if err := checkTopic(t); err != nil {
			return err
		}
	}
	return nil
}

// attend presents the client's settings to every group, before it withdraws the last, and returns
// the answer.
func (c *client) attend() (*pb.TelemetryCommand, error) {
	if err := cmp.Or(checkSettings(c.settings), authorise(c.user, c.settings)); err != nil {
		return nil, err
	}
	settings := proto.CloneOf(c.settings)
	if p := settings.GetPublishing(); p != nil {
		c.mu.Lock()
		for _, t := range p.GetTopics() {
			c.publishing[t.GetName()] = true
		}
		p.Topics = nil
		for name := range c.publishing {
			p.Topics = append(p.Topics, &pb.Resource{Name: name})
		}
		c.mu.Unlock()
	}
	ctx, leave := context.WithCancel(c.ctx)
	defer c.leave()
	c.groups, c.leave = c.Directory.Groups(ctx), leave
	answers := make(chan first, len(c.groups))
	for _, group := range c.groups {
		c.attending.Go(func() { c.stayWith(ctx, group, settings, answers) })
	}
	var (
		answer  *pb.Settings
		failure = errDown("every broker group")
	)
	timeout := time.After(relay.Patience)
	for waiting := len(c.groups); waiting > 0 && settings.GetPublishing() == nil; waiting-- {
		select {
		case a := <-answers:
			if a.err != nil && codeOf(a.err) < pb.Code_INTERNAL_SERVER_ERROR {
				return nil, a.err
			}
			// A broker group without the client's FIFO topic does not know that it must keep order.
			if failure = cmp.Or(a.err, failure); answer == nil || a.settings.GetSubscription().GetFifo() {
				answer = a.settings
			}
		case <-timeout:
			waiting = 0
		}
	}
	if settings.GetPublishing() != nil {
		answer = c.producerSettings()
	} else if answer == nil { // a guess at whether its group is FIFO would last for the client's life
		return nil, failure
	}
	if c.language == nodeJS && answer.GetSubscription().GetFifo() {
		answer.BackoffPolicy = policyForNode(answer.GetBackoffPolicy(), header(ctx, versionHeader))
	}
	answer.Metric = &pb.Metric{}
	return &pb.TelemetryCommand{Status: statusOK, Command: &pb.TelemetryCommand_Settings{Settings: answer}}, nil
}

func (c *client) producerSettings() *pb.Settings {
	s := proto.CloneOf(c.settings)
	s.GetPublishing().MaxBodySize, s.GetPublishing().ValidateMessageType = message.MaxBodyBytes, knowsEveryType(c.ctx)
	s.BackoffPolicy = &pb.RetryPolicy{MaxAttempts: 3, Strategy: &pb.RetryPolicy_ExponentialBackoff{ExponentialBackoff: &pb.ExponentialBackoff{
		Initial: durationpb.New(10 * time.Millisecond), Max: durationpb.New(time.Second), Multiplier: 2,
	}}}
	return s
}

// first is a group's first word to a client.
type first struct {
	settings *pb.Settings
	err      error
}

// stayWith keeps the client present at a group's leader, whichever that is, until ctx ends.
func (c *client) stayWith(ctx context.Context, group string, settings *pb.Settings, answers chan<- first) {
	answer := func(a first) {
		if answers != nil {
			answers <- a
			answers = nil
		}
	}
	hear := func(command *pb.TelemetryCommand) error {
		if command.GetSettings() != nil {
			answer(first{settings: command.GetSettings()})
			return nil
		}
		select {
		case c.out <- command:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	for pause := time.Duration(0); c.pause(ctx, pause); {
		err := c.try(ctx, c.caller, group, func(l *Leader) error {
			return l.attend(ctx, c.caller, c.language, settings, hear)
		}, func(ctx context.Context, link *grpc.ClientConn) error {
			s, err := open(metadata.AppendToOutgoingContext(ctx, languageHeader, c.language), link, "Attend", settings)
			for err == nil {
				command := new(pb.TelemetryCommand)
				if err = s.RecvMsg(command); err == nil {
					err = hear(command)
				}
			}
			return err
		})
		if pause = leaderPoll; !errors.Is(err, errNoLeader) {
			answer(first{err: err})
			pause = groupsPoll
		} else if c.noteOutage(group) >= outagePatience {
			answer(first{err: errDown(group)})
		}
	}
}

func (e *Edge) attendForOther(s grpc.ServerStream) error {
	settings := new(pb.Settings)
	if err := s.RecvMsg(settings); err != nil {
		return err
	}
	ctx, stop := context.WithCancel(s.Context())
	defer stop()
	defer context.AfterFunc(e.closing, stop)()
	return e.asLeader(ctx, func(l *Leader, c caller) error {
		err := l.attend(ctx, c, header(ctx, languageHeader), settings, func(command *pb.TelemetryCommand) error { return s.SendMsg(command) })
		if ctx.Err() != nil {
			return errNoLeader
		}
		return err
	})
}

func (e *Edge) heartbeat(ctx context.Context, c caller, r *pb.Presence) (*pb.Outcome, error) {
	return tellAll(ctx, e, c, seeClient, r)
}

func (e *Edge) goodbye(ctx context.Context, c caller, r *pb.Presence) (*pb.Outcome, error) {
	return tellAll(ctx, e, c, forgetClient, r)
}

func tellAll(ctx context.Context, e *Edge, c caller, m method[pb.Presence, pb.Outcome], r *pb.Presence) (*pb.Outcome, error) {
	if r.GetGroup().GetName() == "" { // a producer
		return done, nil
	} else if err := checkGroup(r.GetGroup()); err != nil {
		return nil, err
	}
	m.tell(ctx, e, c, r)
	return done, nil
}
