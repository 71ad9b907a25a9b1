package compat;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.List;
import java.util.Set;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Moving a group of push consumers. */
@Feature
class ResetTest extends Scenario {
    private List<String> old;
    private List<String> recent;
    private long between;

    @BeforeEach
    void sendBacklog() throws Exception {
        createTopic(1);
        old = sendNumbered("old", 3, 1);
        between = Await.nextSecond();
        recent = sendNumbered("new", 3, 1);
    }

    @Test
    void onlineToATime() throws Exception {
        Inbox inbox = consumeAll();

        clients.admin().resetOffsetNew(group, topic, between);

        Await.until(() -> assertEquals(concat(concat(old, recent), recent), inbox.bodies()));
        awaitCommitted(6);
    }

    @Test
    void offlineToATime() throws Exception {
        consumeAll().consumer.shutdown();

        clients.admin().resetOffsetNew(group, topic, between);

        clients.subscribe(group, topic).awaitExactly(recent);
    }

    @Test
    void offsetBeyondTheEndContinuesAtTheEnd() throws Exception {
        createGroup();
        clients.admin().updateConsumeOffset(Server.BROKER, group, queue(0), 1000);

        Inbox inbox = clients.subscribe(group, topic);
        awaitCommitted(6);

        inbox.awaitExactly(sendNumbered("later", 2, 1));
    }

    @Test
    @ApogeeOnly("lets a live consumer keep its old offset, and delivers the old topic's delayed messages")
    void recreatedTopicIsReadFromItsStartWithNothingOfTheOld() throws Exception {
        Inbox inbox = consumeAll();
        send(delayed(2, "stale"), 0);

        clients.admin().deleteTopicInBroker(Set.of(Server.BROKER), topic);
        Shim.deleteRoute(clients.admin(), topic);
        createTopic(1);

        // More than before, so that the old offset would be a valid one.
        List<String> fresh = sendNumbered("fresh", 8, 1);
        send(delayed(2, "due after the stale one"), 0);
        inbox.awaitExactly(concat(concat(old, recent), concat(fresh, List.of("due after the stale one"))));
        awaitCommitted(9);
        assertEquals(9, end(0));
    }

    private Inbox consumeAll() throws Exception {
        Inbox inbox = clients.subscribe(group, topic);
        inbox.awaitExactly(concat(old, recent));
        awaitCommitted(6);
        return inbox;
    }
}
