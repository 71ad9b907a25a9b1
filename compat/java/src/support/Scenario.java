package compat;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Random;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageClientExt;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.AfterEach;

/** Gives each scenario its own clients and a topic and group that nothing else uses. */
abstract class Scenario {
    static final int READ = 4;
    static final int WRITE = 2;

    final Clients clients = new Clients();
    final String topic = Clients.unique("topic");
    final String group = Clients.unique("group");

    @AfterEach
    void shutDownClients() {
        clients.beginShutdown();
    }

    interface Story<S> {
        void run(S scenario) throws Exception;
    }

    /**
     * The name server knows a starting consumer by the timing of its questions, and a JVM that stalls
     * just then is taken for a tool. So such a story gets a second try, with all new names.
     */
    static <S extends Scenario> void withSecondTry(Supplier<S> fresh, Story<S> story) throws Exception {
        for (int tries = 1; ; tries++) {
            S scenario = fresh.get();
            try {
                story.run(scenario);
                return;
            } catch (AssertionError e) {
                if (tries == 2) {
                    throw e;
                }
            } finally {
                scenario.shutDownClients();
            }
        }
    }

    void createTopic(int queues) throws Exception {
        updateTopic(queues, queues, READ | WRITE);
    }

    /** Creates or changes the topic, and waits for its route to agree. */
    void updateTopic(int readQueues, int writeQueues, int perm) throws Exception {
        TopicConfig config = new TopicConfig(topic, readQueues, writeQueues, perm);
        clients.admin().createAndUpdateTopicConfig(Server.BROKER, config);
        Await.until(() -> assertEquals(List.of(readQueues, writeQueues, perm), route(topic)));
    }

    void createGroup() throws Exception {
        clients.admin().createAndUpdateSubscriptionGroupConfig(Server.BROKER, Shim.groupConfig(group));
    }

    /** Sends a one-way commit, as consumers do. */
    @SuppressWarnings("deprecation")
    static void commit(DefaultMQPullConsumer consumer, MessageQueue queue, long offset) throws Exception {
        consumer.getDefaultMQPullConsumerImpl().updateConsumeOffsetToBroker(queue, offset, true);
    }

    /** A topic's read queues, write queues and permission, by the name server's account. */
    List<Integer> route(String name) throws Exception {
        var queues = clients.admin().examineTopicRouteInfo(name).getQueueDatas();
        assertEquals(1, queues.size(), "brokers in the route");
        return List.of(queues.get(0).getReadQueueNums(), queues.get(0).getWriteQueueNums(), queues.get(0).getPerm());
    }

    void assertNoRoute(String name) {
        assertEquals(17, assertThrows(MQClientException.class, () -> route(name)).getResponseCode());
    }

    MessageQueue queue(int id) {
        return new MessageQueue(topic, Server.BROKER_NAME, id);
    }

    Message message(String body) {
        return new Message(topic, body.getBytes(UTF_8));
    }

    Message tagged(String tag, String body) {
        return new Message(topic, tag, body.getBytes(UTF_8));
    }

    Message delayed(int level, String body) {
        Message message = message(body);
        message.setDelayTimeLevel(level);
        return message;
    }

    SendResult send(Message message, int queueId) throws Exception {
        SendResult result = clients.producer().send(message, queue(queueId));
        assertEquals(SendStatus.SEND_OK, result.getSendStatus());
        return result;
    }

    /** Sends prefix0, prefix1, ... in turn to the first few queues, and returns those bodies once readable. */
    List<String> sendNumbered(String prefix, int count, int queues) throws Exception {
        List<String> bodies = numbered(prefix, count);
        SendResult last = null;
        for (int i = 0; i < count; i++) {
            last = send(message(bodies.get(i)), i % queues);
        }
        // RocketMQ answers a send before it can be read.
        MessageQueue lastQueue = last.getMessageQueue();
        long lastOffset = last.getQueueOffset();
        Await.until(() -> assertTrue(clients.producer().maxOffset(lastQueue) > lastOffset));
        return bodies;
    }

    /** Waits until a queue holds exactly this many messages, and returns them. */
    List<MessageExt> read(int queueId, int count) throws Exception {
        awaitEnd(queueId, count);
        return readUpTo(queueId, count);
    }

    void awaitEnd(int queueId, long offset) throws Exception {
        Await.until(() -> assertEquals(offset, end(queueId), "end of queue " + queueId));
    }

    long end(int queueId) throws Exception {
        return clients.reader().maxOffset(queue(queueId));
    }

    /** Reads a queue from its start, and requires offsets without gaps. */
    List<MessageExt> readUpTo(int queueId, long end) throws Exception {
        List<MessageExt> messages = new ArrayList<>();
        while (messages.size() < end) {
            PullResult result = clients.reader().pull(queue(queueId), "*", messages.size(), 32);
            assertEquals(PullStatus.FOUND, result.getPullStatus());
            assertTrue(!result.getMsgFoundList().isEmpty(), "the client could decode nothing in " + result);
            for (MessageExt message : result.getMsgFoundList()) {
                assertEquals(queueId, message.getQueueId());
                assertEquals(messages.size(), message.getQueueOffset());
                messages.add(message);
            }
        }
        return messages;
    }

    /** Waits until the group's offsets on the topic, as the broker has them, add up to this. */
    void awaitCommitted(long total) throws Exception {
        Await.until(() -> {
            clients.commitOffsets();
            assertEquals(total, clients.admin().examineConsumeStats(group, topic).getOffsetTable().values().stream()
                    .mapToLong(offsets -> offsets.getConsumerOffset()).sum(), "committed offsets");
        });
    }

    static List<String> numbered(String prefix, int count) {
        return IntStream.range(0, count).mapToObj(i -> prefix + i).toList();
    }

    static String body(Message message) {
        return new String(message.getBody(), UTF_8);
    }

    static String offsetId(MessageExt message) {
        return ((MessageClientExt) message).getOffsetMsgId();
    }

    static List<String> bodies(Collection<? extends Message> messages) {
        return messages.stream().map(Scenario::body).toList();
    }

    static List<String> sorted(Collection<String> strings) {
        return strings.stream().sorted().toList();
    }

    static List<String> concat(List<String> first, List<String> second) {
        List<String> both = new ArrayList<>(first);
        both.addAll(second);
        return both;
    }

    /** Bytes that do not compress, the same for the same seed. */
    static byte[] noise(long seed, int length) {
        byte[] bytes = new byte[length];
        new Random(seed).nextBytes(bytes);
        return bytes;
    }
}
