package compat;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.List;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.common.attribute.TopicMessageType;
import org.junit.jupiter.api.Test;

/** A backlog is served by priority. */
class SdkPriorityTest extends SdkScenario {
    @Test
    void highestPriorityComesFirst() throws Exception {
        create(TopicMessageType.PRIORITY, 4);

        assertServedInTurn();
    }

    @Test
    @ApogeeOnly("needs a topic of type PRIORITY")
    void prioritiesNeedNoSettingUp() throws Exception {
        assertServedInTurn();
    }

    private void assertServedInTurn() throws Exception {
        SimpleConsumer consumer = simpleConsumer();
        for (int priority : List.of(1, 3, 0, 2, 3, 0)) {
            publish(draft("m").setPriority(priority));
        }
        Await.until(() -> assertEquals(6, clients.admin().examineTopicStats(topic).getOffsetTable().values().stream()
                .mapToLong(queue -> queue.getMaxOffset()).sum()));

        List<MessageView> got = takeSingly(consumer, 6);

        assertEquals(List.of(3, 3, 2, 1, 0, 0), got.stream().map(message -> message.getPriority().orElseThrow()).toList());
    }
}
