package bench

import (
	"context"
	"fmt"

	"github.com/apogee/apogee/internal/wire"
)

// NewTopic creates a topic of o.Queues queues for another program's load, and a group of the same
// name. Neither is ever removed.
func NewTopic(ctx context.Context, o Options, fifo bool) (name string, err error) {
	t, err := findBroker(ctx, o.NameServer, o.Broker, o.Access, o.Timeout)
	if err != nil {
		return "", err
	}
	if t.attributes = "+message.type=NORMAL"; fifo {
		t.attributes = "+message.type=FIFO"
	}
	if err := t.create(ctx, o.Queues); err != nil {
		return "", err
	}
	return t.name, t.session(ctx, t.broker, func(c *conn) error {
		_, err := c.call(wire.UpdateGroup, fmt.Appendf(nil, `{"groupName":%s,"consumeMessageOrderly":%t}`, quote(t.name), fifo))
		return err
	})
}

// Reconfigure changes a setting, given as key=value, of a running RocketMQ broker.
func Reconfigure(ctx context.Context, o Options, setting string) error {
	const updateBrokerConfig wire.Code = 25
	t, err := findBroker(ctx, o.NameServer, o.Broker, o.Access, o.Timeout)
	if err != nil {
		return err
	}
	return t.session(ctx, t.broker, func(c *conn) error {
		_, err := c.call(updateBrokerConfig, []byte(setting))
		return err
	})
}
