package compat;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import java.util.Collection;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Consumer;
import java.util.function.Predicate;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyContext;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** What one push consumer has received. */
final class Inbox implements MessageListenerConcurrently {
    final DefaultMQPushConsumer consumer;

    private final List<MessageExt> received = new CopyOnWriteArrayList<>();
    private Predicate<MessageExt> handler = message -> true;

    Inbox(DefaultMQPushConsumer consumer) {
        this.consumer = consumer;
    }

    @Override
    public ConsumeConcurrentlyStatus consumeMessage(List<MessageExt> messages, ConsumeConcurrentlyContext context) {
        return take(messages) ? ConsumeConcurrentlyStatus.CONSUME_SUCCESS : ConsumeConcurrentlyStatus.RECONSUME_LATER;
    }

    private boolean take(List<MessageExt> messages) {
        return messages.stream().allMatch(handler) && received.addAll(messages);
    }

    /** Has a consumer pass each message to the handler. One for which that is false fails, and is not recorded. */
    static Consumer<DefaultMQPushConsumer> handling(Predicate<MessageExt> handler) {
        return consumer -> ((Inbox) consumer.getMessageListener()).handler = handler;
    }

    /** As {@link #handling}, for a consumer that locks its queues and consumes each in order. */
    static Consumer<DefaultMQPushConsumer> orderly(Predicate<MessageExt> handler) {
        return handling(handler).andThen(consumer -> {
            Inbox inbox = (Inbox) consumer.getMessageListener();
            consumer.registerMessageListener((MessageListenerOrderly) (messages, context) -> inbox.take(messages)
                    ? ConsumeOrderlyStatus.SUCCESS : ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT);
            consumer.setSuspendCurrentQueueTimeMillis(100);
            consumer.setConsumeThreadMax(4);
            consumer.setConsumeThreadMin(4);
        });
    }

    /** Waits until the members have shared out the topic's queues evenly. */
    static void awaitShares(Duration limit, String topic, int queues, Inbox... members) throws InterruptedException {
        Await.within(limit, () -> {
            Set<Integer> all = new HashSet<>();
            for (Inbox member : members) {
                Set<Integer> share = member.queueIds(topic);
                assertEquals(queues / members.length, share.size(), "queues of a member");
                all.addAll(share);
            }
            assertEquals(queues, all.size(), "queues that are read");
        });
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
