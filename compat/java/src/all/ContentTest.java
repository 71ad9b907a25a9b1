package compat;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.UtilAll;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** What a consumer finds in a message. */
class ContentTest extends Scenario {
    @BeforeEach
    void createOneQueue() throws Exception {
        createTopic(1);
    }

    @Test
    void tagKeysFlagAndPropertiesArriveUnchanged() throws Exception {
        Map<String, String> properties = Map.of(
                "emoji", "🚀 to the 🌕",
                "quotes", "she said \"no\" and 'yes'",
                "backslashes", "C:\\new\\table\\u0041\\",
                "controls", "line\nfeed\ttab\r",
                "json", "{\"a\":[1,{\"b\":null}]}</x>",
                "ключ", "值",
                "long", "x".repeat(20_000));
        Message sent = new Message(topic, "订单-é", noise(1, 300));
        sent.setKeys(List.of("order-1", "客户-7"));
        sent.setFlag(-123_456_789);
        properties.forEach(sent::putUserProperty);

        send(sent, 0);

        MessageExt got = read(0, 1).get(0);
        assertEquals(topic, got.getTopic());
        assertEquals("订单-é", got.getTags());
        assertEquals("order-1 客户-7", got.getKeys());
        assertEquals(-123_456_789, got.getFlag());
        assertArrayEquals(noise(1, 300), got.getBody());
        properties.forEach((name, value) -> assertEquals(value, got.getUserProperty(name), name));
    }

    @Test
    void brokerAddsTimesHostsAndChecksum() throws Exception {
        long before = System.currentTimeMillis();
        send(message("plain"), 0);
        long after = System.currentTimeMillis();

        MessageExt got = read(0, 1).get(0);
        assertTrue(before <= got.getBornTimestamp() && got.getBornTimestamp() <= got.getStoreTimestamp()
                && got.getStoreTimestamp() <= after, "want times between " + before + " and " + after + ": " + got);
        assertEquals("127.0.0.1", got.getBornHostString());
        assertEquals("/" + Server.BROKER, got.getStoreHost().toString());
        assertEquals(UtilAll.crc32("plain".getBytes(UTF_8)), got.getBodyCRC());
        assertEquals(Server.CLUSTER, got.getProperty("CLUSTER"));
        assertEquals(0, got.getReconsumeTimes());
        assertNull(got.getTags());
        assertNull(got.getKeys());
    }

    @Test
    void zlibBodyIsStoredCompressed() throws Exception {
        String text = "compress me ".repeat(10_000);
        send(message(text), 0);

        MessageExt got = read(0, 1).get(0);
        assertEquals(text, body(got));
        assertTrue(got.getStoreSize() < text.length() / 10, "stored " + got.getStoreSize() + " bytes");
    }

    @Test
    void fourMebibyteBodiesArriveWhole() throws Exception {
        int size = 4 << 20;
        // Compressing noise would push it past the limit.
        DefaultMQProducer producer = clients.newProducer(p -> p.setCompressMsgBodyOverHowmuch(Integer.MAX_VALUE));
        // Five of them overflow the client's 16 MiB frame if one pull returns them all.
        for (int i = 0; i < 5; i++) {
            assertEquals(i, producer.send(new Message(topic, noise(i, size))).getQueueOffset());
        }

        List<MessageExt> got = read(0, 5);
        for (int i = 0; i < 5; i++) {
            assertArrayEquals(noise(i, size), got.get(i).getBody());
        }
    }
}
