package compat;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.Transaction;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;
import org.apache.rocketmq.common.attribute.TopicMessageType;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Transactions that their producer ends, and those that the server has to ask about. */
class SdkTransactionTest extends SdkScenario {
    private SimpleConsumer consumer;

    @BeforeEach
    void subscribe() throws Exception {
        create(TopicMessageType.TRANSACTION, 1);
        consumer = simpleConsumer();
    }

    @Test
    void onlyACommittedMessageIsDelivered() throws Exception {
        begin(producer(), "rolled back").rollback();
        begin(producer(), "open");
        begin(producer(), "committed").commit();

        assertEquals(List.of("committed"), texts(take(consumer, 1)));
        assertNothingComes(consumer::receive);
    }

    @Test
    void checkerDecidesWhatWasLeftOpen() throws Exception {
        Map<String, MessageView> asked = new ConcurrentHashMap<>();
        Producer producer = newProducer(half -> {
            asked.put(text(half), half);
            return TransactionResolution.valueOf(text(half));
        });

        begin(producer, "ROLLBACK");
        begin(producer, "COMMIT");

        MessageView got = takeSingly(consumer, 1).get(0);
        MessageView half = asked.get(text(got));
        assertEquals(List.of("COMMIT", got.getMessageId(), topic, Optional.of("paid"), "7"),
                List.of(text(got), half.getMessageId(), half.getTopic(), half.getTag(), half.getProperties().get("order")));
        Await.until(() -> assertEquals(Set.of("COMMIT", "ROLLBACK"), asked.keySet()));
        List<String> later = texts(consumer.receive(32, LONG_LEASE));
        // RocketMQ may ask again before it has stored an answer, and then commits twice.
        assertTrue(Server.IS_APOGEE ? later.isEmpty() : !later.contains("ROLLBACK"), later::toString);
    }

    @Test
    void anotherProducerAnswersForOneThatHasGone() throws Exception {
        begin(producer(), "orphan");
        producer().close();

        newProducer(half -> TransactionResolution.COMMIT);

        assertEquals(List.of("orphan"), texts(takeSingly(consumer, 1)));
    }

    private Transaction begin(Producer producer, String body) throws ClientException {
        Transaction transaction = producer.beginTransaction();
        producer.send(draft(body).setTag("paid").addProperty("order", "7").build(), transaction);
        return transaction;
    }
}
