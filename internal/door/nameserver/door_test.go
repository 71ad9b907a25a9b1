package nameserver_test

import (
	"context"
	"hash/crc32"
	"log/slog"
	"math"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/apogee/apogee/internal/clock"
	"github.com/apogee/apogee/internal/door/nameserver"
	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/namesrv"
	"github.com/apogee/apogee/internal/transport"
	"github.com/apogee/apogee/internal/wire"
	"github.com/apogee/apogee/internal/wire/wiretest"
)

type fields = wiretest.Fields

// A fixture is a client of a name server whose attached broker-a has Orders and the template.
type fixture struct {
	*wiretest.Client
	clock    *clock.Fake
	server   *transport.Server
	door     *nameserver.Door
	registry *namesrv.Registry
}

func setUp(t *testing.T) fixture {
	c, log := clock.NewFake(time.Unix(1e9, 0)), slog.New(slog.DiscardHandler)
	registry := namesrv.New(c, log)
	t.Cleanup(registry.Close)
	local := registry.Attach(namesrv.Broker{Cluster: "east", Name: "broker-a", Address: ":10911"})
	local.PutTopic("Orders", namesrv.Queues{Read: 3, Write: 2, Perm: 6, SysFlag: 1})
	local.PutTopic(message.TemplateTopic, namesrv.Queues{Read: 8, Write: 8, Perm: 7})
	f := fixture{clock: c, registry: registry, door: nameserver.New(registry), server: transport.NewServer(transport.DefaultLimits, c, log)}
	t.Cleanup(func() { f.server.Shutdown(context.Background()) })
	f.Client = f.connect(t, "127.0.0.1")
	return f
}

func (f fixture) connect(t *testing.T, ip string) *wiretest.Client {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", net.JoinHostPort(ip, "0"))
	if err != nil && ip == "::1" {
		t.Skipf("this machine has no IPv6 loopback: %v", err)
	} else if err != nil {
		t.Fatal(err)
	}
	f.server.Accept(listener, f.door.Open)
	return wiretest.Dial(t, listener.Addr().String())
}

func (f fixture) route(topic string) *wiretest.Reply {
	return f.Call(wire.GetRoute, fields{"topic": topic}, nil)
}

func (f fixture) queues(topic string) wire.QueueData {
	var route wire.Route
	f.route(topic).OK().JSON(&route)
	return route.Queues[0]
}

func wantBody(t *testing.T, reply *wiretest.Reply, want string) {
	t.Helper()
	if got := string(reply.OK().Body); got != want {
		t.Errorf("got body\n%s\nwant\n%s", got, want)
	}
}

const (
	version = `{"counter":3,"stateVersion":0,"timestamp":1700000000000}`
	// The body of a Java broker's registration.
	topics = `{"filterServerList":[],"topicConfigSerializeWrapper":{"dataVersion":` + version + `,"mappingDataVersion":` + version + `,"topicConfigTable":{` +
		`"Bills":{"attributes":{},"order":false,"perm":6,"readQueueNums":5,"topicFilterType":"SINGLE_TAG","topicName":"Bills","topicSysFlag":0,"writeQueueNums":4},` +
		`"Fees":{"attributes":{},"order":false,"perm":4,"readQueueNums":1,"topicFilterType":"SINGLE_TAG","topicName":"Fees","topicSysFlag":0,"writeQueueNums":1}` +
		`},"topicQueueMappingDetailMap":{},"topicQueueMappingInfoMap":{}}}`
)

func javaBroker(id int, ip string) fields {
	return fields{
		"clusterName": "west", "brokerName": "broker-j", "brokerId": id, "brokerAddr": ip + ":10911", "haServerAddr": ip + ":10912",
		"compressed": false, "bodyCrc32": crc32.ChecksumIEEE([]byte(topics)) & math.MaxInt32,
	}
}

func TestRouteNamesTheAddressThatTheClientReached(t *testing.T) {
	for ip, address := range map[string]string{"127.0.0.1": "127.0.0.1:10911", "::1": "[::1]:10911"} {
		t.Run(ip, func(t *testing.T) {
			f := setUp(t)
			f.Client = f.connect(t, ip)
			for _, f.Header.Format = range []wire.Format{wire.JSON, wire.Binary} {
				wantBody(t, f.route("Orders"), `{"brokerDatas":[{"brokerAddrs":{"0":"`+address+`"},"brokerName":"broker-a","cluster":"east"}],"filterServerTable":{},`+
					`"queueDatas":[{"brokerName":"broker-a","perm":6,"readQueueNums":3,"topicSysFlag":1,"writeQueueNums":2}]}`)
			}
		})
	}
}

func TestLendingFollowsTheClientsLanguage(t *testing.T) {
	f := setUp(t)
	f.route("New").Want(wire.TopicNotExist, "No topic route info in name server for the topic: New", "create")
	if q := f.queues("%RETRY%g"); q.ReadQueues != 1 {
		t.Errorf("a retry topic was lent %+v", q)
	}
	f.Header.Language = wire.Go
	if q := f.queues("New"); q != (wire.QueueData{BrokerName: "broker-a", Perm: 6, ReadQueues: 4, WriteQueues: 4}) {
		t.Errorf("a Go client was lent %+v", q)
	}
}

func TestListings(t *testing.T) {
	f := setUp(t)
	f.Call(wire.RegisterBroker, javaBroker(0, "192.0.2.1"), topics).OK()
	wantBody(t, f.Call(wire.GetClusterInfo, nil, nil), `{"brokerAddrTable":{`+
		`"broker-a":{"brokerAddrs":{"0":"127.0.0.1:10911"},"brokerName":"broker-a","cluster":"east"},`+
		`"broker-j":{"brokerAddrs":{"0":"192.0.2.1:10911"},"brokerName":"broker-j","cluster":"west"}},`+
		`"clusterAddrTable":{"east":["broker-a"],"west":["broker-j"]}}`)
	wantBody(t, f.Call(wire.GetSystemTopics, nil, nil), `{"topicList":["broker-a","broker-j","east","west"],"brokerAddr":"127.0.0.1:10911"}`)
	wantBody(t, f.Call(wire.GetTopicsOfCluster, fields{"cluster": "west"}, nil), `{"topicList":["Bills","Fees"]}`)
	wantBody(t, f.Call(wire.GetTopicsOfCluster, fields{"cluster": "north"}, nil), `{"topicList":[]}`)

	for _, deletion := range []fields{{"topic": "Fees"}, {"topic": "Orders"}, {"topic": "Bills", "clusterName": "east"}} {
		f.Call(wire.DeleteTopicInNamesrv, deletion, nil).OK()
	}
	wantBody(t, f.Call(wire.GetAllTopics, nil, nil), `{"topicList":["Bills","Orders","TBW102"]}`)
}

func TestWritePermission(t *testing.T) {
	f := setUp(t)
	broker := fields{"brokerName": "broker-a"}
	if n, q := f.Call(wire.WipeWritePerm, broker, nil).OK().Int("wipeTopicCount"), f.queues("Orders"); n != 2 || q.Perm != 4 {
		t.Errorf("wiping counted %d topics and left %+v", n, q)
	}
	if n, q := f.Call(wire.AddWritePerm, broker, nil).OK().Int("addTopicCount"), f.queues("Orders"); n != 2 || q.Perm != 6 {
		t.Errorf("adding counted %d topics and left %+v", n, q)
	}
}

func TestKV(t *testing.T) {
	f := setUp(t)
	entry := fields{"namespace": "ORDER_TOPIC_CONFIG", "key": "Bills", "value": "broker-j:4"}
	const table = `{"table":{"Bills":"broker-j:4"}}`
	f.Call(wire.PutKVConfig, entry, nil).OK()
	if got := f.Call(wire.GetKVConfig, entry, nil).OK().Fields["value"]; got != entry["value"] {
		t.Errorf("read back %q", got)
	}
	wantBody(t, f.Call(wire.ListKVConfig, entry, nil), table)
	wantBody(t, f.Call(wire.RegisterBroker, javaBroker(0, "192.0.2.1"), topics), table)
	f.Call(wire.DeleteKVConfig, entry, nil).OK()
	f.Call(wire.GetKVConfig, entry, nil).Want(wire.QueryNotFound, "updateKvConfig")
	f.Call(wire.ListKVConfig, entry, nil).Want(wire.QueryNotFound, "updateKvConfig")
}

func TestLifeOfAJavaBroker(t *testing.T) {
	f := setUp(t)
	master, slave := javaBroker(0, "192.0.2.1"), javaBroker(1, "192.0.2.2")
	wantChanged := func(version, want string) {
		t.Helper()
		if got := f.Call(wire.QueryDataVersion, master, version).OK().Fields["changed"]; got != want {
			t.Errorf("version %s: changed is %q, want %s", version, got, want)
		}
	}
	wantMembers := func(addresses string) {
		t.Helper()
		wantBody(t, f.Call(wire.GetBrokerMembers, master, nil), `{"brokerMemberGroup":{"brokerAddrs":{`+addresses+`},"brokerName":"broker-j","cluster":"west"}}`)
	}
	wantChanged(version, "true")
	master["heartbeatTimeoutMillis"] = 10_000
	f.Call(wire.RegisterBroker, master, topics).OK()
	if got := f.Call(wire.RegisterBroker, slave, topics).OK().Fields; got["masterAddr"] != "192.0.2.1:10911" || got["haServerAddr"] != "192.0.2.1:10912" {
		t.Errorf("the slave was told %v", got)
	}
	if q := f.queues("Bills"); q != (wire.QueueData{BrokerName: "broker-j", Perm: 6, ReadQueues: 5, WriteQueues: 4}) {
		t.Errorf("Bills has %+v", q)
	}
	f.clock.Advance(9 * time.Second)
	wantChanged(version, "false")
	wantChanged(`{"counter":4}`, "true")
	wantBody(t, f.Call(wire.QueryDataVersion, master, version), version)
	f.clock.Advance(9 * time.Second)
	f.Call(wire.BrokerHeartbeat, master, nil).OK()
	f.clock.Advance(9 * time.Second)
	wantMembers(`"0":"192.0.2.1:10911","1":"192.0.2.2:10911"`)
	f.clock.Advance(time.Second)
	wantMembers(`"1":"192.0.2.2:10911"`)
	f.Call(wire.UnregisterBroker, slave, nil).OK()
	wantMembers("")
}

func TestBrokerLeavesWithItsConnection(t *testing.T) {
	f := setUp(t)
	broker := f.connect(t, "127.0.0.1")
	broker.Call(wire.RegisterBroker, javaBroker(0, "192.0.2.1"), topics).OK()
	f.route("Bills").OK()
	if err := broker.Socket.(*net.TCPConn).CloseWrite(); err != nil {
		t.Fatal(err)
	}
	broker.AwaitClose()
	f.route("Bills").Want(wire.TopicNotExist)
}

func TestBadRequestsChangeNothing(t *testing.T) {
	f := setUp(t)
	register := func(name string, value any, body string) *wiretest.Reply {
		header := javaBroker(0, "192.0.2.1")
		header[name] = value
		return f.Call(wire.RegisterBroker, header, body)
	}
	register("compressed", true, topics).Want(wire.NotSupported, "compressedRegister=false")
	register("bodyCrc32", 1, topics).Want(wire.InvalidParameter, "bodyCrc32")
	register("bodyCrc32", 0, topics[:100]).Want(wire.InvalidParameter, "JSON")
	register(wire.FieldStep, "leap", topics).Want(wire.NotSupported, "upgrade")
	register("brokerId", "x", topics).Want(wire.InvalidParameter, "brokerId")
	register("brokerName", "broker-a", topics).Want(wire.NoPermission, "another brokerName")
	f.Call(wire.SendMessage, nil, nil).Want(wire.NotSupported, "code 10")
	for _, code := range []wire.Code{100, 101, 102, 103, 104, 105, 205, 216, 219, 224, 322, 327, 901, 904} {
		f.Call(code, nil, nil).Want(wire.InvalidParameter, "missing")
	}
	wantBody(t, f.Call(wire.GetAllTopics, nil, nil), `{"topicList":["Orders","TBW102"]}`)
}

func TestOnlyAnApogeeBrokerMarksOrder(t *testing.T) {
	f := setUp(t)
	broker, ordered := javaBroker(0, "192.0.2.1"), strings.ReplaceAll(topics, `"order":false`, `"order":true`)
	delete(broker, "bodyCrc32")
	for _, tc := range []struct{ step, want string }{{"", ""}, {wire.StepBegin, ""}, {wire.StepEnd, "broker-j:4"}} {
		broker[wire.FieldStep] = tc.step
		answered := f.Call(wire.RegisterBroker, broker, ordered).OK().Fields[wire.FieldStep]
		var route wire.Route
		if f.route("Bills").OK().JSON(&route); route.OrderConf != tc.want || answered != tc.step {
			t.Errorf("step %q was answered as %q and left the order %q, want %q", tc.step, answered, route.OrderConf, tc.want)
		}
	}
}

func TestQueriesWaitForTheWarmUpAndBrokersDoNot(t *testing.T) {
	f := setUp(t)
	f.registry.WarmUp(time.Second)
	route, cluster := f.Send(wire.GetRoute, fields{"topic": "Bills"}, nil), f.Send(wire.GetClusterInfo, nil, nil)
	malformed := f.Send(wire.GetRoute, nil, nil)
	f.Call(wire.RegisterBroker, javaBroker(0, "192.0.2.1"), topics).OK()
	f.Call(wire.QueryDataVersion, javaBroker(0, "192.0.2.1"), version).OK()
	if early := f.Unclaimed(); len(early) > 0 {
		t.Errorf("%d queries were answered ahead of the broker", len(early))
	}
	for _, query := range []int32{route, cluster} {
		if body := string(f.Await(query).OK().Body); !strings.Contains(body, "broker-j") {
			t.Errorf("a query that waited got %s", body)
		}
	}
	f.Await(malformed).Want(wire.InvalidParameter, "topic")
}

func TestAMasterlessNameServerKeepsOnlyBrokersConnected(t *testing.T) {
	f := setUp(t)
	f.registry = namesrv.New(f.clock, slog.New(slog.DiscardHandler))
	t.Cleanup(f.registry.Close)
	f.door = nameserver.New(f.registry)
	slave := f.connect(t, "127.0.0.1")
	slave.Call(wire.RegisterBroker, javaBroker(1, "192.0.2.2"), topics).OK()
	for range 2 { // by the second client's end, the slave's turn is long past
		slave.Call(wire.GetRoute, fields{"topic": "Bills"}, nil).OK()
		f.Client = f.connect(t, "127.0.0.1")
		f.route("Bills").OK()
		f.AwaitClose()
	}
	slave.Call(wire.GetRoute, fields{"topic": "Bills"}, nil).OK()
}
