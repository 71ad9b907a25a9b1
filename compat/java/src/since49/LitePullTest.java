package compat;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.message.Message;
import org.junit.jupiter.api.Test;

/** The lite pull consumer. */
@SuppressWarnings("deprecation")
class LitePullTest extends LitePullScenario {
    @Test
    void subscriberPollsItsTagsFromEveryQueue() throws Exception {
        createTopic(2);
        for (int id = 0; id < 2; id++) {
            for (String tag : List.of("a", "c", "b")) {
                send(tagged(tag, tag + id), id);
            }
            awaitEnd(id, 3);
        }

        DefaultLitePullConsumer consumer = subscribe("a || b");

        assertEquals(List.of("a0", "a1", "b0", "b1"), sorted(poll(consumer, 4, Await.PATIENCE)));
    }

    @Test
    void subscriberPollsWhatMatchesItsSql() throws Exception {
        createTopic(1);
        for (String amount : List.of("5", "50", "500", "60")) {
            Message message = message(amount);
            message.putUserProperty("amount", amount);
            send(message, 0);
        }
        DefaultLitePullConsumer consumer = newConsumer();
        consumer.subscribe(topic, MessageSelector.bySql("amount > 10 AND amount < 100"));
        consumer.start();

        assertEquals(List.of("50", "60"), poll(consumer, 2, Await.PATIENCE));
    }

    @Test
    void seekMovesBackAndForward() throws Exception {
        createTopic(1);
        List<String> sent = sendNumbered("m", 10, 1);
        DefaultLitePullConsumer consumer = assign();
        assertEquals(sent, poll(consumer, 10, Await.PATIENCE));

        consumer.seek(queue(0), 6);
        assertEquals(sent.subList(6, 10), poll(consumer, 4, Await.PATIENCE));

        consumer.seekToBegin(queue(0));
        assertEquals(sent, poll(consumer, 10, Await.PATIENCE));

        assertThrows(MQClientException.class, () -> consumer.seek(queue(0), 11));
    }

    @Test
    void seekToATime() throws Exception {
        createTopic(1);
        sendNumbered("old", 3, 1);
        long time = Await.nextSecond();
        List<String> recent = sendNumbered("new", 2, 1);
        DefaultLitePullConsumer consumer = assign();
        poll(consumer, 5, Await.PATIENCE);

        consumer.seek(queue(0), consumer.offsetForTimestamp(queue(0), time));

        assertEquals(recent, poll(consumer, 2, Await.PATIENCE));
    }

    @Test
    void nextConsumerOfTheGroupResumesAtTheCommit() throws Exception {
        createTopic(1);
        List<String> sent = sendNumbered("a", 5, 1);
        DefaultLitePullConsumer first = subscribe("*");
        assertEquals(sent, poll(first, 5, Await.PATIENCE));
        first.commitSync();
        first.shutdown();
        awaitCommitted(5);

        assertEquals(sendNumbered("b", 3, 1), poll(subscribe("*"), 3, Await.PATIENCE));
    }

    @Test
    @ApogeeOnly("leaves the consumer to find the topic at its next route poll, 30 s later")
    void consumerStartedBeforeItsTopicGetsTheFirstMessagePromptly() throws Exception {
        withSecondTry(LitePullTest::new, LitePullTest::startBeforeTheTopic);
    }

    private void startBeforeTheTopic() throws Exception {
        assertNoRoute(topic);
        DefaultLitePullConsumer consumer = subscribe("*");

        clients.producer().send(message("first"));

        assertEquals(List.of("first"), poll(consumer, 1, Await.PROMPTLY));
    }
}
