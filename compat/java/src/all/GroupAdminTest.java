package compat;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.junit.jupiter.api.Test;

/** Consumer groups through the stock admin API. */
@SuppressWarnings("deprecation")
class GroupAdminTest extends Scenario {
    @Test
    void groupIsCreatedChangedAndDeleted() throws Exception {
        var config = Shim.groupConfig(group);
        config.setRetryMaxTimes(5);
        clients.admin().createAndUpdateSubscriptionGroupConfig(Server.BROKER, config);
        assertEquals(List.of(5, true), retriesAndBroadcast());

        config.setRetryMaxTimes(9);
        config.setConsumeBroadcastEnable(false);
        clients.admin().createAndUpdateSubscriptionGroupConfig(Server.BROKER, config);
        assertEquals(List.of(9, false), retriesAndBroadcast());

        clients.admin().deleteSubscriptionGroup(Server.BROKER, group);
        assertEquals(List.of(), retriesAndBroadcast());
    }

    @Test
    void firstConsumerCreatesItsGroup() throws Exception {
        createTopic(1);

        clients.subscribe(group, topic).awaitExactly(sendNumbered("m", 1, 1));

        Await.until(() -> assertEquals(List.of(16, true), retriesAndBroadcast()));
    }

    @Test
    void disabledGroupIsRefusedPullsUntilEnabled() throws Exception {
        createTopic(1);
        send(message("m"), 0);
        awaitEnd(0, 1);
        var config = Shim.groupConfig(group);
        config.setConsumeEnable(false);
        clients.admin().createAndUpdateSubscriptionGroupConfig(Server.BROKER, config);
        DefaultMQPullConsumer consumer = clients.newPullConsumer(group);

        assertEquals(16, assertThrows(MQBrokerException.class,
                () -> consumer.pull(queue(0), "*", 0, 1)).getResponseCode());

        config.setConsumeEnable(true);
        clients.admin().createAndUpdateSubscriptionGroupConfig(Server.BROKER, config);
        assertEquals(List.of("m"), bodies(consumer.pull(queue(0), "*", 0, 1).getMsgFoundList()));
    }

    @Test
    void consumeStatsShowProgressAndLag() throws Exception {
        createTopic(2);
        Inbox inbox = clients.subscribe(group, topic);
        inbox.awaitExactly(sendNumbered("read", 6, 2));
        awaitCommitted(6);
        inbox.consumer.shutdown();
        sendNumbered("unread", 4, 1);
        long lastRead = read(0, 7).get(2).getStoreTimestamp();

        var stats = clients.admin().examineConsumeStats(group).getOffsetTable();

        assertEquals(7, stats.get(queue(0)).getBrokerOffset());
        assertEquals(3, stats.get(queue(0)).getConsumerOffset());
        assertEquals(lastRead, stats.get(queue(0)).getLastTimestamp());
        assertEquals(3, stats.get(queue(1)).getBrokerOffset());
        assertEquals(3, stats.get(queue(1)).getConsumerOffset());
    }

    @Test
    void connectionsListTheMembersUntilTheyLeave() throws Exception {
        createTopic(2);
        DefaultMQPushConsumer one = clients.subscribe(group, topic, "a || b", defaults -> {}).consumer;
        DefaultMQPushConsumer other = clients.subscribe(group, topic, "a || b", defaults -> {}).consumer;
        Await.until(() -> assertEquals(sorted(List.of(one.buildMQClientId(), other.buildMQClientId())), members()));

        var info = clients.admin().examineConsumerConnectionInfo(group);
        assertEquals("CONSUME_PASSIVELY", info.getConsumeType().name());
        assertEquals("CLUSTERING", info.getMessageModel().name());
        assertEquals("a || b", info.getSubscriptionTable().get(topic).getSubString());
        assertEquals("JAVA", info.getConnectionSet().iterator().next().getLanguage().name());

        one.shutdown();
        Await.until(() -> assertEquals(List.of(other.buildMQClientId()), members()));
        other.shutdown();
        Await.until(() -> assertEquals(206, assertThrows(MQBrokerException.class, this::members).getResponseCode()));
    }

    private List<String> members() throws Exception {
        return clients.admin().examineConsumerConnectionInfo(group).getConnectionSet().stream()
                .map(connection -> connection.getClientId()).sorted().toList();
    }

    /** Two of the group's settings, or nothing if the broker does not list it. */
    private List<Object> retriesAndBroadcast() throws Exception {
        var config = clients.admin().getAllSubscriptionGroup(Server.BROKER, Await.PATIENCE.toMillis())
                .getSubscriptionGroupTable().get(group);
        return config == null ? List.of() : List.of(config.getRetryMaxTimes(), config.isConsumeBroadcastEnable());
    }
}
