package compat;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.ArrayList;
import java.util.List;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Finding a message by its ids, its keys or its time. */
class LookupTest extends Scenario {
    @BeforeEach
    void createTwoQueues() throws Exception {
        createTopic(2);
    }

    @Test
    void offsetIdNamesTheBrokerAndOneMessage() throws Exception {
        List<SendResult> results = new ArrayList<>();
        for (int i = 0; i < 4; i++) {
            results.add(send(message("m" + i), i % 2));
        }

        for (int i = 0; i < 4; i++) {
            SendResult result = results.get(i);
            MessageExt viewed = view(result.getOffsetMsgId());
            assertEquals("m" + i, body(viewed));
            assertEquals(topic, viewed.getTopic());
            assertEquals(i % 2, viewed.getQueueId());
            assertEquals(i / 2, viewed.getQueueOffset());
            assertEquals(result.getMsgId(), viewed.getMsgId());
            assertEquals(result.getOffsetMsgId(), offsetId(read(i % 2, 2).get(i / 2)));
        }
    }

    @Test
    void eachItemOfABatchHasItsOwnOffsetId() throws Exception {
        List<String> sent = numbered("m", 3);
        SendResult result = clients.producer().send(sent.stream().map(this::message).toList());

        List<MessageExt> viewed = new ArrayList<>();
        for (String offsetId : result.getOffsetMsgId().split(",")) {
            viewed.add(view(offsetId));
        }
        assertEquals(sent, bodies(viewed));
    }

    @Test
    void queryFindsEveryMessageWithTheKeyAndNoOther() throws Exception {
        send(keyed("a", "order-1", "客户"), 0);
        send(keyed("b", "order-2", "客户"), 1);
        send(keyed("c", "order-10"), 0);

        Await.until(() -> assertEquals(List.of("c"), query("order-10")));
        assertEquals(List.of("a"), query("order-1"));
        assertEquals(List.of("a", "b"), query("客户"));
        assertEquals(208, assertThrows(MQClientException.class, () -> query("order-3")).getResponseCode());
    }

    @Test
    @ApogeeOnly("indexes after it answers, and lets keys with the same hash crowd out the one asked for")
    @SuppressWarnings("deprecation")
    void queryIsExactFromTheMomentOfTheAcknowledgement() throws Exception {
        String id = send(keyed("wanted", "Aa"), 0).getMsgId();
        assertEquals(List.of("wanted"), query("Aa"));
        assertEquals("wanted", body(clients.producer().getDefaultMQProducerImpl().queryMessageByUniqKey(topic, id)));

        // "BB" has the hash code of "Aa".
        clients.producer().send(numbered("other", 100).stream().map(body -> keyed(body, "BB")).toList());
        assertEquals(List.of("wanted"), query("Aa"));
    }

    @Test
    @ApogeeOnly("indexes times to the second")
    void queryKeepsToItsSpanOfTime() throws Exception {
        for (String body : List.of("early", "wanted", "late")) {
            send(keyed(body, "key"), 0);
            Thread.sleep(2); // so that store times differ
        }
        long time = read(0, 3).get(1).getStoreTimestamp();

        assertEquals(List.of("wanted"),
                bodies(clients.producer().queryMessage(topic, "key", 32, time, time).getMessageList()));
    }

    @Test
    @SuppressWarnings("deprecation")
    void queryFindsAMessageByItsId() throws Exception {
        send(message("other"), 0);
        String id = send(message("wanted"), 0).getMsgId();

        // Not viewMessage, which would first dial the address that the id happens to spell.
        Await.until(() -> assertEquals("wanted",
                body(clients.producer().getDefaultMQProducerImpl().queryMessageByUniqKey(topic, id))));
    }

    @Test
    void searchFindsTheFirstOffsetAtATime() throws Exception {
        sendNumbered("early", 3, 1);
        Await.nextSecond();
        sendNumbered("late", 2, 1);
        List<MessageExt> stored = read(0, 5);

        assertEquals(0, clients.reader().searchOffset(queue(0), 1));
        assertEquals(3, clients.reader().searchOffset(queue(0), stored.get(3).getStoreTimestamp()));
        assertEquals(0, clients.reader().minOffset(queue(0)));
        assertEquals(stored.get(0).getStoreTimestamp(), clients.reader().earliestMsgStoreTime(queue(0)));
    }

    private MessageExt view(String offsetId) throws Exception {
        // The client dials the address in the id, so check it first.
        assertTrue(offsetId.matches("[0-9A-F]{32}"), offsetId);
        assertEquals("/" + Server.BROKER, MessageDecoder.decodeMessageId(offsetId).getAddress().toString());
        return Shim.viewByOffsetId(clients.producer(), topic, offsetId);
    }

    private Message keyed(String body, String... keys) {
        Message message = message(body);
        message.setKeys(List.of(keys));
        return message;
    }

    private List<String> query(String key) throws Exception {
        return sorted(bodies(clients.producer().queryMessage(topic, key, 32, 0, Long.MAX_VALUE).getMessageList()));
    }
}
