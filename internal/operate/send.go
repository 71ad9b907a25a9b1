package operate

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/apogee/apogee/client"
	"github.com/apogee/apogee/internal/auth"
	"github.com/apogee/apogee/internal/broker/send"
	"github.com/apogee/apogee/internal/refusal"
)

// Send stores a message, as a producer would.
func (c *Cluster) Send(ctx context.Context, m client.Message) (receipt client.Receipt, err error) {
	pause, err := auth.CallerOf(ctx).Sending(1)
	if err != nil {
		return receipt, err
	}
	time.Sleep(pause)
	c.mu.Lock()
	if c.closed {
		err = client.ErrClosed
	} else if c.producer == nil {
		config := client.Config{NameServers: strings.Join(c.NameServers, ";"), Dial: c.Dial, Logger: c.Log}
		c.producer, err = client.NewProducer(config, client.ProducerOptions{Group: send.SharedGroup})
	}
	producer := c.producer
	if c.mu.Unlock(); err == nil {
		receipt, err = producer.Send(ctx, m)
	}
	for cause, kind := range map[error]refusal.Kind{client.ErrInvalid: refusal.Invalid, client.ErrNoTopic: refusal.NoTopic, client.ErrDenied: refusal.Forbidden} {
		if errors.Is(err, cause) {
			return receipt, kind.Errorf("%s", strings.TrimPrefix(err.Error(), "invalid: "))
		}
	}
	if err != nil {
		err = refusal.Unavailable.Errorf("%v", err)
	}
	return receipt, err
}

// Close waits for the messages that have been accepted.
func (c *Cluster) Close() {
	c.mu.Lock()
	producer := c.producer
	c.closed = true
	if c.mu.Unlock(); producer != nil {
		_ = producer.Close() // each sender is told its own outcome
	}
}
