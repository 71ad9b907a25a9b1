package bench

import (
	"context"
	"time"

	"github.com/apogee/apogee/internal/wire"
)

// FirstSend keeps trying a server that is starting, and returns as soon as it has accepted one
// message. The send itself creates its topic, which is left behind.
func FirstSend(ctx context.Context, nameServer string, a Access, limit time.Duration) error {
	a.User = a.Admin // a new server has no other
	content := newContent(Defaults().BodyBytes)
	return retry(ctx, limit, func() (bool, error) {
		t, err := findBroker(ctx, nameServer, "", a, limit)
		if err != nil {
			return false, err
		}
		t.queues = 1
		err = t.session(ctx, t.broker, func(c *conn) error {
			newSendFrames(t, content, 1).queue(c, 0, unixMilli(now()))
			_, err := c.await(wire.SendMessageV2)
			return err
		})
		return err == nil, err
	})
}
