package compat;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.time.Duration;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.spring.annotation.ConsumeMode;
import org.apache.rocketmq.spring.annotation.MessageModel;
import org.apache.rocketmq.spring.annotation.RocketMQMessageListener;
import org.apache.rocketmq.spring.annotation.SelectorType;
import org.apache.rocketmq.spring.core.RocketMQListener;
import org.apache.rocketmq.spring.core.RocketMQPushConsumerLifecycleListener;
import org.apache.rocketmq.spring.core.RocketMQTemplate;
import org.junit.jupiter.api.Test;
import org.springframework.messaging.support.MessageBuilder;

/** Consuming with @RocketMQMessageListener. */
class ListenerTest extends SpringScenario {
    abstract static class Recorder implements RocketMQListener<String>, RocketMQPushConsumerLifecycleListener {
        private final List<String> received = new CopyOnWriteArrayList<>();
        volatile DefaultMQPushConsumer consumer;

        @Override
        public void prepareStart(DefaultMQPushConsumer starting) {
            starting.setInstanceName(Clients.unique("client")); // as if in a process of its own
            consumer = starting;
        }

        @Override
        public void onMessage(String body) {
            received.add(body);
        }

        void awaitQueues(String topic, int count) throws InterruptedException {
            Await.until(() -> assertEquals(count, Inbox.queueIds(consumer, topic).size()));
        }

        void awaitExactly(Duration limit, List<String> want) throws InterruptedException {
            Await.within(limit, () -> assertEquals(sorted(want), sorted(received)));
        }
    }

    @RocketMQMessageListener(topic = "${topic}", consumerGroup = "${group}")
    static class Clustering extends Recorder {}

    @RocketMQMessageListener(topic = "${topic}", consumerGroup = "${group}", selectorExpression = "paid || 订单",
            consumeThreadNumber = 1)
    static class Filtering extends Recorder {}

    @RocketMQMessageListener(topic = "${topic}", consumerGroup = "${group}", messageModel = MessageModel.BROADCASTING)
    static class Broadcasting extends Recorder {}

    @RocketMQMessageListener(topic = "${topic}", consumerGroup = "${group}", selectorType = SelectorType.SQL92,
            selectorExpression = "amount > 10 AND TAGS = 'paid'", consumeThreadNumber = 1)
    static class FilteringBySql extends Recorder {}

    @RocketMQMessageListener(topic = "${topic}", consumerGroup = "${group}", consumeMode = ConsumeMode.ORDERLY)
    static class Orderly extends Recorder {}

    @Test
    void orderlyListenerGetsEachKeyAsSyncSendOrderlySentIt() throws Exception {
        createTopic(4);
        RocketMQTemplate template = template();
        List<String> keys = List.of("a", "b", "c", "d", "e");
        for (int i = 0; i < 20; i++) {
            for (String key : keys) {
                template.syncSendOrderly(topic, key + i, key);
            }
        }

        Recorder listener = boot(Orderly.class);

        Await.until(() -> assertEquals(100, listener.received.size()));
        for (String key : keys) {
            assertEquals(numbered(key, 20), listener.received.stream().filter(body -> body.startsWith(key)).toList());
        }
    }

    @Test
    void receivesOnlyWhatMatchesItsSql() throws Exception {
        createTopic(1);
        RocketMQTemplate template = template();
        Recorder listener = boot(FilteringBySql.class);
        listener.awaitQueues(topic, 1);

        for (String order : List.of("paid:5", "paid:50", "other:60", "paid:70")) {
            String[] parts = order.split(":");
            template.syncSend(topic + ":" + parts[0], MessageBuilder.withPayload(order).setHeader("amount", parts[1]).build());
        }

        listener.awaitExactly(Await.PATIENCE, List.of("paid:50", "paid:70"));
    }

    @Test
    void receivesTheBacklogAndThenNewMessages() throws Exception {
        createTopic(4);
        List<String> backlog = sendNumbered("old", 8, 4);

        Recorder listener = boot(Clustering.class);

        listener.awaitExactly(Await.PATIENCE, concat(backlog, sendNumbered("new", 8, 4)));
    }

    @Test
    void receivesOnlyItsTags() throws Exception {
        createTopic(1);
        Recorder listener = boot(Filtering.class);
        listener.awaitQueues(topic, 1);

        for (String tag : List.of("paid", "other", "订单")) {
            send(tagged(tag, tag), 0);
        }

        listener.awaitExactly(Await.PATIENCE, List.of("paid", "订单"));
    }

    @Test
    void clusteringMembersShareTheMessages() throws Exception {
        createTopic(2);
        Recorder one = boot(Clustering.class);
        Recorder other = boot(Clustering.class);
        Await.within(Await.PROMPTLY, () -> assertEquals(Set.of(Set.of(0), Set.of(1)),
                new HashSet<>(List.of(Inbox.queueIds(one.consumer, topic), Inbox.queueIds(other.consumer, topic)))));

        sendNumbered("m", 2, 2);

        for (Recorder member : List.of(one, other)) {
            member.awaitExactly(Await.PATIENCE, List.of("m" + Inbox.queueIds(member.consumer, topic).iterator().next()));
        }
    }

    @Test
    void everyBroadcastingMemberGetsEveryMessage() throws Exception {
        createTopic(2);
        Recorder one = boot(Broadcasting.class);
        Recorder other = boot(Broadcasting.class);
        one.awaitQueues(topic, 2);
        other.awaitQueues(topic, 2);

        List<String> sent = sendNumbered("m", 6, 2);

        one.awaitExactly(Await.PATIENCE, sent);
        other.awaitExactly(Await.PATIENCE, sent);
    }

    @Test
    @ApogeeOnly("leaves the consumer to find the topic at its next route poll, 30 s later")
    void listenerStartedBeforeItsTopicGetsTheFirstMessagePromptly() throws Exception {
        assertNoRoute(topic);
        Recorder listener = boot(Clustering.class);

        clients.producer().send(message("first"));

        listener.awaitExactly(Await.PROMPTLY, List.of("first"));
    }
}
