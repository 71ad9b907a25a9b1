package compat;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.Closeable;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Consumer;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientConfigurationBuilder;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.MessageListener;
import org.apache.rocketmq.client.apis.consumer.PushConsumer;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageBuilder;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import org.apache.rocketmq.client.apis.producer.TransactionChecker;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.attribute.TopicMessageType;
import org.apache.rocketmq.remoting.protocol.subscription.CustomizedRetryPolicy;
import org.apache.rocketmq.remoting.protocol.subscription.SubscriptionGroupConfig;

/** A scenario for the gRPC SDK. The classic clients set it up, and stand on the other side of some. */
abstract class SdkScenario extends Scenario {
    static final ClientServiceProvider SDK = ClientServiceProvider.loadService();
    static final boolean TLS = !Boolean.getBoolean("compat.cleartext");
    /** The shortest invisible time that a receive may ask for. */
    static final Duration SHORT_LEASE = Duration.ofSeconds(10);
    static final Duration LONG_LEASE = Duration.ofMinutes(10);
    /** RocketMQ waits no less than 5 s. */
    static final Duration WAIT = Duration.ofSeconds(Server.IS_APOGEE ? 1 : 5);

    /** For the clients that the scenario starts from now on. */
    final ClientConfigurationBuilder settings = ClientConfiguration.newBuilder().setEndpoints(Server.GRPC).enableSsl(TLS)
            .setRequestTimeout(Duration.ofSeconds(20));

    private Producer producer;

    interface Receiver {
        List<MessageView> receive(int most, Duration invisible) throws ClientException;
    }

    /** Creates the topic and the group, as RocketMQ requires. A FIFO topic gets an ordered group. */
    void create(TopicMessageType type, int queues) throws Exception {
        TopicConfig config = new TopicConfig(topic, queues, queues, READ | WRITE);
        config.setAttributes(Map.of("+message.type", type.name()));
        clients.admin().createAndUpdateTopicConfig(Server.BROKER, config);
        Await.until(() -> route(topic));
        updateGroup(group, own -> own.setConsumeMessageOrderly(type == TopicMessageType.FIFO));
    }

    void updateGroup(String name, Consumer<SubscriptionGroupConfig> configure) throws Exception {
        SubscriptionGroupConfig config = Shim.groupConfig(name);
        configure.accept(config);
        clients.admin().createAndUpdateSubscriptionGroupConfig(Server.BROKER, config);
    }

    /** Gives the group two retries, after 1 s and then 2 s. */
    void retryTwice(boolean ordered) throws Exception {
        updateGroup(group, config -> {
            config.setConsumeMessageOrderly(ordered);
            config.setRetryMaxTimes(2);
            CustomizedRetryPolicy waits = new CustomizedRetryPolicy();
            waits.setNext(new long[] {1000, 2000});
            config.getGroupRetryPolicy().setCustomizedRetryPolicy(waits);
        });
    }

    <T extends Closeable> T closeLater(T client) {
        clients.onShutdown(() -> close(client));
        return client;
    }

    static void close(Closeable client) {
        try {
            client.close();
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    synchronized Producer producer() throws ClientException {
        if (producer == null) {
            producer = newProducer(half -> TransactionResolution.UNKNOWN);
        }
        return producer;
    }

    Producer newProducer(TransactionChecker checker) throws ClientException {
        return closeLater(SDK.newProducerBuilder().setClientConfiguration(settings.build()).setTopics(topic)
                .setTransactionChecker(checker).build());
    }

    SimpleConsumer simpleConsumer() throws ClientException {
        return simpleConsumer(group, topic, FilterExpression.SUB_ALL);
    }

    SimpleConsumer simpleConsumer(String ofGroup, String ofTopic, FilterExpression filter) throws ClientException {
        return closeLater(SDK.newSimpleConsumerBuilder().setClientConfiguration(settings.build()).setAwaitDuration(WAIT)
                .setConsumerGroup(ofGroup).setSubscriptionExpressions(new ConcurrentHashMap<>(Map.of(ofTopic, filter))).build());
    }

    PushConsumer pushConsumer(MessageListener listener) throws ClientException {
        return closeLater(SDK.newPushConsumerBuilder().setClientConfiguration(settings.build()).setConsumerGroup(group)
                .setSubscriptionExpressions(Map.of(topic, FilterExpression.SUB_ALL)).setMessageListener(listener).build());
    }

    MessageBuilder draft(String body) {
        return SDK.newMessageBuilder().setTopic(topic).setBody(body.getBytes(UTF_8));
    }

    SendReceipt publish(MessageBuilder message) throws ClientException {
        return producer().send(message.build());
    }

    List<String> publishNumbered(String prefix, int count) throws ClientException {
        for (String body : numbered(prefix, count)) {
            publish(draft(body));
        }
        return numbered(prefix, count);
    }

    /** Receives until exactly so many messages have come, and acknowledges none. */
    static List<MessageView> take(Receiver from, int count, Duration invisible) throws InterruptedException {
        List<MessageView> got = new ArrayList<>();
        Await.until(() -> {
            got.addAll(from.receive(32, invisible));
            assertTrue(got.size() >= count, () -> "got " + texts(got) + ", want " + count);
        });
        assertEquals(count, got.size(), () -> "got " + texts(got));
        return got;
    }

    static List<MessageView> take(SimpleConsumer from, int count) throws InterruptedException {
        return take(from::receive, count, LONG_LEASE);
    }

    /** Receives one message a call, and leaves any more where they are. */
    static List<MessageView> takeSingly(SimpleConsumer from, int count) throws InterruptedException {
        return take((most, invisible) -> from.receive(1, invisible), count, LONG_LEASE);
    }

    static void ackAll(SimpleConsumer consumer, List<MessageView> messages) throws ClientException {
        for (MessageView message : messages) {
            consumer.ack(message);
        }
    }

    static void assertNothingComes(Receiver from) throws ClientException {
        assertEquals(List.of(), texts(from.receive(32, LONG_LEASE)));
    }

    /** Waits for the group's one dead letter, and reads it with the SDK. */
    MessageView awaitDeadLetter() throws Exception {
        String letters = "%DLQ%" + group;
        String reader = Clients.unique("reader");
        updateGroup(reader, defaults -> {});
        Await.until(() -> route(letters));
        return take(simpleConsumer(reader, letters, FilterExpression.SUB_ALL), 1).get(0);
    }

    /** Waits until the admin API puts the group this many messages behind on the topic. */
    void awaitLag(long messages) throws InterruptedException {
        Await.until(() -> assertEquals(messages, clients.admin().examineConsumeStats(group, topic).computeTotalDiff(), "lag"));
    }

    static String text(MessageView message) {
        return UTF_8.decode(message.getBody()).toString();
    }

    static List<String> texts(Collection<MessageView> messages) {
        return messages.stream().map(SdkScenario::text).toList();
    }

    static List<Integer> attempts(Collection<MessageView> messages) {
        return messages.stream().map(MessageView::getDeliveryAttempt).toList();
    }
}
