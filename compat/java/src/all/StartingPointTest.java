package compat;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.List;
import java.util.Set;
import java.util.function.Consumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.common.UtilAll;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Where a consumer with no offset begins. */
class StartingPointTest extends Scenario {
    private List<String> old;

    @BeforeEach
    void sendBacklog() throws Exception {
        createTopic(1);
        old = sendNumbered("old", 5, 1);
    }

    @Test
    void clusteringFromFirst() throws Exception {
        clients.subscribe(group, topic, "*", from(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET)).awaitExactly(old);
    }

    /** Programs that send and then start their consumer rely on this. */
    @Test
    void clusteringFromLastReadsAYoungTopicFromItsStart() throws Exception {
        clients.subscribe(group, topic, "*", from(ConsumeFromWhere.CONSUME_FROM_LAST_OFFSET)).awaitExactly(old);
    }

    @Test
    @ApogeeOnly("ignores the time and reads a young topic from its start")
    void clusteringFromATime() throws Exception {
        long time = Await.nextSecond();
        List<String> recent = sendNumbered("new", 3, 1);

        clients.subscribe(group, topic, "*", from(time)).awaitExactly(recent);
    }

    @Test
    void broadcastingFromFirst() throws Exception {
        broadcast(from(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET)).awaitExactly(old);
    }

    @Test
    void broadcastingFromLast() throws Exception {
        Inbox inbox = broadcast(from(ConsumeFromWhere.CONSUME_FROM_LAST_OFFSET));
        Await.until(() -> assertEquals(Set.of(0), inbox.queueIds(topic)));

        inbox.awaitExactly(sendNumbered("new", 3, 1));
    }

    @Test
    void broadcastingFromATime() throws Exception {
        long time = Await.nextSecond();
        List<String> recent = sendNumbered("new", 3, 1);

        broadcast(from(time)).awaitExactly(recent);
    }

    private Inbox broadcast(Consumer<DefaultMQPushConsumer> start) throws Exception {
        return clients.subscribe(group, topic, "*", start.andThen(Shim::broadcast));
    }

    private static Consumer<DefaultMQPushConsumer> from(ConsumeFromWhere where) {
        return consumer -> consumer.setConsumeFromWhere(where);
    }

    private static Consumer<DefaultMQPushConsumer> from(long time) {
        return from(ConsumeFromWhere.CONSUME_FROM_TIMESTAMP)
                .andThen(consumer -> consumer.setConsumeTimestamp(UtilAll.timeMillisToHumanString3(time)));
    }
}
