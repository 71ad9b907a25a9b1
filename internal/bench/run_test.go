package bench

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/apogee/apogee/internal/server"
	"github.com/apogee/apogee/internal/wire"
)

// serve starts a server, and returns options for a run on it that ends by count.
func serve(t *testing.T) Options {
	t.Parallel()
	c := server.DefaultConfig()
	c.NamesrvPort, c.BrokerPort, c.GRPCPort, c.HTTPPort = 0, 0, 0, 0
	c.DataDir, c.FS, c.SegmentBytes, c.Log = "data", vfs.NewMem(), 1<<20, slog.New(slog.DiscardHandler)
	s, err := server.Start(c)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := s.Close(); err != nil {
			t.Error(err)
		}
	})
	o := Defaults()
	o.NameServer, o.Count, o.Duration, o.Timeout, o.BodyBytes, o.Connections = s.Namesrv, 1000, time.Hour, time.Minute, 100, 3
	return o
}

func wantNothingLeft(t *testing.T, o Options) {
	t.Helper()
	var list wire.TopicList
	if err := (&topic{nameServer: o.NameServer, timeout: o.Timeout}).ask(t.Context(), &list, wire.GetAllTopics); err != nil {
		t.Fatal(err)
	}
	if slices.ContainsFunc(list.Topics, func(name string) bool { return strings.Contains(name, "bench-") }) {
		t.Errorf("topics were left behind: %v", list.Topics)
	}
}

func TestEveryLoadAgainstApogee(t *testing.T) {
	for load, timed := range map[Load]string{Send: SendToAck, Pull: PullToReply, Latency: DueToReceipt} {
		for shape, batch := range map[string]int{"single": 1, "batched": 10} {
			t.Run(string(load)+"/"+shape, func(t *testing.T) {
				o := serve(t)
				o.Load, o.Batch = load, batch
				result, err := Run(t.Context(), o)
				if err != nil {
					t.Fatal(err)
				}
				if result.Messages != 1000 || result.Check != (Check{Acknowledged: 1000, Received: 1000}) ||
					len(result.Errors) > 0 || result.Latencies[0].Of != timed {
					t.Errorf("got %+v", result)
				}
				wantNothingLeft(t, o)
			})
		}
	}
}

func TestShapesAgainstApogee(t *testing.T) {
	for name, tc := range map[string]struct {
		shape    func(*Options)
		received int64
	}{
		"mixed":  {func(o *Options) { o.Mixed, o.Properties, o.BodyBytes = true, 20, 4096 }, 160},
		"sql":    {func(o *Options) { o.Load, o.SQL = Filtered, true }, 16},
		"groups": {func(o *Options) { o.Load, o.Groups = Latency, 3 }, 3 * 160},
	} {
		t.Run(name, func(t *testing.T) {
			o := serve(t)
			o.Count = 160
			tc.shape(&o)
			result, err := Run(t.Context(), o)
			if err != nil || result.Check != (Check{Acknowledged: 160, Received: tc.received}) || len(result.Errors) > 0 {
				t.Errorf("got %+v and %v", result, err)
			}
			wantNothingLeft(t, o)
		})
	}
}

func TestInterruptedRunRemovesItsTopic(t *testing.T) {
	o := serve(t)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	o.Load, o.Rate = Latency, 1
	o.AroundWindow = func() func() { interrupt(); return func() {} }
	if result, err := Run(ctx, o); result != nil || !errors.Is(err, context.Canceled) {
		t.Errorf("got %+v and %v", result, err)
	}
	wantNothingLeft(t, o)
}

func TestBadOptionsAreNamed(t *testing.T) {
	good := serve(t)
	for want, spoil := range map[string]func(*Options){
		"host:port":             func(o *Options) { o.NameServer = "127.0.0.1" },
		`no load named "peek"`:  func(o *Options) { o.Load = "peek" },
		`no master named "b"`:   func(o *Options) { o.Broker = "b" },
		"--size is 0":           func(o *Options) { o.BodyBytes = 0 },
		"--duration is -1s":     func(o *Options) { o.Duration = -time.Second },
		"less than one batch":   func(o *Options) { o.Count, o.Batch = 3, 4 },
		"limit of 4 MiB":        func(o *Options) { o.Batch, o.BodyBytes = 4, 1<<20 },
		"and add --connections": func(o *Options) { o.Batch = 500 },
	} {
		o := good
		spoil(&o)
		if _, err := Run(t.Context(), o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
