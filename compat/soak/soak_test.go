// Package soak keeps Apogee under every kind of message, with retention running and consumers
// coming and going. It checks each message, and on a long run that nothing grows.
//
//	go test ./soak -v -timeout 40m -duration 30m            # one node
//	go test ./soak -v -timeout 40m -duration 30m -cluster   # three in mutual backup
package soak

import (
	"context"
	"flag"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apogee/apogee/client"
	"github.com/apogee/apogee/compat/internal/harness"
)

var (
	duration = flag.Duration("duration", 6*time.Second, "how long to send; growth is judged from 10m up")
	cluster  = flag.Bool("cluster", false, "run three nodes in mutual backup")
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

type soak struct {
	*testing.T
	cluster  *harness.Cluster
	config   client.Config
	producer *client.Producer

	sending         context.Context // ends with the duration
	loads           sync.WaitGroup
	streams         []*stream
	latencies       latencies
	joins, requests atomic.Int64
}

func TestSoak(t *testing.T) {
	s := start(t)
	var stop context.CancelFunc
	s.sending, stop = context.WithTimeout(t.Context(), *duration)
	defer s.loads.Wait()
	defer stop()
	for _, load := range []func(){s.plain, s.batches, s.ordered, s.timers, s.transactions, s.failures, s.requestReply, s.popped, s.fifo, s.priority, s.lite} {
		load()
	}
	history := s.watch()
	if s.loads.Wait(); t.Failed() {
		return
	}
	for _, st := range s.streams {
		harness.Await(t, 2*harness.Patience, st.unfinished)
	}
	for _, st := range s.streams {
		t.Log(st)
		for _, fault := range st.faults() {
			t.Error(fault)
		}
	}
	t.Logf("%d requests were answered, and %d consumers joined", s.requests.Load(), s.joins.Load())
	if *duration >= 10*time.Minute {
		for _, fault := range growth(history) {
			t.Error(fault)
		}
	}
}

func start(t *testing.T) *soak {
	s := &soak{T: t, cluster: harness.NewCluster(t)}
	flags := []string{"--retention", "1m", "--max-disk", "3GiB", "--message-delay-level", "1s 1s 1s 1s"}
	if *cluster {
		s.cluster.Trio(flags...)
		s.cluster.AwaitSettled(3, 3)
	} else {
		n := s.cluster.NewNode()
		n.Launch("serve", flags...)
		n.AwaitHealthy()
		s.cluster.NameServers = []string{n.Namesrv()}
	}
	s.config = client.Config{NameServers: s.cluster.Namesrv(), Logger: slog.New(slog.DiscardHandler)}
	var err error
	s.producer, err = client.NewProducer(s.config, client.ProducerOptions{Timeout: harness.Patience, Group: "soak", Check: checkBack})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.ok(s.producer.Close()) })
	return s
}

// ok fails the test on an error, from any goroutine.
func (s *soak) ok(err error) bool {
	if s.Helper(); err != nil {
		s.Error(err)
	}
	return err == nil
}

func (s *soak) newStream(topic string, ordered bool) *stream {
	r, err := s.api("PUT", "/api/v1/topics/"+topic, s.cluster.Nodes[0])
	if err != nil {
		s.Fatalf("%v: %s", err, r)
	}
	st := &stream{topic: topic, ordered: ordered}
	s.streams = append(s.streams, st)
	return st
}

// repeat takes a step so many times a second, and at least once, until sending ends or the test fails.
func (s *soak) repeat(rate int, step func()) {
	s.loads.Go(func() {
		ticks := time.NewTicker(time.Second / time.Duration(rate))
		defer ticks.Stop()
		for step(); s.sending.Err() == nil && !s.Failed(); step() {
			<-ticks.C
		}
	})
}

// churn keeps two members in a group, and replaces the older every few seconds. The last two stay to the end.
func (s *soak) churn(join func() (leave func())) {
	members := []func(){join(), join()}
	s.Cleanup(func() {
		for _, leave := range members {
			leave()
		}
	})
	s.loads.Go(func() {
		for {
			select {
			case <-s.sending.Done():
				return
			case <-time.After(min(7*time.Second, *duration/3)):
				members = append(members, join())
				members[0]()
				members = members[1:]
				s.joins.Add(1)
			}
		}
	})
}
