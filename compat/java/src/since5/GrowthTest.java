package compat;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.MessageQueueSelector;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.client.producer.selector.SelectMessageQueueByHash;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;

/** Adding queues to a topic that is written and read in order. */
@Tag("growth")
class GrowthTest extends Scenario {
    /** The broker lets new queues take messages 65 s after a growth or a restart. */
    private static final Duration UNTIL_THE_CUT = Await.PATIENCE.plusSeconds(65);

    // An odd number of keys, so that the two producers take turns at each.
    private final Sequences sequences = new Sequences(topic, 33);
    private final Set<List<Integer>> routesSideBySide = ConcurrentHashMap.newKeySet();
    private volatile boolean lagging = true;

    @Test
    @ApogeeOnly("lets a key's new queue be read before its old one")
    void noKeyIsReorderedFromFourQueuesToSixteenAcrossAKill() throws Exception {
        createTopic(4);
        // The old queues keep their backlog, so only the broker keeps the consumer off the new ones.
        Inbox inbox = clients.subscribe(group, topic,
                Inbox.orderly(message -> !(lagging && message.getQueueId() < 4) && sequences.consume(message))
                        .andThen(consumer -> consumer.setPollNameServerInterval(1000))
                        .andThen(consumer -> consumer.setPersistConsumerOffsetInterval(1000)));
        Inbox.awaitShares(Await.PATIENCE, topic, 4, inbox);
        DefaultMQProducer stale = clients.producer();
        DefaultMQProducer fresh = clients.newProducer(producer -> producer.setPollNameServerInterval(200));
        sequences.send(stale, 200);

        try (Load load = new Load()) {
            load.repeat(() -> {
                routesSideBySide.add(List.of(sendNext(stale), sendNext(fresh)));
                Thread.sleep(20);
            });
            createTopic(8);
            Await.until(() -> assertTrue(routesSideBySide.contains(List.of(4, 8)), "routes " + routesSideBySide));
            Server.kill();
            Server.start();
            Await.until(() -> createTopic(16));
            Await.until(() -> assertTrue(routesSideBySide.contains(List.of(4, 16)), "routes " + routesSideBySide));

            Inbox.awaitShares(Await.PATIENCE, topic, 16, inbox);
            Await.within(UNTIL_THE_CUT, () -> assertTrue(end(15) >= 10, "messages in the last queue"));
            assertEquals(List.of(), inbox.bodies(), "consumed ahead of the backlog");
            lagging = false;
            Await.until(() -> assertEquals(16, inbox.messages().stream().map(MessageExt::getQueueId).distinct().count()));
        }

        sequences.awaitOnceInOrder();
    }

    /** Sends one message until it is acknowledged, and returns how many queues the producer chose from. */
    private int sendNext(DefaultMQProducer producer) throws InterruptedException {
        Message message = sequences.next();
        AtomicInteger choice = new AtomicInteger();
        MessageQueueSelector selector = (queues, sent, key) -> {
            choice.set(queues.size());
            return new SelectMessageQueueByHash().select(queues, sent, key);
        };
        Await.until(() -> assertEquals(SendStatus.SEND_OK,
                producer.send(message, selector, Sequences.key(message), 3000).getSendStatus()));
        return choice.get();
    }
}
