package compat;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.consumer.LitePushConsumer;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;
import org.apache.rocketmq.remoting.protocol.subscription.SubscriptionGroupConfig;
import org.junit.jupiter.api.Test;

/** The same clients carry on through a SIGKILL. Nothing is set up, so topics span every broker group. */
abstract class SdkOutage extends SdkScenario {
    /** These fall in every broker group. */
    private static final List<String> KEYS = List.of("a", "f", "k", "p", "u", "z");

    /** Kills a broker, and does whatever is needed for service to resume. */
    abstract void outage() throws IOException;

    @Test
    void acknowledgementsAndLeasesHold() throws Exception {
        SimpleConsumer consumer = simpleConsumer();
        publishNumbered("m", 60);
        List<MessageView> got = take(consumer::receive, 60, SHORT_LEASE);
        ackAll(consumer, got.subList(0, 20));
        List<String> unread = publishNumbered("unread", 20);

        outage();

        for (MessageView message : got.subList(20, 40)) {
            Await.until(() -> consumer.ack(message));
        }
        List<MessageView> rest = take(consumer, 40);
        assertEquals(sorted(concat(texts(got.subList(40, 60)), unread)), sorted(texts(rest)));
        rest.forEach(message -> assertEquals(unread.contains(text(message)) ? 1 : 2, message.getDeliveryAttempt(), text(message)));
        assertNothingComes(consumer::receive);
    }

    @Test
    void messageGroupsKeepTheirOrderAndLoseNothing() throws Exception {
        beginInOrder();
        // Each message group is in the listener's hands at the kill. A lease that was on its way
        // instead would hold its message group for a minute.
        CountDownLatch gate = new CountDownLatch(1);
        Deliveries deliveries = new Deliveries(message -> gate.await(2, TimeUnit.MINUTES));
        pushConsumer(deliveries);
        deliveries.awaitExactly(KEYS.stream().map(key -> key + 0).toList());
        AtomicBoolean sending = new AtomicBoolean(true);
        AtomicInteger rounds = new AtomicInteger(1);
        Set<String> failed = ConcurrentHashMap.newKeySet();
        CompletableFuture<Void> sender = CompletableFuture.runAsync(() -> {
            for (; sending.get(); rounds.incrementAndGet()) {
                KEYS.forEach(key -> publishOrNote(key, key + rounds.get(), failed));
            }
        }, task -> new Thread(task).start());
        Await.until(() -> assertTrue(rounds.get() > 10));

        outage();

        gate.countDown();
        Await.until(() -> { // until a whole round has been stored
            int round = rounds.get() + 1;
            Await.until(() -> assertTrue(rounds.get() > round));
            KEYS.forEach(key -> assertFalse(failed.contains(key + round)));
        });
        sending.set(false);
        sender.get();
        for (String key : KEYS) {
            Await.until(() -> {
                List<String> got = deliveries.texts(key);
                assertEquals(numbered(key, rounds.get()).stream().filter(body -> !failed.contains(body) || got.contains(body)).toList(), got);
            });
        }
    }

    @Test
    void openTransactionsTimersAndLiteSubscriptionsSurvive() throws Exception {
        AtomicBoolean over = new AtomicBoolean();
        Producer producer = newProducer(half -> over.get() ? TransactionResolution.COMMIT : TransactionResolution.UNKNOWN);
        SimpleConsumer consumer = simpleConsumer();
        Deliveries lite = new Deliveries();
        String parent = Clients.unique("topic");
        LitePushConsumer subscriber = closeLater(SDK.newLitePushConsumerBuilder().setClientConfiguration(settings.build())
                .setConsumerGroup(Clients.unique("group")).bindTopic(parent).setMessageListener(lite).build());
        List<String> sent = new ArrayList<>();
        for (String key : KEYS) {
            subscriber.subscribeLite(key);
            producer.send(draft("open " + key).build(), producer.beginTransaction());
            producer.send(draft("delayed " + key).setDeliveryTimestamp(System.currentTimeMillis() + 3000).build());
            sent.addAll(List.of("open " + key, "delayed " + key));
        }

        outage();

        over.set(true);
        assertEquals(sorted(sent), sorted(texts(take(consumer, sent.size()))));
        for (String key : KEYS) {
            producer.send(draft(key).setTopic(parent).setLiteTopic(key).build());
        }
        lite.awaitExactly(KEYS);
    }

    private void beginInOrder() throws Exception {
        for (var broker : clients.admin().examineBrokerClusterInfo().getBrokerAddrTable().values()) {
            SubscriptionGroupConfig config = Shim.groupConfig(group);
            config.setConsumeMessageOrderly(true);
            clients.admin().createAndUpdateSubscriptionGroupConfig(broker.selectBrokerAddr(), config);
        }
        for (String key : KEYS) {
            publish(draft(key + 0).setMessageGroup(key));
        }
        var stored = clients.admin().examineBrokerClusterInfo().getBrokerAddrTable().keySet();
        Await.until(() -> assertEquals(stored, clients.admin().examineTopicStats(topic).getOffsetTable().entrySet().stream()
                .filter(queue -> queue.getValue().getMaxOffset() > 0).map(queue -> queue.getKey().getBrokerName())
                .collect(Collectors.toSet()), "broker groups that hold a key"));
    }

    /** A send that fails may have been stored or not. */
    private void publishOrNote(String key, String body, Set<String> failed) {
        try {
            publish(draft(body).setMessageGroup(key));
        } catch (ClientException | RuntimeException e) {
            failed.add(body);
            LockSupport.parkNanos(Duration.ofMillis(50).toNanos());
        }
    }
}
