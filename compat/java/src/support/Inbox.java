package compat;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyContext;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** What one push consumer has received. */
final class Inbox implements MessageListenerConcurrently {
    final DefaultMQPushConsumer consumer;

    private final List<MessageExt> received = new CopyOnWriteArrayList<>();

    Inbox(DefaultMQPushConsumer consumer) {
        this.consumer = consumer;
    }

    @Override
    public ConsumeConcurrentlyStatus consumeMessage(List<MessageExt> messages, ConsumeConcurrentlyContext context) {
        received.addAll(messages);
        return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
    }

    List<MessageExt> messages() {
        return List.copyOf(received);
    }

    List<String> bodies() {
        return Scenario.bodies(messages());
    }

    Set<Integer> queueIds(String topic) {
        return queueIds(consumer, topic);
    }

    /** The queues of the topic that a consumer is reading now. */
    @SuppressWarnings("deprecation")
    static Set<Integer> queueIds(DefaultMQPushConsumer consumer, String topic) {
        return consumer.getDefaultMQPushConsumerImpl().getRebalanceImpl().getProcessQueueTable().keySet().stream()
                .filter(queue -> queue.getTopic().equals(topic))
                .map(MessageQueue::getQueueId)
                .collect(Collectors.toSet());
    }

    void awaitExactly(Collection<String> want) throws InterruptedException {
        awaitExactly(Await.PATIENCE, want);
    }

    /** Waits for these bodies, in any order, and requires that nothing else came and nothing twice. */
    void awaitExactly(Duration limit, Collection<String> want) throws InterruptedException {
        Await.within(limit, () -> assertTrue(bodies().containsAll(want), "got " + bodies() + ", want " + want));
        assertEquals(Scenario.sorted(want), Scenario.sorted(bodies()));
    }
}
