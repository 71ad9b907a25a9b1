package client

import (
	"context"
	"fmt"
	"runtime/debug"
	"strconv"
	"time"

	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/wire"
)

// An Outcome is what has become of a transaction.
type Outcome int

// A broker asks again later about a transaction whose outcome is Unknown.
const (
	Unknown  Outcome = 0
	Commit   Outcome = wire.Commit
	Rollback Outcome = wire.Rollback
)

const (
	halfFlag = 4
	// Beyond maxChecks at once, checks are left for the broker to repeat.
	maxChecks    = 1024
	checkTimeout = 30 * time.Second
)

// Transact sends a message that consumers get only if some work of the caller's own succeeds.
// It stores the message unseen, calls work, passes on the outcome, and returns work's error.
//
// If the outcome is Unknown or never arrives, the broker asks the Check of any producer in the
// group. So when it is not sure, as after a database's timeout, work should say Unknown.
func (p *Producer) Transact(ctx context.Context, m Message, work func(ctx context.Context, messageID string) (Outcome, error)) (Receipt, error) {
	if p.options.Check == nil {
		return Receipt{}, invalid("a transaction needs a producer with a Group and a Check")
	} else if m.Delay != 0 || !m.DeliverAt.IsZero() || m.DelayLevel != 0 {
		return Receipt{}, invalid("a transaction's message cannot be delayed; have its consumer send the delayed one")
	}
	p.mu.Lock()
	if p.closed {
		p.mu.Unlock()
		return Receipt{}, ErrClosed
	}
	p.busy.Add(1)
	p.mu.Unlock()
	defer p.busy.Done()

	half := &outgoing{alone: true}
	half.SysFlag, half.Properties = halfFlag, half.Properties.Append(message.Transactional, "true").Append(message.ProducerGroup, p.options.Group)
	receipt, err := p.send(ctx, &m, half, plain)
	if receipt.ID == "" {
		return receipt, err
	}
	logOffset, bad := strconv.ParseInt(receipt.OffsetID[max(len(receipt.OffsetID)-16, 0):], 16, 64)
	if bad != nil {
		return receipt, fmt.Errorf("the broker named the message %q, which is no offset id", receipt.OffsetID)
	}
	outcome := Rollback // a message that is not safe cannot be promised
	if err == nil {
		outcome, err = work(ctx, receipt.ID)
	}
	if outcome == Commit || outcome == Rollback {
		end := &call{request: p.decision(outcome, m.Topic, receipt.ID, number(logOffset), number(receipt.Offset), false), topic: m.Topic, broker: receipt.Broker}
		// The work is done, so it would mislead the caller to fail now.
		_, failure := p.session.insist(context.WithoutCancel(ctx), end)
		p.session.warn("a transaction's outcome was not taken, and is left to its check", failure, "id", receipt.ID)
	}
	return receipt, err
}

func (p *Producer) decision(outcome Outcome, topic, id, logOffset, queueOffset string, asked bool) request {
	return request{code: wire.EndTransaction, fields: []string{
		"producerGroup", p.options.Group, "topic", topic, "msgId", id, "transactionId", id, "commitOrRollback", number(int(outcome)),
		"commitLogOffset", logOffset, "tranStateTableOffset", queueOffset, "fromTransactionCheck", strconv.FormatBool(asked),
	}}
}

func (p *Producer) check(from *conn, asked *wire.Command) {
	select {
	case p.checks <- struct{}{}:
	default:
		return
	}
	p.session.spawn(func() {
		defer func() { <-p.checks }()
		p.session.warn("a transaction's check failed, and will be made again", p.answerCheck(from, asked))
	})
}

func (p *Producer) answerCheck(from *conn, asked *wire.Command) error {
	var record wire.Record
	if _, err := record.Decode(asked.Body); err != nil {
		return err
	} else if p.options.Check == nil {
		return fmt.Errorf("this producer is in the group %s and has no Check; give it the group's, or another Group", p.options.Group)
	}
	ctx, cancel := context.WithTimeout(p.session.alive, checkTimeout)
	defer cancel()
	d, outcome := newDelivery(Queue{Topic: string(record.Topic), ID: record.Queue.Number()}, &record.Stored), Unknown
	err := Handler(func(ctx context.Context, d *Delivery) (err error) {
		outcome, err = p.options.Check(ctx, d)
		return err
	}).safely(ctx, &d)
	if err != nil || outcome != Commit && outcome != Rollback {
		return err
	}
	end := p.decision(outcome, d.Topic, d.ID(), string(asked.Field("commitLogOffset")), string(asked.Field("tranStateTableOffset")), true)
	if _, err = from.call(ctx, &end, nil); codeOf(err) == wire.IllegalOperation { // the producer itself was quicker
		return nil
	}
	return err
}

// safely gives the handler the body as it was sent, and makes a panic an error.
func (h Handler) safely(ctx context.Context, d *Delivery) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	if err := d.inflate(); err != nil {
		return err
	}
	return h(ctx, d)
}
