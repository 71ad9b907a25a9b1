package compat;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import java.util.List;
import java.util.Optional;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.FilterExpressionType;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import org.apache.rocketmq.common.attribute.TopicMessageType;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** The simple consumer: leases, waits and filters. */
class SdkSimpleTest extends SdkScenario {
    @BeforeEach
    void createTopicAndGroup() throws Exception {
        create(TopicMessageType.NORMAL, 4);
    }

    @Test
    void unacknowledgedMessageReturnsWhenItsLeaseLapses() throws Exception {
        SimpleConsumer consumer = simpleConsumer();
        publish(draft("acked"));
        ackAll(consumer, take(consumer::receive, 1, SHORT_LEASE));
        SendReceipt sent = publish(draft("left"));
        long before = System.currentTimeMillis();
        List<MessageView> first = take(consumer::receive, 1, SHORT_LEASE);

        List<MessageView> second = take(consumer, 1);

        assertTrue(System.currentTimeMillis() - before >= SHORT_LEASE.toMillis(), "it came back early");
        assertEquals(List.of(sent.getMessageId(), topic), List.of(second.get(0).getMessageId(), second.get(0).getTopic()));
        assertEquals(List.of(List.of(1), List.of(2)), List.of(attempts(first), attempts(second)));
        consumer.ackAsync(second.get(0)).get();
        assertNothingComes(consumer::receive);
    }

    @Test
    void shortenedLeasesCountAttemptsUpToADeadLetter() throws Exception {
        retryTwice(false);
        SimpleConsumer consumer = simpleConsumer();
        publish(draft("m").setTag("paid"));

        for (int attempt = 1; attempt <= 3; attempt++) {
            MessageView got = take(consumer, 1).get(0);
            assertEquals(attempt, got.getDeliveryAttempt());
            consumer.changeInvisibleDuration(got, Duration.ofSeconds(1));
        }

        Await.until(() -> {
            assertNothingComes(consumer::receive);
            route("%DLQ%" + group);
        });
        MessageView dead = awaitDeadLetter();
        assertEquals(List.of("m", Optional.of("paid")), List.of(text(dead), dead.getTag()));
    }

    @Test
    void extendedLeaseOutlastsTheOthers() throws Exception {
        SimpleConsumer consumer = simpleConsumer();
        publish(draft("extended"));
        MessageView extended = take(consumer::receive, 1, SHORT_LEASE).get(0);
        consumer.changeInvisibleDurationAsync(extended, LONG_LEASE).get();
        publish(draft("left"));
        take(consumer::receive, 1, SHORT_LEASE);

        List<MessageView> again = take(consumer, 1);

        assertEquals(List.of("left"), texts(again));
        ackAll(consumer, List.of(extended, again.get(0)));
        awaitLag(0);
    }

    @Test
    @ApogeeOnly("refuses a wait of under 5 s, or stretches it")
    void waitOfOneSecondIsHonoured() throws Exception {
        SimpleConsumer consumer = simpleConsumer();

        Await.until(() -> { // a busy machine can only lengthen it
            long before = System.currentTimeMillis();
            assertNothingComes(consumer::receive);
            long took = System.currentTimeMillis() - before;
            assertTrue(took >= 900 && took < 2000, "it took " + took + " ms");
        });
    }

    @Test
    void invisibleTimeThatIsTooShortIsRefused() throws Exception {
        SimpleConsumer consumer = simpleConsumer();

        ClientException refusal = assertThrows(ClientException.class, () -> consumer.receive(1, Duration.ofSeconds(1)));

        assertTrue(refusal.getMessage().contains("40011"), refusal::getMessage);
    }

    @Test
    void tagFilterPicksItsTags() throws Exception {
        SimpleConsumer consumer = simpleConsumer(group, topic, new FilterExpression("Aa || c", FilterExpressionType.TAG));

        publish(draft("untagged"));
        for (String tag : List.of("BB", "Aa", "d", "c")) { // Aa and BB have one hash
            publish(draft(tag).setTag(tag));
        }

        assertEquals(List.of("Aa", "c"), sorted(texts(take(consumer, 2))));
        assertNothingComes(consumer::receive);
    }

    @Test
    void sqlFilterPicksByPropertyAndTag() throws Exception {
        SimpleConsumer consumer = simpleConsumer(group, topic,
                new FilterExpression("n BETWEEN 2 AND 5 AND TAGS = 'even'", FilterExpressionType.SQL92));

        for (int n = 0; n < 8; n++) {
            publish(draft("m" + n).setTag(n % 2 == 0 ? "even" : "odd").addProperty("n", "" + n));
        }

        assertEquals(List.of("m2", "m4"), sorted(texts(take(consumer, 2))));
        assertNothingComes(consumer::receive);
    }

    @Test
    @ApogeeOnly("needs the second topic to be created")
    void topicIsSubscribedToAfterTheStart() throws Exception {
        SimpleConsumer consumer = simpleConsumer();
        String other = Clients.unique("topic");

        consumer.subscribe(other, FilterExpression.SUB_ALL);
        publish(draft("first"));
        publish(draft("other").setTopic(other));

        assertEquals(List.of("first", "other"), sorted(texts(take(consumer, 2))));
    }
}
