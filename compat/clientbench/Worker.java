import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicIntegerArray;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.MessageQueueSelector;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.client.producer.selector.SelectMessageQueueByHash;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** Does with the Java client what worker.go does with the Go ones. Any failure ends it. */
public final class Worker {
    private static final int IN_FLIGHT = 1024;
    private static final int SENDERS = 64;
    private static final byte[] BODY = new byte[1024];
    /** Consumers share the producer's threads and connections, so that starting one costs little. */
    private static final String INSTANCE = "worker";
    private static final MessageQueueSelector BY_KEY = new SelectMessageQueueByHash();

    private final DefaultMQProducer producer = new DefaultMQProducer("senders");
    private final ExecutorService senders = Executors.newFixedThreadPool(SENDERS);
    private Runnable leave;
    private int groups;

    private Worker(String nameServer, boolean autoBatch) throws Exception {
        for (int i = 0, x = 1; i < BODY.length; i++) {
            x = x * 1664525 + 1013904223;
            BODY[i] = (byte) (x >>> 24);
        }
        producer.setNamesrvAddr(nameServer);
        producer.setInstanceName(INSTANCE);
        producer.setSendMsgTimeout(30_000);
        producer.setAutoBatch(autoBatch);
        producer.start();
    }

    public static void main(String[] args) {
        try {
            Worker worker = new Worker(args[0], Boolean.parseBoolean(args[1]));
            BufferedReader orders = new BufferedReader(new InputStreamReader(System.in));
            for (String line; (line = orders.readLine()) != null; System.out.println("done")) {
                String[] order = line.split(" ");
                int count = Integer.parseInt(order[2]);
                switch (order[0]) {
                    case "async" -> worker.sendAsync(order[1], count);
                    case "sync" -> worker.sendSync(order[1], count, false);
                    case "ordered" -> worker.sendSync(order[1], count, true);
                    case "consume" -> worker.consume(order[1], count);
                    case "pull" -> worker.pull(order[1], count);
                    case "leave" -> worker.leave.run();
                    default -> throw new IllegalArgumentException(line);
                }
            }
            Runtime.getRuntime().halt(0);
        } catch (Throwable e) {
            fail(e);
        }
    }

    private static void fail(Throwable e) {
        e.printStackTrace();
        Runtime.getRuntime().halt(1);
    }

    private static Message message(String topic, int n) {
        return new Message(topic, "paid", "order-" + n, BODY);
    }

    private static void check(SendResult result) {
        if (result.getSendStatus() != SendStatus.SEND_OK) {
            fail(new IllegalStateException(result.toString()));
        }
    }

    private void sendAsync(String topic, int count) throws Exception {
        // With autoBatch, a batch that cannot fill from what is in flight would wait for its timer.
        producer.batchMaxBytes(IN_FLIGHT / 4 * BODY.length);
        Semaphore room = new Semaphore(IN_FLIGHT);
        SendCallback done = new SendCallback() {
            @Override
            public void onSuccess(SendResult result) {
                check(result);
                room.release();
            }

            @Override
            public void onException(Throwable e) {
                fail(e);
            }
        };
        for (int n = 0; n < count; n++) {
            room.acquire();
            producer.send(message(topic, n), done);
        }
        room.acquire(IN_FLIGHT);
    }

    private void sendSync(String topic, int count, boolean ordered) throws Exception {
        producer.batchMaxBytes((SENDERS / 2 - 1) * BODY.length);
        List<Callable<Void>> shares = new ArrayList<>();
        for (int i = 0; i < SENDERS; i++) {
            int first = i;
            shares.add(() -> {
                for (int n = first; n < count; n += SENDERS) {
                    Message m = message(topic, n);
                    check(ordered ? producer.send(m, BY_KEY, first) : producer.send(m));
                }
                return null;
            });
        }
        for (Future<Void> share : senders.invokeAll(shares)) {
            share.get();
        }
    }

    private static void mark(List<MessageExt> batch, AtomicIntegerArray seen, CountDownLatch left) {
        for (MessageExt m : batch) {
            int n = m.getBody().length == BODY.length ? ByteBuffer.wrap(m.getBody()).getInt() : -1;
            if (n < 0 || n >= seen.length() || seen.getAndSet(n, 1) != 0) {
                fail(new IllegalStateException("message " + n + " came again, was damaged or was never sent"));
            }
            left.countDown();
        }
    }

    private void pull(String topic, int count) throws Exception {
        AtomicIntegerArray seen = new AtomicIntegerArray(count);
        CountDownLatch left = new CountDownLatch(count);
        DefaultLitePullConsumer consumer = new DefaultLitePullConsumer(topic + "-" + groups++);
        consumer.setNamesrvAddr(producer.getNamesrvAddr());
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.setPullBatchSize(1024);
        consumer.setPullThresholdForQueue(4096);
        consumer.setPullThresholdForAll(1 << 20); // it counts a pull as full
        consumer.setConsumeMaxSpan(65535);
        consumer.subscribe(topic, "*");
        consumer.start();
        leave = consumer::shutdown;
        while (left.getCount() > 0) {
            mark(consumer.poll(), seen, left);
        }
    }

    private void consume(String topic, int count) throws Exception {
        AtomicIntegerArray seen = new AtomicIntegerArray(count);
        CountDownLatch left = new CountDownLatch(count);
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(topic + "-" + groups++);
        leave = consumer::shutdown;
        consumer.setNamesrvAddr(producer.getNamesrvAddr());
        consumer.setInstanceName(INSTANCE);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.setPullBatchSize(1024);
        consumer.setPullBatchSizeInBytes(1 << 20);
        consumer.setConsumeMessageBatchMaxSize(256);
        consumer.setPullThresholdForQueue(4096);
        consumer.setConsumeConcurrentlyMaxSpan(65535);
        consumer.setAwaitTerminationMillisWhenShutdown(30_000);
        consumer.subscribe(topic, "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (batch, context) -> {
            mark(batch, seen, left);
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
        left.await();
    }
}
