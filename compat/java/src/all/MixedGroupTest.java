package compat;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.stream.Stream;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.impl.MQClientManager;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Groups whose members disagree, or cannot be told apart. */
@Feature
class MixedGroupTest extends Scenario {
    @BeforeEach
    void createFourQueues() throws Exception {
        createTopic(4);
    }

    @Test
    @ApogeeOnly("filters every queue by one member's tags, and the rest is lost")
    void membersWithDifferentTagsLoseNothing() throws Exception {
        Inbox wantsA = join("a");
        Inbox wantsB = join("b");
        Inbox otherGroup = clients.subscribe(Clients.unique("group"), topic);
        Inbox.awaitShares(Await.PATIENCE, topic, 4, wantsA, wantsB);

        for (int i = 0; i < 12; i++) {
            for (String tag : List.of("a", "c", "b")) {
                send(tagged(tag, tag + i), i % 4);
            }
        }

        wantsA.awaitExactly(numbered("a", 12));
        wantsB.awaitExactly(numbered("b", 12));
        for (int id = 0; id < 4; id++) {
            send(message("last" + id), id);
        }
        otherGroup.awaitExactly(Stream.of(numbered("a", 12), numbered("b", 12), numbered("c", 12), numbered("last", 4))
                .flatMap(List::stream).toList());
    }

    @Test
    @ApogeeOnly("lets the old members skip the tag that the new ones add")
    void rollingDeployThatAddsATagLosesNothing() throws Exception {
        List<Inbox> members = new ArrayList<>(List.of(join("a"), join("a"), join("a || b")));
        List<String> sent = new CopyOnWriteArrayList<>();

        try (Load load = new Load()) {
            load.repeat(() -> {
                String tag = sent.size() / 4 % 2 == 0 ? "a" : "b";
                send(tagged(tag, tag + sent.size()), sent.size() % 4);
                sent.add(tag + sent.size());
                Thread.sleep(10);
            });
            awaitMore(sent);
            members.get(0).consumer.shutdown();
            members.add(join("a || b"));
            awaitMore(sent);
            members.get(1).consumer.shutdown();
            awaitMore(sent);
        }

        awaitBetweenThem(members, sent);
    }

    @Test
    @ApogeeOnly("lists the id twice, so both take the first half of the queues")
    void twoMembersWithOneClientIdLeaveNoQueueUnread() throws Exception {
        DefaultMQPushConsumer first = join("*").consumer;
        // Forgetting the first gives the second its own connections, as another process would have.
        MQClientManager.getInstance().removeClientFactory(first.buildMQClientId());
        Inbox twin = clients.subscribe(group, topic, consumer -> consumer.setInstanceName(first.getInstanceName()));
        assertEquals(List.of(first.buildMQClientId(), first.buildMQClientId()),
                clients.admin().examineConsumerConnectionInfo(group).getConnectionSet().stream()
                        .map(connection -> connection.getClientId()).toList());

        Inbox.awaitShares(Await.PROMPTLY, topic, 4, twin);

        awaitBetweenThem(List.of((Inbox) first.getMessageListener(), twin), sendNumbered("m", 8, 4));
    }

    private Inbox join(String tags) throws Exception {
        return clients.subscribe(group, topic, tags, defaults -> {});
    }

    private static void awaitMore(List<String> sent) throws InterruptedException {
        int target = sent.size() + 40;
        Await.until(() -> assertTrue(sent.size() >= target));
    }

    private static void awaitBetweenThem(List<Inbox> members, List<String> sent) throws InterruptedException {
        Await.until(() -> {
            Set<String> missing = new HashSet<>(sent);
            members.forEach(member -> member.bodies().forEach(missing::remove));
            assertEquals(Set.of(), missing, "received by no member");
        });
    }
}
