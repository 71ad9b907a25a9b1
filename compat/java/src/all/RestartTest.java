package compat;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.List;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.junit.jupiter.api.Test;

/** What a server still knows after it stops. */
@Restarts
class RestartTest extends Scenario {
    @Test
    void stateSurvivesACleanStop() throws Exception {
        assertStateSurvives(Server::stop);
    }

    @Test
    @ApogeeOnly("saves offsets every 5 s, so a crash rewinds them")
    void stateSurvivesAKill() throws Exception {
        assertStateSurvives(Server::kill);
    }

    @Test
    @ApogeeOnly("saves offsets every 5 s, so a crash rewinds them")
    void runningClientsCarryOnAfterAKill() throws Exception {
        createTopic(2);
        // A 4.x client rejoins its group only with its next timed heartbeat. It also waits out
        // the 30 s timeout of the pulls that were held, which no server can shorten.
        Inbox inbox = clients.subscribe(group, topic, "*", consumer -> consumer.setHeartbeatBrokerInterval(1000));
        List<String> before = sendNumbered("before", 6, 2);
        inbox.awaitExactly(before);
        awaitCommitted(6);

        Server.kill();
        Server.start();

        awaitEnd(0, 3);
        Await.until(() -> assertEquals(3, clients.producer().maxOffset(queue(1))));
        inbox.awaitExactly(concat(before, sendNumbered("after", 6, 2)));
    }

    @SuppressWarnings("deprecation")
    private void assertStateSurvives(Await.Step halt) throws Exception {
        updateTopic(3, 2, READ | WRITE);
        var config = Shim.groupConfig(group);
        config.setRetryMaxTimes(7);
        clients.admin().createAndUpdateSubscriptionGroupConfig(Server.BROKER, config);
        Inbox inbox = clients.subscribe(group, topic);
        inbox.awaitExactly(sendNumbered("read", 10, 2));
        awaitCommitted(10);
        inbox.consumer.shutdown();
        Message keyed = message("unread");
        keyed.setKeys("key");
        SendResult unread = send(keyed, 1);
        for (int id = 0; id < 2; id++) {
            // An answered query is what makes an offset acknowledged.
            assertEquals(5, clients.newPullConsumer(group).fetchConsumeOffset(queue(id), true));
        }
        clients.shutDown();

        halt.run();
        Server.start();

        assertEquals(List.of(3, 2, READ | WRITE), route(topic));
        assertEquals(7, clients.admin().getAllSubscriptionGroup(Server.BROKER, Await.PATIENCE.toMillis())
                .getSubscriptionGroupTable().get(group).getRetryMaxTimes());
        assertEquals(unread.getOffsetMsgId(), offsetId(read(1, 6).get(5)));
        assertEquals(List.of("unread"),
                bodies(clients.producer().queryMessage(topic, "key", 32, 0, Long.MAX_VALUE).getMessageList()));
        assertEquals(5, send(message("after"), 0).getQueueOffset());
        clients.subscribe(group, topic).awaitExactly(List.of("unread", "after"));
    }
}
