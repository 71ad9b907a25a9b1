package compat;

import static org.junit.jupiter.api.Assertions.assertDoesNotThrow;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.List;
import org.junit.jupiter.api.Test;

/** Clients that use the same names in different namespaces. */
@Feature
@SuppressWarnings("deprecation")
class NamespaceTest extends Scenario {
    @Test
    void namespacesShareNeitherMessagesNorRetries() throws Exception {
        for (String namespace : List.of("east", "west")) {
            clients.newProducer(producer -> producer.setNamespace(namespace)).send(message(namespace));
            Await.until(() -> assertEquals(List.of(4, 4, READ | WRITE), route(namespace + "%" + topic)));
        }

        Inbox east = failOnceIn("east");
        Inbox west = failOnceIn("west");

        east.awaitExactly(List.of("east"));
        west.awaitExactly(List.of("west"));
        assertEquals(topic, east.messages().get(0).getTopic());
        assertNoRoute(topic);
    }

    private Inbox failOnceIn(String namespace) throws Exception {
        return clients.subscribe(group, topic, Inbox.handling(message -> message.getReconsumeTimes() > 0).andThen(consumer -> {
            consumer.unsubscribe(topic); // a subscription takes the namespace that is set when it is made
            consumer.setNamespace(namespace);
            assertDoesNotThrow(() -> consumer.subscribe(topic, "*"));
        }));
    }
}
