package compat;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.util.List;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import org.apache.rocketmq.common.attribute.TopicMessageType;
import org.junit.jupiter.api.Test;

/** Taking back a delayed message. */
class SdkRecallTest extends SdkScenario {
    @Test
    void recalledMessageNeverComes() throws Exception {
        create(TopicMessageType.DELAY, 1);
        SimpleConsumer consumer = simpleConsumer();
        producer();
        long due = System.currentTimeMillis() + 10_000;
        SendReceipt recalled = publish(draft("recalled").setDeliveryTimestamp(due));

        assertEquals(recalled.getMessageId(), producer().recallMessage(topic, recalled.getRecallHandle()).getMessageId());

        SendReceipt kept = publish(draft("kept").setDeliveryTimestamp(due + 1000));
        assertEquals(List.of("kept"), texts(take(consumer, 1)));
        assertThrows(ClientException.class, () -> producer().recallMessage(topic, kept.getRecallHandle()));
    }
}
