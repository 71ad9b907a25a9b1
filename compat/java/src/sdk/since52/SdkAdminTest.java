package compat;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.List;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.FilterExpressionType;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.common.attribute.TopicMessageType;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** What the admin API, and so mqadmin and the dashboard, make of the SDK's clients. */
class SdkAdminTest extends SdkScenario {
    @BeforeEach
    void createTopicAndGroup() throws Exception {
        create(TopicMessageType.NORMAL, 1);
    }

    @Test
    @ApogeeOnly("shows no lag for messages that are received and not acknowledged")
    void lagFallsAsMessagesAreAcknowledged() throws Exception {
        SimpleConsumer consumer = simpleConsumer();
        publishNumbered("m", 5);
        List<MessageView> got = take(consumer, 5);
        awaitLag(5);

        ackAll(consumer, got.subList(0, 3));

        awaitLag(2);
        assertEquals(3, clients.admin().examineConsumeStats(group).getOffsetTable().get(queue(0)).getConsumerOffset());
    }

    @Test
    @ApogeeOnly("gives a gRPC group no retry topic, by whose route the admin API finds its brokers")
    void connectionsListTheMembersUntilTheyLeave() throws Exception {
        FilterExpression filter = new FilterExpression("a || b", FilterExpressionType.TAG);
        SimpleConsumer leaving = simpleConsumer(group, topic, filter);
        simpleConsumer(group, topic, filter);

        var info = clients.admin().examineConsumerConnectionInfo(group);
        assertEquals(List.of("JAVA", "JAVA"), info.getConnectionSet().stream().map(member -> member.getLanguage().name()).toList());
        assertEquals("a || b", info.getSubscriptionTable().get(topic).getSubString());

        leaving.close();
        Await.within(Await.PROMPTLY, () -> assertEquals(1, clients.admin().examineConsumerConnectionInfo(group).getConnectionSet().size()));
    }

    @Test
    void resetRewindsAndSkips() throws Exception {
        SimpleConsumer consumer = simpleConsumer();
        List<String> sent = publishNumbered("m", 3);
        ackAll(consumer, take(consumer, 3));

        clients.admin().resetOffsetByTimestamp(topic, group, 0, true);
        assertEquals(sent, texts(take(consumer, 3)));

        publishNumbered("skipped", 3);
        clients.admin().resetOffsetByTimestamp(topic, group, Await.nextSecond(), true);
        awaitLag(0);
        assertEquals(publishNumbered("new", 1), texts(take(consumer, 1)));
    }

    @Test
    void messageIsFoundByEachKeyAndByItsId() throws Exception {
        publish(draft("other").setKeys("k3"));
        String id = publish(draft("m").setKeys("k1", "k2")).getMessageId().toString();

        for (String key : List.of("k1", "k2")) {
            Await.until(() -> assertEquals(List.of("m"),
                    bodies(clients.admin().queryMessage(topic, key, 32, 0, Long.MAX_VALUE).getMessageList())));
        }
        assertEquals("m", body(clients.admin().queryMessage(Server.CLUSTER, topic, id)));
    }
}
