package compat;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.time.Duration;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.common.attribute.TopicMessageType;
import org.junit.jupiter.api.Test;

/** Order within a message group. */
class SdkFifoTest extends SdkScenario {
    private static final List<String> KEYS = List.of("a", "b", "c", "d", "e");

    @Test
    void pushConsumersKeepEachMessageGroupInOrder() throws Exception {
        create(TopicMessageType.FIFO, 4);
        Deliveries deliveries = new Deliveries();
        pushConsumer(deliveries);
        pushConsumer(deliveries);

        for (int i = 0; i < 20; i++) {
            for (String key : KEYS) {
                publish(draft(key + i).setMessageGroup(key));
            }
        }

        for (String key : KEYS) {
            deliveries.awaitInOrder(key, numbered(key, 20));
            assertEquals(Optional.of(key), deliveries.of(key).get(0).message().getMessageGroup());
        }
    }

    @Test
    void nextMessageWaitsForTheAcknowledgementOfTheLast() throws Exception {
        create(TopicMessageType.FIFO, 1);
        SimpleConsumer consumer = simpleConsumer();
        publish(draft("first").setMessageGroup("g"));
        MessageView first = take(consumer, 1).get(0);
        publish(draft("second").setMessageGroup("g"));
        assertNothingComes(consumer::receive);

        consumer.changeInvisibleDuration(first, Duration.ofSeconds(1));

        List<MessageView> again = takeSingly(consumer, 1);
        assertEquals(List.of(List.of("first"), List.of(2)), List.of(texts(again), attempts(again)));
        ackAll(consumer, again);
        assertEquals(List.of("second"), texts(take(consumer, 1)));
    }

    @Test
    @ApogeeOnly("locks the whole queue")
    void stalledMessageGroupHoldsUpNoOther() throws Exception {
        create(TopicMessageType.FIFO, 1);
        for (int i = 0; i < 10; i++) {
            publish(draft("stalled" + i).setMessageGroup("stalled"));
            publish(draft("free" + i).setMessageGroup("free"));
        }
        CountDownLatch gate = new CountDownLatch(1);
        Deliveries deliveries = new Deliveries(message -> text(message).startsWith("free") || gate.await(2, TimeUnit.MINUTES));

        pushConsumer(deliveries);

        deliveries.awaitInOrder("free", numbered("free", 10));
        deliveries.awaitInOrder("stalled", List.of("stalled0"));
        gate.countDown();
        deliveries.awaitInOrder("stalled", numbered("stalled", 10));
    }

    @Test
    void pushConsumerRetriesInPlaceAndThenSetsTheMessageAside() throws Exception {
        create(TopicMessageType.FIFO, 1);
        retryTwice(true);
        Deliveries deliveries = new Deliveries(message -> !text(message).equals("bad"));
        pushConsumer(deliveries);

        for (String body : List.of("before", "bad", "after")) {
            publish(draft(body).setMessageGroup("g"));
        }

        deliveries.awaitInOrder("", List.of("before", "bad", "bad", "bad", "after"));
        assertEquals(List.of(1, 2, 3), deliveries.attempts("bad"));
        assertEquals("bad", text(awaitDeadLetter()));
    }
}
