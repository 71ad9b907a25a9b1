package bench

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/wire"
)

const (
	// creators is how many connections create topics, each one at a time.
	creators = 8
	// checkedTopics is how many of a fleet's topics are read back.
	checkedTopics = 8
)

// A Fleet is many topics on one broker. It outlasts restarts of the server, and is never removed.
type Fleet struct {
	model  *topic
	topics []*topic // shuffled, so that sends do not follow the server's memory layout

	latest *run      // the sends that Check reads back
	starts [][]int64 // where they begin in the checked topics
}

// NewFleet returns a fleet with no topics yet. Each will have o.Queues queues.
func NewFleet(ctx context.Context, o Options) (*Fleet, error) {
	model, err := findBroker(ctx, o.NameServer, o.Broker, o.Access, o.Timeout)
	if err != nil {
		return nil, err
	}
	model.queues = o.Queues
	return &Fleet{model: model}, nil
}

// Grow creates topics until there are count, and returns once the last has a route.
func (f *Fleet) Grow(ctx context.Context, count int) error {
	first := f.name(count)
	var wg sync.WaitGroup
	failures := make([]error, creators)
	for creator := range creators {
		wg.Go(func() {
			failures[creator] = f.model.session(ctx, f.model.broker, func(c *conn) (err error) {
				for i := first + creator; i < count && err == nil; i += creators {
					err = f.topics[i].put(c)
				}
				return err
			})
		})
	}
	wg.Wait()
	return f.settle(ctx, cmp.Or(failures...))
}

// GrowAtOnce is Grow in one request. RocketMQ saves and registers all of its topics after each.
func (f *Fleet) GrowAtOnce(ctx context.Context, count int) error {
	var configs []string
	first := f.name(count)
	for _, t := range f.topics[first:] {
		configs = append(configs, fmt.Sprintf(`{"topicName":%s,"readQueueNums":%d,"writeQueueNums":%[2]d,"perm":%d}`,
			quote(t.name), t.queues, message.PermRead|message.PermWrite))
	}
	return f.settle(ctx, f.model.session(ctx, f.model.broker, func(c *conn) error {
		_, err := c.call(wire.UpdateTopicList, []byte(`{"topicConfigList":[`+strings.Join(configs, ",")+`]}`))
		return err
	}))
}

// name adds topics that are yet to be created, and returns where they begin.
func (f *Fleet) name(count int) (first int) {
	first = len(f.topics)
	for number := first; number < count; number++ {
		f.topics = append(f.topics, f.model.sibling(number))
	}
	return first
}

// settle follows the creating of topics, which ended with failure.
func (f *Fleet) settle(ctx context.Context, failure error) error {
	count := len(f.topics)
	if failure != nil {
		return fmt.Errorf("cannot create %d topics: %w", count, failure)
	}
	err := f.topics[count-1].awaitRoute(ctx)
	rand.Shuffle(count, func(i, j int) { f.topics[i], f.topics[j] = f.topics[j], f.topics[i] })
	return err
}

// Subscribe gives each run of topics a group, which is at the start of every queue there. The groups
// are named group-0 and so on.
func (f *Fleet) Subscribe(ctx context.Context, topicsOfGroup int) error {
	return f.model.session(ctx, f.model.broker, func(c *conn) (err error) {
		for first := 0; first < len(f.topics) && err == nil; first += topicsOfGroup {
			err = subscribe(c, fmt.Sprint("group-", first/topicsOfGroup), f.topics[first:min(first+topicsOfGroup, len(f.topics))]...)
		}
		return err
	})
}

func subscribe(c *conn, group string, topics ...*topic) (err error) {
	requests := 0
	for _, t := range topics {
		for queue := range t.queues {
			c.queue(wire.UpdateConsumerOffset, 0, nil, "consumerGroup", group, "topic", t.name, "queueId", strconv.Itoa(queue), "commitOffset", "0")
			requests++
		}
	}
	for ; requests > 0 && err == nil; requests-- {
		_, err = c.await(wire.UpdateConsumerOffset)
	}
	return err
}

// List times the name server's and the broker's lists of topics, each to its last byte, and
// demands the whole fleet in both.
func (f *Fleet) List(ctx context.Context) (nameServer, broker time.Duration, err error) {
	var names wire.TopicList
	var configs wire.TopicConfigs
	if nameServer, err = f.list(ctx, f.model.nameServer, wire.GetAllTopics, &names); err != nil {
		return 0, 0, err
	}
	if broker, err = f.list(ctx, f.model.broker, wire.GetAllTopicConfigs, &configs); err != nil {
		return 0, 0, err
	}
	slices.Sort(names.Topics)
	for _, t := range f.topics {
		if _, named := slices.BinarySearch(names.Topics, t.name); !named {
			return 0, 0, fmt.Errorf("the check failed: %s was created, but the name server does not list it", t.name)
		}
		if listed := configs.Topics[t.name].WriteQueues; listed != t.queues {
			return 0, 0, fmt.Errorf("the check failed: %s was created with %d queues, but the broker lists %d", t.name, t.queues, listed)
		}
	}
	return nameServer, broker, nil
}

func (f *Fleet) list(ctx context.Context, address string, code wire.Code, into any) (took time.Duration, err error) {
	err = f.model.session(ctx, address, func(c *conn) error {
		start := now()
		reply, err := c.call(code, nil)
		if err != nil {
			return err
		}
		took = c.readAt - start
		return wire.UnmarshalBody(reply.Body, into)
	})
	return took, err
}

// Send is the [Send] load spread over every queue in turn, with no two sends in a row to one
// topic. Follow it with [Fleet.Check].
func (f *Fleet) Send(ctx context.Context, o Options) (*Result, error) {
	o.Queues = f.model.queues
	if err := o.check(); err != nil {
		return nil, err
	}
	r, count := newRun(o, f.model), len(f.topics)
	r.ledger.wanted = func(number int) bool { return number/o.Batch%count < checkedTopics }
	r.frames.shapes = make([]sendShape, count*o.Queues)
	for i, t := range f.topics {
		for queue, shape := range newSendFrames(t, r.content, o.Batch).shapes {
			r.frames.shapes[queue*count+i] = shape
		}
	}
	f.latest, f.starts = r, nil
	for _, t := range f.topics[:min(count, checkedTopics)] {
		ends, err := t.ends(ctx, nil)
		if err != nil {
			return nil, err
		}
		f.starts = append(f.starts, ends)
	}
	runtime.GC() // or the garbage of building the frames is collected within the window
	return &r.result, cmp.Or(r.timeSends(ctx), ctx.Err(), r.faults.err())
}

// Check reads back all that the latest Send put in a few random topics. RocketMQ indexes a
// message after acknowledging it, so the reading is repeated for a while if any is missing.
func (f *Fleet) Check(ctx context.Context) error {
	r := f.latest
	err := retry(ctx, r.Timeout, func() (bool, error) {
		r.ledger.forgetReceipts()
		for i, start := range f.starts {
			if _, err := r.on(f.topics[i]).readRest(ctx, slices.Clone(start)); err != nil {
				return true, err
			}
		}
		return r.ledger.check().Lost == 0, nil
	})
	return cmp.Or(err, ctx.Err(), r.ledger.check().err())
}
