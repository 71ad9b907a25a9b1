package compat;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import java.util.Set;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.client.producer.selector.SelectMessageQueueByHash;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.Test;

/** Sending by hash key and consuming in order. */
@Feature
@SuppressWarnings("deprecation")
class OrderTest extends Scenario {
    private final Sequences sequences = new Sequences(topic, 8);

    @Test
    void syncSendsKeepEachKeyInOrder() throws Exception {
        createTopic(4);
        sequences.send(clients.producer(), 80);

        join();
        sequences.send(clients.producer(), 80);

        sequences.awaitOnceInOrder();
        assertEachKeyInItsQueue(40);
    }

    @Test
    void asyncSendsKeepEachKeyInOrder() throws Exception {
        createTopic(4);
        join();

        // The client's own threads may swap asynchronous sends, so each key has one in flight.
        for (int round = 0; round < 10; round++) {
            List<Callback> callbacks = Stream.generate(Callback::new).limit(8).toList();
            for (Callback callback : callbacks) {
                Message message = sequences.next();
                clients.producer().send(message, new SelectMessageQueueByHash(), Sequences.key(message), callback);
            }
            for (Callback callback : callbacks) {
                assertEquals(SendStatus.SEND_OK, callback.await().getSendStatus());
            }
        }

        sequences.awaitOnceInOrder();
        assertEachKeyInItsQueue(20);
    }

    @Test
    @ApogeeOnly("hands one connection's sends to several threads, which may swap them")
    void oneWaySendsKeepEachKeyInOrder() throws Exception {
        createTopic(4);
        join();

        for (int i = 0; i < 200; i++) {
            Message message = sequences.next();
            clients.producer().sendOneway(message, new SelectMessageQueueByHash(), Sequences.key(message));
        }

        sequences.awaitOnceInOrder();
        assertEachKeyInItsQueue(50);
    }

    /** Version 4.1 gets its queues at once too, but reads them only after its next timed renewal. */
    @Test
    @ApogeeOnly("leaves a member that was refused a lock to ask again 20 s later")
    void queuesAreHandedOverAtOnceWithNothingRepeated() throws Exception {
        createTopic(4);
        Inbox stayer = join();
        sendAndConsume();

        Inbox visitor = join();
        Inbox.awaitShares(Await.PROMPTLY, topic, 4, stayer, visitor);
        sendAndConsume();
        assertEquals(20, visitor.messages().size());

        visitor.consumer.shutdown();
        Inbox.awaitShares(Await.PROMPTLY, topic, 4, stayer);
        sendAndConsume();
    }

    /** Clients may repeat the message that they were consuming as they let go of its queue. */
    @Test
    void keysStayInOrderWhileMembersJoinAndLeaveUnderLoad() throws Exception {
        createTopic(4);
        Inbox first = join();
        try (Load load = new Load()) {
            load.repeat(() -> {
                sequences.send(clients.producer(), 1);
                Thread.sleep(20);
            });
            Await.until(() -> assertTrue(first.messages().size() >= 20));

            Inbox second = join();
            Await.until(() -> assertTrue(second.messages().size() >= 20));

            first.consumer.shutdown();
            Await.until(() -> assertEquals(4, second.messages().stream().map(MessageExt::getQueueId).distinct().count()));
        }

        sequences.awaitInOrder();
    }

    @Test
    void oneQueueTopicIsConsumedInTheOrderOfSending() throws Exception {
        createTopic(1);
        Inbox inbox = clients.subscribe(group, topic, Inbox.orderly(message -> true));
        List<String> sent = numbered("m", 50);

        for (String body : sent) {
            clients.producer().send(message(body));
        }

        Await.until(() -> assertEquals(sent, inbox.bodies()));
    }

    @Test
    @ApogeeOnly("leaves orderTopicConf out of routes unless its name server has orderMessageEnable")
    void orderTopicGivesProducersAFixedListOfQueues() throws Exception {
        // What mqadmin updateTopic -o true does.
        TopicConfig config = new TopicConfig(topic, 4, 4, READ | WRITE);
        config.setOrder(true);
        clients.admin().createAndUpdateTopicConfig(Server.BROKER, config);
        clients.admin().createOrUpdateOrderConf(topic, Server.BROKER_NAME + ":4", false);
        assertEquals(Server.BROKER_NAME + ":4", clients.admin().examineTopicRouteInfo(topic).getOrderTopicConf());
        join();

        sendAndConsume();

        assertTrue(clients.producer().getDefaultMQProducerImpl().getTopicPublishInfoTable().get(topic).isOrderTopic());
        assertEachKeyInItsQueue(10);
    }

    @Test
    @ApogeeOnly("accepts any number of queues, and keys are reordered")
    void changeOfQueuesThatWouldReorderIsRefused() throws Exception {
        createTopic(4);
        join();
        sendAndConsume();

        String refusal = assertThrows(MQClientException.class, () -> createTopic(6)).getErrorMessage();

        assertTrue(refusal.contains(group) && refusal.contains("such as 8"), refusal);
        assertEquals(List.of(4, 4, READ | WRITE), route(topic));
        createTopic(8);
    }

    private Inbox join() throws Exception {
        return clients.subscribe(group, topic, Inbox.orderly(sequences::consume));
    }

    private void sendAndConsume() throws Exception {
        sequences.send(clients.producer(), 40);
        sequences.awaitOnceInOrder();
        awaitCommitted(end(0) + end(1) + end(2) + end(3));
    }

    private void assertEachKeyInItsQueue(int perQueue) throws Exception {
        for (int id = 0; id < 4; id++) {
            assertEquals(Set.of(id, id + 4), read(id, perQueue).stream().map(Sequences::key).collect(Collectors.toSet()));
        }
    }
}
