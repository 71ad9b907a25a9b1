package bench

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/wire"
)

// A topic is a run's own topic and consumer group, on one broker.
type topic struct {
	name, group        string
	queues             int
	nameServer, broker string // addresses
	brokerName         string
	timeout            time.Duration
	access             Access
	attributes         string
	created            bool
}

// findBroker names a new topic on the given broker, or on the first that has a master.
func findBroker(ctx context.Context, nameServer, brokerName string, a Access, timeout time.Duration) (*topic, error) {
	name := "bench-" + rand.Text()[:8]
	t := &topic{name: name, group: name + "-group", nameServer: nameServer, access: a, timeout: timeout}
	var cluster wire.ClusterInfo
	if err := t.ask(ctx, &cluster, wire.GetClusterInfo); err != nil {
		return nil, fmt.Errorf("cannot list the brokers of the name server at %s: %w", nameServer, err)
	}
	names := slices.Sorted(maps.Keys(cluster.Brokers))
	for _, name := range names {
		if master := cluster.Brokers[name].Addresses[0]; master != "" && (brokerName == "" || brokerName == name) {
			t.brokerName, t.broker = name, master
			return t, nil
		}
	}
	if brokerName != "" {
		return nil, fmt.Errorf("the name server at %s knows no master named %q; its brokers are %q", nameServer, brokerName, names)
	}
	return nil, fmt.Errorf("no master is registered with the name server at %s; start a broker, or wait for it to register", nameServer)
}

// sibling names another topic and group on the same broker.
func (t *topic) sibling(number int) *topic {
	other := *t
	other.name = t.name + "-" + strconv.Itoa(number)
	other.group = other.name + "-group"
	return &other
}

// forGroup returns the topic as its nth group reads it.
func (t *topic) forGroup(nth int) *topic {
	other := *t
	if nth > 0 {
		other.group = t.sibling(nth).group
	}
	return &other
}

// session lends a connection to use. None is kept, since servers close idle ones in a long run.
func (t *topic) session(ctx context.Context, address string, use func(*conn) error) error {
	c, err := t.dial(ctx, address, t.access.Admin)
	if err != nil {
		return err
	}
	defer c.close()
	return use(c)
}

// ask makes a request of the name server and decodes the reply's body.
func (t *topic) ask(ctx context.Context, into any, code wire.Code, fields ...string) error {
	return t.session(ctx, t.nameServer, func(c *conn) error {
		reply, err := c.call(code, nil, fields...)
		if err != nil {
			return err
		}
		return wire.UnmarshalBody(reply.Body, into)
	})
}

func (t *topic) tell(ctx context.Context, address string, code wire.Code, fields ...string) error {
	return t.session(ctx, address, func(c *conn) error {
		_, err := c.call(code, nil, fields...)
		return err
	})
}

// create returns once the topic has a route. RocketMQ registers it a little after answering.
func (t *topic) create(ctx context.Context, queues int) error {
	t.queues = queues
	err := t.session(ctx, t.broker, t.put)
	t.created = err == nil || ctx.Err() != nil // an interrupted request may have arrived
	if err != nil {
		return fmt.Errorf("cannot create the topic %s on %s: %w", t.name, t.brokerName, err)
	}
	return t.awaitRoute(ctx)
}

func (t *topic) put(c *conn) error {
	count := strconv.Itoa(t.queues)
	_, err := c.call(wire.UpdateTopic, nil, "topic", t.name, "defaultTopic", message.TemplateTopic,
		"readQueueNums", count, "writeQueueNums", count, "perm", strconv.Itoa(int(message.PermRead|message.PermWrite)),
		"topicFilterType", "SINGLE_TAG", "topicSysFlag", "0", "order", "false", "attributes", t.attributes)
	return err
}

func (t *topic) awaitRoute(ctx context.Context) error {
	// A registration that loses a race is made good by the next regular one, 30 s later.
	const registrationPeriod = 30 * time.Second
	return retry(ctx, registrationPeriod+t.timeout, func() (bool, error) {
		var route wire.Route
		if err := t.ask(ctx, &route, wire.GetRoute, "topic", t.name); err != nil {
			return false, fmt.Errorf("the topic %s was created but has no route: %w", t.name, err)
		}
		for _, broker := range route.Brokers {
			if broker.Name == t.brokerName && broker.Addresses[0] != "" {
				t.broker = broker.Addresses[0]
				return true, nil
			}
		}
		return false, fmt.Errorf("the route of %s lacks a master for %s; check that broker's log", t.name, t.brokerName)
	})
}

// ends returns each queue's next offset. RocketMQ indexes a message after acknowledging it, so
// ends waits for the expected offsets; if they never come, the check will find messages lost.
func (t *topic) ends(ctx context.Context, expected []int64) ([]int64, error) {
	ends := make([]int64, t.queues)
	err := t.session(ctx, t.broker, func(c *conn) error {
		return retry(ctx, t.timeout, func() (bool, error) {
			err := t.askEnds(c, func(queue int, end int64) { ends[queue] = end })
			return err != nil || reached(ends, expected), err
		})
	})
	if err != nil {
		return nil, fmt.Errorf("cannot read %s back: %w", t.name, err)
	}
	return ends, nil
}

// askEnds asks for every queue's next offset in one write, and passes on each as it comes.
func (t *topic) askEnds(c *conn, take func(queue int, end int64)) error {
	for queue := range t.queues {
		c.queue(wire.GetMaxOffset, queue, nil, "topic", t.name, "queueId", strconv.Itoa(queue))
	}
	for range t.queues {
		reply, err := c.await(wire.GetMaxOffset)
		if err != nil {
			return err
		}
		p, queue := reply.Params(), int(reply.Opaque)
		end := p.Int64("offset")
		if p.Err != nil {
			return p.Err
		}
		if queue < 0 || queue >= t.queues {
			return strayReply(reply)
		}
		take(queue, end)
	}
	return nil
}

func reached(ends, expected []int64) bool {
	for queue, want := range expected {
		if ends[queue] < want {
			return false
		}
	}
	return true
}

// remove deletes the topic, its groups, and the retry topics that their heartbeats created.
func (t *topic) remove(ctx context.Context, groups int) (err error) {
	if !t.created {
		return nil
	}
	names := []string{t.name}
	for nth := 0; nth < groups && err == nil; nth++ {
		group := t.forGroup(nth).group
		names = append(names, message.RetryPrefix+group)
		err = t.tell(ctx, t.broker, wire.DeleteGroup, "groupName", group, "cleanOffset", "true")
	}
	for _, name := range names {
		if err == nil {
			err = t.tell(ctx, t.broker, wire.DeleteTopicInBroker, "topic", name)
		}
		if err == nil {
			err = t.tell(ctx, t.nameServer, wire.DeleteTopicInNamesrv, "topic", name)
		}
	}
	if err != nil {
		return fmt.Errorf("the topic %s and the group %s are left for you to delete: %w", t.name, t.group, err)
	}
	return nil
}
