package compat;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.Test;

/** The ways to send. */
class SendTest extends Scenario {
    @Test
    void syncSendsTakeConsecutiveOffsetsInEachQueue() throws Exception {
        createTopic(4);
        List<SendResult> results = new ArrayList<>();
        for (String body : numbered("m", 12)) {
            results.add(clients.producer().send(message(body)));
        }

        for (int i = 0; i < results.size(); i++) {
            SendResult result = results.get(i);
            int queueId = result.getMessageQueue().getQueueId();
            assertEquals(SendStatus.SEND_OK, result.getSendStatus());
            assertEquals(queue(queueId), result.getMessageQueue());
            assertEquals(i / 4, result.getQueueOffset()); // the producer takes the queues in turn
            MessageExt stored = read(queueId, 3).get(i / 4);
            assertEquals("m" + i, body(stored));
            assertEquals(result.getMsgId(), stored.getMsgId());
        }
    }

    @Test
    void asyncSendsAreStoredWhereTheirCallbacksSay() throws Exception {
        createTopic(1);
        Map<String, Callback> callbacks = new HashMap<>();
        for (String body : numbered("m", 200)) {
            callbacks.put(body, new Callback());
            clients.producer().send(message(body), callbacks.get(body));
        }

        List<String> stored = bodies(read(0, 200));
        for (Map.Entry<String, Callback> sent : callbacks.entrySet()) {
            SendResult result = sent.getValue().await();
            assertEquals(SendStatus.SEND_OK, result.getSendStatus());
            assertEquals(sent.getKey(), stored.get((int) result.getQueueOffset()));
        }
    }

    @Test
    void oneWaySendsAreStored() throws Exception {
        createTopic(1);
        List<String> sent = numbered("m", 50);
        for (String body : sent) {
            clients.producer().sendOneway(message(body));
        }
        assertEquals(sorted(sent), sorted(bodies(read(0, 50))));
    }

    @Test
    void batchIsStoredInOrderAndEachItemKeepsItsOwnFields() throws Exception {
        createTopic(1);
        send(message("before"), 0);
        List<Message> batch = new ArrayList<>();
        for (int i = 0; i < 40; i++) {
            Message item = new Message(topic, "tag" + i, "key" + i, i, ("m" + i).getBytes(UTF_8), true);
            item.putUserProperty("item", "value" + i);
            batch.add(item);
        }

        SendResult result = clients.producer().send(batch);

        assertEquals(SendStatus.SEND_OK, result.getSendStatus());
        assertEquals(1, result.getQueueOffset());
        List<MessageExt> stored = read(0, 41).subList(1, 41);
        assertEquals(numbered("m", 40), bodies(stored));
        assertEquals(numbered("tag", 40), stored.stream().map(Message::getTags).toList());
        assertEquals(numbered("key", 40), stored.stream().map(Message::getKeys).toList());
        assertEquals(numbered("", 40), stored.stream().map(item -> "" + item.getFlag()).toList());
        assertEquals(numbered("value", 40), stored.stream().map(item -> item.getUserProperty("item")).toList());
        assertEquals(List.of(result.getMsgId().split(",")), stored.stream().map(MessageExt::getMsgId).toList());
        assertEquals(List.of(result.getOffsetMsgId().split(",")), stored.stream().map(Scenario::offsetId).toList());
    }

    @Test
    void sendsThatDoNotWaitForTheDiskKeepTheirPlace() throws Exception {
        createTopic(1);
        List<String> sent = numbered("m", 30);
        for (int i = 0; i < sent.size(); i++) {
            Message message = message(sent.get(i));
            message.setWaitStoreMsgOK(i % 3 == 0);
            assertEquals(i, send(message, 0).getQueueOffset());
        }
        assertEquals(sent, bodies(read(0, 30)));
    }

    @Test
    void firstSendCreatesTheTopic() throws Exception {
        assertNoRoute(topic);

        SendResult result = clients.producer().send(message("first"));

        Await.until(() -> assertEquals(List.of(4, 4, READ | WRITE), route(topic)));
        assertEquals(List.of("first"), bodies(read(result.getMessageQueue().getQueueId(), 1)));
    }

    @Test
    void createdTopicHasTheProducersQueueCountUpToTheTemplates() throws Exception {
        String capped = Clients.unique("topic");

        clients.newProducer(producer -> producer.setDefaultTopicQueueNums(2)).send(message("m"));
        clients.newProducer(producer -> producer.setDefaultTopicQueueNums(64)).send(new Message(capped, new byte[1]));

        Await.until(() -> assertEquals(List.of(2, 2, READ | WRITE), route(topic)));
        Await.until(() -> assertEquals(List.of(8, 8, READ | WRITE), route(capped)));
    }

    @Test
    void vipChannelIsTwoPortsBelowTheBroker() throws Exception {
        createTopic(1);
        String[] hostAndPort = Server.BROKER.split(":");

        clients.newProducer(producer -> producer.setVipChannelEnabled(true)).send(message("vip"));

        assertEquals(List.of(hostAndPort[0] + ":" + (Integer.parseInt(hostAndPort[1]) - 2)),
                clients.traffic.withCode(Traffic.SEND).stream().map(Traffic.Request::address).toList());
        assertEquals(List.of("vip"), bodies(read(0, 1)));
    }
}
