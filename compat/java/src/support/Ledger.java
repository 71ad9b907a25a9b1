package compat;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** What was sent to a topic and what the broker acknowledged, to check its queues against after a crash. */
final class Ledger {
    private record Position(int queueId, long offset) {}

    private record Receipt(long serial, String offsetId) {}

    private final String topic;
    private final AtomicLong issued = new AtomicLong();
    private final Map<Position, Receipt> receipts = new ConcurrentHashMap<>();
    private final Set<Position> givenTwice = ConcurrentHashMap.newKeySet();

    Ledger(String topic) {
        this.topic = topic;
    }

    /** A message whose whole content follows from its key, a serial number. */
    Message next() {
        long serial = issued.getAndIncrement();
        return new Message(topic, tag(serial), Long.toString(serial), body(serial));
    }

    void acknowledge(List<Message> sent, SendResult result) {
        assertEquals(SendStatus.SEND_OK, result.getSendStatus());
        String[] offsetIds = result.getOffsetMsgId().split(",");
        assertEquals(sent.size(), offsetIds.length);
        for (int i = 0; i < sent.size(); i++) {
            Position position = new Position(result.getMessageQueue().getQueueId(), result.getQueueOffset() + i);
            if (receipts.put(position, new Receipt(Long.parseLong(sent.get(i).getKeys()), offsetIds[i])) != null) {
                givenTwice.add(position);
            }
        }
    }

    int acknowledged() {
        return receipts.size();
    }

    /** Requires every acknowledged message of the queue in its place, and nothing that was never sent. */
    void check(int queueId, List<MessageExt> stored) {
        assertEquals(Set.of(), givenTwice, "positions acknowledged for two messages");
        for (MessageExt message : stored) {
            long serial = Long.parseLong(message.getKeys());
            assertTrue(serial >= 0 && serial < issued.get(), () -> "never sent: " + message);
            assertEquals(tag(serial), message.getTags());
            assertArrayEquals(body(serial), message.getBody(), () -> "body of " + message);
        }
        receipts.forEach((position, receipt) -> {
            if (position.queueId() == queueId) {
                assertTrue(position.offset() < stored.size(), () -> "lost " + receipt + " at " + position);
                MessageExt message = stored.get((int) position.offset());
                assertEquals(receipt, new Receipt(Long.parseLong(message.getKeys()), Scenario.offsetId(message)),
                        position::toString);
            }
        });
    }

    private static String tag(long serial) {
        return "tag" + serial % 5;
    }

    private static byte[] body(long serial) {
        return Scenario.noise(serial, 1 + (int) (serial * 7919 % 3000));
    }
}
