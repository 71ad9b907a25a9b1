package compat;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.ConsumeResultSuspend;
import org.apache.rocketmq.client.apis.consumer.LitePushConsumer;
import org.apache.rocketmq.client.apis.consumer.LiteSimpleConsumer;
import org.apache.rocketmq.client.apis.consumer.MessageListener;
import org.apache.rocketmq.client.apis.consumer.OffsetOption;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.common.attribute.TopicMessageType;
import org.junit.jupiter.api.Test;

/** Lite topics: ordered sub-queues that each client subscribes to by name. */
@ApogeeOnly("serves lite consumers only from a proxy in a process of its own")
class SdkLiteTest extends SdkScenario {
    @Test
    void eachPushConsumerGetsItsOwnLiteTopicsInOrder() throws Exception {
        create(TopicMessageType.LITE, 4);
        Deliveries one = new Deliveries();
        Deliveries other = new Deliveries();
        LitePushConsumer both = litePush(one);
        both.subscribeLite("a");
        both.subscribeLite("b");
        litePush(other).subscribeLite("c");

        for (String name : List.of("nobody", "a", "b", "c")) {
            publishTo(name, numbered(name, 10));
        }

        one.awaitInOrder("a", numbered("a", 10));
        one.awaitInOrder("b", numbered("b", 10));
        other.awaitInOrder("", numbered("c", 10));
        assertEquals(20, one.of("").size());
        assertEquals(Optional.of("c"), other.of("").get(0).message().getLiteTopic());
    }

    @Test
    void failedMessageHoldsItsLiteTopicUntilItIsADeadLetter() throws Exception {
        retryTwice(false);
        Deliveries deliveries = new Deliveries(message -> !text(message).equals("bad"));
        publishTo("a", List.of("before", "bad", "after"));

        litePush(deliveries).subscribeLite("a", OffsetOption.MIN_OFFSET);

        deliveries.awaitInOrder("", List.of("before", "bad", "bad", "bad", "after"));
        assertEquals("bad", text(awaitDeadLetter()));
    }

    @Test
    void suspendedMessageReturnsInOrderWithNoAttemptCounted() throws Exception {
        Deliveries deliveries = new Deliveries();
        publishTo("a", numbered("m", 3));

        litePush(message -> {
            deliveries.consume(message);
            return deliveries.of("").size() == 1 ? ConsumeResultSuspend.of(Duration.ofSeconds(1)) : ConsumeResult.SUCCESS;
        }).subscribeLite("a", OffsetOption.MIN_OFFSET);

        deliveries.awaitInOrder("", List.of("m0", "m0", "m1", "m2"));
        assertEquals(List.of(1, 1, 1, 1), deliveries.attempts(""));
        assertTrue(deliveries.of("").get(1).at() - deliveries.of("").get(0).at() >= 1000, "it came back early");
    }

    @Test
    void simpleConsumerReceivesChangesAcknowledgesAndUnsubscribes() throws Exception {
        LiteSimpleConsumer consumer = liteSimple();
        consumer.subscribeLite("a");
        publishTo("a", List.of("first"));
        MessageView first = take(consumer::receive, 1, LONG_LEASE).get(0);
        publishTo("a", List.of("second"));
        assertNothingComes(consumer::receive);

        consumer.changeInvisibleDuration(first, Duration.ofMillis(100));
        assertEquals(List.of("first", "second"), drain(consumer, 2));

        consumer.unsubscribeLite("a");
        publishTo("a", List.of("third"));
        assertNothingComes(consumer::receive);
        consumer.subscribeLite("a");
        assertEquals(List.of("third"), drain(consumer, 1));
    }

    @Test
    void subscriptionStartsWhereItAsks() throws Exception {
        for (String name : List.of("min", "max", "offset", "tail", "time")) {
            publishTo(name, numbered(name, 3));
        }
        long time = Await.nextSecond();
        publishTo("time", List.of("time3"));
        LiteSimpleConsumer consumer = liteSimple();

        consumer.subscribeLite("min", OffsetOption.MIN_OFFSET);
        consumer.subscribeLite("max", OffsetOption.MAX_OFFSET);
        consumer.subscribeLite("offset", OffsetOption.ofOffset(1));
        consumer.subscribeLite("tail", OffsetOption.ofTailN(1));
        consumer.subscribeLite("time", OffsetOption.ofTimestamp(time));
        publishTo("max", List.of("max3"));

        assertEquals(List.of("max3", "min0", "min1", "min2", "offset1", "offset2", "tail2", "time3"), sorted(drain(consumer, 8)));
        assertNothingComes(consumer::receive);
    }

    @Test
    void exclusiveLiteTopicIsTakenFromItsLastHolder() throws Exception {
        create(TopicMessageType.LITE, 1);
        updateGroup(group, config -> config.setAttributes(Map.of("+lite.bind.topic", topic, "+lite.sub.model", "Exclusive")));
        LitePushConsumer last = litePush(new Deliveries());
        last.subscribeLite("a");
        Deliveries deliveries = new Deliveries();

        litePush(deliveries).subscribeLite("a");

        Await.until(() -> assertEquals(Set.of(), last.getLiteTopicSet()));
        publishTo("a", numbered("m", 5));
        deliveries.awaitInOrder("", numbered("m", 5));
    }

    private void publishTo(String liteTopic, List<String> bodies) throws ClientException {
        for (String body : bodies) {
            publish(draft(body).setLiteTopic(liteTopic));
        }
    }

    private static List<String> drain(LiteSimpleConsumer consumer, int count) throws InterruptedException {
        return texts(take((most, invisible) -> {
            List<MessageView> batch = consumer.receive(most, invisible);
            for (MessageView message : batch) {
                consumer.ack(message);
            }
            return batch;
        }, count, LONG_LEASE));
    }

    private LitePushConsumer litePush(MessageListener listener) throws ClientException {
        return closeLater(SDK.newLitePushConsumerBuilder().setClientConfiguration(settings.build()).setConsumerGroup(group)
                .bindTopic(topic).setMessageListener(listener).build());
    }

    private LiteSimpleConsumer liteSimple() throws ClientException {
        return closeLater(SDK.newLiteSimpleConsumerBuilder().setClientConfiguration(settings.build()).setConsumerGroup(group)
                .bindTopic(topic).setAwaitDuration(WAIT).build());
    }
}
