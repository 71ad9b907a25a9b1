package compat;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.spring.annotation.RocketMQTransactionListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionState;
import org.apache.rocketmq.spring.core.RocketMQTemplate;
import org.apache.rocketmq.spring.support.RocketMQHeaders;
import org.junit.jupiter.api.Test;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.messaging.Message;
import org.springframework.messaging.support.MessageBuilder;

/** Sending and receiving with RocketMQTemplate. */
class TemplateTest extends SpringScenario {
    @Test
    void syncSendCarriesTagKeysAndHeaders() throws Exception {
        createTopic(1);

        SendResult result = template().syncSend(topic + ":订单", MessageBuilder.withPayload(Map.of("id", 7))
                .setHeader(RocketMQHeaders.KEYS, "order-7").setHeader("note", "\"🚀\" \\").build());

        MessageExt got = read(0, 1).get(0);
        assertEquals(SendStatus.SEND_OK, result.getSendStatus());
        assertEquals(result.getMsgId(), got.getMsgId());
        assertEquals("{\"id\":7}", body(got));
        assertEquals("订单", got.getTags());
        assertEquals("order-7", got.getKeys());
        assertEquals("\"🚀\" \\", got.getUserProperty("note"));
    }

    @Test
    void asyncBatchAndOneWaySendsAreStored() throws Exception {
        createTopic(1);
        RocketMQTemplate template = template();
        Callback callback = new Callback();

        template.asyncSend(topic, "async", callback);
        assertEquals(0, callback.await().getQueueOffset());
        assertEquals(1, template.syncSend(topic,
                numbered("batch", 2).stream().map(body -> MessageBuilder.withPayload(body).build()).toList())
                .getQueueOffset());
        template.sendOneWay(topic, "one-way");

        assertEquals(List.of("async", "batch0", "batch1", "one-way"), bodies(read(0, 4)));
    }

    @Test
    void delayedSendsWait() throws Exception {
        createTopic(1);
        RocketMQTemplate template = template();

        template.syncSend(topic, MessageBuilder.withPayload("level").build(), 20_000, 2);
        template.syncSendDelayTimeSeconds(topic, "seconds", 5);
        template.syncSendDeliverTimeMills(topic, "time", System.currentTimeMillis() + 6000);

        List<MessageExt> got = read(0, 3);
        assertEquals(List.of("level", "seconds", "time"), sorted(bodies(got)));
        for (MessageExt message : got) { // RocketMQ rounds timers down to the second
            assertTrue(message.getStoreTimestamp() - message.getBornTimestamp() >= 4000, message::toString);
        }
    }

    @RocketMQTransactionListener
    static class Transactions implements RocketMQLocalTransactionListener {
        @Autowired
        RocketMQTemplate template;

        @Override
        public RocketMQLocalTransactionState executeLocalTransaction(Message message, Object outcome) {
            return (RocketMQLocalTransactionState) outcome;
        }

        @Override
        public RocketMQLocalTransactionState checkLocalTransaction(Message message) {
            return RocketMQLocalTransactionState.COMMIT;
        }
    }

    @Test
    void transactionIsDeliveredWhenItOrItsCheckCommits() throws Exception {
        createTopic(1);
        RocketMQTemplate template = boot(Transactions.class).template;

        for (String outcome : List.of("ROLLBACK", "COMMIT", "UNKNOWN")) {
            template.sendMessageInTransaction(topic, MessageBuilder.withPayload(outcome).build(),
                    RocketMQLocalTransactionState.valueOf(outcome));
        }

        assertEquals(List.of("COMMIT", "UNKNOWN"), bodies(read(0, 2)));
    }

    @Test
    void firstSendCreatesTheTopic() throws Exception {
        SendResult result = template().syncSend(topic, "first");

        assertEquals(List.of("first"), bodies(read(result.getMessageQueue().getQueueId(), 1)));
    }

    @Test
    void receivePullsTheBacklog() throws Exception {
        createTopic(1);
        List<String> sent = sendNumbered("m", 5, 1);
        RocketMQTemplate template =
                template("rocketmq.pull-consumer.group=" + group, "rocketmq.pull-consumer.topic=" + topic);

        List<String> got = new ArrayList<>();
        Await.until(() -> {
            got.addAll(template.receive(String.class, 100));
            assertEquals(sent, got);
        });
    }
}
