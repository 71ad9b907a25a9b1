package compat;

import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import java.util.stream.IntStream;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Repeated SIGKILL with requests in flight. */
@Restarts
@SuppressWarnings("deprecation")
class CrashTest extends Scenario {
    private static final int QUEUES = 4;
    private static final int KILLS = Server.IS_APOGEE ? 5 : 2; // RocketMQ takes 15 s to come back

    private final Ledger ledger = new Ledger(topic);

    @BeforeEach
    void createQueues() throws Exception {
        createTopic(QUEUES);
    }

    @Test
    void acknowledgedMessagesStayWhereTheyWereAcknowledged() throws Exception {
        for (int kill = 0; kill < KILLS; kill++) {
            int target = ledger.acknowledged() + 1000;
            Load load = startSending();
            load.killServerWhen(() -> assertTrue(ledger.acknowledged() >= target));
            Server.start();
            clients.beginShutdown();

            for (int id = 0; id < QUEUES; id++) {
                ledger.check(id, readUpTo(id, end(id)));
            }
        }
    }

    @Test
    @ApogeeOnly("saves offsets every 5 s, so a crash rewinds them")
    void acknowledgedOffsetsNeverGoBack() throws Exception {
        // Commits stay within the queues, so first give them room.
        for (int id = 0; id < 2; id++) {
            for (int batch = 0; batch < 10; batch++) {
                clients.producer().send(numbered("m", 2000).stream().map(this::message).toList(), queue(id));
            }
        }
        createGroup();
        Progress answered = new Progress(queue(0));
        Progress queried = new Progress(queue(1));

        for (int kill = 0; kill < KILLS; kill++) {
            DefaultMQAdminExt admin = clients.admin();
            DefaultMQPullConsumer consumer = clients.newPullConsumer(group);
            long answeredTarget = answered.acknowledged + 20;
            long queriedTarget = queried.acknowledged + 20;

            Load load = startSending();
            load.repeat(() -> {
                admin.updateConsumeOffset(Server.BROKER, group, answered.queue, ++answered.sent);
                answered.acknowledged = answered.sent;
            });
            load.repeat(() -> {
                if (queried.acknowledged == queried.sent) {
                    commit(consumer, queried.queue, ++queried.sent);
                }
                queried.acknowledged = Math.max(queried.acknowledged, consumer.fetchConsumeOffset(queried.queue, true));
            });
            load.killServerWhen(() -> assertTrue(
                    answered.acknowledged >= answeredTarget && queried.acknowledged >= queriedTarget));
            Server.start();
            clients.beginShutdown();

            DefaultMQPullConsumer after = clients.newPullConsumer(group);
            answered.resumeAt(after.fetchConsumeOffset(answered.queue, true));
            queried.resumeAt(after.fetchConsumeOffset(queried.queue, true));
        }
    }

    private Load startSending() throws Exception {
        DefaultMQProducer producer = clients.producer();
        producer.fetchPublishMessageQueues(topic);
        Load load = new Load();
        for (int thread = 0; thread < 4; thread++) {
            load.repeat(() -> {
                Message message = ledger.next();
                ledger.acknowledge(List.of(message), producer.send(message));
            });
        }
        load.repeat(() -> {
            List<Message> batch = IntStream.range(0, 8).mapToObj(i -> ledger.next()).toList();
            ledger.acknowledge(batch, producer.send(batch));
        });
        return load;
    }

    /** One queue's rising offset: the last sent, and the last that the broker confirmed. */
    private static final class Progress {
        final MessageQueue queue;
        volatile long sent;
        volatile long acknowledged;

        Progress(MessageQueue queue) {
            this.queue = queue;
        }

        void resumeAt(long recovered) {
            assertTrue(acknowledged <= recovered && recovered <= sent,
                    queue + " recovered offset " + recovered + "; acknowledged " + acknowledged + ", sent " + sent);
            sent = recovered;
            acknowledged = recovered;
        }
    }
}
