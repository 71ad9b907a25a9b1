package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/apogee/apogee/client"
)

// An order's events are the tags of its messages. Its id is their body and their order key.
const (
	placed  = "placed"
	paid    = "paid"
	overdue = "overdue"
)

// A Shop takes orders, and cancels those that are not paid in time.
type Shop struct {
	Name      string // of its topic and its groups
	PayWithin time.Duration
	DB        Database
	Ledger    client.Ledger
	// Tell stands for what the shop does in the world: sending an invoice, a parcel or money.
	Tell func(order, news string)

	producer *client.Producer
	consumer *client.Consumer
}

// Open starts the shop.
func (s *Shop) Open(ctx context.Context, config client.Config) (err error) {
	if s.producer, err = client.NewProducer(config, client.ProducerOptions{Group: s.Name + "-tills", Check: s.check}); err != nil {
		return err
	}
	// Ordered, so that a payment and a deadline cannot be handled at once. Idempotent, since any event can come twice.
	options := client.ConsumerOptions{Group: s.Name + "-office", Subscriptions: []client.Subscription{{Topic: s.Name}}, Start: client.First(), Ordered: true}
	businessKey := func(d *client.Delivery) string { return d.OrderKey() + "/" + d.Tag() + "/" + d.Property("payment") }
	if s.consumer, err = client.NewConsumer(ctx, config, options, client.Idempotent(s.Ledger, 10*time.Second, businessKey, s.handle)); err != nil {
		return errors.Join(err, s.producer.Close())
	}
	return nil
}

// Close stops the consumer first, since its handler sends.
func (s *Shop) Close() error { return errors.Join(s.consumer.Close(), s.producer.Close()) }

func (s *Shop) event(order, what string) client.Message {
	return client.Message{Topic: s.Name, Tag: what, Body: []byte(order), Keys: []string{order}, OrderKey: order}
}

// Place stores an order and announces it: both, or neither.
func (s *Shop) Place(ctx context.Context, order string) error {
	_, err := s.producer.Transact(ctx, s.event(order, placed), func(ctx context.Context, messageID string) (client.Outcome, error) {
		switch err := s.DB.Insert(ctx, order, messageID); {
		case err == nil:
			return client.Commit, nil
		case errors.Is(err, ErrRefused):
			return client.Rollback, err
		default: // it may have been stored, so the broker is left to ask
			return client.Unknown, err
		}
	})
	return err
}

// check answers the broker about an announcement whose outcome it has not heard.
func (s *Shop) check(ctx context.Context, d *client.Delivery) (client.Outcome, error) {
	stored, err := s.DB.Settle(ctx, d.ID())
	switch {
	case err != nil:
		return client.Unknown, err
	case stored:
		return client.Commit, nil
	}
	return client.Rollback, nil
}

// Pay reports a payment, and may do so more than once. One that is not owed is refunded.
func (s *Shop) Pay(ctx context.Context, order, payment string) error {
	// A transaction's message joins its queue when it is committed, so an early payment could overtake it.
	if state, err := s.DB.State(ctx, order); err != nil {
		return err
	} else if state == None {
		return fmt.Errorf("%s has no invoice to pay", order)
	}
	m := s.event(order, paid)
	m.Properties = map[string]string{"payment": payment}
	_, err := s.producer.Send(ctx, m)
	return err
}

func (s *Shop) handle(ctx context.Context, d *client.Delivery) error {
	order := string(d.Body)
	state, err := s.DB.State(ctx, order)
	if err != nil {
		return err
	}
	switch event := d.Tag(); {
	case event == placed && state == None:
		// A transaction's message cannot be delayed, so the timer is set here.
		deadline := s.event(order, overdue)
		deadline.Delay = s.PayWithin
		if _, err := s.producer.Send(ctx, deadline); err != nil {
			return err
		}
		return s.move(ctx, order, Invoiced)
	case event == paid && state == Invoiced:
		return s.move(ctx, order, Shipped)
	case event == paid:
		s.Tell(order, "refunded "+d.Property("payment"))
	case event == overdue && state == Invoiced:
		return s.move(ctx, order, Cancelled)
	}
	return nil // such as the deadline of an order that has been paid
}

func (s *Shop) move(ctx context.Context, order string, to State) error {
	if err := s.DB.SetState(ctx, order, to); err != nil {
		return err
	}
	s.Tell(order, string(to))
	return nil
}
