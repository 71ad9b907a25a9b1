package compat;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Moving a group to an offset in one queue. */
@Feature
class ResetToOffsetTest extends LitePullScenario {
    private List<String> sent;

    @BeforeEach
    void sendBacklog() throws Exception {
        createTopic(1);
        createGroup();
        sent = sendNumbered("m", 6, 1);
    }

    @Test
    void pushOnline() throws Exception {
        Inbox inbox = clients.subscribe(group, topic);
        inbox.awaitExactly(sent);
        awaitCommitted(6);

        reset(4);

        Await.until(() -> assertEquals(concat(sent, sent.subList(4, 6)), inbox.bodies()));
    }

    @Test
    void pushOffline() throws Exception {
        reset(4);

        clients.subscribe(group, topic).awaitExactly(sent.subList(4, 6));
    }

    @Test
    void litePullOnline() throws Exception {
        DefaultLitePullConsumer consumer = subscribe("*");
        assertEquals(sent, poll(consumer, 6, Await.PATIENCE));

        reset(4);

        assertEquals(sent.subList(4, 6), poll(consumer, 2, Await.PATIENCE));
    }

    @Test
    void litePullOffline() throws Exception {
        reset(4);

        assertEquals(sent.subList(4, 6), poll(subscribe("*"), 2, Await.PATIENCE));
    }

    @Test
    @ApogeeOnly("refuses the reset")
    void beyondTheEndMeansTheEnd() throws Exception {
        reset(1000);

        List<String> later = sendNumbered("later", 2, 1);

        clients.subscribe(group, topic).awaitExactly(later);
    }

    private void reset(long offset) throws Exception {
        clients.admin().resetOffsetByQueueId(Server.BROKER, group, topic, 0, offset);
    }
}
