package compat;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import java.util.Set;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;

/** A server with auto-creation turned off. */
@Tag("no-auto-create")
class NoAutoCreateTest extends Scenario {
    @Test
    void sendIsRefusedUntilTheTopicIsCreated() throws Exception {
        MQClientException refusal = assertThrows(MQClientException.class, () -> clients.producer().send(message("no")));
        assertTrue(refusal.getMessage().contains("No route info"), refusal.getMessage());
        assertNoRoute(topic);
        assertNoRoute("TBW102");

        createTopic(1);

        assertEquals(0, clients.producer().send(message("yes")).getQueueOffset());
        assertEquals(List.of("yes"), bodies(read(0, 1)));
    }

    @Test
    void brokerRefusesAProducerWhoseRouteIsStale() throws Exception {
        createTopic(1);
        send(message("m"), 0);
        clients.admin().deleteTopicInBroker(Set.of(Server.BROKER), topic);

        assertEquals(17, assertThrows(MQBrokerException.class, () -> send(message("no"), 0)).getResponseCode());
    }

    @Test
    void subscribingCreatesNothing() throws Exception {
        createTopic(1);
        String missing = Clients.unique("missing");
        Inbox inbox = clients.subscribe(group, topic);
        inbox.consumer.subscribe(missing, "*");

        Await.until(() -> assertTrue(
                clients.admin().examineConsumerConnectionInfo(group).getSubscriptionTable().containsKey(missing)));
        inbox.awaitExactly(sendNumbered("m", 1, 1));

        assertNoRoute(missing);
    }
}
