package client_test

import (
	"context"
	"io"
	"net"
	"sync/atomic"
	"testing"

	"github.com/apogee/apogee/client"
	"github.com/apogee/apogee/internal/wire"
)

// refusing returns a config whose requests are answered with the code that refusal gives, or if that
// is success, by the broker. It stands in for RocketMQ, which compat/ownclient has for real.
func (w *world) refusing(refusal func(wire.Code) wire.Code) client.Config {
	config := w.config()
	dial := config.Dial
	config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		broker, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		near, far := net.Pipe()
		go io.Copy(far, broker) //nolint:errcheck // it ends when the client hangs up
		go func() {
			defer broker.Close()
			requests := wire.NewReader(far, nil)
			for r, err := requests.Next(); err == nil; r, err = requests.Next() {
				var e wire.Encoder
				if code := refusal(r.Code); code != wire.Success {
					e.Begin(r.Response(code), "refused")
					e.End(0)
					_, _ = far.Write(e.B)
					continue
				}
				e.Begin(r.Header, "")
				for _, f := range r.Fields {
					e.String(string(f.Name), string(f.Value))
				}
				e.EndWithBody(r.Body)
				_, _ = broker.Write(e.B)
			}
		}()
		return near, nil
	}
	return config
}

func TestAManualReaderCommitsForAGroupThatOnlyAPullCreates(t *testing.T) {
	inWorld(t, func(w *world) {
		w.createTopic("orders", 1)
		w.send(w.producer(), "a b")
		var exists atomic.Bool
		config := w.refusing(func(code wire.Code) wire.Code {
			if code == wire.PullMessage {
				exists.Store(true)
			} else if code == wire.UpdateConsumerOffset && !exists.Load() {
				return wire.GroupNotExist
			}
			return wire.Success
		})
		r, err := client.NewReader(ctx, config, client.ReaderOptions{Group: "billing", Manual: true, Subscriptions: orders, Start: client.First()})
		w.must(err)
		defer func() { w.must(r.Close()) }()
		w.must(r.Assign(ctx, client.Queue{Topic: "orders", Broker: w.stored("orders")[0].Queue.Broker}))
		w.want("what is read", bodies(read(r)), "a b")
		w.must(r.Commit(ctx))
		w.want("the offset", w.committed(0), 2)
	})
}

func TestAUserWhoMayOnlySubscribeCanStartFromTheFirst(t *testing.T) {
	inWorld(t, func(w *world) {
		w.createTopic("orders", 1)
		w.send(w.producer(), "a b")
		var banned atomic.Bool
		config := w.refusing(func(code wire.Code) wire.Code {
			if code == wire.GetMinOffset || code == wire.GetMaxOffset && banned.Load() {
				return wire.NoPermission
			}
			return wire.Success
		})
		options := client.ReaderOptions{Subscriptions: orders, Start: client.First()}
		r, err := client.NewReader(ctx, config, options)
		w.must(err)
		defer func() { w.must(r.Close()) }()
		w.want("what is read", bodies(read(r)), "a b")
		banned.Store(true)
		_, err = client.NewReader(ctx, config, options)
		w.wantError(err, client.ErrDenied, "refused")
	})
}
