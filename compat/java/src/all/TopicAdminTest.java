package compat;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.IntStream;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.junit.jupiter.api.Test;

/** Topics through the stock admin API. */
@SuppressWarnings("deprecation")
class TopicAdminTest extends Scenario {
    @Test
    void clusterInfoNamesTheBroker() throws Exception {
        var cluster = clients.admin().examineBrokerClusterInfo();

        assertEquals(Map.of(Server.CLUSTER, Set.of(Server.BROKER_NAME)), cluster.getClusterAddrTable());
        assertEquals(Map.of(0L, Server.BROKER), cluster.getBrokerAddrTable().get(Server.BROKER_NAME).getBrokerAddrs());
    }

    @Test
    void createdTopicIsRoutedAndListed() throws Exception {
        updateTopic(6, 3, READ | WRITE);

        var broker = clients.admin().examineTopicRouteInfo(topic).getBrokerDatas().get(0);
        assertEquals(Server.BROKER_NAME, broker.getBrokerName());
        assertEquals(Map.of(0L, Server.BROKER), broker.getBrokerAddrs());
        assertTrue(clients.admin().fetchAllTopicList().getTopicList().contains(topic));
        assertEquals(3, clients.producer().fetchPublishMessageQueues(topic).size());
        assertEquals(6, clients.reader().fetchSubscribeMessageQueues(topic).size());
    }

    @Test
    void addingQueuesKeepsTheMessages() throws Exception {
        createTopic(1);
        send(message("kept"), 0);

        createTopic(3);

        assertEquals(0, send(message("added"), 2).getQueueOffset());
        assertEquals(List.of("kept"), bodies(read(0, 1)));
        assertEquals(List.of("added"), bodies(read(2, 1)));
    }

    @Test
    void topicStatsGiveEachQueuesRangeAndLastWrite() throws Exception {
        createTopic(3);
        sendNumbered("m", 5, 2);
        long lastWrite = read(0, 3).get(2).getStoreTimestamp();

        var stats = clients.admin().examineTopicStats(topic).getOffsetTable();

        assertEquals(Set.of(queue(0), queue(1), queue(2)), stats.keySet());
        assertEquals(List.of(3L, 2L, 0L),
                IntStream.range(0, 3).mapToObj(id -> stats.get(queue(id)).getMaxOffset()).toList());
        assertEquals(0, stats.get(queue(0)).getMinOffset());
        assertEquals(lastWrite, stats.get(queue(0)).getLastUpdateTimestamp());
        assertEquals(0, stats.get(queue(2)).getLastUpdateTimestamp());
    }

    @Test
    void writeOnlyTopicRefusesPullsUntilItIsReadable() throws Exception {
        updateTopic(1, 1, WRITE);
        send(message("m"), 0);

        assertEquals(16, assertThrows(MQBrokerException.class,
                () -> clients.reader().pull(queue(0), "*", 0, 1)).getResponseCode());

        createTopic(1);
        assertEquals(List.of("m"), bodies(read(0, 1)));
    }

    @Test
    void readOnlyTopicTakesNoSendsAndServesItsBacklog() throws Exception {
        createTopic(1);
        send(message("m"), 0);

        updateTopic(1, 1, READ);

        DefaultMQProducer producer = clients.newProducer(defaults -> {});
        assertThrows(MQClientException.class, () -> producer.fetchPublishMessageQueues(topic));
        assertEquals(List.of("m"), bodies(read(0, 1)));
    }

    @Test
    void deletedTopicIsNeitherRoutedNorListed() throws Exception {
        createTopic(1);

        deleteTopic();

        assertFalse(clients.admin().fetchAllTopicList().getTopicList().contains(topic));
    }

    @Test
    void recreatedTopicStartsEmptyWithNoStaleOffsets() throws Exception {
        createTopic(1);
        Inbox before = clients.subscribe(group, topic);
        before.awaitExactly(sendNumbered("old", 3, 1));
        awaitCommitted(3);
        clients.shutDown();

        deleteTopic();
        createTopic(1);

        assertEquals(0, end(0));
        // More than before, so that a stale offset would be valid and skip some.
        List<String> sent = sendNumbered("new", 5, 1);
        assertEquals(sent, bodies(read(0, 5)));
        clients.subscribe(group, topic).awaitExactly(sent);
    }

    private void deleteTopic() throws Exception {
        clients.admin().deleteTopicInBroker(Set.of(Server.BROKER), topic);
        // On RocketMQ a registration already on its way can bring the route back.
        Await.until(() -> {
            Shim.deleteRoute(clients.admin(), topic);
            assertNoRoute(topic);
        });
    }
}
