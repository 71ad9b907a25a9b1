// Package operate is the whole cluster as an operator sees it from any node. It asks the leader of
// each broker group, and joins the answers. The HTTP API and the console are built on it.
package operate

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/apogee/apogee/client"
	"github.com/apogee/apogee/internal/auth"
	"github.com/apogee/apogee/internal/broker/admin"
	"github.com/apogee/apogee/internal/guard"
	"github.com/apogee/apogee/internal/refusal"
	"github.com/apogee/apogee/internal/remote"
	"github.com/apogee/apogee/internal/wire"
)

// A broker group that has not answered a question in this time is left out. A change gets longer.
const askTimeout, changeTimeout = 5 * time.Second, 25 * time.Second

// A Directory knows the cluster's broker groups.
type Directory interface {
	// Current returns their names, in order.
	Current(ctx context.Context) ([]string, error)
	// Refresh has Current know of a group that has only just joined, which a change must not miss.
	Refresh(ctx context.Context)
	// Admin returns a group's admin service if it is led from this node, or else its master's address, or neither.
	Admin(ctx context.Context, group string) (here *admin.Service, address string)
}

// A Cluster is reached from one node. Set every exported field, and close it after use.
type Cluster struct {
	Directory   Directory
	NameServers []string
	Dial        remote.Dialer
	Pool        *remote.Pool
	Log         *slog.Logger
	Guard       *auth.Guard // nil if the node is open
	Now         func() time.Time

	mu       sync.Mutex
	producer *client.Producer
	closed   bool
}

// Reach says which broker groups an answer lacks.
type Reach struct {
	Unreachable []Absence `json:"unreachable,omitempty" doc:"Broker groups that did not answer, so what they have is missing"`
}

// An Absence is why a broker group did not answer.
type Absence struct {
	Broker string `json:"broker"`
	Error  string `json:"error"`
}

// whole refuses to go on without every group.
func (r Reach) whole(otherwise string) error {
	if len(r.Unreachable) == 0 {
		return nil
	}
	return refusal.Unavailable.Errorf("%s: %s; %s", r.Unreachable[0].Broker, r.Unreachable[0].Error, otherwise)
}

// ask calls one broker group's leader.
func ask[Q, A any](ctx context.Context, c *Cluster, broker string, call admin.Call[Q, A], question Q) (answer A, err error) {
	here, address := c.Directory.Admin(ctx, broker)
	if here != nil {
		if err := here.Store.Use(); err != nil {
			return answer, err
		}
		defer here.Store.Done()
		return call.Run(here, question)
	} else if address == "" {
		return answer, refusal.Unavailable.Errorf("%.100s has no master now; see apogee cluster status", broker)
	}
	body, err := json.Marshal(question)
	if err != nil {
		return answer, refusal.Invalid.Errorf("%v", err)
	}
	ctx, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	reply, err := c.Pool.Call(ctx, address, remote.Request{Code: wire.AdminCall, Fields: []string{"call", call.Name}, Body: body})
	if err != nil {
		return answer, refusal.Unavailable.Errorf("%v", err)
	}
	var envelope admin.Envelope[A]
	if err := json.Unmarshal(reply.Body, &envelope); err != nil {
		return answer, fmt.Errorf("the answer of %s is malformed: %w", address, err)
	} else if envelope.Refusal != nil {
		return answer, envelope.Refusal
	}
	return envelope.Answer, nil
}

// An answer is one broker group's.
type answer[A any] struct {
	broker string
	value  A
}

// gatherFrom asks some groups at once. One that lacks the topic, group or message is left out,
// unless all do.
func gatherFrom[Q, A any](ctx context.Context, c *Cluster, brokers []string, call admin.Call[Q, A], question func(broker string) Q) (answers []answer[A], reach Reach, err error) {
	var asking sync.WaitGroup
	values, failures := make([]A, len(brokers)), make([]error, len(brokers))
	for i, broker := range brokers {
		asking.Go(func() {
			defer func() { // the server's own guard does not reach this goroutine
				if cause := recover(); cause != nil {
					failures[i] = guard.Survive(cause)
				}
			}()
			values[i], failures[i] = ask(ctx, c, broker, call, question(broker))
		})
	}
	asking.Wait()
	var missing error
	for i, failure := range failures {
		switch kind := refusal.KindOf(failure); {
		case failure == nil:
			answers = append(answers, answer[A]{brokers[i], values[i]})
		case kind == refusal.NoTopic || kind == refusal.NoGroup || kind == refusal.NotFound:
			missing = failure
		case kind == refusal.Unavailable:
			reach.Unreachable = append(reach.Unreachable, Absence{brokers[i], failure.Error()})
		default:
			err = cmp.Or(err, failure)
		}
	}
	if len(answers) == 0 && missing != nil {
		err = cmp.Or(err, reach.whole("it may be there"), missing)
	}
	return answers, reach, err
}

// gather asks every group the same.
func gather[Q, A any](ctx context.Context, c *Cluster, call admin.Call[Q, A], question Q) ([]answer[A], Reach, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	brokers, err := c.Directory.Current(ctx)
	if err != nil {
		return nil, Reach{}, err
	}
	return gatherFrom(ctx, c, brokers, call, func(string) Q { return question })
}

// change has some groups do the same, and says so if only some have.
func change[Q, A any](ctx context.Context, c *Cluster, brokers []string, call admin.Call[Q, A], question Q) ([]answer[A], error) {
	answers, reach, err := gatherFrom(ctx, c, brokers, call, func(string) Q { return question })
	if err = cmp.Or(err, reach.whole("it may or may not have taken effect there, so try again")); err != nil && len(answers) > 0 {
		err = fmt.Errorf("only %s took the change: %w", strings.Join(brokersOf(answers), ", "), err)
	}
	return answers, err
}

func brokersOf[A any](answers []answer[A]) (brokers []string) {
	for _, a := range answers {
		brokers = append(brokers, a.broker)
	}
	return brokers
}

// known refuses a broker group that the cluster does not have.
func (c *Cluster) known(ctx context.Context, names ...string) error {
	brokers, err := c.Directory.Current(ctx)
	for _, name := range names {
		if err == nil && !slices.Contains(brokers, name) {
			return refusal.NotFound.Errorf("there is no broker group %.100q; this cluster has %s", name, strings.Join(brokers, ", "))
		}
	}
	return err
}

// join adds up the rows that have one key, and returns them in the keys' order.
func join[Row any](rows []Row, key func(Row) string, add func(sum *Row, more Row)) []Row {
	slices.SortStableFunc(rows, func(a, b Row) int { return cmp.Compare(key(a), key(b)) })
	joined := []Row{}
	for _, row := range rows {
		if last := len(joined) - 1; last >= 0 && key(joined[last]) == key(row) {
			add(&joined[last], row)
		} else {
			joined = append(joined, row)
		}
	}
	return joined
}
