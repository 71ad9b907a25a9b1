package mqadmin

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/rlog"

	"github.com/apogee/apogee/client"
	"github.com/apogee/apogee/compat/internal/harness"
)

// A shop has six messages in queue 0 of the topic orders. The group billing is online, wants the tag
// a, and has read them all. The group audit has read four and left.
type shop struct {
	*driver
	billing      string // its client's id
	id, offsetID string // of the first message
	onApogee     bool
}

// The steps share one JVM and one story, so they are not subtests.
func TestEveryCommandAndPage(t *testing.T) {
	server := harness.Own(t, harness.Options{})
	s := &shop{driver: newDriver(t, server.Namesrv, server.Broker), onApogee: harness.Kind() == harness.Apogee}
	s.open()
	s.figures()
	s.dashboard()
	s.clients()
	s.lookUps()
	s.exports()
	s.offsets()
	s.sends()
	s.topicsAndGroups()
	s.nameServer()
	if s.onApogee {
		s.liteTopics()
		s.goClients(server.Namesrv)
		s.refusals()
		s.documented()
	}
}

func (s *shop) open() {
	s.want("updateTopic -c DefaultCluster -t orders -r 2 -w 2 -a +message.type=NORMAL", "create topic to BROKER success")
	s.await("topicRoute -t orders", `"writeQueueNums": ?2`, "BROKER")
	s.id, s.offsetID, _ = strings.Cut(s.want("send orders a first"), " ")
	for _, rest := range []string{"b second", "a third", "a poison"} {
		s.want("send orders " + rest)
	}
	s.billing = s.want("consume billing orders a")
	s.want("consume audit orders *")
	s.await("consumerProgress -g audit", "^orders broker-a 0 4 4 0 0 20")
	s.want("leave audit")
	s.want("send orders a fifth")
	s.want("send orders a sixth")
	s.await("consumerProgress -g billing", "^orders broker-a 0 6 6 0 0 20")
}

// exactly is for figures that RocketMQ samples only now and then, or counts in another way.
func (s *shop) exactly(patterns ...string) []string {
	if !s.onApogee {
		return nil
	}
	return patterns
}

const positive = `(0\.0*[1-9]|[1-9])[\d.]*`

func (s *shop) figures() {
	s.want("clusterList", append(s.exactly(`Apogee/\S+ `+positive+`\(-,-ms\) `+positive+`\(`, "!null"), `^DefaultCluster broker-a 0 BROKER .* 0\.\d\d [01]\.\d{4} true`)...)
	s.want("clusterList -m", `^DefaultCluster broker-a \d+ \d+ \d+ \d+$`)
	s.want("brokerStatus -b BROKER", "^brokerActive : true", `^msgPutTotalTodayNow : ([6-9]|\d\d)$`, "^timerCongestNum : 0")
	s.want("getBrokerConfig -c DefaultCluster", append(s.exactly("!/"), "^brokerName = broker-a", "^flushDiskType = SYNC_FLUSH", "^brokerRole = ASYNC_MASTER")...)
	s.want("statsAll", append(s.exactly("^orders audit 2 "+positive+" "+positive+" 6 4$", "^orders billing 0 .* 6 5$"), "^orders audit 2 ")...)
	s.want("topicStatus -t orders", "^broker-a 0 0 6 20", "^broker-a 1 0 0")
	s.want("consumerProgress -g audit", append(s.exactly("^Consume TPS: "+positive), "^orders broker-a 0 6 4 2 0 20", "^Consume Diff Total: 2$")...)
	s.want("consumerProgress", `^audit 0 OFFLINE \d+ 2$`, `^billing 1 V5_5_1 PUSH CLUSTERING \d+ 0$`)
	s.want("brokerConsumeStats -b BROKER", "^orders audit broker-a 0 6 4 2 20", "^orders billing broker-a 0 6 6 0 20", "^Diff Total: 2$")
	s.want("queryCq -t orders -q 0 -i 1 -c 2 -g billing", append(s.exactly("tagsCode=98.*eval=false", "tagsCode=97.*eval=true"), "max: 6, min: 0", "idx: 2", "!idx: 3")...)
	s.await("startMonitoring", "consumerGroup=billing, topic=orders, undoneMsgsTotal=0")
}

func (s *shop) dashboard() {
	if s.onApogee {
		s.want("page overview orders", "^flowing true listed true", "^in 6$", "^out audit 4$", "^out billing 5$")
		s.refused("page acl", "open to all, so it has no users")
	}
	s.want("page cluster", `putTps=\d`, `getTransferredTps=\d`, `msgGetTotalYesterdayMorning=0`, "brokerVersionDesc=", "config .*brokerName=broker-a")
	s.want("page topic orders", "^system .*RMQ_SYS_TRACE_TOPIC.*TBW102", "message.type=NORMAL", "^queues 2 2", "^queue 0 0 6", "^lag audit 2", "^lag billing 0", "!TOOLS")
	s.want("page consumer billing", "^listed true", "^lag 0 retries 16", "^stack true", "^"+s.billing+" orders 1")
	s.await("page producer shop orders", "@shop JAVA")
	s.want("page browse orders", "^first "+s.id, "^sixth ")
	s.want("page message orders second", "^body second", "^billing CONSUMED_BUT_FILTERED", "^audit NOT_ONLINE", "!TOOLS")
	s.want("page resend billing "+s.billing+" orders "+s.id, "CR_SUCCESS")
	letter := strings.TrimPrefix(s.want("page browse %DLQ%billing", `\Apoison \w+\n\z`), "poison ")
	s.want("page resend billing "+s.billing+" %DLQ%billing "+letter, "CR_LATER")
	s.await("page trace "+s.id, "^Pub shop success")
	s.want("page edit drafts drafters", "^made {message.type=FIFO} 2", "^left false false")
}

func (s *shop) clients() {
	s.want("consumerConnection -g billing", "^"+s.billing+` 127.0.0.1:\d+ JAVA V5_5_1`, "^orders a", "CONSUME_PASSIVELY")
	s.want("consumerStatus -g billing", "^1 "+s.billing+" V5_5_1", "Rebalance OK")
	s.want("consumerStatus -g billing -i "+s.billing, "^orders broker-a 0 6", "PROP_CONSUME_TYPE : CONSUME_PASSIVELY")
	s.want("consumerProgress -g billing -s true", "^orders broker-a 0 6 6 "+strings.Split(s.billing, "@")[0]+" 0 0")
	s.want("producerConnection -g shop -t orders", `@shop 127.0.0.1:\d+ JAVA V5_5_1`)
	s.want("producer -b BROKER", `producer group \(shop\) instance : clientId=\S+@shop,remoteIP=/?127.0.0.1:\d+, language=JAVA, version=515, lastUpdateTimestamp=\d{13}`)
}

func (s *shop) lookUps() {
	tracks := []string{"^Keys: \\[first\\]", "consumerGroup=billing, trackType=CONSUMED,", "consumerGroup=audit, trackType=NOT_ONLINE"}
	s.want("queryMsgById -t orders -i "+s.id, tracks...)
	s.want("queryMsgByUniqueKey -t orders -i "+s.id, tracks...)
	s.want("queryMsgByOffset -t orders -b broker-a -i 0 -o 0", tracks...)
	s.want("queryMsgByKey -t orders -k first", "^"+s.id+" 0 0")
	s.want("queryMsgById -t orders -i "+s.offsetID, tracks...)
	s.want("queryMsgById -t orders -i "+s.id+" -g billing -d "+s.billing, "consumeResult=CR_SUCCESS")
	s.want("queryMsgByUniqueKey -t orders -i "+s.id+" -g billing -d "+s.billing, "consumeResult=CR_SUCCESS")
	s.want("queryMsgTraceById -i "+s.id, "^Pub shop .* success")
	s.want("printMsg -t orders -s b", "BODY: second", "!BODY: first")
	s.want("printMsgByQueue -t orders -a broker-a -i 0 -p true -d true", "BODY: first", "BODY: sixth")
	s.want("consumeMessage -t orders -b broker-a -i 0 -o 4 -c 1", "BODY: fifth", "!BODY: sixth")
}

func (s *shop) exports() {
	s.want("exportMetadata -c DefaultCluster -f .", "success")
	s.wantFile("metadata.json", `"topicName":"orders"`, `"groupName":"audit"`, "!TBW102")
	s.want("exportConfigs -c DefaultCluster -f .", "success")
	s.wantFile("configs.json", `"flushDiskType":"SYNC_FLUSH"`, `"maxMessageSize":"4194304"`, `"masterBrokerSize":1`)
	s.want("exportMetrics -c DefaultCluster -f .", "success")
	s.wantFile("metrics.json", append(s.exactly(`"normalInTps":`+positive), `"JAVA%V5_5_1"`, `"commitLogDiskRatio":"[01]`)...)
}

func (s *shop) offsets() {
	s.want("page api orders billing audit", append(s.exactly("^late 1 false"), "^holds "+s.billing+" 0 6", "^late 0 true", "^twin 2")...)
	s.want("updateSubGroup -c DefaultCluster -g copy -r 5", "success")
	s.want("cloneGroupOffset -s audit -d copy -t orders", "success")
	s.want("consumerProgress -g copy -t orders", "^orders broker-a 0 6 4 2")
	s.want("resetOffsetByTime -g audit -t orders -s 1", "^broker-a 0 0")
	s.want("consumerProgress -g audit", "^Consume Diff Total: 6$")
	s.want("resetOffsetByTime -g audit -t orders -s 1 -b BROKER -q 0 -o 3", "3")
	s.want("consumerProgress -g audit", "^Consume Diff Total: 3$")
	s.want("skipAccumulatedMessage -g audit -t orders", "^broker-a 0 6")
	s.want("consumerProgress -g audit", "^Consume Diff Total: 0$")
}

func (s *shop) sends() {
	s.want("sendMessage -t orders -p hello -k greeting -b broker-a -i 1", "^broker-a 1 SEND_OK")
	s.want("checkMsgSendRT -t orders -a 3", "^broker-a [01] true", "Avg RT")
	s.want("sendMsgStatus -b broker-a -c 2", "sendStatus=SEND_OK.*queueOffset=2")
	s.want("clusterRT -a 2 -s 8 -i 60", `^DefaultCluster broker-a [\d.]+ 2 0`)
}

func (s *shop) topicsAndGroups() {
	s.write("topics.json", `[{"topicName":"left","readQueueNums":3,"writeQueueNums":3,"perm":6},{"topicName":"right","readQueueNums":1,"writeQueueNums":1,"perm":6}]`)
	s.want("updateTopicList -c DefaultCluster -f topics.json", "success")
	s.await("topicList", "^left$", "^right$", "^%RETRY%billing$")
	s.want("topicList -c", "^DefaultCluster orders billing")
	s.want("topicClusterList -t left", "^DefaultCluster$")
	s.want("allocateMQ -t left -i one,two", `"queueId":2`)
	s.want("updateTopicPerm -c DefaultCluster -t left -p 4", "from 6 to 4")
	s.await("topicRoute -t left -l", "broker-a .* 3 3 4")
	s.want("deleteTopic -c DefaultCluster -t right", "from NameServer success")
	s.await("topicList", "!^right$")

	s.write("groups.json", `[{"groupName":"north","retryMaxTimes":7},{"groupName":"south"}]`)
	s.want("updateSubGroupList -c DefaultCluster -f groups.json", "success")
	s.want("getConsumerConfig -g north", "^retryMaxTimes = 7")
	s.want("setConsumeMode -c DefaultCluster -t left -g north -m POP -q 1", "success")
	s.want("deleteSubGroup -c DefaultCluster -g north -r true", "success")
	s.want("getConsumerConfig -g north", "!retryMaxTimes")
}

func (s *shop) nameServer() {
	s.want("getNamesrvConfig -n NAMESRV", `^listenPort = \d+`)
	s.want("updateKvConfig -s ORDER_TOPIC_CONFIG -k left -v broker-a:2", "success")
	s.want("updateOrderConf -t left -m get", `orderConf=\[broker-a:2\]`)
	s.want("deleteKvConfig -s ORDER_TOPIC_CONFIG -k left", "success")
	s.want("wipeWritePerm -b broker-a", `wipe write perm of broker\[broker-a\] in name server\[NAMESRV\] OK`)
	s.want("topicRoute -t orders", `"perm": ?4`)
	s.want("addWritePerm -b broker-a", "OK")
	s.want("topicRoute -t orders", `"perm": ?6`)
}

func (s *shop) liteTopics() {
	s.want("updateTopic -c DefaultCluster -t chats -a +message.type=LITE,+lite.topic.expiration=30", "success")
	s.want("updateSubGroup -c DefaultCluster -g agents --attributes +lite.bind.topic=chats", "success")
	for _, name := range []string{"ann", "ann", "bob"} {
		s.want("sendLite chats " + name)
	}
	s.want("getBrokerLiteInfo -c DefaultCluster -d", "^BROKER Apogee -1 2 0 ", `"chats":30`, `"chats":\["agents"\]`)
	s.want("getParentTopicInfo -p chats", `^broker-a 30 2 2 \[agents\]`)
	s.want("getLiteTopicInfo -p chats -l ann", "^broker-a 0 2 20.* true 0")
	s.want("getLiteClientInfo -p chats -g agents -c absent", "^broker-a N/A N/A")
	s.want("getLiteGroupInfo -p chats -g agents", "^Total Lag Count: 0", "!error")
}

func (s *shop) goClients(namesrv string) {
	options := client.ConsumerOptions{Group: "own", Subscriptions: []client.Subscription{{Topic: "orders"}}}
	own, err := client.NewConsumer(s.t.Context(), client.Config{NameServers: namesrv}, options, func(context.Context, *client.Delivery) error { return nil })
	s.must(err)
	defer func() { s.must(own.Close()) }()

	rlog.SetLogLevel("fatal")
	stock, err := consumer.NewPushConsumer(consumer.WithGroupName("stock"), consumer.WithNsResolver(primitive.NewPassthroughResolver([]string{namesrv})))
	s.must(err)
	s.must(stock.Subscribe("orders", consumer.MessageSelector{}, func(context.Context, ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		return consumer.ConsumeSuccess, nil
	}))
	s.must(stock.Start())
	defer func() { s.must(stock.Shutdown()) }()

	for _, group := range []string{"own", "stock"} {
		s.await("consumerStatus -g "+group, `^1 \S+@`, "Rebalance OK", "!blocked")
		s.await("consumerProgress -s true -t orders -g "+group, `^orders broker-a 0 \d+ \d+ `, `!^orders broker-a \d \d+ \d+ N/A`)
	}
}

func (s *shop) refusals() {
	s.write("broker.conf", "")
	for reason, commands := range map[string][]string{
		"cannot be changed over the network": {"updateBrokerConfig -b BROKER -k fileReservedTime -v 1", "updateNamesrvConfig -k listenPort -v 1"},
		"frees expired messages":             {"cleanExpiredCQ -b BROKER", "cleanUnusedTopic -c DefaultCluster", "deleteExpiredCommitLog -b BROKER"},
		"has no RocksDB":                     {"rocksDBConfigToJson -b BROKER -t topics", "checkRocksdbCqWriteProgress -c DefaultCluster -n NAMESRV"},
		"one engine for timers":              {"switchTimerEngine -b BROKER -e R"},
		"^broker-a error":                    {"triggerLiteDispatch -p chats -g agents"},
		"POP's state":                        {"exportPopRecord -b BROKER -d true"},
		"apogee topic expand":                {"updateStaticTopic -c DefaultCluster -t fixed -qn 2"},
		"No topic route to do the remapping": {"remappingStaticTopic -c DefaultCluster -t fixed"},
		"no broker container":                {"addBroker -c BROKER -b broker.conf", "removeBroker -c BROKER -b DefaultCluster:broker-a:0"},
		"apogee cluster transfer": {
			"haStatus -b BROKER", "getBrokerEpoch -b broker-a", "resetMasterFlushOffset -b BROKER -o 0", "getSyncStateSet -a NAMESRV -b broker-a",
			"getControllerMetaData -a NAMESRV", "getControllerConfig -a NAMESRV", "updateControllerConfig -a NAMESRV -k a -v b",
			"electMaster -a NAMESRV -b 1 -bn broker-a -c DefaultCluster", "cleanBrokerMetadata -a NAMESRV -bn broker-a -c DefaultCluster",
		},
		"cold data": {
			"getColdDataFlowCtrInfo -b BROKER", "updateColdDataFlowCtrGroupConfig -b BROKER -g audit -v 1",
			"removeColdDataFlowCtrGroupConfig -b BROKER -g audit", "setCommitLogReadAheadMode -b BROKER -m 1",
		},
		"open to all, so it has no users": {
			"createUser -b BROKER -u ann -p word", "updateUser -b BROKER -u ann -p word", "deleteUser -b BROKER -u ann", "getUser -b BROKER -u ann",
			"listUser -b BROKER", "copyUser -f BROKER -t BROKER", "createAcl -b BROKER -s User:ann -r Topic:orders -a Pub -d Allow",
			"updateAcl -b BROKER -s User:ann -r Topic:orders -a Pub -d Allow", "deleteAcl -b BROKER -s User:ann", "getAcl -b BROKER -s User:ann",
			"listAcl -b BROKER", "copyAcl -f BROKER -t BROKER",
		},
	} {
		for _, command := range commands {
			s.refused(command, reason)
		}
	}
}

// documented wants each command in the table of the docs that matches what it did here.
func (s *shop) documented() {
	page, err := os.ReadFile("../../docs/mqadmin.md")
	s.must(err)
	listed := func(heading, command string) bool {
		_, section, _ := strings.Cut(string(page), "\n## "+heading+"\n")
		section, _, _ = strings.Cut(section, "\n## ")
		return regexp.MustCompile("(?m)^\\|[^|]*`" + command + "`").MatchString(section)
	}
	readsLocalFiles := []string{"exportMetadataInRocksDB", "dumpCompactionLog"}
	for _, command := range strings.Fields(s.want("commands", "^updateTopic$")) {
		works, declines := s.worked[command], s.declined[command] || slices.Contains(readsLocalFiles, command)
		if works == declines {
			s.t.Errorf("%s is not tested", command)
		} else if listed("Commands that work", command) != works ||
			(listed("Commands that do not apply", command) || listed("Commands for a closed server", command)) != declines {
			s.t.Errorf("docs/mqadmin.md lacks %s, or has it in the wrong table", command)
		}
	}
}

func TestEachCopyOfAClusterHasItsOwnRow(t *testing.T) {
	harness.ApogeeOnly(t, "has no mutual backup")
	t.Parallel()
	c := harness.NewCluster(t)
	nodes := c.Trio()
	c.AwaitSettled(3, 3)
	d := newDriver(t, c.Namesrv(), nodes[0].Broker())
	d.want("sendMsgStatus -b broker-a -c 4", "SEND_OK")
	for _, name := range []string{"broker-a", "broker-b", "broker-c"} {
		row := fmt.Sprintf(`DefaultCluster %s [1-3] \S+ Apogee/\S+ 0.00\(.* false\n`, name)
		d.await("clusterList", fmt.Sprintf(`^DefaultCluster %s 0 .* true\n`, name)+row+row)
	}
	d.want("brokerStatus -c DefaultCluster", "^BROKER msgPutTotalTodayNow : 5$")
	d.want("getBrokerConfig -c DefaultCluster", "^brokerRole = SYNC_MASTER", "^brokerRole = SLAVE", "^brokerName = broker-c")
}
