package sdksuite

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"io"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/apache/rocketmq-client-go/v2/rlog"

	"github.com/apogee/apogee/compat/internal/harness"
)

func init() { rlog.SetLogLevel("fatal") } // the classic producer returns its errors

// A request is something that a scenario wants done.
type request struct {
	Action   string         // topic, group, classic-send or outage
	Name     string         // of the topic or the group
	Type     string         // a topic's message.type
	Settings map[string]any // how a group differs from the default, by RocketMQ's names
	Body     string         // to send

	done chan struct{}
}

// The requests of mqadmin updateTopic and updateSubGroup, which would start a JVM for each scenario.
const (
	updateTopic = 17
	updateGroup = 200
)

func (s stage) serve(t *testing.T, q request) {
	switch q.Action {
	case "topic":
		s.call(t, updateTopic, map[string]string{
			"topic": q.Name, "defaultTopic": "TBW102", "readQueueNums": "4", "writeQueueNums": "4", "perm": "6",
			"topicFilterType": "SINGLE_TAG", "order": "false", "attributes": "+message.type=" + q.Type,
		}, nil)
	case "group":
		q.Settings["groupName"] = q.Name
		body, err := json.Marshal(q.Settings)
		must(t, err)
		s.call(t, updateGroup, nil, body)
	case "classic-send":
		s.classicSend(t, q.Name, q.Body)
	case "outage":
		s.outage()
	default:
		t.Fatalf("a scenario asks for the unknown action %q", q.Action)
	}
}

// call makes one request of the classic protocol.
func (s stage) call(t *testing.T, code int, fields map[string]string, body []byte) {
	header, err := json.Marshal(map[string]any{"code": code, "language": "GO", "opaque": 1, "extFields": fields})
	must(t, err)
	conn, err := net.Dial("tcp", s.broker)
	must(t, err)
	defer conn.Close()
	must(t, conn.SetDeadline(time.Now().Add(harness.Patience)))
	be := binary.BigEndian
	lengths := be.AppendUint32(be.AppendUint32(nil, uint32(4+len(header)+len(body))), uint32(len(header)))
	_, err = conn.Write(slices.Concat(lengths, header, body))
	must(t, err)
	_, err = io.ReadFull(conn, lengths)
	must(t, err)
	var reply struct {
		Code   int
		Remark string
	}
	must(t, json.NewDecoder(conn).Decode(&reply))
	if reply.Code != 0 {
		t.Fatalf("request %d %v %s: code %d: %s", code, fields, body, reply.Code, reply.Remark)
	}
}

// classicSend sends with the stock Go client, which is told to compress every body.
func (s stage) classicSend(t *testing.T, topic, body string) {
	p, err := rocketmq.NewProducer(producer.WithNameServer([]string{s.namesrv}), producer.WithGroupName("classic"),
		producer.WithInstanceName(topic), producer.WithCompressMsgBodyOverHowmuch(1), producer.WithSendMsgTimeout(harness.Patience))
	must(t, err)
	must(t, p.Start())
	defer func() { _ = p.Shutdown() }()
	m := primitive.NewMessage(topic, []byte(body)).WithTag("classic").WithKeys([]string{"k1", "k2"})
	m.WithProperty("colour", "red")
	_, err = p.SendSync(context.Background(), m)
	must(t, err)
	if !m.Compress {
		t.Fatal("the classic producer did not compress the body")
	}
}
