package compat;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.HashSet;
import java.util.List;
import java.util.Set;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Several consumers of one topic. */
class GroupTest extends Scenario {
    private static final Set<Integer> ALL_QUEUES = Set.of(0, 1, 2, 3);

    @BeforeEach
    void createFourQueues() throws Exception {
        createTopic(4);
    }

    @Test
    void queuesAreSharedAtOnceOnJoinAndTakenBackAtOnceOnLeave() throws Exception {
        Inbox stayer = clients.subscribe(group, topic);
        Await.until(() -> assertEquals(ALL_QUEUES, stayer.queueIds(topic)));

        Inbox visitor = clients.subscribe(group, topic);
        Await.within(Await.PROMPTLY, () -> assertEquals(Set.of(Set.of(0, 1), Set.of(2, 3)),
                new HashSet<>(List.of(stayer.queueIds(topic), visitor.queueIds(topic)))));
        sendNumbered("m", 4, 4);
        List<String> stayersShare = share(stayer);
        stayer.awaitExactly(stayersShare);
        visitor.awaitExactly(share(visitor));
        awaitCommitted(4);

        visitor.consumer.shutdown();
        Await.within(Await.PROMPTLY, () -> assertEquals(ALL_QUEUES, stayer.queueIds(topic)));
        stayer.awaitExactly(concat(stayersShare, sendNumbered("n", 4, 4)));
    }

    @Test
    void everyGroupGetsEveryMessage() throws Exception {
        Inbox one = clients.subscribe(group, topic);
        Inbox other = clients.subscribe(Clients.unique("group"), topic);

        List<String> sent = sendNumbered("m", 12, 4);

        one.awaitExactly(sent);
        other.awaitExactly(sent);
    }

    @Test
    void everyBroadcastingMemberGetsEveryMessage() throws Exception {
        Inbox one = clients.subscribe(group, topic, "*", Shim::broadcast);
        Inbox other = clients.subscribe(group, topic, "*", Shim::broadcast);

        List<String> sent = sendNumbered("m", 12, 4);

        one.awaitExactly(sent);
        other.awaitExactly(sent);
    }

    private List<String> share(Inbox member) {
        return member.queueIds(topic).stream().map(id -> "m" + id).toList();
    }
}
