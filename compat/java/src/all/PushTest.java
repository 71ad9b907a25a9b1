package compat;

import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.junit.jupiter.api.Test;

/** One push consumer. */
class PushTest extends Scenario {
    @Test
    void receivesTheBacklogAndThenNewMessages() throws Exception {
        createTopic(4);
        List<String> backlog = sendNumbered("old", 140, 4);

        Inbox inbox = clients.subscribe(group, topic);
        inbox.awaitExactly(backlog);

        inbox.awaitExactly(concat(backlog, sendNumbered("new", 8, 4)));
    }

    @Test
    void idleConsumerIsHeldAndWokenByASend() throws Exception {
        createTopic(1);
        Inbox inbox = clients.subscribe(group, topic);
        send(message("first"), 0);
        inbox.awaitExactly(List.of("first"));

        int before = clients.traffic.withCode(Traffic.PULL).size();
        Thread.sleep(1000); // the idleness under test
        int pulls = clients.traffic.withCode(Traffic.PULL).size() - before;
        send(message("second"), 0);

        // The client repeats an empty pull at once, so without holding there would be hundreds.
        assertTrue(pulls <= 5, pulls + " pulls in an idle second");
        inbox.awaitExactly(Await.PROMPTLY, List.of("first", "second"));
    }

    @Test
    void receivesOnlyItsTags() throws Exception {
        createTopic(1);
        Inbox inbox = clients.subscribe(group, topic, "Aa || 订单||paid", defaults -> {});

        send(message("untagged"), 0);
        // "BB" has the hash code of "Aa".
        for (String tag : List.of("Aa", "BB", "订单", "订", "paid-late", "PAID", "paid")) {
            send(tagged(tag, tag), 0);
        }

        inbox.awaitExactly(List.of("Aa", "订单", "paid"));
    }

    @Test
    void findsAMatchBehindALongRunOfOtherTags() throws Exception {
        createTopic(1);
        for (int batch = 0; batch < 3; batch++) {
            clients.producer().send(numbered("m", 1000).stream().map(body -> tagged("other", body)).toList());
        }
        send(tagged("rare", "match"), 0);

        clients.subscribe(group, topic, "rare", defaults -> {}).awaitExactly(List.of("match"));
    }

    @Test
    void nextConsumerOfTheGroupResumesWhereTheLastStopped() throws Exception {
        createTopic(2);
        Inbox first = clients.subscribe(group, topic);
        first.awaitExactly(sendNumbered("a", 10, 2));
        awaitCommitted(10);
        first.consumer.shutdown();

        List<String> meanwhile = sendNumbered("b", 6, 2);

        clients.subscribe(group, topic).awaitExactly(meanwhile);
    }

    @Test
    @ApogeeOnly("leaves the consumer to find the topic at its next route poll, 30 s later")
    void consumerStartedBeforeItsTopicGetsTheFirstMessagePromptly() throws Exception {
        withSecondTry(PushTest::new, PushTest::startBeforeTheTopic);
    }

    private void startBeforeTheTopic() throws Exception {
        assertNoRoute(topic);
        Inbox inbox = clients.subscribe(group, topic, "*",
                consumer -> consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_LAST_OFFSET));

        clients.producer().send(message("first"));

        inbox.awaitExactly(Await.PROMPTLY, List.of("first"));
        assertNoRoute(Clients.unique("missing"));
    }
}
