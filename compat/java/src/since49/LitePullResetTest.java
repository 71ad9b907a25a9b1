package compat;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Moving a group of lite pull consumers to a time. */
@Feature
@SuppressWarnings("deprecation")
class LitePullResetTest extends LitePullScenario {
    private DefaultLitePullConsumer consumer;
    private List<String> recent;
    private long between;

    @BeforeEach
    void consumeBacklog() throws Exception {
        createTopic(1);
        sendNumbered("old", 3, 1);
        between = Await.nextSecond();
        recent = sendNumbered("new", 3, 1);
        consumer = subscribe("*");
        poll(consumer, 6, Await.PATIENCE);
        consumer.commitSync();
    }

    @Test
    void online() throws Exception {
        clients.admin().resetOffsetNew(group, topic, between);

        assertEquals(recent, poll(consumer, 3, Await.PATIENCE));
    }

    @Test
    void offline() throws Exception {
        consumer.shutdown();
        awaitCommitted(6);

        clients.admin().resetOffsetNew(group, topic, between);

        assertEquals(recent, poll(subscribe("*"), 3, Await.PATIENCE));
    }
}
