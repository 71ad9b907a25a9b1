import java.math.BigDecimal;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.trace.TraceView;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.protocol.subscription.SubscriptionGroupConfig;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;
import org.apache.rocketmq.tools.command.stats.StatsAllSubCommand;

/** Makes the calls of the RocketMQ dashboard's pages, over the VIP channel as it does, and prints what they would show. */
@SuppressWarnings("deprecation")
final class Dashboard {
    private static DefaultMQAdminExt admin;
    private static DefaultMQPullConsumer browser;
    private static String broker, cluster;

    static void show(String page, String... args) throws Exception {
        if (admin == null) {
            connect();
        }
        switch (page) {
            case "overview" -> overview(args[0]);
            case "cluster" -> print("stats", new TreeMap<>(admin.fetchBrokerRuntimeStats(broker).getTable()), "config", new TreeMap<>(admin.getBrokerConfig(broker)));
            case "topic" -> topic(args[0]);
            case "consumer" -> consumer(args[0]);
            case "producer" -> admin.examineProducerConnectionInfo(args[0], args[1]).getConnectionSet().forEach(c -> print(c.getClientId(), c.getLanguage()));
            case "browse" -> browse(args[0]).forEach(m -> print(m.getKeys(), m.getMsgId()));
            case "message" -> message(args[0], args[1]);
            case "resend" -> print(admin.consumeMessageDirectly(args[0], args[1], args[2], args[3]).getConsumeResult());
            case "trace" -> trace(args[0]);
            case "edit" -> edit(args[0], args[1]);
            case "acl" -> admin.listUser(broker, "");
            case "api" -> api(args[0], args[1], args[2]);
            default -> throw new IllegalArgumentException("there is no page " + page);
        }
    }

    private static void connect() throws Exception {
        admin = new DefaultMQAdminExt();
        admin.setInstanceName("dashboard");
        admin.setVipChannelEnabled(true);
        admin.start();
        browser = new DefaultMQPullConsumer("TOOLS_CONSUMER");
        browser.setInstanceName("browser");
        browser.start();
        var group = admin.examineBrokerClusterInfo().getBrokerAddrTable().values().iterator().next();
        broker = group.selectBrokerAddr();
        cluster = group.getCluster();
    }

    private static void print(Object... words) {
        System.out.println(String.join(" ", List.of(words).stream().map(String::valueOf).toList()));
    }

    private static void overview(String topic) throws Exception {
        Map<String, String> stats = admin.fetchBrokerRuntimeStats(broker).getTable();
        print("flowing", new BigDecimal(stats.get("getTotalTps").split(" ")[0]).signum() > 0, "listed", admin.fetchAllTopicList().getTopicList().contains(topic));
        print("in", StatsAllSubCommand.compute24HourSum(admin.viewBrokerStatsData(broker, "TOPIC_PUT_NUMS", topic)));
        for (String group : admin.queryTopicConsumeByWho(topic).getGroupList()) {
            print("out", group, StatsAllSubCommand.compute24HourSum(admin.viewBrokerStatsData(broker, "GROUP_GET_NUMS", topic + "@" + group)));
        }
    }

    private static void topic(String topic) throws Exception {
        print("system", new TreeSet<>(admin.getDefaultMQAdminExtImpl().getMqClientInstance().getMQClientAPIImpl().getSystemTopicList(20_000).getTopicList()));
        print("attributes", admin.getAllTopicConfig(broker, 20_000).getTopicConfigTable().get(topic).getAttributes());
        print("queues", admin.examineTopicConfig(broker, topic).getReadQueueNums(), admin.examineTopicRouteInfo(topic).getQueueDatas().get(0).getWriteQueueNums());
        admin.examineTopicStats(topic).getOffsetTable().forEach((queue, stats) -> print("queue", queue.getQueueId(), stats.getMinOffset(), stats.getMaxOffset()));
        for (String group : admin.queryTopicConsumeByWho(topic).getGroupList()) {
            print("lag", group, admin.examineConsumeStats(group, topic).computeTotalDiff());
        }
    }

    private static void consumer(String group) throws Exception {
        print("listed", admin.getAllSubscriptionGroup(broker, 20_000).getSubscriptionGroupTable().containsKey(group));
        print("lag", admin.examineConsumeStats(group).computeTotalDiff(), "retries", admin.examineSubscriptionGroupConfig(broker, group).getRetryMaxTimes());
        for (var client : admin.examineConsumerConnectionInfo(group).getConnectionSet()) {
            var info = admin.getConsumerRunningInfo(group, client.getClientId(), true);
            print("stack", info.getJstack().contains("RebalanceService"));
            info.getMqTable().keySet().forEach(queue -> print(client.getClientId(), queue.getTopic(), queue.getQueueId()));
        }
    }

    private static List<MessageExt> browse(String topic) throws Exception {
        var found = new java.util.ArrayList<MessageExt>();
        for (MessageQueue queue : browser.fetchSubscribeMessageQueues(topic)) {
            long until = browser.searchOffset(queue, System.currentTimeMillis() + 1000);
            for (long at = browser.searchOffset(queue, 1); at <= until; ) {
                PullResult pulled = browser.pull(queue, "*", at, 32);
                if (pulled.getMsgFoundList() == null) {
                    break;
                }
                found.addAll(pulled.getMsgFoundList());
                at = pulled.getNextBeginOffset();
            }
        }
        return found;
    }

    private static void message(String topic, String key) throws Exception {
        String id = admin.queryMessage(topic, key, 64, 0, System.currentTimeMillis()).getMessageList().get(0).getMsgId();
        MessageExt message = admin.queryMessage(cluster, topic, id);
        print("body", new String(message.getBody()));
        admin.messageTrackDetail(message).forEach(track -> print(track.getConsumerGroup(), track.getTrackType()));
    }

    private static void trace(String id) throws Exception {
        for (MessageExt trace : admin.queryMessage("RMQ_SYS_TRACE_TOPIC", id, 64, 0, System.currentTimeMillis()).getMessageList()) {
            TraceView.decodeFromTraceTransData(id, trace).forEach(view -> print(view.getMsgType(), view.getGroupName(), view.getStatus()));
        }
    }

    /** The forms of the topic and consumer pages. */
    private static void edit(String topic, String group) throws Exception {
        TopicConfig config = new TopicConfig(topic, 3, 3, 6);
        config.setAttributes(Map.of("+message.type", "FIFO"));
        admin.createAndUpdateTopicConfig(broker, config);
        SubscriptionGroupConfig settings = new SubscriptionGroupConfig();
        settings.setGroupName(group);
        settings.setRetryMaxTimes(2);
        admin.createAndUpdateSubscriptionGroupConfig(broker, settings);
        print("made", admin.examineTopicConfig(broker, topic).getAttributes(), admin.examineSubscriptionGroupConfig(broker, group).getRetryMaxTimes());
        admin.deleteSubscriptionGroup(broker, group, true);
        admin.deleteTopicInBroker(Set.of(broker), topic);
        admin.deleteTopicInNameServer(Set.of(admin.getNamesrvAddr()), topic);
        print("left", admin.getAllTopicConfig(broker, 20_000).getTopicConfigTable().containsKey(topic), admin.examineSubscriptionGroupConfig(broker, group) != null);
    }

    /** Calls that neither the dashboard nor mqadmin makes, but other programs built on the same class do. */
    private static void api(String topic, String online, String offline) throws Exception {
        admin.getConsumeStatus(topic, online, "").forEach((client, offsets) -> offsets.forEach((queue, at) -> print("holds", client, queue.getQueueId(), at)));
        admin.queryConsumeTimeSpan(topic, offline).forEach(span -> print("late", span.getMessageQueue().getQueueId(), span.getDelayTime() > 0));
        admin.cloneGroupOffset(offline, "twin", topic, true);
        print("twin", admin.examineConsumeStats("twin", topic).computeTotalDiff());
    }
}
