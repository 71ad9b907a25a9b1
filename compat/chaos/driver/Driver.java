package chaos;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.consumer.store.OffsetStore;
import org.apache.rocketmq.client.consumer.store.ReadOffsetType;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.exception.RemotingException;

/**
 * Keeps a stock Java client busy, and prints what it is told. It judges nothing: history_test.go
 * describes its lines, and load_test.go its arguments.
 */
@SuppressWarnings("deprecation")
public final class Driver implements TransactionListener {
    private interface Send {
        SendResult to(Message message, int key) throws Exception;
    }

    private final String name;
    private final int pauseMillis;
    private final int timeoutMillis;
    private final List<Thread> senders = new ArrayList<>();
    /** How far each queue of the plain topic is known to reach. */
    private final Map<MessageQueue, Long> ends = new ConcurrentHashMap<>();
    private volatile boolean stopping;

    private Driver(String[] args) {
        name = args[0];
        pauseMillis = Integer.parseInt(args[1]);
        timeoutMillis = Integer.parseInt(args[2]);
    }

    public static void main(String[] args) throws Exception {
        Driver driver = new Driver(args);
        try {
            for (int i = 3; i < args.length; i++) {
                driver.start(args[i].split("=")[0], Integer.parseInt(args[i].split("=")[1]));
            }
            driver.senders.forEach(Thread::start);
            BufferedReader orders = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
            orders.readLine();
            driver.stopping = true;
            for (Thread sender : driver.senders) {
                sender.join();
            }
            print("stopped", driver.name, "-", null, 0, "");
            orders.readLine();
        } catch (Exception e) {
            e.printStackTrace();
        }
        Runtime.getRuntime().halt(0);
    }

    private void start(String kind, int keys) throws Exception {
        String topic = name + "-" + kind;
        consume(topic, kind.equals("ordered"));
        TransactionMQProducer producer = new TransactionMQProducer(topic + "-producers");
        producer.setSendMsgTimeout(timeoutMillis);
        producer.setTransactionListener(this);
        if (kind.equals("plain")) {
            new Thread(new Committer(topic)).start();
        } else {
            producer.setRetryTimesWhenSendFailed(0); // so a second copy can only be the broker's doing
        }
        producer.start();
        Send send = switch (kind) {
            case "ordered" -> (m, key) -> producer.send(m, (queues, unused, arg) -> queues.get(key % queues.size()), null);
            case "txn" -> (m, key) -> producer.sendMessageInTransaction(m, null);
            default -> (m, key) -> producer.send(m);
        };
        for (int i = 0; i < keys; i++) {
            int key = i;
            senders.add(new Thread(() -> keepSending(topic, key, send)));
        }
    }

    private void keepSending(String topic, int key, Send send) {
        for (int step = 0; !stopping; step++, pause()) {
            long began = System.currentTimeMillis();
            long due = topic.endsWith("-timer") ? began + 1000 * (1 + step % 5) : 0;
            String body = key + "/" + step + "/" + due;
            Message message = new Message(topic, body.getBytes(StandardCharsets.UTF_8));
            if (due > 0) {
                MessageAccessor.putProperty(message, "TIMER_DELIVER_MS", Long.toString(due));
            }
            try {
                SendResult result = send.to(message, key);
                if (result.getSendStatus() != SendStatus.SEND_OK) {
                    throw new IllegalStateException(result.getSendStatus().name());
                }
                print("acked", topic, body, result.getMessageQueue(), result.getQueueOffset(), System.currentTimeMillis() - began);
                if (topic.endsWith("-plain")) {
                    ends.merge(result.getMessageQueue(), result.getQueueOffset() + 1, Math::max);
                }
            } catch (Exception e) {
                print("failed", topic, body, null, 0, e + " " + e.getCause());
            }
        }
    }

    @Override
    public LocalTransactionState executeLocalTransaction(Message message, Object unused) {
        return step(message) % 8 < 2 ? LocalTransactionState.UNKNOW : outcome(message);
    }

    @Override
    public LocalTransactionState checkLocalTransaction(MessageExt message) {
        return outcome(message);
    }

    private static LocalTransactionState outcome(Message message) {
        return step(message) % 2 == 0 ? LocalTransactionState.COMMIT_MESSAGE : LocalTransactionState.ROLLBACK_MESSAGE;
    }

    private static int step(Message message) {
        return Integer.parseInt(body(message).split("/")[1]);
    }

    private static String body(Message message) {
        return new String(message.getBody(), StandardCharsets.UTF_8);
    }

    private void consume(String topic, boolean orderly) throws Exception {
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(topic + "-consumers");
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.subscribe(topic, "*");
        if (orderly) {
            consumer.registerMessageListener((MessageListenerOrderly) (messages, context) -> {
                got(messages, context.getMessageQueue());
                return ConsumeOrderlyStatus.SUCCESS;
            });
        } else {
            consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
                got(messages, context.getMessageQueue());
                return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
            });
        }
        try {
            consumer.start();
        } catch (IllegalStateException e) { // a cold JVM on a busy machine can use up the 3 s for its first route
            if (!(e.getCause() instanceof RemotingException)) {
                throw e;
            }
            consumer.shutdown();
            consume(topic, orderly);
        }
    }

    private static void got(List<MessageExt> messages, MessageQueue queue) {
        messages.forEach(m -> print("got", m.getTopic(), body(m), queue, m.getQueueOffset(), ""));
    }

    /** Moves a group of its own along a topic, with commits that are answered, and reads each back. */
    private final class Committer implements Runnable {
        private final OffsetStore store;
        private final Map<MessageQueue, Long> committed = new HashMap<>();
        private final Set<List<Object>> unanswered = new HashSet<>();

        Committer(String topic) throws Exception {
            DefaultMQPullConsumer consumer = new DefaultMQPullConsumer(topic + "-committer");
            consumer.start();
            store = consumer.getDefaultMQPullConsumerImpl().getOffsetStore();
        }

        @Override
        public void run() {
            for (; ; pause()) {
                ends.forEach((queue, end) -> {
                    advance(queue, end);
                    pause();
                });
            }
        }

        private void advance(MessageQueue queue, long end) {
            long offset = store.readOffset(queue, ReadOffsetType.READ_FROM_STORE);
            if (offset < 0) {
                print("unread", queue.getTopic(), "-", queue, offset, "");
                return;
            }
            print("read", queue.getTopic(), "-", queue, offset, "");
            // A new commit would hide that an offset has gone back.
            if (stopping || offset < committed.getOrDefault(queue, 0L) && !unanswered.contains(List.of(queue, offset))) {
                return;
            }
            try {
                store.updateConsumeOffsetToBroker(queue, end, false);
                committed.put(queue, end);
                print("committed", queue.getTopic(), "-", queue, end, "");
            } catch (Exception e) {
                unanswered.add(List.of(queue, end));
                print("uncommitted", queue.getTopic(), "-", queue, end, e);
            }
        }
    }

    private void pause() {
        try {
            Thread.sleep(pauseMillis);
        } catch (InterruptedException e) {
            throw new IllegalStateException(e);
        }
    }

    private static void print(String verb, String topic, String body, MessageQueue queue, long offset, Object note) {
        String place = queue == null ? "-" : queue.getBrokerName() + "/" + queue.getQueueId();
        System.out.println(String.join(" ", verb, topic, body, place, Long.toString(offset),
                Long.toString(System.currentTimeMillis()), note.toString().replace('\n', ' ')));
    }
}
