package compat;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import org.apache.rocketmq.common.attribute.TopicMessageType;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** Messages that cross between the SDK and the classic client. */
class SdkClassicTest extends SdkScenario {
    @BeforeEach
    void createTopicAndGroup() throws Exception {
        create(TopicMessageType.NORMAL, 1);
    }

    @Test
    void classicConsumerReadsWhatTheSdkSent() throws Exception {
        Inbox inbox = clients.subscribe(group, topic, "paid", defaults -> {});

        publish(draft("other").setTag("open"));
        SendReceipt sent = publish(draft("m").setTag("paid").setKeys("k1", "k2").addProperty("城市", "杭州"));

        inbox.awaitExactly(List.of("m"));
        MessageExt got = inbox.messages().get(0);
        assertEquals(List.of(sent.getMessageId().toString(), "paid", List.of("k1", "k2"), "杭州"),
                List.of(got.getMsgId(), got.getTags(), sorted(List.of(got.getKeys().split(" "))), got.getUserProperty("城市")));
    }

    @ParameterizedTest
    @EnumSource(CompressionType.class)
    void sdkReadsWhatAClassicProducerCompressed(CompressionType codec) throws Exception {
        String body = "compress me ".repeat(10_000);
        Message message = tagged("paid", body);
        message.setKeys(List.of("k1", "k2"));
        message.putUserProperty("城市", "杭州");

        String id = clients.newProducer(producer -> producer.setCompressType(codec)).send(message).getMsgId();

        MessageView got = take(simpleConsumer(), 1).get(0);
        assertEquals(List.of(id, body, Optional.of("paid"), List.of("k1", "k2"), Map.of("城市", "杭州")),
                List.of(got.getMessageId().toString(), text(got), got.getTag(), sorted(got.getKeys()), got.getProperties()));
        assertTrue(read(0, 1).get(0).getStoreSize() < body.length() / 10, "it was not compressed");
    }
}
