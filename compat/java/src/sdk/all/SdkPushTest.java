package compat;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.function.Predicate;
import org.apache.rocketmq.client.apis.consumer.PushConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import org.apache.rocketmq.common.attribute.TopicMessageType;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;

/** The push consumer, whose leases the server renews. */
class SdkPushTest extends SdkScenario {
    @BeforeEach
    void createTopicAndGroup() throws Exception {
        create(TopicMessageType.NORMAL, 1);
    }

    @Test
    void membersShareOneQueue() throws Exception {
        Deliveries all = new Deliveries();
        Set<Integer> busy = ConcurrentHashMap.newKeySet();
        for (int member : List.of(1, 2)) {
            pushConsumer(message -> {
                busy.add(member);
                return all.consume(message);
            });
        }
        List<String> sent = new ArrayList<>();

        Await.until(() -> {
            sent.addAll(publishNumbered(sent.size() + "-", 4));
            assertEquals(Set.of(1, 2), busy);
        });

        all.awaitExactly(sent);
    }

    @Test
    void failedMessageBacksOffAndEndsAsADeadLetter() throws Exception {
        retryTwice(false);
        Deliveries deliveries = new Deliveries(message -> text(message).equals("good"));
        pushConsumer(deliveries);

        SendReceipt bad = publish(draft("bad").setKeys("k").addProperty("p", "v"));
        publish(draft("good"));

        MessageView dead = awaitDeadLetter();
        assertEquals(List.of(bad.getMessageId(), "bad", List.of("k"), "v"),
                List.of(dead.getMessageId(), text(dead), sorted(dead.getKeys()), dead.getProperties().get("p")));
        assertEquals(List.of(List.of(1, 2, 3), List.of(1)), List.of(deliveries.attempts("bad"), deliveries.attempts("good")));
        List<Deliveries.Delivery> tries = deliveries.of("bad");
        assertTrue(tries.get(1).at() - tries.get(0).at() >= 1000 && tries.get(2).at() - tries.get(1).at() >= 2000, tries::toString);
    }

    @Test
    void memberThatClosesUnderLoadLeavesNothingBehind() throws Exception {
        Deliveries all = new Deliveries();
        PushConsumer leaving = pushConsumer(all);
        List<String> sent = new ArrayList<>(publishNumbered("first", 1));
        all.awaitExactly(sent);
        pushConsumer(all);

        Thread closing = new Thread(() -> close(leaving));
        closing.start();
        Await.until(() -> {
            sent.addAll(publishNumbered(sent.size() + "-", 4));
            assertFalse(closing.isAlive());
        });

        // Sooner than a lease would lapse. What it had not acknowledged may come twice.
        Await.within(Duration.ofSeconds(25), () -> assertEquals(List.of(),
                sent.stream().filter(Predicate.not(Set.copyOf(all.texts(""))::contains)).toList(), "missing"));
    }

    /** Left alone, the lease would end after 40 s on Apogee and 60 s on RocketMQ. */
    @Test
    @Tag("slow")
    void longConsumeKeepsItsLease() throws Exception {
        CountDownLatch finished = new CountDownLatch(1);
        Deliveries deliveries = new Deliveries(message -> {
            Thread.sleep(Server.IS_APOGEE ? 48_000 : 68_000);
            finished.countDown();
            return true;
        });
        pushConsumer(deliveries);

        publish(draft("m"));

        assertTrue(finished.await(3, TimeUnit.MINUTES));
        assertEquals(List.of(1), deliveries.attempts("m"));
        awaitLag(0);
    }
}
