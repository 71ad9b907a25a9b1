package compat;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.rocketmq.client.consumer.AckCallback;
import org.apache.rocketmq.client.consumer.AckResult;
import org.apache.rocketmq.client.consumer.AckStatus;
import org.apache.rocketmq.client.consumer.PopCallback;
import org.apache.rocketmq.client.consumer.PopResult;
import org.apache.rocketmq.client.impl.MQClientAPIImpl;
import org.apache.rocketmq.common.message.MessageConst;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.protocol.header.PopMessageRequestHeader;
import org.junit.jupiter.api.Test;

/** The classic push consumer in POP mode. */
@Feature
@SuppressWarnings("deprecation")
class PopTest extends PopScenario {
    @Test
    void membersShareOneQueue() throws Exception {
        Inbox one = pop(message -> true);
        Inbox other = pop(message -> true);
        List<String> sent = new ArrayList<>();

        Await.until(() -> {
            sent.addAll(sendNumbered(sent.size() + "-", 4, 1));
            assertFalse(one.bodies().isEmpty() || other.bodies().isEmpty(), "a member has had nothing");
        });

        Await.until(() -> assertEquals(sorted(sent), sorted(concat(one.bodies(), other.bodies()))));
        assertFalse(clients.traffic.withCode(POP).isEmpty());
        awaitCommitted(sent.size());
    }

    @Test
    void backlogIsConsumedConcurrentlyByTag() throws Exception {
        for (String body : numbered("m", 100)) {
            send(tagged("paid", body), 0);
            send(tagged("open", "other"), 0);
        }

        Inbox inbox = clients.subscribe(group, topic, "paid", consumer -> {
            consumer.setClientRebalance(false);
            consumer.setConsumeThreadMax(8);
            consumer.setConsumeThreadMin(8);
        });

        inbox.awaitExactly(numbered("m", 100));
        assertTrue(inbox.messages().stream().allMatch(message -> message.getProperty(MessageConst.PROPERTY_POP_CK) != null));
        awaitCommitted(200);
    }

    /** The client's own first back-off is 10 s. */
    @Test
    void failedMessageReturns() throws Exception {
        Inbox inbox = pop(message -> body(message).equals("good") || message.getReconsumeTimes() > 0);

        String id = send(message("flaky"), 0).getMsgId();
        send(message("good"), 0);

        inbox.awaitExactly(List.of("good", "flaky"));
        MessageExt again = inbox.messages().get(1);
        assertEquals(List.of(topic, id, 1), List.of(again.getTopic(), again.getMsgId(), again.getReconsumeTimes()));
    }

    @Test
    @ApogeeOnly("makes no dead letter of it within a minute")
    void messageIsADeadLetterAfterTheGroupsRetries() throws Exception {
        var config = Shim.groupConfig(group);
        config.setRetryMaxTimes(0);
        clients.admin().createAndUpdateSubscriptionGroupConfig(Server.BROKER, config);
        AtomicInteger tries = new AtomicInteger();
        pop(message -> tries.incrementAndGet() < 0);

        send(message("bad"), 0);

        MessageQueue letters = new MessageQueue("%DLQ%" + group, Server.BROKER_NAME, 0);
        Await.until(() -> assertEquals(List.of("bad"), bodies(clients.reader().pull(letters, "*", 0, 32).getMsgFoundList())));
        assertEquals(1, tries.get());
    }

    /** No consumer sends these. RocketMQ's proxy does, through the same client API. */
    @Test
    void batchAcknowledgementSettlesWhatItNames() throws Exception {
        sendNumbered("m", 10, 1);
        List<String> handles = popByHand().stream().filter(message -> message.getQueueOffset() % 3 != 0)
                .map(message -> message.getProperty(MessageConst.PROPERTY_POP_CK)).toList();
        CompletableFuture<AckResult> acked = new CompletableFuture<>();

        api().batchAckMessageAsync(Server.BROKER, Await.PATIENCE.toMillis(), new AckCallback() {
            @Override
            public void onSuccess(AckResult result) {
                acked.complete(result);
            }

            @Override
            public void onException(Throwable e) {
                acked.completeExceptionally(e);
            }
        }, topic, group, handles);

        assertEquals(AckStatus.OK, acked.get().getStatus());
        pop(message -> true).awaitExactly(List.of("m0", "m3", "m6", "m9"));
    }

    private MQClientAPIImpl api() throws Exception {
        return clients.producer().getDefaultMQProducerImpl().getMqClientFactory().getMQClientAPIImpl();
    }

    private List<MessageExt> popByHand() throws Exception {
        PopMessageRequestHeader request = new PopMessageRequestHeader();
        request.setConsumerGroup(group);
        request.setTopic(topic);
        request.setQueueId(-1);
        request.setMaxMsgNums(32);
        request.setInvisibleTime(8000);
        request.setBornTime(System.currentTimeMillis());
        CompletableFuture<PopResult> popped = new CompletableFuture<>();
        api().popMessageAsync(Server.BROKER_NAME, Server.BROKER, request, Await.PATIENCE.toMillis(), new PopCallback() {
            @Override
            public void onSuccess(PopResult result) {
                popped.complete(result);
            }

            @Override
            public void onException(Throwable e) {
                popped.completeExceptionally(e);
            }
        });
        assertEquals(numbered("m", 10), bodies(popped.get().getMsgFoundList()));
        return popped.get().getMsgFoundList();
    }
}
