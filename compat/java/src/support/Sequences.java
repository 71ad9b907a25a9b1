package compat;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.ArrayList;
import java.util.List;
import java.util.stream.IntStream;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.MessageQueueSelector;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.client.producer.selector.SelectMessageQueueByHash;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** Numbers the messages of several keys, and checks the order in which a group consumes them. */
final class Sequences {
    private static final MessageQueueSelector BY_HASH = new SelectMessageQueueByHash();

    private final String topic;
    private final int[] issued;
    private final int[] consumed;
    private final List<String> early = new ArrayList<>();
    private final List<String> repeated = new ArrayList<>();
    private int total;

    Sequences(String topic, int keys) {
        this.topic = topic;
        issued = new int[keys];
        consumed = new int[keys];
    }

    /** The next message of the next key in turn. */
    synchronized Message next() {
        int key = total++ % issued.length;
        return new Message(topic, (key + " " + issued[key]++).getBytes(UTF_8));
    }

    static int key(Message message) {
        return Integer.parseInt(Scenario.body(message).split(" ")[0]);
    }

    void send(DefaultMQProducer producer, int count) throws Exception {
        for (int i = 0; i < count; i++) {
            Message message = next();
            assertEquals(SendStatus.SEND_OK, producer.send(message, BY_HASH, key(message)).getSendStatus());
        }
    }

    /** A handler for {@link Inbox}, which every member of the group shares. */
    synchronized boolean consume(MessageExt message) {
        int key = key(message);
        int serial = Integer.parseInt(Scenario.body(message).split(" ")[1]);
        if (serial < consumed[key]) {
            repeated.add(Scenario.body(message));
            return true;
        }
        if (serial > consumed[key]) {
            early.add("key " + key + ": " + serial + " before " + consumed[key] + ", on queue " + message.getQueueId());
        }
        consumed[key] = serial + 1;
        return true;
    }

    /** Waits for every message, and requires that none came before an earlier one of its key. */
    void awaitInOrder() throws InterruptedException {
        Await.until(this::assertAllConsumed);
        synchronized (this) {
            assertEquals(List.of(), early, "out of order");
        }
    }

    void awaitOnceInOrder() throws InterruptedException {
        awaitInOrder();
        synchronized (this) {
            assertEquals(List.of(), repeated, "consumed twice");
        }
    }

    private synchronized void assertAllConsumed() {
        assertEquals(IntStream.of(issued).boxed().toList(), IntStream.of(consumed).boxed().toList(), "messages by key");
    }
}
