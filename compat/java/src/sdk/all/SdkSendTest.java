package compat;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.apis.StaticSessionCredentialsProvider;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import org.apache.rocketmq.client.apis.producer.Transaction;
import org.apache.rocketmq.common.attribute.TopicMessageType;
import org.junit.jupiter.api.Test;

/** What a producer sends, and how it arrives. */
class SdkSendTest extends SdkScenario {
    @Test
    void messageArrivesWithAllItsFields() throws Exception {
        create(TopicMessageType.NORMAL, 4);
        long before = System.currentTimeMillis();

        SendReceipt sent = publish(draft("你好").setTag("paid").setKeys("k1", "k2").addProperty("城市", "杭州 = 1"));

        MessageView got = take(simpleConsumer(), 1).get(0);
        assertEquals(List.of(sent.getMessageId(), topic, "你好", Optional.of("paid"), List.of("k1", "k2"), 1), List.of(
                got.getMessageId(), got.getTopic(), text(got), got.getTag(), sorted(got.getKeys()), got.getDeliveryAttempt()));
        assertEquals(Map.of("城市", "杭州 = 1"), got.getProperties());
        assertEquals(List.of(Optional.empty(), Optional.empty()), List.of(got.getMessageGroup(), got.getDeliveryTimestamp()));
        assertTrue(before <= got.getBornTimestamp() && got.getBornTimestamp() <= System.currentTimeMillis());
    }

    @Test
    void asyncSendsAllArriveOnce() throws Exception {
        create(TopicMessageType.NORMAL, 4);
        List<CompletableFuture<SendReceipt>> sends = new ArrayList<>();

        for (String body : numbered("m", 200)) {
            sends.add(producer().sendAsync(draft(body).build()));
        }

        assertEquals(sends.stream().map(send -> send.join().getMessageId()).collect(Collectors.toSet()),
                take(simpleConsumer(), 200).stream().map(MessageView::getMessageId).collect(Collectors.toSet()));
    }

    @Test
    void bodyOfFourMebibytesArrivesAndALargerOneIsRefused() throws Exception {
        create(TopicMessageType.NORMAL, 1);
        byte[] body = noise(1, 4 << 20);

        publish(draft("m").setBody(body));

        assertTrue(ByteBuffer.wrap(body).equals(take(simpleConsumer(), 1).get(0).getBody()), "the body differs");
        assertThrows(Exception.class, () -> publish(draft("m").setBody(new byte[body.length + 1])));
    }

    @Test
    void typedTopicRefusesAnotherType() throws Exception {
        create(TopicMessageType.NORMAL, 1);

        Exception refusal = assertThrows(Exception.class, () -> publish(draft("fifo").setMessageGroup("g")));

        assertTrue(refusal.toString().contains("NORMAL"), refusal::toString);
    }

    @Test
    void delayedMessageWaitsForItsTime() throws Exception {
        create(TopicMessageType.DELAY, 2);
        Deliveries deliveries = new Deliveries();
        pushConsumer(deliveries);
        producer();
        long due = Await.nextSecond() + 3000; // RocketMQ rounds down to a second

        publish(draft("m").setDeliveryTimestamp(due));

        deliveries.awaitExactly(List.of("m"));
        Deliveries.Delivery got = deliveries.of("m").get(0);
        assertEquals(Optional.of(due), got.message().getDeliveryTimestamp());
        assertTrue(got.at() >= due - (Server.IS_APOGEE ? 0 : 1000), "early by " + (due - got.at()) + " ms");
    }

    @Test
    @ApogeeOnly("needs the topic and the group to be created, and gives a topic one type")
    void nothingNeedsSettingUp() throws Exception {
        SimpleConsumer consumer = simpleConsumer();

        publish(draft("normal"));
        publish(draft("fifo").setMessageGroup("g"));
        publish(draft("delayed").setDeliveryTimestamp(System.currentTimeMillis() + 500));
        Transaction transaction = producer().beginTransaction();
        producer().send(draft("committed").build(), transaction);
        transaction.commit();

        assertEquals(List.of("committed", "delayed", "fifo", "normal"), sorted(texts(take(consumer, 4))));
    }

    @Test
    void hostNameNamespaceAndUnneededCredentialsAreAccepted() throws Exception {
        create(TopicMessageType.NORMAL, 1);
        settings.setEndpoints(Server.GRPC.replace("127.0.0.1", "localhost")).setNamespace("shop")
                .setCredentialProvider(new StaticSessionCredentialsProvider("user", "secret"));
        SimpleConsumer consumer = simpleConsumer();

        publish(draft("m"));

        List<MessageView> got = take(consumer, 1);
        assertEquals(List.of("m", topic), List.of(text(got.get(0)), got.get(0).getTopic()));
        ackAll(consumer, got);
    }

    @Test
    @ApogeeOnly("names its own port in routes")
    void clientsStayOnAMappedPort() throws Exception {
        create(TopicMessageType.NORMAL, 1);
        MappedPort port = new MappedPort(Server.GRPC);
        settings.setEndpoints(port.address);
        SimpleConsumer consumer = simpleConsumer();

        publish(draft("m").setBody(noise(2, 100_000)));
        ackAll(consumer, take(consumer, 1));

        assertTrue(port.sent.get() > 100_000 && port.received.get() > 100_000, "the body went another way");
    }
}
