package client

import (
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/wire"
)

// Request sends a message and returns a consumer's reply. It waits until ctx ends, or if that has
// no deadline, for the producer's Timeout.
func (p *Producer) Request(ctx context.Context, m Message) (*Delivery, error) {
	deadline, limited := ctx.Deadline()
	if !limited {
		deadline = time.Now().Add(p.options.Timeout)
	}
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	// A Java consumer replies through any broker of the cluster.
	p.reaching.Do(func() { _ = p.reachAll(ctx) }) // listening sees to a failure
	p.listen()

	id, replies, o := rand.Text(), make(chan *Delivery, 1), &outgoing{alone: true}
	p.requests.Store(id, replies)
	defer p.requests.Delete(id)
	o.Properties = o.Properties.Append(message.Correlation, id).Append(message.ReplyTo, p.session.id).
		Append(message.TimeToLive, number(max(time.Until(deadline).Milliseconds(), 1)))
	if receipt, err := p.send(ctx, &m, o, plain); receipt.ID == "" {
		return nil, err
	}
	select {
	case d := <-replies:
		return d, d.inflate()
	case <-ctx.Done():
		return nil, fmt.Errorf("no consumer of %s replied: %w", m.Topic, ctx.Err())
	case <-p.session.alive.Done():
		return nil, ErrClosed
	}
}

func (p *Producer) takeReply(pushed *wire.Command) {
	params := pushed.Params()
	m := message.Stored{StoreTime: params.Int64Or("storeTimestamp", 0), Message: message.Message{
		Body: pushed.Body, Properties: pushed.Field("properties"), SysFlag: int32(params.IntOr("sysFlag", 0)), BornTime: params.Int64Or("bornTimestamp", 0),
	}}
	d := newDelivery(Queue{Topic: string(pushed.Field("topic"))}, &m)
	waiting, _ := p.requests.LoadAndDelete(d.Property(message.Correlation))
	if replies, ok := waiting.(chan *Delivery); ok {
		replies <- &d
	}
}

// Reply answers a message that was sent as a request. It fails if the requester has gone.
func (p *Producer) Reply(ctx context.Context, to *Delivery, body []byte) error {
	o := &outgoing{alone: true}
	o.Properties = o.Properties.Append(message.MessageType, "reply")
	for _, name := range []string{message.Correlation, message.ReplyTo, message.TimeToLive} {
		if to.Property(name) == "" {
			return invalid("message %s was not sent as a request, so nobody waits for a reply", to.ID())
		}
		o.Properties = o.Properties.Append(name, to.Property(name))
	}
	_, err := p.send(ctx, &Message{Topic: to.Property(message.Cluster) + "_REPLY_TOPIC", Body: body}, o, reply)
	return err
}
