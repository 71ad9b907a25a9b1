//go:build unix

package chaos

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/apache/rocketmq-client-go/v2/rlog"
)

// goDriverVar holds name servers, and turns the test binary into the Go twin of Driver.java.
// The client's log and much of its state are global, so each load needs a process of its own.
const goDriverVar = "CHAOS_GO_DRIVER"

type goDriver struct {
	nameServers    []string
	pause, timeout time.Duration
	senders        sync.WaitGroup
	stopping       atomic.Bool
}

func driveGoClient(namesrv string, args []string) error {
	if err := rlog.SetOutputPath(logDir + "/client.log"); err != nil {
		return err
	}
	number := func(text string) int { n, _ := strconv.Atoi(text); return n } // the test wrote it
	d := &goDriver{
		nameServers: strings.Split(namesrv, ";"),
		pause:       time.Duration(number(args[1])) * time.Millisecond, timeout: time.Duration(number(args[2])) * time.Millisecond,
	}
	for _, arg := range args[3:] {
		kind, keys, _ := strings.Cut(arg, "=")
		topic := args[0] + "-" + kind
		if err := d.consume(topic); err != nil {
			return err
		}
		send, err := d.producer(topic)
		if err != nil {
			return err
		}
		for key := range number(keys) {
			d.senders.Go(func() { d.keepSending(topic, key, send) })
		}
	}
	orders := bufio.NewScanner(os.Stdin)
	orders.Scan()
	d.stopping.Store(true)
	d.senders.Wait()
	emit(event{verb: "stopped", topic: args[0]})
	orders.Scan()
	return nil
}

type sendFunc func(context.Context, ...*primitive.Message) (*primitive.SendResult, error)

func (d *goDriver) producer(topic string) (sendFunc, error) {
	opts := []producer.Option{
		producer.WithNsResolver(primitive.NewPassthroughResolver(d.nameServers)), producer.WithSendMsgTimeout(d.timeout),
		producer.WithGroupName(topic + "-producers"), producer.WithInstanceName(topic + "-producer"),
	}
	if kindOf(topic) != plain {
		opts = append(opts, producer.WithRetry(0)) // so a second copy can only be the broker's doing
	}
	if kindOf(topic) == ordered {
		opts = append(opts, producer.WithQueueSelector(producer.NewHashQueueSelector()))
	}
	if kindOf(topic) != txn {
		p, err := rocketmq.NewProducer(opts...)
		if err != nil {
			return nil, err
		}
		return p.SendSync, p.Start()
	}
	p, err := rocketmq.NewTransactionProducer(decider{}, opts...)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, m ...*primitive.Message) (*primitive.SendResult, error) {
		result, err := p.SendMessageInTransaction(ctx, m[0])
		if err != nil {
			return nil, err
		}
		return result.SendResult, nil
	}, p.Start()
}

func (d *goDriver) keepSending(topic string, key int, send sendFunc) {
	for step := 0; !d.stopping.Load(); step++ {
		began, e := time.Now(), event{verb: "failed", topic: topic, body: body{key: key, step: step}}
		m := primitive.NewMessage(topic, nil).WithShardingKey(strconv.Itoa(key))
		if kindOf(topic) == timer {
			e.due = began.UnixMilli() + int64(1000*(1+step%5))
			m.WithProperty("TIMER_DELIVER_MS", strconv.FormatInt(e.due, 10))
		}
		m.Body = []byte(e.body.String())
		switch result, err := send(context.Background(), m); {
		case err != nil:
			e.note = strings.ReplaceAll(err.Error(), "\n", " ")
		case result.Status != primitive.SendOK:
			e.note = fmt.Sprint("status ", result.Status)
		default:
			e.verb, e.queue, e.offset = "acked", queueName(result.MessageQueue), result.QueueOffset
			e.note = fmt.Sprint(time.Since(began).Milliseconds())
		}
		emit(e)
		time.Sleep(d.pause)
	}
}

// A decider leaves a quarter of transactions for the broker to ask about.
type decider struct{}

func (decider) ExecuteLocalTransaction(m *primitive.Message) primitive.LocalTransactionState {
	if parseBody(string(m.Body)).step%8 < 2 {
		return primitive.UnkonwnState
	}
	return outcome(m)
}

func (decider) CheckLocalTransaction(m *primitive.MessageExt) primitive.LocalTransactionState {
	return outcome(&m.Message)
}

func outcome(m *primitive.Message) primitive.LocalTransactionState {
	if parseBody(string(m.Body)).commits() {
		return primitive.CommitMessageState
	}
	return primitive.RollbackMessageState
}

func (d *goDriver) consume(topic string) error {
	c, err := rocketmq.NewPushConsumer(
		consumer.WithNsResolver(primitive.NewPassthroughResolver(d.nameServers)),
		consumer.WithGroupName(topic+"-consumers"), consumer.WithInstance(topic+"-consumer"),
		consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset), consumer.WithConsumerOrder(kindOf(topic) == ordered),
		// This client starts on a queue only once it has renewed the lock.
		consumer.WithRebalanceLockInterval(time.Second))
	if err != nil {
		return err
	}
	err = c.Subscribe(topic, consumer.MessageSelector{}, func(_ context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		for _, m := range messages {
			emit(event{verb: "got", topic: topic, body: parseBody(string(m.Body)), queue: queueName(m.Queue), offset: m.QueueOffset})
		}
		return consumer.ConsumeSuccess, nil
	})
	if err != nil {
		return err
	}
	return c.Start()
}

func queueName(q *primitive.MessageQueue) string { return fmt.Sprint(q.BrokerName, "/", q.QueueId) }

func emit(e event) {
	e.at = time.Now().UnixMilli()
	fmt.Println(e)
}
