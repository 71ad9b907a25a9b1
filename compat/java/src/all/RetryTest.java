package compat;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Consumer;
import java.util.stream.IntStream;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Messages that a consumer fails: their retries, and the group's dead letters. */
@Feature
@SuppressWarnings("deprecation")
class RetryTest extends Scenario {
    private record Attempt(String topic, String id, int times) {}

    private final List<Attempt> attempts = new CopyOnWriteArrayList<>();
    private final Set<String> offsetIds = ConcurrentHashMap.newKeySet();

    @BeforeEach
    void createOneQueue() throws Exception {
        createTopic(1);
    }

    @Test
    void messageIsRetriedToTheConsumersLimitAndThenIsADeadLetter() throws Exception {
        Inbox inbox = clients.subscribe(group, topic, Inbox.handling(this::failBad).andThen(limit(2)));
        Inbox otherGroup = clients.subscribe(Clients.unique("group"), topic);

        SendResult bad = send(tagged("paid", "bad"), 0);
        send(message("good"), 0);

        MessageExt dead = awaitDeadLetter();
        assertEquals(IntStream.range(0, 3).mapToObj(n -> new Attempt(topic, bad.getMsgId(), n)).toList(), attempts);
        assertEquals(List.of("bad", "paid", bad.getMsgId(), topic, bad.getOffsetMsgId()), List.of(body(dead),
                dead.getTags(), dead.getMsgId(), dead.getProperty("RETRY_TOPIC"), dead.getProperty("ORIGIN_MESSAGE_ID")));
        offsetIds.add(offsetId(dead));
        assertEquals(4, offsetIds.size(), "offset ids");
        inbox.awaitExactly(List.of("good"));
        otherGroup.awaitExactly(List.of("bad", "good"));
    }

    @Test
    void orderlyConsumerSetsAsideWhatItHasExhaustedAndGoesOn() throws Exception {
        Inbox inbox = clients.subscribe(group, topic, Inbox.orderly(this::failBad).andThen(limit(2)));

        SendResult bad = send(message("bad"), 0);
        send(message("good"), 0);

        inbox.awaitExactly(List.of("good"));
        MessageExt dead = awaitDeadLetter();
        assertEquals(List.of("bad", topic), List.of(body(dead), dead.getProperty("RETRY_TOPIC")));
        assertEquals(IntStream.range(0, 3).mapToObj(n -> new Attempt(topic, bad.getMsgId(), n)).toList(), attempts);
    }

    @Test
    @ApogeeOnly("may leave the consumer to find its retry topic at its next route poll, 30 s later")
    void firstRetryOfANewGroupComesOnTime() throws Exception {
        send(message("m"), 0);

        Inbox inbox = clients.subscribe(group, topic, Inbox.handling(message -> message.getReconsumeTimes() > 0));

        inbox.awaitExactly(Await.PROMPTLY, List.of("m"));
        assertTrue(inbox.messages().get(0).getStoreTimestamp() - read(0, 1).get(0).getStoreTimestamp() >= 1000);
    }

    private boolean failBad(MessageExt message) {
        if (!body(message).equals("bad")) {
            return true;
        }
        attempts.add(new Attempt(message.getTopic(), message.getMsgId(), message.getReconsumeTimes()));
        offsetIds.add(offsetId(message));
        return false;
    }

    private static Consumer<DefaultMQPushConsumer> limit(int retries) {
        return consumer -> consumer.setMaxReconsumeTimes(retries);
    }

    private MessageExt awaitDeadLetter() throws Exception {
        MessageQueue queue = new MessageQueue("%DLQ%" + group, Server.BROKER_NAME, 0);
        Await.until(() -> assertEquals(List.of(1, 1, READ | WRITE), route(queue.getTopic())));
        Await.until(() -> assertEquals(1, clients.reader().maxOffset(queue)));
        return clients.reader().pull(queue, "*", 0, 1).getMsgFoundList().get(0);
    }
}
