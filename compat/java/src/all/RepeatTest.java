package compat;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.Test;

/** One message sent twice. */
@Feature
class RepeatTest extends Scenario {
    @Test
    @ApogeeOnly("stores the message twice")
    void sendRetriedAfterALostReplyIsStoredOnce() throws Exception {
        createTopic(2);
        try (Relay relay = new Relay()) {
            DefaultMQProducer producer = clients.newProducer(relay::attach);
            Await.until(() -> producer.send(message("first"), queue(0)));
            long before = end(0);
            int sent = relay.sends.get();
            Message message = message("retried");
            AtomicReference<SendResult> result = new AtomicReference<>();

            relay.loseNextReply();
            // A client that has used up its time leaves the retry to its caller.
            Await.until(() -> result.set(producer.send(message, 3000)));

            assertTrue(relay.sends.get() >= sent + 2, relay.sends + " sends");
            assertEquals(before + 1, end(0) + end(1));
            int queueId = result.get().getMessageQueue().getQueueId();
            MessageExt stored = readUpTo(queueId, end(queueId)).get((int) result.get().getQueueOffset());
            assertEquals(List.of("retried", result.get().getOffsetMsgId()), List.of(body(stored), offsetId(stored)));
        }
    }

    @Test
    void deliberateResendIsStored() throws Exception {
        createTopic(1);
        Message message = message("again");

        SendResult first = send(message, 0);
        SendResult second = send(message, 0);

        assertEquals(first.getMsgId(), second.getMsgId());
        assertEquals(List.of("again", "again"), bodies(read(0, 2)));
    }
}
