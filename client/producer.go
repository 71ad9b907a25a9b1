package client

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/wire"
)

// ProducerOptions may all be left out.
type ProducerOptions struct {
	// Timeout bounds a message's attempts together. The default is 3 s.
	Timeout time.Duration
	// Attempts is how often a message is sent at most. The default is 3. Failing to connect is no attempt.
	Attempts int
	// MaxBufferedBytes bounds the messages that are not answered yet. Sends wait beyond it. The default is 32 MiB.
	MaxBufferedBytes int
	// Compression applies to bodies of 4 KiB and more, which are then sent singly. The default is none.
	Compression Compression

	// Group names the producers that can answer for each other's transactions, and Check is how
	// they do. [Producer.Transact] needs both.
	Group string
	Check func(ctx context.Context, d *Delivery) (Outcome, error)
}

// A Producer sends messages. Those that are sent while others are on their way go together in one
// request, so a lone message waits for nothing and a busy producer costs little.
//
// A message with no OrderKey is retried on another broker group, and one that has failed is
// avoided for 10 s. So a message can be stored twice, with one ID.
type Producer struct {
	session *session
	options ProducerOptions
	ids     *message.UniqueIDs
	busy    sync.WaitGroup // transactions under way
	checks  chan struct{}  // one for each check that is running
	closing sync.Once

	reaching, listening sync.Once // every broker
	requests            sync.Map  // a channel for the reply, by correlation id

	mu       sync.Mutex
	closed   bool
	outlets  map[string]*outlet
	live     map[*batch]struct{}
	buffered int
	freed    chan struct{} // if not nil, to be closed when a batch ends
	avoided  map[string]time.Time
}

// NewProducer returns a producer, which connects when it needs to.
func NewProducer(config Config, o ProducerOptions) (*Producer, error) {
	switch {
	case min(int(o.Timeout), o.Attempts, o.MaxBufferedBytes) < 0:
		return nil, invalid("one of the producer's options is negative; use 0 for its default")
	case !slices.Contains([]Compression{0, Zlib, LZ4, Zstd}, o.Compression):
		return nil, invalid("there is no compression %d; use Zlib, LZ4 or Zstd", o.Compression)
	case o.Check != nil && o.Group == "":
		return nil, invalid("a producer with a Check needs a Group, which only producers with the same Check may share")
	}
	o.Timeout, o.Attempts, o.MaxBufferedBytes = cmp.Or(o.Timeout, patience), cmp.Or(o.Attempts, 3), cmp.Or(o.MaxBufferedBytes, 32<<20)
	o.Group = cmp.Or(o.Group, "go-producers")
	if err := message.CheckGroupName(o.Group); err != nil {
		return nil, invalid("%w", err)
	}
	s, err := newSession(config)
	if err != nil {
		return nil, err
	}
	p := &Producer{
		session: s, options: o, ids: message.NewUniqueIDs(), checks: make(chan struct{}, maxChecks),
		outlets: map[string]*outlet{}, live: map[*batch]struct{}{}, avoided: map[string]time.Time{},
	}
	s.role.Producers, s.serve = append(s.role.Producers, wire.ProducerData{Group: o.Group}), p.serve
	if o.Check != nil {
		p.listen()
	}
	return p, nil
}

func (p *Producer) serve(from *conn, request *wire.Command) bool {
	switch request.Code {
	case wire.CheckTransaction:
		p.check(from, request)
	case wire.PushReply:
		p.takeReply(request)
	default:
		return false
	}
	return true
}

// Send returns once a broker has stored the message. If ctx ends first, it may still be stored.
func (p *Producer) Send(ctx context.Context, m Message) (Receipt, error) {
	return p.send(ctx, &m, &outgoing{}, plain)
}

func (p *Producer) send(ctx context.Context, m *Message, o *outgoing, kind kind) (Receipt, error) {
	b, at, err := p.accept(ctx, m, o, kind)
	if err != nil {
		return Receipt{}, err
	}
	return b.await(ctx, at)
}

// SendAsync returns once the message is accepted, which waits only for room and for a topic's first
// route. Unless it returns an error, done is called with the outcome, whatever becomes of ctx.
// Calls of done may run at the same time, and must not call Flush or Close. If it is nil, a
// failure is logged.
func (p *Producer) SendAsync(ctx context.Context, m Message, done func(Receipt, error)) error {
	_, _, err := p.accept(ctx, &m, &outgoing{done: done}, unwatched)
	return err
}

// SendOneWay is SendAsync with no answer from the broker, so a refusal goes unnoticed. A message
// with an OrderKey is answered all the same, since only that keeps the next from overtaking it.
func (p *Producer) SendOneWay(ctx context.Context, m Message) error {
	_, _, err := p.accept(ctx, &m, &outgoing{}, oneWay)
	return err
}

// SendBatch sends messages, and returns a receipt for each. Neighbours with the same Topic and
// OrderKey are stored together or not at all, at consecutive offsets, in parts of up to 4 MiB or
// 4,096 messages. One that is delayed or compressed is a part of its own.
//
// If a message is invalid, none is sent. After any other error, those without an ID in their
// receipts are the ones that failed.
func (p *Producer) SendBatch(ctx context.Context, messages []Message) (receipts []Receipt, failure error) {
	all := make([]outgoing, len(messages))
	for i := range messages {
		if err := p.prepare(ctx, &messages[i], &all[i]); err != nil {
			abandon(all[:i], err)
			return nil, err
		}
	}
	var parts []*batch
	latest := map[[2]string]*batch{}
	for len(all) > 0 && failure == nil {
		var b *batch
		count, key := partOf(all), [2]string{all[0].topic, all[0].key}
		all[0].after = latest[key]
		if b, _, failure = p.enqueue(ctx, all[:count], whole); failure == nil {
			parts, all, latest[key] = append(parts, b), all[count:], b
		}
	}
	abandon(all, failure)
	for _, b := range parts {
		for at := range b.entries {
			receipt, err := b.await(ctx, at)
			receipts, failure = append(receipts, receipt), cmp.Or(failure, err)
		}
	}
	return append(receipts, make([]Receipt, len(all))...), failure
}

func (p *Producer) accept(ctx context.Context, m *Message, o *outgoing, kind kind) (*batch, int, error) {
	if o.Properties == nil {
		scratch, _ := scratches.Get().(*[256]byte)
		defer scratches.Put(scratch)
		o.Properties = scratch[:0]
	}
	own := o.done
	o.done = nil
	if err := p.prepare(ctx, m, o); err != nil {
		return nil, 0, err
	}
	if kind == oneWay && o.key != "" {
		kind = unwatched
	}
	hooked := o.done
	if o.done = own; hooked != nil {
		o.done = p.both(hooked, own, kind)
	}
	b, at, err := p.enqueue(ctx, []outgoing{*o}, kind)
	if err != nil && hooked != nil {
		hooked(Receipt{}, err)
	}
	return b, at, err
}

var scratches = sync.Pool{New: func() any { return new([256]byte) }}

func (p *Producer) both(hooked, own func(Receipt, error), kind kind) func(Receipt, error) {
	return func(r Receipt, err error) {
		if hooked(r, err); own != nil {
			own(r, err)
		} else if kind == unwatched || kind == oneWay {
			p.session.warn("a message was not sent", err)
		}
	}
}

// prepare leaves in o.done what the hook has returned.
func (p *Producer) prepare(ctx context.Context, m *Message, o *outgoing) error {
	if hook := p.session.Hooks.Send; hook != nil {
		own := *m
		own.Properties = map[string]string{}
		maps.Copy(own.Properties, m.Properties)
		o.done, m = hook(ctx, &own), &own
	}
	err := m.prepare(o, p.options.Compression)
	if err != nil && o.done != nil {
		o.done(Receipt{}, err)
	}
	return err
}

func abandon(all []outgoing, err error) {
	for i := range all {
		if all[i].done != nil {
			all[i].done(Receipt{}, err)
		}
	}
}

// Recall cancels a message that waits for its timer. Once that has fired, it returns [ErrTooLate].
func (p *Producer) Recall(ctx context.Context, recallHandle string) error {
	handle, err := wire.ParseRecallHandle(recallHandle)
	if err != nil {
		return invalid("%w", err)
	} else if _, err := p.session.route(ctx, handle.Topic); err != nil {
		return err
	}
	fields := []string{"producerGroup", p.options.Group, "topic", handle.Topic, "recallHandle", recallHandle}
	_, err = p.session.insist(ctx, &call{request: request{code: wire.RecallMessage, fields: fields}, topic: handle.Topic, broker: handle.BrokerName})
	return err
}

// Flush returns once every message that was accepted before it has had its outcome.
func (p *Producer) Flush(ctx context.Context) error {
	p.mu.Lock()
	batches := slices.Collect(maps.Keys(p.live))
	p.mu.Unlock()
	for _, b := range batches {
		select {
		case <-b.told:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// Close refuses further messages, and returns once those that were accepted have had their outcomes.
func (p *Producer) Close() error {
	p.closing.Do(func() {
		p.mu.Lock()
		p.closed = true
		p.wakeWaiters()
		p.mu.Unlock()
		_ = p.Flush(context.Background()) // which does not end
		p.busy.Wait()
		p.session.close()
	})
	return nil
}

// listen keeps the producer connected to every master, so that any can call it.
func (p *Producer) listen() {
	s := p.session
	p.listening.Do(func() {
		s.spawn(func() {
			for failures := 0; ; {
				wait := routeLimit
				if err := p.reachAll(s.alive); err != nil {
					if failures++; failures == 3 {
						s.warn("some brokers cannot call this producer", err)
					}
					wait = troublePause
				} else {
					failures = 0
				}
				select {
				case <-s.news:
				case <-time.After(wait):
				case <-s.alive.Done():
				}
				if !sleep(s.alive, refreshPause) {
					return
				}
			}
		})
	})
}

func (p *Producer) reachAll(ctx context.Context) error {
	var cluster wire.ClusterInfo
	if err := p.session.askNameServers(ctx, &cluster, wire.GetClusterInfo); err != nil {
		return err
	} else if len(cluster.Brokers) == 0 {
		return errors.New("the name server knows no broker")
	}
	groups := slices.Collect(maps.Values(cluster.Brokers))
	p.session.learn(groups)
	return tryEach(groups, func(g wire.BrokerData) error { return p.session.reach(ctx, g.Name) })
}
