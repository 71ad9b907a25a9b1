package compat;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.apache.rocketmq.client.annotation.ExtConsumerResetConfiguration;
import org.apache.rocketmq.client.annotation.ExtProducerResetConfiguration;
import org.apache.rocketmq.client.annotation.RocketMQMessageListener;
import org.apache.rocketmq.client.annotation.RocketMQTransactionListener;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;
import org.apache.rocketmq.client.core.RocketMQClientTemplate;
import org.apache.rocketmq.client.core.RocketMQListener;
import org.apache.rocketmq.client.core.RocketMQTransactionChecker;
import org.apache.rocketmq.common.attribute.TopicMessageType;
import org.junit.jupiter.api.Test;
import org.springframework.boot.Banner;
import org.springframework.boot.WebApplicationType;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.messaging.support.GenericMessage;

/** The Spring starter for the SDK: its template and its annotations. */
class StarterTest extends SdkScenario {
    @EnableAutoConfiguration
    static class Application {}

    @RocketMQMessageListener(endpoints = "${endpoint}", topic = "${topic}", consumerGroup = "${group}", tag = "paid", requestTimeout = 20)
    static class PaidListener extends Deliveries implements RocketMQListener {
        PaidListener() {
            super(message -> !text(message).equals("flaky") || message.getDeliveryAttempt() > 1);
        }
    }

    @RocketMQMessageListener(endpoints = "${endpoint}", topic = "${topic}", consumerGroup = "${group}",
            filterExpressionType = "sql92", tag = "amount > 10", requestTimeout = 20)
    static class SqlListener extends Deliveries implements RocketMQListener {}

    @RocketMQTransactionListener
    static class Checker implements RocketMQTransactionChecker {
        @Override
        public TransactionResolution check(MessageView half) {
            return text(half).equals("checked") ? TransactionResolution.COMMIT : TransactionResolution.UNKNOWN;
        }
    }

    @ExtProducerResetConfiguration(topic = "${topic}", requestTimeout = 20)
    static class SecondProducer extends RocketMQClientTemplate {}

    @ExtConsumerResetConfiguration(topic = "${topic}", consumerGroup = "${group}", tag = "second", filterExpressionType = "tag", requestTimeout = 20)
    static class SecondConsumer extends RocketMQClientTemplate {}

    private ConfigurableApplicationContext application;
    private RocketMQClientTemplate template;

    @Test
    void templateSendsEachKindOfPayloadAndReceives() throws Exception {
        boot(TopicMessageType.NORMAL);

        template.syncSendNormalMessage(topic, "text");
        template.syncSendNormalMessage(topic, "bytes".getBytes(UTF_8));
        template.syncSendNormalMessage(topic, Map.of("id", 7));
        template.asyncSendNormalMessage(topic, "async", null).get();
        template.convertAndSend(topic, "converted");

        List<MessageView> got = take(template::receive, 5, LONG_LEASE);
        assertEquals(List.of("async", "bytes", "converted", "text", "{\"id\":7}"), sorted(texts(got)));
        template.ack(got.get(0));
        template.ackAsync(got.get(1)).get();
    }

    @Test
    void headersBecomeKeysAndProperties() throws Exception {
        boot(TopicMessageType.NORMAL);

        template.syncSendNormalMessage(topic + ":paid", new GenericMessage<>("m", Map.of("rocketmq_KEYS", "k", "city", "杭州")));

        MessageView got = take(template::receive, 1, LONG_LEASE).get(0);
        assertEquals(List.of(Optional.of("paid"), List.of("k"), "杭州"),
                List.of(got.getTag(), sorted(got.getKeys()), got.getProperties().get("city")));
    }

    @Test
    void listenerGetsItsTagAndARetry() throws Exception {
        boot(TopicMessageType.NORMAL, PaidListener.class);

        template.syncSendNormalMessage(topic + ":open", "other");
        template.syncSendNormalMessage(topic + ":paid", "good");
        template.syncSendNormalMessage(topic + ":paid", "flaky");

        application.getBean(PaidListener.class).awaitExactly(List.of("good", "flaky", "flaky"));
    }

    @Test
    void listenerFiltersBySql() throws Exception {
        boot(TopicMessageType.NORMAL, SqlListener.class);

        template.syncSendNormalMessage(topic, new GenericMessage<>("small", Map.of("amount", 5)));
        template.syncSendNormalMessage(topic, new GenericMessage<>("large", Map.of("amount", 50)));

        application.getBean(SqlListener.class).awaitExactly(List.of("large"));
    }

    @Test
    void fifoMessagesReachTheListenerInOrder() throws Exception {
        boot(TopicMessageType.FIFO, PaidListener.class);

        template.syncSendFifoMessage(topic + ":paid", "first", "g");
        template.syncSendFifoMessage(topic + ":paid", "flaky", "g");
        template.asyncSendFifoMessage(topic + ":paid", "last", "g", null).get();

        application.getBean(PaidListener.class).awaitInOrder("", List.of("first", "flaky", "flaky", "last"));
    }

    @Test
    void delayedMessagesWait() throws Exception {
        boot(TopicMessageType.DELAY);

        template.asyncSendDelayMessage(topic, "tomorrow", Duration.ofHours(23), null).get();
        template.syncSendDelayMessage(topic, "soon", Duration.ofSeconds(2));

        assertEquals(List.of("soon"), texts(take(template::receive, 1, LONG_LEASE)));
    }

    @Test
    void transactionsAreEndedOrChecked() throws Exception {
        boot(TopicMessageType.TRANSACTION, Checker.class);

        template.sendMessageInTransaction(topic, "rolled back").getTransaction().rollback();
        template.sendMessageInTransaction(topic, "committed").getTransaction().commit();
        template.sendMessageInTransaction(topic, "checked");

        assertEquals(List.of("checked", "committed"), sorted(texts(take(template::receive, 2, LONG_LEASE))));
    }

    @Test
    void furtherTemplatesHaveTheirOwnClients() throws Exception {
        boot(TopicMessageType.NORMAL, SecondProducer.class, SecondConsumer.class);

        template.syncSendNormalMessage(topic + ":first", "other");
        application.getBean(SecondProducer.class).syncSendNormalMessage(topic + ":second", "m");

        assertEquals(List.of("m"), texts(take(application.getBean(SecondConsumer.class)::receive, 1, LONG_LEASE)));
    }

    private void boot(TopicMessageType type, Class<?>... beans) throws Exception {
        create(type, 1);
        synchronized (StarterTest.class) { // Boot resets the JVM's logging as it starts
            application = new SpringApplicationBuilder(Application.class)
                    .sources(beans)
                    .web(WebApplicationType.NONE)
                    .bannerMode(Banner.Mode.OFF)
                    .properties("topic=" + topic, "group=" + group, "endpoint=" + Server.GRPC, "logging.level.root=warn",
                            "rocketmq.producer.endpoints=${endpoint}", "rocketmq.producer.topic=${topic}",
                            "rocketmq.producer.request-timeout=20",
                            "rocketmq.simple-consumer.endpoints=${endpoint}", "rocketmq.simple-consumer.topic=${topic}",
                            "rocketmq.simple-consumer.consumer-group=${group}", "rocketmq.simple-consumer.tag=*",
                            "rocketmq.simple-consumer.request-timeout=20")
                    .run();
        }
        template = closeLater(application).getBean("rocketMQClientTemplate", RocketMQClientTemplate.class);
    }
}
