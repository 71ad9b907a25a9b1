package compat;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** The pull consumer, which names its own queues and offsets. */
@SuppressWarnings("deprecation")
class PullTest extends Scenario {
    private DefaultMQPullConsumer consumer;

    @BeforeEach
    void startConsumer() throws Exception {
        createTopic(2);
        consumer = clients.newPullConsumer(group);
    }

    @Test
    void pullReturnsTheRangeAskedFor() throws Exception {
        sendNumbered("m", 10, 1);

        PullResult result = consumer.pull(queue(0), "*", 3, 4);

        assertEquals(Set.of(queue(0), queue(1)), consumer.fetchSubscribeMessageQueues(topic));
        assertEquals(List.of("m3", "m4", "m5", "m6"), bodies(result.getMsgFoundList()));
        assertEquals(List.of(7L, 0L, 10L),
                List.of(result.getNextBeginOffset(), result.getMinOffset(), result.getMaxOffset()));
    }

    @Test
    void pullAtTheEndFindsNothingAndBeyondItIsCorrected() throws Exception {
        sendNumbered("m", 3, 1);

        assertOutcome(PullStatus.NO_NEW_MSG, 3, consumer.pull(queue(0), "*", 3, 32));
        assertOutcome(PullStatus.OFFSET_ILLEGAL, 3, consumer.pull(queue(0), "*", 100, 32));
        assertOutcome(PullStatus.NO_NEW_MSG, 0, consumer.pull(queue(1), "*", 0, 32));
    }

    @Test
    void brokerFiltersByTagAndMovesPastWhatItSkips() throws Exception {
        for (String tag : List.of("red", "green", "蓝", "green", "green")) {
            send(tagged(tag, tag), 0);
        }
        awaitEnd(0, 5);

        PullResult matches = consumer.pull(queue(0), "red || 蓝", 0, 32);

        assertEquals(List.of("red", "蓝"), bodies(matches.getMsgFoundList()));
        // Had the client done the filtering, the status would be FOUND.
        assertOutcome(PullStatus.NO_MATCHED_MSG, 5, consumer.pull(queue(0), "red || 蓝", 3, 32));
    }

    @Test
    void blockingPullIsHeldUntilAMessageArrives() throws Exception {
        ExecutorService background = Executors.newSingleThreadExecutor();
        clients.producer();
        Future<PullResult> held = background.submit(() -> consumer.pullBlockIfNotFound(queue(0), "*", 0, 32));
        background.shutdown();
        Await.until(() -> assertEquals(1, clients.traffic.withCode(Traffic.PULL).size()));

        assertThrows(TimeoutException.class, () -> held.get(1, TimeUnit.SECONDS));
        assertEquals(0, consumer.maxOffset(queue(0)), "the connection serves other requests meanwhile");
        send(message("wake"), 0);

        assertEquals(List.of("wake"), bodies(held.get(Await.PROMPTLY.toSeconds(), TimeUnit.SECONDS).getMsgFoundList()));
    }

    @Test
    void heldPullEndsEmptyWhenItsTimeIsUp() throws Exception {
        long start = System.nanoTime();
        consumer.setBrokerSuspendMaxTimeMillis(1000);

        assertOutcome(PullStatus.NO_NEW_MSG, 0, consumer.pullBlockIfNotFound(queue(0), "*", 0, 32));

        Duration held = Duration.ofNanos(System.nanoTime() - start);
        assertTrue(held.toMillis() >= 1000, "held for " + held);
    }

    @Test
    void committedOffsetIsReadBackAndMayBeRewound() throws Exception {
        sendNumbered("m", 10, 1);
        createGroup();

        for (long offset : List.of(7L, 2L)) {
            commit(consumer, queue(0), offset);
            Await.until(() -> assertEquals(offset, consumer.fetchConsumeOffset(queue(0), true)));
        }
    }

    private static void assertOutcome(PullStatus status, long nextOffset, PullResult result) {
        assertEquals(status, result.getPullStatus());
        assertEquals(nextOffset, result.getNextBeginOffset());
    }
}
